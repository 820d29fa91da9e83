"""The inputs of the image benchmarks, and how their peers are set up."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.harness import Options, Peer, as_numpy, difference, optional

MEAN = np.array([123.675, 116.28, 103.53], np.float32)
STD = np.array([58.395, 57.12, 57.375], np.float32)
Agree = Callable[[Any, Any], str]
functional: Any = optional("torchvision.transforms.v2.functional")


def photos(options: Options) -> list[np.ndarray]:
    paths = sorted((options.data / "photos").glob("*.jpg"))
    return [np.array(Image.open(path).convert("RGB")) for path in paths]


def batch_of(options: Options, count: int, size: tuple[int, int]) -> torch.Tensor:
    """(count, h, w, 3) on the device: the photos, over and over."""
    each = [
        cv2.resize(p, size[::-1], interpolation=cv2.INTER_AREA) for p in photos(options)[:count]
    ]
    return torch.from_numpy(np.stack(each)).to(options.device)[torch.arange(count) % len(each)]


def frame_batches(options: Options) -> Iterator[tuple[str, torch.Tensor]]:
    """Named batches of 480x640 frames. On a GPU, the larger moves over 256 MB in every op."""
    counts = (16, 320) if options.device != "cpu" else (1, 16) if options.scaling else (16,)
    for count in options.sized(counts, (1,)):
        yield f"{count} frame{'s' * (count > 1)} of 480x640", batch_of(options, count, (480, 640))


def target_for(options: Options) -> float | None:
    """On a GPU the target is a share of the copy bandwidth, not a peer."""
    return 1 if options.device == "cpu" else None


def torchvision(
    run: Callable[[], torch.Tensor], agree: Agree, *, compiles: bool = False
) -> dict[str, Peer]:
    """`compiles` is for work on a whole batch: torch.compile would unroll a loop over images."""
    return {"torchvision": Peer(run, agree, run if compiles else None)} if functional else {}


def mode(interpolation: str) -> Any:
    """torchvision's own name for it."""
    return sys.modules["torchvision.transforms"].InterpolationMode(interpolation)


def planar(images: torch.Tensor) -> torch.Tensor:
    """As torchvision takes them. The channels stay adjacent, which its fastest resize needs."""
    return images.movedim(-1, -3)


def interleaved(images: torch.Tensor) -> torch.Tensor:
    return images.movedim(-3, -1)


def on_average(tolerance: float, grey_level: float = 1) -> Agree:
    """For a peer with another filter, whose single pixels may differ by much."""

    def agree(ours: Any, theirs: Any) -> str:
        mean = float(difference(ours, theirs).mean()) / grey_level
        assert mean <= tolerance, f"answers differ by {mean} on average, more than {tolerance}"
        return f"{mean:.2g} grey levels apart on average"

    return agree


def over_images(
    options: Options, write: Callable[[int, np.ndarray], object], like: torch.Tensor
) -> Callable[[], np.ndarray]:
    """Shares the calls ``write(b, result[b])`` among the threads."""
    result, pool = np.zeros_like(as_numpy(like)), ThreadPoolExecutor(options.threads)
    remaining: Iterator[int]

    def work(_: int) -> None:
        for b in remaining:
            write(b, result[b])

    def run() -> np.ndarray:
        nonlocal remaining
        remaining = iter(range(len(result)))
        list(pool.map(work, range(options.threads)))
        return result

    return run


def opencv(
    options: Options, write: Callable[[int, np.ndarray], object], like: torch.Tensor, agree: Agree
) -> dict[str, Peer]:
    """OpenCV threaded both ways, since which is faster depends on the op."""
    if options.device != "cpu":
        return {}
    result, shared_out = np.zeros_like(as_numpy(like)), over_images(options, write, like)

    def in_turn() -> np.ndarray:
        if cv2.getNumThreads() != options.threads:
            cv2.setNumThreads(options.threads)
        for b in range(len(result)):
            write(b, result[b])
        return result

    def side_by_side() -> np.ndarray:
        if cv2.getNumThreads() != 1:
            cv2.setNumThreads(1)
        return shared_out()

    peers = {"OpenCV": Peer(in_turn, agree)}
    if len(result) > 1 and options.threads > 1:
        peers["OpenCV, an image a thread"] = Peer(side_by_side, agree)
    return peers


def opencv_normalise(pixels: np.ndarray, out: np.ndarray) -> None:
    """uint8 (h, w, 3) to float32 (3, h, w), with one pass for each plane."""
    for plane, target, mean, std in zip(cv2.split(pixels), out, MEAN, STD):
        cv2.addWeighted(plane, 1 / float(std), plane, 0, float(-mean / std), target, cv2.CV_32F)
