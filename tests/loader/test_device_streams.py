"""device="cuda" and the trainer's stream. On a GPU a fault here gives a wrong sum. Without one,
the stand-in for torch.cuda reports any use of a tensor that nothing orders."""

import gc
import time

import numpy as np
import pytest
import torch

from pyrobust import DataLoader, ragged
from tests.cuda_simulator import streams
from tests.cuda_simulator.build import IS_TORCH_RECENT
from tests.cuda_simulator.fake_cuda import StreamHazard, fake_cuda, raise_hazards
from tests.loader.tools import Numbers, eventually

WIDTH = 9000


class Rows(Numbers):
    def __getitem__(self, index):
        return np.full(WIDTH, super().__getitem__(index))


def hold_the_stream():
    torch.cuda._sleep(20_000_000)


def slowly_doubled(batch):
    hold_the_stream()
    return batch * 2


def sums(loader):
    """As a trainer that lags: it drops each batch while its own work on it is still queued."""
    found = []
    for batch in loader:
        hold_the_stream()
        found.append(batch.sum())
    return [int(total) // WIDTH for total in found]


def train_on_transformed_batches():
    loader = DataLoader(Rows(6), num_workers=1, device="cuda", batch_transform=slowly_doubled)
    assert sums(loader) == [0, 2, 4, 6, 8, 10]


def transform_with_a_tensor_of_the_trainers():
    offset = torch.zeros(WIDTH, dtype=torch.int64, device="cuda")
    loader = DataLoader(Rows(2), device="cuda", batch_transform=lambda batch: batch + offset)
    for epoch in 1, 2:
        hold_the_stream()
        offset += 10
        assert sums(loader) == [10 * epoch, 10 * epoch + 1]


def load_samples_that_are_on_the_gpu():
    class OnTheGpu(Numbers):
        def __getitem__(self, index):
            hold_the_stream()
            return torch.full((WIDTH,), index, device="cuda")

    assert sums(DataLoader(OnTheGpu(3), device="cuda", batch_transform=slowly_doubled)) == [0, 2, 4]


@pytest.mark.parametrize(
    "scenario",
    [
        train_on_transformed_batches,
        transform_with_a_tensor_of_the_trainers,
        load_samples_that_are_on_the_gpu,
    ],
)
def test_the_streams_wait_for_each_other(cuda, scenario):
    scenario()


@pytest.mark.skipif(torch.cuda.is_available(), reason="it tests the stand-in")
@pytest.mark.parametrize(
    ("scenario", "left_out", "is_the_trainers", "report"),
    [
        (train_on_transformed_batches, "wait_event", True, "does not wait"),
        (train_on_transformed_batches, "record_stream", True, "no record_stream"),
        (transform_with_a_tensor_of_the_trainers, "wait_stream", True, "does not wait"),
        (load_samples_that_are_on_the_gpu, "wait_stream", True, "does not wait"),
        (load_samples_that_are_on_the_gpu, "record_stream", False, "no record_stream"),
    ],
)
def test_leaving_out_a_call_fails(cuda, scenario, left_out, is_the_trainers, report):
    """`is_the_trainers` says which stream's calls are lost."""
    owner = torch.Tensor if left_out == "record_stream" else streams.Stream
    method = getattr(owner, left_out)

    def forgetful(*arguments):
        if (streams.DEFAULT in arguments[left_out == "record_stream" :]) != is_the_trainers:
            method(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, left_out, forgetful)
        scenario()
    gc.collect()
    with pytest.raises(StreamHazard, match=report):
        raise_hazards()


@pytest.mark.parametrize("workers", [0, 1])
def test_pinned_batches_keep_their_values(cuda, workers):
    batches = list(DataLoader(Rows(12), num_workers=workers, pin_memory=True))
    assert all(batch.is_pinned() for batch in batches)
    copies = [batch.to(cuda, non_blocking=True) for batch in batches]
    assert [int(copy.sum()) // WIDTH for copy in copies] == list(range(12))


@pytest.mark.parametrize("fault", ["abort", "SIGKILL"])
def test_a_worker_is_replaced_after_cuda_has_started(cuda, fault, tmp_path):
    weights = torch.ones(WIDTH, dtype=torch.int64, device=cuda)
    dataset = Rows(24, bad=[13], fault=fault, once=tmp_path)
    loader = DataLoader(dataset, num_workers=2, device=cuda, batch_transform=weights.mul)
    assert sums(loader) == list(range(24))
    assert [failure.outcome for failure in loader.failures] == ["recovered"]


def test_the_next_batch_is_transformed_on_a_side_stream_before_it_is_asked_for(cuda, tmp_path):
    class Marked(Rows):
        def __getitem__(self, index):
            (tmp_path / str(index)).touch()
            return super().__getitem__(index)

    used = []

    def transform(batch):
        used.append(torch.cuda.current_stream())
        return batch

    options = {"device": cuda, "batch_transform": transform, "prefetch_factor": 8}
    loader, leads = DataLoader(Marked(8), num_workers=1, **options), []
    batches = iter(loader)
    eventually((tmp_path / "7").exists)
    for given, _ in enumerate(batches, 1):
        leads.append(len(used) - given)
        time.sleep(0.05)  # for the thread that pins
    assert max(leads) == 1
    assert len(list(loader)) == 8 and len(set(used)) == 1 and used[0] != torch.cuda.current_stream()


@pytest.mark.skipif(not IS_TORCH_RECENT or torch.cuda.is_available(), reason="needs the stand-in")
def test_a_list_of_mixed_sizes_takes_one_copy_and_no_sync():
    images = [torch.full((3 + n, 5, 3), n, dtype=torch.uint8).transpose(0, 1) for n in range(6)]
    loader = DataLoader([(image,) for image in images], 6, collate_fn=ragged(0), device="cuda")
    with fake_cuda() as gpu:
        ((arrived,),) = loader
        assert (gpu.counts.copies, gpu.counts.syncs) == (1, 0)
        assert len(arrived) == 6 and all(image.is_cuda for image in arrived)
        assert all(torch.equal(a.cpu(), b) for a, b in zip(arrived, images))
