"""Delta debugging: the fewest items, in their order, that still fail."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_REPLAYS = 150


class _Spent(Exception):
    pass


class Minimiser(Generic[T]):
    """``items`` is known to fail, and none of them to pass. Keeping k of n takes k log n replays.

    Every set that it keeps has been seen to fail, so it also holds where a later item undoes
    the harm of an earlier one.
    """

    def __init__(self, items: Sequence[T], fails: Callable[[list[T]], bool]) -> None:
        self.items, self.replays, self.is_minimal = list(items), 0, True
        self._test = fails
        try:
            self._halve()
            self._find_each()
            self._drop_spare()
        except _Spent:
            self.is_minimal = False

    def _fails(self, items: list[T]) -> bool:
        if not items:
            return False
        if self.replays == _MAX_REPLAYS:
            raise _Spent
        self.replays += 1
        if has_failed := self._test(items):
            self.items = items
        return has_failed

    def _halve(self) -> None:
        """While one half will do, each replay is half as long as the last."""
        while half := len(self.items) // 2:
            if not (self._fails(self.items[half:]) or self._fails(self.items[:half])):
                return

    def _find_each(self) -> None:
        """The last item of the shortest start that fails is needed."""
        rest, needed = self.items, list[T]()
        while len(rest) > 1 and not self._fails(needed):
            passes, fails = 0, len(rest)
            while fails - passes > 1:
                middle = (passes + fails) // 2
                if self._fails(rest[:middle] + needed):
                    fails = middle
                else:
                    passes = middle
            rest, needed = rest[: fails - 1], [rest[fails - 1], *needed]

    def _drop_spare(self) -> None:
        at = 0
        while at < len(self.items):
            at = 0 if self._fails(self.items[:at] + self.items[at + 1 :]) else at + 1
