"""The arguments that image ops share."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np
import torch

from pyrobust._ops import containers
from pyrobust._ops.call import NUMBERS, Call
from pyrobust._ops.containers import Array, ArrayLike, dtype_name
from pyrobust._ops.views import interleaved

Interpolation = Literal["nearest", "bilinear", "bicubic"]
INTERPOLATIONS = get_args(Interpolation)

_ARRAYS = {np.ndarray, torch.Tensor}
# Pillow's modes whose arrays hold something other than grey or RGB values.
_MISLEADING_MODES = ("P", "PA", "CMYK", "YCbCr", "LAB", "HSV")


def is_list(value: ArrayLike) -> bool:
    """Whether `value` is a list of images, rather than one array written as nested lists."""
    return isinstance(value, (list, tuple)) and not (value and isinstance(value[0], (list, tuple)))


def is_plain_size(value: object) -> bool:
    if type(value) is not tuple or len(value) != 2:
        return False
    height, width = value
    return type(height) is type(width) is int and 0 <= height | width < 1 << 62


class ImageCall(Call):
    """A call whose first argument is an image, a batch, or a list of images."""

    def __init__(
        self, op: str, images: ArrayLike, *, out: Array | None = None, check_finite: bool = True
    ) -> None:
        self.op = op
        self.is_list = type(images) not in _ARRAYS and is_list(images)
        self._images = self._items("images", images) if self.is_list else [images]
        super().__init__(op, self._images[0], name="images", out=out, check_finite=check_finite)

    def images(self, *, colors: bool = True) -> list[object]:
        """`colors` says that the values are treated as colours, not merely copied."""
        if self._first_ready and not self.is_list:
            return [self.array("images", self._first)]
        may_be_pillow = colors and not set(map(type, self._images)) <= _ARRAYS
        for i, item in enumerate(self._images if may_be_pillow else ()):
            if _mode(item) in _MISLEADING_MODES:
                raise TypeError(
                    f"{self.op}: {f'images[{i}]' if self.is_list else 'images'} is a Pillow image "
                    f"of mode {item.mode}. Call .convert('RGB') on it first."
                )
        return self._dense("images", self._images, self.is_list)

    def planes(self, name: str, value: ArrayLike | None) -> tuple[list[object], bool] | None:
        """Depth or masks, which keep their dtype."""
        if value is None:
            return None
        return self._dense(name, self._items(name, value), is_list(value)), is_list(value)

    def size(self, value: Any, name: str = "size") -> tuple[int, int]:
        if is_plain_size(value):
            return value  # type: ignore[no-any-return]
        try:
            height, width = value
        except (TypeError, ValueError):
            raise TypeError(
                f"{self.op}: {name} must be (height, width), got {value!r:.60}"
            ) from None
        return self.integer(name, height), self.integer(name, width)

    def interpolation(self, value: Any) -> str:
        if isinstance(value, str) and value.isascii():
            return value
        raise TypeError(
            f"{self.op}: interpolation must be a name such as 'bilinear', got {value!a}"
        )

    def fill(self, name: str, value: ArrayLike, like: ArrayLike) -> object:
        """`value` in the dtype of the images or planes `like`, which must be able to hold it."""
        if type(value) is int and value == 0:
            return None
        dtype = dtype_name(self.inspect(name, like[0] if is_list(like) else like, NUMBERS))
        if dtype == "uint8" and type(value) is int and 0 <= value <= 255:
            return np.array(value, np.uint8)
        given = self.inspect(name, value, NUMBERS)
        self._check_size(name, given.shape, "float64")
        wanted = np.array(given.tolist())
        if dtype == "bfloat16":
            return torch.tensor(wanted).bfloat16().view(torch.int16).numpy()
        with np.errstate(all="ignore"):
            held = wanted.astype(dtype)
        if held.dtype.kind != "f" and not np.array_equal(held, wanted):
            raise ValueError(f"{self.op}: {name} = {wanted} does not fit the dtype {dtype}")
        return held

    def _items(self, name: str, value: ArrayLike) -> list[Any]:
        if not is_list(value):
            return [value]
        if not value:
            raise ValueError(f"{self.op}: {name} is an empty list")
        return list(value)

    def _dense(self, name: str, items: list[Any], indexed: bool) -> list[object]:
        if not indexed:
            return [self.array(name, interleaved(self.op, items[0]))]
        if containers.are_dense_bytes(items, self.device):
            self._held += items
            return list(map(containers.to_dlpack, items))
        return [
            self.array(f"{name}[{i}]", interleaved(self.op, item)) for i, item in enumerate(items)
        ]


def _mode(item: Any) -> str | None:
    mode = getattr(item, "mode", None)
    return mode if isinstance(mode, str) else None
