"""resize, letterbox and crop_resize."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.harness import Options, Row, compare, within
from benchmarks.image import common
from benchmarks.image.common import functional
from pyrobust import image

_CLOSE = within(1, "grey level")
_MODES = {
    "nearest": ("nearest-exact", cv2.INTER_NEAREST_EXACT),
    "bilinear": ("bilinear", cv2.INTER_LINEAR),
    "bicubic": ("bicubic", cv2.INTER_CUBIC),
}


def _resize(
    options: Options,
    name: str,
    frames: torch.Tensor,
    size: tuple[int, int],
    interpolation: str = "bilinear",
    antialias: bool = False,
) -> Row:
    settings: dict[str, Any] = {"interpolation": interpolation, "antialias": antialias}
    out = image.resize(frames, size, **settings).images
    arrays, (mode, flag) = frames.cpu().numpy(), _MODES[interpolation]
    flag = cv2.INTER_AREA if antialias else flag
    same_filter = interpolation != "bicubic"

    def with_torchvision() -> torch.Tensor:
        source = common.planar(frames)
        return common.interleaved(
            functional.resize(source, list(size), common.mode(mode), antialias=antialias)
        )

    def with_opencv(b: int, to: np.ndarray) -> None:
        cv2.resize(arrays[b], size[::-1], to, interpolation=flag)

    near = common.on_average(2)
    peers = common.torchvision(with_torchvision, _CLOSE if same_filter else near, compiles=True)
    peers |= common.opencv(
        options, with_opencv, out, _CLOSE if same_filter and not antialias else near
    )
    return compare(
        f"resize {name} to {size[0]}x{size[1]}, {interpolation}{', antialiased' * antialias}",
        options,
        lambda: image.resize(frames, size, **settings, out=out).images,
        peers,
        target=common.target_for(options),
        bytes_moved=frames.nbytes + out.nbytes,
    )


def _letterbox(options: Options, name: str, frames: torch.Tensor) -> Row:
    arrays, size = frames.cpu().numpy(), (416, 416)
    out = image.letterbox(frames, size).images

    def with_torchvision() -> torch.Tensor:
        small = functional.resize(common.planar(frames), [312, 416], antialias=False)
        return common.interleaved(functional.pad(small, [0, 52], 114))

    def with_opencv(b: int, to: np.ndarray) -> None:
        to[:52], to[-52:] = 114, 114
        cv2.resize(arrays[b], (416, 312), to[52:-52])

    return compare(
        f"letterbox {name} into 416x416, bilinear",
        options,
        lambda: image.letterbox(frames, size, fill=114, antialias=False, out=out).images,
        common.torchvision(with_torchvision, _CLOSE, compiles=True)
        | common.opencv(options, with_opencv, out, _CLOSE),
        target=common.target_for(options),
        bytes_moved=frames.nbytes + out.nbytes,
    )


def _crop_resize(options: Options) -> Row:
    frame, size = common.batch_of(options, 1, (480, 640))[0], (256, 256)
    array, rng = frame.cpu().numpy(), np.random.default_rng(0)
    count = options.sized(32, 2)
    corners, sides = rng.integers(0, 240, (count, 2)), rng.integers(60, 240, (count, 1))
    boxes = np.hstack([corners, corners + sides])
    windows = [np.s_[y0:y1, x0:x1] for x0, y0, x1, y1 in boxes.tolist()]
    out = image.crop_resize(frame, boxes, size).images
    near = common.on_average(0.5)  # peers cannot see past a box's edge

    def with_torchvision() -> torch.Tensor:
        crops = [functional.resize(common.planar(frame[each]), list(size)) for each in windows]
        return torch.stack([common.interleaved(crop) for crop in crops])

    return compare(
        f"crop_resize {count} boxes of a frame to 256x256, bilinear",
        options,
        lambda: image.crop_resize(frame, boxes, size, out=out).images,
        common.torchvision(with_torchvision, near)
        | common.opencv(options, lambda b, to: cv2.resize(array[windows[b]], size, to), out, near),
        target=common.target_for(options),
        bytes_moved=frame.nbytes + out.nbytes,
    )


def rows(options: Options) -> Iterator[Row]:
    for name, frames in common.frame_batches(options):
        yield _resize(options, name, frames, (224, 224), antialias=True)
        yield _resize(options, name, frames, (224, 224))
        yield _resize(options, name, frames, (720, 960), "bicubic")
        yield _resize(options, name, frames, (160, 128), "nearest")
        if options.scaling:
            yield _resize(options, name, frames, (240, 320))
            yield _resize(options, name, frames, (720, 960))
            grey = frames[..., :1].contiguous()
            yield _resize(options, f"{name}, grey,", grey, (224, 224))
            yield _resize(options, f"{name}, float32,", frames.float(), (224, 224))
            yield _resize(options, f"{name}, depth,", grey.float(), (160, 128), "nearest")
        yield _letterbox(options, name, frames)
    yield _crop_resize(options)
