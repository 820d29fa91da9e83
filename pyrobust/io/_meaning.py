"""Takes stored pixels as colour, as depth or as labels, or says why they are none."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pyrobust.io._raster import Raster
from pyrobust.io._source import Refusal

Convert = Callable[[Raster], np.ndarray]


def as_rgb(raster: Raster, white: float | None = None) -> np.ndarray:
    pixels, palette = raster.pixels, raster.palette
    if palette is not None:
        if (top := pixels.max()) >= len(palette):
            raise Refusal(f"damaged: it uses colour {top} of a palette of {len(palette)}")
        return palette.take(pixels, axis=0)
    if pixels.ndim == 3 and pixels.shape[2] != 3:
        pixels = pixels[..., 0] if pixels.shape[2] == 2 else pixels[..., :3]
    if pixels.dtype != np.uint8:
        pixels = _narrowed(pixels, raster.bits, white or raster.white)
    elif (top := raster.white or 2**raster.bits - 1) != 255:
        pixels = np.rint(np.arange(top + 1) * (255 / top)).astype(np.uint8)[pixels]
    if raster.inverted:
        pixels = ~pixels
    if pixels.ndim == 2:
        return np.stack([pixels] * 3, axis=2)
    if not pixels.flags.c_contiguous:
        return np.stack([pixels[..., channel] for channel in range(3)], axis=2)
    return pixels


def as_stored(raster: Raster) -> np.ndarray:
    is_colour = raster.pixels.ndim == 3 and raster.pixels.dtype == np.uint8
    return as_rgb(raster) if is_colour or raster.palette is not None else raster.pixels


def _narrowed(pixels: np.ndarray, bits: int, white: float | None) -> np.ndarray:
    if white is None:
        if pixels.dtype != np.uint16:
            raise Refusal(
                f"it holds {pixels.dtype} values, not colours. Use read_depth, or pass the value "
                "that is white, such as white=1.0."
            )
        return (pixels >> (bits - 8)).astype(np.uint8)
    if pixels.dtype.kind == "f":
        fractions = np.nan_to_num(pixels.astype(np.float64).clip(0, white)) / white
        return np.rint(fractions * 255).astype(np.uint8)
    if (low := pixels.min()) < 0 or pixels.max() > white:
        raise Refusal(f"its values run from {low} to {pixels.max()}, outside 0 to white={white}")
    if white < 255:
        return np.rint(pixels * (255 / white)).astype(np.uint8)
    return (pixels * np.float64(256) / (white + 1)).astype(np.uint8)  # the upper 8 bits


def as_depth(raster: Raster) -> np.ndarray:
    pixels, bits, palette, lossy, *_ = raster
    if raster.depth is not None:
        return raster.depth
    if pixels.ndim == 2 and bits > 8 and palette is None:
        return pixels
    if pixels.dtype.kind == "f" and pixels.shape[2] > 2:  # renderers repeat depth in R, G and B
        red, green, blue = (pixels[..., channel] for channel in range(3))
        if all(np.array_equal(red, other, equal_nan=True) for other in (green, blue)):
            return red.copy()
    if lossy:
        kind = "an 8-bit colour image with lossy compression"
    elif palette is not None:
        kind = f"a palette colour image of {bits}-bit indices"
    elif pixels.ndim == 3:
        kind = f"a colour image of {pixels.shape[2]} {bits}-bit channels"
    else:
        kind = f"{bits}-bit grey, which has only {2**bits} levels"
    raise Refusal(
        f"depth needs one channel of 16 bits or more, but this is {kind}. "
        "Is it a preview of the depth, or was it saved again by an 8-bit tool?"
    )


def as_labels(raster: Raster) -> np.ndarray:
    labels = raster.pixels
    if raster.lossy:
        raise Refusal(
            "its lossy compression (JPEG or WebP) invents labels along every edge. "
            "Save masks as PNG, or use read_image and a threshold."
        )
    if labels.dtype.kind == "f":
        raise Refusal(f"it holds {labels.dtype} values, not integer labels")
    if labels.ndim == 3:
        labels = _only_channel(labels)
    if labels.dtype == np.uint8:
        return labels
    if labels.dtype == np.uint64 and int(labels.max()) >= 2**63:
        raise Refusal(f"its label {labels.max()} is too large for int64")
    # Few torch ops take uint16 or uint32.
    return labels.astype(np.int32 if labels.itemsize <= 2 else np.int64)


def _only_channel(pixels: np.ndarray) -> np.ndarray:
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1]
        if alpha.min() != alpha.max():
            raise Refusal("its alpha channel varies, so it is unclear which channel is the mask")
    coloured = (pixels != pixels[..., :1]).any(axis=2)
    if coloured.any():
        row, column = np.argwhere(coloured)[0]
        raise Refusal(
            f"it holds colours, not labels: row {row}, column {column} is "
            f"{tuple(pixels[row, column].tolist())}. Use read_image and map colours to labels."
        )
    return pixels[..., 0].copy()
