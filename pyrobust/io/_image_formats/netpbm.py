"""PGM, PPM and PFM: a line of header, then an array. Pillow would rescale the values."""

from __future__ import annotations

import math
import re

import numpy as np

from pyrobust.io._cloud_formats.text import read_rows
from pyrobust.io._raster import Raster, check_size, more_than_held, of_array
from pyrobust.io._source import Refusal

_GAP = rb"(?:\s|#[^\r\n]*[\r\n])+"
_HEADER = re.compile(rb"P(.)%b(\d{1,9})%b(\d{1,9})%b(-?\d{1,9}(?:\.\d*)?)\s" % ((_GAP,) * 3))


def decode(data: bytes, max_pixels: int) -> Raster:
    if not (header := _HEADER.match(data)):
        raise Refusal(f"truncated or damaged PGM, PPM or PFM header: {data[:40]!r}")
    kind, width, height, last = header[1], int(header[2]), int(header[3]), float(header[4])
    check_size(width, height, max_pixels)
    shape = height, width, 3 if kind in b"36F" else 1
    if kind in b"fF":  # the sign gives the byte order, and the bottom row comes first
        return of_array(_binary(data, header.end(), shape, "<f4" if last < 0 else ">f4")[::-1])
    if not (last.is_integer() and 0 < last < 2**16):
        raise Refusal(f"its greatest value must be from 1 to 65535, got {last:g}")
    dtype = "u1" if last < 256 else ">u2"
    if kind in b"56":
        values = _binary(data, header.end(), shape, dtype)
    else:
        rows = read_rows(data, header.end())
        if len(rows.values) != math.prod(shape) or not rows.only_digits.all():
            raise Refusal(f"truncated or damaged: it does not hold {math.prod(shape)} integers")
        values = rows.values.reshape(shape)
    if values.max() > last:
        raise Refusal(f"damaged: it holds {values.max():g}, but its header allows only {last:g}")
    white = None if last == 2**16 - 1 else int(last)
    return of_array(values.astype(dtype, copy=False))._replace(white=white)


def _binary(data: bytes, start: int, shape: tuple[int, int, int], dtype: str) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if data[start - 1 : start + 1] == b"\r\n" and len(data) > start + size:
        start += 1  # a header that was written as text on Windows
    if start + size > len(data):
        raise more_than_held(shape[1], shape[0], len(data))
    rest = data[start + size :].strip()
    if rest and not _HEADER.match(rest):  # another image may follow
        raise Refusal(f"it holds {len(data) - start - size} bytes more than its header describes")
    return np.ndarray(shape, dtype, data, start)
