"""One frame a call on one thread, as in a loader's worker. Every contestant allocates its result.

A peer races only where it has the same filter. OpenCV's bicubic has the same taps, but other
weights. kornia-rs takes only uint8 RGB and antialiases only bicubic. pic-scale always antialiases,
takes and gives Pillow images, and has its weights worked out beforehand. They differ a little from
Pillow's.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.harness import Options, Peer, Row, compare, optional, within
from benchmarks.image import common
from benchmarks.image.common import functional
from pyrobust import image

HALF, QUARTER, SMALL, LARGE = (240, 320), (120, 160), (224, 224), (720, 960)
_KINDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "": lambda rgb: rgb,
    "grey": lambda rgb: rgb[..., 1],
    "RGBA": lambda rgb: rgb[..., [0, 1, 2, 1]],
    "float32": lambda rgb: rgb.astype(np.float32),
    "grey float32": lambda rgb: rgb[..., 1].astype(np.float32),
    "uint16 depth": lambda rgb: rgb[..., 1].astype(np.uint16) * 9,
}
_OPENCV = {
    "nearest": cv2.INTER_NEAREST_EXACT,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
}


@dataclass(frozen=True)
class Case:
    size: tuple[int, int]
    kind: str = ""
    interpolation: Literal["nearest", "bilinear", "bicubic"] = "bilinear"
    antialias: bool = False

    @property
    def name(self) -> str:
        verb = {HALF: "halved", QUARTER: "quartered"}.get(self.size, "to {}x{}".format(*self.size))
        notes = self.kind, self.interpolation, "antialiased" * self.antialias
        return ", ".join([f"one 480x640 frame {verb}", *filter(None, notes)])


CASES = (
    Case(SMALL, antialias=True),
    Case(SMALL),
    Case(HALF, antialias=True),
    Case(HALF),
    Case(SMALL, "float32"),
    Case(HALF, "float32"),
    Case(LARGE, interpolation="bicubic"),
    Case(HALF, "uint16 depth", "nearest"),
)
MORE_CASES = (
    Case(SMALL, interpolation="bicubic", antialias=True),
    Case(QUARTER),
    Case(LARGE),
    Case(HALF, "grey"),
    Case(SMALL, "grey"),
    Case(HALF, "RGBA"),
    Case(LARGE, "float32"),
    Case(HALF, "grey float32"),
    Case(SMALL, "grey float32", antialias=True),
    Case(QUARTER, "grey float32", "nearest"),
)


def _peers(case: Case, frame: np.ndarray) -> dict[str, Peer]:
    size, name = case.size, case.interpolation
    is_rgb = not case.kind
    has_whole_filter = case.antialias or (size == LARGE and name != "nearest")
    # Bicubic values are clipped between the passes, whose order differs from library to library.
    agree = common.on_average(1) if name == "bicubic" else within(1, "grey level")
    agree = within(0) if name == "nearest" else agree
    peers = {}
    if not case.antialias:
        run = partial(cv2.resize, frame, size[::-1], interpolation=_OPENCV[name])
        peers["OpenCV"] = Peer(run, agree)
    if is_rgb and (name == "bicubic" or not case.antialias) and (kornia := optional("kornia_rs")):
        run = partial(kornia.imgproc.resize, frame, size, name, case.antialias)
        peers["kornia-rs"] = Peer(run, agree)
    if has_whole_filter and case.kind != "float32" and (pic_scale := optional("pic_scale")):
        picture = Image.fromarray(frame)
        resampling = getattr(
            pic_scale.Resampling, "BILINEAR" if name == "bilinear" else "CATMULL_ROM"
        )
        plan = pic_scale.Plan(picture.size, size[::-1], resampling, picture.mode, False, 1)
        peers["pic-scale"] = Peer(partial(plan.resize, picture), common.on_average(1))
    if case.antialias and functional:  # without antialiasing it is far behind OpenCV
        planes = common.planar(torch.from_numpy(np.atleast_3d(frame)))
        run = partial(functional.resize, planes, list(size), common.mode(name))
        peers["torchvision"] = Peer(
            run, lambda ours, theirs: agree(np.atleast_3d(ours), common.interleaved(theirs))
        )
    return peers


def _row(options: Options, case: Case, rgb: np.ndarray) -> Row:
    frame = np.ascontiguousarray(_KINDS[case.kind](rgb))
    size, name, antialias = case.size, case.interpolation, case.antialias
    return compare(
        case.name,
        options,
        lambda: image.resize(frame, size, interpolation=name, antialias=antialias).images,
        _peers(case, frame),
        target=1,
    )


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    os.environ["RAYON_NUM_THREADS"] = "1"  # kornia-rs reads it at its first call
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    rgb = common.batch_of(options, 1, (480, 640))[0].numpy()
    for case in CASES + MORE_CASES * options.scaling:
        yield _row(options, case, rgb)
