"""What importing pyrobust adds to importing torch."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator

from benchmarks.harness import OURS, ROUNDS, Figure, Options, Row

_PROGRAM = "import time, torch; start = time.perf_counter(); {}; print(time.perf_counter() - start)"


def rows(options: Options) -> Iterator[Row]:
    for statement in "from pyrobust import DataLoader, image, points", "import pyrobust":
        command = [sys.executable, "-c", _PROGRAM.format(statement)]
        times = [float(subprocess.check_output(command)) * 1e3 for _ in range(ROUNDS)]
        yield Row(f"`{statement}`, after torch", {OURS: Figure.of(times)})
