"""Times whole pipelines, from files to batches in the training process."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch

from benchmarks.harness import OURS, Figure, Options, Row, as_numpy

Batch = dict[str, Any]
# Gives endless batches. With False, in the dataset's order and with no random change to an image.
Pipeline = Callable[[bool], Iterable[Batch]]

_WARM_UP_BATCHES = 6
_LEAST_BATCHES = 12  # in a turn: well over those that a pipeline keeps ready
_ROUNDS = 3
_pipelines: dict[str, Pipeline] = {}  # forked children find them here, unpickled
_tasks: list[Callable[[list[int]], Batch]] = []  # and SPDL's processes their work


class Files:
    """A dataset for torch's loader."""

    def __init__(self, load: Callable[[int], Batch]) -> None:
        self.load = load

    def __getitem__(self, index: int) -> Batch:
        return self.load(index)


def endless(length: int, batch_size: int) -> Iterator[list[int]]:
    indices = itertools.cycle(range(length))
    while True:
        yield list(itertools.islice(indices, batch_size))


def with_spdl(
    make_batch: Callable[[list[int]], Batch], batches: Any, workers: int, in_processes: bool
) -> Iterator[Batch]:
    """A task is a whole batch, which keeps SPDL's scheduling cost lowest.

    From its processes, tensors come back through shared memory.
    """
    from spdl.pipeline import PipelineBuilder

    with contextlib.ExitStack() as stack:
        pool = None
        if in_processes:
            _tasks[:], make_batch = [make_batch], _run_task
            pool = stack.enter_context(_forked(workers, torch.set_num_threads, 1))
            pool.submit(int).result()  # forks them before SPDL has threads
        stages = PipelineBuilder().add_source(batches)
        stages = stages.pipe(
            make_batch,
            concurrency=2 * workers if pool else workers,
            executor=pool,
            output_order="input",
        )
        pipeline = stages.add_sink(3).build(num_threads=workers)
        with pipeline.auto_stop():
            yield from pipeline.get_iterator(timeout=60)


def spdl_modes(
    libraries: str, make_batch: Callable[[list[int], bool], Batch], batches: Any, workers: int
) -> dict[str, Pipeline]:
    def run(in_processes: bool, augment: bool) -> Iterator[Batch]:
        return with_spdl(lambda keys: make_batch(keys, augment), batches(), workers, in_processes)

    return {
        f"SPDL threads + {libraries}": partial(run, False),
        f"SPDL processes + {libraries}": partial(run, True),
    }


def _run_task(keys: list[int]) -> Batch:
    return _tasks[0](keys)


def _forked(count: int, prepare: Callable[..., None], *arguments: Any) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), prepare, arguments)


def with_dali(pipeline: Any, keys: list[str]) -> Iterator[Batch]:
    """Its outputs as they lie: DALIGenericIterator would add a copy."""
    pipeline.build()
    while True:
        outputs = [torch.from_dlpack(output.as_tensor()) for output in pipeline.run()]
        yield dict(zip(keys, outputs))


def has_ffmpeg() -> bool:
    import spdl.io.utils

    try:
        spdl.io.utils.get_ffmpeg_versions()
    except RuntimeError:
        print("  (SPDL finds no FFmpeg libraries, so its own decoder is left out)")
        return False
    return True


def _first_batch(name: str) -> Batch:
    batch = next(iter(_pipelines[name](False)))
    return {key: as_numpy(value).copy() for key, value in batch.items()}


def _rate(name: str, seconds: float) -> float:
    batches = iter(_pipelines[name](True))
    for _ in range(_WARM_UP_BATCHES):
        next(batches)
    start, sizes = time.perf_counter(), []
    while (elapsed := time.perf_counter() - start) < seconds or len(sizes) < _LEAST_BATCHES:
        # In pairs, since two workers tend to finish together.
        sizes += [len(next(batches)["image"]), len(next(batches)["image"])]
    return sum(sizes) / elapsed


def _in_child(options: Options, function: Callable[..., Any], *arguments: Any) -> Any:
    """On the same cores for all, and so that no threads, workers or heap outlive their turn."""
    cores = sorted(os.sched_getaffinity(0))[: options.threads]
    with _forked(1, os.sched_setaffinity, 0, cores) as pool:
        return pool.submit(function, *arguments).result()


def race(
    work: str,
    options: Options,
    pipelines: dict[str, Pipeline],
    agree: Callable[[Batch, Batch], str],
    target: float,
    baselines: list[str] | None = None,
) -> Iterator[Row]:
    """A row against all peers for each pipeline whose name starts with ours.

    `target` is for the first, over the fastest of `baselines`, which by default are all peers.
    """
    _pipelines.update(pipelines)
    ours = [name for name in pipelines if name.startswith(OURS)]
    peers = [name for name in pipelines if name not in ours]
    first = {name: _in_child(options, _first_batch, name) for name in pipelines}
    agreement = {own: {name: agree(first[own], first[name]) for name in peers} for own in ours}
    rates: dict[str, list[float]] = {name: [] for name in pipelines}
    for _, name in itertools.product(range(_ROUNDS), pipelines):
        rates[name].append(_in_child(options, _rate, name, options.seconds))
    figures = {name: Figure.of(rates[name]) for name in peers}
    baseline = max(baselines, key=lambda name: figures[name].median) if baselines else None
    for own in ours:
        label = work if own == OURS else f"{work},{own.removeprefix(OURS)}"
        row = Row(label, figures | {OURS: Figure.of(rates[own])}, "samples/s", agreement[own])
        if own == ours[0]:
            row.target, row.baseline = target, baseline
        yield row
