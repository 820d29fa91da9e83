"""torchvision's ways of writing arguments. Each gets one plain form, or a clear error."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Iterable
from enum import Enum
from typing import Any, Literal, Union

from pyrobust.augment._plan.geometry import BLACK, BORDERS, FILTERS
from pyrobust.augment._plan.layer import Fill

Range = tuple[float, float]
# A number, a sequence of them or one of a library's enums, until a step has checked it.
Loose = Any
# A name, torchvision's InterpolationMode or Pillow's number. A step stores the plain name.
Filter = Union[Literal["nearest", "nearest-exact", "bilinear", "bicubic"], Enum, int]

_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box", 5: "hamming"}
LONGEST_SIDE = 1 << 16


class Arguments:
    """Checks a step's fields by name, and stores them in their plain forms."""

    def __init__(self, step: object) -> None:
        self._step = step

    def refuse(self, name: str, wanted: str) -> ValueError:
        given = getattr(self._step, name)
        return ValueError(
            f"{type(self._step).__name__}: {name} must be {wanted}, got {given!r:.80}"
        )

    def _store(self, name: str, value: Loose) -> Loose:
        setattr(self._step, name, value)
        return value

    def _numbers(self, name: str, wanted: str, lengths: tuple[int, ...]) -> tuple[float, ...]:
        value = getattr(self._step, name)
        value = value.tolist() if hasattr(value, "tolist") else value
        values = tuple(value) if isinstance(value, Iterable) else (value,)
        if isinstance(value, (dict, bytes)) or len(values) not in lengths:
            raise self.refuse(name, wanted)
        if not all(isinstance(each, numbers.Real) and math.isfinite(each) for each in values):
            raise self.refuse(name, wanted)
        return tuple(each if type(each) is int else float(each) for each in values)

    def number(self, name: str, low: float = -math.inf, high: float = math.inf) -> float:
        wanted = f"a number{_limits(low, high)}"
        (value,) = self._numbers(name, wanted, (1,))
        if not low <= value <= high:
            raise self.refuse(name, wanted)
        return self._store(name, value)

    def probability(self) -> None:
        self.number("p", 0, 1)

    def whole(self, name: str, low: float, high: float = math.inf) -> int:
        try:
            if low <= operator.index(getattr(self._step, name)) <= high:
                return self._store(name, operator.index(getattr(self._step, name)))
        except TypeError:
            pass
        raise self.refuse(name, f"a whole number{_limits(low, high)}")

    def _wholes(self, name: str, wanted: str, lengths: tuple[int, ...], low: int) -> list[int]:
        values = self._numbers(name, wanted, lengths)
        if not all(each == int(each) and low <= each <= LONGEST_SIDE for each in values):
            raise self.refuse(name, wanted)
        return [int(each) for each in values]

    def size(self, name: str = "size", *, squares: bool = True) -> Loose:
        """(height, width). One number is a square, or without `squares` stays one number."""
        sides = self._wholes(name, f"one or two whole numbers from 1 to {LONGEST_SIDE}", (1, 2), 1)
        return self._store(name, (sides[0], sides[-1]) if squares or sides[1:] else sides[0])

    def padding(self) -> None:
        """Left, top, right and bottom."""
        sides = self._wholes("padding", "1, 2 or 4 whole numbers", (1, 2, 4), -LONGEST_SIDE)
        self._store("padding", tuple(sides * 4)[:4])

    def padding_mode(self) -> None:
        if getattr(self._step, "padding_mode") not in BORDERS:  # noqa: B009
            raise self.refuse("padding_mode", f"one of {BORDERS}")

    def pair(self, name: str, low: float = -math.inf, high: float = math.inf) -> Range:
        wanted = f"two numbers{_limits(low, high)}"
        first, second = self._numbers(name, wanted, (2,))
        if not (low <= first <= high and low <= second <= high):
            raise self.refuse(name, wanted)
        return self._store(name, (first, second))

    def positive_range(self, name: str) -> None:
        """One number stands for itself."""
        values = self._numbers(name, "one or two positive numbers", (1, 2))
        if min(values) <= 0:
            raise self.refuse(name, "one or two positive numbers")
        self._store(name, (values[0], values[-1]))

    def spread(
        self, name: str, centre: float, low: float, high: float, lengths: tuple[int, ...] = (1, 2)
    ) -> tuple[float, ...]:
        """A range. One number is the distance from `centre` to either end."""
        wanted = f"a number that is not negative, or (least, most){_limits(low, high)}"
        values = self._numbers(name, wanted, lengths)
        if len(values) == 1:
            if values[0] < 0:
                raise self.refuse(name, wanted)
            values = max(centre - values[0], low), centre + values[0]
        if not all(low <= each <= high for each in values):
            raise self.refuse(name, wanted)
        return self._store(name, values)

    def per_channel(self, name: str) -> Fill:
        values = self._numbers(name, "one number, or one for each channel", (1, 2, 3, 4))
        return self._store(name, values)

    def fill(self) -> None:
        if getattr(self._step, "fill") is None or self.per_channel("fill") == BLACK:  # noqa: B009
            self._store("fill", BLACK)

    def interpolation(self) -> None:
        name = filter_name(getattr(self._step, "interpolation"))  # noqa: B009
        if name not in (*FILTERS, "nearest-exact"):
            raise self.refuse("interpolation", "'nearest', 'bilinear' or 'bicubic'")
        self._store("interpolation", name.removesuffix("-exact"))


def filter_name(value: Loose) -> str:
    """Of a name, a torchvision InterpolationMode or a Pillow constant."""
    value = getattr(value, "value", value)
    return _PILLOW_FILTERS.get(value, "") if isinstance(value, int) else str(value)


def _limits(low: float, high: float) -> str:
    if high < math.inf:
        return f" from {low:g} to {high:g}"
    return f" of at least {low:g}" if low > -math.inf else ""
