"""Boxes, erosion and compositing, with the masks of LM-O's watering can."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.harness import Options, Peer, Row, compare, optional, within
from benchmarks.points.frames import gpu_batch, lmo_frame
from benchmarks.pose.lmo import can, can_poses
from pyrobust import image, pose


def _corners(ours: object, theirs: object) -> str:
    boxes = np.array(theirs)
    boxes[..., 2:] += boxes[..., :2]
    return within(0)(ours, boxes)


def _opencv_rows(options: Options, rgb: np.ndarray, masks: np.ndarray) -> Iterator[Row]:
    if not (cv2 := optional("cv2")):
        return
    cv2.setNumThreads(options.threads)

    def row(work: str, ours: Callable, theirs: Callable, agree: Callable) -> Row:
        return compare(f"{work}, 640x480", options, ours, {"OpenCV": Peer(theirs, agree)}, target=1)

    def each(op: Callable, some: np.ndarray, *arguments: object) -> Callable:
        if some.ndim == 2:
            return partial(op, some, *arguments)
        return lambda: [op(mask, *arguments) for mask in some]

    codes = {"rectangle": cv2.MORPH_RECT, "ellipse": cv2.MORPH_ELLIPSE}
    for name, some in ("a mask", masks[0]), ("16 masks", masks), ("a full mask", 1 - masks[0]):
        boxes = partial(image.mask_boxes, some)
        yield row(f"mask_boxes of {name}", boxes, each(cv2.boundingRect, some), _corners)
        for side, shape in (3, "rectangle"), (15, "rectangle"), (11, "ellipse"):
            yield row(
                f"erode {name}, {side}x{side} {shape}",
                partial(image.erode, some, side, shape=shape),
                each(cv2.erode, some, cv2.getStructuringElement(codes[shape], (side, side))),
                within(0),
            )
    back, mask = rgb[::-1].copy(), masks[0]
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (7, 7), 0)
    yield row(
        "composite by a mask",
        partial(image.composite, rgb, mask, back),
        lambda: cv2.copyTo(rgb, mask, back.copy()),
        within(0),
    )
    yield row(
        "composite by opacities",
        partial(image.composite, rgb, alpha, back),
        partial(cv2.blendLinear, rgb, back, alpha, 1 - alpha),
        within(1),
    )


def _torch_boxes(masks: torch.Tensor) -> torch.Tensor:
    used = masks.any(1).byte(), masks.any(2).byte()
    ends = [each.shape[1] - each.flip(1).argmax(1) for each in used]
    return torch.stack([each.argmax(1) for each in used] + ends, 1) * used[0].amax(1, keepdim=True)


def _gpu_rows(options: Options, rgb: np.ndarray, masks: np.ndarray) -> Iterator[Row]:
    count, step = gpu_batch(options), options.sized(1, 8)
    some = torch.from_numpy(masks[np.arange(count) % len(masks), ::step, ::step] > 0)
    some = some.to(options.device)
    images = torch.from_numpy(np.stack([rgb[::step, ::step]] * count)).to(options.device)
    back = images.flip(1)
    for work, ours, theirs in [
        ("mask_boxes", partial(image.mask_boxes, some), lambda: _torch_boxes(some)),
        ("dilate", partial(image.dilate, some, 5), lambda: F.max_pool2d(some.float(), 5, 1, 2) > 0),
        (
            "composite",
            partial(image.composite, images, some, back),
            lambda: torch.where(some[..., None], images, back),
        ),
    ]:
        peers = {"PyTorch": Peer(theirs, within(0), theirs)}
        yield compare(
            f"{work}, {count} masks of {some.shape[2]}x{some.shape[1]}", options, ours, peers
        )


def rows(options: Options) -> Iterator[Row]:
    frame = lmo_frame(options)
    drawn = pose.render(can(options), can_poses(options, 16), frame.K, (480, 640), outputs="mask")
    make = _opencv_rows if options.device == "cpu" else _gpu_rows
    yield from make(options, frame.rgb, drawn.mask.view(np.uint8))
