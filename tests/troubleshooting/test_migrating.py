"""The advice of docs/migrating.md in the circumstances that it is for."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import pyrobust
from pyrobust import datasets, guards
from tests.guards import training
from tests.points.common import lmo_frame

pytestmark = pytest.mark.usefixtures("one_thread")


def block_with(text):
    page = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
    return next(
        code for code in re.findall(r"```python(?: no-run)?\n(.*?)```", page, re.S) if text in code
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("healthy", [True, False])
def test_the_lightning_callback(healthy, tmp_path, monkeypatch):
    lightning = pytest.importorskip("lightning")
    monkeypatch.chdir(tmp_path)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = training.network()

        def on_train_epoch_end(self):
            self.trainer.should_stop = True

        def training_step(self, batch):
            return training.loss_of(self.network)

        def configure_optimizers(self):
            return torch.optim.SGD((self if healthy else training.network()).parameters(), lr=0.1)

    sampler = datasets.IdentitySampler(np.arange(32) % 4, 2, 2)
    names = {"model": Model(), "loader": pyrobust.DataLoader(range(32), batch_sampler=sampler)}
    if healthy:
        exec(block_with("lightning"), names)
        assert names["trainer"].global_step == 8
    else:
        with pytest.raises(guards.StalledTrainingError, match="another copy"):
            exec(block_with("lightning"), names)


def test_fastreids_loader_keeps_identities_together():
    class Crops:
        img_items = tuple((f"{n}.jpg", f"market1501_{n // 4}", 0) for n in range(16))

        def __len__(self):
            return 16

        def __getitem__(self, index):
            if index == 5:
                raise OSError("image file is truncated")
            return index

    class comm:
        def get_local_rank():
            return 0

    names = {"torch": torch, "train_set": Crops(), "comm": comm, "num_workers": 1}
    names |= {"batch_sampler": [list(range(8))], "fast_batch_collator": torch.tensor}
    exec(block_with("img_items"), names)
    (batch,) = names["train_loader"]
    batch = batch.cpu()
    assert (batch // 4).tolist() == [0] * 4 + [1] * 4 and 5 not in batch


def test_fastreids_fast_path_gives_its_collator_tensors_of_one_size():
    pytest.importorskip("torchvision")
    names = {"torch": torch, "cfg": SimpleNamespace(INPUT=SimpleNamespace(SIZE_TRAIN=[32, 16]))}
    exec(block_with("SIZE_TRAIN"), names)
    crops = [Image.new("RGB", size, (200, 200, 200)) for size in ((64, 128), (51, 90))]
    images = torch.stack([names["transforms"](crop) for crop in crops])  # it takes no arrays
    assert images.shape == (2, 3, 32, 16) and images.max().round() == 200


@pytest.mark.parametrize("camera_scale", [1, 10000])
def test_zephyrs_normals_are_pcls_for_both_its_callers(data_dir, camera_scale):
    names = {}
    exec(block_with("def compute_normals"), names)
    stored, depth = np.load(data_dir / "zephyr/lmo_frame3_obj5.npz"), lmo_frame(data_dir)[1] / 1000
    (fx, _, cx), (_, fy, cy), _ = stored["K"]
    camera = {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "scale": camera_scale}
    camera = {f"camera_{name}": value for name, value in camera.items()}
    normals = names["compute_normals"](depth, meta_data=camera)[stored["normals_rows"]]
    np.testing.assert_allclose(normals, stored[f"normals_scale_{camera_scale}"], atol=1e-4)
    smoother = names["compute_normals"](depth, meta_data=camera, smoothing_size=20)
    assert np.isnan(smoother[:20]).all() and not np.isnan(smoother[20]).all()
