"""The trainer's own cost for each batch, which sets the highest rate that any workers can reach.

It is the CPU time of the trainer's process, so it can be measured with more workers than cores.
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator

import numpy as np
from torch.utils import data

import pyrobust
from benchmarks.harness import OURS, Figure, Options, Row

ROUNDS = 3
_BATCHES_A_SECOND = 500  # that the workers make between them: few enough to leave a core free


class Crops(data.Dataset):
    """A batch of 8 is large enough to travel in shared memory."""

    def __init__(self, batches: int, batch_seconds: float) -> None:
        self.batches, self.batch_seconds = batches, batch_seconds
        self.image = np.zeros((3, 64, 32), np.uint8)

    def __len__(self) -> int:
        return 8 * self.batches

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        if index % 8 == 0:
            time.sleep(self.batch_seconds)
        return self.image, index


def _microseconds(loader: data.DataLoader) -> list[float]:
    costs = []
    for _ in range(1 + ROUNDS):
        total, start = 0, time.process_time()
        for _, labels in loader:
            last = labels
            total += 1
        costs.append((time.process_time() - start) / total * 1e6)
        assert total == len(loader) and last[-1] == len(loader.dataset) - 1
    return costs[1:]  # the first epoch starts the workers


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    for workers in options.sized((32, 64), (3,)):
        dataset = Crops(options.sized(512, 9), workers / _BATCHES_A_SECOND)
        figures = {}
        for name, cls, own in (
            (OURS, pyrobust.DataLoader, {}),
            ("pyrobust, under seed=", pyrobust.DataLoader, {"seed": 0}),
            ("torch", data.DataLoader, {}),
        ):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "This DataLoader will create")
                loader = cls(dataset, 8, num_workers=workers, persistent_workers=True, **own)
                figures[name] = Figure.of([1e6 / cost for cost in _microseconds(loader)])
            del loader
        work = f"the rate at which the trainer's core is the limit, with {workers} workers"
        yield Row(work, figures, unit="batches/s")
