"""The step that changes depth."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch

from pyrobust import _native
from pyrobust._ops.containers import Array, dtype_name
from pyrobust.augment._plan.forms import FLOATS, as_float32
from pyrobust.augment._plan.layer import Images, Pass
from pyrobust.augment._plan.sample import Sample
from pyrobust.augment._steps.arguments import LONGEST_SIDE, Arguments
from pyrobust.augment._steps.step import Step
from pyrobust.image._call import ImageCall


@dataclass(repr=False, eq=False)
class DepthNoise(Step):
    """Adds normal noise to the measured pixels of the depth, and makes new holes.

    Args:
        sigma: the noise's deviation is ``sigma * depth ** power``, in the depth's own units.
        power: 0, 1 or 2. With 1, `sigma` is a share of the depth, whatever its unit.
        dropout: the chance that a patch becomes a hole.
        patch: the side of those squares, in pixels.
        p: the chance that an image's depth is changed at all.
    """

    sigma: float = 0.002
    power: int = 1
    dropout: float = 0.0
    patch: int = 1
    p: float = 1.0

    def __post_init__(self) -> None:
        arguments = Arguments(self)
        arguments.number("sigma", 0)
        arguments.whole("power", 0, 2)
        arguments.number("dropout", 0, 1)
        arguments.whole("patch", 1, LONGEST_SIDE)
        arguments.probability()

    def plan(self, sample: Sample) -> None:
        if "depth" not in sample.named:
            raise TypeError("DepthNoise needs each image's depth: call the recipe with depth=")
        if sample.draws.random() >= self.p:
            return
        for plane in sample.named["depth"]:
            # A clip's frames share their draws, but not their sensor's noise.
            seed = sample.draws.noise_seed() + (sample.frame << 53) & (1 << 63) - 1
            plane.push(_Noise(self, (plane.height, plane.width), seed))


@dataclass
class _Noise(Pass):
    step: DepthNoise
    size: tuple[int, int]
    seed: int

    def key(self) -> Hashable:
        return self.step, self.size

    def run(self, passes: list[_Noise], images: Images) -> Images:
        step, first = self.step, images[0]
        floats = list(map(as_float32, images)) if isinstance(images, list) else as_float32(images)
        call = ImageCall("DepthNoise", floats)
        _native.depth_noise(
            *(call, call.images(), call.is_list),
            np.array([each.seed for each in passes], np.int64),
            *(step.sigma, step.power, _quantile(step.dropout), step.patch),
        )
        return _in_dtype_of(first, call["images"])


def _quantile(share: float) -> float:
    if 0 < share < 1:
        return NormalDist().inv_cdf(share)
    return math.inf if share else -math.inf


def _in_dtype_of(model: Array, depth: Array) -> Array:
    if dtype_name(model) not in FLOATS:
        # float32 holds the limits of the wider integers only if they are rounded down.
        highest = np.iinfo(dtype_name(model)).max
        depth = depth.round().clip(0, float(highest - (highest >> 24)))
    if isinstance(depth, torch.Tensor):
        return depth.to(model.dtype)  # type: ignore[arg-type]
    return depth.astype(model.dtype, copy=False)  # type: ignore[arg-type]
