"""JPEG files of 128x64 to augmented float32 batches of 64 x 3 x 256 x 128."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import pyrobust
from benchmarks.harness import OURS, Options, Row, optional
from benchmarks.pipeline import reid_peers as peers
from benchmarks.pipeline.race import Batch, Files, Pipeline, endless, has_ffmpeg, race, spdl_modes
from pyrobust import datasets, image


def write_crops(photos: Path, root: Path, count: int = 1024) -> None:
    """Patches of real photos, about as large on disk as Market-1501's 2 to 3 kB."""
    folder, rng = root / "bounding_box_train", np.random.default_rng(0)
    folder.mkdir()
    sources = [Image.open(path).convert("RGB") for path in sorted(photos.glob("*.jpg"))]
    for number in range(count):
        photo = sources[number % len(sources)]
        x, y = rng.integers([photo.width - 128, photo.height - 256])
        crop = photo.resize((64, 128), box=(x, y, x + 128, y + 256))
        crop.save(folder / f"{number // 16:04d}_c1s1_{number:06d}_00.jpg")


def agree(ours: Batch, theirs: Batch) -> str:
    assert ours["image"].shape == theirs["image"].shape and theirs["image"].dtype == np.float32
    levels = np.abs((ours["image"] - theirs["image"]) * peers.STD[:, None, None]).mean()
    assert levels < 2, f"images differ by {levels} grey levels"
    return f"within {levels:.2f} of 255 on average"


def pipelines(root: Path, threads: int) -> dict[str, Pipeline]:
    dataset = datasets.Market1501(root)
    paths = [dataset.source_of(index) for index in range(len(dataset))]
    batches = partial(endless, len(paths), peers.BATCH)

    def ours(augment: bool) -> Iterable[Batch]:
        transform = image.ReIDTransform(train=augment)
        return pyrobust.DataLoader(
            dataset,
            batch_sampler=batches(),
            num_workers=threads,
            device="cpu",
            batch_transform=lambda batch: batch | {"image": transform(batch["image"])},
        )

    def ours_by_sample(augment: bool) -> Iterable[Batch]:
        dataset.transform = image.ReIDTransform(train=augment)
        return pyrobust.DataLoader(dataset, batch_sampler=batches(), num_workers=threads)

    def torch_loader(load: Callable[[str], Any]) -> Iterable[Batch]:
        files = Files(lambda index: {"image": load(paths[index])})
        return torch.utils.data.DataLoader(files, batch_sampler=batches(), num_workers=threads)

    def spdl(library: str, make: Callable[[list[str], bool], Batch]) -> dict[str, Pipeline]:
        def make_batch(keys: list[int], augment: bool) -> Batch:
            return make([paths[key] for key in keys], augment)

        return spdl_modes(library, make_batch, batches, threads)

    found: dict[str, Pipeline] = {OURS: ours, f"{OURS} one image at a time": ours_by_sample}
    if optional("torchvision"):
        chain = peers.torchvision_chain
        found["torch + torchvision (Pillow)"] = lambda augment: torch_loader(chain(augment, False))
        found["torch + torchvision (tensors)"] = lambda augment: torch_loader(chain(augment, True))
    found["torch + OpenCV"] = lambda on: torch_loader(partial(peers.opencv_image, augment=on))
    if optional("spdl.pipeline"):
        found |= spdl("OpenCV", peers.opencv_batch)
        if has_ffmpeg():
            found |= spdl("FFmpeg", peers.ffmpeg_batch)
    if optional("nvidia.dali"):
        found["DALI"] = partial(peers.dali, paths, threads)
    return found


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    with tempfile.TemporaryDirectory() as folder:
        write_crops(options.data / "photos", Path(folder))
        found = pipelines(Path(folder), options.threads)
        baselines = [name for name in found if "torchvision" in name]
        yield from race(
            "JPEG files to augmented re-ID batches", options, found, agree, 5, baselines
        )
