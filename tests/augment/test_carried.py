"""Depth, masks, boxes and K stay on the pixels that they describe."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats

from pyrobust import ShapeError, augment, image, points
from tests.augment.common import assert_same, picture, seeded

HEIGHT, WIDTH = 60, 80
K = np.array([[90, 0, 41.3], [0, 95, 28.1], [0, 0, 1]])
BOX = np.array([30.0, 22, 46, 36])
LABELS = np.arange(1, HEIGHT * WIDTH + 1).reshape(HEIGHT, WIDTH)
ROWS, COLUMNS = np.mgrid[:HEIGHT, :WIDTH]
# Each pixel's colour says where it was.
RAMPS = np.dstack([3 * COLUMNS, 4 * ROWS, 0 * ROWS + 255]).astype(np.uint8)
INSIDE = (COLUMNS >= 30) & (COLUMNS < 46) & (ROWS >= 22) & (ROWS < 36)

STEPS = [
    augment.Resize((90, 100)),
    augment.Resize(45, "bicubic"),
    augment.CenterCrop((71, 41)),
    augment.Pad((1, 2, -3, 4)),
    augment.RandomCrop((55, 66), padding=4),
    augment.RandomResizedCrop((64, 70), scale=(0.8, 1)),
    augment.RandomHorizontalFlip(1),
    augment.RandomVerticalFlip(1),
    augment.RandomRotation((25, 40), "bilinear", expand=True),
    augment.RandomAffine(20, (0.1, 0.1), (0.9, 1.2), 10),
    augment.Random2DTranslation(60, 72, p=1),
    augment.ZoomCrop((48, 64), margin=2.5),
]


@pytest.mark.parametrize("first", [[], [augment.RandomHorizontalFlip(1), augment.PILToTensor()]])
@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_all_follow_the_image(first, step):
    recipe = augment.Compose([*first, step])
    depth = LABELS.astype(np.float32)
    got = seeded(recipe, RAMPS, depth=depth, mask=np.stack([LABELS, INSIDE]), boxes=BOX, K=K)
    assert_same(got.images, seeded(recipe, RAMPS, boxes=BOX).images)
    assert torch.equal(got.depth.long(), got.mask[0]) and got.depth.dtype == torch.float32

    v, u = np.nonzero(got.mask[1].numpy())
    y, x = np.divmod(got.mask[0].numpy()[v, u] - 1, WIDTH)
    # The new K sends each pixel's ray to the source's pixel whose label it got.
    seen = K @ np.linalg.solve(got.K.numpy(), np.stack([u, v, np.ones_like(u)]))
    assert np.abs(seen[:2] - [x, y]).max() <= 0.501
    assert np.abs(got.images.numpy()[:2, v, u] / [[3], [4]] - seen[:2]).max() <= 0.7
    around = np.array([u.min(), v.min(), u.max() + 1, v.max() + 1])
    assert np.abs(got.boxes.numpy() - around).max() < 1.1


def test_a_zoom_without_draws_is_crop_resize():
    step = augment.ZoomCrop((28, 32), margin=5, scale=1, shift=0)
    depth = LABELS.astype(np.uint16)
    got = step(RAMPS, boxes=BOX, K=K, depth=depth)
    expected = image.crop_resize(RAMPS, [-2, -6, 78, 64], (28, 32), K=K, depth=depth)
    assert np.array_equal(got.images.permute(1, 2, 0), expected.images)
    assert np.array_equal(got.depth, expected.depth)
    np.testing.assert_allclose(got.K, expected.K, atol=1e-12)


def test_a_zooms_draws():
    step = augment.ZoomCrop(8, margin=2, scale=(0.5, 1.5), shift=0.2)
    boxes = seeded(step, [RAMPS] * 600, boxes=BOX).boxes.numpy()
    size = boxes[:, 2:] - boxes[:, :2]
    shift = (4 - (boxes[:, 2:] + boxes[:, :2]) / 2) / size
    np.testing.assert_allclose(size[:, 0] / size[:, 1], 16 / 14)
    for values, low, width in (4 / size[:, 0], 0.5, 1), *((each, -0.2, 0.4) for each in shift.T):
        assert stats.kstest(values, "uniform", (low, width)).pvalue > 1e-3


def test_a_mirrored_k_still_gives_the_same_points():
    depth = (1 + LABELS / 9000).astype(np.float32)
    got = augment.RandomHorizontalFlip(1)(RAMPS, depth=depth, K=K)
    cloud = points.from_depth(got.depth, got.K, organized=True).flip(1)
    np.testing.assert_allclose(cloud, points.from_depth(depth, K, organized=True), atol=1e-6)


def test_colours_leave_the_rest_alone_and_masks_take_their_fill():
    steps = [augment.ColorJitter(1), augment.GaussianBlur(3), augment.Pad((0, 1, 0, 0), 7)]
    got = augment.Compose(steps, mask_fill=255)(RAMPS, depth=LABELS, mask=LABELS)
    assert np.array_equal(got.depth[1:], LABELS) and np.array_equal(got.mask[1:], LABELS)
    assert [each[..., 0, :].unique().item() for each in (got.images, got.depth, got.mask)] == [
        7,
        0,
        255,
    ]


def test_batches_lists_and_clips():
    recipe = augment.Compose([augment.RandAugment(), augment.RandomResizedCrop(16)])
    images = [picture(), picture(30, 50), picture(20, 20)]
    masks = [each.transpose(2, 0, 1)[:n] > 99 for n, each in zip((2, 0, 2), images)]
    boxes = [np.tile(BOX, (len(each), 1)) for each in masks]
    got = seeded(recipe, images, mask=masks, boxes=boxes, K=K)
    each = seeded(
        lambda: [recipe(i, mask=m, boxes=b, K=K) for i, m, b in zip(images, masks, boxes)]
    )
    assert_same(got.mask, [one.mask for one in each])
    assert_same(got.boxes, [one.boxes for one in each])
    assert_same(got.K, torch.stack([one.K for one in each]))
    assert got.mask[1].shape == (0, 16, 16)

    clips = np.broadcast_to(RAMPS, (2, 3, *RAMPS.shape))
    got = seeded(recipe, clips, depth=clips[..., 0], K=np.broadcast_to(K, (2, 3, 3, 3)))
    assert got.depth.shape == (2, 3, 16, 16) and got.K.shape == (2, 3, 3, 3)
    assert torch.equal(got.K[0, 0], got.K[0, 2]) and not torch.equal(got.K[0], got.K[1])


def test_a_dict_has_its_keys_carried_and_an_absent_box_stays_absent():
    sample = {"rgb": RAMPS, "masks": INSIDE[None], "K": K.astype(np.float32), "poses": np.eye(4)}
    sample |= {"boxes": np.stack([BOX, 0 * BOX]), "amodal_boxes": BOX[None]}
    got = augment.RandomHorizontalFlip(1)(sample)
    assert got["boxes"].tolist() == [[34, 22, 50, 36], [0] * 4] and got["poses"] is sample["poses"]
    assert np.array_equal(got["masks"][0], INSIDE[:, ::-1]) and got["K"].dtype == torch.float32
    assert got["amodal_boxes"].tolist() == [[34, 22, 50, 36]] and sample["rgb"] is RAMPS


@pytest.mark.parametrize(
    ("step", "carried", "error", "message"),
    [
        (STEPS[0], {"depth": LABELS.T}, ShapeError, r"as large as its image, \(60, 80\)"),
        (STEPS[0], {"K": np.eye(4)}, ShapeError, r"K must be \(3, 3\)"),
        (STEPS[0], {"K": K * np.nan}, ValueError, "K must be finite"),
        (STEPS[0], {"boxes": [30, 20, 5, 5]}, ValueError, r"is it \(x, y, width, height\)"),
        (STEPS[-1], {}, TypeError, "call the recipe with boxes="),
        (STEPS[-1], {"boxes": [BOX, BOX]}, ShapeError, "one box for each image, got 2"),
        (STEPS[-1], {"boxes": 0 * BOX}, ValueError, "is empty"),
        (augment.AugMix(), {"mask": INSIDE}, ValueError, "cannot follow"),
        (augment.PerImage(lambda x: x), {"K": K}, ValueError, "moves_pixels=False"),
        (augment.PerImage(lambda x: x.reduce(2), False), {"K": K}, ValueError, "changed the"),
    ],
)
def test_what_cannot_follow_is_refused(step, carried, error, message):
    for source in RAMPS, Image.fromarray(RAMPS):
        with pytest.raises(error, match=message):
            step(source, **carried)
