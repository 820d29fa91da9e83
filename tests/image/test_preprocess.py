import itertools

import numpy as np
import pytest
import torch
from PIL import Image

from pyrobust import ShapeError, image
from tests.image.common import FILTERS, MEAN, STD, assert_within, augmented, noise, pillow_resize


@pytest.mark.parametrize("interpolation", FILTERS)
def test_matches_pillow_at_any_size(instruction_set, interpolation):
    rng = np.random.default_rng(0)
    for seed in range(150):
        height, width, *size = (int(n) for n in np.exp(rng.uniform(0, 4.6, 4)))
        source = noise(height, width, seed % 4 + 1, seed=seed)
        result = image.preprocess(
            source, size, interpolation=interpolation, channels_last=seed % 8 > 3
        )
        assert result.dtype == np.float32
        expected = pillow_resize(source, size, interpolation)
        assert_within(result.transpose(1, 2, 0), expected, 0 if interpolation == "nearest" else 1.2)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize(
    ("shape", "size"),
    [((3, 9000), (2, 1)), ((3000, 40), (2, 50)), ((1, 2), (7, 3000)), ((900, 5), (70, 13))],
)
def test_matches_pillow_at_extreme_scales(instruction_set, interpolation, shape, size):
    source = noise(*shape, 3)
    result = image.preprocess(source, size, interpolation=interpolation)
    assert_within(result.transpose(1, 2, 0), pillow_resize(source, size, interpolation), 1.5)


def test_bicubic_passes_are_in_pillows_order():
    pytest.importorskip("PIL", minversion="13")
    source = noise(50, 40, 3)
    for size in itertools.product(range(10, 60, 4), range(15, 50, 3)):
        expected = Image.fromarray(source).resize(size[::-1], Image.BICUBIC)
        result = image.preprocess(source, size, interpolation="bicubic")
        assert_within(result.transpose(1, 2, 0), expected, 1.2)


@pytest.mark.parametrize("interpolation", FILTERS)
def test_matches_pillow_on_photos(data_dir, interpolation):
    paths = sorted((data_dir / "photos").glob("*.jpg"))[::4]
    photos = [Image.open(path).convert("RGB") for path in paths]
    expected = [photo.resize((224, 200), FILTERS[interpolation]) for photo in photos]
    result = image.preprocess(photos, (200, 224), interpolation=interpolation)
    assert_within(result.transpose(0, 2, 3, 1), np.stack(expected), 1.2)


@pytest.mark.parametrize("interpolation", FILTERS)
def test_every_argument_at_once(instruction_set, interpolation):
    rng = np.random.default_rng(1)
    count, size = 60, (32, 16)  # powers of two, so that Pillow's sums are exact after padding
    sources = [noise(*rng.integers(5, 60, 2), 3, seed=seed) for seed in range(count)]
    corners = rng.integers(-80, 160, (count, 2)) / 4
    boxes = np.hstack([corners, corners + rng.integers(1, 300, (count, 2)) / 4])
    flip, shift = rng.random(count) < 0.5, rng.integers(-20, 20, (count, 2))
    erase = np.sort(rng.integers(-5, 36, (count, 2, 2)), axis=1).reshape(count, 4)
    erase[::3] = 0
    arguments = {"boxes": boxes, "flip": flip, "shift": shift, "erase": erase}
    for channels_last in (False, True):
        result = image.preprocess(
            *(sources, size),
            **arguments,
            interpolation=interpolation,
            mean=MEAN,
            std=STD,
            channels_last=channels_last,
        )
        for b, source in enumerate(sources):
            resized = pillow_resize(source, size, interpolation, boxes[b])
            expected = augmented(resized, flip[b], shift[b], erase[b])
            assert_within(result[b] * STD[:, None, None] + MEAN[:, None, None], expected, 1.2)


@pytest.mark.parametrize("interpolation", FILTERS)
def test_whole_boxes_of_the_same_size_are_exact_crops(instruction_set, interpolation):
    source = noise(40, 50, 3)
    crops = image.preprocess(
        source, (10, 30), boxes=[[5, 7, 35, 17], [20, 30, 50, 40]], interpolation=interpolation
    )
    assert_within(crops.transpose(0, 2, 3, 1), [source[7:17, 5:35], source[30:, 20:]], 0)


def test_a_box_that_passes_the_edge_by_rounding_shows_no_black():
    white = np.full((9, 9, 1), 255, np.uint8)
    assert_within(image.preprocess(white, (40, 40), boxes=[-1e-4, 0, 9.0001, 9]).min(), 255, 1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("std", [STD, 1e8, 1e-3])  # also subnormal and infinite in float16
def test_other_dtypes_round_the_float32_result(instruction_set, dtype, std):
    batch, arguments = torch.from_numpy(noise(2, 20, 30, 3)), {"mean": MEAN, "std": std}
    expected = image.preprocess(batch, (17, 43), shift=(2, 1), **arguments).to(dtype)
    result = image.preprocess(batch, (17, 43), shift=(2, 1), **arguments, dtype=dtype)
    assert result.dtype == dtype
    assert torch.equal(result, expected)


def test_uint8_results(instruction_set):
    source = noise(20, 30, 3)
    floats = image.preprocess(source, (33, 41), interpolation="bicubic")
    result = image.preprocess(source, (33, 41), interpolation="bicubic", dtype=np.uint8)
    assert result.dtype == np.uint8
    assert_within(result, floats, 0.55)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_memory_formats_and_out(channels_last, layout):
    batch = torch.from_numpy(noise(2, 20, 30, 3))
    expected = image.preprocess(batch, (8, 9))
    result = image.preprocess(batch, (8, 9), channels_last=channels_last)
    assert result.is_contiguous(memory_format=torch.channels_last) == channels_last
    out = torch.empty(2, 3, 8, 9, memory_format=layout)
    assert image.preprocess(batch, (8, 9), channels_last=channels_last, out=out) is out
    assert torch.equal(out, expected) and torch.equal(result, expected)
    with pytest.raises(ShapeError, match=r"out must have shape \(2, 3, 9, 8\), got \(2, 3, 8, 9\)"):
        image.preprocess(batch, (9, 8), channels_last=channels_last, out=out)


def test_grey_and_empty_batches():
    assert image.preprocess(noise(5, 6), (3, 4)).shape == (1, 3, 4)
    assert image.preprocess(noise(0, 5, 6, 3), (3, 4)).shape == (0, 3, 3, 4)


RGB = noise(20, 30, 3)


@pytest.mark.parametrize(
    ("images", "arguments", "error", "message"),
    [
        (RGB.transpose(2, 0, 1), {}, ShapeError, r"got \(3, 20, 30\). Is it channels-first"),
        (noise(2, 3, 20, 30), {}, ShapeError, "channels-first"),
        (noise(8, 20, 30), {}, ShapeError, "batch of grey images needs a last axis"),
        ([RGB, RGB[:0]], {}, ShapeError, r"images\[1\] is zero-sized: its shape is \(0, 30, 3\)"),
        ([RGB, RGB[..., 0]], {}, ShapeError, r"images\[1\] has other channels"),
        ([RGB, None], {}, TypeError, r"images\[1\] must be an array of numbers, got NoneType"),
        ([], {}, ValueError, "empty list"),
        (RGB / 255, {}, TypeError, "must have dtype uint8, got float64"),
        (Image.new("P", (4, 4)), {}, TypeError, "mode P. Call .convert"),
        (RGB, {"size": 8}, TypeError, r"size must be \(height, width\), got 8"),
        (RGB, {"size": (0, 8)}, ValueError, r"from 1 to 65536, got \(0, 8\)"),
        (RGB, {"size": (65536, 65536)}, ValueError, "too large"),
        (RGB, {"boxes": [5, 5, 5, 9]}, ValueError, r"boxes = \(5, 5, 5, 9\) is empty"),
        (RGB, {"boxes": [[0, 0, 4, 4], [9, 5, 4, 9]]}, ValueError, r"boxes\[1\] .* is inverted"),
        (RGB, {"boxes": [0, 0, np.nan, 4]}, ValueError, r"\(0, 0, nan, 4\) is not finite"),
        (RGB, {"boxes": [0, 0, 1e30, 4]}, ValueError, "from the origin"),
        ([RGB] * 2, {"boxes": np.ones((3, 4))}, ShapeError, r"\(2, 4\) with one .* got \(3, 4\)"),
        (RGB, {"flip": 0.5}, ValueError, "neither true nor false"),
        (RGB, {"shift": (0.5, 0)}, ValueError, "whole pixels"),
        (RGB, {"erase": (4, 4, 2, 6)}, ValueError, "erase .* is inverted"),
        (RGB, {"mean": MEAN / 255, "std": STD / 255}, ValueError, "0.485 .* Multiply both by 255"),
        (RGB, {"std": 0}, ValueError, "std must be positive"),
        (RGB, {"mean": [1, 2]}, ShapeError, r"one for each channel, \(3,\), got shape \(2,\)"),
        (RGB, {"mean": MEAN, "dtype": "uint8"}, ValueError, "need a float dtype"),
        (RGB, {"dtype": torch.int32}, TypeError, "dtype must be float32, .* got int32"),
        (RGB, {"dtype": torch.bfloat16}, TypeError, "NumPy has no bfloat16"),
        (RGB, {"interpolation": "area"}, ValueError, "'bicubic', got 'area'"),
    ],
)
def test_bad_arguments_are_named(images, arguments, error, message):
    with pytest.raises(error, match=f"^preprocess: .*{message}"):
        image.preprocess(images, **{"size": (8, 8)} | arguments)


@pytest.mark.parametrize("interpolation", FILTERS)
def test_cuda_matches_the_cpu(on_cuda, interpolation):
    sources = [
        torch.from_numpy(noise(*shape, 3)) for shape in [(109, 7), (210, 132), (1, 1), (40, 44)]
    ]
    arguments = {
        "interpolation": interpolation,
        "boxes": [[0, 0, 7, 109], [0, 0, 132, 210], [-1, -1, 3, 2], [-8.5, 3.25, 400, 50]],
        "flip": torch.tensor([True, False, False, True]),
        "shift": [[3, -2], [0, 0], [-4, 66], [1, 1]],
        "erase": [[0, 0, 0, 0], [3, 60, 34, 66], [0, 0, 0, 0], [-3, -3, 4, 4]],
        "mean": MEAN,
        "std": STD,
    }
    expected = image.preprocess(sources, (70, 36), **arguments)
    assert_within(
        on_cuda(image.preprocess, sources, (70, 36), **arguments), expected, 0.1 / STD.min()
    )


@pytest.mark.parametrize(
    ("channels", "dtype"),
    [(1, torch.uint8), (2, torch.float16), (3, torch.bfloat16), (4, torch.float64)],
)
def test_cuda_writes_every_format(on_cuda, channels, dtype):
    batch = torch.from_numpy(noise(2, 90, 50, channels))
    arguments = {"dtype": dtype, "channels_last": channels > 2}
    result = on_cuda(image.preprocess, batch, (5, 4), **arguments)
    expected = image.preprocess(batch, (5, 4), **arguments)
    assert (result.dtype, result.stride()) == (dtype, expected.stride())
    assert_within(result.double(), expected.double(), 0.1 if channels == 4 else 1)


def test_cuda_is_safe_and_does_not_sync_without_checks(on_cuda):
    nan, inf = torch.nan, torch.inf
    boxes = torch.tensor([[0, 0, 30, 20], [nan] * 4, [9, 9, 2, 2], [inf, -inf, inf, 3]])
    source = torch.from_numpy(RGB)
    wild = {"boxes": boxes, "erase": boxes.flip(0), "shift": boxes[:, :2], "check_finite": False}
    result = on_cuda(image.preprocess, source, (6, 7), **wild)
    assert on_cuda.syncs in (None, 0)
    assert result.isfinite().all()
    assert_within(result[0, :, 3:], image.preprocess(source, (6, 7))[:, 3:], 0.1)
