import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from pyrobust import ShapeError, image

SIZES = [(1, 1), (3, 5), (23, 31), (9, 64), (40, 333)]


def specks(size):
    """Masks with from no pixel to all of them."""
    rng = np.random.default_rng(0)
    masks = np.zeros((40, *size), np.uint8)
    for count, mask in enumerate(masks):
        mask.flat[rng.integers(0, mask.size, count // 8)] = rng.choice([1, 128, 255])
    masks[-1], masks[-2, 0, 0], masks[-3, -1, -1] = 1, 1, 1
    return masks


def reference(mask):
    v, u = np.nonzero(mask)
    return [u.min(), v.min(), u.max() + 1, v.max() + 1] if len(u) else [0, 0, 0, 0]


@pytest.mark.parametrize("size", SIZES)
def test_boxes_hold_every_pixel(instruction_set, size):
    masks = specks(size)
    assert_array_equal(image.mask_boxes(masks), [reference(mask) for mask in masks])


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_any_dtype_and_leading_axes(dtype):
    mask = np.zeros((6, 7), dtype)
    mask[2:4, 1:6] = {np.int64: 256, np.float32: 0.25}.get(dtype, 1)
    box = image.mask_boxes(mask)
    assert box.dtype == np.float32 and box.tolist() == [1, 2, 6, 4]
    assert_array_equal(image.mask_boxes(np.tile(mask, (2, 3, 1, 1))), np.tile(box, (2, 3, 1)))
    assert image.mask_boxes(mask[None][:0]).shape == (0, 4)


@pytest.mark.parametrize("op", [image.mask_boxes, image.erode])
def test_channels_are_not_taken_for_columns(op):
    with pytest.raises(ShapeError, match="Was it read as a colour image"):
        op(np.ones((48, 64, 3), np.uint8))


@pytest.mark.parametrize("size", SIZES)
def test_cuda(on_cuda, size):
    masks = specks(size)
    boxes = on_cuda(image.mask_boxes, torch.from_numpy(masks))
    assert_array_equal(boxes, [reference(mask) for mask in masks])
    assert not on_cuda.syncs
