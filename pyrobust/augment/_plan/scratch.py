"""Memory for the images between a recipe's passes on the CPU.

Fresh pages would cost more than most passes, so each thread keeps one block. Nothing in it may
outlive the recipe's call.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator

import numpy as np

from pyrobust._ops.containers import Array
from pyrobust.augment._plan.layer import Images
from pyrobust.image._mixed import MixedCall

_CAPACITY = 64 << 20  # of which only the pages that have been used take memory
_SMALLEST = 16 << 10  # malloc does as well below this
_ALIGNMENT = 64


class _Block(threading.local):
    memory: np.ndarray | None = None
    used = 0


_block = _Block()


@contextlib.contextmanager
def released_afterwards() -> Iterator[None]:
    """An unknown step may call another recipe, so this leaves what was taken before it."""
    used = _block.used
    try:
        yield
    finally:
        _block.used = used


def take(shape: tuple[int, ...], dtype: str) -> np.ndarray | None:
    """An uninitialised array, or None if it is better allocated as usual."""
    size, start = math.prod(shape) * np.dtype(dtype).itemsize, _block.used
    if not _SMALLEST <= size <= _CAPACITY - start:
        return None
    if _block.memory is None:
        memory = np.empty(_CAPACITY + _ALIGNMENT, np.uint8)
        _block.memory = memory[-memory.ctypes.data % _ALIGNMENT :]
    _block.used += size + -size % _ALIGNMENT
    return np.ndarray(shape, dtype, _block.memory.data, start)


class RecipeCall(MixedCall):
    """Its images have been checked as they came into the recipe."""

    def __init__(self, images: Images) -> None:
        super().__init__("augment", images)

    def images(self, *, colors: bool = True) -> list[object]:
        is_bytes = self.device is None and self._images[0].dtype == np.uint8
        if is_bytes and all(each.flags.c_contiguous for each in self._images):
            return self._images
        return super().images(colors=False)


class PassCall(RecipeCall):
    """A call whose results only other passes read."""

    def _new_result(self, name: str, dtype: str, shape: tuple[int, ...]) -> Array:
        taken = take(shape, dtype) if self.device is None and name.startswith("images") else None
        return super()._new_result(name, dtype, shape) if taken is None else taken
