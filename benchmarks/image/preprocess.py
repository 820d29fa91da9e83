from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.harness import Options, Peer, Row, compare, within
from benchmarks.image import common
from benchmarks.image.common import MEAN, STD, functional
from pyrobust import image

SIZE = (224, 224)


def rows(options: Options) -> Iterator[Row]:
    arrays = common.photos(options) * (1 if options.device == "cpu" else 8)
    arrays = arrays[: options.sized(None, 2)]
    tensors = [torch.from_numpy(each).to(options.device) for each in arrays]
    ours, theirs = (torch.empty(len(arrays), 3, *SIZE, device=options.device) for _ in range(2))
    mean, std = (torch.from_numpy(each).to(options.device)[:, None, None] for each in (MEAN, STD))
    grey_level = 1 / float(STD.min())
    close = within(1.5 * grey_level)

    def with_torchvision() -> torch.Tensor:
        for tensor, target in zip(tensors, theirs):
            target.copy_(functional.resize(common.planar(tensor), list(SIZE)))
        return theirs.sub_(mean).div_(std)

    def with_opencv(b: int, out: np.ndarray) -> None:
        common.opencv_normalise(cv2.resize(arrays[b], SIZE, interpolation=cv2.INTER_AREA), out)

    peers = common.torchvision(with_torchvision, close)
    peers |= common.opencv(options, with_opencv, ours, common.on_average(3, grey_level))
    if options.device == "cpu":
        pictures = [Image.fromarray(each) for each in arrays]

        def with_pillow(b: int, out: np.ndarray) -> None:
            resized = pictures[b].resize(SIZE, Image.Resampling.BILINEAR)
            common.opencv_normalise(np.asarray(resized), out)

        peers["Pillow"] = Peer(common.over_images(options, with_pillow, ours), close)
    yield compare(
        f"{len(arrays)} photos to 224x224, antialiased and normalised",
        options,
        lambda: image.preprocess(tensors, SIZE, mean=MEAN, std=STD, out=ours),
        peers,
        target=2,
        bytes_moved=sum(each.nbytes for each in arrays) + ours.nbytes,
    )
