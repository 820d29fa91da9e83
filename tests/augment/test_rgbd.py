"""RandomBackground and DepthNoise."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy import stats

from pyrobust import augment, io

RGB = np.full((60, 80, 3), 7, np.uint8)
MASK = np.hypot(*(np.indices((60, 80)) - 30)) < 15
DEPTH = np.tile(np.float32([0.5, 2]).repeat(40), (60, 1))
ROWS, COLUMNS = np.indices((120, 240))
RAMPS = np.dstack([COLUMNS, ROWS, 0 * ROWS + 255]).astype(np.uint8)


def run(step, *arguments, seed=0, **carried):
    torch.manual_seed(seed)
    return step(*arguments, **carried)


def plain(level):
    return np.full((9, 9, 3), level, np.uint8)


def test_the_object_stays_before_an_undistorted_part_of_the_picture():
    step = augment.RandomBackground([RAMPS], p=1)
    result = run(step, [RGB] * 200, mask=MASK, depth=DEPTH)
    images = result.images.numpy().astype(int)
    assert (images[:, :, MASK] == 7).all() and (images[:, 2, ~MASK] == 255).all()
    assert (result.depth.numpy() == DEPTH).all() and (result.mask.numpy() == MASK).all()
    across, down = ((images[:, :2, -1, -1] - images[:, :2, 0, 0]) / [79, 59]).T
    assert_allclose(across, down, atol=0.04)
    assert stats.kstest(across, "uniform", (1, 1)).pvalue > 0.001
    assert images[:, 0, 0, 0].min() < 5 and images[:, 0, 0, -1].max() > 234


def test_chances_and_kinds_of_picture(tmp_path):
    Image.fromarray(plain(50)).save(tmp_path / "a.png")
    kinds = [tmp_path / "a.png", Image.new("L", (5, 5), 100), torch.from_numpy(plain(150))]
    step = pickle.loads(pickle.dumps(augment.RandomBackground(kinds, p=0.75)))
    corners = run(step, [RGB[:4, :5]] * 400, mask=MASK[:4, :5]).images[:, 0, 0, 0]
    levels, counts = corners.unique(return_counts=True)
    assert levels.tolist() == [7, 50, 100, 150] and stats.chisquare(counts).pvalue > 0.001


def test_a_folder_with_litter_and_a_bad_file(tmp_path):
    Image.fromarray(plain(50)).save(tmp_path / "wall.PNG")
    for name in "._wall.png", "Thumbs.db":
        (tmp_path / name).write_text("no picture")
    for given in tmp_path, str(tmp_path), tmp_path.glob("w*"):
        step = augment.RandomBackground(given, p=1)
        assert (run(step, [RGB] * 9, mask=MASK).images[..., 0, 0] == 50).all()
    (tmp_path / "wall.PNG").write_text("no picture")
    with pytest.raises(io.BadFileError, match=r"wall\.PNG"):
        step(RGB, mask=MASK)


def test_masks_are_joined_and_follow_the_steps_before():
    steps = [augment.RandomHorizontalFlip(1), augment.RandomBackground([plain(90)], p=1)]
    recipe, masks = augment.Compose(steps), np.stack([MASK, MASK[::-1, ::-1]])
    for some in masks, masks[:1], masks[:0]:
        sample = recipe({"rgb": RGB, "masks": some, "amodal_masks": np.ones_like(some)})
        assert_array_equal(sample["rgb"][0], np.where(some.any(0)[:, ::-1], 7, 90))
    assert recipe(RGB, mask=MASK * 0.25).images.unique().tolist() == [69, 90]


@pytest.mark.parametrize("power", [0, 1, 2])
def test_noise_is_normal_and_grows_with_the_depth(instruction_set, power):
    noisy = run(augment.DepthNoise(0.01, power), [RGB] * 4, depth=DEPTH).depth.numpy()
    errors = ((noisy - DEPTH) / (0.01 * DEPTH**power)).reshape(4, -1)
    assert stats.kstest(errors.ravel(), "norm").pvalue > 0.001
    neighbours = np.vstack([errors[:, :-80], errors[0, 1:-79], errors[0, 80:]])
    assert np.abs(np.corrcoef(neighbours) - np.eye(6)).max() < 0.06


@pytest.mark.parametrize("dropout", [0, 0.3, 1])
def test_holes_come_in_patches(dropout):
    step = augment.DepthNoise(0, dropout=dropout, patch=7)
    depth = run(step, [RGB] * 50, depth=DEPTH).depth.numpy()
    holes = depth[:, ::7, ::7] == 0
    assert_allclose(holes.mean(), dropout, atol=0.02)
    assert_array_equal(depth, DEPTH * ~holes.repeat(7, 1).repeat(7, 2)[:, :60, :80])


@pytest.mark.parametrize("dtype", [np.float64, np.int16, np.int32])
def test_dtypes_and_holes_are_kept(dtype):
    depth = (MASK * 32760).astype(dtype)
    if dtype is np.float64:
        depth[0, :3] = np.nan, np.inf, -1
    noisy = run(augment.DepthNoise(0.3, 0), RGB, depth=depth).depth.numpy()
    assert noisy.dtype == dtype and not noisy[~MASK].any()
    assert abs(noisy[MASK].mean() - 32760) < 0.05 < noisy[MASK].std()
    assert run(augment.DepthNoise(2), RGB, depth=depth).depth.min() == 0


def recipe():
    return augment.Compose(
        [
            augment.RandomResizedCrop((21, 30)),
            augment.RandomBackground([RAMPS, plain(90)], p=0.7),
            augment.DepthNoise(dropout=0.1, patch=4, p=0.7),
        ]
    )


def test_a_batch_gives_what_its_images_give_and_a_clip_shares_its_background():
    batch = run(recipe(), [RGB] * 6, mask=MASK, depth=DEPTH)
    torch.manual_seed(0)
    for images, depth in zip(batch.images, batch.depth):
        alone = recipe()(RGB, mask=MASK, depth=DEPTH)
        assert torch.equal(alone.images, images) and torch.equal(alone.depth, depth)
    steps = augment.Compose([augment.RandomBackground([RAMPS], p=1), augment.DepthNoise()])
    clip = run(steps.clip, [RGB] * 2, mask=MASK, depth=DEPTH)
    assert torch.equal(*clip.images) and not torch.equal(*clip.depth)


def test_cuda_gives_the_same(on_cuda):
    images = torch.from_numpy(np.stack([RGB] * 4))
    carried = {"mask": torch.from_numpy(MASK), "depth": torch.from_numpy(DEPTH)}
    actual, expected = on_cuda(recipe(), images, **carried), run(recipe(), images, **carried)
    assert torch.equal(actual.images, expected.images) and torch.equal(actual.depth, expected.depth)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: augment.DepthNoise()(RGB), TypeError, "call the recipe with depth="),
        (
            lambda: augment.DepthNoise(dropout=20),
            ValueError,
            "dropout must be a number from 0 to 1",
        ),
        (lambda: augment.RandomBackground([RAMPS])(RGB), TypeError, "call the recipe with mask="),
        (lambda: augment.RandomBackground([RAMPS])(RGB / 255, mask=MASK), TypeError, "ToTensor"),
        (lambda: augment.RandomBackground([RAMPS / 2], 1)(RGB, mask=MASK), TypeError, "float64"),
        (lambda: augment.RandomBackground(RAMPS), ValueError, "a list of one or more pictures"),
        (lambda: augment.RandomBackground([]), ValueError, "a list of one or more pictures"),
        (lambda: augment.RandomBackground("no/folder"), OSError, "no/folder is not a folder"),
    ],
)
def test_errors_name_the_cause(make, error, message):
    with pytest.raises(error, match=message):
        make()
