"""What the first release stored and offered still opens, and gives what it gave."""

import dataclasses
import importlib
import json
import pickle
from pathlib import Path

import pytest
import torch

import pyrobust
from pyrobust.failure import read_failures
from tests.release import loaders

STORED = Path(__file__).with_name("loader")
BATCHES = json.loads((STORED / "batches.json").read_text())

pytestmark = pytest.mark.filterwarnings("error:.*(resume|repeat)")


@pytest.mark.parametrize("name", loaders.PROGRAMS)
def test_a_stored_state_gives_the_batches_that_followed(name):
    make_loader, _, count = loaders.PROGRAMS[name]
    loader = make_loader()
    loader.load_state_dict(torch.load(STORED / f"{name}.pt"))
    assert loaders.take(loader, count) == BATCHES[name]["after"]


@pytest.mark.parametrize("name", loaders.PROGRAMS)
def test_a_program_gives_the_same_draws_and_a_state_with_the_same_keys(name):
    loader, given = loaders.start(name)
    assert given == BATCHES[name]["before"]
    then, now = torch.load(STORED / f"{name}.pt"), loader.state_dict()
    assert then["progress"].keys() <= now["progress"].keys()
    for key in then.keys() - {"progress"}:
        assert now[key] == then[key]
    for key in then["progress"].keys() - {"start"}:
        assert now["progress"][key] == then["progress"][key]


def test_a_stored_log_opens_whole_and_excludes_its_samples():
    records = [json.loads(line) for line in (STORED / "failures.jsonl").read_text().splitlines()]
    failures = read_failures(STORED / "failures.jsonl")
    for record, failure in zip(records, failures):
        assert {key: failure.to_json()[key] for key in record} == record
    names = [field.name for field in dataclasses.fields(pyrobust.Failure)]
    assert ["format", *names[:25]] == list(records[0])
    loader = loaders.make(loaders.Scans(False), exclude=STORED / "failures.jsonl")
    assert set(range(20)).difference(*loader) == {4, 9} and len(failures) == 2


def test_pickles_open():
    loader = pickle.loads((STORED / "loader.pickle").read_bytes())
    assert loader.state_dict()["known_bad"] == [4] and loader.failures[0].index == 4
    assert loader.stats().batches == 16
    loader.load_state_dict(loader.state_dict())
    assert loaders.take(loader, 9) == BATCHES["known_bad"]["after"]
    assert repr(pickle.loads((STORED / "ragged.pickle").read_bytes())) == "ragged('image')"


def test_every_released_call_still_works():
    now = loaders.signatures()
    for name, then in json.loads((STORED / "signatures.json").read_text()).items():
        assert name in now
        if then is None:
            continue
        positional = [each for each in then if each[1] != "KEYWORD_ONLY" and "VAR" not in each[1]]
        assert [each[0] for each in now[name][: len(positional)]] == [p[0] for p in positional], (
            name
        )
        present = {each[0]: each for each in now[name]}
        for parameter, kind, default in then:
            _, new_kind, new_default = present.pop(parameter)
            assert new_kind in (kind, "POSITIONAL_OR_KEYWORD"), (name, parameter)
            assert default in (None, new_default), (name, parameter)
        assert all(default or "VAR" in kind for _, kind, default in present.values()), name


@pytest.mark.parametrize(
    "path",
    [
        "failure:failures_in_report",
        "failure:FORMAT",
        "run:main",
        "demo:main",
        "bisect_sample:main",
        "diagnosis:__doc__",
    ],
)
def test_names_that_are_in_no_all_stay(path):
    module, _, name = path.partition(":")
    assert getattr(importlib.import_module(f"pyrobust.{module}"), name)
