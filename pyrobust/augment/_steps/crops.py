"""Crops, pads and flips. Any run of them is one window."""

from __future__ import annotations

from dataclasses import dataclass

from pyrobust.augment._plan.geometry import BLACK, Border
from pyrobust.augment._plan.layer import Fill
from pyrobust.augment._plan.sample import Sample
from pyrobust.augment._steps.arguments import Arguments, Loose
from pyrobust.augment._steps.step import Step
from pyrobust.errors import ShapeError


def _pad(sample: Sample, sides: tuple[int, ...], fill: Fill, mode: str) -> None:
    """A negative side crops."""
    if min(sides) < 0:
        left, top, right, bottom = (max(-side, 0) for side in sides)
        height, width = sample.image.height, sample.image.width
        if left + right >= width or top + bottom >= height:
            raise ShapeError(f"augment: padding {sides} leaves nothing of {(height, width)}")
        sample.crop(left, top, height - top - bottom, width - left - right)
        sides = tuple(max(side, 0) for side in sides)
    sample.pad(sides, fill, mode)


class _WindowStep(Step):
    joins = "window"
    moves_pixels = True


@dataclass(repr=False, eq=False)
class Pad(_WindowStep):
    """`padding` is one number, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: Loose
    fill: Loose = BLACK
    padding_mode: Border = "constant"
    draws = False

    def __post_init__(self) -> None:
        arguments = Arguments(self)
        arguments.padding()
        arguments.fill()
        arguments.padding_mode()

    def plan(self, sample: Sample) -> None:
        _pad(sample, self.padding, self.fill, self.padding_mode)


@dataclass(repr=False, eq=False)
class CenterCrop(_WindowStep):
    """Pads an image that is too small with zeros."""

    size: Loose
    draws = False

    def __post_init__(self) -> None:
        Arguments(self).size()

    def plan(self, sample: Sample) -> None:
        image, (height, width) = sample.image, self.size
        across, down = max(width - image.width, 0), max(height - image.height, 0)
        if across or down:
            sample.pad((across // 2, down // 2, across - across // 2, down - down // 2))
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        sample.crop(left, top, height, width)


@dataclass(repr=False, eq=False)
class RandomCrop(_WindowStep):
    """Pads as `Pad` does, and then takes any of the crops of `size` with equal chance."""

    size: Loose
    padding: Loose = None
    pad_if_needed: bool = False
    fill: Loose = BLACK
    padding_mode: Border = "constant"

    def __post_init__(self) -> None:
        arguments = Arguments(self)
        arguments.size()
        if self.padding is not None:
            arguments.padding()
        arguments.fill()
        arguments.padding_mode()

    def plan(self, sample: Sample) -> None:
        image, (height, width) = sample.image, self.size
        if self.padding is not None:
            _pad(sample, self.padding, self.fill, self.padding_mode)
        if image.height < height or image.width < width:
            if not self.pad_if_needed:
                raise ShapeError(
                    f"RandomCrop: size {self.size} is larger than the image, "
                    f"{(image.height, image.width)}. Resize it first, or pass pad_if_needed=True."
                )
            lacking = max(width - image.width, 0), max(height - image.height, 0)
            sample.pad(lacking * 2, self.fill, self.padding_mode)
        whole = sample.draws.whole
        sample.crop(whole(0, image.width - width), whole(0, image.height - height), height, width)


@dataclass(repr=False, eq=False)
class _Flip(_WindowStep):
    p: float = 0.5
    horizontally = True

    def __post_init__(self) -> None:
        Arguments(self).probability()

    def plan(self, sample: Sample) -> None:
        if sample.draws.random() < self.p:
            sample.flip(self.horizontally)


class RandomHorizontalFlip(_Flip):
    """Mirrors left and right, with probability `p`."""


class RandomVerticalFlip(_Flip):
    """Mirrors top and bottom, with probability `p`."""

    horizontally = False
