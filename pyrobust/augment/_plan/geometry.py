"""The passes that move pixels. Pixel i covers [i, i + 1)."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from pyrobust import _native, image
from pyrobust.augment._plan.layer import Fill, Images, Pass
from pyrobust.augment._plan.scratch import PassCall
from pyrobust.image._mixed import MixedCall

# (a, b, c, d, e, f) takes (x, y) to (a x + b y + c, d x + e y + f).
Matrix = tuple[float, float, float, float, float, float]
Box = tuple[float, float, float, float]

# In the native ops' order.
Border = Literal["constant", "edge", "reflect", "symmetric"]
BORDERS = get_args(Border)
FILTERS = ("nearest", "bilinear", "bicubic")
BLACK: Fill = (0,)
_STRETCH = 0


def native_fill(call: MixedCall, fill: Fill, images: Images) -> object:
    return call.fill("fill", fill, images) if any(fill) else None


class _Span:
    """The result's pixel i shows the source's start + step * i. Only [low, high) is image."""

    __slots__ = ("high", "length", "low", "start", "step")

    def __init__(self, length: int) -> None:
        self.length, self.start, self.step, self.low, self.high = length, 0, 1, 0, length

    def select(self, first: int, length: int) -> None:
        self.start += self.step * first
        self.length = length

    def flip(self) -> None:
        self.start += self.step * (self.length - 1)
        self.step = -self.step

    def shown(self) -> tuple[int, int]:
        first = self.start if self.step > 0 else self.start - self.length + 1
        return first, first + self.length

    def shows_border(self) -> bool:
        first, end = self.shown()
        return first < self.low or end > self.high

    def pad(self, before: int, after: int) -> None:
        first, end = self.shown()
        self.low = min(max(self.low, first), self.high)
        self.high = max(min(self.high, end), self.low)
        self.select(-before, self.length + before + after)


class Window(Pass):
    """A run of crops, pads and flips."""

    def __init__(self, height: int, width: int) -> None:
        self.x, self.y, self.border, self.fill = _Span(width), _Span(height), 0, BLACK

    def can_pad(self, border: int, fill: Fill) -> bool:
        """A window has one border, so a second pad must continue it."""
        if border == self.border == 0 and fill == self.fill:
            return True
        return not (self.x.shows_border() or self.y.shows_border())

    def row(self) -> tuple[int, ...]:
        x, y = self.x, self.y
        return (
            *(y.length, x.length),
            *(x.start, x.step, x.low, x.high),
            *(y.start, y.step, y.low, y.high),
            self.border,
        )

    def key(self) -> Hashable:
        return self.fill

    def run(self, passes: list[Window], images: Images) -> Images:
        call = PassCall(images)
        table = np.array([each.row() for each in passes], float)
        fill = native_fill(call, self.fill, images)
        _native.reframe(call, call.images(), call.is_list, table, fill)
        return call.result()


@dataclass
class Resample(Pass):
    box: Box
    size: tuple[int, int]
    interpolation: str
    antialias: bool

    def crop(self, left: int, top: int, height: int, width: int) -> None:
        """Computes only this part of the result."""
        x0, y0, x1, y1 = self.box
        across, down = (x1 - x0) / self.size[1], (y1 - y0) / self.size[0]
        x0, y0 = x0 + left * across, y0 + top * down
        self.box, self.size = (x0, y0, x0 + width * across, y0 + height * down), (height, width)

    def key(self) -> Hashable:
        return self.size, self.interpolation, self.antialias

    def run(self, passes: list[Resample], images: Images) -> Images:
        boxes = np.array([each.box for each in passes], float)
        call = PassCall(images)
        _native.resize(
            *(call, call.images(), call.is_list, *self.size, self.interpolation, self.antialias),
            *(_STRETCH, boxes, None, None, None, None, None),
        )
        return call.result()


@dataclass
class Warp(Pass):
    """As Pillow warps. `matrix` goes from the result to the source."""

    matrix: Matrix
    size: tuple[int, int]
    interpolation: str
    fill: Fill

    def key(self) -> Hashable:
        return self.fill

    def run(self, passes: list[Warp], images: Images) -> Images:
        call = PassCall(images)
        rows = [(*each.size, *each.matrix, FILTERS.index(each.interpolation)) for each in passes]
        fill = native_fill(call, self.fill, images)
        _native.affine(call, call.images(), call.is_list, np.array(rows, float), fill)
        return call.result()


class BlendingWarp(Warp):
    """Bilinear, as torchvision warps tensors: the source's edge blends into the fill."""

    def key(self) -> Hashable:
        return self.size, self.fill

    def run(self, passes: list[Warp], images: Images) -> Images:
        M = np.array([each.matrix for each in passes], float).reshape(-1, 2, 3)
        M[:, :, 2] += (M[:, :, 0] + M[:, :, 1] - 1) / 2  # to centres at whole numbers
        return image.warp_affine(images, M, self.size, inverse=True, fill=self.fill)


def inverted(matrix: Matrix) -> Matrix:
    a, b, c, d, e, f = matrix
    scale = 1 / (a * e - b * d)
    a, b, d, e = e * scale, -b * scale, -d * scale, a * scale
    return a, b, -a * c - b * f, d, e, -d * c - e * f


def product(second: Matrix, first: Matrix) -> Matrix:
    a, b, c, d, e, f = second
    g, h, i, j, k, m = first
    return (
        *(a * g + b * j, a * h + b * k, a * i + b * m + c),
        *(d * g + e * j, d * h + e * k, d * i + e * m + f),
    )
