import cv2
import numpy as np
import pytest
import torch

from pyrobust import ShapeError, points, pose
from tests.points.common import lmo_frame, random_cloud, random_pose

K = np.array([[60.0, 0, 25], [0, 60, 20], [0, 0, 1]])


def scene(count=203):
    rng = np.random.default_rng(0)
    depth = (1 + 0.01 * rng.random((41, 53))) * (rng.random((41, 53)) > 0.1)
    poses = np.stack([random_pose(seed) for seed in range(12)])
    poses[:, :3, 3] = [0, 0, 1.05] + rng.normal(size=(12, 3)) * [0.2, 0.2, 0.1]
    poses[2, :3, 3], poses[3, :3, 3] = [9, 0, 1], [0, 0, -1]  # off the image; behind the camera
    return {
        "rgb": rng.integers(0, 256, (41, 53, 3), np.uint8),
        "depth": depth.astype(np.float32),
        "K": K,
        "poses": poses,
        "points": random_cloud(count) * np.float32(0.05),
        "normals": random_cloud(count, seed=1),
        "colors": rng.integers(0, 256, (count, 3), np.uint8),
    }


def reference(rgb, depth, K, poses, points_, normals, colors, max_inconsistent):
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV).astype(float)
    model_hsv = cv2.cvtColor(colors[None], cv2.COLOR_RGB2HSV)[0].astype(float)
    scene_normals = points.depth_normals(depth, K)
    for index, T in enumerate(poses):
        q = points_ @ T[:3, :3].T + T[:3, 3]
        pixels = np.rint((q @ K.T)[:, :2] / q[:, 2:]).astype(int)
        valid = (q[:, 2] > 0) & ((pixels >= 0) & (pixels < depth.shape[::-1])).all(1)
        valid[valid] = depth[pixels[valid, 1], pixels[valid, 0]] > 0
        pixels[~valid] = -1
        u, v = pixels[valid].T
        gap = q[valid, 2] - depth[v, u]
        if not valid.any() or np.mean(gap < -0.02) >= max_inconsistent:
            continue
        colour = model_hsv[valid] - hsv[v, u]
        turned = normals[valid] @ T[:3, :3].T
        cosine = (turned * scene_normals[v, u]).sum(1) / np.linalg.norm(turned, axis=1)
        hue = np.minimum(abs(colour[:, 0]), 180 - abs(colour[:, 0])) / 180
        standard = [(a - a.mean()) / a.std(ddof=1) if np.ptp(a) else 0 * a for a in (u, v)]
        features = np.zeros((len(q), 7))
        features[valid] = np.c_[(*standard, hue, colour[:, 1:] / 255, gap, np.nan_to_num(cosine))]
        yield features, pixels, valid, index


@pytest.mark.parametrize(("count", "max_inconsistent"), [(203, 0.1), (64, 1.0), (1, 1.0)])
def test_matches_a_naive_version(instruction_set, count, max_inconsistent):
    inputs = scene(count)
    result = pose.hypothesis_features(**inputs, max_inconsistent=max_inconsistent)
    features, pixels, valid, kept = zip(*reference(*inputs.values(), max_inconsistent))
    assert result.kept.tolist() == list(kept) and not {2, 3} & set(kept)
    assert np.array_equal(result.pixels, pixels) and np.array_equal(result.valid, valid)
    np.testing.assert_allclose(result.features, features, atol=2e-6)


def test_zephyr_matches_zephyr(instruction_set, data_dir):
    stored = np.load(data_dir / "zephyr/lmo_frame3_obj5.npz")
    rgb, depth, _ = lmo_frame(data_dir)
    inputs = (
        rgb,
        depth / 1000,
        *(stored[key] for key in ("K", "poses", "points", "normals", "colors")),
    )
    result = pose.hypothesis_features(*inputs, max_inconsistent=1.0, compat="zephyr")
    assert np.array_equal(result.kept, stored["kept"]) and result.valid.all()
    # One point projects to v = 257.99998, which float32 may round up. That moves its pose's mean.
    same = (result.pixels == stored["pixels"]).all(-1)
    assert (~same).sum() <= 1
    whole = same.all(1)
    np.testing.assert_allclose(
        result.features[whole, :, :2], stored["features"][whole, :, :2], atol=5e-6
    )
    np.testing.assert_allclose(result.features[same, 2:6], stored["features"][same, 2:6], atol=1e-6)
    np.testing.assert_allclose(result.features[same, 6], stored["features"][same, 6], atol=2e-5)
    strict = pose.hypothesis_features(*inputs, compat="zephyr")
    assert np.array_equal(strict.kept, stored["kept_at_10_percent"])


@pytest.mark.parametrize(("count", "forced"), [(0, []), (1, [0]), (12, [0, 11])])
def test_only_zephyr_keeps_poses_by_force(on_cuda, count, forced):
    inputs = scene()
    inputs |= {"poses": inputs["poses"][:count], "max_inconsistent": 0}
    assert pose.hypothesis_features(**inputs).features.shape == (0, 203, 7)
    assert pose.hypothesis_features(**inputs, compat="zephyr").kept.tolist() == forced
    inputs["rgb"] = torch.from_numpy(inputs["rgb"])
    assert on_cuda(pose.hypothesis_features, **inputs, compat="zephyr").kept.tolist() == forced


def test_out_has_room_for_every_pose():
    out = np.empty((12, 203, 7), np.float32)
    features = pose.hypothesis_features(**scene(), out=out).features
    assert np.shares_memory(features, out)
    assert np.array_equal(features, pose.hypothesis_features(**scene()).features)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"normals": random_cloud(5)}, ShapeError, r"N = 203 as in points, got \(5, 3\)"),
        ({"rgb": np.zeros((3, 41, 53), np.uint8)}, ShapeError, "channels-first"),
        ({"depth": np.ones((41, 53), np.uint16)}, TypeError, "floats in metres, got uint16"),
        ({"colors": np.ones((203, 3))}, TypeError, "colors must have dtype uint8, got float64"),
        ({"max_inconsistent": 10}, ValueError, "a share, from 0 to 1, got 10"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        pose.hypothesis_features(**scene() | change)


@pytest.mark.parametrize("compat", [None, "zephyr"])
def test_cuda_matches_the_cpu(on_cuda, compat):
    inputs = {name: torch.from_numpy(value) for name, value in scene(1100).items()}
    options = {"max_inconsistent": 0.4, "compat": compat, "check_finite": False}
    expected = pose.hypothesis_features(**inputs, **options)
    actual = on_cuda(pose.hypothesis_features, **inputs, **options)
    assert 1 < len(expected.kept) < 12
    torch.testing.assert_close(vars(actual), vars(expected), rtol=0, atol=0, equal_nan=True)
    assert on_cuda.syncs in (None, 1)


@pytest.mark.parametrize("compat", [None, "zephyr"])
def test_none_keeps_every_pose(on_cuda, compat):
    inputs = {name: torch.from_numpy(value) for name, value in scene().items()}
    every = pose.hypothesis_features(**inputs, max_inconsistent=None, compat=compat)
    pruned = pose.hypothesis_features(**inputs, max_inconsistent=1, compat=compat)
    assert every.kept.tolist() == list(range(12)) and 3 not in pruned.kept
    torch.testing.assert_close(every.features[pruned.kept], pruned.features, equal_nan=True)
    if compat is None:  # off the image, and behind the camera
        assert not every.valid[2:4].any() and not every.features[2:4].any()
    actual = on_cuda(pose.hypothesis_features, **inputs, max_inconsistent=None, compat=compat)
    torch.testing.assert_close(vars(actual), vars(every), rtol=0, atol=0, equal_nan=True)
