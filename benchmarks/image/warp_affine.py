from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
import torch

from benchmarks.harness import Options, Row, compare
from benchmarks.image import common
from benchmarks.image.common import functional
from pyrobust import image

_MODES = {
    "nearest": ("nearest", cv2.INTER_NEAREST),
    "bilinear": ("bilinear", cv2.INTER_LINEAR),
}


def _row(options: Options, name: str, frames: torch.Tensor, interpolation: str) -> Row:
    arrays, out, (mode, flag) = frames.cpu().numpy(), frames.clone(), _MODES[interpolation]
    matrix = cv2.getRotationMatrix2D((319.5, 239.5), 20, 1)
    near = common.on_average(0.05)  # ties may fall either way

    def with_torchvision() -> torch.Tensor:
        return common.interleaved(functional.rotate(common.planar(frames), 20, common.mode(mode)))

    def with_opencv(b: int, to: np.ndarray) -> None:
        cv2.warpAffine(arrays[b], matrix, (640, 480), to, flag)

    return compare(
        f"warp_affine {name} by 20 degrees, {interpolation}",
        options,
        lambda: image.warp_affine(frames, matrix, (480, 640), interpolation=interpolation, out=out),
        common.torchvision(with_torchvision, near, compiles=True)
        | common.opencv(options, with_opencv, out, near),
        target=common.target_for(options),
        bytes_moved=2 * frames.nbytes,
    )


def rows(options: Options) -> Iterator[Row]:
    for name, frames in common.frame_batches(options):
        yield _row(options, name, frames, "bilinear")
        yield _row(options, f"{name}, depth,", frames[..., :1].float(), "nearest")
        if options.scaling:
            yield _row(options, name, frames, "nearest")
            yield _row(options, f"{name}, float32,", frames.float(), "bilinear")
