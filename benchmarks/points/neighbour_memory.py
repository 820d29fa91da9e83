"""The peak memory that each neighbour op adds to a process, its results included."""

from __future__ import annotations

import ctypes
import multiprocessing
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import OURS, Figure, Options, Row
from benchmarks.points.clouds import clouds
from pyrobust import points

OPS: dict[str, Callable[[np.ndarray], Any]] = {
    "knn, k = 16": lambda cloud: points.knn(cloud, cloud, 16),
    "estimate_normals": points.estimate_normals,
    "statistical_inliers": points.statistical_inliers,
    "icp": lambda cloud: points.icp(cloud, cloud, 1, max_iterations=1),
}


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _bytes_a_point(op: str, cloud: np.ndarray) -> float:
    OPS[op](cloud[:1000])  # loads the code and starts the threads
    ctypes.CDLL(None).malloc_trim(0)  # or freed pages would be used again, unseen
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _peak_bytes()
    OPS[op](cloud)
    return (_peak_bytes() - before) / len(cloud)


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu" or not options.scaling:
        return
    # A process for each call, because the ops keep workspace for their next one.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for op in OPS:
            for name, cloud in clouds(options, large=True):
                figure = Figure.exact(pool.apply(_bytes_a_point, (op, cloud)))
                yield Row(f"memory of {op}, {name}", {OURS: figure}, unit="bytes a point")
