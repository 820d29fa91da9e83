"""PNG: chunks are checked here, then their rows are inflated and unfiltered."""

from __future__ import annotations

import struct
from typing import Any

import imagecodecs
import numpy as np

from pyrobust import _native
from pyrobust.io._image_formats.inflate import INFLATE_ERRORS, inflate, scratch
from pyrobust.io._raster import (
    BEST_DEFLATE_RATIO,
    WHOLE,
    Raster,
    Window,
    check_size,
    clip,
    more_than_held,
)
from pyrobust.io._source import Refusal

_codecs: Any = imagecodecs  # it takes any buffer, but its stubs say bytes
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBBBBB")
_GREY, _PALETTE = 0, 3
_FILTERS, _FILTERS_THAT_LOOK_UP = bytes([0, 1, 2, 3, 4]), bytes([2, 3, 4])
_NATIVE_PIXEL_BYTES = 4  # all but 16-bit colour
# Colour type: its channels, and the bit depths that it allows.
_LAYOUTS = {
    _GREY: (1, (1, 2, 4, 8, 16)),
    2: (3, (8, 16)),
    _PALETTE: (1, (1, 2, 4, 8)),
    4: (2, (8, 16)),
    6: (4, (8, 16)),
}
# The first column, first row and the two steps of each pass.
_PLAIN = [(0, 0, 1, 1)]
_INTERLACED = [
    (0, 0, 8, 8),
    (4, 0, 8, 8),
    (0, 4, 4, 8),
    (2, 0, 4, 4),
    (0, 2, 2, 4),
    (1, 0, 2, 2),
    (0, 1, 1, 2),
]


def decode(data: bytes, max_pixels: int) -> Raster:
    return decode_window(data, max_pixels, WHOLE)[0]


def decode_window(data: bytes, max_pixels: int, window: Window) -> tuple[Raster, tuple[int, int]]:
    """Part of the image, and the (H, W) of the whole. Every chunk's checksum is verified."""
    header, palette, compressed = _critical_chunks(data)
    if len(header) != _HEADER.size:
        raise Refusal("damaged PNG: it has no valid header")
    width, height, bits, colour, *methods, interlace = _HEADER.unpack(header)
    channels, allowed_bits = _LAYOUTS.get(colour, (0, ()))
    if bits not in allowed_bits or any(methods) or interlace > 1:
        raise Refusal(f"damaged PNG: invalid header (colour type {colour}, {bits} bits)")
    if colour == _PALETTE and (not palette or len(palette) % 3):
        raise Refusal("damaged PNG: its palette is missing or incomplete")
    check_size(width, height, max_pixels)
    window = clip(window, height, width)
    size = _inflated_size(width, height, bits * channels, interlace)
    if size > BEST_DEFLATE_RATIO * sum(map(len, compressed)):
        raise more_than_held(width, height, len(data))

    # A palette image goes to libpng as grey, which keeps the indices.
    layout = bits, _GREY if channels == 1 else colour, 0, 0, interlace
    try:
        if bits < 8 or interlace:
            rows = inflate(compressed, scratch("rows", size + 1), size)
            pixels = _unfilter(rows, width, height, layout)[window]
        else:
            pixels = _window_of(compressed, window, (height, width, channels), layout)
    except (_codecs.PngError, *INFLATE_ERRORS) as error:
        raise Refusal(f"damaged PNG: its pixels do not decode ({error})") from None
    if bits < 8:
        pixels >>= 8 - bits  # libpng stretched them to 0..255
    colours = np.frombuffer(palette, np.uint8).reshape(-1, 3) if colour == _PALETTE else None
    return Raster(np.ascontiguousarray(pixels), bits, colours, orientation=None), (height, width)


def _window_of(
    compressed: list[memoryview], window: Window, shape: tuple[int, int, int], layout: tuple
) -> np.ndarray:
    """A pixel depends only on those above and to its left, so no later row is inflated."""
    (ys, xs), (height, width, channels), size = window, shape, layout[0] // 8
    stride, part = 1 + width * channels * size, (ys.stop - ys.start, xs.stop - xs.start, channels)
    is_native = channels * size <= _NATIVE_PIXEL_BYTES
    # A whole image is unfiltered where it lies, which keeps more of it in the processor's cache.
    in_place, wanted = is_native and part == shape, ys.stop * stride
    memory = np.empty(wanted + 1, np.uint8) if in_place else scratch("rows", wanted + 1)
    rows = inflate(compressed, memory, height * stride).reshape(-1, stride)
    filters = rows[:, 0].tobytes()
    if unknown := filters.translate(None, _FILTERS):
        raise Refusal(f"damaged PNG: a row has the unknown filter {max(unknown)}")
    top = len(filters[1 : ys.start + 1].rstrip(_FILTERS_THAT_LOOK_UP))
    if not is_native:
        needed = rows[top:, : 1 + xs.stop * channels * size]
        return _unfilter(needed.ravel(), xs.stop, len(needed), layout)[ys.start - top :, xs]
    pixels: np.ndarray = np.ndarray(part, f"u{size}", memory if in_place else None)
    _native.unfilter_png(rows[top:], xs.start, pixels)
    return pixels[..., 0] if channels == 1 else pixels


def _unfilter(rows: np.ndarray, width: int, height: int, layout: tuple) -> np.ndarray:
    """Hands libpng an uncompressed file, because it inflates much slower than libdeflate."""
    png = scratch("png", len(rows) + len(rows) // 1000 + 200)
    start = _SIGNATURE + _chunk(b"IHDR", _HEADER.pack(width, height, *layout))
    body = len(start) + 8
    size = len(_codecs.deflate_encode(rows, level=0, out=png[body:]))
    png[:body] = np.frombuffer(start + _number(size) + b"IDAT", np.uint8)
    end = _number(_codecs.deflate_crc32(png[body - 4 : body + size])) + _chunk(b"IEND", b"")
    png = png[: body + size + len(end)]
    png[body + size :] = np.frombuffer(end, np.uint8)
    return _codecs.png_decode(png)


def _critical_chunks(data: bytes) -> tuple[bytes, bytes, list[memoryview]]:
    """The header, the palette and the compressed pixels. The other chunks change no pixel."""
    found: dict[bytes, list[memoryview]] = {b"IHDR": [], b"PLTE": [], b"IDAT": []}
    view, start = memoryview(data), 8
    while True:
        kind = data[start + 4 : start + 8]
        end = start + 8 + int.from_bytes(data[start : start + 4], "big")
        if end + 4 > len(data):
            raise Refusal(f"truncated PNG: it stops after {len(data)} bytes, before its end marker")
        if kind == b"IEND":
            return b"".join(found[b"IHDR"]), b"".join(found[b"PLTE"]), found[b"IDAT"]
        if kind in found:
            checksum = int.from_bytes(data[end : end + 4], "big")
            if _codecs.deflate_crc32(view[start + 4 : end]) != checksum:
                raise Refusal(f"damaged PNG: wrong checksum in {kind.decode()} at byte {start}")
            found[kind].append(view[start + 8 : end])
        elif not (kind.isalpha() and kind[:1].islower()):
            raise Refusal(f"damaged PNG: unknown chunk {kind!r} at byte {start}")
        start = end + 4


def _inflated_size(width: int, height: int, bits_per_pixel: int, interlace: int) -> int:
    size = 0
    for x, y, x_step, y_step in _INTERLACED if interlace else _PLAIN:
        if columns := len(range(x, width, x_step)):
            size += len(range(y, height, y_step)) * (1 + (columns * bits_per_pixel + 7) // 8)
    return size


def _number(value: int) -> bytes:
    return value.to_bytes(4, "big")


def _chunk(kind: bytes, body: bytes) -> bytes:
    return _number(len(body)) + kind + body + _number(_codecs.deflate_crc32(kind + body))
