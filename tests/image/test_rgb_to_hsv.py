import cv2
import numpy as np
import pytest
import torch

from pyrobust import ShapeError, image
from tests.image.common import noise


def test_every_colour_matches_opencv(instruction_set):
    colors = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3].copy()
    assert np.array_equal(image.rgb_to_hsv(colors), cv2.cvtColor(colors, cv2.COLOR_RGB2HSV))


@pytest.mark.parametrize("width", [1, 7, 9, 5500])
def test_batches_lists_and_in_place(instruction_set, width):
    batch = noise(2, 3, width, 3)
    expected = np.stack([cv2.cvtColor(each, cv2.COLOR_RGB2HSV) for each in batch])
    assert np.array_equal(image.rgb_to_hsv(list(batch)), expected)
    assert image.rgb_to_hsv(batch, out=batch) is batch
    assert np.array_equal(batch, expected)


def test_bad_images_are_named():
    with pytest.raises(ShapeError, match=r"must be RGB, .* got \(5, 6, 4\)"):
        image.rgb_to_hsv(noise(5, 6, 4))


def test_cuda_matches_the_cpu(on_cuda):
    batch = torch.from_numpy(noise(3, 33, 35, 3))  # an odd size, so that images are unaligned
    assert torch.equal(on_cuda(image.rgb_to_hsv, batch), image.rgb_to_hsv(batch))
