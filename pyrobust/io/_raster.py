"""What every image decoder returns, and the checks that they make before allocating."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pyrobust.io._source import Refusal

MAX_PIXELS = 2**27
BEST_DEFLATE_RATIO = 1032

Window = tuple[slice, slice]  # rows and columns
WHOLE: Window = (slice(0, None), slice(0, None))


class Raster(NamedTuple):
    """Pixels as the file stores them: not scaled, rotated or looked up in the palette."""

    # (H, W) grey levels or palette indices, or (H, W, C): grey and alpha, RGB or RGBA.
    pixels: np.ndarray
    bits: int = 8
    palette: np.ndarray | None = None  # uint8 (N, 3)
    lossy: bool = False
    white: int | None = None  # the brightest value, if a header gives it
    inverted: bool = False  # 0 is white
    orientation: int | None = 1  # as in EXIF, or None if Pillow can find it
    depth: np.ndarray | None = None  # a channel of its own, beside the colours


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width <= 0 or height <= 0:
        raise Refusal(f"its header gives a size of {width}x{height}")
    if width * height > max_pixels:
        raise Refusal(
            f"its header claims {width}x{height} pixels, over the limit of {max_pixels}. "
            "If that is right, raise max_pixels."
        )


def of_array(values: np.ndarray) -> Raster:
    """A copy of (H, W) or (H, W, C) numbers of any type and byte order."""
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[..., 0]
    if values.dtype == bool:
        return Raster(values.astype(np.uint8, order="C"), 1)
    return Raster(values.astype(values.dtype.newbyteorder("="), order="C"), 8 * values.itemsize)


def clip(window: Window, height: int, width: int) -> Window:
    rows, columns = (range(size)[part] for size, part in zip((height, width), window))
    if not (rows and columns):
        corner = window[1].start, window[0].start
        raise Refusal(f"it has {width}x{height} pixels, but the box to read starts at {corner}")
    return slice(rows.start, rows.stop), slice(columns.start, columns.stop)


def more_than_held(width: int, height: int, size: int) -> Refusal:
    return Refusal(
        f"truncated or damaged: its header claims {width}x{height} pixels, "
        f"more than its {size} bytes can hold"
    )
