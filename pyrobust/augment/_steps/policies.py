"""torchvision's steps that pick their own operations."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar, Literal

import torch

from pyrobust.augment._plan.color import mix
from pyrobust.augment._plan.draws import Draws
from pyrobust.augment._plan.geometry import BLACK
from pyrobust.augment._plan.layer import Fill, Layer, assign
from pyrobust.augment._plan.sample import Sample, run_passes
from pyrobust.augment._steps.arguments import Arguments, Filter, Loose
from pyrobust.augment._steps.colors import ColorStep, adjust
from pyrobust.augment._steps.policy_tables import POLICIES
from pyrobust.augment._steps.warps import rotate

_MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")
_LEVELS = ("Posterize", "Solarize", "AutoContrast", "Equalize")
# Where each operation's amount goes in the matrix from the result to the source.
_ENTRIES = {"ShearX": 1, "TranslateX": 2, "ShearY": 3, "TranslateY": 5}
_CHANGES = {"Color": "saturation", "SolarizeAdd": "solarize_add"}


def operate(sample: Sample, name: str, amount: float, interpolation: str, fill: Fill) -> None:
    """One operation. `amount` is a slope, pixels, degrees, a factor, bits or a level."""
    if name == "Rotate":
        rotate(sample, amount, interpolation, fill)
    elif name in _ENTRIES:
        back: Loose = [1, 0, 0, 0, 1, 0]
        back[_ENTRIES[name]] = amount
        sample.warp(tuple(back), (sample.image.height, sample.image.width), interpolation, fill)
    elif name != "Identity":
        adjust(sample, _CHANGES.get(name, name.lower()), amount)


@functools.lru_cache(1024)
def _bins(first: float, last: float, count: int) -> list[float]:
    """By torch, whose rounding decides which side of a whole number a bin is on."""
    return torch.linspace(first, last, count, dtype=torch.float32, device="cpu").tolist()


class Policy(ColorStep):
    joins, moves_pixels, takes_floats = "own", True, False


class _Binned(Policy):
    """A policy whose magnitudes are evenly spaced, from none to these."""

    shear: ClassVar[float] = 0.3
    degrees: ClassVar[float] = 30
    enhancement: ClassVar[float] = 0.9
    bits: ClassVar[tuple[int, int]] = 8, 4
    interpolation: Loose
    fill: Loose

    def _check_arguments(self) -> Arguments:
        arguments = Arguments(self)
        arguments.interpolation()
        arguments.fill()
        return arguments

    def _farthest(self, side: int) -> float:
        return 150 / 331 * side

    def _operate(self, sample: Sample, name: str, index: int, count: int) -> None:
        amount: float = 0
        if name == "Posterize":
            most, least = self.bits
            amount = most - round(index / ((count - 1) / (most - least)))
        elif name == "Solarize":
            amount = _bins(255, 0, count)[index]
        elif name in _ENHANCEMENTS:
            amount = 1 + sample.draws.sign() * _bins(0, self.enhancement, count)[index]
        elif name.startswith("Translate"):
            side = sample.image.width if name == "TranslateX" else sample.image.height
            amount = sample.draws.sign() * int(_bins(0, self._farthest(side), count)[index])
        elif name in _MOVES:
            largest = self.degrees if name == "Rotate" else self.shear
            amount = sample.draws.sign() * _bins(0, largest, count)[index]
        operate(sample, name, amount, self.interpolation, self.fill)


def _any_of(draws: Draws, names: Sequence[str]) -> str:
    return names[draws.whole(0, len(names) - 1)]


@dataclass(repr=False, eq=False)
class AutoAugment(_Binned):
    """One of the pairs of operations that were found for "imagenet", "cifar10" or "svhn"."""

    policy: Literal["imagenet", "cifar10", "svhn"] | Enum = "imagenet"
    interpolation: Filter = "nearest"
    fill: Loose = BLACK

    def __post_init__(self) -> None:
        arguments = self._check_arguments()
        self.policy = getattr(self.policy, "value", self.policy)
        if not (isinstance(self.policy, str) and self.policy in POLICIES):
            raise arguments.refuse("policy", f"one of {tuple(POLICIES)}")

    def plan(self, sample: Sample) -> None:
        choices = POLICIES[str(self.policy)]
        for name, probability, index in choices[sample.draws.whole(0, len(choices) - 1)]:
            if sample.draws.random() < probability:
                self._operate(sample, name, index, 10)


_ALL = ("Identity", *_MOVES, *_ENHANCEMENTS, *_LEVELS)


@dataclass(repr=False, eq=False)
class RandAugment(_Binned):
    """`num_ops` random operations, all with the bin `magnitude`."""

    num_ops: int = 2
    magnitude: int = 9
    num_magnitude_bins: int = 31
    interpolation: Filter = "nearest"
    fill: Loose = BLACK

    def __post_init__(self) -> None:
        arguments = self._check_arguments()
        arguments.whole("num_ops", 0)
        arguments.whole("magnitude", 0, arguments.whole("num_magnitude_bins", 2) - 1)

    def plan(self, sample: Sample) -> None:
        for _ in range(self.num_ops):
            name = _any_of(sample.draws, _ALL)
            self._operate(sample, name, self.magnitude, self.num_magnitude_bins)


@dataclass(repr=False, eq=False)
class TrivialAugmentWide(_Binned):
    """One random operation, with a random magnitude from a wide range."""

    num_magnitude_bins: int = 31
    interpolation: Filter = "nearest"
    fill: Loose = BLACK
    shear, degrees, enhancement, bits = 0.99, 135, 0.99, (8, 2)

    def __post_init__(self) -> None:
        self._check_arguments().whole("num_magnitude_bins", 2)

    def _farthest(self, side: int) -> float:
        return 32

    def plan(self, sample: Sample) -> None:
        name, count = _any_of(sample.draws, _ALL), self.num_magnitude_bins
        self._operate(sample, name, sample.draws.whole(0, count - 1), count)


@dataclass(repr=False, eq=False)
class AugMix(_Binned):
    """A random mixture of the image and `mixture_width` chains of operations on it."""

    severity: int = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: Filter = "bilinear"
    fill: Loose = BLACK
    bits = 4, 0

    def __post_init__(self) -> None:
        arguments = self._check_arguments()
        arguments.whole("severity", 1, 10)
        arguments.whole("mixture_width", 1)
        arguments.whole("chain_depth", -1)
        if arguments.number("alpha", 0) == 0:
            raise arguments.refuse("alpha", "positive")

    def _farthest(self, side: int) -> float:
        return side / 3

    def apply(self, samples: Sequence[Sample]) -> None:
        if any(sample.matrix for sample in samples):
            raise ValueError(
                "AugMix lays several warps of an image over each other, "
                "so depth, masks, boxes and K cannot follow it"
            )
        samples = self.accepted(samples)
        run_passes(samples)
        for channels in {sample.image.channels for sample in samples}:
            alike = [sample for sample in samples if sample.image.channels == channels]
            weights = [self._weights(sample.draws) for sample in alike]
            terms = [term for sample in alike for term in (sample, *self._chains(sample))]
            run_passes(terms)
            mixed = mix([term.image.pixels for term in terms], weights)
            assign([sample.image for sample in alike], mixed)

    def _weights(self, draws: Draws) -> list[float]:
        kept, changed = draws.dirichlet(self.alpha, 2)
        return [kept, *(changed * each for each in draws.dirichlet(self.alpha, self.mixture_width))]

    def _chains(self, sample: Sample) -> list[Sample]:
        names = (*_MOVES, *_LEVELS, *(_ENHANCEMENTS if self.all_ops else ()))
        draws = sample.draws
        # torchvision mixes tensors, whatever it is given.
        chains = [Sample("tensor", sample.device) for _ in range(self.mixture_width)]
        for chain in chains:
            chain.image, chain.draws = Layer(sample.image.pixels), draws
            for _ in range(self.chain_depth if self.chain_depth > 0 else draws.whole(1, 3)):
                self._operate(chain, _any_of(draws, names), draws.whole(0, self.severity - 1), 10)
        return chains
