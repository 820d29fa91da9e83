import random
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyrobust import io
from pyrobust.io._images import read_window
from tests.io import fuzz, samples

FILES = samples.images() | samples.clouds() | samples.more_formats()


@st.composite
def tables(draw, least=0):
    count = draw(st.integers(least, 9))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    columns = {}
    for name in draw(st.permutations(["x", "y", "z", "nx", "ny", "nz", "quality"])):
        dtype = np.dtype(draw(st.sampled_from(list(samples.OLD_NAMES))))
        # Any bit pattern, with NaN, infinities and subnormal numbers among them.
        columns[name] = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return columns


def assert_holds(cloud, columns):
    with np.errstate(all="ignore"):
        for axis, name in enumerate("xyz"):
            np.testing.assert_array_equal(cloud.points[:, axis], columns[name].astype(float))
            normals = columns["n" + name].astype(cloud.points.dtype)
            np.testing.assert_array_equal(cloud.normals[:, axis], normals)
    np.testing.assert_array_equal(cloud.attributes["quality"], columns["quality"])


@pytest.mark.parametrize("encoding", samples.PLY_ENCODINGS)
@given(
    columns=tables(least=1),
    sizes=st.lists(st.integers(0, 6), max_size=5),
    newline=st.sampled_from(["\n", "\r\n"]),
    gap=st.sampled_from([" ", "\t", "  "]),
    old=st.booleans(),
    faces_first=st.booleans(),
)
def test_any_ply_reads_back(encoding, columns, sizes, newline, gap, old, faces_first):
    faces = [[(n + i) % len(columns["x"]) for i in range(size)] for n, size in enumerate(sizes)]
    cloud = io.read_points(samples.ply(columns, faces, encoding, newline, gap, old, faces_first))
    assert_holds(cloud, columns)
    fans = [[f[0], f[i], f[i + 1]] for f in faces for i in range(1, len(f) - 1)]
    assert cloud.faces.tolist() == fans if faces else cloud.faces is None


@pytest.mark.parametrize("encoding", samples.PCD_ENCODINGS)
@given(columns=tables(), newline=st.sampled_from(["\n", "\r\n"]))
def test_any_pcd_reads_back(encoding, columns, newline):
    assert_holds(io.read_points(samples.pcd(columns, encoding, newline=newline)), columns)


@pytest.mark.filterwarnings("ignore::Warning:PIL", "ignore:.*almost black")
@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_gives_a_result_or_a_bad_file_error(name):
    rng = random.Random(0)
    accepted = [fuzz.try_one(name, fuzz.mutate(FILES[name], rng)) for _ in range(60)]
    assert not all(accepted)


def test_no_changed_byte_of_a_png_changes_its_pixels_silently():
    data = samples.encoded(samples.picture(8, 8), "PNG")
    expected = io.read_image(data)
    for at in range(len(data)):
        try:
            image = io.read_image(data[:at] + bytes([data[at] ^ 0x20]) + data[at + 1 :])
        except io.BadFileError:
            continue
        np.testing.assert_array_equal(image, expected)


DECIMALS = st.from_regex(
    r"[-+]?([0-9]{1,18}\.?|[0-9]{0,12}\.[0-9]{1,12})([eE][-+]?[0-9]{1,2})?", fullmatch=True
)


def one_row(words):
    header = f"FIELDS x y z w\nSIZE 4 4 4 8\nCOUNT 1 1 1 {len(words)}\nPOINTS 1\nDATA ascii\n"
    return (header + " ".join(["0 0 0", *words])).encode()


@given(st.lists(DECIMALS | st.floats(allow_nan=False).map(repr), min_size=2, max_size=30))
def test_numbers_round_as_python_rounds_them(words):
    values = io.read_points(one_row(words)).attributes["w"]
    assert values.tobytes() == np.array([float(word) for word in words]).tobytes()


@pytest.mark.parametrize("word", ["-", ".", "-.", "1.2.3", "1-2", "1e", "0x10", "1_0", "1\0002"])
def test_what_only_looks_like_a_number(word):
    with pytest.raises(io.BadFileError, match=r"line 6 .* not a row of numbers"):
        io.read_points(one_row([word]))


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(("colour", "channels"), [(0, 1), (4, 2), (2, 3), (6, 4)])
@pytest.mark.parametrize("filters", ["00000", "00240", "31000", "00004", "20302", "44444"])
def test_any_mix_of_png_filters_reads_as_in_libpng(bits, colour, channels, filters):
    rng = np.random.default_rng(0)
    rows = b"".join(bytes([int(kind)]) + rng.bytes(7 * channels * bits // 8) for kind in filters)
    data = samples.png(7, 5, rows, bits, colour)
    stored = np.atleast_3d(imagecodecs.png_decode(data))
    expected = stored[..., [0, 1, 2] if channels > 2 else [0, 0, 0]] >> (bits - 8)
    np.testing.assert_array_equal(io.read_image(data), expected)
    if (bits, channels) == (16, 1):
        np.testing.assert_array_equal(io.read_raw_depth(data), stored[..., 0])


@given(
    filters=st.lists(st.integers(0, 4), min_size=6, max_size=6),
    layout=st.sampled_from([(8, 2, 21), (16, 0, 14), (8, 0, 7), (2, 0, 2)]),
    corner=st.tuples(st.integers(0, 5), st.integers(0, 6)),
    size=st.tuples(st.integers(1, 7), st.integers(1, 8)),
)
def test_a_window_of_a_png_is_that_part_of_the_whole(filters, layout, corner, size):
    (bits, colour, row_size), rng = layout, np.random.default_rng(0)
    rows = b"".join(bytes([kind]) + rng.bytes(row_size) for kind in filters)
    data = samples.png(7, 6, rows, bits, colour)
    window = tuple(slice(start, start + n) for start, n in zip(corner, size))
    pixels, whole = read_window(data, "rgb", window)
    np.testing.assert_array_equal(pixels, io.read_image(data)[window])
    assert whole == (6, 7)
    unknown_filter = samples.png(7, 6, b"\5" + rows[1:], bits, colour)
    too_short = samples.png(7, 6, rows[:row_size], bits, colour)
    last_pixel_changed = data[:-21] + bytes([data[-21] ^ 1]) + data[-20:]
    for damaged in (unknown_filter, too_short, last_pixel_changed, data[:-20]):
        with pytest.raises(io.BadFileError):
            read_window(damaged, "rgb", window)


def test_pngs_read_by_several_threads_share_no_memory():
    pictures = [np.asarray(samples.picture(200 + 8 * n, 300)) for n in range(4)] * 5
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(io.read_image, [samples.encoded(p, "PNG") for p in pictures]))
    assert all(map(np.array_equal, images, pictures))
