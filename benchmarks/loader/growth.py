"""Costs that must not grow faster than the dataset: skipping, and a sampler with a large state."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Iterable, Iterator

import torch

import pyrobust
from benchmarks.harness import OURS, ROUNDS, Figure, Options, Row


class OneInTwentyFiveRaises:
    def __init__(self, length: int) -> None:
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> int:
        if index % 25 == 7:
            raise OSError("image file is truncated")
        return index


class Permuted:
    def __init__(self, length: int) -> None:
        self.order, self.at = random.Random(0).sample(range(length), length), 0

    def __iter__(self) -> Iterator[int]:
        for self.at, index in enumerate(self.order, 1):  # noqa: B020
            yield index

    def state_dict(self) -> dict[str, object]:
        return {"order": self.order, "at": self.at}

    def load_state_dict(self, state: dict[str, object]) -> None:
        vars(self).update(state)


def _seconds(loader: Iterable[torch.Tensor], expected: int) -> float:
    start = time.perf_counter()
    assert sum(map(len, loader)) == expected
    return time.perf_counter() - start


def _skipping(length: int) -> Row:
    def rate() -> float:
        loader = pyrobust.DataLoader(
            OneInTwentyFiveRaises(length), 64, on_error="skip", num_workers=2
        )
        return length / _seconds(loader, length - length // 25)

    figures = {OURS: Figure.of([rate() for _ in range(ROUNDS)])}
    return Row(f"4% of {length:,} samples raise and are skipped", figures, "samples/s")


def _large_state(length: int) -> Row:
    def rate(cls: type[torch.utils.data.DataLoader[int]]) -> float:
        loader = cls(range(length), 64, sampler=Permuted(length), num_workers=2)  # type: ignore[arg-type]
        return length / _seconds(loader, length)

    classes = {OURS: pyrobust.DataLoader, "torch": torch.utils.data.DataLoader}
    turns = [{name: rate(cls) for name, cls in classes.items()} for _ in range(ROUNDS)]
    figures = {name: Figure.of([turn[name] for turn in turns]) for name in classes}
    work = f"a sampler whose state_dict() holds its order of {length:,}"
    return Row(work, figures, "samples/s", target=1, baseline="torch")


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    logging.getLogger("pyrobust").disabled = True
    yield _large_state(100_000)
    yield from map(_skipping, (25_000, 200_000))
