"""depth_normals(compat="zephyr") with PCL's depth edges."""

import numpy as np
import pytest
import torch

from pyrobust import points
from tests.points.common import SKEWED_K, K, assert_same, lmo_frame, rays

PCL = {"compat": "zephyr", "depth_change_factor": 0.02}


def scene(height, width, seed=0):
    rng = np.random.default_rng(seed)
    depth = (1 + 0.01 * rng.random((height, width))).astype(np.float32)
    for value in (0, 1.5, np.nan, np.inf, 0):
        v, u, side = rng.integers(height), rng.integers(width), rng.integers(1, 9)
        depth[v : v + side, u : u + side] = value
    return depth


def distances_to_edges(z):
    height, width = z.shape
    distance = np.full(z.shape, height + width, np.float32)
    for v, u in np.ndindex(height - 1, width - 1):
        for other in ((v, u + 1), (v + 1, u)):
            both = np.array([z[v, u], z[other]])
            if not np.isfinite(both).all() or np.ptp(both) > 0.04 * (abs(z[v, u]) + 1):
                distance[v, u] = distance[other] = 0
    for view in (distance, distance[::-1, ::-1]):
        for v, u in np.ndindex(height - 1, width - 2):
            straight = min(view[v, u + 1], view[v + 1, u]) + np.float32(1)
            diagonal = min(view[v, u], view[v, u + 2]) + np.float32(1.4)
            view[v + 1, u + 1] = min(view[v + 1, u + 1], straight, diagonal)
    return distance


def naive_normals(depth, window):
    distance = np.minimum(distances_to_edges(depth), window)
    cloud = rays(*depth.shape, K) * np.nan_to_num(depth, nan=0, posinf=0)[..., None]
    across, down = (np.roll(cloud, -1, axis) - np.roll(cloud, 1, axis) for axis in (1, 0))
    normals = np.full(cloud.shape, np.nan)
    for v, u in np.argwhere(distance[window:-window, window:-window] > 2) + window:
        side = int(distance[v, u])
        box = np.s_[v - side // 2 :, u - side // 2 :]
        normal = np.cross(*(g[box][:side, :side].sum((0, 1)) for g in (down, across)))
        if normal.any():
            normals[v, u] = normal / np.linalg.norm(normal) * -np.sign(normal[2])
    return normals


@pytest.mark.parametrize("window", [3, 10, 20])
def test_matches_a_naive_version(instruction_set, window):
    depth = scene(75, 90)
    normals = points.depth_normals(depth, K, window=window, **PCL)
    np.testing.assert_allclose(normals, naive_normals(depth, window), atol=2e-4)


@pytest.mark.parametrize("camera_scale", [1, 10000])
def test_matches_pcl(data_dir, camera_scale):
    stored = np.load(data_dir / "zephyr/lmo_frame3_obj5.npz")
    depth = (lmo_frame(data_dir)[1] / 1000).astype(np.float32)
    normals = points.depth_normals(depth, stored["K"], scale=1 / camera_scale, **PCL)
    expected = stored[f"normals_scale_{camera_scale}"]
    np.testing.assert_allclose(normals[stored["normals_rows"]], expected, atol=1e-4)


@pytest.mark.parametrize("shape", [(0, 4), (1, 9), (2, 2)])
def test_an_image_that_is_all_border(shape):
    normals = points.depth_normals(np.ones(shape), K, **PCL)
    assert normals.shape == (*shape, 3) and np.isnan(normals).all()


def test_the_factor_needs_compat():
    with pytest.raises(ValueError, match="depth_change_factor needs compat='zephyr'"):
        points.depth_normals(np.ones((5, 5)), K, depth_change_factor=0.02)


def test_cuda_matches_the_cpu(on_cuda):
    depth, Ks = (
        torch.from_numpy(np.stack([scene(40, 37, n) for n in (1, 2)])),
        np.array([K, SKEWED_K]),
    )
    expected = points.depth_normals(depth, Ks, **PCL)
    assert_same(expected[1], points.depth_normals(depth[1], SKEWED_K, **PCL))
    assert_same(on_cuda(points.depth_normals, depth, Ks, **PCL), expected)
