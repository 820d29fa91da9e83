"""FastReID's training chain with other libraries. Each takes the files' paths."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.pipeline.race import Batch, with_dali

BATCH, HEIGHT, WIDTH, PADDING = 64, 256, 128, 10
MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


def torchvision_chain(augment: bool, on_tensors: bool) -> Callable[[str], torch.Tensor]:
    """On Pillow images as FastReID has it, or on uint8 tensors as torchvision's docs advise."""
    from torchvision.io import ImageReadMode, decode_image
    from torchvision.transforms import InterpolationMode, v2

    steps = [v2.Resize((HEIGHT, WIDTH), InterpolationMode.BICUBIC)]
    if augment:
        steps += [v2.RandomHorizontalFlip(), v2.RandomCrop((HEIGHT, WIDTH), PADDING)]
    steps += [] if on_tensors else [v2.PILToTensor()]
    steps += [v2.ToDtype(torch.float32), v2.Normalize(MEAN.tolist(), STD.tolist(), inplace=True)]
    chain = v2.Compose(steps + [v2.RandomErasing(inplace=True)] * augment)
    if on_tensors:
        return lambda path: chain(decode_image(path, ImageReadMode.RGB))
    return lambda path: chain(Image.open(path).convert("RGB"))


def _erase(planes: np.ndarray) -> None:
    if random.random() < 0.5:
        area, aspect = random.uniform(0.02, 0.33) * HEIGHT * WIDTH, 3.3 ** random.uniform(-1, 1)
        h, w = min(int(math.sqrt(area * aspect)), HEIGHT), min(int(math.sqrt(area / aspect)), WIDTH)
        y, x = random.randint(0, HEIGHT - h), random.randint(0, WIDTH - w)
        planes[:, y : y + h, x : x + w] = 0


def opencv_image(path: str, augment: bool, out: np.ndarray | None = None) -> np.ndarray:
    cv2.setNumThreads(0)
    pixels = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    if augment and random.random() < 0.5:
        pixels = cv2.flip(pixels, 1)
    pixels = cv2.resize(pixels, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    if augment:
        x, y = (random.randint(0, 2 * PADDING) for _ in "xy")
        pixels = cv2.copyMakeBorder(pixels, *[PADDING] * 4, cv2.BORDER_CONSTANT)
        pixels = pixels[y : y + HEIGHT, x : x + WIDTH]
    out = np.empty((3, HEIGHT, WIDTH), np.float32) if out is None else out
    for plane, target, mean, std in zip(cv2.split(pixels), out, MEAN, STD):
        cv2.addWeighted(plane, 1 / float(std), plane, 0, -float(mean / std), target, cv2.CV_32F)
    if augment:
        _erase(out)
    return out


def opencv_batch(paths: list[str], augment: bool) -> Batch:
    images = np.empty((len(paths), 3, HEIGHT, WIDTH), np.float32)
    for path, out in zip(paths, images):
        opencv_image(path, augment, out)
    return {"image": torch.from_numpy(images)}


def ffmpeg_batch(paths: list[str], augment: bool) -> Batch:
    """As SPDL's docs advise: FFmpeg's filters, and no tensor until the batch is whole."""
    import spdl.io

    def filters() -> str:
        steps = [f"scale={WIDTH}:{HEIGHT}:flags=bicubic", "format=rgb24"]
        if augment:
            x, y = (random.randint(0, 2 * PADDING) for _ in "xy")
            steps += ["hflip"] * (random.random() < 0.5)
            steps += [f"pad=iw+{2 * PADDING}:ih+{2 * PADDING}:{PADDING}:{PADDING}"]
            steps += [f"crop={WIDTH}:{HEIGHT}:{x}:{y}"]
        return ",".join(steps)

    frames = [spdl.io.decode_packets(spdl.io.demux_image(p), filter_desc=filters()) for p in paths]
    pixels = spdl.io.to_numpy(spdl.io.convert_frames(frames)).transpose(0, 3, 1, 2)
    images = pixels.astype(np.float32, order="C")
    images -= MEAN[:, None, None]
    images /= STD[:, None, None]
    for planes in images if augment else []:
        _erase(planes)
    return {"image": torch.from_numpy(images)}


def dali(paths: list[str], threads: int, augment: bool) -> Iterator[Batch]:
    from nvidia.dali import fn, math, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=None)
    def chain():
        files, _ = fn.readers.file(files=paths)
        images = fn.decoders.image(files, device="cpu")
        images = fn.resize(images, size=[HEIGHT, WIDTH], interp_type=types.INTERP_CUBIC)
        if augment:
            shift = fn.random.uniform(range=[-PADDING, PADDING], shape=2, dtype=types.INT32)
            window = {"start": shift, "shape": [HEIGHT, WIDTH], "axis_names": "HW"}
            images = fn.slice(images, **window, out_of_bounds_policy="pad")
            area = fn.random.uniform(range=[0.02, 0.33]) * fn.random.coin_flip() * HEIGHT * WIDTH
            aspect = 3.3 ** fn.random.uniform(range=[-1, 1])
            box = math.sqrt(fn.stack(area * aspect, area / aspect))
            corner = fn.random.uniform(range=[0, 1], shape=2) * (
                types.Constant(np.float32([HEIGHT, WIDTH])) - box
            )
            images = fn.erase(
                images, anchor=corner, shape=box, axis_names="HW", fill_value=MEAN.tolist()
            )
        mirror = fn.random.coin_flip() if augment else 0
        return fn.crop_mirror_normalize(images, mirror=mirror, mean=MEAN.tolist(), std=STD.tolist())

    return with_dali(chain(), ["image"])
