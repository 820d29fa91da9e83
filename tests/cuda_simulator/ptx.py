"""The PTX inside nvcc's objects, and what ptxas makes of it."""

from __future__ import annotations

import ctypes
import hashlib
import re
import shutil
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

import imagecodecs

from tests.cuda_simulator import build

_FATBIN = struct.Struct("<6xHQ")  # the sizes of the header and of the entries
# Kind, sizes of the header and the payload, compressed size, architecture, flags, full size.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _LZ4, _ZSTD = 1, 0x2000, 0x8000


def _entries(address: int) -> Iterator[tuple[int, bytes]]:
    header_size, size = _FATBIN.unpack(ctypes.string_at(address, _FATBIN.size))
    rest = ctypes.string_at(address + header_size, size)
    while rest:
        kind, start, size, packed, architecture, flags, full = _ENTRY.unpack_from(rest)
        payload, rest = rest[start : start + size], rest[start + size :]
        if kind != _PTX:
            continue
        if flags & _ZSTD:
            payload = imagecodecs.zstd_decode(payload[:packed], out=full)
        elif flags & _LZ4:
            payload = imagecodecs.lz4_decode(payload[:packed], out=full)
        yield architecture, payload


def in_fatbin(address: int) -> str:
    """The PTX for the oldest architecture."""
    entries = sorted(_entries(address))
    if not entries:
        raise build.Unavailable("the CUDA simulator needs PTX, and CUDAARCHS asked for none")
    return entries[0][1].rstrip(b"\0").decode()


@dataclass(frozen=True)
class Resources:
    """What one thread of a kernel takes."""

    registers: int
    stack_bytes: int
    spilled_bytes: int


_REPORT = re.compile(
    r"Compiling entry function '([^']+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)


def resources(ptx: str, architecture: int) -> dict[str, Resources]:
    """By mangled name. ptxas is slow, so its report is kept in the build folder."""
    folder = build.build_folder() / "ptxas"
    folder.mkdir(exist_ok=True)
    report = folder / f"{hashlib.sha256(ptx.encode()).hexdigest()[:16]}-{architecture}.txt"
    if not report.exists():
        nvcc = build.nvcc_path()
        ptxas = shutil.which("ptxas", path=nvcc.parent) or "ptxas"
        source = report.with_suffix(".ptx")
        source.write_text(ptx)
        options = ["-v", "--fmad=false", f"-arch=sm_{architecture}", "-o", "/dev/null"]
        done = subprocess.run([ptxas, *options, source], capture_output=True, text=True)
        source.unlink()
        assert done.returncode == 0, done.stderr
        report.write_text(done.stderr)
    return {
        name: Resources(int(registers), int(stack), int(spilled))
        for name, stack, spilled, registers in _REPORT.findall(report.read_text())
    }
