"""Inflates a PNG's rows with the faster library for them."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

import imagecodecs
import numpy as np
from isal import igzip_lib

from pyrobust.io._source import Refusal

_codecs: Any = imagecodecs  # it takes any buffer, but its stubs say bytes
_IsalError: Any = igzip_lib.IsalError  # whose stubs say it is no class
INFLATE_ERRORS = (_codecs.DeflateError, _IsalError)

_PHOTO_RATIO = 3  # of rows to their compressed size
_STEP = 120_000  # ISA-L allocates what it gives, and malloc maps fresh pages from 128 KiB
_KEPT_BYTES = 2**24
_kept = threading.local()


def scratch(name: str, size: int) -> np.ndarray:
    """Bytes that this thread uses again, because fresh pages take as long as decoding does."""
    if size > _KEPT_BYTES:
        return np.empty(size, np.uint8)
    if len(vars(_kept).get(name, ())) < size:
        vars(_kept)[name] = np.empty(size, np.uint8)
    return vars(_kept)[name][:size]


def inflate(chunks: list[memoryview], memory: np.ndarray, size: int) -> np.ndarray:
    """Fills `memory` with the first of `size` bytes. If that is all, their checksum is verified.

    The last byte of `memory` is spare, to notice a stream that goes on.

    ISA-L can stop early, and is the faster on a photo's rows, which hardly repeat. libdeflate
    takes all other streams, and has the last word on one that ISA-L doubts.
    """
    wanted = len(memory) - 1
    if wanted < size:
        rows, _ = _with_isal(chunks, memory[:wanted])
    else:
        if _STEP < size < _PHOTO_RATIO * sum(map(len, chunks)):
            with contextlib.suppress(_IsalError):
                rows, has_ended = _with_isal(chunks, memory)
                if has_ended and len(rows) == size:
                    return rows
        rows = _codecs.deflate_decode(b"".join(chunks), out=memory[:size])
    if len(rows) != wanted:
        raise Refusal(f"damaged PNG: it holds {len(rows)} of {size} bytes of pixels")
    return rows


def _with_isal(chunks: list[memoryview], memory: np.ndarray) -> tuple[np.ndarray, bool]:
    """As many bytes as fit, and whether the stream then ended with the right checksum."""
    stream = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
    rows, filled, limit = memory.data, 0, len(memory)
    for chunk in chunks:
        unread: bytes | memoryview = chunk
        while filled < limit and not stream.eof:
            part = stream.decompress(unread, min(_STEP, limit - filled))
            rows[filled : filled + len(part)] = part
            unread, filled = b"", filled + len(part)
            if len(part) < _STEP:
                break
    return memory[:filled], stream.eof
