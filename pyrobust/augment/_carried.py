"""Depth, masks, boxes and intrinsics, which follow the images' geometry."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from pyrobust._ops.containers import Array, ArrayLike, Result, as_array, dtype_name
from pyrobust.augment._inputs import Nesting
from pyrobust.augment._plan.forms import on_device
from pyrobust.augment._plan.layer import as_tensor
from pyrobust.augment._plan.sample import Plane, Sample
from pyrobust.errors import ShapeError

# What each name of an argument, or key of a sample, stands for.
ROLES = {
    "depth": "depth",
    "K": "K",
    **dict.fromkeys(("mask", "masks", "amodal_mask", "amodal_masks"), "mask"),
    **dict.fromkeys(("box", "boxes", "amodal_box", "amodal_boxes"), "boxes"),
}
# The axes of one item, and how to say what an image may have.
_SHAPES = {
    "depth": (2, "(H, W) or (1, H, W)"),
    "mask": (2, "(H, W) or (N, H, W)"),
    "boxes": (1, "(4,) or (N, 4)"),
    "K": (2, "(3, 3)"),
}


class Carried:
    """Attaches `given` to the samples. `results` gives it back once their passes have run."""

    def __init__(
        self,
        given: Mapping[str, ArrayLike],
        samples: Sequence[Sample],
        nesting: Nesting,
        mask_fill: float,
    ) -> None:
        self._samples, self._nesting = samples, nesting
        self._device = samples[0].device or torch.device("cpu")
        self._items = {name: self._split(name, value) for name, value in given.items()}
        # Counts of objects that happen to be equal must not turn a list into a tensor.
        self._listed = {
            name
            for name, value in given.items()
            if isinstance(value, (list, tuple))
            and ROLES[name] != "depth"
            and self._items[name][0].ndim > _SHAPES[ROLES[name]][0]
        }
        for i, sample in enumerate(samples):
            sample.matrix = (1, 0, 0, 0, 1, 0)
            for name, items in self._items.items():
                if ROLES[name] in ("depth", "mask"):
                    _attach_planes(sample, name, items[i], mask_fill * (ROLES[name] == "mask"))
                elif name in ("box", "boxes"):
                    sample.boxes = items[i]

    def _split(self, name: str, value: ArrayLike) -> list[Array]:
        role = ROLES[name]
        least, wanted = _SHAPES[role]
        if getattr(getattr(value, "format", None), "name", "XYXY") != "XYXY":
            raise ValueError(f"augment: {name} must be (x0, y0, x1, y1), got {value.format.name}")
        if _axes(value) <= least:
            items = [_array(name, value)] * len(self._samples)
        else:
            items = [_array(name, each) for each in self._nesting.flatten(name, value)]
        if role == "boxes":
            items = [each.reshape(0, 4) if each.shape == (0,) else each for each in items]
        for item in items:
            shape = tuple(item.shape)
            fits = {"boxes": shape[-1:] == (4,), "K": shape == (3, 3)}.get(role, True)
            if not (fits and least <= len(shape) <= least + 1):
                raise ShapeError(f"augment: each image's {name} must be {wanted}, got {shape}")
        return items

    def results(self) -> dict[str, Result]:
        matrices = torch.tensor([each.matrix for each in self._samples], dtype=torch.float64)
        matrices = self._uploaded(matrices.view(-1, 2, 3))
        results = {}
        for name, items in self._items.items():
            if ROLES[name] == "K":
                moved = list(_moved_intrinsics(self._joined(name, items, (3, 3)), matrices))
            elif ROLES[name] == "boxes":
                counts = [math.prod(each.shape) // 4 for each in items]
                each_box = torch.cat([m.expand(n, 2, 3) for m, n in zip(matrices, counts)])
                parts = _moved_boxes(self._joined(name, items, (4,)), each_box).split(counts)
                moved = [part.view(tuple(item.shape)) for part, item in zip(parts, items)]
            else:
                moved = [_planes_of(each, name, item) for each, item in zip(self._samples, items)]
            results[name] = self._nesting.nest(moved, stacks=name not in self._listed)
        return results

    def _joined(self, name: str, items: list[Array], shape: tuple[int, ...]) -> torch.Tensor:
        rows = torch.cat([as_tensor(each).reshape(-1, *shape) for each in items])
        if not rows.is_cuda and not rows.isfinite().all():
            raise ValueError(f"augment: {name} must be finite")
        if ROLES[name] == "boxes" and not rows.is_cuda and (rows[:, 2:] < rows[:, :2]).any():
            raise ValueError(
                f"augment: {name} has an inverted box. "
                "Boxes are (x0, y0, x1, y1): is it (x, y, width, height)?"
            )
        return self._uploaded(rows if rows.is_floating_point() else rows.double())

    def _uploaded(self, small: torch.Tensor) -> torch.Tensor:
        if self._device.type == "cuda" and not small.is_cuda:
            return small.pin_memory().to(self._device, non_blocking=True)  # with no sync
        return small.to(self._device)


def _axes(value: ArrayLike) -> int:
    if isinstance(value, (list, tuple)):
        return 1 + (_axes(value[0]) if value else 0)
    return value.ndim if hasattr(value, "ndim") else np.ndim(value)


def _array(name: str, value: ArrayLike) -> Array:
    try:
        array = as_array(value)
    except TypeError as error:
        raise TypeError(f"augment: {name} {error}") from None
    if isinstance(array, torch.Tensor):
        return array.as_subclass(torch.Tensor)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"augment: {name} must hold numbers, got {dtype_name(array)}")
    return array


def _attach_planes(sample: Sample, name: str, item: Array, fill: float) -> None:
    if tuple(item.shape[-2:]) != sample.size:
        raise ShapeError(
            f"augment: {name} must be as large as its image, {sample.size}, got {tuple(item.shape)}"
        )
    stack = on_device(item, sample.device).reshape(-1, *sample.size, 1)
    sample.named[name] = [Plane(stack, i, (fill,)) for i in range(len(stack))]
    sample.planes += sample.named[name]


def _planes_of(sample: Sample, name: str, item: Array) -> torch.Tensor:
    planes = [as_tensor(plane.pixels)[..., 0] for plane in sample.named[name]]
    if not planes:
        empty = as_tensor(on_device(item, sample.device))
        return empty.new_empty((0, *sample.size))
    return torch.stack(planes) if item.ndim == 3 else planes[0].clone()


def _moved_intrinsics(K: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    # Intrinsics put pixel centres at whole numbers, half a pixel from where boxes have them.
    centred = matrices.clone()
    centred[:, :, 2] += (matrices[:, :, :2].sum(-1) - 1) / 2
    return torch.cat([(centred @ K.double()).to(K.dtype), K[:, 2:]], 1)


def _moved_boxes(boxes: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """The upright boxes around the moved ones. Zeros stand for no box, and stay."""
    linear, offset = matrices[:, :, :2], matrices[:, :, 2]
    low, high = linear * boxes[:, None, :2], linear * boxes[:, None, 2:]
    ends = [pick(low, high).sum(-1) + offset for pick in (torch.minimum, torch.maximum)]
    return torch.where((boxes != 0).any(-1, True), torch.cat(ends, -1).to(boxes.dtype), boxes)
