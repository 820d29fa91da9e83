"""Each test shows what a user of docs/troubleshooting.md saw, and then pyrobust's answer."""

import datetime
import faulthandler
import os

import numpy as np
import pytest
import torch
from PIL import Image
from torch import distributed, nn

import pyrobust
from pyrobust import guards, image, io, points, spec
from pyrobust._doctor import devices
from tests.guards import training
from tests.guards.hangs import run_forked

pytestmark = pytest.mark.usefixtures("one_thread")


class Samples:
    def __init__(self, load, length):
        self.load, self.length = load, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.load(index)


def quietly(worker):
    faulthandler.disable()


def test_an_eigen_assertion_in_every_sample(foreign):
    depth, K = np.full((48, 64), 0.8), np.diag([60.0, 60, 1])
    with_library = Samples(lambda _: foreign.always_asserts(depth), 100)
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        list(torch.utils.data.DataLoader(with_library, num_workers=1, worker_init_fn=quietly))

    with pytest.raises(pyrobust.PipelineError) as caught:
        list(pyrobust.DataLoader(with_library, num_workers=1, on_error="skip"))
    message = str(caught.value)
    assert "every sample" in message.lower() and "Assertion" in message
    assert "foreign_ext" in message and "integral_image" in message

    without = Samples(lambda _: points.depth_normals(depth, K, compat="zephyr"), 2)
    (normals,) = pyrobust.DataLoader(without, batch_size=2, num_workers=1)
    np.testing.assert_allclose(normals[:, 24, 32], [[0, 0, -1]] * 2, atol=1e-6)


def test_a_flat_loss_on_a_new_gpu():
    def weights_move(guarded, set_to_none):
        model = training.network()
        optimizer = torch.optim.Adam(training.flatten(model), lr=0.01)
        before = nn.utils.parameters_to_vector(model.parameters())
        if guarded:
            guards.check_training(model, optimizer)
        training.train(model, optimizer, set_to_none=set_to_none)
        assert all(parameter.grad is not None for parameter in model.parameters())
        return not before.equal(nn.utils.parameters_to_vector(model.parameters()))

    assert not weights_move(guarded=False, set_to_none=True)
    with pytest.raises(guards.StalledTrainingError, match=r"zero_grad\(set_to_none=False\)"):
        weights_move(guarded=True, set_to_none=True)
    assert weights_move(guarded=True, set_to_none=False)

    steps = (devices.training_step("cpu", dtype) for dtype in (torch.float32, torch.float64))
    assert devices.compare_steps("cpu", *steps).status == "ok"  # the device is cleared


def test_a_size_mismatch_deep_in_the_model():
    positions = torch.zeros(26 * 128)

    def model(images):
        return images[:, 0, ::32, ::32].flatten(1) + positions

    def validation_set(height, width):
        return Samples(lambda _: torch.zeros(()).byte().expand(3, height, width), 4)

    squares, transposed = validation_set(4096, 4096), validation_set(4096, 832)
    with pytest.raises(RuntimeError, match=r"a \(16384\) must match .* b \(3328\)"):
        model(squares[0][None])
    assert model(transposed[0][None]).shape == (1, 3328)  # wrong, and no error

    for dataset, shape in [(squares, "3, 4096, 4096"), (transposed, "3, 4096, 832")]:
        with pytest.raises(pyrobust.SampleSpecError, match=rf"sample 0 .*got \({shape}\)"):
            list(pyrobust.DataLoader(dataset, spec=spec.Array("3 832 4096")))

    boxed = image.letterbox(torch.zeros(100, 600, 3).byte(), (832, 4096))
    mended = Samples(lambda _: boxed.images.permute(2, 0, 1), 1)
    (batch,) = pyrobust.DataLoader(mended, spec=spec.Array("3 832 4096"))
    assert model(batch).shape == (1, 3328)


def test_a_label_out_of_range(tmp_path):
    paths = [tmp_path / f"mask{n}.png" for n in range(3)]
    for path, label in zip(paths, [1, 255, 1]):
        mask = np.zeros((8, 8), np.uint8)
        mask[2:4, 5:] = label
        Image.fromarray(mask).save(path)

    class Masks(Samples):
        def source_of(self, index):
            return paths[index]

    masks = Masks(lambda index: torch.from_numpy(io.read_mask(paths[index])).float(), 3)
    with pytest.raises(IndexError, match="Target 255 is out of bounds"):
        nn.functional.cross_entropy(torch.zeros(1, 2, 8, 8), masks[1][None].long())

    labels = spec.Labels("H W", classes=2)
    with pytest.raises(pyrobust.SampleSpecError) as caught:
        list(pyrobust.DataLoader(masks, batch_size=3, num_workers=1, spec=labels))
    assert caught.value.failure.source == str(paths[1])
    assert all(part in caught.value.failure.message for part in ("255", "6 ", "(2, 5)"))

    blurred = Samples(lambda _: torch.full((8, 8), 0.9), 1)  # long() makes it class 0
    with pytest.raises(pyrobust.SampleSpecError, match=r"0\.9"):
        list(pyrobust.DataLoader(blurred, spec=labels))


def test_a_hang_that_keeps_the_gil_before_any_batch(foreign, tmp_path):
    def load_checkpoint():
        with guards.Watchdog(1, kill=True):
            foreign.hang()

    status, report = run_forked(load_checkpoint, tmp_path)
    assert status == 124 and "not waiting for data" in report
    assert "load_checkpoint" in report and "foreign_ext" in report


def test_a_collective_that_another_rank_never_joins(tmp_path):
    def two_ranks():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        alive, keeper = os.pipe()
        rank = int(os.fork() != 0)
        store = distributed.FileStore(str(tmp_path / "store"), 2)
        limit = datetime.timedelta(seconds=80)
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=limit)
        if rank == 0:
            os.close(keeper)
            os.read(alive, 1)  # until the other rank has ended
            os._exit(0)
        with guards.Watchdog(1, kill=True):
            distributed.all_reduce(torch.ones(1))

    status, report = run_forked(two_ranks, tmp_path)
    assert status == 124 and "on rank 1" in report and "all_reduce" in report
