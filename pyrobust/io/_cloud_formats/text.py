"""Rows of numbers in text."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from pyrobust import _native
from pyrobust.io._source import Refusal

LARGEST_EXACT = 2**53  # of the integers in a double
_END_OF_FILE = b"\0\x1a"
_LINE_END = re.compile(rb"\r\n?|\n")


def whole_number(word: str, what: str) -> int:
    if not (word.isascii() and word.isdigit() and len(word) < 20):
        raise Refusal(f"{what} must be a whole number, got {word[:40]!r}")
    return int(word)


@dataclass(frozen=True, eq=False)
class Rows:
    """Some lines of the file `data`, none of them blank, as numbers."""

    data: bytes
    starts: np.ndarray  # each row's offset in `data`
    lengths: np.ndarray  # each row's count of values
    values: np.ndarray  # one row after another
    only_digits: np.ndarray  # for each value, whether it was written so

    def split(self, count: int) -> tuple[Rows, Rows]:
        """The first `count` rows, and the rest."""

        def part(rows: slice, values: slice) -> Rows:
            by_value = self.values[values], self.only_digits[values]
            return Rows(self.data, self.starts[rows], self.lengths[rows], *by_value)

        taken = self.lengths[:count].sum()
        return part(np.s_[:count], np.s_[:taken]), part(np.s_[count:], np.s_[taken:])

    def text(self, row: int) -> str:
        start = self.starts[row]
        return self.data[start : start + 60].splitlines()[0].rstrip().decode(errors="replace")

    def refusal(self, row: int, cause: str) -> Refusal:
        line = len(_LINE_END.findall(self.data, 0, self.starts[row])) + 1
        return Refusal(f"line {line} ({self.text(row)!r}) {cause}")

    def require(self, holds: np.ndarray, cause: str) -> None:
        """Refuses the first row for which `holds` is false."""
        if not holds.all():
            raise self.refusal(int(holds.argmin()), cause)

    def cast(self, positions: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """`values[positions]` in their declared type, which must be able to hold them."""
        values = self.values[positions]
        result = values.astype(dtype)
        lost = np.isinf(result) & ~np.isinf(values) if dtype.kind == "f" else result != values
        if dtype.kind != "f" and dtype.itemsize == 8:
            rounded = (abs(values) >= LARGEST_EXACT) & np.isfinite(values)
            limits = np.iinfo(dtype)
            exact = [_exactly(self._words[at]) for at in positions[rounded].tolist()]
            fits = [limits.min <= number <= limits.max for number in exact]
            result[rounded] = np.array([n * fit for n, fit in zip(exact, fits)], dtype)
            lost[rounded] = np.logical_not(fits)
        if lost.any():
            row = int(np.searchsorted(self.lengths.cumsum(), positions[lost][0], side="right"))
            raise self.refusal(row, f"holds {values[lost][0]:g} where its header says {dtype}")
        return result

    def regrouped(self, lengths: np.ndarray) -> Rows | None:
        """The same values in rows of these lengths, if each is made of whole lines."""
        line_ends, ends = self.lengths.cumsum(), lengths.cumsum()
        if lengths.sum() != len(self.values) or not np.isin(ends, line_ends).all():
            return None
        first_lines = np.searchsorted(line_ends, ends - lengths, side="right")
        return Rows(self.data, self.starts[first_lines], lengths, self.values, self.only_digits)

    @functools.cached_property
    def _words(self) -> list[bytes]:
        return self.data[self.starts[0] :].rstrip(_END_OF_FILE).split(None, len(self.values))


def _exactly(word: bytes) -> int:
    return int(Decimal(word.decode()))


def wrong_row_count(count: int, held: int) -> Refusal:
    cause = "truncated: " if count > held else ""
    return Refusal(f"{cause}its header claims {count} rows, but it holds {held}")


def read_rows(data: bytes, start: int = 0, count: int | None = None) -> Rows:
    """The rows after a header, which may claim `count` of them."""
    text = np.frombuffer(data.rstrip(_END_OF_FILE), np.uint8)[start:]
    held, words = _native.count_rows(text)
    if count is not None and count != held:
        raise wrong_row_count(count, held)
    starts, lengths = np.zeros((2, held), np.int64)
    rows = Rows(data, starts, lengths, np.empty(words), np.empty(words, bool))
    bad = _native.parse_rows(text, starts, lengths, rows.values, rows.only_digits)
    starts += start
    if bad >= 0:
        hint = " Use a decimal point, and spaces between values." if "," in rows.text(bad) else ""
        raise rows.refusal(bad, f"is not a row of numbers.{hint}")
    return rows
