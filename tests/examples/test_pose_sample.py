import functools

import numpy as np
import torch
from PIL import Image

from pyrobust import datasets, image, points


def test_the_script_draws_a_batch(example, data_dir, tmp_path, capsys):
    out = tmp_path / "samples.png"
    arguments = [data_dir / "bop/lmo", "--backgrounds", data_dir / "photos", "--out", out]
    example("pose_sample").main([*map(str, arguments), "--count", "2"])
    assert "coordinates  float32  (2, 128, 128, 3)" in capsys.readouterr().out
    panels = np.asarray(Image.open(out)).reshape(2, 256, 5, 256, 3)
    assert panels[:, 30:].std(axis=(1, 3, 4)).min() > 10


def test_a_samples_parts_agree_with_each_other_and_with_the_annotations(example, data_dir):
    script = example("pose_sample")
    dataset = datasets.BOP(
        data_dir / "bop/lmo", instances=True, min_visible=0.5, complete_only=True
    )
    maker = script.TrainingSample(functools.partial(dataset.model, folder="models_eval"))
    torch.manual_seed(0)
    assert len(dataset) >= 6
    for instance in dataset:
        sample, (mesh, size) = maker(instance), maker.model(int(instance["obj_id"]))
        visible = script.visible_part(mesh, instance["pose"], instance["K"], instance["depth"])
        np.testing.assert_allclose(image.mask_boxes(visible), instance["box"], atol=2)

        mask = image.erode(sample["mask"], 5)
        assert sample["amodal_mask"][mask].float().mean() > 0.99  # the crop shows finer slits
        mask &= sample["amodal_mask"]
        placed = points.transform((sample["coordinates"][mask] - 0.5) * size, sample["pose"])
        pixels = points.project(placed, sample["K"])
        assert (pixels - mask.nonzero().flip(1)).abs().max() < 0.01
        assert (placed[:, 2] - sample["depth"][mask]).abs().median() < 0.015
        surface = points.transform(points.sample_surface(mesh, 5000).points, instance["pose"])
        assert points.knn(sample["cloud"], surface, 1).distances.median() < 0.008
