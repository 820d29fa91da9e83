"""The native unfiltering and the two inflaters, against libpng."""

import zlib

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyrobust import _native, io
from pyrobust.io._images import read_stored, read_window
from tests.io.samples import png, png_of_pieces

HEIGHT, WIDTH = 300, 401


def filtered(rng, filters, row_bytes, levels=256):
    rows = rng.integers(0, levels, (len(filters), 1 + row_bytes), np.uint8)
    rows[:, 0] = filters
    return rows.tobytes()


@pytest.mark.parametrize(
    ("bits", "colour", "size"),
    [(8, 0, 1), (8, 4, 2), (8, 2, 3), (8, 6, 4), (16, 0, 2), (16, 4, 4)],
)
def test_every_size_and_run_of_filters(instruction_set, bits, colour, size):
    rng = np.random.default_rng(0)
    for width in [*range(1, 20), 64, 131]:
        for kinds in ([1], [3], [4], [0, 1], [2, 4], [0, 1, 2, 3, 4]):
            filters = rng.choice(kinds, rng.integers(1, 28))
            rows = filtered(rng, filters, width * size)
            expected = np.atleast_3d(
                imagecodecs.png_decode(png(width, len(filters), rows, bits, colour))
            )
            stored = np.frombuffer(rows, np.uint8).reshape(len(filters), -1)
            for top, left in ((0, 0), rng.integers(expected.shape[:2])):
                pixels = np.empty_like(expected[top:, left:], order="C")
                _native.unfilter_png(stored, int(left), pixels)
                assert_array_equal(pixels, expected[top:, left:])
            in_place = stored.copy()
            pixels = np.ndarray(expected.shape, expected.dtype, in_place)
            _native.unfilter_png(in_place, 0, pixels)
            assert_array_equal(pixels, expected)


def test_paeths_filter_for_every_three_neighbours(instruction_set):
    """Rows of pairs: under (corner, above) stands (left, the pixel in question)."""
    corner, above = np.divmod(np.arange(256 * 256), 256)
    rows = np.zeros((2, 1 + 2 * len(corner)), np.uint8)
    rows[:, 0], rows[0, 1::2], rows[0, 2::2] = (0, 4), corner, above
    upper, pixels = rows[0, 1:].astype(np.int16), np.empty((1, 2 * len(corner), 1), np.uint8)
    for left in range(0, 256, 5):
        lower = np.tile(np.int16([left, 0]), len(corner))
        near = np.stack([np.r_[0, lower[:-1]], upper, np.r_[0, upper[:-1]]])
        nearest = np.abs(near[0] + near[1] - near[2] - near).argmin(axis=0)
        rows[1, 1:] = (lower - np.choose(nearest, near)) % 256
        _native.unfilter_png(rows, 0, pixels)
        assert_array_equal(pixels.ravel(), lower)


@pytest.fixture(params=[40, 2], ids=["photo", "drawing"])
def rows(request):
    """Each kind goes to another inflater."""
    rng = np.random.default_rng(0)
    return filtered(rng, rng.integers(0, 5, HEIGHT), 3 * WIDTH, levels=request.param)


def in_pieces(stream, size=8192):
    pieces = [stream[at : at + size] for at in range(0, len(stream), size)]
    return png_of_pieces(WIDTH, HEIGHT, [b"", *pieces, b""], colour=2)


@pytest.mark.parametrize("size", [61, 8192, 10**6])
@pytest.mark.parametrize("level", [0, 6])
def test_the_chunks_may_part_the_stream_anywhere(rows, level, size):
    data = in_pieces(zlib.compress(rows, level), size)
    expected = imagecodecs.png_decode(png(WIDTH, HEIGHT, rows, colour=2))
    assert_array_equal(read_stored(data), expected)
    window = slice(120, HEIGHT - 1), slice(30, 200)
    assert_array_equal(read_window(data, "rgb", window)[0], expected[window])


def test_damage_beneath_right_chunk_checksums_is_refused(rows):
    stream = zlib.compress(rows)
    middle = len(stream) // 2
    for damaged, cause in [
        (stream[:-1] + bytes([stream[-1] ^ 1]), "do not decode.*BAD_DATA"),
        (stream[:middle] + bytes([stream[middle] ^ 1]) + stream[middle + 1 :], "do not decode"),
        (stream[:-4], "do not decode"),
        (zlib.compress(rows + b"\0"), "do not decode.*INSUFFICIENT_SPACE"),
        (zlib.compress(rows[:-1]), f"holds {len(rows) - 1} of {len(rows)} bytes"),
        (zlib.compress(b"\5" + rows[1:]), "unknown filter 5"),
    ]:
        with pytest.raises(io.BadFileError, match=cause):
            io.read_image(in_pieces(damaged))


@pytest.mark.parametrize(
    ("left", "shape"),
    [(0, (3, 4, 3)), (0, (2, 5, 3)), (1, (2, 4, 3)), (-1, (2, 4, 3)), (2**62, (2, 1, 4))],
)
def test_the_op_stays_inside_its_rows(left, shape):
    with pytest.raises(RuntimeError, match="hold no"):
        _native.unfilter_png(np.zeros((2, 13), np.uint8), left, np.zeros(shape, np.uint8))
