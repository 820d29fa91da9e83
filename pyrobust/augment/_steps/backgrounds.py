"""The step that puts an object before another picture."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from pyrobust import image, io
from pyrobust._ops.containers import Array, as_array, dtype_name
from pyrobust.augment._plan.forms import Unsupported, on_device
from pyrobust.augment._plan.layer import assign
from pyrobust.augment._plan.sample import Sample, run_passes
from pyrobust.augment._steps.arguments import Arguments, Loose
from pyrobust.augment._steps.step import Step
from pyrobust.io._folders import image_names


@dataclass(repr=False, eq=False)
class RandomBackground(Step):
    """Replaces what lies outside the image's mask by a random part of a random picture.

    Args:
        backgrounds: a folder, or a sequence of paths, Pillow images or uint8 RGB arrays.
        p: the chance that an image's background is replaced.
        scale: the range of the part's side, as a share of the largest part that would fit.
    """

    backgrounds: Loose = field(repr=False)
    p: float = 0.5
    scale: Loose = (0.5, 1.0)

    def __post_init__(self) -> None:
        arguments = Arguments(self)
        arguments.probability()
        if min(arguments.pair("scale", 0, 1)) == 0:
            raise arguments.refuse("scale", "above 0")
        if isinstance(self.backgrounds, (str, os.PathLike)):
            self.backgrounds = _pictures_in(Path(self.backgrounds))
        elif not hasattr(self.backgrounds, "__getitem__") and isinstance(
            self.backgrounds, Iterable
        ):
            self.backgrounds = sorted(self.backgrounds)  # such as a glob, whose order is by chance
        is_one_picture = getattr(self.backgrounds, "ndim", 4) != 4
        if is_one_picture or not hasattr(self.backgrounds, "__len__") or not len(self.backgrounds):
            raise arguments.refuse("backgrounds", "a folder, or a list of one or more pictures")

    def check(self, sample: Sample) -> None:
        if sample.image.is_float:
            raise Unsupported("takes uint8 images: put it before ToTensor")
        if sample.image.channels != 3:
            raise Unsupported(f"takes 3 channels, not {sample.image.channels}")
        if not {"mask", "masks"} & sample.named.keys():
            raise Unsupported("needs each image's mask: call the recipe with mask=")

    def apply(self, samples: Sequence[Sample]) -> None:
        chosen = [sample for sample in self.accepted(samples) if sample.draws.random() < self.p]
        run_passes(chosen)
        groups: dict[tuple[int, int], list[Sample]] = {}
        for sample in chosen:
            groups.setdefault((sample.image.height, sample.image.width), []).append(sample)
        for size, group in groups.items():
            # Cut on the host, where the pictures mostly are, so that a GPU gets one small copy.
            parts = np.stack([self._part(sample, size) for sample in group])
            layers, masks = [each.image for each in group], list(map(_object_of, group))
            assign(layers, image.composite([layer.pixels for layer in layers], masks, parts))

    def _part(self, sample: Sample, size: tuple[int, int]) -> np.ndarray:
        draws = sample.draws
        index, share = draws.whole(0, len(self.backgrounds) - 1), draws.uniform(*self.scale)
        picture = self._picture(index, (math.ceil(size[0] / share), math.ceil(size[1] / share)))
        rows, columns = picture.shape[:2]
        zoom = share * min(rows / size[0], columns / size[1])
        height, width = min(zoom * size[0], rows), min(zoom * size[1], columns)
        top, left = draws.random() * (rows - height), draws.random() * (columns - width)
        return image.crop_resize(picture, (left, top, left + width, top + height), size).images

    def _picture(self, index: int, min_size: tuple[int, int]) -> Array:
        given = self.backgrounds[index]
        if isinstance(given, (str, bytes, os.PathLike)):
            return io.read_image(given, min_size)
        if isinstance(given, Image.Image):
            return np.asarray(given.convert("RGB"))
        picture = as_array(given) if isinstance(given, (np.ndarray, torch.Tensor)) else None
        if picture is None or dtype_name(picture) != "uint8" or picture.shape[2:] != (3,):
            came = (
                type(given).__name__ if picture is None else (dtype_name(picture), *picture.shape)
            )
            raise TypeError(
                f"RandomBackground: backgrounds[{index}] must be a path, a Pillow image or "
                f"uint8 (H, W, 3), got {came}"
            )
        return on_device(picture, None)


def _pictures_in(folder: Path) -> list[str]:
    if not folder.is_dir():
        raise NotADirectoryError(
            f"RandomBackground: {folder} is not a folder. For single files, pass a list of paths."
        )
    if not (names := sorted(image_names(folder))):
        raise FileNotFoundError(
            f"RandomBackground: {folder} holds no picture. "
            "For those in its subfolders, pass folder.rglob('*.jpg')."
        )
    return [os.path.join(folder, name) for name in names]


def _object_of(sample: Sample) -> Array:
    """Where any of the image's masks is set. A single mask of floats is an opacity."""
    planes = [
        plane.pixels[..., 0] for name in ("mask", "masks") for plane in sample.named.get(name, ())
    ]
    if len(planes) == 1:
        return planes[0]
    shown = on_device(np.zeros((sample.image.height, sample.image.width), bool), sample.device)
    for plane in planes:
        shown |= plane != 0
    return shown
