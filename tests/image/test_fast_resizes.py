"""Each special case of resizing gives what the general case gives, and what NumPy works out."""

import numpy as np
import pytest
import torch

from pyrobust import image
from tests.image.common import assert_within, noise
from tests.image.test_properties import fenced

# Each side of every limit on how many pixels share a load.
RATIOS = (0.3, 0.5, 0.9, 1, 1.1, 1.9, 2, 2.1, 2.9, 4, 4.6, 4.8, 5.9, 6.3, 9)


def resized(source, size, **arguments):
    """Reads and writes right up to a page that must not be touched."""
    out = fenced(np.empty((*size, *source.shape[2:]), source.dtype))
    return image.resize(fenced(source), size, **arguments, out=out).images


def shapes():
    rng = np.random.default_rng(0)
    for ratio in RATIOS:
        for width in 88, 97, int(rng.integers(90, 140)):
            yield (
                (int(rng.integers(1, 20)), round(width * ratio)),
                (int(rng.integers(1, 12)), width),
            )


def weights(source_length, length, interpolation, antialias):
    scale = source_length / length
    centres = (np.arange(length)[:, None] + 0.5) * scale
    x = np.abs(np.arange(source_length) + 0.5 - centres) / (max(scale, 1) if antialias else 1)
    if interpolation == "bilinear":
        taps = np.maximum(1 - x, 0)
    else:
        outer = np.where(x < 2, -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2, 0)
        taps = np.where(x < 1, 1.5 * x**3 - 2.5 * x**2 + 1, outer)
    return taps / taps.sum(1, keepdims=True)


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_floats_have_the_same_bits_with_any_channels(instruction_set, interpolation, antialias):
    arguments = {"interpolation": interpolation, "antialias": antialias}
    for shape, size in shapes():
        source = noise(*shape, 4).astype(np.float32) / 7 - 9
        down, along = (weights(*each, **arguments) for each in zip(shape, size))
        expected = along @ np.tensordot(down, source, 1)
        assert_within(resized(source, size, **arguments), expected, 1e-4)

        source[0, -1], source[-1, shape[1] // 2, 1] = np.nan, np.inf
        whole = resized(source, size, **arguments)
        for channels in 1, 2, 3:
            part = resized(source[..., :channels], size, **arguments)
            np.testing.assert_array_equal(part, whole[..., :channels])


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_grey_bytes_are_a_channel_of_a_pair(instruction_set, interpolation, antialias):
    arguments = {"interpolation": interpolation, "antialias": antialias}
    for shape, size in shapes():
        source = noise(*shape, 2)
        grey = resized(source[..., 0], size, **arguments)
        assert_within(grey, resized(source, size, **arguments)[..., 0], 0)
        if interpolation == "bilinear":  # which is never clipped between the passes
            down, along = (weights(*each, **arguments) for each in zip(shape, size))
            assert_within(grey, down @ source[..., 0] @ along.T, 0.6)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("factors", [(2, 2), (4, 4), (2, 6), (4, 20)])
def test_even_factors_give_means_of_four_pixels(instruction_set, factors, channels, dtype):
    down, along = factors
    for width in (*range(1, 45), 160):
        source, size = noise(3 * down, width * along, channels, seed=width), (3, width)
        source = source if dtype is np.uint8 else source.astype(dtype) / 7
        blocks = source.reshape(3, down, width, along, channels)
        middles = blocks[:, down // 2 - 1 : down // 2 + 1, :, along // 2 - 1 : along // 2 + 1]
        result = resized(source, size, antialias=False)
        assert_within(result, middles.mean((1, 3)), 0.5 if dtype is np.uint8 else 1e-5)
        # No weight notices this offset, but it makes the case a general one.
        box = np.add([0, 0, width * along, 3 * down], 1e-12)
        assert_within(result, image.crop_resize(source, box, size, antialias=False).images, 0)


def test_halving_within_a_box_or_a_letterbox(instruction_set):
    source = noise(40, 200, 3)
    halved = image.resize(source, (20, 100), antialias=False).images
    part = image.crop_resize(fenced(source), [14, 6, 200, 40], (17, 93), antialias=False)
    assert_within(part.images, halved[3:, 7:], 0)
    for size, margins in ((26, 100), (3, 0, 0)), ((20, 110), (0, 5, 0)):
        padded = np.pad(halved, [(n, n) for n in margins], constant_values=9)
        assert_within(image.letterbox(source, size, fill=9, antialias=False).images, padded, 0)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_nearest_pixels_of_every_size(instruction_set, dtype, channels):
    for shape, size in shapes():
        numbers = np.arange(shape[0] * shape[1]).reshape(shape)
        picked = image.resize(numbers, size, interpolation="nearest").images
        centres = (np.arange(size[1]) + 0.5) * shape[1] / size[1]
        assert_within(picked[0] % shape[1] + 0.5, centres, 0.5 + 1e-9)
        source = noise(*shape, channels).astype(dtype) * dtype(251)
        expected = source.reshape(-1, channels)[picked]
        assert_within(resized(source, size, interpolation="nearest"), expected, 0)


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("size", [(15, 20), (900, 1000)])
def test_dense_arguments_give_what_strided_ones_do(wrap, size):
    """Dense ones take a shorter way in, which a large result has to leave."""
    dense = wrap(noise(30, 40, 3))
    strided = wrap(np.asfortranarray(noise(30, 40, 3)))
    short, long = image.resize(dense, size), image.resize(strided, size)
    for name in "images", "scale", "offset":
        ours, expected = getattr(short, name), getattr(long, name)
        assert (type(ours), ours.dtype) == (type(expected), expected.dtype)
        assert_within(ours, expected, 0)
    assert short.K is short.depth is short.mask is None


def test_the_short_way_in_names_the_op_and_keeps_the_limit(monkeypatch):
    with pytest.raises(ValueError, match=r"^resize: size must be \(height, width\), each from 1"):
        image.resize(noise(4, 4), (0, 4))
    monkeypatch.setattr("pyrobust._ops.call.MAX_BYTES", 5000)
    with pytest.raises(ValueError, match=r"^resize: the result images is too large"):
        image.resize(noise(4, 4), (100, 100))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int16])
@pytest.mark.parametrize("shape", [(32, 32), (33, 37), (2, 41, 29), (300, 301)])
def test_views_of_planes_and_of_bgr_are_read_as_they_look(instruction_set, shape, dtype):
    dense = noise(*shape, 3).astype(dtype)
    planes, bgr = fenced(np.moveaxis(dense, -1, -3)), fenced(dense[..., ::-1])
    views = [np.moveaxis(planes, -3, -1), torch.from_numpy(planes).movedim(-3, -1), bgr[..., ::-1]]
    for view in views:
        for rows in slice(None), slice(1, None):  # the second is no view of anything dense
            expected = dense[..., rows, :, :]
            copy = image.resize(
                view[..., rows, :, :], expected.shape[-3:-1], interpolation="nearest"
            )
            assert type(copy.images) is type(view)
            assert_within(copy.images, expected, 0)
    if len(shape) == 2:
        assert_within(image.resize(views, shape, interpolation="nearest").images, [dense] * 3, 0)
