"""Re-identification data: images with an identity and a camera each."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from pyrobust.datasets._files import Packed, not_found, position, subfolders
from pyrobust.datasets._transforms import Caller, Transform
from pyrobust.io import read_image
from pyrobust.io._folders import image_names
from pyrobust.io._images import MinSize, checked_min_size

_USUAL_CAMERA = r"_[cC](\d{1,9})"


class ReID(Dataset):
    """Images from rows of (path, identity, camera) or (path, identity, camera, view).

    A sample is a dict of `image` (uint8 (H, W, 3), or what `transform` makes of it), `label`,
    `identity`, `camera`, `camera_index`, `path`, and `view` if any row has one.

    Args:
        items: the rows. Identities and cameras are integers or strings. A view is an integer from
            0, or None; rows without one share the view after the highest.
        transform: called with each image: a Pillow image if it is torchvision's, else an array.
        relabel: number the labels from 0. For a query and a gallery pass False, which makes the
            label the identity.
        cameras: all cameras, in the order of `camera_index`. By default those of the rows, sorted.
            Give each split the same list if one of them may lack a camera.
        min_size: as in `io.read_image`: a JPEG may come smaller, but never below this.

    Attributes:
        labels: (N,), each sample's `label`.
        identities: the same for `identity`.
        cameras: the same for `camera`.
        camera_indices: the same for `camera_index`.
        views: the same for `view`, or None.
        num_identities: the size of a classifier.
        num_cameras: the size of an embedding of cameras.
        num_views: the size of an embedding of views.
    """

    _min_size: tuple[int, int] | None = None  # older pickles lack it

    def __init__(
        self,
        items: Iterable[Sequence[Any]],
        transform: Transform | None = None,
        *,
        relabel: bool = True,
        cameras: Iterable[int | str] | None = None,
        min_size: MinSize | None = None,
    ) -> None:
        self.transform, self._caller = transform, Caller()
        self._min_size = checked_min_size(type(self).__name__, min_size)
        paths, identities, seen_by, views = zip(*_checked_rows(items))
        self._prefix = os.fsencode(os.path.commonprefix(paths))  # noqa: RUF071
        self._names = Packed(path[len(self._prefix) :] for path in paths)
        self.identities, self.cameras = _column("identity", identities), _column("camera", seen_by)

        distinct, from_zero = np.unique(self.identities, return_inverse=True)
        if not relabel and distinct.dtype.kind != "i":
            raise TypeError(
                f"ReID: relabel=False needs integer identities, got {identities[0]!r}. "
                "Leave it out, and compare the samples' `identity`."
            )
        self.labels = from_zero if relabel else self.identities
        self.num_identities, self._relabelled = len(distinct), relabel

        present, ranks = np.unique(self.cameras, return_inverse=True)
        known = present.tolist() if cameras is None else list(dict.fromkeys(cameras))
        if strangers := set(present.tolist()) - set(known):
            raise ValueError(f"ReID: the rows have {sorted(strangers)}, but cameras is {known}")
        self.camera_indices = np.array([known.index(each) for each in present.tolist()])[ranks]
        self.num_cameras = len(known)

        self.views: np.ndarray | None = None
        self.num_views = 0
        if given := [view for view in views if view is not None]:
            if _column("view", given).dtype.kind != "i" or min(given) < 0:
                raise ValueError(f"ReID: a view is an integer from 0, or None. Got {min(given)!r}")
            unknown = max(given) + 1
            self.views = np.array([unknown if view is None else view for view in views], np.int64)
            self.num_views = int(self.views.max()) + 1
        self._parts: np.ndarray | None = None

    @staticmethod
    def from_folders(
        root: str | os.PathLike[str],
        transform: Transform | None = None,
        *,
        camera_pattern: str | None = None,
        relabel: bool = True,
        cameras: Iterable[int | str] | None = None,
        min_size: MinSize | None = None,
    ) -> ReID:
        """The images in and below root/IDENTITY/. Names of digits alone become integers.

        Args:
            camera_pattern: a regular expression whose one group finds the camera in the path
                below the identity's folder. By default 3 is found in 0002_c3s1.jpg, and if no
                name is like that, all cameras are 0.
        """
        top = Path(root).expanduser().absolute()
        found = [(folder, name) for folder in subfolders(top) for name in _images_below(folder)]
        if not found:
            raise not_found("a folder of images for each identity", top)
        pattern = re.compile(camera_pattern or _USUAL_CAMERA)
        if pattern.groups != 1:
            raise ValueError(f"camera_pattern must have one group, got {camera_pattern!r}")
        matches = [pattern.search(name) for _, name in found]
        if not all(matches) and (camera_pattern or any(matches)):
            path = os.path.join(*found[matches.index(None)])
            raise ValueError(
                f"{path}: {pattern.pattern} finds no camera there. Pass a camera_pattern that "
                "fits every name, or '()' if there are no cameras."
            )
        rows = zip(
            (folder / name for folder, name in found),
            _as_numbers([folder.name for folder, _ in found]),
            _as_numbers([(match and match[1]) or "0" for match in matches]),
        )
        return ReID(rows, transform, relabel=relabel, cameras=cameras, min_size=min_size)

    @staticmethod
    def join(datasets: Iterable[ReID], transform: Transform | None = None) -> ReID:
        """Several datasets as one, in which no two share a `label`, `camera_index` or `view`.

        `identity` and `camera` stay each dataset's own, and `dataset` is its place in the list.
        Queries and galleries that are joined in the same order agree on their labels. Images are
        read at the largest `min_size`, or in full if one of the datasets has none.

        Args:
            transform: by default the one that the datasets share.
        """
        parts = list(datasets)
        if not parts or not all(isinstance(part, ReID) for part in parts):
            raise TypeError(f"ReID.join takes one or more ReID datasets, got {parts!r:.80}")
        if transform is None:
            transform = parts[0].transform
            if any(part.transform is not transform for part in parts):
                raise ValueError("ReID.join: the datasets' transforms differ. Pass one for all.")
        sizes = [len(part.labels) for part in parts]
        owners = np.repeat(np.arange(len(parts)), sizes)

        def stacked(columns: list[np.ndarray], counts: list[int]) -> np.ndarray:
            return np.concatenate(columns) + np.cumsum([0, *counts])[owners]

        # A dataset without views counts as having one.
        views = [np.zeros(n, int) if p.views is None else p.views for p, n in zip(parts, sizes)]
        view_counts = [max(part.num_views, 1) for part in parts]
        has_views = any(part.num_views for part in parts)
        rows = zip(
            (part.source_of(row) for part, size in zip(parts, sizes) for row in range(size)),
            _joined([part.identities for part in parts]),
            _joined([part.cameras for part in parts]),
            stacked(views, view_counts) if has_views else [None] * len(owners),
        )
        whole = ReID(rows, transform)
        least = [part._min_size for part in parts if part._min_size]
        if len(least) == len(parts):
            whole._min_size = max(h for h, _ in least), max(w for _, w in least)
        whole._parts, whole.num_views = owners, sum(view_counts) * has_views
        whole.labels = np.concatenate([part.labels for part in parts]) * len(parts) + owners
        whole._relabelled = any(part._relabelled for part in parts)
        if whole._relabelled:
            from_zero = [np.unique(part.labels, return_inverse=True)[1] for part in parts]
            whole.labels = stacked(from_zero, [part.num_identities for part in parts])
        whole.num_identities = sum(part.num_identities for part in parts)
        camera_counts = [part.num_cameras for part in parts]
        whole.camera_indices = stacked([part.camera_indices for part in parts], camera_counts)
        whole.num_cameras = sum(camera_counts)
        return whole

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self.source_of(index)
        sample = {
            "image": self._caller.on_image(self.transform, read_image(path, self._min_size)),
            "label": int(self.labels[index]),
            "identity": self.identities[index].item(),
            "camera": self.cameras[index].item(),
            "camera_index": int(self.camera_indices[index]),
            "path": path,
        }
        if self.views is not None:
            sample["view"] = int(self.views[index])
        if self._parts is not None:
            sample["dataset"] = int(self._parts[index])
        return sample

    def source_of(self, index: int) -> str:
        """The path of a sample's image."""
        return os.fsdecode(self._prefix + self._names[position(index, len(self.labels))])


def _checked_rows(items: Iterable[Sequence[Any]]) -> list[tuple[bytes, Any, Any, Any]]:
    if isinstance(items, (str, os.PathLike)):
        raise TypeError(f"ReID takes rows, but got the path {items}. Use ReID.from_folders?")
    rows = []
    for number, row in enumerate(items):
        try:
            _, identity, camera, view = [*row, None] if len(row) == 3 else row
            if isinstance(row, (str, dict)):
                raise TypeError
            rows.append((os.fsencode(row[0]), identity, camera, view))
        except (TypeError, ValueError):
            raise ValueError(
                f"ReID: row {number} must be (path, identity, camera) or (path, identity, camera, "
                f"view), got {row!r:.120}"
            ) from None
    if not rows:
        raise ValueError("ReID: there are no rows")
    return rows


def _column(name: str, values: Sequence[Any]) -> np.ndarray:
    """int64 or text. NumPy would turn a mixture into text, and so merge 1 with "1"."""
    kind = str if isinstance(values[0], str) else (int, np.integer)
    for number, value in enumerate(values):
        if not isinstance(value, kind):
            raise TypeError(
                f"ReID: each {name} must be an integer, or each a string, "
                f"but row {number} has {value!r:.60}"
            )
    return np.array(values, str if kind is str else np.int64)


def _joined(columns: list[np.ndarray]) -> list[Any]:
    is_text = any(column.dtype.kind == "U" for column in columns)
    return np.concatenate([c.astype(str) if is_text else c for c in columns]).tolist()


def _as_numbers(names: list[str]) -> Sequence[int | str]:
    """`names` as integers, unless one is none or two would become the same."""
    if not all(re.fullmatch(r"-?\d{1,18}", name) for name in names):
        return names
    numbers = [int(name) for name in names]
    return numbers if len(set(numbers)) == len(set(names)) else names


def _images_below(folder: Path) -> list[str]:
    below = [f"{each.name}/{name}" for each in subfolders(folder) for name in _images_below(each)]
    return sorted(image_names(folder)) + below
