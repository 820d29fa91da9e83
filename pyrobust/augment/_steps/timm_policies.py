"""timm's AutoAugment and RandAugment, of which FastReID has a copy. Only `convert` makes them.

Their magnitudes, fill and filters are not torchvision's, so they are read from each operation.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from pyrobust.augment._plan.geometry import BLACK, FILTERS
from pyrobust.augment._plan.sample import Sample
from pyrobust.augment._steps.arguments import Arguments, Loose, filter_name
from pyrobust.augment._steps.containers import weighted_index
from pyrobust.augment._steps.policies import Policy, operate

# By the names of their functions.
_OPERATIONS = {
    "auto_contrast": "AutoContrast",
    "equalize": "Equalize",
    "invert": "Invert",
    "rotate": "Rotate",
    "posterize": "Posterize",
    "solarize": "Solarize",
    "solarize_add": "SolarizeAdd",
    "color": "Color",
    "contrast": "Contrast",
    "brightness": "Brightness",
    "sharpness": "Sharpness",
    "shear_x": "ShearX",
    "shear_y": "ShearY",
    "translate_x_abs": "TranslateX",
    "translate_y_abs": "TranslateY",
    "translate_x_rel": "TranslateX",
    "translate_y_rel": "TranslateY",
}
# The amount at a tenth of the magnitude, with a random sign.
_AMOUNTS: dict[str, Callable[[float, int], float]] = {
    "": lambda level, sign: 0,
    "rotate": lambda level, sign: sign * level * 30,
    "shear": lambda level, sign: sign * level * 0.3,
    "translate_abs": lambda level, sign: sign * level,
    "translate_rel": lambda level, sign: sign * level,
    "enhance": lambda level, sign: level * 1.8 + 0.1,
    "enhance_increasing": lambda level, sign: max(0.1, 1 + sign * level * 0.9),
    "posterize": lambda level, sign: int(level * 4),
    "posterize_increasing": lambda level, sign: max(4 - int(level * 4), 0),
    "posterize_original": lambda level, sign: int(level * 4) + 4,
    "solarize": lambda level, sign: min(int(level * 256), 256),
    "solarize_increasing": lambda level, sign: 256 - min(int(level * 256), 256),
    "solarize_add": lambda level, sign: min(int(level * 110), 128),
}


class Operation:
    """Made from an AugmentOp. Raises ValueError for one that is not known."""

    def __init__(self, theirs: Loose) -> None:
        function = getattr(getattr(theirs, "aug_fn", theirs), "__name__", type(theirs).__name__)
        if function not in _OPERATIONS:
            raise ValueError(f"its operation {function} is not native")
        self.name = _OPERATIONS[function]
        self.scale = getattr(theirs.level_fn, "__name__", "")[1:].removesuffix("_level_to_arg")
        if self.scale not in _AMOUNTS:
            raise ValueError(f"its scale of magnitudes {theirs.level_fn.__name__} is not native")
        self.probability, self.magnitude = theirs.prob, theirs.magnitude
        self.deviation = theirs.magnitude_std or 0
        self.largest = getattr(theirs, "magnitude_max", None) or 10
        self.unit = 1.0
        if self.scale == "translate_abs":
            self.unit = theirs.hparams["translate_const"]
        elif self.scale == "translate_rel":
            self.unit = theirs.hparams.get("translate_pct", 0.45)
        filters = theirs.kwargs["resample"]
        filters = filters if isinstance(filters, (list, tuple)) else [filters]
        self.filters = [filter_name(each) for each in filters]
        if not set(self.filters) <= set(FILTERS):
            raise ValueError(f"its filters {self.filters} are not all native")
        self.fill = theirs.kwargs.get("fillcolor", BLACK)
        Arguments(self).fill()

    def plan(self, sample: Sample) -> None:
        draws, magnitude = sample.draws, self.magnitude
        if draws.random() >= self.probability:
            return
        if self.deviation == math.inf:
            magnitude = draws.uniform(0, magnitude)
        elif self.deviation > 0:
            magnitude += self.deviation * draws.normal()
        level = min(max(magnitude, 0), self.largest) / 10
        amount = _AMOUNTS[self.scale](level, draws.sign()) * self.unit
        if self.scale == "translate_rel":
            amount *= sample.image.width if self.name == "TranslateX" else sample.image.height
        interpolation = self.filters[draws.whole(0, len(self.filters) - 1)]
        operate(sample, self.name, amount, interpolation, self.fill[: sample.image.channels])


@dataclass(repr=False, eq=False)
class TimmPolicy(Policy):
    """Picks `picks` of `choices`. With `weights` it picks none twice."""

    name: str
    choices: list[list[Operation]] = field(repr=False)
    picks: int = 1
    weights: list[float] | None = None

    def plan(self, sample: Sample) -> None:
        weights = list(self.weights or [1] * len(self.choices))
        for _ in range(self.picks):
            index = weighted_index(sample.draws, weights)
            if self.weights:
                weights[index] = 0
            for operation in self.choices[index]:
                operation.plan(sample)

    def __repr__(self) -> str:
        return self.name
