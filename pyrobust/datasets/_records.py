"""Files grouped as WebDataset groups them: KEY.ext belongs to the record KEY."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pyrobust.datasets import _tar
from pyrobust.datasets._files import Packed
from pyrobust.io._source import Member, bad_file

_Files = dict[int, tuple[int, int]]  # by the number of its ending, a file's offset and size


class Records:
    """Those in some tar files or folders. It holds only arrays, and no open file."""

    def __init__(self, containers: Sequence[str], in_tars: bool) -> None:
        self._containers, self._in_tars = list(containers), in_tars
        numbers: dict[str, int] = {}
        keys, counts, lengths, files = [], [], array("q"), array("q")
        for container in containers:
            listed = _tar.members(container) if in_tars else _listed(container)
            records = _grouped(container, listed, numbers)
            counts.append(len(records))
            for key, own in records:
                keys.append(key)
                lengths.append(len(own))
                for ending, extent in own.items():
                    files.extend((ending, *extent))
        self.endings = list(numbers)
        self._keys = Packed(keys)
        self._container_of = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self._starts = np.cumsum([0, *lengths])
        self._files = np.array(files, np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return len(self._container_of)

    def key(self, row: int) -> str:
        return os.fsdecode(self._keys[row])

    def container(self, row: int) -> str:
        return self._containers[self._container_of[row]]

    def name(self, row: int, ending: str = "") -> str:
        """As if a tar file were a folder."""
        return f"{self.container(row)}/{self.key(row)}{ending and '.'}{ending}"

    def files(self, row: int) -> dict[str, list[int]]:
        """By ending, each file's offset and size."""
        own = self._files[self._starts[row] : self._starts[row + 1]].tolist()
        return {self.endings[ending]: extent for ending, *extent in own}

    def source(self, row: int, ending: str) -> str | Member:
        """What the readers take."""
        name = self.name(row, ending)
        if not self._in_tars:
            return name
        if (extent := self.files(row).get(ending)) is None:
            raise FileNotFoundError(f"{name}: the shard has no such member")
        with open(self.container(row), "rb") as file:
            file.seek(extent[0])
            data = file.read(extent[1])
        if len(data) < extent[1]:
            raise bad_file(name, "truncated: the shard has shrunk since it was listed")
        return Member(name, data)


def _listed(folder: str) -> Iterator[tuple[bytes, int, int]]:
    return ((name, 0, 0) for name in sorted(os.listdir(os.fsencode(folder))))


def _grouped(
    container: str, listed: Iterable[tuple[bytes, int, int]], numbers: dict[str, int]
) -> list[tuple[bytes, _Files]]:
    """A record's files need not be adjacent, and a later record may have its key again."""
    records: list[tuple[bytes, _Files]] = []
    latest: dict[bytes, _Files] = {}
    previous = None
    for name, offset, size in listed:
        folder, slash, base = name.removeprefix(b"./").rpartition(b"/")
        stem, _, ending = base.partition(b".")
        is_metadata = (top := name.partition(b"/")[0]).startswith(b"__") and top.endswith(b"__")
        if not (stem and ending) or is_metadata or b"__MACOSX" in folder:
            continue
        key, number = folder + slash + stem, numbers.setdefault(os.fsdecode(ending), len(numbers))
        if key not in latest or number in latest[key]:
            if key == previous:
                raise bad_file(container, f"it holds {os.fsdecode(name)} twice")
            latest[key] = {}
            records.append((key, latest[key]))
        latest[key][number], previous = (offset, size), key
    return records
