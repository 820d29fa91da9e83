"""The layouts of Market-1501, DukeMTMC-reID, MSMT17 and VeRi-776."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Literal, get_args

from pyrobust.datasets._files import not_found, subfolders
from pyrobust.datasets._reid import ReID
from pyrobust.datasets._transforms import Transform
from pyrobust.io._folders import image_names
from pyrobust.io._images import MinSize
from pyrobust.io._source import Refusal, read, wrong_format

_MARKET = {"train": "bounding_box_train", "query": "query", "gallery": "bounding_box_test"}
_VERI = {"train": "image_train", "query": "image_query", "gallery": "image_test"}
_LISTS = {name: [f"list_{name}.txt"] for name in ("train", "val", "query", "gallery")}
_LISTS["trainval"] = _LISTS["train"] + _LISTS["val"]
_TRAINING = ("train", "trainval")
_JUNK = -1
_NAME = re.compile(r"(-1|\d{1,18})_c(\d{1,18})", re.IGNORECASE)
_LINE = re.compile(r"((?:.*/)?\d+_\d+_(\d{1,18})_[^/]*?)\s+(-1|\d{1,18})")
_VIEW_LINE = re.compile(r"(?:.*?/)??([^/\s]+\.[a-zA-Z]+)\s(?:[-\d.\s]*\s)?([0-7])")
_VIEWS = 8

Entry = tuple[str, int, int]  # name, identity, camera
VeRiSplit = Literal["train", "query", "gallery", "test"]
MarketSplit = Literal["train", "val", "query", "gallery", "trainval", "test"]


class _Split(ReID):
    """One split of a dataset whose names or lists give the identities and cameras."""

    def _read(
        self,
        root: str | os.PathLike[str],
        split: str,
        folders: dict[str, str],
        splits: tuple[str, ...],
    ) -> list[Entry]:
        self.split = "gallery" if split == "test" else split
        if split not in splits:
            raise ValueError(f"split must be one of {', '.join(splits)}, got {split!r}")
        self.root = _find_root(Path(root).expanduser().absolute(), self.split, folders)
        folder, entries, strangers = _scan(self.root, self.split, folders)
        if strangers and entries:
            warnings.warn(
                f"{folder}: left out {len(strangers)} images whose names give no identity and "
                f"camera, such as {strangers[0]}",
                stacklevel=3,
            )
        if not (entries := [entry for entry in entries if entry[1] != _JUNK]):
            raise not_found("images named like 0002_c1s1_000451_03.jpg", folder)
        return [(f"{folder}/{name}", identity, camera) for name, identity, camera in entries]

    def _number_cameras(self, folders: dict[str, str]) -> None:
        """From all splits, so that a camera has the same index in each."""
        cameras = set(self.cameras.tolist())
        for split in folders.keys() - {self.split}:
            with contextlib.suppress(OSError):  # reported when that split is opened
                cameras.update(camera for _, _, camera in _scan(self.root, split, folders)[1])
        first = min(1, *cameras)
        self.camera_indices, self.num_cameras = self.cameras - first, max(cameras) - first + 1


class Market1501(_Split):
    """One split of Market-1501 or DukeMTMC-reID, or of MSMT17 through its list files.

    Samples and attributes are as in `ReID`. Identity and camera are the dataset's own numbers.
    Training labels run from 0; in other splits the label is the identity. Identity -1 is dropped.

    Args:
        root: the dataset's folder, or the folder that holds it.
        split: "train", "query" or "gallery" (also "test"); for MSMT17 also "val" and "trainval".
        transform: called with each image.
        min_size: as in `io.read_image`: a JPEG may come smaller, but never below this.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: MarketSplit = "train",
        transform: Transform | None = None,
        *,
        min_size: MinSize | None = None,
    ) -> None:
        rows = self._read(root, split, _MARKET, get_args(MarketSplit))
        super().__init__(rows, transform, relabel=self.split in _TRAINING, min_size=min_size)
        self._number_cameras(_MARKET)


class VeRi(_Split):
    """One split of VeRi-776. Samples and the other arguments are as in `Market1501`.

    Args:
        views: a file whose lines start with an image and end with its view, 0 to 7. By default
            keypoint_train.txt or keypoint_test.txt, if the dataset's folder has it. An image
            that is not listed has view 8.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        split: VeRiSplit = "train",
        transform: Transform | None = None,
        *,
        views: str | os.PathLike[str] | None = None,
        min_size: MinSize | None = None,
    ) -> None:
        entries = self._read(root, split, _VERI, get_args(VeRiSplit))
        usual = self.root / f"keypoint_{'train' if self.split == 'train' else 'test'}.txt"
        file = usual if views is None and usual.exists() else views
        listed = {} if file is None else read(file, _parse_views)
        unknown = None if file is None else _VIEWS
        rows = [(*entry, listed.get(os.path.basename(entry[0]), unknown)) for entry in entries]
        if all(row[3] == _VIEWS for row in rows):
            raise ValueError(f"{file} lists no image of the {self.split} split")
        super().__init__(rows, transform, relabel=self.split in _TRAINING, min_size=min_size)
        self.num_views = 0 if file is None else _VIEWS + 1
        self._number_cameras(_VERI)


def _has_lists(root: Path, split: str) -> bool:
    return all(os.path.isfile(root / name) for name in _LISTS[split])


def _find_root(root: Path, split: str, folders: dict[str, str]) -> Path:
    def holds_split(folder: Path) -> bool:
        return (folders is _MARKET and _has_lists(folder, split)) or (
            split in folders and os.path.isdir(folder / folders[split])
        )

    if holds_split(root):
        return root
    inside = [folder for folder in subfolders(root) if holds_split(folder)]
    if len(inside) > 1:
        names = ", ".join(folder.name for folder in inside)
        raise ValueError(f"{root} holds several datasets. Give one of them as root: {names}")
    if not inside:
        wanted = [f"{folders[split]}/"] if split in folders else []
        wanted += [" and ".join(_LISTS[split])] if folders is _MARKET else []
        raise not_found(f"{' or '.join(wanted)}, directly or one level down,", root)
    return inside[0]


def _scan(root: Path, split: str, folders: dict[str, str]) -> tuple[Path, list[Entry], list[str]]:
    """The images' folder, their entries, and the names that give none."""
    if folders is _MARKET and _has_lists(root, split):
        return (*_scan_lists(root, split), [])
    folder = root / folders[split]
    entries, strangers = [], []
    for name in sorted(image_names(folder)):
        if parts := _NAME.match(name):
            entries.append((name, int(parts[1]), int(parts[2])))
        else:
            strangers.append(name)
    return folder, entries, strangers


def _scan_lists(root: Path, split: str) -> tuple[Path, list[Entry]]:
    entries = [entry for name in _LISTS[split] for entry in read(root / name, _parse_list)]
    half = "test" if split in ("query", "gallery") else "train"
    for name in (half, f"mask_{half}_v2"):
        if (root / name).is_dir():
            return root / name, entries
    raise not_found(f"the listed images' folder, {half}/ or mask_{half}_v2/,", root)


def _parse_list(data: bytes) -> list[Entry]:
    lines = _matched_lines(data, _LINE, "0000/0000_000_01_0303morning_0015_0.jpg 0")
    return [(parts[1], int(parts[3]), int(parts[2])) for parts in lines]


def _parse_views(data: bytes) -> dict[str, int]:
    lines = _matched_lines(data, _VIEW_LINE, "VeRi/image_train/0001_c001_00016450_0.jpg 52 91 3")
    return {parts[1]: int(parts[2]) for parts in lines}


def _matched_lines(data: bytes, pattern: re.Pattern[str], example: str) -> list[re.Match[str]]:
    matches = []
    for number, line in enumerate(data.decode("utf-8-sig", "surrogateescape").splitlines(), 1):
        if parts := pattern.fullmatch(line.strip().replace("\\", "/")):
            matches.append(parts)
        elif line.strip():
            if not matches:
                break
            raise Refusal(f"line {number} should be like {example!r}, but is {line[:80]!r}")
    if not matches:
        raise wrong_format(data, f"a list of lines like {example!r}")
    return matches
