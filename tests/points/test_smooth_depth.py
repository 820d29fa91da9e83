import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pyrobust import points


def rough(height, width, dtype=np.float32, holes=0.15):
    """Two noisy walls, 1 m and 1.5 m away."""
    rng = np.random.default_rng(0)
    walls = np.where(np.arange(width) < width / 2, 1, 1.5) + rng.normal(0, 0.005, (height, width))
    return (walls * (rng.random((height, width)) >= holes)).astype(dtype)


def reference(depth, window, sigma_space, sigma_depth):
    radius, (height, width) = window // 2, depth.shape
    padded = np.pad(depth.astype(float), radius)
    sums, weights = np.zeros(depth.shape), np.full(depth.shape, 1e-300)
    for dy, dx in np.ndindex(window, window):
        squared = (dy - radius) ** 2 + (dx - radius) ** 2
        other = padded[dy : dy + height, dx : dx + width]
        exponent = (squared / sigma_space**2 + ((other - depth) / sigma_depth) ** 2) / 2
        weight = (1 - exponent / 64).clip(0) ** 64 * (other > 0) * (squared <= radius**2)
        sums, weights = sums + weight * other, weights + weight
    return sums / weights * (depth > 0)


@pytest.mark.parametrize("size", [(1, 1), (3, 17), (50, 35)])
@pytest.mark.parametrize(("window", "dtype"), [(1, "f4"), (5, "f4"), (7, "f8"), (31, "f4")])
def test_matches_the_formula(instruction_set, size, window, dtype):
    depth = rough(*size, dtype)
    smooth = points.smooth_depth(depth, window=window, sigma_space=2, sigma_depth=0.008)
    assert smooth.dtype == dtype
    assert_allclose(smooth, reference(depth, window, 2, 0.008), rtol=4 * np.finfo(dtype).eps)


def test_the_default_does_not_depend_on_the_unit():
    millimetres = (rough(30, 40) * 1000).astype(np.uint16)
    expected = reference(millimetres, 5, 5 / 3, 0.01 * np.maximum(millimetres, 1))
    assert_allclose(points.smooth_depth(millimetres), expected, rtol=1e-6)
    assert_allclose(points.smooth_depth(millimetres, scale=0.001), expected / 1000, rtol=1e-6)


def test_noise_goes_and_edges_and_holes_stay():
    depth = rough(60, 60)
    walls = (np.rint(depth * 2) / 2).astype(np.float32)
    assert (points.smooth_depth(depth) - walls).std() < 0.45 * (depth - walls).std()
    for hole in 0, -1, np.nan, np.inf:
        assert_array_equal(points.smooth_depth(np.where(walls > 0, walls, hole)), walls)
    flat = (walls > 0).astype(np.float32)
    assert_array_equal(points.smooth_depth(flat, sigma_depth=1e9), flat)
    largest = flat * np.finfo(np.float32).max
    assert_array_equal(points.smooth_depth(largest), largest)


def test_without_holes_it_is_opencvs_filter():
    cv2 = pytest.importorskip("cv2")
    depth = rough(40, 50, holes=0)
    smooth = points.smooth_depth(depth, window=7, sigma_space=2, sigma_depth=0.01)
    expected = cv2.bilateralFilter(depth, 7, 0.01, 2)
    assert_allclose(smooth[3:-3, 3:-3], expected[3:-3, 3:-3], atol=3e-4)


@pytest.mark.parametrize(
    ("name", "value"), [("window", 4), ("window", 33), ("sigma_space", 0), ("sigma_depth", np.nan)]
)
def test_errors_name_the_argument(name, value):
    with pytest.raises(ValueError, match=f"smooth_depth: {name} must be .* got {value}"):
        points.smooth_depth(rough(4, 4), **{name: value})


@pytest.mark.parametrize(("size", "window", "dtype"), [((35, 70), 5, "f4"), ((9, 7), 31, "f8")])
def test_cuda_gives_the_same_bits(on_cuda, size, window, dtype):
    depths = torch.from_numpy(rough(2 * size[0], size[1], dtype).reshape(2, *size))
    smooth = on_cuda(points.smooth_depth, depths, window=window)
    assert torch.equal(smooth, points.smooth_depth(depths, window=window))
    assert not on_cuda.syncs
