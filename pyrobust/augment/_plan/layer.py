"""One image, depth map or mask with the passes that wait for it, and the loop that runs them."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import Union

import numpy as np
import torch

from pyrobust import _compat
from pyrobust._ops.containers import Array

# (B, H, W, C), or a list of (H, W, C).
Images = Union[np.ndarray, torch.Tensor, list]
Fill = tuple[float, ...]

_clock = itertools.count()


class Pass:
    """One trip over an image's pixels."""

    queued_at = 0

    def key(self) -> Hashable:
        """Passes of one class and key can share a call."""
        return None

    def run(self, passes: list, images: Images) -> Images:
        """Runs `passes`, of which this is the first, each on its image."""
        raise NotImplementedError


class Layer:
    """`height`, `width`, `channels` and `is_float` are as they will be once the queue has run."""

    __slots__ = ("channels", "height", "index", "is_float", "queue", "source", "width")

    height: int
    width: int
    channels: int

    def __init__(self, source: Array, index: int | None = None, is_float: bool = False) -> None:
        """`source` is (H, W, C), or with `index` a batch."""
        self.source, self.index, self.is_float = source, index, is_float
        self.height, self.width, self.channels = source.shape[-3:]
        self.queue: list[Pass] = []

    @property
    def pixels(self) -> Array:
        """(H, W, C), before the passes that wait. It may be the caller's: never write to it."""
        return self.source if self.index is None else self.source[self.index]

    @property
    def last(self) -> Pass | None:
        return self.queue[-1] if self.queue else None

    def push(self, waiting: Pass) -> None:
        waiting.queued_at = next(_clock)
        self.queue.append(waiting)


def together(layers: Sequence[Layer]) -> Images:
    """Their pixels: the batch that they lie in if they are all of it, and otherwise a list."""
    source = layers[0].source
    if len(source) == len(layers) and all(
        layer.source is source and layer.index == i for i, layer in enumerate(layers)
    ):
        return source
    return [layer.pixels for layer in layers]


def assign(layers: Sequence[Layer], results: Images) -> None:
    for i, layer in enumerate(layers):
        if isinstance(results, list):
            layer.source, layer.index = results[i], None
        else:
            layer.source, layer.index = results, i


def run_queues(layers: Sequence[Layer]) -> None:
    """The earliest pass goes next, so the images that a step left out wait for the rest."""
    ready: dict[tuple[object, ...], list[tuple[int, int]]] = {}
    positions: Sequence[int] = range(len(layers))
    while True:
        for i in positions:
            layer = layers[i]
            if layer.queue:
                head, source = layer.queue[0], layer.source
                key = type(head), head.key(), source.dtype, source.shape[-1]
                ready.setdefault(key, []).append((head.queued_at, i))
        if not ready:
            return
        earliest = min(ready, key=lambda key: min(ready[key]))
        positions = sorted(i for _, i in ready.pop(earliest))
        group = [layers[i] for i in positions]
        passes = [layer.queue.pop(0) for layer in group]
        assign(group, passes[0].run(passes, together(group)))


def move_axis(array: Array, source: int, target: int) -> Array:
    if isinstance(array, torch.Tensor):
        return array.movedim(source, target)
    order = list(range(array.ndim))  # np.moveaxis takes ten times as long
    order.insert(target % array.ndim, order.pop(source))
    return array.transpose(order)


def as_tensor(array: Array) -> torch.Tensor:
    """Shares memory where torch can."""
    if isinstance(array, torch.Tensor):
        return array
    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(_compat.for_torch(array))
