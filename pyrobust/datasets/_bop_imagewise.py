"""BOP's imagewise layout, KEY.rgb.jpg beside KEY.camera.json, in a folder or in tar shards."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pyrobust.datasets._bop_index import BOXES, CAMERAS, IMAGES, MISSING, POSES, Frame, Index
from pyrobust.datasets._files import parse_json
from pyrobust.datasets._records import Records
from pyrobust.image import decode_rle
from pyrobust.io._folders import IMAGE_SUFFIXES
from pyrobust.io._raster import MAX_PIXELS, Window, check_size, clip
from pyrobust.io._source import Member, Refusal, read

_JSON = {CAMERAS: "camera.json", POSES: "gt.json", BOXES: "gt_info.json"}
_ENDINGS = {
    "rgb": [kind + suffix for kind in ("rgb", "gray") for suffix in IMAGE_SUFFIXES],
    "depth": ["depth.png", "depth.tif", "depth.tiff"],
    "masks": ["mask_visib.json"],
    "amodal_masks": ["mask.json"],
}
_KEY = re.compile(r"(?:.*/)?(\d{1,9})_(\d{1,9})")


class Imagewise(Index):
    """An image's column holds the number of its ending."""

    def __init__(self, split: Path, records: Records, scenes: set[int] | None) -> None:
        self._records = records
        if _JSON[CAMERAS] not in records.endings:
            raise ValueError(
                f"{split} has no KEY.camera.json, only KEY.{', '.join(records.endings[:12])}."
                " That layout, such as HOT3D's clips, is not read as BOP. datasets.Shards reads it."
            )
        ours = {*_JSON.values(), *itertools.chain(*_ENDINGS.values())}
        rows = [row for row in range(len(records)) if not ours.isdisjoint(records.files(row))]
        keys = [_KEY.fullmatch(records.key(row)) for row in rows]
        ids = [(int(key[1]), int(key[2])) for key in keys if key]
        if len(ids) < len(rows):  # any key is allowed
            ids = [(0, number) for number in range(len(rows))]
        known = {scene for scene, _ in ids}
        if scenes is not None and not (scenes and scenes <= known):
            raise FileNotFoundError(f"{split} lacks the scenes {sorted(scenes - known)}")
        chosen = sorted(
            (*pair, row) for pair, row in zip(ids, rows) if pair[0] in (scenes or known)
        )
        by_scene = itertools.groupby(chosen, lambda entry: entry[0])
        super().__init__(split, (itertools.starmap(self._frame, group) for _, group in by_scene))

    def path(self, frame: np.void, part: str, annotation: np.void | None = None) -> str:
        return self._records.name(frame["record"], self._ending(frame, part))

    def source(self, frame: np.void, part: str) -> str | Member:
        return self._records.source(frame["record"], self._ending(frame, part))

    def masks(
        self, frame: np.void, part: str, objects: np.ndarray, window: Window
    ) -> Iterator[tuple[str, np.ndarray, tuple[int, ...]]]:
        if len(objects):
            for mask, size in read(self.source(frame, part), _parse_masks, objects, part, window):
                yield self.path(frame, part), mask, size

    def _ending(self, frame: np.void, part: str) -> str:
        if part not in IMAGES:
            return _JSON[part]
        if part in ("rgb", "depth") and frame[part] != MISSING:
            return _ENDINGS[part][frame[part]]
        return next((e for e in _ENDINGS[part] if e in self._records.endings), _ENDINGS[part][0])

    def _frame(self, scene_id: int, im_id: int, row: int) -> Frame:
        records, files = self._records, self._records.files(row)
        names = {part: records.name(row, ending) for part, ending in _JSON.items()}
        entries = {
            part: read(records.source(row, ending), parse_json)
            for part, ending in _JSON.items()
            if ending in files or part == CAMERAS
        }
        numbers = {
            part: next((n for n, ending in enumerate(endings) if ending in files), MISSING)
            for part, endings in _ENDINGS.items()
        }
        return Frame(scene_id, im_id, entries, names, lambda part, _: numbers[part], row)


def _parse_masks(
    data: bytes, objects: np.ndarray, part: str, window: Window
) -> list[tuple[np.ndarray, tuple[int, ...]]]:
    records, masks = parse_json(data), []
    for each in objects:
        gt_id = int(each["gt_id"])
        try:
            record = records[gt_id if isinstance(records, list) else str(gt_id)]
        except (LookupError, TypeError):
            raise Refusal(f"it has no mask {gt_id}") from None
        mask = decoded(record, f"mask {gt_id}")
        mask = _right_way_round(mask, each["box" if part == "masks" else "amodal_box"])
        masks.append((np.ascontiguousarray(mask[clip(window, *mask.shape)]), mask.shape))
    return masks


def decoded(record: object, name: str) -> np.ndarray:
    try:
        if not isinstance(record, dict) or not isinstance(record.get("size"), list):
            raise TypeError("it is not a run-length encoding, with counts and size")
        height, width = record["size"]
        check_size(width, height, MAX_PIXELS)
        return np.asarray(decode_rle(record)).reshape(height, width)
    except (TypeError, ValueError) as error:
        raise Refusal(f"{name} is malformed: {error}") from None


def _right_way_round(mask: np.ndarray, box: np.ndarray) -> np.ndarray:
    """bop_toolkit's converter writes the complement of a mask that holds the first pixel."""
    x0, y0, x1, y1 = map(int, box)
    if mask[0, 0] or not (x0 <= 0 < x1 and y0 <= 0 < y1):
        return mask
    outside = mask[y1:], mask[:y1, x1:]
    return ~mask if any(p.size for p in outside) and all(p.all() for p in outside) else mask
