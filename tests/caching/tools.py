"""Datasets that count their loads across processes, and a look at memory files."""

import contextlib
import os
import time
from pathlib import Path

import numpy as np


class Counted:
    def __init__(self, folder, length=12, size=2000, seconds=0.0):
        self.log, self.length, self.size, self.seconds = folder / "loads", length, size, seconds
        self.log.write_text("")

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        with open(self.log, "a") as log:
            log.write(f"{int(index)}\n")
        time.sleep(self.seconds)
        return np.full(self.size, int(index), np.int32)

    def loads(self):
        return sorted(map(int, self.log.read_text().split()))


def values(loader):
    """Each of Counted's samples as its one value, having checked that it is whole."""
    samples = [np.asarray(sample) for batch in loader for sample in batch]
    assert all((sample == sample[0]).all() for sample in samples)
    return [int(sample[0]) for sample in samples]


def memory_files(name):
    """The bytes that the kernel has given to each that this process holds."""
    found = {}
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if f"memfd:pyrobust-{name}" in os.readlink(path):
                found[path.stat().st_ino] = 512 * path.stat().st_blocks
    return found
