import json
import multiprocessing
from itertools import islice

import numpy as np
import pytest
import torch
from torch import distributed

from pyrobust import DataLoader
from pyrobust.datasets import EvaluationSampler, IdentitySampler

LABELS = np.repeat(np.arange(30), 8)


def loader(sampler, **options):
    return DataLoader(range(len(LABELS)), batch_sampler=sampler, **options)


def take(batches, count):
    return [batch.tolist() for batch in islice(batches, count)]


@pytest.mark.parametrize(("stop", "workers"), [(3, 0), (15, 1), (20, 1)])
def test_an_endless_stream_is_the_epochs_in_a_row_and_resumes(stop, workers):
    epochs = IdentitySampler(LABELS, 4, 4)
    expected = [batch for _ in range(4) for batch in epochs]
    first, second = (
        loader(IdentitySampler(LABELS, 4, 4, endless=True), num_workers=workers) for _ in range(2)
    )
    batches = iter(first)
    seen = take(batches, stop)
    second.load_state_dict(first.state_dict())
    assert seen + take(second, 60 - stop) == expected
    assert first.batch_sampler.batches_per_epoch == 15
    with pytest.raises(TypeError, match="batches_per_epoch"):
        len(first)


def test_dropping_leftovers_gives_the_usual_length():
    counts = np.random.default_rng(0).integers(2, 33, 751)
    labels = np.repeat(np.arange(751), counts)
    sampler = IdentitySampler(labels, drop_leftovers=True)
    usual_images = sum(max(count, 4) - max(count, 4) % 4 for count in counts)
    drawn = np.ravel(list(sampler))
    assert len(drawn) // 64 == len(sampler) == usual_images // 64
    enough = drawn[counts[labels[drawn]] >= 4]
    assert len(set(enough)) == len(enough)
    with pytest.raises(ValueError, match="drop_leftovers"):
        IdentitySampler(labels).load_state_dict(sampler.state_dict())


def test_no_seed_follows_the_runs():
    def epoch(run_seed, loader_seed=None):
        torch.manual_seed(run_seed)
        return take(loader(IdentitySampler(LABELS, 4, 4, seed=None), seed=loader_seed), 15)

    assert epoch(1) == epoch(1) == list(IdentitySampler(LABELS, 4, 4, seed=1)) != epoch(2)
    assert epoch(1, 5) == epoch(2, 5) != epoch(1, 6)
    first, second = (loader(IdentitySampler(LABELS, 4, 4, seed=None), seed=5) for _ in range(2))
    batches = iter(first)
    take(batches, 4)
    second.load_state_dict(first.state_dict())
    assert take(second, 99) + take(second, 99) == take(batches, 99) + take(first, 99)


@pytest.mark.parametrize("sizes", [(2, 3, 1), (1, 4, 2), (4, 4, 1), (3, 1, 5)])
def test_another_world_size_finishes_the_epoch_with_no_repeat(sizes):
    seen, state = [], None
    for world_size, steps in zip(sizes, (3, 2, None)):
        shares = []
        for rank in range(world_size):
            sampler = IdentitySampler(LABELS, 2, 4, rank=rank, world_size=world_size, elastic=True)
            if state:
                sampler.load_state_dict(state)
            shares.append(list(islice(sampler, steps)))
        state = json.loads(json.dumps(sampler.state_dict()))
        seen += np.ravel(shares).tolist()
    assert len(set(seen)) == len(seen) > len(LABELS) - 8 * (sizes[0] + sizes[-1] - 1)
    assert state["epoch"] == 1 and len(list(sampler)) == len(sampler)


def test_a_loader_resumes_with_another_world_size():
    before = loader(IdentitySampler(LABELS, 2, 4, rank=0, world_size=2))
    batches = iter(before)
    take(batches, 5)
    after = loader(IdentitySampler(LABELS, 2, 4, elastic=True))
    after.load_state_dict(before.state_dict())
    assert take(after, 99) == list(IdentitySampler(LABELS, 2, 4))[10:]
    with pytest.raises(ValueError, match="elastic=True"):
        IdentitySampler(LABELS, 2, 4).load_state_dict(before.batch_sampler.state_dict())


@pytest.mark.parametrize(("length", "world_size"), [(10, 4), (2, 3), (0, 2), (7, 1)])
def test_evaluation_sees_each_sample_once(length, world_size):
    samplers = [
        EvaluationSampler(range(length), rank=rank, world_size=world_size)
        for rank in range(world_size)
    ]
    assert [index for sampler in samplers for index in sampler] == list(range(length))
    assert sum(map(len, samplers)) == length


def one_of_two_ranks(rank, store):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for length in (7, 1):
        sampler = EvaluationSampler(range(length))
        batches = list(DataLoader(range(length), 3, sampler=sampler))
        assert sampler.gather(batches).tolist() == list(range(length))
    with pytest.raises(ValueError, match="rank 1 has 0 results for 1"):
        sampler.gather([])
    torch.manual_seed(40 + rank)
    expected = IdentitySampler(LABELS, 4, 4, seed=40)
    assert list(IdentitySampler(LABELS, 4, 4, seed=None)) == list(expected)


def test_real_ranks_gather_results_and_share_the_seed(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = [
        multiprocessing.Process(target=one_of_two_ranks, args=(n, tmp_path / "store"), daemon=True)
        for n in range(2)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    assert [rank.exitcode for rank in ranks] == [0, 0]
