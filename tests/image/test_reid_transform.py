import pickle

import numpy as np
import pytest
import torch
from scipy import stats

from pyrobust import DataLoader, image
from tests.image.common import MEAN, STD, assert_within, augmented, noise, pillow_resize


def seeded(function, *args):
    torch.manual_seed(0)
    return function(*args)


def test_is_fastreids_chain():
    crops, transform = noise(12, 128, 64, 3), image.ReIDTransform(mean=None, std=None)
    drawn, result = seeded(transform.draw, 12), seeded(transform, crops)
    assert drawn["flip"].any() and drawn["erase"].any()
    for b, crop in enumerate(crops):
        resized = pillow_resize(crop, (256, 128), "bicubic")
        assert_within(result[b], augmented(resized, **{k: v[b] for k, v in drawn.items()}), 1.2)
    normalised = (result - MEAN[:, None, None]) / STD[:, None, None]
    assert_within(seeded(image.ReIDTransform(), crops), normalised, 1e-5)


def test_a_batch_a_list_and_single_images_draw_alike():
    crops = torch.from_numpy(noise(5, 20, 10, 3))
    transform = pickle.loads(pickle.dumps(image.ReIDTransform((32, 16), padding=2)))
    batch = seeded(transform, crops)
    assert not torch.equal(transform(crops), batch)
    assert torch.equal(seeded(transform, list(crops)), batch)
    assert torch.equal(seeded(lambda: torch.stack([transform(crop) for crop in crops])), batch)


class Crops:
    def __init__(self, transform):
        self.transform = transform

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return self.transform(torch.from_numpy(noise(20, 10, 3)))


@pytest.mark.parametrize("per_batch", [False, True])
def test_the_loaders_seed_sets_the_draws(per_batch):
    transform = image.ReIDTransform((32, 16))

    def two_epochs(seed, workers):
        dataset = Crops(torch.clone if per_batch else transform)
        options = {"batch_transform": transform} if per_batch else {}
        loader = DataLoader(dataset, batch_size=4, num_workers=workers, seed=seed, **options)
        return torch.cat([batch for _ in range(2) for batch in loader])

    drawn = two_epochs(1, 0)
    assert len(drawn.unique(dim=0)) == 16
    assert torch.equal(two_epochs(1, 2), drawn)
    assert not torch.equal(two_epochs(2, 0), drawn)


def test_evaluation_and_construction_draw_nothing():
    state, crop = torch.get_rng_state(), noise(20, 10, 3)
    image.ReIDTransform()
    result = image.ReIDTransform((32, 16), train=False)(crop)
    assert torch.equal(torch.get_rng_state(), state)
    expected = image.preprocess(crop, (32, 16), interpolation="bicubic", mean=MEAN, std=STD)
    assert_within(result, expected, 0)


def test_draws_follow_torchvision():
    transforms = pytest.importorskip("torchvision.transforms")
    drawn = seeded(image.ReIDTransform().draw, 4000)
    erased = drawn["erase"][drawn["erase"].any(axis=1)]
    assert abs(drawn["flip"].mean() - 0.5) < 0.03 and abs(len(erased) / 4000 - 0.5) < 0.03
    for shifts in drawn["shift"].T:
        values, counts = np.unique(shifts, return_counts=True)
        assert list(values) == list(range(-10, 11))
        assert stats.chisquare(counts).pvalue > 1e-3
    settings = torch.empty(3, 256, 128), (0.02, 0.33), (0.3, 3.3), [0.0]
    theirs = np.array([transforms.RandomErasing.get_params(*settings)[:4] for _ in range(1000)])
    x0, y0, x1, y1 = erased.T
    for ours, other in zip((y0, x0, y1 - y0, x1 - x0), theirs.T):
        assert stats.ks_2samp(ours, other).pvalue > 1e-3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mean": MEAN / 255, "std": STD / 255}, "Multiply both by 255"),
        ({"size": (0, 4)}, "size must be"),
        ({"padding": -1}, "padding must be"),
        ({"erase_probability": 50}, "erase_probability must be from 0 to 1, got 50"),
    ],
)
def test_bad_settings_are_refused_at_once(settings, message):
    with pytest.raises(ValueError, match=f"^ReIDTransform: .*{message}"):
        image.ReIDTransform(**settings)


def test_cuda_matches_the_cpu_without_a_sync(on_cuda):
    crops = [torch.from_numpy(noise(20 + b, 10, 3)) for b in range(4)]
    transform = image.ReIDTransform((40, 20), padding=3)
    assert_within(on_cuda(transform, crops), seeded(transform, crops), 0.1 / STD.min())
    assert not on_cuda.syncs
