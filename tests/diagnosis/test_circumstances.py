"""The verdicts that do not blame one sample: sequence, batch, flaky and environment."""

import math
import os
import random
import resource
import threading
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, default_collate, get_worker_info

import pyrobust
from pyrobust.diagnosis._verdicts import environment
from pyrobust.diagnosis._verdicts.minimise import Minimiser
from tests.diagnosis.tools import dataset, indices


def poisoned(length, poisons, victim, fault=os.abort):
    seen = set()

    def load(index):
        seen.add(index)
        if index == victim and seen.issuperset(poisons):
            fault()
        return index

    return dataset(length, load)


@given(st.integers(1, 3000), st.data())
def test_the_minimal_set_takes_a_logarithmic_number_of_replays(length, data):
    needed = data.draw(st.sets(st.integers(0, length - 1), min_size=1, max_size=4))
    least = Minimiser(range(length), needed.issubset)
    assert least.items == sorted(needed) and least.is_minimal
    assert least.replays <= (len(needed) + 2) * (math.log2(length) + 2)


def test_the_minimal_set_where_only_the_last_load_matters():
    assert Minimiser(range(1000), lambda items: items[-1] % 7 == 5).items[0] % 7 == 5


def test_two_samples_among_ten_thousand(diagnose, foreign):
    data = poisoned(10_000, [1234], 7777, foreign.double_free)
    report = diagnose(data, workers=1)
    assert (report["verdict"], report["indices"]) == ("sequence", [1234, 7777])
    assert report["replays"] <= 2 * math.log2(10_000) + 3
    assert "--index 1234 --index 7777" in report["failures"][0]["replay"]
    assert diagnose(data, index=[1234, 7777])["indices"] == [1234, 7777]


def test_further_passes_put_each_sample_after_every_other(diagnose):
    report = diagnose(poisoned(16, [14, 9], 2), passes=3)
    assert (report["verdict"], report["indices"]) == ("sequence", [14, 9, 2])


def test_each_worker_sees_what_it_would_in_training(diagnose):
    apart, together = (DataLoader(poisoned(64, [1], v), 4, num_workers=2) for v in (5, 9))
    assert diagnose(apart, passes=2)["verdict"] == "clean"
    assert diagnose(together)["indices"] == [1, 9]


def test_a_sample_that_spoils_all_later_ones_is_not_a_hundred_bad_samples(diagnose):
    state = {}

    def load(index):
        assert not state
        state.update({"closed": True} if index == 20 else {})

    report = diagnose(dataset(120, load), workers=1)
    assert (report["verdict"], report["indices"], indices(report)) == ("sequence", [20, 21], [21])


def test_something_that_builds_up(diagnose):
    cache = []
    report = diagnose(dataset(40, lambda i: cache.append(i) or 1 // (len(cache) < 6)), workers=1)
    assert report["verdict"] == "sequence" and len(report["indices"]) == 6


@pytest.mark.parametrize("batch_size", [2, 16])
def test_a_batch_names_the_key_and_the_shapes_that_clash(diagnose, batch_size):
    data = dataset(64, lambda i: {"image": np.zeros((3, 8, 6) if i in (20, 51) else (3, 6, 8))})
    report = diagnose(DataLoader(data, batch_size, num_workers=1))
    assert (report["verdict"], indices(report), len(report["indices"])) == ("batch", [20, 51], 2)
    assert 20 in report["indices"]
    for words in ('["image"]', "(3, 8, 6)", "(3, 6, 8)"):
        assert words in report["failures"][0]["message"]
    assert diagnose(data, passes=1)["verdict"] == "clean"


@pytest.mark.parametrize(("length", "verdict"), [(40, "clean"), (42, "batch")])
def test_a_scan_checks_every_batch_against_batch_spec(diagnose, length, verdict):
    whole = pyrobust.spec.Array("4")
    loader = pyrobust.DataLoader(dataset(length, int), 4, num_workers=1, batch_spec=whole)
    assert diagnose(loader)["verdict"] == verdict


def test_a_crash_in_collate_fn(diagnose):
    def crashing_on(*together):
        def collate(samples):
            return os.abort() if set(together) <= set(samples) else default_collate(samples)

        return DataLoader(dataset(40, int), 8, collate_fn=collate)

    report = diagnose(crashing_on(33, 38))
    assert (report["verdict"], report["indices"]) == ("batch", [33, 38])
    report = diagnose(crashing_on(35))
    assert (report["verdict"], indices(report)) == ("sample", [35])
    assert indices(diagnose(crashing_on(35), index=[35])) == [35]


def test_a_collate_fn_that_always_fails_stops_the_scan(diagnose):
    report = diagnose(DataLoader(dataset(10**6, int), 4, collate_fn=lambda samples: samples.size))
    assert report["verdict"] == "every_sample" and report["scans"][0]["loads"] < 1000


def test_a_batch_that_fails_in_getitems(diagnose):
    data = dataset(64, int)
    type(data).__getitems__ = lambda self, keys: [1 // (not {18, 21} <= set(keys)) for _ in keys]
    report = diagnose(data)
    assert (report["verdict"], report["indices"]) == ("batch", [18, 21])


def has_rate(report, chance):
    deviation = math.sqrt(report["loads"] * chance * (1 - chance))
    return abs(report["failed"] - chance * report["loads"]) < 4.5 * deviation


@pytest.mark.parametrize("draw", [np.random.rand, lambda: torch.rand(1).item()])
def test_a_random_draw_gives_a_rate_and_a_seed(diagnose, draw):
    data = dataset(30, lambda i: 1 // (draw() > 0.25 or i != 12))
    report = diagnose(data, passes=100)
    assert (report["verdict"], indices(report)) == ("flaky", [12])
    assert has_rate(report, 0.25)
    assert report["failures"][0]["sample_seed"] == report["seed"]
    assert diagnose(data, index=[12], sample_seed=report["seed"])["seed"] == report["seed"]


def test_a_crash_that_is_too_rare_to_meet_twice_still_has_its_seed(diagnose):
    data = dataset(3000, lambda i: random.random() > 1e-3 or os.abort())
    report = diagnose(data, passes=10)
    assert report["verdict"] == "flaky"
    random.seed(report["seed"])
    assert random.random() <= 1e-3


def test_chance_that_no_seed_controls(diagnose):
    report = diagnose(dataset(30, lambda i: 1 // (i != 12 or os.urandom(1)[0] > 50)), passes=200)
    assert report["verdict"] == "flaky" and "seed" not in report
    assert has_rate(report, 0.2)


def test_only_with_workers(diagnose, tmp_path):
    data = dataset(20, lambda i: get_worker_info() and os.abort())
    report = diagnose(DataLoader(data, 4, num_workers=2, collate_fn=list))
    assert (report["verdict"], report["setting"]) == ("environment", "num_workers=0")
    assert len(list(pyrobust.DataLoader(dataset(20, int), exclude=tmp_path / "report.json"))) == 20
    assert diagnose(DataLoader(data, 4, collate_fn=list), passes=1)["verdict"] == "clean"


def test_only_outside_the_process_that_made_the_dataset(diagnose):
    def make():
        home = os.getpid()
        return dataset(20, lambda i: i != 7 or os.getpid() == home or os.abort())

    report = diagnose(make(), rebuild=make)
    assert (report["verdict"], report["setting"]) == ("environment", "num_workers=0")


def test_a_dataset_that_is_built_differently_again_does_not_clear_the_sample(diagnose):
    data = dataset(20, lambda i: i != 7 or os.abort())
    assert diagnose(data, rebuild=lambda: dataset(20, int))["verdict"] == "sample"


def test_workers_that_share_an_open_file(diagnose, tmp_path):
    (tmp_path / "records").write_bytes(bytes(range(256)))
    with (tmp_path / "records").open("rb", buffering=0) as file:

        def load(index):
            file.seek(index)
            time.sleep(0.003)
            if file.read(1) != bytes([index]):
                raise ValueError("damaged record")

        report = diagnose(
            DataLoader(dataset(96, load), 4, num_workers=2, collate_fn=list), passes=9
        )
    assert report["verdict"] == "environment" and "num_workers=1" in report["setting"]


LOCK = threading.Lock()


class Locking:
    def __len__(self):
        return 10

    def __getitem__(self, index):
        assert not LOCK.locked()


def test_only_under_fork(diagnose):
    with LOCK:
        report = diagnose(Locking())
    assert report["verdict"] == "environment"
    assert report["setting"] == 'multiprocessing_context="spawn"'


def test_only_under_spawn(diagnose):
    report = diagnose(DataLoader(dataset(9, int), num_workers=1, multiprocessing_context="spawn"))
    assert report["verdict"] == "environment" and "cannot be pickled" in report["text"]
    assert report["setting"] == 'multiprocessing_context="fork"'


def test_a_leak_of_descriptors(diagnose):
    def limit(_):
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 200,) * 2)

    data = dataset(2000, lambda i: os.open(os.devnull, os.O_RDONLY))
    report = diagnose(DataLoader(data, 8, num_workers=1, worker_init_fn=limit))
    assert report["verdict"] == "environment" and "ulimit -n" in report["setting"]


def test_a_batch_that_cannot_leave_its_worker(diagnose):
    data = dataset(40, lambda i: {"extra": threading.Lock() if i == 30 else None})
    report = diagnose(DataLoader(data, 4, num_workers=1, collate_fn=list))
    assert report["code"] == 1 and "cannot be pickled" in report["text"]
    assert diagnose(DataLoader(data, 4, collate_fn=list), passes=1)["verdict"] == "clean"


def test_torchs_workers_do_not_fit_in_shared_memory(diagnose, monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("unable to write to file </torch_1_2_0>: No space left on device (28)")

    def limit(_):  # stands in for a small /dev/shm
        torch.UntypedStorage._new_shared = refuse

    monkeypatch.setattr(environment, "free_shared_memory", lambda: 1 << 20)
    data = dataset(16, lambda i: torch.zeros(1 << 18))
    report = diagnose(DataLoader(data, 4, num_workers=1, worker_init_fn=limit), passes=1)
    assert report["verdict"] == "environment" and "--shm-size" in report["setting"]
    assert diagnose(DataLoader(data, 4, num_workers=1), passes=1)["verdict"] == "clean"
