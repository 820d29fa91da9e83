"""OpenEXR, through its own library."""

from __future__ import annotations

import io

import numpy as np
import OpenEXR

from pyrobust.io._raster import Raster, check_size, more_than_held, of_array
from pyrobust.io._source import Refusal

_DEPTH_NAMES = (".z", ".depth", ".depth.v", ".depth.y")
_MOST_ROWS_IN_A_CHUNK = 256


def decode(data: bytes, max_pixels: int) -> Raster:
    try:
        channels = _channels(data, max_pixels)
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # the bindings pass on the library's errors as many classes
        raise Refusal(f"truncated or damaged EXR: {error}") from None
    depths = [name for name in channels if f".{name.lower()}".endswith(_DEPTH_NAMES)]
    depths = [name for name in depths if name[:-1] + "X" not in channels]  # not a vector's Z
    layers = [name[:-1] for name in channels if name == "R" or name.endswith(".R")]
    layers = [each for each in layers if f"{each}G" in channels and f"{each}B" in channels]
    others = [name for name in channels if name != "A"]
    depth = channels[depths[0]] if len(depths) == 1 else None
    if "" in layers or len(layers) == 1:
        pixels = np.stack([channels[min(layers) + colour] for colour in "RGB"], axis=2)
    elif len(others) == 1:
        pixels = channels[others[0]]
    elif depth is not None:
        pixels = depth
    else:
        raise Refusal(f"it is unclear which of its channels to read: {', '.join(channels)}")
    return of_array(pixels)._replace(depth=depth)


def _channels(data: bytes, max_pixels: int) -> dict[str, np.ndarray]:
    parts = OpenEXR.File(io.BytesIO(data), header_only=True).parts
    for part in parts:
        header = part.header
        (left, top), (right, bottom) = (corner.tolist() for corner in header["dataWindow"])
        width, height = right - left + 1, bottom - top + 1
        check_size(width, height, max_pixels)
        if height > _MOST_ROWS_IN_A_CHUNK * len(data):
            raise more_than_held(width, height, len(data))
        if not np.array_equal(header["dataWindow"], header["displayWindow"]):
            raise Refusal("its data window is not its display window, so pixels would be shifted")
    whole = OpenEXR.File(io.BytesIO(data), separate_channels=True).parts
    if not parts or len(whole) < len(parts):  # it leaves out a part that does not decode
        raise Refusal("truncated or damaged EXR: its pixels do not decode")
    channels = {name: channel.pixels for name, channel in whole[0].channels.items()}
    if len({each.shape for each in channels.values()}) != 1 or object in (
        each.dtype for each in channels.values()
    ):
        raise Refusal("it is a deep or subsampled EXR, which is not read")
    return channels
