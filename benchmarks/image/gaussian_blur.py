from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
import torch

from benchmarks.harness import Options, Row, compare, within
from benchmarks.image import common
from benchmarks.image.common import functional
from pyrobust import image


def _row(options: Options, name: str, frames: torch.Tensor, side: int, sigma: float) -> Row:
    arrays, out = frames.cpu().numpy(), frames.clone()

    def with_torchvision() -> torch.Tensor:
        source = common.planar(frames)
        return common.interleaved(functional.gaussian_blur(source, [side, side], [sigma]))

    def with_opencv(b: int, to: np.ndarray) -> None:
        cv2.GaussianBlur(arrays[b], (side, side), sigma, to)

    peers = common.opencv(options, with_opencv, out, within(0))
    if sigma:
        peers |= common.torchvision(with_torchvision, within(2, "grey levels"), compiles=True)
    return compare(
        f"gaussian_blur {name}, {side}x{side}" + (f", sigma {sigma:g}" if sigma else ""),
        options,
        lambda: image.gaussian_blur(frames, side, sigma, out=out),
        peers,
        target=common.target_for(options),
        bytes_moved=2 * frames.nbytes,
    )


def rows(options: Options) -> Iterator[Row]:
    for name, frames in common.frame_batches(options):
        for side, sigma in [(5, 1.1), (13, 2.0)] + [(3, 0), (5, 0)] * options.scaling:
            yield _row(options, name, frames, side, sigma)
