"""JPEG, through libjpeg-turbo with its warnings taken as errors."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

import numpy as np
import simplejpeg

from pyrobust import _native
from pyrobust.io._raster import Raster, check_size, more_than_held
from pyrobust.io._source import Refusal

_HUFFMAN_TABLES, _JFIF, _COLOUR_PROFILE, _START_OF_SCAN = 0xC4, 0xE0, 0xE2, 0xDA
_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_ARITHMETIC_FRAME = re.compile(rb"\xff[\xc9\xca]")
_BYTES_BEFORE_END = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_PIXELS_PER_BYTE = 8 * 64 * 4  # a Huffman code takes a bit for each block, perhaps subsampled
_FEW_BYTES = 8  # libjpeg reads so many ahead, and does not notice if they are left over
_HOLE = bytes(48)  # as long as two blocks that are made of zeros
_END_OF_SCAN = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")


def decode(data: bytes, max_pixels: int, min_size: tuple[int, int] | None = None) -> Raster:
    try:
        return _decode(data, max_pixels, min_size)
    except ValueError:
        pass
    # Cameras write harmless oddities that libjpeg also warns of. Ignoring those warnings would
    # hide later ones, so the oddities are taken out.
    header, scans = _tidy(data)
    end = scans.find(b"\xff\xd9")
    if end < 0:
        raise Refusal(f"truncated JPEG: it stops after {len(data)} bytes, before its end marker")
    # Webcams leave out the standard tables. A file's own come later, and replace them.
    tidied = _without_padding(header[:2] + _standard_tables() + header[2:] + scans)
    try:
        return _decode(tidied, max_pixels, min_size)
    except ValueError as error:
        cause = str(error)
    unread = _BYTES_BEFORE_END.search(cause)
    if unread and _ARITHMETIC_FRAME.search(header) and not any(scans[end - int(unread[1]) : end]):
        return _decode(tidied, max_pixels, min_size, strict=False)  # only padded with zeros
    if "subsampling" in cause:  # valid, but not one of the ratios that TurboJPEG names
        return _with_pillow(data, max_pixels)
    raise Refusal(f"damaged or unsupported JPEG: {cause}")


def _decode(
    data: bytes, max_pixels: int, min_size: tuple[int, int] | None, strict: bool = True
) -> Raster:
    try:
        height, width, colour_space, _ = simplejpeg.decode_jpeg_header(data)
    except KeyError:
        raise ValueError("unusual subsampling or colour space") from None
    check_size(width, height, max_pixels)
    if width * height > _PIXELS_PER_BYTE * len(data) and not _ARITHMETIC_FRAME.search(data):
        raise more_than_held(width, height, len(data))
    rows = columns = 0
    for divisor in (2, 4, 8) if min_size else ():  # libjpeg's other ratios are slower than 1
        if min_size and height >= divisor * min_size[0] and width >= divisor * min_size[1]:
            rows, columns = -(-height // divisor), -(-width // divisor)
    pixels = simplejpeg.decode_jpeg(data, min_height=rows, min_width=columns, strict=strict)
    if _HOLE in data and _has_hole(data):
        raise Refusal(
            "damaged JPEG: zeros stand in for part of its picture data. "
            "A copy was probably interrupted."
        )
    if colour_space in ("CMYK", "YCCK"):
        return _with_pillow(data, max_pixels)  # now known to be whole; Pillow's colours are usual
    return Raster(pixels, 8, None, True, orientation=None)


def _has_hole(data: bytes) -> bool:
    """Whether the first scan of a sequential JPEG, which libjpeg read to its end, has a hole.

    Zeros decode as each table's first symbol, over and over. If that ends a block, they are how a
    flat area is written. Otherwise they give all coefficients one value, as no picture does.
    """
    sequential, ending_at_once = False, set()
    for kind, begin, end in _header_segments(data):
        body = data[begin + 4 : end]
        sequential |= kind in _SEQUENTIAL_FRAMES
        while kind == _HUFFMAN_TABLES and len(body) > 17:  # a name, 16 counts and the symbols
            ending_at_once.discard(body[0])
            if body[17] & 15 == 0:
                ending_at_once.add(body[0])
            body = body[17 + sum(body[1:17]) :]
        if kind == _START_OF_SCAN and sequential:
            ac_tables = {0x10 | names & 15 for names in body[2:-3:2]}
            hole = -1 if ac_tables <= ending_at_once else data.find(_HOLE, end)
            return hole >= 0 and not _END_OF_SCAN.search(data, end, hole)
    return False


def _with_pillow(data: bytes, max_pixels: int) -> Raster:
    from pyrobust.io._image_formats import pillow

    return pillow.decode(data, max_pixels)


@functools.cache
def _standard_tables() -> bytes:
    plain = simplejpeg.encode_jpeg(np.zeros((8, 8, 3), np.uint8))
    start, stop = (plain.index(bytes([0xFF, kind])) for kind in (_HUFFMAN_TABLES, _START_OF_SCAN))
    return plain[start:stop]


def _without_padding(data: bytes) -> bytes:
    """Damage also leaves bytes unread: those stay, for libjpeg to refuse."""
    kept, start = [], 0
    stretches = _native.unread_jpeg_bytes(np.frombuffer(data, np.uint8))
    sure_lengths = [end - begin for begin, end, _ in stretches if data[begin - 1]]
    fixed = sure_lengths[0] if len(sure_lengths) > 2 and len(set(sure_lengths)) == 1 else None
    for begin, end, well_ended in stretches:
        unread = data[begin:end].rstrip(b"\xff")  # the standard's own padding
        if not any(unread):
            # Zeros decode as blocks, so some may have stood in for lost ones.
            is_usual = well_ended and fixed in (None, end - begin)
            is_padding = any(data[begin - (3 if is_usual else 1) : begin])
        elif len(set(unread)) == 1:  # any other filler decodes as blocks too
            is_padding = well_ended and data[begin - 2 : begin] != unread[:1] * 2
        else:
            is_padding = well_ended and len(unread) <= _FEW_BYTES
        if is_padding:
            kept.append(data[start:begin])
            start = end
    return b"".join([*kept, data[start:]])


def _header_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The kind, begin and end of each, up to the first scan's. Stray bytes are passed over."""
    end, kind = 2, None
    while kind != _START_OF_SCAN and (found := _SEGMENT.search(data, end)):
        kind, body = data[found.end() - 1], found.end()
        end = body + max(2, int.from_bytes(data[body : body + 2], "big"))
        yield kind, found.start(), end


def _tidy(data: bytes) -> tuple[bytes, bytes]:
    """The header without stray bytes, wrong constants or colour profile, and all after it."""
    header, sequential = bytearray(data[:2]), False
    for kind, begin, end in _header_segments(data):
        segment = bytearray(data[begin:end])
        sequential |= kind in _SEQUENTIAL_FRAMES
        if kind == _JFIF and segment[4:9] == b"JFIF\0":
            segment[9:10] = b"\1"  # the major version
        if kind == _START_OF_SCAN:
            if sequential:
                segment[-3:] = b"\0\x3f\0"  # all 64 coefficients, at full precision
            return bytes(header + segment), data[end:]
        if kind != _COLOUR_PROFILE:
            header += segment
    return bytes(header), b""
