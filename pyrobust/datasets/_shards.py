"""WebDataset's tar files, read by index."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Union

import numpy as np
from torch.utils.data import Dataset

from pyrobust.datasets._files import not_found, parse_json, position
from pyrobust.datasets._records import Records
from pyrobust.datasets._transforms import Caller, Transform
from pyrobust.io import BadFileError, read_image, read_points
from pyrobust.io._folders import is_litter
from pyrobust.io._image_formats import npy
from pyrobust.io._images import MinSize, checked_min_size, read_stored
from pyrobust.io._source import Refusal, name_of, read

Pattern = Union[str, "os.PathLike[str]"]
Decoder = Callable[[bytes], object]

_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_JPEG = ("jpg", "jpeg")


def _array(data: bytes) -> np.ndarray:
    stored = npy.view(data)
    return stored.astype(stored.dtype.newbyteorder("="), order="C")


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


_DECODERS: dict[str, Decoder] = {
    **dict.fromkeys([*_JPEG, "webp"], read_image),
    **dict.fromkeys(["png", "tif", "tiff", "bmp", "pgm", "ppm", "pfm", "exr"], read_stored),
    **dict.fromkeys(["ply", "pcd"], read_points),
    **dict.fromkeys(["cls", "cls2", "index"], int),
    **dict.fromkeys(["txt", "text"], _text),
    "json": parse_json,
    "npy": _array,
}


class Shards(Dataset):
    """The samples of WebDataset tar files. Opening lists each file; nothing is unpacked.

    A sample is a dict of `__key__`, `__url__` and, for each member KEY.ENDING, its value under
    the ending in lower case. Images, clouds, JSON, NPY, text and `cls` are decoded. Anything else
    comes as bytes, and nothing is unpickled.

    Args:
        pattern: a file, a folder of them, a pattern with * or {000..127} or {a,b}, or a list.
        transform: called with each sample's dict; its result is the sample.
        decode: False gives bytes. A dict gives a function of the bytes for an ending, such as
            "seg.png" or "png", or None to leave those members unread.
        min_size: as in `io.read_image`: a JPEG may come smaller, but never below this.
            Masks, boxes and intrinsics in other members do not follow.
    """

    def __init__(
        self,
        pattern: Pattern | Iterable[Pattern],
        transform: Transform | None = None,
        *,
        decode: bool | Mapping[str, Decoder | None] = True,
        min_size: MinSize | None = None,
    ) -> None:
        self.transform, self._caller = transform, Caller()
        self.shards = find_shards(pattern)
        self._records = Records(self.shards, in_tars=True)
        if not len(self._records):
            raise ValueError(f"{self.shards[0]} and the other shards hold no member KEY.ENDING")
        given = {} if isinstance(decode, bool) else {key.lower(): f for key, f in decode.items()}
        usual = {} if decode is False else _DECODERS
        if least := checked_min_size("Shards", min_size):
            if decode is False:
                raise ValueError("Shards: min_size is for decoding, but decode=False gives bytes")
            usual = usual | dict.fromkeys(_JPEG, partial(read_image, min_size=least))
        self._decoders: dict[str, Decoder | None] = {}
        unused = set(given)
        for ending in self._records.endings:
            whole, suffix = ending.lower(), ending.lower().rpartition(".")[2]
            self._decoders[ending] = given.get(whole, given.get(suffix, usual.get(suffix, bytes)))
            unused -= {whole, suffix}
        if unused:
            raise ValueError(
                f"decode names {sorted(unused)}, but the members end in {self._records.endings}"
            )

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Any:
        row, records = position(index, len(self._records)), self._records
        sample: dict[str, Any] = {"__key__": records.key(row), "__url__": records.container(row)}
        for ending in records.files(row):
            if (decoder := self._decoders[ending]) is not None:
                sample[ending.lower()] = read(records.source(row, ending), _decoded, decoder)
        return self._caller.on_sample(self.transform, sample)

    def source_of(self, index: int) -> str:
        """A sample's shard and key, as in shard-000003.tar/000017."""
        return self._records.name(position(index, len(self._records)))


def _decoded(data: bytes, decoder: Decoder) -> object:
    try:
        return decoder(data)
    except BadFileError as error:
        raise Refusal(str(error).removeprefix(f"{name_of(data)}: ")) from None
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # a user's decoder knows no name to put in its error
        raise Refusal(f"it does not decode: {type(error).__name__}: {error}") from None


def find_shards(pattern: Pattern | Iterable[Pattern]) -> list[str]:
    patterns = [pattern] if isinstance(pattern, (str, os.PathLike)) else list(pattern)
    if not patterns:
        raise ValueError("Shards: the list of files is empty")
    return [
        path for each in patterns for text in _expanded(os.fspath(each)) for path in _find(text)
    ]


def tars_in(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.glob("*.tar") if not is_litter(path.name))


def _find(text: str) -> list[str]:
    if "://" in text or text.startswith("pipe:"):
        raise ValueError(f"Shards reads local files by index. Download {text} first.")
    path = Path(text).expanduser().absolute()
    if path.is_dir():
        if not (found := tars_in(path)):
            raise not_found("*.tar", path)
        return found
    if not (found := [str(path)] if path.exists() else sorted(glob.glob(str(path)))):
        raise not_found(path.name, path.parent)
    return found


def _expanded(text: str) -> list[str]:
    if not (braces := _BRACES.search(text)) or os.path.exists(text):
        return [text]
    first, last, choices = braces.groups()
    if choices is None:
        width = len(first) if first.startswith("0") else 0
        if not 0 <= int(last) - int(first) < 10**6:
            raise ValueError(f"Shards: {braces[0]} must count up, by less than a million")
        choices = ",".join(str(n).zfill(width) for n in range(int(first), int(last) + 1))
    rests = _expanded(text[braces.end() :])
    return [text[: braces.start()] + each + rest for each in choices.split(",") for rest in rests]
