"""IdentitySampler's seeded orders and stored states, as version 0.1.0 wrote them."""

import itertools
import json
from pathlib import Path

import pytest

from pyrobust.datasets import IdentitySampler

STORED = json.loads(Path(__file__).with_name("identity_sampler.json").read_text())
every_case = pytest.mark.parametrize("case", STORED["cases"], ids=lambda case: str(case["options"]))


@every_case
def test_seeded_orders_are_kept(case):
    sampler = IdentitySampler(STORED["labels"], **case["options"])
    assert [list(sampler) for _ in case["epochs"]] == case["epochs"]


@every_case
def test_a_stored_state_continues_its_epoch(case):
    sampler = IdentitySampler(STORED["labels"], **case["options"] | {"seed": 99})
    sampler.load_state_dict(case["state"])
    assert list(sampler) == case["epochs"][1][case["state"]["position"] :]
    assert list(sampler) == case["epochs"][2]


@every_case
def test_the_same_state_is_written(case):
    sampler = IdentitySampler(STORED["labels"], **case["options"])
    sampler.set_epoch(1)
    list(itertools.islice(sampler, case["state"]["position"]))
    assert sampler.state_dict() == case["state"]
