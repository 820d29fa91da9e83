"""TIFF through tifffile, which gives values as they are stored."""

from __future__ import annotations

import io
import math
import struct

import numpy as np
import tifffile

from pyrobust.io._raster import BEST_DEFLATE_RATIO, Raster, check_size, more_than_held, of_array
from pyrobust.io._source import Refusal

_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE = range(4)
_ORIENTATION, _PREMULTIPLIED = 274, 1
_BEST_RATIOS = {1: 1, 5: 4096, 8: BEST_DEFLATE_RATIO, 32773: 64, 32946: BEST_DEFLATE_RATIO}
_LZMA_AND_ZSTD = (34925, 50000)
# The tags that say how to decode. tifffile leaves out a tag that it cannot read.
_VITAL_TAGS = {256, 257, 258, 259, 262, 273, 277, 278, 279, 284, 317, 320, 322, 323, 324, 325, 339}
_LARGEST_TILE = 2**22  # unless the image is larger


def decode(data: bytes, max_pixels: int) -> Raster:
    try:
        with tifffile.TiffFile(io.BytesIO(data), is_ome=False, is_lsm=False, is_ndpi=False) as file:
            page = file.pages.first
            _check_tags(page, data)
            _check_extents(page, len(data), max_pixels)
            raster = _read(page) if _is_plain(page) else None
            orientation = page.tags.valueof(_ORIENTATION)
            if raster is None and orientation is not None:  # or Pillow would turn the image
                at, upright = (
                    page.tags[_ORIENTATION].valueoffset,
                    struct.pack(file.byteorder + "H", 1),
                )
                data = data[:at] + upright + data[at + 2 :]
    except (Refusal, MemoryError):
        raise
    except Exception as error:  # tifffile and its codecs raise many classes on damaged files
        raise Refusal(f"truncated or damaged TIFF: {error}") from None
    if raster is None:
        from pyrobust.io._image_formats import pillow

        raster = pillow.decode(data, max_pixels)
    return raster._replace(orientation=orientation if isinstance(orientation, int) else 1)


def _check_tags(page: tifffile.TiffPage, data: bytes) -> None:
    form = page.parent.tiff
    (count,) = struct.unpack_from(form.tagnoformat, data, page.offset)
    for number in range(count):
        start = page.offset + form.tagnosize + number * form.tagsize
        (code,) = struct.unpack_from(form.byteorder + "H", data, start)
        if code in _VITAL_TAGS and code not in page.tags:
            raise Refusal(f"truncated or damaged TIFF: its tag {code} cannot be read")


def _check_extents(page: tifffile.TiffPage, size: int, max_pixels: int) -> None:
    """tifffile fills what is missing with zeros."""
    width, height, sizes = page.imagewidth, page.imagelength, page.databytecounts
    check_size(width, height, max_pixels)
    if page.imagedepth != 1 or page.samplesperpixel > (5 if page.photometric > _PALETTE else 4):
        raise Refusal(f"it holds an array of shape {page.shape}, not an image of up to 4 channels")
    if (end := max(map(sum, zip(page.dataoffsets, sizes)))) > size:
        raise Refusal(f"truncated TIFF: it holds {size} of {end} bytes")
    pixels = max(width * height, page.tilewidth * page.tilelength * page.tiledepth)
    needed = pixels * page.samplesperpixel * int(np.min(page.bitspersample)) // 8
    if page.photometric > _PALETTE:
        needed //= 3  # its colours may be subsampled
    if (
        min(len(sizes), len(page.dataoffsets)) < math.prod(page.chunked)
        or needed > min(sum(sizes), size) * _BEST_RATIOS.get(page.compression, math.inf)
        or pixels > max(4 * width * height, _LARGEST_TILE)
    ):
        raise more_than_held(width, height, size)
    if not (all(sizes) and all(page.dataoffsets)):
        raise Refusal("truncated or damaged TIFF: some of its strips or tiles are empty")


def _is_plain(page: tifffile.TiffPage) -> bool:
    """Pillow has the colour conversions, and the fax and JPEG codecs."""
    return (
        page.photometric <= _PALETTE
        and (page.compression in _BEST_RATIOS or page.compression in _LZMA_AND_ZSTD)
        and not (_PREMULTIPLIED in page.extrasamples and page.bitspersample == 8)
    )


def _read(page: tifffile.TiffPage) -> Raster:
    if page.dtype is None or page.dtype.kind not in "buif" or np.ndim(page.bitspersample):
        raise Refusal(f"its samples are of an unsupported type, with {page.bitspersample} bits")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, channels)
    raster = of_array(planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2))
    palette = None
    if page.photometric == _PALETTE:
        if page.colormap is None or page.colormap.ndim != 2 or raster.pixels.dtype.kind != "u":
            raise Refusal("damaged TIFF: its palette is missing or incomplete")
        palette = (page.colormap.T >> 8).astype(np.uint8)
        raster = raster._replace(pixels=np.atleast_3d(raster.pixels)[..., 0].copy())
    inverted = page.photometric == _MIN_IS_WHITE
    return raster._replace(bits=page.bitspersample, palette=palette, inverted=inverted)
