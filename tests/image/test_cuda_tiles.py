"""The CUDA kernels that read and write words: every channel count, alignment and edge."""

import numpy as np
import pytest
import torch

from pyrobust import image
from tests.image.common import assert_within, noise

CHANNELS = [1, 2, 3, 4]


def at_offset(offset, *shape):
    """An image that starts `offset` bytes into its memory, and ends with it."""
    return torch.from_numpy(noise(offset + int(np.prod(shape))))[offset:].view(shape)


@pytest.mark.parametrize(
    ("shape", "offset", "kernel", "sigma"),
    [
        ((35, 172, 3), 0, 5, 1.1),
        ((35, 172, 3), 1, 5, 1.1),
        ((9, 259, 1), 0, (13, 3), 2),
        ((41, 70, 4), 0, (3, 41), 9),
        ((8, 150, 2), 2, (1, 7), 0),
        ((17, 8, 3), 0, (9, 1), 0),
        ((12, 12, 3), 0, 5, 0.01),  # a centre of 256
        ((3, 40, 4), 0, 127, 1e9),
        ((1, 1, 3), 0, 3, 0),
    ],
)
def test_blur(on_cuda, shape, offset, kernel, sigma):
    source = at_offset(offset, *shape)
    expected = image.gaussian_blur(source, kernel, sigma)
    assert torch.equal(on_cuda(image.gaussian_blur, source, kernel, sigma), expected)


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize(("offset", "width"), [(0, 36), (3, 35)])
def test_warp(on_cuda, channels, offset, width):
    source = at_offset(offset, 150, 131, channels)
    matrices = [
        [[1, 0, 0], [0, 1, 0]],
        [[1, 0, -100.25], [0, 1, -90.5]],  # to the last pixel and beyond
        [[0.7, 0.7, -20], [-0.7, 0.7, 30]],
        [[-3, 0.1, 9], [0, -2.5, 40]],
        [[0.2, 0.01, 3], [0, 0.3, 5]],  # whose sources do not fit in shared memory
    ]
    arguments = {"M": np.array(matrices), "size": (67, width), "fill": [9, 0, 255, 77][:channels]}
    expected = image.warp_affine(source, **arguments)
    assert torch.equal(on_cuda(image.warp_affine, source, **arguments), expected)


@pytest.mark.parametrize("channels", CHANNELS)
@pytest.mark.parametrize("channels_last", [False, True])
def test_preprocess(on_cuda, channels, channels_last):
    shapes = [(30, 17), (150, 103), (190, 30), (3, 400), (1, 1)]  # the third goes columns first
    sources = [at_offset(b, *shape, channels) for b, shape in enumerate(shapes)]
    arguments = {
        "size": (66, 36 + channels_last),
        "interpolation": "bicubic",
        "flip": [True, False, True, False, False],
        "shift": [[3, -2], [0, 0], [-4, 17], [1, 1], [0, -70]],
        "erase": [[0, 0, 0, 0], [3, 60, 34, 66], [31, 1, 33, 40], [0, 0, 0, 0], [-3, -3, 4, 4]],
        "mean": [100, 110, 120, 130][:channels],
        "std": [1, 2, 3, 4][:channels],
        "channels_last": channels_last,
    }
    expected = image.preprocess(sources, **arguments)
    assert_within(on_cuda(image.preprocess, sources, **arguments), expected, 0.1)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_band_may_need_more_rows_than_the_ring_holds(on_cuda, antialias, dtype):
    source = at_offset(0, 900, 30, 3).to(dtype)
    arguments = {"size": (35, 2), "antialias": antialias}
    expected = image.resize(source, **arguments).images
    tolerance = 1 if dtype == torch.uint8 else 1e-3
    assert_within(on_cuda(image.resize, source, **arguments).images, expected, tolerance)


def test_a_nan_reaches_only_the_pixels_that_weigh_it(on_cuda):
    source = at_offset(0, 20, 40, 1).float()
    source[7, 9] = torch.nan
    found = on_cuda(image.letterbox, source, (33, 35), fill=-1).images
    expected = image.letterbox(source, (33, 35), fill=-1).images
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0, equal_nan=True)
