"""What the checks for silent faults cost: the loader as it comes, against ``checks=False``."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from typing import Any

import pyrobust
from benchmarks.harness import OURS, Figure, Options, Row
from benchmarks.loader import contestants, samples

UNCHECKED = "pyrobust, checks=False"
TARGET = 0.99
TURNS = 40  # short and many, so that the machine's drift hits both alike


def _batches(name: str, dataset: Any, batch_size: int) -> Any:
    options = {"num_workers": contestants.WORKERS, "persistent_workers": True}
    loader = pyrobust.DataLoader(dataset, batch_size, checks=name == OURS, **options)
    return iter(loader)


def _turns(count: int) -> Iterator[str]:
    return itertools.islice(itertools.cycle((OURS, UNCHECKED, UNCHECKED, OURS)), 2 * count)


def _first_batch(work: str, dataset: Any, batch_size: int) -> Row:
    times: dict[str, list[float]] = {OURS: [], UNCHECKED: []}
    for name in _turns(TURNS):
        start = time.perf_counter()
        batches = _batches(name, dataset, batch_size)
        next(batches)
        times[name].append((time.perf_counter() - start) * 1e3)
        batches.close()
    figures = {name: Figure.of(values) for name, values in times.items()}
    return Row(f"the checks' cost, first batch: {work}", figures, target=TARGET, baseline=UNCHECKED)


def _throughput(work: str, dataset: Any, batch_size: int, options: Options) -> Row:
    rates: dict[str, list[float]] = {OURS: [], UNCHECKED: []}
    for name in _turns(TURNS // 4):
        batches = _batches(name, dataset, batch_size)
        for _ in itertools.islice(batches, 8):  # until the workers have their shared memory
            pass
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < options.seconds / 2:
            next(batches)
            count += 1
        rates[name].append(count * batch_size / elapsed)
        batches.close()
    figures = {name: Figure.of(values) for name, values in rates.items()}
    return Row(f"the checks' cost: {work}", figures, "samples/s", target=TARGET, baseline=UNCHECKED)


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    for work, dataset, batch_size in (
        ("16 floats, batch 32", samples.Floats(), 32),
        ("(3, 256, 128) float32, batch 64", samples.Crops(), 64),
    ):
        yield _throughput(work, dataset, batch_size, options)
        yield _first_batch(work, dataset, batch_size)
