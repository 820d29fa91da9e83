import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from benchmarks.points.perturbed_poses import refinements
from pyrobust import ShapeError, points
from tests.points.common import random_cloud
from tests.points.hard_clouds import naive_knn, open3d_cloud

METHODS = ["point", "plane"]


def nudge(seed=0, angle=0.05, shift=0.03):
    rng = np.random.default_rng(seed)
    turn, direction = (v / np.linalg.norm(v) for v in rng.normal(size=(2, 3)))
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(angle * turn).as_matrix(), shift * direction
    return pose


def moved(cloud, pose):
    return cloud @ pose[:3, :3].T + pose[:3, 3]


def problem(method, count=600, dtype=np.float64):
    """Part of a bumpy sheet, which nudge() moves onto the whole."""
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, count))
    target = np.stack([x, y, 0.4 * np.sin(3 * x) * np.cos(2 * y)], axis=1)
    source = moved(target[: count * 7 // 8], np.linalg.inv(nudge()))
    normals = points.estimate_normals(target, 10) if method == "plane" else None
    return source.astype(dtype), target.astype(dtype), normals


def naive_step(source, target, normals, max_distance):
    rows = naive_knn(source, target, 1, max_distance)[1][:, 0]
    a, b, step = source[rows >= 0], target[rows[rows >= 0]], np.eye(4)
    centre = a.mean(0)
    if normals is None:
        turn, shift = Rotation.align_vectors(b - b.mean(0), a - centre)[0], b.mean(0) - centre
    else:
        n = normals[rows[rows >= 0]]
        x = np.linalg.lstsq(np.c_[np.cross(a - centre, n), n], ((b - a) * n).sum(1), rcond=None)[0]
        turn, shift = Rotation.from_quat([*x[:3], 2]), x[3:]
    step[:3, :3], step[:3, 3] = turn.as_matrix(), centre + shift - turn.apply(centre)
    return step


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-6)])
@pytest.mark.parametrize("method", METHODS)
def test_each_step_equals_the_naive_one(instruction_set, method, dtype, tolerance):
    source, target, normals = problem(method, dtype=dtype)
    pose = np.eye(4)
    for steps in range(3):
        found = points.icp(source, target, 0.06, target_normals=normals, max_iterations=steps)
        distances = naive_knn(moved(source, pose), target, 1, 0.06)[0]
        paired = distances[np.isfinite(distances)]
        np.testing.assert_allclose(found.transform, pose, atol=tolerance)
        assert found.transform.dtype == dtype
        assert found.fitness == pytest.approx(len(paired) / len(source))
        assert found.rmse == pytest.approx(np.sqrt(np.mean(paired**2)), abs=tolerance)
        assert (found.iterations, found.converged) == (steps, False)
        pose = naive_step(moved(source, pose), target.astype(float), normals, 0.06) @ pose


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (5e-4, 1), (1, 5e6), (1e-60, 0), (1e60, 0)])
def test_finds_the_pose_at_any_scale_and_place_despite_an_outlier(method, scale, origin):
    source, target, normals = problem(method)
    expected = moved(source, nudge())
    source[len(source) // 2] = 1e12
    source, target = source * scale + origin, target * scale + origin
    found = points.icp(source, target, 0.3 * scale, target_normals=normals, tolerance=0)
    errors = np.abs((moved(source, found.transform) - origin) / scale - expected).max(axis=1)
    assert np.sum(errors > 1e-6) == 1
    assert found.fitness == (len(source) - 1) / len(source)
    assert (found.iterations, found.converged) == (30, False)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("origin", "invalid"), [(5e6, 0), (0, 1e9)])
def test_unpaired_points_change_nothing_though_they_are_most_and_far(method, origin, invalid):
    source, target, normals = problem(method)
    source, target = source + origin, target + origin
    padded = np.concatenate([np.full((1500, 3), invalid), source])
    for steps in (1, 30):
        poses = [
            points.icp(each, target, 0.3, target_normals=normals, max_iterations=steps).transform
            for each in (source, padded)
        ]
        np.testing.assert_allclose(*(moved(source, pose) for pose in poses), atol=1e-6, rtol=0)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("extent", [(0, 0, 0), (1, 0, 0), (1, 1, 0)], ids=["dot", "line", "plane"])
def test_what_the_pairs_leave_open_does_not_move(method, extent):
    tilt = nudge(angle=0.8)
    target, normal = moved(random_cloud(50) * extent, tilt), tilt[:3, 2]
    normals = np.tile(normal, (50, 1)) if method == "plane" else None
    found = points.icp(target + 0.01 * normal, target, 0.1, target_normals=normals)
    np.testing.assert_allclose(found.transform[:3], np.c_[np.eye(3), -0.01 * normal], atol=1e-3)
    assert found.converged and found.rmse < 1e-6


def test_without_pairs_it_stays_at_the_start():
    cloud, start = random_cloud(20, dtype=float), nudge()
    for source, target in ((cloud + 100, cloud), (cloud[:0], cloud), (cloud, cloud[:0])):
        found = points.icp(source, target, 0.1, init=start)
        np.testing.assert_array_equal(found.transform, start)
        assert (found.fitness, found.rmse, found.iterations, found.converged) == (0, 0, 0, False)
    found = points.icp(cloud, cloud, 0.1, target_normals=0 * cloud)
    assert (found.fitness, found.iterations, found.converged) == (1, 0, False)


@pytest.mark.parametrize("method", METHODS)
def test_many_starts_and_batches_equal_single_calls(method):
    source, target, normals = problem(method)
    starts = np.stack([nudge(seed, shift=seed**2 / 30) for seed in range(9)])
    counts, lengths = [525, 100, 0] * 3, [600] * 3 + [300] * 3 + [0] * 3
    many = points.icp(source, target, 0.2, init=starts, target_normals=normals)
    assert len(set(many.iterations)) > 2
    batch = points.icp(
        *(np.stack([source] * 9), np.stack([target] * 9), 0.2),
        target_normals=None if normals is None else np.stack([normals] * 9),
        **{"init": starts, "query_lengths": counts, "lengths": lengths},
    )
    for h, start in enumerate(starts):
        for found, n, m in ((many, None, None), (batch, counts[h], lengths[h])):
            own = None if normals is None else normals[:m]
            one = points.icp(source[:n], target[:m], 0.2, init=start, target_normals=own)
            for name, value in vars(one).items():
                np.testing.assert_array_equal(getattr(found, name)[h], value)
    assert points.icp(source, target, 1, init=starts[:0]).transform.shape == (0, 4, 4)


@pytest.mark.parametrize("method", METHODS)
def test_agrees_with_open3d_on_two_scans(data_dir, method):
    open3d = pytest.importorskip("open3d")
    scans = (data_dir / f"clouds/small_gicp/{name}.ply" for name in ("source", "target"))
    source, target = (open3d.io.read_point_cloud(scan).voxel_down_sample(0.2) for scan in scans)
    target = open3d_cloud(open3d, np.asarray(target.points), points.estimate_normals(target))
    registration = open3d.pipelines.registration
    estimation = getattr(registration, f"TransformationEstimationPointTo{method.title()}")()
    theirs = registration.registration_icp(source, target, 1.0, np.eye(4), estimation)
    ours = points.icp(
        source, target, 1, target_normals=target.normals if method == "plane" else None
    )
    np.testing.assert_allclose(ours.transform, theirs.transformation, atol=1e-5)
    assert ours.fitness == pytest.approx(theirs.fitness)
    assert ours.rmse == pytest.approx(theirs.inlier_rmse, abs=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_refines_perturbed_poses_on_lmo(data_dir, method):
    checked = []
    for case in refinements(data_dir):
        normals = points.estimate_normals(case.target) if method == "plane" else None
        found = points.icp(case.source, case.target, 0.01, init=case.starts, target_normals=normals)
        before, after = (np.median(case.add(poses)) for poses in (case.starts, found.transform))
        print(f"{case.obj_id} {case.visible_fraction:.0%}: {1e3 * before:.1f} {1e3 * after:.1f} mm")
        if case.visible_fraction > 0.75:
            assert after < 0.1 * case.diameter and after < 0.7 * before
            checked.append(case.obj_id)
    assert checked == [5, 6, 8, 9, 11, 12]


def test_bad_arguments_are_named():
    cloud = random_cloud(9)
    for options, message in [
        ({"max_distance": 0}, "icp: max_distance must be positive"),
        ({"max_iterations": 10**9}, "max_iterations must be from 0 to 10000"),
        ({"tolerance": np.nan}, "tolerance must be 0 or more, got nan"),
        ({"init": nudge().T}, "init must end with the row.*Transpose it"),
        ({"init": [np.eye(4), np.diag([0, 0, 0, 1])]}, r"init\[1\] must hold a rotation"),
        ({"init": np.ones((3, 4))}, "init must hold a rotation"),
        ({"target_normals": cloud * np.nan}, "target_normals has 9 rows with a non-finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            points.icp(cloud, cloud, **{"max_distance": 1} | options)
    with pytest.raises(ShapeError, match=r"target_normals .* M = 9 as in target, got \(5, 3\)"):
        points.icp(cloud, cloud, 1, target_normals=cloud[:5])


@pytest.mark.parametrize(("method", "dtype"), [("point", np.float32), ("plane", np.float64)])
def test_cuda_matches_the_cpu_without_a_sync(on_cuda, method, dtype):
    source, target, normals = problem(method, 160, dtype)
    sources = np.stack([source] * 3)
    sources[0, :80] = 1e6  # so that it needs the round that moves the pivot
    arguments = torch.from_numpy(sources), torch.from_numpy(target), 0.1
    options = {
        "init": torch.from_numpy(np.stack([np.eye(4), nudge(), nudge(1)])),
        "query_lengths": torch.tensor([140, 30, 0]),
        "target_normals": None if normals is None else torch.from_numpy(normals),
        "max_iterations": 3,
    }
    found = on_cuda(points.icp, *arguments, check_finite=False, **options)
    assert not on_cuda.syncs
    for name, value in vars(points.icp(*arguments, **options)).items():
        torch.testing.assert_close(getattr(found, name), value, atol=1e-7, rtol=1e-7)
    assert found.iterations.tolist() == [3, 1, 0]
