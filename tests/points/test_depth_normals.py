import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view

from pyrobust import points
from tests.points.common import SKEWED_K, K, assert_same, lmo_frame, rays


def plane_depth(shape, K, normal, distance):
    normal = np.array(normal) / np.linalg.norm(normal)
    return -distance / (rays(*shape, K) @ normal), normal


def bumpy_depth(*shape):
    rng = np.random.default_rng(0)
    depth = 1 + 0.002 * rng.random(shape) + 0.5 * (rng.random(shape) < 0.03)
    return depth * (rng.random(shape) > 0.03)


def naive_normals(depth, K, reach=5):
    with np.errstate(divide="ignore"):
        inverse = np.where(depth > 0, 1 / depth, np.nan)

    def arm(line, i):
        ends = []
        for step in (-1, 1):
            j = i
            while abs(j - i) < reach and 0 <= j + step < len(line):
                if not abs(line[j + step] - line[j]) <= 0.02 * line[i]:
                    break
                j += step
            ends.append(j)
        return ends

    def slope_along_rows(image, row, column):
        first, last = arm(image[:, column], row)
        arms = [(line, *arm(line, column)) for line in image[first : last + 1]]
        run = sum(right - left for _, left, right in arms)
        return sum(line[right] - line[left] for line, left, right in arms) / run if run else np.nan

    normals = np.full((*depth.shape, 3), np.nan)
    for v, u in np.argwhere(depth > 0):
        a, b = slope_along_rows(inverse, v, u), slope_along_rows(inverse.T, u, v)
        normals[v, u] = -K.T @ [a, b, inverse[v, u] - a * u - b * v]
    return normals / np.linalg.norm(normals, axis=-1, keepdims=True)


def box_sum_normals(depth, K, window):
    cloud = rays(*depth.shape, K) * depth[..., None]
    across, down = np.zeros_like(cloud), np.zeros_like(cloud)
    across[:, 1:-1], down[1:-1] = cloud[:, 2:] - cloud[:, :-2], cloud[2:] - cloud[:-2]
    sums = [
        sliding_window_view(np.nan_to_num(g), (window, window), (0, 1)).sum((3, 4))
        for g in (down, across)
    ]
    inner = np.cross(*sums)[window - window // 2 :, window - window // 2 :]
    normals = np.full_like(cloud, np.nan)
    normals[window:-window, window:-window] = inner[
        : len(depth) - 2 * window, : depth.shape[1] - 2 * window
    ]
    normals[np.isnan(depth)] = np.nan
    return normals / np.linalg.norm(normals, axis=-1, keepdims=True) * -np.sign(normals[..., 2:])


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
@pytest.mark.parametrize("camera", [K, SKEWED_K])
def test_exact_on_planes_up_to_edges_holes_and_the_border(instruction_set, camera, scale):
    depth, far = plane_depth((70, 45), camera, [0.3, -0.2, -1], 2.0)
    box, near = plane_depth((70, 45), camera, [-0.4, 0.3, -1], 0.5)
    expected = np.tile(far, (70, 45, 1))
    depth[20:63, 10:30], expected[20:63, 10:30] = box[20:63, 10:30], near
    depth[25:28, 14:18], expected[25:28, 14:18] = 0, np.nan
    normals = points.depth_normals(depth.astype(np.float32), camera, scale=scale)
    np.testing.assert_allclose(normals, expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(0, 4), (1, 9), (2, 2), (64, 21)])
def test_matches_a_naive_version(instruction_set, shape):
    depth = bumpy_depth(*shape)
    np.testing.assert_allclose(points.depth_normals(depth, K), naive_normals(depth, K), atol=1e-9)


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (121, 129), (2, 245, 397), (120, 256)])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("max_jump", [None, 0.001, 1e30])
def test_the_default_windows_tiles_give_the_general_bits(instruction_set, shape, dtype, max_jump):
    depth = (bumpy_depth(*shape) * 5000).astype(dtype)
    if dtype == np.float32:
        odd = [np.nan, -np.nan, np.inf, -1, 1e-45, 1e-38, 3e38]
        depth.flat[3::97] = np.resize(odd, len(depth.flat[3::97]))
    # A window of 11 reaches as far as one of 10.
    tiled, general = (
        points.depth_normals(depth, SKEWED_K, window=window, max_jump=max_jump)
        for window in (10, 11)
    )
    np.testing.assert_array_equal(tiled, general)
    assert min(shape) < 2 or np.isfinite(tiled).mean() > 0.3


@pytest.mark.parametrize("window", [3, 10])
def test_zephyr_is_a_box_sum(instruction_set, window):
    depth = bumpy_depth(75, 37)
    depth[30, 20] = np.nan
    normals = points.depth_normals(depth, K, window=window, compat="zephyr")
    np.testing.assert_allclose(normals, box_sum_normals(depth, K, window), atol=1e-9)


def test_zephyr_matches_pcl(data_dir):
    stored = np.load(data_dir / "zephyr/lmo_frame3_obj5.npz")
    depth = (lmo_frame(data_dir)[1] / 1000).astype(np.float32)
    normals = points.depth_normals(depth, stored["K"], scale=1e-4, compat="zephyr")
    np.testing.assert_allclose(
        normals[stored["normals_rows"]], stored["normals_scale_10000"], atol=1e-4
    )


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="window must be from 2 to 128, got 1"):
        points.depth_normals(np.ones((5, 5)), K, window=1)
    with pytest.raises(ValueError, match="compat must be None or 'zephyr', got 'pcl'"):
        points.depth_normals(np.ones((5, 5)), K, compat="pcl")


@pytest.mark.parametrize("compat", [None, "zephyr"])
@pytest.mark.parametrize("dtype", [np.uint16, np.float64])
def test_cuda_matches_the_cpu(on_cuda, compat, dtype):
    depth, Ks = (
        torch.from_numpy((bumpy_depth(2, 29, 41) * 5000).astype(dtype)),
        np.array([K, SKEWED_K]),
    )
    expected = points.depth_normals(depth, Ks, compat=compat)
    assert_same(expected[1], points.depth_normals(depth[1], SKEWED_K, compat=compat))
    assert_same(on_cuda(points.depth_normals, depth, Ks, compat=compat), expected)
    assert on_cuda.syncs in (None, 0)
