"""A scan batches and seeds as training does, and ``--index`` reaches a scan's verdict."""

import os
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

import pyrobust
from pyrobust.diagnosis._scan import schedule
from tests.diagnosis.test_circumstances import poisoned
from tests.diagnosis.tools import dataset, indices


class Ten(IterableDataset):
    def __iter__(self):
        return iter(range(10))


@pytest.mark.parametrize("drop_last, verdict", [(True, "clean"), (False, "batch")])
def test_a_stream_drops_its_last_batch_as_in_training(diagnose, drop_last, verdict):
    def square(items):
        return torch.tensor(items).reshape(2, 2)

    assert (
        diagnose(DataLoader(Ten(), 4, drop_last=drop_last, collate_fn=square))["verdict"] == verdict
    )


@pytest.mark.parametrize("rank", [0, 1])
def test_a_scan_draws_what_training_does(diagnose, monkeypatch, tmp_path, rank):
    def transform(batch):
        with open(tmp_path / "draws", "a") as file:
            print(batch.tolist(), random.random(), file=file)

    def loader():
        data = dataset(12, lambda index: index + random.random())
        return pyrobust.DataLoader(data, 4, True, num_workers=2, seed=7, batch_transform=transform)

    monkeypatch.setenv("RANK", str(rank)), monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    list(loader())
    assert diagnose(loader(), passes=1)["verdict"] == "clean"
    lines = (tmp_path / "draws").read_text().splitlines()
    assert len(lines) == 6 and sorted(lines[:3]) == sorted(lines[3:])


def test_a_seeded_batch_transform_fails_again_in_its_replay(diagnose):
    def transform(batch):
        assert random.random() > 0.2

    loader = pyrobust.DataLoader(dataset(64, int), 4, seed=0, batch_transform=transform)
    assert diagnose(loader, passes=1)["verdict"] != "flaky"


def odd_shape(length):
    data = dataset(length, lambda i: np.zeros(3 if i == 21 else 2))
    return DataLoader(data, 4, num_workers=1)


def on_second_worker():
    data = dataset(32, lambda i: i == 21 and get_worker_info() and get_worker_info().id and 1 / 0)
    return DataLoader(data, 4, num_workers=2, collate_fn=list)


def whole_batch():
    return DataLoader(
        dataset(32, int),
        4,
        collate_fn=lambda s: os.abort() if {21, 22} <= {*s} else default_collate(s),
    )


@pytest.mark.parametrize(
    "make, verdict",
    [
        (lambda: odd_shape(32), "batch"),
        (whole_batch, "batch"),
        (on_second_worker, "environment"),
        (lambda: DataLoader(poisoned(32, [2], 21), 4), "sequence"),
        (lambda: DataLoader(dataset(32, int), 4, collate_fn=lambda s: s.size), "every_sample"),
        (lambda: dataset(32, lambda i: 1 / 0), "every_sample"),
    ],
)
def test_index_reaches_the_verdict_of_a_scan(diagnose, make, verdict):
    assert diagnose(make(), passes=1)["verdict"] == verdict
    assert diagnose(make(), index=[21], passes=1)["verdict"] == verdict


def test_in_a_large_dataset_index_loads_only_what_comes_just_before(diagnose, monkeypatch):
    monkeypatch.setattr(schedule, "_MOST_AROUND", 40)
    report = diagnose(odd_shape(4000), index=[21])
    assert (report["verdict"], indices(report)) == ("batch", [21])
    report = diagnose(odd_shape(4000), index=[3000])
    assert report["verdict"] == "clean" and report["scans"][0]["loads"] < 200
    assert "Not reached: what samples long before it" in report["text"].splitlines()[-1]


def test_the_mate_of_an_odd_sample_is_not_blamed(diagnose):
    assert indices(diagnose(odd_shape(32), index=[20], passes=1)) in ([], [21])


@pytest.mark.parametrize("spoilt", [[5], [5, 6, 7, 8, 9, 10]])
def test_nan_stands_in_the_verdict_line_and_fails_only_under_strict(diagnose, spoilt):
    data = dataset(32, lambda i: np.array([1, np.nan if i in spoilt else 2.0]))
    report = diagnose(data, passes=1, workers=1)
    (warning,) = report["warnings"]
    assert (report["verdict"], report["code"]) == ("clean", 0)
    assert (warning["kind"], warning["indices"]) == ("outlier", spoilt)
    assert "1 warning: sample" in report["text"].splitlines()[-1]
    assert "NaN" in report["text"].splitlines()[-1]
    strict = diagnose(data, passes=1, strict=True)
    assert (strict["verdict"], strict["code"]) == ("clean", 1)
    assert diagnose(dataset(32, int), passes=1, strict=True)["code"] == 0
