"""Reuses the memory of large CPU results that have been dropped.

malloc gives large blocks back to the kernel, and faulting them in again can cost more than the op.
The largest blocks are kept only until the kernel needs their pages. A result that is too large even
for that gets huge pages, which fault in several times as fast.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

SMALLEST, LARGEST = 2 << 20, 1 << 30
_LARGEST_HELD = 128 << 20
_ALIGNMENT, _HUGE_PAGE = 64, 2 << 20
_MADV_FREE, _MADV_HUGEPAGE = 8, 14  # some builds of Python lack them in mmap
_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)
# A deque's single operations are atomic, so threads, finalizers and forks need no lock.
_spare: deque[np.ndarray[Any, Any]] = deque(maxlen=4)
_reclaimable: deque[np.ndarray[Any, Any]] = deque(maxlen=2)


class _Loan:
    """The base of a result and of all its views. When the last is gone, the block is spare."""

    _is_finalizing = staticmethod(sys.is_finalizing)  # by then this module's names may be gone

    def __init__(
        self,
        block: np.ndarray[Any, Any],
        shape: tuple[int, ...],
        dtype: str,
        give_back: Callable[[np.ndarray[Any, Any]], None],
    ) -> None:
        self._block, self._return = block, give_back
        address = block.ctypes.data
        self.__array_interface__ = {
            "version": 3,
            "data": (address + -address % _ALIGNMENT, False),
            "shape": shape,
            "typestr": np.dtype(dtype).str,
        }

    def __del__(self) -> None:
        if not self._is_finalizing():
            self._return(self._block)


def empty(shape: tuple[int, ...], dtype: str, size: int) -> np.ndarray[Any, Any]:
    """Like ``np.empty``, for a result of `size` bytes from SMALLEST to LARGEST."""
    if size <= _LARGEST_HELD:
        return np.asarray(_Loan(_take(_spare, size + _ALIGNMENT), shape, dtype, _spare.append))
    return np.asarray(_Loan(_take(_reclaimable, size + _ALIGNMENT), shape, dtype, _offer))


def _offer(block: np.ndarray[Any, Any]) -> None:
    """Keeps a block, but lets the kernel take each page of it until that is written again."""
    address = block.ctypes.data
    start, end = address + -address % _HUGE_PAGE, (address + len(block)) // _HUGE_PAGE * _HUGE_PAGE
    if _madvise(start, end - start, _MADV_FREE) == 0:  # no page that holds malloc's own data
        _reclaimable.append(block)


def _take(blocks: deque[np.ndarray[Any, Any]], size: int) -> np.ndarray[Any, Any]:
    with contextlib.suppress(IndexError):  # another thread took the last
        for _ in range(len(blocks)):
            block = blocks.popleft()
            if size <= len(block) <= size + size // 4:
                return block
            blocks.append(block)
    if blocks is _reclaimable:
        blocks.clear()  # they count as resident, and would add to the process's peak
    return np.empty(size + size // 8, np.uint8)  # room for the next result to be a little larger


def prefer_huge_pages(address: int, size: int) -> None:
    """NumPy asks this for its large arrays, and torch does not. The kernel is free to refuse."""
    start = address - address % mmap.PAGESIZE
    _madvise(start, address + size - start, _MADV_HUGEPAGE)
