"""The real RGB-D frame that the depth benchmarks use."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import Options
from pyrobust import points


def gpu_batch(options: Options) -> int:
    """Enough frames or clouds that a batch on a GPU moves over 256 MB."""
    return options.sized(96, 2)


@dataclass(frozen=True)
class Frame:
    rgb: np.ndarray
    depth: np.ndarray  # uint16 millimetres
    K: np.ndarray

    @property
    def metres(self) -> np.ndarray:
        return (self.depth / 1000).astype(np.float32)


def lmo_frame(options: Options) -> Frame:
    scene = options.data / "bop/lmo/test/000002"
    K = np.reshape(json.loads((scene / "scene_camera.json").read_text())["3"]["cam_K"], (3, 3))
    rgb, depth = (np.array(Image.open(scene / kind / "000003.png")) for kind in ("rgb", "depth"))
    return Frame(rgb, depth.astype(np.uint16), K)


def frame_clouds(frame: Frame, options: Options) -> Iterator[torch.Tensor]:
    """The frame's cloud; and many copies of it, on a GPU or when scaling."""
    cloud = torch.from_numpy(points.from_depth(frame.metres, frame.K)).to(options.device)
    yield cloud
    if options.device != "cpu" or options.scaling:
        yield cloud.repeat(10 if options.device == "cpu" else gpu_batch(options), 1)
