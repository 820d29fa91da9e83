"""Epochs of BOP's PNGs with and without `cached`, on two persistent workers.

The peer is the usual cache made by hand: a shared tensor for each field, under torch's loader. It
needs fixed shapes and room in /dev/shm, has no limit, and hands out its own memory.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pyrobust
from benchmarks.harness import OURS, Figure, Options, Row
from benchmarks.pipeline.bop import FRAMES, write_split
from pyrobust import datasets

BATCH, WORKERS, ROUNDS, CROP = 4, 2, 5, 224
UNCACHED, BY_HAND = "pyrobust, uncached", "torch, with shared tensors"


class Repeated:
    """Each index is a sample of its own to the cache."""

    def __init__(self, frames: datasets.BOP, length: int) -> None:
        self.frames, self.length = frames, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.frames[index % FRAMES]


class SharedTensors:
    def __init__(self, dataset: Repeated) -> None:
        self.dataset, self.has = (
            dataset,
            torch.zeros(len(dataset), dtype=torch.bool).share_memory_(),
        )
        first = {name: torch.from_numpy(np.asarray(value)) for name, value in dataset[0].items()}
        self.fields = {
            name: value.new_empty(len(dataset), *value.shape).share_memory_()
            for name, value in first.items()
        }

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        if not self.has[index]:
            for name, value in self.dataset[index].items():
                self.fields[name][index] = torch.from_numpy(np.asarray(value))
            self.has[index] = True
        return {name: field[index] for name, field in self.fields.items()}


def _rate(loader: Iterable[dict[str, Any]]) -> float:
    start = time.perf_counter()
    return sum(len(batch["rgb"]) for batch in loader) / (time.perf_counter() - start)


def random_crop(frame: dict[str, Any]) -> dict[str, Any]:
    top, left = (int(torch.randint(side - CROP, ())) for side in (480, 640))
    rows, columns = slice(top, top + CROP), slice(left, left + CROP)
    images = {name: frame[name][rows, columns] for name in ("rgb", "depth")}
    return frame | images | {"masks": frame["masks"][:, rows, columns]}


class Cropped:
    def __init__(self, frames: Repeated | SharedTensors) -> None:
        self.frames = frames

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return random_crop(self.frames[index])


def _rows(what: str, dataset: Repeated, crops: bool) -> Iterator[Row]:
    def loader(cls: type, dataset: object) -> Iterable[dict[str, Any]]:
        seeded = torch.Generator().manual_seed(0)
        return cls(dataset, BATCH, num_workers=WORKERS, persistent_workers=True, generator=seeded)

    ours = pyrobust.cached(dataset, 4e9, random_crop if crops else None)
    plain, by_hand = (Cropped(d) if crops else d for d in (dataset, SharedTensors(dataset)))
    loaders = {
        OURS: loader(pyrobust.DataLoader, ours),
        UNCACHED: loader(pyrobust.DataLoader, plain),
        BY_HAND: loader(torch.utils.data.DataLoader, by_hand),
    }
    for _ in range(2):  # misses, then hits
        for first, *others in zip(*loaders.values()):
            assert all(np.array_equal(first[key], other[key]) for other in others for key in first)
    assert ours.cache_info().samples == len(dataset)
    agreement = dict.fromkeys((UNCACHED, BY_HAND), "identical")

    rounds = [{name: _rate(loader) for name, loader in loaders.items()} for _ in range(ROUNDS)]
    figures = {name: Figure.of([each[name] for each in rounds]) for name in loaders}
    yield Row(f"{what}, from the second epoch", figures, "samples/s", agreement, 5, UNCACHED)

    if not crops:
        rounds = []
        for _ in range(3):
            ours.cache_clear()
            rounds.append({name: _rate(loaders[name]) for name in (OURS, UNCACHED)})
        figures = {name: Figure.of([each[name] for each in rounds]) for name in rounds[0]}
        work = f"{what}, in the epoch that fills the cache"
        yield Row(work, figures, "samples/s", {UNCACHED: "identical"})


def _alone(dataset: Repeated) -> Row:
    """Without the copy into a batch, which takes a whole frame as long as the cache does."""

    def rate(each: Any) -> float:
        start = time.perf_counter()
        for index in range(len(each)):
            each[index]
        return len(each) / (time.perf_counter() - start)

    rate(ours := pyrobust.cached(dataset, 4e9))
    assert all(np.array_equal(value, ours[1][name]) for name, value in dataset[1].items())
    rounds = [{OURS: rate(ours), UNCACHED: rate(dataset)} for _ in range(3)]
    figures = {name: Figure.of([each[name] for each in rounds]) for name in rounds[0]}
    work = "whole BOP frames, read again with no loader"
    return Row(work, figures, "samples/s", {UNCACHED: "identical"}, 5)


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    with tempfile.TemporaryDirectory() as folder:
        write_split(options.data / "bop/lmo", root := Path(folder))
        length = options.sized(96, 8)
        frames = Repeated(datasets.BOP(root, "train"), length)
        yield from _rows("whole BOP frames", frames, crops=False)
        yield from _rows(f"BOP frames, cropped at random to {CROP} after the cache", frames, True)
        yield _alone(frames)
