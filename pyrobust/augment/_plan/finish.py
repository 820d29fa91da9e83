"""The pass that writes an image channels first: its last window, its scaling, erasing and noise."""

from __future__ import annotations

import functools
from collections.abc import Hashable

import numpy as np

from pyrobust import _native
from pyrobust.augment._plan.geometry import Window, native_fill
from pyrobust.augment._plan.layer import Images, Layer, Pass, move_axis
from pyrobust.augment._plan.scratch import RecipeCall

# One value for each of the four channels that an image can have.
Color = tuple[float, ...]
ZEROS: Color = (0.0,) * 4
ONES: Color = (1.0,) * 4
_NO_PATCH = [0.0] * 17


def as_color(values: tuple[float, ...]) -> Color:
    return (values * 4)[:4]


@functools.lru_cache(256)
def _composed(offset: Color, divisor: Color, mean: Color, std: Color) -> tuple[Color, Color]:
    return (
        tuple(before + each * by for before, each, by in zip(offset, mean, divisor)),
        tuple(by * each for by, each in zip(divisor, std)),
    )


class Finish(Pass):
    def __init__(self, window: Window, as_bytes: bool) -> None:
        self.window, self.as_bytes = window, as_bytes
        self.offset, self.divisor = ZEROS, ONES
        self.patches: list[float] = []  # each one's fields in turn, as the native op takes them

    def normalize(self, mean: Color, std: Color) -> None:
        if self.patches:
            gain = tuple(1 / each for each in std)
            self.patch(None, gain, tuple(-each * by for each, by in zip(mean, gain)))
        else:
            self.offset, self.divisor = _composed(self.offset, self.divisor, mean, std)

    def patch(
        self,
        box: tuple[int, int, int, int] | None,
        gain: Color,
        bias: Color,
        sigma: float = 0,
        seed: int = 0,
        top: float = 0,
    ) -> None:
        """In `box`, or everywhere, a value becomes gain * value + bias + sigma * normal noise.

        It is then clipped from 0 to `top`, if that is given.
        """
        self.patches += box or (0, 0, self.window.x.length, self.window.y.length)
        self.patches += *gain, *bias, sigma, top, self.as_bytes, *divmod(seed, 1 << 32)

    def key(self) -> Hashable:
        size = self.window.y.length, self.window.x.length
        return size, self.window.fill, self.offset, self.divisor, self.as_bytes

    def run(self, passes: list[Finish], images: Images) -> Images:
        most = max(len(each.patches) for each in passes) // len(_NO_PATCH)
        rows = [p.patches + _NO_PATCH * (most - len(p.patches) // len(_NO_PATCH)) for p in passes]
        channels = (images[0] if isinstance(images, list) else images).shape[-1]
        call = RecipeCall(images)
        _native.to_tensor(
            *(call, call.images(), call.is_list),
            np.array([each.window.row() for each in passes], float),
            native_fill(call, self.window.fill, images),
            np.array(self.offset[:channels]),
            np.array(self.divisor[:channels]),
            np.array(rows, float).reshape(len(rows), most, len(_NO_PATCH)),
            self.as_bytes,
        )
        return move_axis(call.result(), 1, -1)


def finish_of(layer: Layer) -> Finish:
    """The layer's last pass, made a Finish. It takes in a window that waits before it."""
    last = layer.last
    if isinstance(last, Finish):
        return last
    if isinstance(last, Window):
        layer.queue.pop()
    else:
        last = Window(layer.height, layer.width)
    layer.push(finish := Finish(last, not layer.is_float))
    return finish
