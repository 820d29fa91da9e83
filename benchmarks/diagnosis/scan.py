"""One pass over healthy data, with its survey, against an epoch of the loaders."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import torch

import pyrobust
from benchmarks.diagnosis.subjects import Cheap, Photos
from benchmarks.harness import OURS, Figure, Options, Row
from pyrobust.diagnosis._session import Session
from pyrobust.diagnosis._settings import Settings
from pyrobust.diagnosis._subject.subject import subject_of

_ROUNDS = 3


def _scan(loader: Any) -> int:
    settings = Settings(["benchmark"], passes=1)
    session = Session(settings)
    case = session.examine(subject_of(loader, settings))
    session.console.close()
    assert not case.findings
    return case.survey.samples


def _epoch(loader: Any) -> int:
    return sum(len(indices) for _, indices in loader)


def _row(work: str, dataset: Any, options: Options) -> Row:
    arguments = {"batch_size": 32, "shuffle": True, "num_workers": options.threads}
    contestants = {
        OURS: lambda: _scan(pyrobust.DataLoader(dataset, **arguments)),
        "an epoch of pyrobust.DataLoader": lambda: _epoch(
            pyrobust.DataLoader(dataset, **arguments)
        ),
        "an epoch of PyTorch": lambda: _epoch(torch.utils.data.DataLoader(dataset, **arguments)),
    }
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(_ROUNDS):
        for name, run in contestants.items():
            started = time.perf_counter()
            assert run() == len(dataset)
            rates[name].append(len(dataset) / (time.perf_counter() - started))
    figures = {name: Figure.of(values) for name, values in rates.items()}
    agreement = {name: "the same number of samples" for name in rates if name != OURS}
    return Row(work, figures, "samples/s", agreement, target=1)


def rows(options: Options) -> Iterator[Row]:
    yield _row("bisect_sample scans 320 photos", Photos(options.data / "photos", 320), options)
    yield _row("bisect_sample scans 50,000 cheap samples", Cheap(50_000), options)
