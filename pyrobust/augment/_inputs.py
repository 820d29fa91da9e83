"""From what a recipe is called with to one sample for each image, and back."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from pyrobust._ops.containers import Array, ArrayLike, Result, dtype_name
from pyrobust.augment._plan.finish import finish_of
from pyrobust.augment._plan.forms import (
    FLOATS,
    MOST_CHANNELS,
    Unsupported,
    as_float32,
    on_device,
    unpack,
)
from pyrobust.augment._plan.layer import Layer, as_tensor, move_axis, together
from pyrobust.augment._plan.sample import Form, Sample, run_passes
from pyrobust.errors import ShapeError

_ARRAYS = (np.ndarray, torch.Tensor)


@dataclass(frozen=True)
class Nesting:
    """How the images were given."""

    lengths: tuple[int, ...]  # the frames of each clip. An image by itself is a clip of one
    has_batch: bool
    has_frames: bool

    def flatten(self, name: str, value: ArrayLike) -> list[ArrayLike]:
        """One item for each image, of an argument that is nested as they are."""
        items = _counted(name, value, len(self.lengths)) if self.has_batch else [value]
        if not self.has_frames:
            return items
        return [each for n, clip in zip(self.lengths, items) for each in _counted(name, clip, n)]

    def nest(self, items: Sequence[Result], stacks: bool = True) -> Result:
        """The reverse. Tensors of one shape are stacked, and others are listed."""
        join = _stacked if stacks else list
        if self.has_frames:
            ends = itertools.accumulate(self.lengths)
            items = [join(items[end - n : end]) for n, end in zip(self.lengths, ends)]
        return join(items) if self.has_batch else items[0]

    def reshape(self, batch: torch.Tensor) -> Result:
        """`nest`, with no copy, for items that lie in one tensor."""
        if self.has_frames and self.has_batch:
            if len(set(self.lengths)) > 1:
                return list(batch.split(list(self.lengths)))
            return batch.view(len(self.lengths), -1, *batch.shape[1:])
        return batch if self.has_frames or self.has_batch else batch[0]


def _counted(name: str, value: ArrayLike, count: int) -> list[ArrayLike]:
    if len(value) != count:
        raise ShapeError(
            f"augment: {name} must have one entry for each of {count} images, got {len(value)}"
        )
    return list(value)


def _stacked(items: Sequence[Result]) -> Result:
    kinds = {(each.shape, each.dtype) if isinstance(each, torch.Tensor) else None for each in items}
    return torch.stack(list(items)) if len(kinds) == 1 and None not in kinds else list(items)


def _is_channels_first(array: Array) -> bool:
    first, last = array.shape[-3], array.shape[-1]
    if min(first, last) > MOST_CHANNELS:
        raise ShapeError(
            "augment: images must be (H, W, C) or (C, H, W) with C from 1 to 4, got shape "
            f"{tuple(array.shape)}. A batch of grey images needs an axis for its one channel."
        )
    if max(first, last) > MOST_CHANNELS:
        return first < last
    if (first in (1, 3)) != (last in (1, 3)):
        return first in (1, 3)
    return isinstance(array, torch.Tensor)


def _samples_of_array(array: Array, form: Form | None, device: torch.device | None) -> list[Sample]:
    if not 2 <= array.ndim <= 5 or 0 in array.shape:
        raise ShapeError(
            "augment: images must be one image, a batch or a batch of clips, and not empty, "
            f"got shape {tuple(array.shape)}"
        )
    if isinstance(array, torch.Tensor):
        array = array.as_subclass(torch.Tensor)
        if array.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                "augment: images require gradients, but a recipe is not differentiable"
            )
        array = array.detach()
    dtype = dtype_name(array)
    if dtype != "uint8" and dtype not in FLOATS:
        raise TypeError(
            f"augment: images must be uint8 or float, got {dtype}. "
            "Pass depth as depth=, and labels as mask=."
        )
    channels_first = array.ndim > 2 and _is_channels_first(array)
    if channels_first:
        array = move_axis(array, -3, -1)
    elif array.ndim == 2:
        array = array[..., None]
    is_float = dtype in FLOATS
    if is_float:
        form = "array" if not channels_first and form in ("pillow", "array") else "tensor"
    elif channels_first and form in (None, "array"):
        form = "tensor"
    batch = on_device(as_float32(array) if is_float else array, device)
    batch = batch.reshape(-1, *batch.shape[-3:])
    samples = [Sample(form or "pillow", device) for _ in range(len(batch))]
    for i, sample in enumerate(samples):
        sample.image = Layer(batch, i, is_float)
        sample.dtype = getattr(torch, dtype) if is_float else None
    return samples


def _is_plain(array: Array) -> bool:
    """Whether it is one uint8 (H, W, 3) image, the usual case, which is worth a short cut."""
    shape = array.shape
    is_rgb = len(shape) == 3 and shape[2] == 3 and min(shape[:2]) > MOST_CHANNELS
    return is_rgb and dtype_name(array) == "uint8"


def _samples_of(value: ArrayLike, form: Form | None, device: torch.device | None) -> list[Sample]:
    if type(value) in _ARRAYS and _is_plain(value):
        sample = Sample(form or "pillow", device)
        sample.image = Layer(on_device(value, device))
        return [sample]
    if isinstance(value, _ARRAYS):
        return _samples_of_array(value, form, device)
    if not isinstance(value, Image.Image):
        raise TypeError(
            f"augment: images must be Pillow images, arrays or tensors, got {type(value).__name__}"
        )
    if 0 in value.size:
        raise ShapeError(f"augment: a Pillow image is empty: its size is {value.size}")
    sample = Sample("pillow", device)
    sample.held = value
    return [sample]


def _depth_of(images: ArrayLike) -> tuple[int, ArrayLike]:
    """How many axes lie above one image, and the first array or image."""
    if not isinstance(images, (list, tuple)):
        return max(getattr(images, "ndim", 0) - 3, 0), images
    if not images:
        raise ValueError("augment: images is an empty list")
    depth, first = _depth_of(images[0])
    return depth + 1, first


def _is_image_and_mask(parts: Sequence[ArrayLike], samples: Sequence[Sample]) -> bool:
    first, last = samples[0], samples[-1]
    # A list of Pillow images may mix modes, for a step of the recipe to convert.
    if len(parts) not in (2, 3) or (isinstance(parts, list) and last.held is not None):
        return False
    ours, theirs = (
        len(each.held.getbands()) if isinstance(each.held, Image.Image) else each.image.channels
        for each in (first, last)
    )
    return ours > theirs == 1 and first.size == last.size


def read_images(images: ArrayLike, form: Form | None, clip: bool) -> tuple[list[Sample], Nesting]:
    """`form` is what the recipe's steps say that they expect. With `clip`, a batch is one clip."""
    depth, first = _depth_of(images)
    # On the CPU all is done with arrays, which cost less to handle.
    device = first.device if isinstance(first, torch.Tensor) and first.is_cuda else None

    def read(value: ArrayLike, below: int) -> list[Sample]:
        if _depth_of(value)[0] != below:
            raise ShapeError("augment: a list must hold images or clips, and not some of each")
        if isinstance(value, (list, tuple)):
            return [sample for each in value for sample in read(each, below - 1)]
        return _samples_of(value, form, device)

    samples = read(images, depth)
    if isinstance(images, (list, tuple)) and _is_image_and_mask(images, samples):
        raise TypeError(
            "augment: this looks like an image and its mask, which would get different draws. "
            "Call recipe(image, mask=mask), or pass a dict with those keys."
        )
    if depth > 2 or (clip and depth == 0):
        raise ShapeError("augment: clips must be (T, ...) or (B, T, ...), as arrays or as lists")
    if depth == 2:
        return samples, Nesting(tuple(map(len, images)), has_batch=True, has_frames=True)
    if depth == 1 and (clip or type(images).__name__ == "Video"):
        return samples, Nesting((len(samples),), has_batch=False, has_frames=True)
    return samples, Nesting((1,) * len(samples), has_batch=depth == 1, has_frames=False)


def finished_images(samples: Sequence[Sample], nesting: Nesting) -> Result:
    """Runs all that waits. If other people's code gave something else than an image, it stays."""
    for sample in samples:
        if isinstance(sample.held, (Image.Image, np.ndarray)):
            try:
                unpack(sample)
            except Unsupported as reason:
                raise TypeError(f"augment: a recipe {reason}") from None
        if sample.held is None:
            finish_of(sample.image)
    run_passes(samples)
    if all(sample.held is None and sample.dtype == samples[0].dtype for sample in samples):
        batch = together([sample.image for sample in samples])
        if not isinstance(batch, list):
            return nesting.reshape(_as_result(batch, samples[0]))
    return nesting.nest([_result_of(sample) for sample in samples])


def _as_result(pixels: Array, sample: Sample) -> torch.Tensor:
    tensor = as_tensor(move_axis(pixels, -1, -3))
    return tensor.to(sample.dtype) if sample.dtype else tensor


def _result_of(sample: Sample) -> Result:
    if sample.held is None:
        return _as_result(sample.image.pixels, sample)
    if isinstance(sample.held, torch.Tensor):
        return sample.held.as_subclass(torch.Tensor).to(sample.device)
    return sample.held
