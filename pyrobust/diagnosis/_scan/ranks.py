"""Lets the ranks of a ``torchrun`` swap results, through its store and with no process group."""

from __future__ import annotations

import os
import pickle
import time
import zlib
from typing import TypeVar, cast

import torch.distributed as dist

_Value = TypeVar("_Value")

REPORT, CODE = "report", "code"  # the last topics: every rank posts one, and rank 0 the other
_PART_BYTES = 4 << 20  # the store limits the size of a value
_POLL_SECONDS = 0.05


class Ranks:
    def __init__(self) -> None:
        self.rank, self.count = 0, 1
        self._posted: dict[str, object] = {}
        names = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
        if all(name in os.environ for name in names) and os.environ["WORLD_SIZE"] != "1":
            store, self.rank, self.count = next(dist.rendezvous("env://"))
            attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
            self._store = dist.PrefixStore(f"pyrobust/{attempt}", store)

    def post(self, topic: str, value: object) -> None:
        self._posted[topic] = value
        if self.count > 1:
            data = zlib.compress(pickle.dumps(value), 1)
            starts = range(0, len(data), _PART_BYTES)
            for part, at in enumerate(starts):
                self._store.set(f"{topic}/{self.rank}/{part}", data[at : at + _PART_BYTES])  # type: ignore[arg-type]
            self._store.set(f"{topic}/{self.rank}", str(len(starts)))

    def read(self, topic: str, rank: int) -> object:
        """None if the rank finishes without posting. Its share may last hours, so this polls."""
        if rank == self.rank:
            return self._posted[topic]
        while not self._parts_posted(topic, rank):
            if topic not in (REPORT, CODE) and self._parts_posted(REPORT, rank):
                break
            time.sleep(_POLL_SECONDS)
        parts = range(self._parts_posted(topic, rank))
        if not parts:
            return None
        data = b"".join(self._store.get(f"{topic}/{rank}/{part}") for part in parts)
        return pickle.loads(zlib.decompress(data))

    def _parts_posted(self, topic: str, rank: int) -> int:
        return self._store.add(f"{topic}/{rank}", 0)  # unlike get, it does not wait for the key

    def swap(self, topic: str, value: _Value) -> list[_Value]:
        """Gives those of all ranks that have got this far."""
        self.post(topic, value)
        found = (self.read(topic, rank) for rank in range(self.count))
        return [cast(_Value, each) for each in found if each is not None]
