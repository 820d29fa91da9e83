"""Quick dense copies of RGB images that are views: of planes, or of BGR."""

from __future__ import annotations

import numpy as np
import torch

from pyrobust import _native
from pyrobust._ops import call
from pyrobust._ops.containers import ArrayLike, ready_dtype

_FEWEST_PIXELS = 1024  # below which a native call costs more than it saves


def interleaved(op: str, images: ArrayLike) -> ArrayLike:
    """A dense copy if `images` is such a view, and otherwise `images` itself."""
    is_array = type(images) is np.ndarray
    if not (is_array or (type(images) is torch.Tensor and _is_strided_on_cpu(images))):
        return images
    shape = images.shape
    if len(shape) not in (3, 4) or shape[-1] != 3 or shape[-3] * shape[-2] < _FEWEST_PIXELS:
        return images
    step = images.strides[-1] if is_array else images.stride(-1)
    if step < 0:
        beneath = images[..., ::-1]
    elif step >= _FEWEST_PIXELS:
        beneath = images.swapaxes(-1, -2).swapaxes(-2, -3)
    else:
        return images
    if ready_dtype(beneath, call.MAX_BYTES) not in ("uint8", "float32"):
        return images
    copying = call.Call(op, beneath, name="images")
    _native.interleave(copying, copying.array("images", beneath), step > 0)
    return copying["images"]


def _is_strided_on_cpu(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.layout is torch.strided and not tensor.is_nested
