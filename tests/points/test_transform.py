import numpy as np
import pytest
import torch

from pyrobust import ShapeError, points
from tests.points.common import random_cloud, random_pose


def reference(cloud, pose):
    return cloud.astype(float) @ pose[:3, :3].T + pose[:3, 3]


@pytest.mark.parametrize("count", [0, 1, 7, 8, 9, 40_001])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_matches_numpy(instruction_set, count, dtype, tolerance):
    cloud, pose = random_cloud(count, dtype=dtype), random_pose()
    moved = points.transform(cloud, pose)
    assert moved.dtype == dtype
    np.testing.assert_allclose(moved, reference(cloud, pose), atol=tolerance, rtol=0)
    np.testing.assert_array_equal(points.transform(cloud, pose[:3]), moved)


def test_a_batch_is_padded_with_zeros_whatever_the_padding_held():
    clouds, poses = random_cloud(3, 21), np.stack([random_pose(seed) for seed in range(3)])
    clouds[1, 10:] = clouds[2] = np.nan
    moved = points.transform(clouds, poses, lengths=[21, 10, 0])
    for b, length in enumerate([21, 10, 0]):
        expected = reference(clouds[b, :length], poses[b])
        np.testing.assert_allclose(moved[b, :length], expected, atol=2e-6)
        assert not moved[b, length:].any()


def test_one_cloud_through_many_poses():
    cloud, poses = random_cloud(50), np.stack([random_pose(seed) for seed in range(4)])
    expected = [reference(cloud, pose) for pose in poses]
    np.testing.assert_allclose(points.transform(cloud, poses), expected, atol=2e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [(0, 0), (17_000, 1), (20_002, 2)])
def test_a_bad_point_is_refused_and_spoils_nothing(instruction_set, dtype, bad, place):
    cloud, out = np.ones((2, 20_003, 3), dtype)
    cloud[place] = bad
    for T, options in (np.eye(4), {}), (np.eye(4), {"out": out}), (np.zeros((0, 4, 4)), {}):
        with pytest.raises(ValueError, match=f"1 row with a non-finite .* at row {place[0]}:"):
            points.transform(cloud, T, **options)
    assert (out == 1).all()
    assert not np.isfinite(points.transform(cloud, np.eye(4), check_finite=False)).all()


def test_finite_points_may_overflow():
    cloud = np.full((20, 3), 3e38, np.float32)
    assert np.isinf(points.transform(cloud, np.diag([2.0, 2, 2, 1]))).all()


def test_bad_transforms_are_named():
    cloud, pose = random_cloud(5), random_pose()
    with pytest.raises(ValueError, match=r"T must end with the row \(0, 0, 0, 1\).*Transpose it"):
        points.transform(cloud, pose.T)
    with pytest.raises(ValueError, match=r"T\[1\] must be finite, but holds nan"):
        points.transform(cloud, [pose, np.full((4, 4), np.nan)])
    with pytest.raises(ShapeError, match=r"T must have shape \(4, 4\) or \(3, 4\), got \(3, 3\)"):
        points.transform(cloud, np.eye(3))
    with pytest.raises(ShapeError, match=r"B = 2 as in points, got \(3, 4, 4\)"):
        points.transform(random_cloud(2, 5), [pose] * 3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cuda_matches_the_cpu(on_cuda, dtype):
    clouds = torch.from_numpy(random_cloud(3, 1100, dtype=dtype))
    poses = np.stack([random_pose(seed) for seed in range(3)])
    for cloud, pose, lengths in [
        (clouds, poses, [1100, 1030, 0]),
        (clouds[0], poses, None),
        (clouds[0, :0], poses[0], None),
    ]:
        expected = points.transform(cloud, pose, lengths=lengths)
        assert torch.equal(on_cuda(points.transform, cloud, pose, lengths=lengths), expected)


def test_cuda_does_not_sync_without_checks(on_cuda):
    clouds, pose = torch.from_numpy(random_cloud(2, 9)), torch.from_numpy(random_pose())
    lengths = torch.tensor([1000, -5])  # unchecked, and still safe
    moved = on_cuda(points.transform, clouds, pose, lengths=lengths, check_finite=False)
    assert on_cuda.syncs in (None, 0)
    assert torch.equal(moved, points.transform(clouds, pose, lengths=[9, 0]))


def test_cuda_finds_the_first_bad_row(on_cuda):
    clouds = torch.from_numpy(random_cloud(2, 700))
    clouds[0, 650:] = clouds[1, 300, 2] = clouds[1, 600, 0] = torch.inf
    with pytest.raises(ValueError, match=r"2 rows with a non-finite .* row 300 of cloud 1"):
        on_cuda(points.transform, clouds, np.eye(4), lengths=[650, 700])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU's asynchronous copies")
@pytest.mark.on_cuda
def test_pinned_arguments_may_change_once_the_op_returns():
    poses = torch.eye(4, dtype=torch.float64).repeat(1000, 1, 1).pin_memory()
    cloud = torch.ones(5, 3, device="cuda")
    torch.cuda._sleep(10**8)
    moved = points.transform(cloud, poses, check_finite=False)
    poses.zero_()
    assert (moved == 1).all()
