"""An Eigen assert under pytorch-lightning 0.7.6's trainer.test, which is how ZePHyR evaluates."""

import faulthandler
import subprocess
import sys

import numpy as np
import pytest
import torch

import pyrobust
from pyrobust import points

lightning = pytest.importorskip("pytorch_lightning")
pytestmark = [
    pytest.mark.skipif(lightning.__version__ != "0.7.6", reason="`make test-old` runs these"),
    pytest.mark.usefixtures("one_thread"),
]

DEPTH, K = np.full((48, 64), 0.8), np.diag([60.0, 60, 1])
SCRIPT = """
import numpy as np, torch
from tests import foreign
from tests.troubleshooting.test_old_lightning import DEPTH, Frames, evaluate

extension = foreign.load()
frames = Frames(lambda _: extension.always_asserts(DEPTH))
evaluate(torch.utils.data.DataLoader(frames, batch_size=2, num_workers=1))
"""


class Frames:
    def __init__(self, load):
        self.load = load

    def __len__(self):
        return 12

    def __getitem__(self, index):
        return self.load(index)


class Scorer(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.batches = []

    def forward(self, batch):
        return batch

    # This Lightning wants these three even where nothing is trained.
    def training_step(self, batch, number):
        raise NotImplementedError

    def train_dataloader(self):
        raise NotImplementedError

    def configure_optimizers(self):
        return None

    def test_step(self, batch, number):
        self.batches.append(batch)
        return {}

    def test_epoch_end(self, outputs):
        return {}


def new_trainer():
    return lightning.Trainer(logger=False, checkpoint_callback=False, progress_bar_refresh_rate=0)


def evaluate(loader):
    model = Scorer()
    new_trainer().test(model, test_dataloaders=loader)
    return torch.cat(model.batches)


def test_torch_names_only_the_signal(foreign):
    frames = Frames(lambda _: foreign.always_asserts(DEPTH))
    quietly = {"worker_init_fn": lambda _: faulthandler.disable()}
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        evaluate(torch.utils.data.DataLoader(frames, num_workers=1, **quietly))


def check_report(message):
    assert "every sample" in message.lower()
    assert "Assertion" in message and "integral_image" in message


def test_pyrobust_says_that_every_sample_fails_and_where(foreign):
    frames = Frames(lambda _: foreign.always_asserts(DEPTH))
    with pytest.raises(pyrobust.PipelineError) as caught:
        evaluate(pyrobust.DataLoader(frames, batch_size=2, num_workers=1))
    check_report(str(caught.value))


def test_so_does_an_unedited_script(foreign, tmp_path, monkeypatch, request):
    (tmp_path / "evaluate.py").write_text(SCRIPT)
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    command = [sys.executable, "-m", "pyrobust.run", "evaluate.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    check_report(done.stderr)


def test_pyrobusts_normals_finish_the_evaluation():
    frames = Frames(lambda _: points.depth_normals(DEPTH, K, compat="zephyr"))
    normals = evaluate(pyrobust.DataLoader(frames, batch_size=2, num_workers=1))
    np.testing.assert_allclose(normals[:, 24, 32], [[0, 0, -1]] * 12, atol=1e-6)


def test_the_copy_for_ddp_keeps_the_options():
    trainer = new_trainer()
    trainer.use_ddp, trainer.distributed_backend = True, "ddp"
    trainer.num_processes, trainer.proc_rank = 2, 1
    loader = pyrobust.DataLoader(Frames(lambda index: 100 // (index % 4)), on_error="skip")
    copy = trainer.auto_add_sampler(loader, train=True)
    expected = [100 // (index % 4) for index in copy.sampler if index % 4]
    assert len(expected) < len(copy.sampler) == 6
    assert [batch.item() for batch in copy] == expected
