"""``packed`` against a list."""

import copy
import pickle
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

import pyrobust
from tests.caching.tools import memory_files
from tests.loader.tools import Map, assert_same, flat

ITEMS = st.recursive(
    st.none() | st.integers() | st.text(), lambda inner: st.lists(inner), max_leaves=4
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(ITEMS), st.lists(st.slices(8), max_size=2))
def test_it_reads_as_a_list_does(items, slices):
    ours = pyrobust.packed(iter(items))
    for part in slices:
        ours, items = ours[part], items[part]
    assert isinstance(ours, Sequence) and bool(ours) == bool(items)
    assert list(ours) == items and list(reversed(ours)) == items[::-1]
    assert [ours[n] for n in range(-len(items), len(items))] == items * 2
    assert ours == items == pickle.loads(pickle.dumps(ours)) == copy.deepcopy(ours) == ours
    assert ours + items == items * 2 == items + ours and ours != [*items, 0]
    assert all(ours.index(item) == items.index(item) and item in ours for item in items)
    for index in (len(items), -len(items) - 1, 1 << 70):
        with pytest.raises(IndexError, match=f"{index} is out of range for {len(items)} items"):
            ours[index]


def test_numpy_and_torch_indices():
    letters = pyrobust.packed(iter("abcdef"))
    assert letters[np.uint8(1)] + letters[torch.tensor(-1)] + letters[np.array(2)] == "bfc"
    assert letters[np.array([4, -1, 0])][1:] == ["f", "a"] == letters[::-1][[0, 5]]
    assert letters[torch.arange(6) > 3] == ("e", "f") and letters[[]] == []
    assert pickle.loads(pickle.dumps(letters[[3, 3]])) == ["d", "d"]
    for index in (1.0, "a", None, np.ones(2), (0, 1)):
        with pytest.raises(TypeError, match="integers"):
            letters[index]
    with pytest.raises(IndexError):
        letters[[6]]


def test_arrays_come_back_as_copies_and_compare():
    table = torch.arange(3e5).reshape(-1, 3)
    items = [{"box": table[n], "mask": np.eye(2 + n).T, "big": bytes(n << 18)} for n in range(5)]
    ours = pyrobust.packed(items)
    assert ours.nbytes < (10 << 18) + 5000  # not the whole table for each view
    ours[1]["box"].zero_(), ours[1]["mask"].fill(7)
    assert_same(list(pickle.loads(pickle.dumps(ours))), items)
    assert ours == items == pyrobust.packed(items) and ours != items[::-1]
    assert pyrobust.packed([1, {"a": 1, "b": 2}]) == pyrobust.packed([1.0, {"b": 2, "a": 1}])


def test_a_generator_may_reuse_its_item():
    def rows(row):
        for row["n"] in range(3):
            yield row

    assert pyrobust.packed(rows({})) == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_writes_and_bad_input_are_refused():
    ours = pyrobust.packed([1, 2])
    for write in ("ours[0] = 3", "del ours[:1]", "ours.append(3)", "ours.sort()"):
        with pytest.raises((TypeError, AttributeError), match="read-only"):
            exec(write, {"ours": ours})
    with pytest.raises(TypeError, match=r'items\[1\]\["lock"\] \(a lock\) cannot be pickled'):
        pyrobust.packed([{}, {"lock": threading.Lock()}])
    with pytest.raises(TypeError, match="needs an iterable, got a int"):
        pyrobust.packed(3)
    for keyed in ({7: {}}, "annotations.json", SimpleNamespace(columns=["file"])):
        with pytest.raises(TypeError, match="would give only its keys"):
            pyrobust.packed(keyed)


def test_its_memory_goes_with_its_last_view():
    others = memory_files("packed").keys()
    last = pyrobust.packed([bytes(1 << 20), "end"])[1:]
    assert len(memory_files("packed").keys() - others) == 1 and last == ["end"]
    del last
    assert not memory_files("packed").keys() - others


def growth_by_reading(self, _):
    def private():
        text = Path("/proc/self/smaps_rollup").read_text()
        return sum(map(int, re.findall(r"Private_\w+:\s+(\d+)", text))) << 10

    before = private()
    assert sum(len(row["file"]) for row in self.rows) == 200 * len(self.rows)
    return private() - before


def test_a_worker_does_not_copy_it():
    def growth(rows, loader, context):
        dataset = Map(1, growth_by_reading, rows=rows)
        return flat(loader(dataset, num_workers=1, multiprocessing_context=context))[0]

    rows = [{"file": f"{n:0200}"} for n in range(100_000)]
    assert growth(rows, data.DataLoader, "fork") > 20e6
    rows = pyrobust.packed(rows)
    assert growth(rows, data.DataLoader, "fork") < 3e6
    assert growth(rows, pyrobust.DataLoader, "forkserver") < 3e6
