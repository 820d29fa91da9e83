"""Lists a tar file's members. tarfile takes a damaged header for the end, and is much slower."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from pyrobust.io._source import Refusal, bad_file, wrong_format

_BLOCK = 512
_FILES, _HARD_LINK, _FOLDER = (b"0", b"\0", b"7"), b"1", b"5"
_EXTENDED, _GLOBAL, _LONG_NAME, _LONG_LINK = b"x", b"g", b"L", b"K"
_EXTENDED_FIELD = re.compile(rb"(?:\A|(?<=\n))\d+ (path|linkpath|size)=([^\n]*)\n")
_LONGEST_EXTENSION = _LONGEST_PADDING = 2**20
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")


def members(path: str) -> Iterator[tuple[bytes, int, int]]:
    """The name, offset and size of each file in it."""
    with open(path, "rb") as file:
        try:
            yield from _walk(file, os.fstat(file.fileno()).st_size)
        except Refusal as refusal:
            raise bad_file(path, str(refusal)) from None


def _walk(file: BinaryIO, file_size: int) -> Iterator[tuple[bytes, int, int]]:
    seen: dict[bytes, tuple[int, int]] = {}
    pending: dict[bytes, bytes] = {}  # what earlier headers said of the next member
    start, name = 0, b""
    while True:
        file.seek(start)
        header = file.read(_BLOCK)
        if start == file_size and seen and not pending:
            return None  # bop_toolkit's converter writes no end marker in its last shard
        if start and header == bytes(_BLOCK):
            return _check_end(file, name)
        size = _size(header, pending)
        if size is None:
            raise _bad_header(header, start, name)
        kind, start = header[156:157], start + _BLOCK
        if kind in (_EXTENDED, _GLOBAL, _LONG_NAME, _LONG_LINK):
            body = file.read(min(size, _LONGEST_EXTENSION))
            if kind == _EXTENDED:
                pending.update(_EXTENDED_FIELD.findall(body))
            elif kind != _GLOBAL:
                pending[b"path" if kind == _LONG_NAME else b"linkpath"] = _text(body)
        else:
            folder = _text(header[345:500]) if header[257:263] == b"ustar\0" else b""
            name = pending.get(b"path") or os.path.join(folder, _text(header[:100]))
            target, pending = pending.get(b"linkpath") or _text(header[157:257]), {}
            if kind in _FILES:
                seen[name] = start, size
            elif kind == _HARD_LINK and target in seen:
                seen[name] = seen[target]
            elif kind != _FOLDER:
                raise Refusal(f"its member {_shown(name)} is a link or a special file. Use tar -h.")
            if kind != _FOLDER:
                yield (name, *seen[name])
        if start + size > file_size:
            raise Refusal(f"truncated: it stops after {file_size} bytes, at {_shown(name)}")
        start += -(-size // _BLOCK) * _BLOCK


def _size(header: bytes, pending: dict[bytes, bytes]) -> int | None:
    """None unless the header is whole."""
    checksum, field = header[148:156], header[124:136]
    try:
        if len(header) < _BLOCK or _octal(checksum) != sum(header) - sum(checksum) + 8 * ord(" "):
            return None
        size = int.from_bytes(field[1:], "big") if field[0] == 0x80 else _octal(field)
        size = int(pending.get(b"size", size))
    except ValueError:
        return None
    return size if size >= 0 else None


def _check_end(file: BinaryIO, name: bytes) -> None:
    """An interrupted download may leave zeros, which look like the end marker."""
    rest = file.read(_LONGEST_PADDING + 1)
    if rest.strip(b"\0") or len(rest) > _LONGEST_PADDING:
        raise Refusal(f"damaged: zeros follow {_shown(name)}, long before the file ends")


def _bad_header(header: bytes, start: int, last: bytes) -> Refusal:
    if start:
        cause = "truncated: it stops" if len(header) < _BLOCK else "damaged: a header is wrong"
        return Refusal(f"{cause} at byte {start + len(header) % _BLOCK}, after {_shown(last)}")
    if header.startswith(_COMPRESSED):
        return Refusal("it is compressed, so it cannot be read by index. Decompress it to a .tar.")
    return wrong_format(header, "a tar file")


def _octal(field: bytes) -> int:
    return int(_text(field).strip() or b"0", 8)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _shown(name: bytes) -> str:
    return name.decode(errors="replace") or "its first member"
