import numpy as np
import pytest
import torch

from pyrobust import io, points
from tests.points.common import assert_same, random_cloud


def reference(cloud, k, start=0):
    nearest, chosen = np.full(len(cloud), np.inf, cloud.dtype), [start]
    while len(chosen) < min(k, len(cloud)):
        x, y, z = (cloud - cloud[chosen[-1]]).T
        nearest = np.minimum(nearest, x * x + y * y + z * z)
        nearest[chosen[-1]] = -1
        chosen.append(int(nearest.argmax()))
    return (chosen[: len(cloud)] + [-1] * k)[:k]


def hard_clouds(count):
    cloud = random_cloud(count)
    return {
        "normal": cloud,
        "float64 in the millions": cloud.astype(float) + 5e6,
        "millimetre": cloud * np.float32(1e-3),
        "a lattice, full of ties": np.round(cloud * 2),
        "all the same": np.ones_like(cloud),
        "collinear": cloud[:, :1] * np.float32([1, 2, 3]),
        "one far outlier": np.vstack([cloud, np.float32([[1e9, 0, 0]])]),
    }


@pytest.mark.parametrize("case", hard_clouds(0))
def test_matches_a_naive_version(instruction_set, case):
    cloud = hard_clouds(2100)[case]
    assert points.farthest_point_sample(cloud, 600, start=7).tolist() == reference(cloud, 600, 7)


@pytest.mark.parametrize("count", [0, 1, 2, 8, 9, 32, 33, 257])
@pytest.mark.parametrize("k", [0, 1, 300])
def test_short_clouds_are_padded(count, k):
    cloud = random_cloud(count)
    assert points.farthest_point_sample(cloud, k).tolist() == reference(cloud, k)


def test_a_batch_and_an_index():
    clouds, lengths = random_cloud(4, 700), [700, 0, 20, 130]
    expected = [reference(cloud[:n], 50) for cloud, n in zip(clouds, lengths)]
    assert points.farthest_point_sample(clouds, 50, lengths=lengths).tolist() == expected
    assert (
        points.farthest_point_sample(points.Index(clouds, lengths=lengths), 50).tolist() == expected
    )


def test_matches_open3d_on_a_real_scan(data_dir):
    o3d = pytest.importorskip("open3d")
    cloud = io.read_points(data_dir / "clouds/small_gicp/source.ply").points.astype(float)
    theirs = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(cloud)).farthest_point_down_sample(
        512
    )
    ours = cloud[points.farthest_point_sample(cloud, 512)]
    assert np.array_equal(np.unique(ours, axis=0), np.unique(theirs.points, axis=0))


def test_a_bad_start_is_named():
    with pytest.raises(IndexError, match="start must be from 0 to 2, got 3"):
        points.farthest_point_sample(random_cloud(2, 9), 2, start=3, lengths=[9, 3])


@pytest.mark.parametrize("case", hard_clouds(0))
def test_cuda_matches_the_cpu(on_cuda, case):
    cloud = hard_clouds(700)[case]
    clouds, options = torch.from_numpy(np.stack([cloud] * 3)), {"lengths": [len(cloud), 0, 21]}
    actual = on_cuda(points.farthest_point_sample, clouds, 40, **options, check_finite=False)
    assert_same(actual, points.farthest_point_sample(clouds, 40, **options))
    assert on_cuda.syncs in (None, 0)


def test_cuda_with_more_subtrees_than_threads(on_cuda):
    cloud = torch.from_numpy(random_cloud(33_000))
    assert_same(
        on_cuda(points.farthest_point_sample, cloud, 6), points.farthest_point_sample(cloud, 6)
    )
