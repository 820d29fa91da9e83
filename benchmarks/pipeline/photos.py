"""JPEG photos of 640x360 to 1280x1920 to normalised float32 batches of 32 x 3 x 224 x 224.

Every photo is decoded each time. TurboLoader reads only tar files, so it gets one, and it always
decodes at a reduced size. pyrobust always antialiases; TurboLoader races with and without.

All use libjpeg-turbo, which must read every Huffman code at any size. That bounds the speed-up,
so its share of the time is printed.
"""

from __future__ import annotations

import itertools
import tarfile
import tempfile
import time
import timeit
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import simplejpeg
import torch
from PIL import Image

import pyrobust
from benchmarks.harness import OURS, Options, Row, optional
from benchmarks.pipeline.race import Batch, Files, Pipeline, endless, race, spdl_modes
from benchmarks.pipeline.reid_peers import MEAN, STD
from pyrobust import image, io

BATCH, SIZE = 32, (224, 224)
COPIES = 64  # of each photo in the tar file, so that TurboLoader's epoch seldom ends in a turn


def our_sample(path: Path, min_size: tuple[int, int] | None) -> Batch:
    return {"image": image.preprocess(io.read_image(path, min_size), SIZE, mean=MEAN, std=STD)}


def pillow_sample(path: Path) -> Batch:
    photo = Image.open(path)
    photo.draft("RGB", SIZE)  # Pillow's own way to decode at a reduced size
    pixels = np.asarray(photo.resize(SIZE, Image.Resampling.BILINEAR))
    planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    planes -= MEAN[:, None, None]
    planes /= STD[:, None, None]
    return {"image": planes}


def turboloader(archive: Path, antialias: bool, _: bool) -> Iterator[Batch]:
    """Its fused path, on its own pool of threads. `pin_memory` makes it reuse its buffers."""
    import turboloader

    loader = turboloader.DataLoader(
        str(archive),
        batch_size=BATCH,
        image_size=SIZE,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        antialias=antialias,
        pin_memory=True,
    )
    for images, _ in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield {"image": images}


def agree(ours: Batch, theirs: Batch) -> str:
    """Without antialiasing a peer's fine detail differs, so blocks of 8x8 must agree too."""
    assert ours["image"].shape == theirs["image"].shape and theirs["image"].dtype == np.float32
    apart = (ours["image"] - theirs["image"]) * STD[:, None, None]
    levels = np.abs(apart).mean()
    blocks = np.abs(apart.reshape(BATCH, -1, 8, SIZE[1] // 8, 8).mean(axis=(2, 4))).mean(
        axis=(1, 2)
    )
    assert levels < 4 and blocks.max() < 3, f"images differ by {levels}, blocks by {blocks.max()}"
    return f"within {levels:.2f} of 255 on average"


def pipelines(paths: list[Path], archive: Path, threads: int) -> dict[str, Pipeline]:
    batches = partial(endless, len(paths), BATCH)

    def loader(kind: type, load: Callable[[Path], Batch], _: bool) -> Iterable[Batch]:
        files = Files(lambda index: load(paths[index]))
        return kind(files, batch_sampler=batches(), num_workers=threads)

    def spdl_batch(keys: list[int], _: bool) -> Batch:
        return torch.utils.data.default_collate([pillow_sample(paths[key]) for key in keys])

    def ours(min_size: tuple[int, int] | None) -> Pipeline:
        return partial(loader, pyrobust.DataLoader, partial(our_sample, min_size=min_size))

    found: dict[str, Pipeline] = {
        f"{OURS} with min_size=": ours(SIZE),
        f"{OURS} decoded in full": ours(None),
        "torch + Pillow": partial(loader, torch.utils.data.DataLoader, pillow_sample),
    }
    if optional("turboloader"):
        with tarfile.open(archive, "w", dereference=True) as tar:
            for number, path in enumerate(paths * COPIES):
                tar.add(path, f"{number:06d}.jpg")
        found["TurboLoader"] = partial(turboloader, archive, False)
        found["TurboLoader, antialiased"] = partial(turboloader, archive, True)
    if optional("spdl.pipeline"):
        found |= spdl_modes("Pillow", spdl_batch, batches, threads)
    return found


def huffman_share(paths: list[Path]) -> float:
    """Of a sample's time. Grey at 1/8 leaves libjpeg-turbo little to do but read the codes."""
    threads, codes, whole = torch.get_num_threads(), 0.0, 0.0
    torch.set_num_threads(1)
    for path in paths:
        smallest = partial(simplejpeg.decode_jpeg, path.read_bytes(), "gray", min_height=1)
        codes += min(timeit.repeat(smallest, timer=time.thread_time, number=1))
        whole += min(
            timeit.repeat(partial(our_sample, path, SIZE), timer=time.thread_time, number=1)
        )
    torch.set_num_threads(threads)
    return codes / whole


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    paths = sorted((options.data / "photos").glob("*.jpg"))
    with tempfile.TemporaryDirectory() as folder:
        found = pipelines(paths, Path(folder, "photos.tar"), options.threads)
        yield from race("JPEG photos to batches at 224", options, found, agree, 2)
    print(f"  (Huffman decoding alone is {huffman_share(paths):.0%} of a sample with min_size=)")
