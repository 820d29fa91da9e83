import numpy as np
import pytest
import torch

from pyrobust import io, points
from tests.points.common import random_cloud
from tests.points.hard_clouds import HARD_CLOUDS, naive_knn, open3d_cloud, padded_batch


def reference(cloud, k, std_ratio):
    spacings = naive_knn(cloud, cloud, k)[0].astype(float).mean(axis=1)
    squares = ((spacings - spacings.mean())[spacings > 0] ** 2).sum()
    threshold = spacings.mean() + std_ratio * np.sqrt(squares / (len(cloud) - 1))
    return (spacings > 0) & (spacings < threshold)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", HARD_CLOUDS)
def test_equals_the_naive_rule(instruction_set, kind, dtype):
    cloud = HARD_CLOUDS[kind](300).astype(dtype)
    for k, std_ratio in ((20, 2.0), (61, 0.5)):
        mask = points.statistical_inliers(cloud, k, std_ratio)
        assert mask.dtype == bool
        np.testing.assert_array_equal(mask, reference(cloud, k, std_ratio))


def test_tiny_clouds():
    assert points.statistical_inliers(np.empty((0, 3))).shape == (0,)
    assert not points.statistical_inliers(random_cloud(1)).any()
    assert not points.statistical_inliers(random_cloud(2)).any()
    assert points.statistical_inliers(random_cloud(3)).all()


@pytest.mark.parametrize("power", [-900, 490])
def test_any_scale(power):
    cloud = random_cloud(200, dtype=float)
    mask = points.statistical_inliers(cloud * 2.0**power)
    np.testing.assert_array_equal(mask, reference(cloud, 20, 2))


def test_a_batch_equals_its_clouds_and_may_need_gradients():
    lengths = [300, 0, 41]
    clouds = padded_batch(lengths, 300)
    masks = points.statistical_inliers(torch.tensor(clouds, requires_grad=True), lengths=lengths)
    for cloud, mask, length in zip(clouds, masks, lengths):
        np.testing.assert_array_equal(mask[:length], points.statistical_inliers(cloud[:length]))
        assert not mask[length:].any()


def test_equals_open3d_on_a_scan_with_thousands_of_duplicates(data_dir):
    open3d = pytest.importorskip("open3d")
    scan = open3d_cloud(open3d, io.read_points(data_dir / "clouds/small_gicp/source.ply").points)
    kept = scan.remove_statistical_outlier(20, 2.0)[1]
    np.testing.assert_array_equal(np.flatnonzero(points.statistical_inliers(scan)), kept)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="statistical_inliers: k must be at least 2"):
        points.statistical_inliers(random_cloud(9), 1)
    with pytest.raises(ValueError, match="std_ratio must be positive and finite, got nan"):
        points.statistical_inliers(random_cloud(9), std_ratio=np.nan)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cuda_equals_the_cpu(on_cuda, dtype):
    lengths = torch.tensor([300, 0, 1, 41])
    clouds = torch.from_numpy(padded_batch(lengths.tolist(), 300, dtype))
    masks = on_cuda(points.statistical_inliers, clouds, 5, 1, lengths=lengths, check_finite=False)
    assert torch.equal(masks, points.statistical_inliers(clouds, 5, 1, lengths=lengths))
    assert not on_cuda.syncs
