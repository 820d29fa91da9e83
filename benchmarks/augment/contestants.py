"""Three real recipes, as each library would have them.

With `fixed`, every draw has one outcome, so that the libraries' answers can be compared.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import cv2
import torch

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Pipeline = Callable[..., object]


@dataclass(frozen=True)
class ReID:
    """TransReID's recipe, or with `auto_augment` FastReID's SBS, whose policy is timm's."""

    name: str
    size: tuple[int, int]
    auto_augment: float
    target: float
    source: tuple[int, int] = (128, 64)

    def on_pillow(self, T: ModuleType, timm: ModuleType, fixed: bool) -> Pipeline:
        policy = timm.auto_augment_transform("original", {"translate_const": 57})
        erasing = timm.random_erasing.RandomErasing(0.5 * (not fixed), mode="pixel", device="cpu")
        return self._steps(T, policy, [T.ToTensor(), T.Normalize(MEAN, STD), erasing], fixed)

    def on_tensors(self, T: ModuleType, fixed: bool) -> Pipeline:
        policy = T.AutoAugment(interpolation=T.InterpolationMode.BILINEAR, fill=128)
        last = [T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD, inplace=True)]
        last.append(T.RandomErasing(0.5 * (not fixed), value="random", inplace=True))
        return self._steps(T, policy, last, fixed)

    def _steps(self, T: ModuleType, policy: Pipeline, last: list, fixed: bool) -> Pipeline:
        first = [T.RandomApply([policy], self.auto_augment)] * (self.auto_augment > 0 and not fixed)
        first.append(T.Resize(self.size, T.InterpolationMode.BICUBIC))
        first += T.RandomHorizontalFlip(1 if fixed else 0.5), T.Pad(10)
        return T.Compose([*first, (T.CenterCrop if fixed else T.RandomCrop)(self.size), *last])

    def on_arrays(self, A: ModuleType, fixed: bool) -> Pipeline:
        first = [_auto_augment(A, self.auto_augment)] if self.auto_augment and not fixed else []
        first.append(A.HorizontalFlip(1 if fixed else 0.5))  # cheaper before the resize
        first += A.Resize(*self.size, cv2.INTER_CUBIC), A.Pad(10)
        first.append((A.CenterCrop if fixed else A.RandomCrop)(*self.size))
        last = A.Normalize(MEAN, STD), A.Erasing(fill="random", p=0.5 * (not fixed))
        return A.Compose([*first, *last, A.ToTensorV2()])


def _auto_augment(A: ModuleType, probability: float) -> object:
    """Albumentations has no AutoAugment, so this is the same policy made of its steps."""
    from pyrobust.augment._steps.policy_tables import POLICIES

    def step(name: str, p: float, index: int) -> object:
        level = index / 10
        factor, turn = (0.1 + 1.8 * level,) * 2, {"border_mode": cv2.BORDER_CONSTANT, "fill": 128}
        still = {"brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}
        return {
            "Posterize": lambda: A.Posterize(4 + int(4 * level), p=p),
            "Rotate": lambda: A.Rotate((30 * level,) * 2, p=p, **turn),
            "ShearX": lambda: A.Affine(shear={"x": 17 * level, "y": 0}, p=p, **turn),
            "Solarize": lambda: A.Solarize((level, level), p=p),
            "AutoContrast": lambda: A.AutoContrast(p=p),
            "Equalize": lambda: A.Equalize(p=p),
            "Invert": lambda: A.InvertImg(p=p),
            "Color": lambda: A.ColorJitter(**still | {"saturation": factor}, p=p),
            "Contrast": lambda: A.ColorJitter(**still | {"contrast": factor}, p=p),
            "Sharpness": lambda: A.Sharpen(p=p),
        }[name]()

    choices = [A.Sequential([step(*each) for each in pair], p=1) for pair in POLICIES["imagenet"]]
    return A.OneOf(choices, p=probability)


@dataclass(frozen=True)
class PoseColour:
    name: str = "pose colour on 256x256"
    target: float = 15
    source: tuple[int, int] = (256, 256)

    def _jitter(self, fixed: bool) -> tuple[object, ...]:
        return ((0.9, 0.9), 0, 0, 0) if fixed else (0.3, 0.3, 0.3, 0.05)

    def _steps(self, T: ModuleType, last: list, fixed: bool) -> Pipeline:
        blur = T.RandomApply([T.GaussianBlur(5, 1 if fixed else (0.1, 2))], 1 if fixed else 0.5)
        sharpness = T.RandomAdjustSharpness(2, 1 if fixed else 0.5)
        return T.Compose([T.ColorJitter(*self._jitter(fixed)), blur, sharpness, *last])

    def on_pillow(self, T: ModuleType, timm: ModuleType, fixed: bool) -> Pipeline:
        return self._steps(T, [T.ToTensor(), T.Normalize(MEAN, STD)], fixed)

    def on_tensors(self, T: ModuleType, fixed: bool) -> Pipeline:
        last = [T.ToDtype(torch.float32, scale=True), T.Normalize(MEAN, STD, inplace=True)]
        return self._steps(T, last, fixed)

    def on_arrays(self, A: ModuleType, fixed: bool) -> Pipeline:
        p = 1 if fixed else 0.5
        blur = A.GaussianBlur((5, 5), (1, 1) if fixed else (0.1, 2), p=p)
        sharpen = A.Sharpen((1 / 13, 1 / 13), (1, 1), p=p)  # the kernel nearest to Pillow's
        steps = A.ColorJitter(*self._jitter(fixed), p=1), blur, sharpen, A.Normalize(MEAN, STD)
        return A.Compose([*steps, A.ToTensorV2()])


RECIPES = (
    ReID("TransReID", (256, 128), 0, 10),
    ReID("FastReID's SBS", (384, 128), 0.1, 8),
    PoseColour(),
)
