"""PCD, the Point Cloud Library's format: ascii, binary and compressed."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

import numpy as np

from pyrobust.io._cloud import PACKED_COLOURS, Columns, PointCloud, assemble, check_count
from pyrobust.io._cloud_formats.text import read_rows, whole_number
from pyrobust.io._source import Refusal

SIGNATURE = re.compile(
    rb"\s*(?:#[^\r\n]*[\r\n]\s*)*(?:VERSION\s+[\d.v]+|FIELDS|COLUMNS)\s", re.IGNORECASE
)
_DATA = re.compile(rb"[\r\n][ \t]*DATA[ \t]+(\w+)[ \t]*(?:\r\n|\n|\r|\Z)", re.IGNORECASE)
_TYPES = {"f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}
_KEYS = {
    "VERSION",
    "FIELDS",
    "COLUMNS",
    "SIZE",
    "TYPE",
    "COUNT",
    "WIDTH",
    "HEIGHT",
    "VIEWPOINT",
    "POINTS",
}
_PADDING = "_"
_BEST_LZF_RATIO = 88
_MAX_VALUES_PER_POINT = 2**20


class Field(NamedTuple):
    name: str
    dtype: np.dtype
    values: int  # for each point

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.values


def parse(data: bytes, max_points: int) -> PointCloud:
    end = _DATA.search(data)
    if not end:
        raise Refusal("truncated or damaged PCD: it has no DATA line")
    lines = [line.decode(errors="replace").split() for line in data[: end.start()].splitlines()]
    header = {words[0].upper(): words[1:] for words in lines if words}
    if unknown := [key for key in header if key not in _KEYS and not key.startswith("#")]:
        raise Refusal(f"its PCD header has an unknown entry, {unknown[0][:40]!r}")
    fields = _fields(header)
    height, width = _shape(header)
    check_count(height * width, max_points)
    encoding = end[1].decode().lower()
    if encoding not in _READERS:
        raise Refusal(f"its DATA must be one of {', '.join(_READERS)}, got {encoding[:40]!r}")
    columns = _READERS[encoding](data, end.end(), fields, height * width)
    columns.pop(_PADDING, None)
    columns = {name: v[:, 0] if v.shape[1] == 1 else v for name, v in columns.items()}
    return assemble(columns, grid=(height, width) if height > 1 else None)


def _fields(header: dict[str, list[str]]) -> list[Field]:
    names = [name.lower() for name in header.get("FIELDS", header.get("COLUMNS", []))]
    named = [name for name in names if name != _PADDING]
    if not named or len(set(named)) < len(named):
        raise Refusal(f"its FIELDS are missing or repeat a name: {' '.join(names)[:80]!r}")
    defaults = {"TYPE": "F", "SIZE": "4", "COUNT": "1"}
    entries = {key: header.get(key, [default] * len(names)) for key, default in defaults.items()}
    for key, words in entries.items():
        if len(words) != len(names):
            raise Refusal(f"its header has {len(names)} FIELDS but {len(words)} values of {key}")
    fields = []
    for name, kind, size, count in zip(names, *entries.values()):
        if kind.lower() + size not in _TYPES:
            raise Refusal(f"its field {name} has an unknown type: TYPE {kind}, SIZE {size}")
        dtype = np.dtype("<" + kind.lower() + size)
        fields.append(Field(name, dtype, whole_number(count, "COUNT")))
    if not 0 < (values := sum(field.values for field in fields)) <= _MAX_VALUES_PER_POINT:
        raise Refusal(f"it claims {values} values a point; the limit is {_MAX_VALUES_PER_POINT}")
    return fields


def _shape(header: dict[str, list[str]]) -> tuple[int, int]:
    keys = [key for key in ("WIDTH", "HEIGHT", "POINTS") if key in header]
    given = {key: whole_number(" ".join(header[key]), key) for key in keys}
    if "WIDTH" not in given:
        if "POINTS" not in given:
            raise Refusal("its PCD header has neither WIDTH nor POINTS")
        return 1, given["POINTS"]
    height, width = given.get("HEIGHT", 1), given["WIDTH"]
    if given.get("POINTS", height * width) != height * width:
        raise Refusal(f"its header has POINTS {given['POINTS']} but {width}x{height} of them")
    return height, width


def _ascii(data: bytes, start: int, fields: list[Field], count: int) -> Columns:
    rows = read_rows(data, start, count)
    width = sum(field.values for field in fields)
    if count and rows.lengths[0] != width:  # writers differ on whether padding is written
        fields = [field for field in fields if field.name != _PADDING]
        width = sum(field.values for field in fields)
    rows.require(rows.lengths == width, f"does not have the {width} values that the header gives")
    columns, first = {}, 0
    for name, dtype, values in fields:
        # PCL writes the bits of a float colour as an integer, since many of them are NaN.
        packed = name in PACKED_COLOURS and dtype == np.float32 and values == 1
        if packed and rows.only_digits[first::width].all():
            dtype = np.dtype(np.uint32)
        positions = np.arange(count)[:, None] * width + np.arange(first, first + values)
        columns[name] = rows.cast(positions, dtype)
        first += values
    return columns


def _binary(data: bytes, start: int, fields: list[Field], count: int) -> Columns:
    stride = sum(field.size for field in fields)
    _check_end(data, start + stride * count)
    columns = {}
    for field in fields:
        shape, strides = (count, field.values), (stride, field.dtype.itemsize)
        columns[field.name] = np.ndarray(shape, field.dtype, data, start * bool(count), strides)
        start += field.size
    return columns


def _compressed(data: bytes, start: int, fields: list[Field], count: int) -> Columns:
    import imagecodecs

    if not count:
        return _binary(data, len(data), fields, 0)
    if start + 8 > len(data):
        raise Refusal("truncated PCD: it stops after its header")
    packed_size, size = struct.unpack_from("<II", data, start)
    start += 8
    _check_end(data, start + packed_size)
    if size != count * sum(field.size for field in fields):
        fields = [field for field in fields if field.name != _PADDING]
    if size != count * sum(field.size for field in fields) or size > packed_size * _BEST_LZF_RATIO:
        raise Refusal(f"damaged PCD: its header claims {count} points, which its data do not hold")
    try:
        planes = imagecodecs.lzf_decode(data[start : start + packed_size], out=size)
    except imagecodecs.LzfError:
        planes = b""
    if len(planes) != size:
        raise Refusal("damaged PCD: its points do not decompress")
    columns, first = {}, 0
    for field in fields:  # each field is stored whole, after the last
        plane = np.frombuffer(planes, field.dtype, count * field.values, first)
        columns[field.name] = plane.reshape(count, field.values)
        first += count * field.size
    return columns


def _check_end(data: bytes, end: int) -> None:
    if end > len(data):
        raise Refusal(f"truncated PCD: its header claims {end} bytes, but it holds {len(data)}")
    if data[end:].strip(b"\0\r\n"):  # PCL pads files with zeros
        raise Refusal(f"it holds {len(data) - end} bytes more than its header describes")


_READERS = {"ascii": _ascii, "binary": _binary, "binary_compressed": _compressed}
