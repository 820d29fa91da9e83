"""A million annotation dicts: what a worker copies, and the time to read and to pack them.

The peers are a plain list, and pickles in one NumPy array with their offsets in another, as
detectron2 keeps them.
"""

from __future__ import annotations

import gc
import pickle
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import pyrobust
from benchmarks.harness import OURS, Figure, Options, Peer, Row, compare

Annotation = dict[str, Any]
SERIALISED = "pickles in NumPy"


def annotation(n: int) -> Annotation:
    box = [n % 600 + 0.5, n % 400 + 0.5, 40.0 + n % 7, 30.0 + n % 5]
    return {"id": n, "file_name": f"train/{n:012}.jpg", "category_id": n % 80, "bbox": box}


class Serialised:
    def __init__(self, items: Sequence[Annotation]) -> None:
        pickles = [pickle.dumps(item, 5) for item in items]
        self.ends = np.cumsum([len(each) for each in pickles])
        self.data = np.frombuffer(b"".join(pickles), np.uint8)

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, index: int) -> Annotation:
        start = self.ends[index - 1].item() if index else 0
        return pickle.loads(memoryview(self.data[start : self.ends[index].item()]))


class ReadsAll:
    """Its one sample is the worker's private memory, once that has read every item."""

    def __init__(self, items: Any) -> None:
        self.items = items

    def __len__(self) -> int:
        return 1

    def __getitem__(self, _: int) -> tuple[float, float]:
        rows = map(self.items.__getitem__, range(len(self.items)))
        total = sum(len(row["file_name"]) + row["id"] + sum(row["bbox"]) for row in rows)
        text = Path("/proc/self/smaps_rollup").read_text()
        return total, sum(map(int, re.findall(r"Private_\w+:\s+(\d+)", text))) * 1024 / 1e6


def _memory(lists: dict[str, Any], context: str) -> Row:
    found = {}
    for name, items in lists.items():
        (found[name],) = pyrobust.DataLoader(
            ReadsAll(items), None, num_workers=1, multiprocessing_context=context, checks=False
        )
    assert len({total for total, _ in found.values()}) == 1
    figures = {name: Figure.exact(size) for name, (_, size) in found.items()}
    work = f"a worker's private memory after reading {len(lists[OURS]):,} dicts, under {context}"
    return Row(work, figures, "MB", {name: "identical" for name in lists if name != OURS})


def _same(ours: Any, theirs: Any) -> str:
    assert list(ours) == [theirs[n] for n in range(len(theirs))]
    return "identical"


def _read(items: Any, indices: list[int]) -> list[int]:
    return [items[index]["id"] for index in indices]


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    gc.disable()  # or it would walk the million dicts in the middle of somebody's turn
    items = [annotation(n) for n in range(options.sized(1_000_000, 1000))]
    lists = {OURS: pyrobust.packed(items), SERIALISED: Serialised(items)}
    yield _memory(lists | {"a list": items}, "fork")
    if options.scaling:
        yield _memory(lists, "spawn")

    indices = np.random.default_rng(0).integers(len(items), size=10_000).tolist()
    peers = {SERIALISED: Peer(partial(_read, lists[SERIALISED], indices), _same)}
    yield compare(
        "10,000 dicts read at random", options, partial(_read, lists[OURS], indices), peers
    )
    some = items[:20_000]
    peers = {SERIALISED: Peer(partial(Serialised, some), _same)}
    yield compare(f"{len(some):,} dicts packed", options, partial(pyrobust.packed, some), peers)
