import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pyrobust import ShapeError, image


def scene(size, channels):
    """Images, alpha with plain and mixed stretches, and backgrounds."""
    rng = np.random.default_rng(0)
    images, backgrounds = rng.integers(0, 256, (2, 3, *size, channels), np.uint8)
    alpha = rng.uniform(-0.3, 1.3, (3, *size)).astype(np.float32)
    alpha[0, : size[0] // 2], alpha[1, size[0] // 2 :] = 0, 1
    return images, alpha, backgrounds


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("size", [(1, 1), (8, 32), (190, 181)])
def test_hard_and_soft_masks(instruction_set, size, channels):
    images, alpha, backgrounds = scene(size, channels)
    masks, share = alpha > 0.5, alpha.clip(0, 1)[..., None]
    for back in backgrounds, backgrounds[0], backgrounds[0, 0, 0], 9:
        expected = np.where(masks[..., None], images, back)
        assert_array_equal(image.composite(images, masks, back), expected)
        assert_array_equal(image.composite(images, masks.astype(float), back), expected)
        blend = images * share + back * (1 - share)
        assert np.abs(image.composite(images, alpha, back) - blend).max() < 1.001


@pytest.mark.parametrize("on", [np.uint8(1), np.uint8(255), np.int64(256)])
def test_any_nonzero_integer_shows_the_image(on):
    grey = np.full((2, 2), 200, np.uint8)
    assert image.composite(grey, np.eye(2, dtype=on.dtype) * on, 0).tolist() == [[200, 0], [0, 200]]


def test_lists_a_shared_mask_and_out():
    images, alpha, backgrounds = scene((9, 11), 3)
    expected = image.composite(images, alpha, backgrounds)
    assert_array_equal(image.composite(list(images), list(alpha), list(backgrounds)), expected)
    assert_array_equal(image.composite(images, alpha[2], backgrounds)[2], expected[2])
    assert_allclose(image.composite(images, alpha, backgrounds, out=images), expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"masks": np.full((6, 8), 255.0)}, ValueError, "one holds 255. Divide by 255"),
        ({"masks": np.full((6, 8), np.nan)}, ValueError, "from 0 to 1, but one holds nan"),
        ({"masks": np.ones((8, 6), bool)}, ShapeError, "as large as its image"),
        ({"masks": np.ones((2, 6, 8), bool)}, ShapeError, r"masks.any\(0\)"),
        ({"background": np.ones((9, 9, 3), np.uint8)}, ShapeError, r"shape \(6, 8, 3\) like"),
        ({"background": np.ones((6, 8, 3))}, TypeError, "background must have dtype uint8"),
        ({"background": (0.5, 0.5, 0.5)}, ValueError, "does not fit the dtype uint8"),
        ({"background": (1, 2)}, ShapeError, "one for each channel"),
    ],
)
def test_errors_name_the_cause(change, error, message):
    arguments = {"images": np.ones((6, 8, 3), np.uint8), "masks": np.eye(6, 8), "background": 0}
    with pytest.raises(error, match=f"composite: .*{message}"):
        image.composite(**arguments | change)


@pytest.mark.parametrize(
    ("size", "channels"), [((1, 1), 1), ((7, 9), 2), ((37, 31), 3), ((8, 8), 4)]
)
def test_cuda_gives_the_same(on_cuda, size, channels):
    images, alpha, backgrounds = map(torch.from_numpy, scene(size, channels))
    color = list(range(50, 50 + channels))
    for masks, back in (alpha, backgrounds), (alpha > 0.5, backgrounds[0]), (alpha[0], color):
        mixed = on_cuda(image.composite, images, masks, back, check_finite=False)
        assert torch.equal(mixed, image.composite(images, masks, back))
        assert not on_cuda.syncs
    with pytest.raises(ValueError, match="Divide by 255"):
        on_cuda(image.composite, images, alpha.clamp(0, 1) * 255, 0)
