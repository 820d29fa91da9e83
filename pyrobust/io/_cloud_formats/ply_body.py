"""The rows of a PLY file, ascii or binary, as columns."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyrobust.io._cloud_formats.ply_header import Element, Header
from pyrobust.io._cloud_formats.text import Rows, read_rows, wrong_row_count
from pyrobust.io._source import Refusal


class Lists(NamedTuple):
    """A list property: each row's length, and all the values, one row after another."""

    lengths: np.ndarray
    values: np.ndarray


Table = dict[str, "np.ndarray | Lists"]


def read_tables(data: bytes, header: Header) -> dict[str, Table]:
    tables, start = {}, header.size
    if not header.binary:
        rest = _ascii_rows(read_rows(data, start), header.elements)
        for element in header.elements:
            rows, rest = rest.split(element.rows)
            tables[element.name] = _ascii_table(element, rows)
        return tables
    for element in header.elements:
        tables[element.name], start = _binary_table(element, data, start)
    if data[start : start + 3] not in (b"", b"\n", b"\r\n"):
        raise Refusal(
            f"it holds {len(data) - start} bytes more than its header describes. "
            "Is a count or a type wrong, or were its line ends changed in transfer?"
        )
    return tables


def ranks(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ... up to each length in turn."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def _walk(
    element: Element,
    cursor: np.ndarray,
    fetch: Callable[[np.ndarray, np.dtype], np.ndarray],
    width: Callable[[np.dtype], int],
    check: Callable[[np.ndarray], None],
) -> Table:
    """Reads all rows in step from the positions `cursor`, which it moves to their ends.

    `check` is given the positions that the rows are about to reach.
    """

    def scalars(dtype: np.dtype) -> np.ndarray:
        cursor[:] += width(dtype)
        check(cursor)
        return fetch(cursor - width(dtype), dtype)

    table: Table = {}
    for name, (dtype, length_dtype) in element.properties.items():
        if length_dtype is None:
            table[name] = scalars(dtype)
            continue
        lengths = scalars(length_dtype).astype(np.int64)
        if lengths.min(initial=0) < 0:
            raise _negative_length(element)
        check(cursor + lengths.astype(float) * width(dtype))
        positions = np.repeat(cursor, lengths) + ranks(lengths) * width(dtype)
        table[name] = Lists(lengths, fetch(positions, dtype))
        cursor += lengths * width(dtype)
    return table


def _ascii_rows(lines: Rows, elements: list[Element]) -> Rows:
    """A row is a line, or several: RealSense puts colours on a line of their own."""
    count, held = sum(element.rows for element in elements), len(lines.lengths)
    if count == held:
        return lines
    if count > held:
        raise wrong_row_count(count, held)
    lengths = _row_lengths(lines.values, elements)
    if lengths is None or (rows := lines.regrouped(lengths)) is None:
        raise Refusal(
            f"truncated or damaged: its header claims {count} rows, but it holds {held} lines, "
            f"whose {len(lines.values)} values do not make up those rows"
        )
    return rows


def _row_lengths(values: np.ndarray, elements: list[Element]) -> np.ndarray | None:
    lengths: list[int] = []
    position, value_at = 0, values.item
    for element in elements:
        is_list = [length is not None for _, length in element.properties.values()]
        if not any(is_list):
            lengths += [len(is_list)] * element.rows
            position += len(is_list) * element.rows
            continue
        for _ in range(element.rows):
            start = position
            for has_length in is_list:
                if position >= len(values):
                    return None
                length = value_at(position) if has_length else 0
                if not 0 <= length < len(values):
                    return None
                position += 1 + int(length)
            lengths.append(position - start)
    return np.array(lengths, np.int64)


def _ascii_table(element: Element, rows: Rows) -> Table:
    ends = rows.lengths.cumsum()
    cursor = ends - rows.lengths

    def check(reached: np.ndarray) -> None:
        rows.require(reached <= ends, f"has fewer values than the header gives a {element.name}")

    table = _walk(element, cursor, rows.cast, lambda _: 1, check)
    # Some exporters append undeclared colours to faces. The indices are checked later.
    if element.name != "face":
        rows.require(cursor == ends, f"has more values than the header gives a {element.name}")
    return table


def _binary_table(element: Element, data: bytes, start: int) -> tuple[Table, int]:
    least = sum(
        (dtype if length is None else length).itemsize
        for dtype, length in element.properties.values()
    )
    if start + least * element.rows > len(data):
        raise _truncated(element, data)
    if even := _even_table(element, data, start):
        return even

    def fetch(positions: np.ndarray, dtype: np.dtype) -> np.ndarray:
        at_any_byte = np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))
        return at_any_byte[positions]

    bounds = np.array(_row_bounds(element, data, start))
    table = _walk(element, bounds[:-1].copy(), fetch, lambda dtype: dtype.itemsize, lambda _: None)
    return table, int(bounds[-1])


def _even_table(element: Element, data: bytes, start: int) -> tuple[Table, int] | None:
    """Views into `data`, if each list is as long in every row as in the first."""
    if not element.rows:
        return None
    stride = _row_bounds(element._replace(rows=1), data, start)[1] - start
    end = start + stride * element.rows
    if end > len(data):
        return None
    table: Table = {}
    for name, (dtype, length_dtype) in element.properties.items():
        if length_dtype is None:
            table[name] = np.ndarray(element.rows, dtype, data, start, (stride,))
            start += dtype.itemsize
            continue
        lengths = np.ndarray(element.rows, length_dtype, data, start, (stride,)).astype(np.int64)
        if (lengths != lengths[0]).any():
            return None
        start += length_dtype.itemsize
        shape = (element.rows, int(lengths[0]))
        values = np.ndarray(shape, dtype, data, start, (stride, dtype.itemsize))
        table[name] = Lists(lengths, values.ravel())
        start += shape[1] * dtype.itemsize
    return table, end


def _row_bounds(element: Element, data: bytes, start: int) -> list[int]:
    """Where each row starts, and where the last one ends."""
    steps = [
        (dtype.itemsize, None if length is None else _unpacker(length))
        for dtype, length in element.properties.values()
    ]
    bounds = [start]
    for _ in range(element.rows):
        for size, length_format in steps:
            length = 1
            if length_format:
                if start + length_format.size > len(data):
                    raise _truncated(element, data)
                (length,) = length_format.unpack_from(data, start)
                if length < 0:
                    raise _negative_length(element)
                start += length_format.size
            start += length * size
        bounds.append(start)
    if start > len(data):
        raise _truncated(element, data)
    return bounds


def _unpacker(integer: np.dtype) -> struct.Struct:
    letter = {1: "b", 2: "h", 4: "i", 8: "q"}[integer.itemsize]
    order = integer.byteorder.strip("|")
    return struct.Struct(order + (letter.upper() if integer.kind == "u" else letter))


def _negative_length(element: Element) -> Refusal:
    return Refusal(f"damaged PLY: a {element.name} has a list of negative length")


def _truncated(element: Element, data: bytes) -> Refusal:
    return Refusal(
        f"truncated PLY: its header claims {element.rows} {element.name} rows, "
        f"more than its {len(data)} bytes hold"
    )
