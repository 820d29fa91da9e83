from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pyrobust import _native
from pyrobust._ops.containers import Array, ArrayLike, Result
from pyrobust.image._call import Interpolation, is_list
from pyrobust.image._preprocess import PreprocessCall

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class ReIDTransform:
    """FastReID's chain in one pass: resize, flip, pad and crop, erase, normalise.

    Call it on a uint8 RGB image, a batch, or a list of mixed sizes, on either device. It gives
    (3, h, w) or (B, 3, h, w). Each image takes one draw from torch's global CPU generator.

    Args:
        size: (h, w) of the result.
        train: without it, images are only resized and normalised, and nothing is drawn.
        mean: in units of 0..255. For a model that normalises by itself, as FastReID's do, pass
            None for `mean` and `std`: erased pixels then take ImageNet's mean colour.
        std: in units of 0..255.
        interpolation: as for `preprocess`, like `dtype` and `channels_last`.
        flip_probability: of mirroring an image.
        padding: the most pixels that an image is shifted by, along each axis.
        erase_probability: of erasing a box of 2 to 33% of the area, with an aspect of 0.3 to 3.3.
    """

    size: tuple[int, int] = (256, 128)
    train: bool = True
    mean: ArrayLike | None = _IMAGENET_MEAN
    std: ArrayLike | None = _IMAGENET_STD
    interpolation: Interpolation = "bicubic"
    flip_probability: float = 0.5
    padding: int = 10
    erase_probability: float = 0.5
    dtype: Any = None
    channels_last: bool = False

    def __post_init__(self) -> None:
        for name in ("flip_probability", "erase_probability"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(
                    f"ReIDTransform: {name} must be from 0 to 1, got {getattr(self, name)}"
                )
        if not 0 <= operator.index(self.padding) <= 65536:
            raise ValueError(f"ReIDTransform: padding must be from 0 to 65536, got {self.padding}")
        # An empty batch, so that a bad setting is refused here and not later, in a worker.
        call = self._call(torch.empty((0, 1, 1, 3), dtype=torch.uint8, device="cpu"), None)
        colors = {
            name: np.array(torch.as_tensor(value, dtype=torch.float64).tolist())
            for name, value in (("mean", self.mean), ("std", self.std))
            if call.small(name, value, optional=True) is not None
        }
        if self.mean is None:
            colors["erase_color"] = np.array(_IMAGENET_MEAN)
        call.run(self.size, self.interpolation, self.dtype, **colors)
        self.__dict__.update(size=call.size(self.size), _colors=colors)

    def __call__(self, images: ArrayLike, *, out: Array | None = None) -> Result:
        """Draws for each image, and applies the chain. `out` is where to write the result."""
        call = self._call(images, out)
        count = len(images) if is_list(images) or getattr(images, "ndim", 0) == 4 else 1
        drawn = self.draw(count) if self.train else {}
        colors = self.__dict__["_colors"]
        return call.run(self.size, self.interpolation, self.dtype, **drawn, **colors)

    def draw(self, count: int) -> dict[str, np.ndarray[Any, Any]]:
        """The `flip`, `shift` and `erase` of `count` images, as `preprocess` takes them."""
        seeds = torch.empty(count, dtype=torch.int64, device="cpu").random_().numpy()
        flip, shift, erase = np.empty(count), np.empty((count, 2)), np.empty((count, 4))
        settings = self.flip_probability, self.padding, self.erase_probability
        _native.draw_reid_arguments(seeds, *self.size, *settings, flip, shift, erase)
        return {"flip": flip, "shift": shift, "erase": erase}

    def _call(self, images: ArrayLike, out: Array | None) -> PreprocessCall:
        return PreprocessCall("ReIDTransform", images, self.channels_last, out)
