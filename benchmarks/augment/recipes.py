"""Converted recipes against their originals, on 64 images and one thread.

All draw their own numbers while they are timed. The peers' results are not stacked, and ours are.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterator, Sequence

import cv2
import torch
from PIL import Image

from benchmarks.augment.contestants import RECIPES, STD, Pipeline, PoseColour, ReID
from benchmarks.harness import Options, Peer, Row, compare, optional
from benchmarks.image import common
from pyrobust import augment

COUNT = 64
GREY_LEVEL = 1 / 255 / min(STD)


def _peer(
    make: Callable[[bool], Pipeline], images: Sequence, ours: torch.Tensor, apart: float
) -> Peer:
    """`ours` is our answer with the draws fixed."""
    pipeline, fixed = make(False), make(True)

    def agree(*_: object) -> str:
        theirs = torch.stack([fixed(each) for each in images])
        return common.on_average(apart, GREY_LEVEL)(ours, theirs.cpu()) + ", with fixed draws"

    return Peer(lambda: [pipeline(each) for each in images], agree)


def _rows(recipe: ReID | PoseColour, options: Options) -> Iterator[Row]:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it would go online
    names = "torchvision.transforms", "torchvision.transforms.v2", "timm.data", "albumentations"
    v1, v2, timm, albumentations = map(optional, names)
    if not (v1 and v2 and timm):
        return
    batch = common.batch_of(options, options.sized(COUNT, 2), recipe.source)
    ours = augment.convert(recipe.on_pillow(v1, timm, False))
    answer = augment.convert(recipe.on_pillow(v1, timm, True))(batch)
    tensors = list(common.planar(batch))
    peers = {
        "torchvision v2": _peer(lambda fixed: recipe.on_tensors(v2, fixed), tensors, answer, 1)
    }
    if options.device != "cpu":
        yield compare(f"{recipe.name}, a batch", options, lambda: ours(batch), peers, target=1)
        return

    arrays = list(batch.numpy())
    pictures = list(map(Image.fromarray, arrays))
    original = _peer(lambda fixed: recipe.on_pillow(v1, timm, fixed), pictures, answer, 0.5)
    yield compare(
        f"{recipe.name}, Pillow images",
        options,
        lambda: ours(pictures),
        {"torchvision on Pillow": original},
        target=recipe.target,
    )

    def on_arrays(fixed: bool) -> Pipeline:
        pipeline = recipe.on_arrays(albumentations, fixed)
        return lambda array: pipeline(image=array)["image"]

    if albumentations:
        peers["Albumentations"] = _peer(on_arrays, arrays, answer, 2)
    yield compare(f"{recipe.name}, arrays", options, lambda: ours(arrays), peers, target=1)
    yield compare(
        f"{recipe.name}, a call for each array",
        options,
        lambda: [ours(each) for each in arrays],
        peers,
        target=1,
    )


def rows(options: Options) -> Iterator[Row]:
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    for recipe in RECIPES:
        yield from _rows(recipe, dataclasses.replace(options, threads=1))
