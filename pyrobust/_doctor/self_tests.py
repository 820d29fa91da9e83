"""Runs each native op on a small input whose answer is known."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from pyrobust._doctor.finding import REINSTALL, Finding

# An op's name, and a function of that op that gives its answer and the right one.
Cases = dict[str, Callable[[Any], tuple[Any, Any]]]

_GPU_ADVICE = (
    "Do as that message says. If it names no cure, compare the driver in nvidia-smi with this "
    "build's CUDA, and try another GPU. The other ops were not tested on this device."
)


def check(device: str) -> Iterator[Finding | str]:
    yield "loading the ops"
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
    from pyrobust import _native, augment, image, points, pose

    name = f"ops on {device}"
    if device != "cpu" and not _native.build_info()["cuda"]:
        return  # the GPU's own finding says so
    passed = []
    for family, cases in zip((points, pose, image, augment), all_cases(device)):
        for op, case in cases.items():
            label = f"{family.__name__.removeprefix('pyrobust.')}.{op}"
            yield f"running {label}"
            try:
                got, expected = case(getattr(family, op))
                got = got.double().cpu().numpy()
                if got.size and np.allclose(got, np.broadcast_to(expected, got.shape), atol=1e-3):
                    passed.append(label)
                    continue
                problem = "gives a wrong answer"
            except Exception as error:
                if device != "cpu" and isinstance(error, RuntimeError):
                    # An old driver, another architecture or a sticky fault fails all later ops too.
                    yield Finding(name, "error", f"{label} raises: {error}", _GPU_ADVICE)
                    return
                problem = f"raises {type(error).__name__}: {error}"
            yield Finding(name, "error", f"{label} {problem}", REINSTALL)
    if passed:
        yield Finding(name, "ok", f"{len(passed)} ops give the right answer", "", {"ops": passed})


def all_cases(device: str) -> tuple[Cases, Cases, Cases, Cases]:
    def on_device(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(device)

    # A wall 2 m away, seen by a camera whose pixels are 0.1 m apart on it.
    v, u = np.mgrid[:24, :32].reshape(2, -1)
    wall = np.stack([u / 10, v / 10, np.full(len(u), 2)], axis=1).astype(np.float32)
    K, facing = np.diag([20.0, 20, 1]), [0, 0, -1]
    shift = np.eye(4)
    shift[:3, 3] = 0.01, -0.02, 0.03
    cloud, depth = on_device(wall), on_device(np.full((24, 32), 2, np.float32))
    moved = on_device((wall + shift[:3, 3]).astype(np.float32))
    strayed = on_device(np.vstack([wall, np.full((1, 3), 99, np.float32)]))
    some = np.array([33, 400, 700])
    near = on_device(wall[some] + np.float32(0.01))
    # One face that fills the camera's view of the wall.
    face = on_device(np.array([[-1, -1, 2], [9, -1, 2], [-1, 9, 2]], np.float32)), [[0, 1, 2]]
    checkered = np.indices((24, 32)).sum(0) % 2
    holed = on_device(2 * checkered)
    point_cases: Cases = {
        "fill_depth": lambda op: (op(holed), 2),
        "smooth_depth": lambda op: (op(holed), 2 * checkered),
        "sample_surface": lambda op: (op(face, 50).points[:, 2], 2),
        "from_depth": lambda op: (op(depth, K), wall),
        "depth_normals": lambda op: (op(depth, K), facing),
        "sample_depth": lambda op: (op(depth, K, 50).points[:, 2], 2),
        "transform": lambda op: (op(cloud, shift), wall + shift[:3, 3]),
        "project": lambda op: (op(cloud, K), np.stack([u, v], axis=1)),
        "voxel_downsample": lambda op: (op(cloud, 10).points, wall.mean(axis=0)),
        "farthest_point_sample": lambda op: (op(cloud, 2), [0, len(wall) - 1]),
        "sample": lambda op: (op(cloud, len(wall)).sort().values, np.arange(len(wall))),
        "gather": lambda op: (op(cloud, on_device(some)), wall[some]),
        "knn": lambda op: (op(near, cloud, 1).indices, some[:, None]),
        "ball_query": lambda op: (op(near, cloud, 0.05, 2).indices, [[i, -1] for i in some]),
        "estimate_normals": lambda op: (op(cloud), facing),
        "statistical_inliers": lambda op: (op(strayed), np.arange(len(wall) + 1) < len(wall)),
        "icp": lambda op: (op(cloud, moved, 0.045).transform, shift),
    }

    red = on_device(np.full((24, 32, 3), [200, 0, 0], np.uint8))
    normals, colours = on_device(np.full_like(wall, facing)), red.reshape(-1, 3)
    pose_cases: Cases = {
        "render": lambda op: (
            op(face, np.eye(4), K, (24, 32), outputs="xyz").xyz.view(-1, 3),
            wall,
        ),
        "hypothesis_features": lambda op: (
            op(red, depth, K, np.eye(4)[None], cloud, normals, colours).features[0, :, 2:],
            [0, 0, 0, 0, 1],
        ),
    }

    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    photo = on_device(noise)
    block = np.pad(np.ones((3, 3), bool), ((5, 16), (7, 22)))
    dot = np.pad([[True]], ((6, 17), (8, 23)))
    image_cases: Cases = {
        "preprocess": lambda op: (op([photo], (24, 32)), noise.transpose(2, 0, 1)),
        "resize": lambda op: (op(red, (5, 7)).images, [200, 0, 0]),
        "letterbox": lambda op: (op(photo, (40, 32)).images[8:32], noise),
        "crop_resize": lambda op: (op(photo, [4, 2, 12, 8], (6, 8)).images, noise[2:8, 4:12]),
        "warp_affine": lambda op: (
            op(photo, [[0, 1, 0], [1, 0, 0]], (32, 24)),
            noise.swapaxes(0, 1),
        ),
        "color_jitter": lambda op: (op(red, brightness=0.5), [100, 0, 0]),
        "gaussian_blur": lambda op: (op(red, 5), [200, 0, 0]),
        "mask_boxes": lambda op: (op(on_device(block)), [7, 5, 10, 8]),
        "erode": lambda op: (op(on_device(block)), dot),
        "dilate": lambda op: (op(on_device(dot)), block),
        "composite": lambda op: (op(photo, on_device(block), 0), noise * block[..., None]),
        "decode_rle": lambda op: (op(on_device(np.array([1, 2, 1])), (2, 2)), [[0, 1], [1, 0]]),
        "rgb_to_hsv": lambda op: (op(red), [0, 255, 200]),
    }
    # A step for each kernel that only recipes use.
    planar, black = noise.transpose(2, 0, 1), on_device(np.zeros((8, 8, 3), np.uint8))
    step_cases: Cases = {
        "ToTensor": lambda step: (step()(photo), planar / 255),
        "RandomInvert": lambda step: (step(1)(photo), 255 - planar),
        "RandomRotation": lambda step: (step((180, 180))(photo), planar[:, ::-1, ::-1]),
        "RandomAdjustSharpness": lambda step: (step(2, 1)(red)[0], 200),
        "CenterCrop": lambda step: (
            step(2)(photo, mask=photo[..., 0]).mask,
            noise[11:13, 15:17, 0],
        ),
        "AugMix": lambda step: (step(1)(black), 0),
    }
    return point_cases, pose_cases, image_cases, step_cases
