"""The steps that resample an image along its axes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch

from pyrobust.augment._plan.draws import Draws
from pyrobust.augment._plan.forms import Unsupported
from pyrobust.augment._plan.sample import Sample
from pyrobust.augment._steps.arguments import Arguments, Filter, Loose, Range, filter_name
from pyrobust.augment._steps.step import Step
from pyrobust.errors import ShapeError


class _Resizing(Step):
    moves_pixels = True
    interpolation: Loose
    antialias: Loose

    def check(self, sample: Sample) -> None:
        if sample.form != "tensor" or self.original is None:
            return
        if filter_name(getattr(self.original, "interpolation", None)) == "nearest":
            raise Unsupported("picks Pillow's nearest pixels, which on tensors is 'nearest-exact'")
        if self.interpolation == "bicubic" and not self.antialias:
            raise Unsupported("has Pillow's bicubic filter, which on tensors needs antialias=True")

    def _resize(self, sample: Sample, size: tuple[int, int]) -> None:
        # Pillow always antialiases, whatever torchvision is told.
        sample.resize(size, self.interpolation, sample.form == "pillow" or bool(self.antialias))


@dataclass(repr=False, eq=False)
class Resize(_Resizing):
    """`size` is (height, width), or the shorter side's length. `max_size` bounds the longer."""

    size: Loose
    interpolation: Filter = "bilinear"
    max_size: int | None = None
    antialias: bool | None = True
    draws = False

    def __post_init__(self) -> None:
        arguments = Arguments(self)
        arguments.interpolation()
        if self.size is not None or self.max_size is None:
            arguments.size(squares=False)
        if self.max_size is not None:
            if isinstance(self.size, tuple):
                raise arguments.refuse("max_size", "None if size has two numbers")
            arguments.whole("max_size", (self.size or 0) + 1)

    def plan(self, sample: Sample) -> None:
        size = self.size
        if not isinstance(size, tuple):
            size = self._keeping_aspect(sample.image.height, sample.image.width)
        self._resize(sample, size)

    def _keeping_aspect(self, height: int, width: int) -> tuple[int, int]:
        short, long = sorted((height, width))
        if self.size is not None:
            short, long = self.size, int(self.size * long / short)
        if self.max_size is not None and (self.size is None or long > self.max_size):
            short, long = int(self.max_size * short / long), self.max_size
        return (long, short) if width <= height else (short, long)


@dataclass(repr=False, eq=False)
class RandomResizedCrop(_Resizing):
    """Crops a share `scale` of the area with a width over height in `ratio`, and resizes that."""

    size: Loose
    scale: Range = (0.08, 1.0)
    ratio: Range = (3 / 4, 4 / 3)
    interpolation: Filter = "bilinear"
    antialias: bool | None = True

    def __post_init__(self) -> None:
        arguments = Arguments(self)
        arguments.size()
        arguments.pair("scale", 0)
        arguments.positive_range("ratio")
        arguments.interpolation()

    def plan(self, sample: Sample) -> None:
        sample.crop(*self._draw(sample.draws, sample.image.height, sample.image.width))
        self._resize(sample, self.size)

    def _draw(self, draws: Draws, height: int, width: int) -> tuple[int, int, int, int]:
        for _ in range(10):
            area = height * width * draws.uniform(*self.scale)
            aspect = draws.log_uniform(*self.ratio)
            rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
            if 0 < rows <= height and 0 < columns <= width:
                return draws.whole(0, width - columns), draws.whole(0, height - rows), rows, columns
        rows = max(min(height, round(width / min(self.ratio))), 1)
        columns = max(min(width, round(height * max(self.ratio))), 1)
        return (width - columns) // 2, (height - rows) // 2, rows, columns


@dataclass(repr=False, eq=False)
class Random2DTranslation(Step):
    """torchreid's step: resizes, or with probability `p` resizes to 9/8 of that and crops."""

    height: int
    width: int
    p: float = 0.5
    interpolation: Filter = "bilinear"
    moves_pixels = True

    def __post_init__(self) -> None:
        arguments = Arguments(self)
        arguments.whole("height", 1)
        arguments.whole("width", 1)
        arguments.probability()
        arguments.interpolation()

    def plan(self, sample: Sample) -> None:
        draws = sample.draws
        if draws.random() >= self.p:
            return sample.resize((self.height, self.width), str(self.interpolation))
        height, width = round(self.height * 1.125), round(self.width * 1.125)
        sample.resize((height, width), str(self.interpolation))
        left, top = (round(draws.uniform(0, n)) for n in (width - self.width, height - self.height))
        sample.crop(left, top, self.height, self.width)


@dataclass(repr=False, eq=False)
class ZoomCrop(Step):
    """Crops around each image's box and resizes, with no change of aspect.

    Args:
        size: (height, width) of the result.
        margin: the crop's size over that of the smallest one that holds the box.
        scale: the range of a random factor on `margin`.
        shift: how far the centre may move, as a share of the box's width and height.
    """

    size: Loose
    margin: float = 1.5
    scale: Loose = (0.75, 1.25)
    shift: float = 0.25
    interpolation: Filter = "bilinear"
    moves_pixels = True

    def __post_init__(self) -> None:
        arguments = Arguments(self)
        arguments.size()
        if arguments.number("margin", 0) == 0:
            raise arguments.refuse("margin", "positive")
        arguments.positive_range("scale")
        arguments.number("shift", 0)
        arguments.interpolation()

    def plan(self, sample: Sample) -> None:
        x, y, width, height = _box_now(sample)
        draws, (rows, columns) = sample.draws, self.size
        x += width * draws.uniform(-self.shift, self.shift)
        y += height * draws.uniform(-self.shift, self.shift)
        half = max(width / columns, height / rows) * self.margin * draws.uniform(*self.scale) / 2
        box = x - half * columns, y - half * rows, x + half * columns, y + half * rows
        sample.zoom(box, self.size, str(self.interpolation))


def _box_now(sample: Sample) -> tuple[float, float, float, float]:
    """Its centre, width and height, after the steps so far."""
    if not isinstance(sample.boxes, (np.ndarray, torch.Tensor)) or sample.matrix is None:
        raise TypeError("ZoomCrop needs a box for each image: call the recipe with boxes=")
    values = sample.boxes.flatten().tolist()
    if len(values) != 4:
        raise ShapeError(
            f"ZoomCrop needs one box for each image, got {len(values) // 4}. "
            "For a crop of each of n boxes, pass [image] * n."
        )
    x0, y0, x1, y1 = values
    if not (0 < x1 - x0 < math.inf and 0 < y1 - y0 < math.inf):
        raise ValueError(
            f"ZoomCrop: the box {tuple(values)} is empty or not finite. "
            "Boxes are (x0, y0, x1, y1), and a hidden object has none."
        )
    a, b, c, d, e, f = sample.matrix
    x, y, width, height = (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0
    return (
        *(a * x + b * y + c, d * x + e * y + f),
        *(abs(a) * width + abs(b) * height, abs(d) * width + abs(e) * height),
    )
