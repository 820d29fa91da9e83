"""Every contestant applies the same draws. Only pyrobust's time includes drawing them."""

from __future__ import annotations

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.harness import Options, Peer, Row, compare, within
from benchmarks.image import common
from benchmarks.image.common import MEAN, STD, functional
from benchmarks.image.gpu_peers import reid_chain
from pyrobust import image

HEIGHT, WIDTH, PADDING = 256, 128, 10


def _row(count: int, options: Options) -> Row:
    crops, transform = common.batch_of(options, count, (128, 64)), image.ReIDTransform()
    ours, theirs = (torch.empty(count, 3, HEIGHT, WIDTH, device=options.device) for _ in range(2))
    mean, std = (torch.from_numpy(each).to(options.device)[:, None, None] for each in (MEAN, STD))
    torch.default_generator.manual_seed(0)
    drawn = transform.draw(count)
    flips, shifts, erased = (drawn[name].astype(int).tolist() for name in drawn)
    windows = [
        np.s_[PADDING - dy : PADDING - dy + HEIGHT, PADDING - dx : PADDING - dx + WIDTH]
        for dx, dy in shifts
    ]
    boxes = [np.s_[:, y0:y1, x0:x1] for x0, y0, x1, y1 in erased]
    grey_level = 1 / float(STD.min())
    close = within(1.5 * grey_level)

    def with_pyrobust() -> torch.Tensor:
        torch.default_generator.manual_seed(0)
        return transform(crops, out=ours)

    def with_torchvision() -> torch.Tensor:
        large = functional.resize(common.planar(crops), [HEIGHT, WIDTH], common.mode("bicubic"))
        for b, padded in enumerate(functional.pad(large, [PADDING])):
            theirs[b] = (padded.flip(-1) if flips[b] else padded)[:, windows[b][0], windows[b][1]]
        theirs.sub_(mean).div_(std)
        for b, box in enumerate(boxes):
            theirs[b][box] = 0
        return theirs

    # On a GPU torchvision resizes floats, which are not clipped between the passes.
    agree = close if options.device == "cpu" else common.on_average(1, grey_level)
    peers = common.torchvision(with_torchvision, agree)
    if options.device != "cpu":
        draws = [torch.tensor(each, device=options.device) for each in (flips, shifts, erased)]

        def batched() -> torch.Tensor:
            return reid_chain(common.planar(crops), *draws, mean, std)

        peers["PyTorch, batched"] = Peer(batched, agree, batched)
    else:
        arrays = crops.numpy()
        pictures = [Image.fromarray(each) for each in arrays]
        canvases = np.zeros((count, HEIGHT + 2 * PADDING, WIDTH + 2 * PADDING, 3), np.uint8)
        middles = list(canvases[:, PADDING:-PADDING, PADDING:-PADDING])

        def finish(b: int, out: np.ndarray) -> None:
            common.opencv_normalise(canvases[b][windows[b]], out)
            out[boxes[b]] = 0

        def with_opencv(b: int, out: np.ndarray) -> None:
            small = cv2.flip(arrays[b], 1) if flips[b] else arrays[b]
            cv2.resize(small, (WIDTH, HEIGHT), middles[b], interpolation=cv2.INTER_CUBIC)
            finish(b, out)

        def with_pillow(b: int, out: np.ndarray) -> None:
            small = pictures[b]
            small = small.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flips[b] else small
            middles[b][...] = small.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
            finish(b, out)

        peers |= common.opencv(options, with_opencv, ours, common.on_average(2, grey_level))
        peers["Pillow"] = Peer(common.over_images(options, with_pillow, ours), close)
    return compare(
        f"the re-ID chain on {count} crop{'s' * (count > 1)}, 128x64 to 256x128 float32",
        options,
        with_pyrobust,
        peers,
        target=None if count == 1 else 2,
        bytes_moved=crops.nbytes + ours.nbytes,
    )


def rows(options: Options) -> Iterator[Row]:
    counts = (64, 1024) if options.device != "cpu" else (1, 64) if options.scaling else (64,)
    return (_row(count, options) for count in options.sized(counts, (4,)))
