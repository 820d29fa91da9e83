from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.harness import Options, Row, compare
from benchmarks.image import common
from benchmarks.image.common import functional
from pyrobust import image

BRIGHTNESS, CONTRAST, SATURATION, HUE = 0.9, 1.2, 0.8, 0.05
_GREY = np.array([0.2989, 0.587, 0.114])


def _row(options: Options, name: str, frames: torch.Tensor, hue: float) -> Row:
    arrays, out = frames.cpu().numpy(), frames.clone()
    channels_first = common.planar(frames).contiguous()  # which is faster for these functions
    amounts: dict[str, Any] = {
        "brightness": BRIGHTNESS,
        "contrast": CONTRAST,
        "saturation": SATURATION,
        "hue": hue,
    }
    desaturate = SATURATION * np.eye(3) + (1 - SATURATION) * _GREY
    turn = np.repeat(np.arange(256, dtype=np.uint8)[None, :, None], 3, 2)
    turn[0, :180, 0] = (np.arange(180) + round(180 * hue)) % 180

    def with_torchvision() -> torch.Tensor:
        result = channels_first
        for step, amount in amounts.items():
            result = getattr(functional, f"adjust_{step}")(result, amount) if amount else result
        return common.interleaved(result)

    def with_opencv(b: int, to: np.ndarray) -> None:
        offset = BRIGHTNESS * (1 - CONTRAST) * float(_GREY @ cv2.mean(arrays[b])[:3])
        cv2.addWeighted(arrays[b], BRIGHTNESS * CONTRAST, arrays[b], 0, offset, to)
        cv2.transform(to, desaturate, to)
        if hue:
            hsv = cv2.cvtColor(to, cv2.COLOR_RGB2HSV)
            cv2.cvtColor(cv2.LUT(hsv, turn, hsv), cv2.COLOR_HSV2RGB, to)

    near = common.on_average(2.5)  # both peers round after each step
    return compare(
        f"color_jitter {name}, {'with' if hue else 'without'} hue",
        options,
        lambda: image.color_jitter(frames, **amounts, out=out),
        common.torchvision(with_torchvision, near, compiles=True)
        | common.opencv(options, with_opencv, out, near),
        target=common.target_for(options),
        bytes_moved=3 * frames.nbytes,  # contrast needs the mean first
    )


def rows(options: Options) -> Iterator[Row]:
    for name, frames in common.frame_batches(options):
        yield _row(options, name, frames, HUE)
        yield _row(options, name, frames, 0)
