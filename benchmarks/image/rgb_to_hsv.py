from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
import torch

from benchmarks.harness import Options, Peer, Row, compare, within
from benchmarks.image import common
from benchmarks.image.gpu_peers import hsv
from pyrobust import image


def _row(options: Options, name: str, frames: torch.Tensor) -> Row:
    arrays, out = frames.cpu().numpy(), frames.clone()

    def with_opencv(b: int, to: np.ndarray) -> None:
        cv2.cvtColor(arrays[b], cv2.COLOR_RGB2HSV, to)

    peers = common.opencv(options, with_opencv, out, within(0))
    if options.device != "cpu":
        peers["PyTorch"] = Peer(lambda: hsv(frames), within(0), lambda: hsv(frames))
    return compare(
        f"rgb_to_hsv {name}",
        options,
        lambda: image.rgb_to_hsv(frames, out=out),
        peers,
        target=common.target_for(options),
        bytes_moved=2 * frames.nbytes,
    )


def rows(options: Options) -> Iterator[Row]:
    return (_row(options, name, frames) for name, frames in common.frame_batches(options))
