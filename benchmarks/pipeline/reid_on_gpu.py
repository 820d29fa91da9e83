"""JPEG files of 128x64 to augmented float32 batches on a GPU, through ``device=``."""

from __future__ import annotations

import itertools
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import pyrobust
from benchmarks.harness import OURS, ROUNDS, Figure, Options, Row, as_numpy, optional, verdict
from benchmarks.image.gpu_peers import reid_chain
from benchmarks.pipeline import reid_peers as peers
from benchmarks.pipeline.race import Batch, Files, Pipeline, endless
from benchmarks.pipeline.reid import agree, write_crops
from benchmarks.table import FAILED
from pyrobust import datasets, image


def _batched_chain(device: str, augment: bool) -> Callable[[torch.Tensor], torch.Tensor]:
    """It borrows pyrobust's draws."""
    transform = image.ReIDTransform(train=augment)
    mean, std = (
        torch.from_numpy(each).to(device)[:, None, None] for each in (peers.MEAN, peers.STD)
    )
    compiled = torch.compile(reid_chain, dynamic=False)

    def chain(crops: torch.Tensor) -> torch.Tensor:
        drawn = np.zeros((len(crops), 7))
        if augment:
            drawn = np.column_stack(list(transform.draw(len(crops)).values()))
        drawn = torch.from_numpy(drawn).long().pin_memory().to(device, non_blocking=True)
        return compiled(crops, drawn[:, 0], drawn[:, 1:3], drawn[:, 3:], mean, std)

    return chain


def _pipelines(root: Path, options: Options) -> dict[str, Pipeline]:
    dataset, device = datasets.Market1501(root), options.device
    paths = [dataset.source_of(index) for index in range(len(dataset))]
    batches = partial(endless, len(paths), options.sized(peers.BATCH, 2))

    def ours(augment: bool) -> Iterable[Batch]:
        transform = image.ReIDTransform(train=augment)
        return pyrobust.DataLoader(
            dataset,
            batch_sampler=batches(),
            num_workers=options.threads,
            device=device,
            batch_transform=lambda batch: batch | {"image": transform(batch["image"])},
        )

    def loaded(load: Callable[[str], object], **how: object) -> Iterable[torch.Tensor]:
        files = Files(lambda index: load(paths[index]))
        return torch.utils.data.DataLoader(
            files, batch_sampler=batches(), num_workers=options.threads, **how
        )

    def copied(load: Callable[[str], object]) -> Iterator[torch.Tensor]:
        return (each.to(device, non_blocking=True) for each in loaded(load, pin_memory=True))

    def in_workers(load: Callable[[str], object]) -> Iterator[Batch]:
        return ({"image": each} for each in copied(load))

    def on_device(crops: Iterable[torch.Tensor], augment: bool) -> Iterator[Batch]:
        return ({"image": each} for each in map(_batched_chain(device, augment), crops))

    found: dict[str, Pipeline] = {
        OURS: ours,
        "torch + OpenCV": lambda on: in_workers(partial(peers.opencv_image, augment=on)),
    }
    if io := optional("torchvision.io"):

        def with_nvjpeg() -> Iterator[torch.Tensor]:
            # As NumPy arrays, which travel in one message, where each tensor would take a file.
            for files in loaded(partial(np.fromfile, dtype=np.uint8), collate_fn=list):
                yield torch.stack(io.decode_jpeg([*map(torch.from_numpy, files)], device=device))

        found |= {
            "torch + torchvision": lambda on: in_workers(peers.torchvision_chain(on, True)),
            "torch, compiled on the GPU": lambda on: on_device(copied(io.decode_image), on),
            "nvJPEG, compiled on the GPU": lambda on: on_device(with_nvjpeg(), on),
        }
    return found


def _rate(pipeline: Pipeline, options: Options) -> float:
    batches = iter(pipeline(True))
    for _ in itertools.islice(batches, options.sized(4 * options.threads, 0)):
        pass  # the first are compiled, and the workers have got ahead
    torch.cuda.synchronize()
    start, samples = time.perf_counter(), 0
    while not samples or time.perf_counter() - start < options.sized(2 * options.seconds, 0):
        samples += len(next(batches)["image"])
    torch.cuda.synchronize()
    return samples / (time.perf_counter() - start)


def rows(options: Options) -> Iterator[Row]:
    if options.device == "cpu":
        return

    def first_batch(name: str) -> Batch:
        return {"image": as_numpy(next(iter(found[name](False)))["image"])}

    with tempfile.TemporaryDirectory() as folder:
        write_crops(options.data / "photos", Path(folder), options.sized(1024, 4))
        found = _pipelines(Path(folder), options)
        ours = first_batch(OURS)
        agreement = {
            name: verdict(lambda name=name: agree(ours, first_batch(name)), options)
            for name in found
            if name != OURS
        }
        rates = {name: [] for name in found if not agreement.get(name, "").startswith(FAILED)}
        for _, name in itertools.product(range(ROUNDS), rates):
            rates[name].append(_rate(found[name], options))
    figures = {name: Figure.of(values) for name, values in rates.items()}
    yield Row("JPEG files to re-ID batches on the GPU", figures, "samples/s", agreement, 1)
