"""TIFF, PGM, PPM, PFM, EXR and NPY give their values as stored; JPEG padding; 12-bit data."""

from io import BytesIO

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from pyrobust import io
from tests.io.samples import encoded, exr, more_formats, npy, padded, picture, restarting_jpeg, tiff

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
Y, X = np.mgrid[:37, :45]
DEPTH, LABELS, PHOTO = 500 + 21 * Y + 11 * X, X // 16 + Y // 16 * 4, np.array(picture())


@pytest.mark.parametrize("dtype", ["u2", "i2", "u4", "i4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("byteorder", "<>")
def test_tiff_depth_of_any_type_and_layout(dtype, byteorder):
    for options in (
        {},
        {"compression": "zlib", "predictor": dtype not in ("i8", "u8")},
        {"compression": "lzw", "tile": (16, 32)},
        {"compression": "zstd", "bigtiff": True, "rowsperstrip": 5},
        {"photometric": "miniswhite"},
    ):
        data = tiff(DEPTH.astype(dtype), byteorder=byteorder, **options)
        assert io.read_raw_depth(data).dtype == dtype
        assert_array_equal(io.read_depth(data, 0.5, exif_rotation=True), DEPTH / 2)
        if "f" not in dtype:
            assert_array_equal(io.read_mask(data), DEPTH)


def test_min_is_white_changes_colours_but_not_labels():
    data = tiff(LABELS.astype("u1"), photometric="miniswhite")
    assert_array_equal(io.read_mask(data), LABELS)
    assert_array_equal(io.read_image(data), Image.open(BytesIO(data)).convert("RGB"))
    assert_array_equal(io.read_mask(tiff(LABELS > 5)), LABELS > 5)
    fax = encoded(LABELS > 5, "TIFF", compression="group4")
    white_fax = fax.replace(b"\x06\x01\x03\0\1\0\0\0\1", b"\x06\x01\x03\0\1\0\0\0\0")
    assert_array_equal(io.read_image(white_fax), ~io.read_image(fax))
    assert_array_equal(io.read_mask(white_fax), LABELS > 5)


@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_planar_tiff(factor):
    planes = (PHOTO.astype(factor.dtype) * factor).transpose(2, 0, 1)
    assert_array_equal(io.read_image(tiff(planes, photometric="rgb", planarconfig=2)), PHOTO)


@pytest.mark.parametrize("mode", ["CMYK", "P", "1", "LA", "RGBA", "YCbCr"])
def test_tiff_colours_are_pillows(mode):
    data = encoded(picture().convert(mode), "TIFF", compression="tiff_lzw")
    assert_array_equal(io.read_image(data), Image.open(BytesIO(data)).convert("RGB"))
    turned = encoded(picture().convert(mode), "TIFF", compression="tiff_lzw", tiffinfo={274: 6})
    assert_array_equal(io.read_image(turned), io.read_image(data))
    assert_array_equal(io.read_image(turned, exif_rotation=True), np.rot90(io.read_image(data), -1))


@pytest.mark.parametrize("binary", [0, 1])
def test_netpbm_as_opencv_writes_it(binary):
    def written(suffix, values):
        return cv2.imencode(suffix, values, [cv2.IMWRITE_PXM_BINARY, binary])[1].tobytes()

    assert_array_equal(io.read_raw_depth(written(".pgm", DEPTH.astype("u2"))), DEPTH)
    assert_array_equal(io.read_mask(written(".pgm", LABELS.astype("u1"))), LABELS)
    assert_array_equal(io.read_image(written(".ppm", PHOTO[..., ::-1])), PHOTO)
    assert_array_equal(io.read_depth(written(".pfm", DEPTH.astype("f4")), 1), DEPTH)
    floats = written(".pfm", PHOTO[..., ::-1] / np.float32(255))
    assert_array_equal(io.read_image(floats, white=1), PHOTO)


def test_a_pgms_greatest_value_scales_colours_but_not_depth():
    data = b"P5\r\n# 12 bits\r\n3 1\r\n4095\r\n" + np.array([0, 2048, 4095], ">u2").tobytes()
    assert io.read_raw_depth(data).tolist() == [[0, 2048, 4095]]
    assert io.read_image(data)[0, :, 0].tolist() == [0, 128, 255]
    assert io.read_image(b"P2 2 1 3 1 3")[0, :, 0].tolist() == [85, 255]


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize(
    "names", ["Y", "Z", "R G B", "R G B A", "View.Depth.Z View.Normal.Z View.Normal.X"]
)
def test_exr_depth(names, dtype):
    channels = {name: (DEPTH * ("Normal" not in name)).astype(dtype) for name in names.split()}
    assert_array_equal(io.read_depth(exr(channels), 2), 2 * DEPTH)


def test_exr_colour_beside_depth():
    data = exr({"RGB": PHOTO / np.float32(255), "Z": PHOTO[..., 0].astype("f4")})
    assert_array_equal(io.read_image(data, white=1), PHOTO)
    assert_array_equal(io.read_depth(data, 1), PHOTO[..., 0])
    with pytest.raises(io.BadFileError, match=r"white=1\.0"):
        io.read_image(data)


def test_npy_images():
    for depth in (DEPTH.astype(">u2"), np.asfortranarray(DEPTH, "f8"), DEPTH[..., None]):
        assert_array_equal(io.read_depth(npy(depth), 1), DEPTH)
    assert_array_equal(io.read_image(npy(PHOTO)), PHOTO)
    assert_array_equal(io.read_mask(npy(LABELS > 5)), LABELS > 5)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (npy(np.array([{}])), "pickled"),
        (npy(PHOTO.transpose(2, 0, 1)), r"\(3, 40, 56\)"),
        (exr({"U": DEPTH.astype("f4"), "V": DEPTH.astype("f4")}), "which of its channels"),
        (exr({"RGB": PHOTO.astype("f4")}), "colour image"),
        (b"P5 1 1 1000\n\xff\xff", "allows only 1000"),
        (b"P5 1 1 1000\n\0\0\1\1", "2 bytes more"),
    ],
    ids=range(6),
)
def test_what_is_unclear_is_refused(data, cause):
    with pytest.raises(io.BadFileError, match=cause):
        io.read_raw_depth(data)


@pytest.mark.parametrize("name", ["tiled tiff", "float tiff", "pgm", "pfm", "exr", "image npy"])
def test_no_part_of_depth_passes_for_the_whole(name):
    data = more_formats()[name]
    for size in [*range(12, len(data), len(data) // 40), len(data) - 1]:
        with pytest.raises(io.BadFileError, match="truncated"):
            io.read_raw_depth(data[:size])
    with pytest.raises(io.BadFileError, match="max_pixels"):
        io.read_raw_depth(data, max_pixels=16 * 24 - 1)


def test_12_bit_data_warns_and_can_be_read(tmp_path):
    path = tmp_path / "camera.png"
    cv2.imwrite(str(path), PHOTO[..., ::-1].astype("u2") * 16 + 15)
    with pytest.warns(UserWarning, match=r"camera\.png.*almost black.*white=4095") as caught:
        dark = io.read_image(path)
    assert caught[0].filename == __file__
    assert_array_equal(io.read_image(path, white=65535), dark)
    assert_array_equal(io.read_image(path, white=4095), PHOTO)
    with pytest.raises(io.BadFileError, match="outside 0 to white=1023"):
        io.read_image(path, white=1023)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("padding", [b"\0", bytes(300), b"\x55" * 40, b"\x12\x34\x56", b"\0\0\xff"])
def test_jpeg_padding_passes_and_lost_data_does_not(progressive, padding):
    clean = restarting_jpeg(progressive, (64, 96))
    data = padded(clean, padding)
    assert_array_equal(io.read_image(data), io.read_image(clean))
    first, second = (data.index(marker, 400) for marker in (b"\xff\xd0", b"\xff\xd1"))
    with pytest.raises(io.BadFileError, match="damaged"):
        io.read_image(data[:first] + data[second:])


def test_padding_does_not_stand_in_for_lost_data():
    clean = restarting_jpeg(picture_size=(64, 96))
    end = clean.index(b"\xff\xd3")
    for lost in range(20, 200, 9):
        for filler in (b"", bytes(lost), bytes(2000)):
            with pytest.raises(io.BadFileError, match="damaged"):
                io.read_image(padded(clean[: end - lost] + filler + clean[end:], bytes(16)))


@pytest.mark.parametrize("filler", [b"\x55", b" ", b"\xaa"])
def test_no_other_filler_stands_in_for_lost_data(filler):
    clean = encoded(picture(64, 96), "JPEG")
    for lost in range(20, 600, 7):
        with pytest.raises(io.BadFileError, match="damaged"):
            io.read_image(clean[:-lost] + filler * 5000 + clean[-2:])


@pytest.mark.parametrize("min_size", [None, 8])
@pytest.mark.parametrize("optimize", [False, True])
def test_a_hole_of_zeros_in_a_jpeg_is_refused(optimize, min_size):
    clean = encoded(picture(64, 96), "JPEG", optimize=optimize, quality=90)
    unnoticed_by_libjpeg = 0
    for start in range(clean.index(b"\xff\xda") + 14, len(clean) - 66, 11):
        with pytest.raises(io.BadFileError, match="damaged") as caught:
            io.read_image(clean[:start] + bytes(64) + clean[start + 64 :], min_size)
        unnoticed_by_libjpeg += "zeros stand in" in str(caught.value)
    assert unnoticed_by_libjpeg


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"progressive": True}])
def test_zeros_that_are_no_hole_pass(mode, options):
    """In a flat area, in the header and after the end."""
    canvas = Image.new("RGB", (640, 480), "white")
    canvas.paste(picture(16, 16), (300, 200))
    clean = encoded(canvas.convert(mode), "JPEG", **options)
    assert not options or bytes(48) in clean
    data = clean[:2] + b"\xff\xfe\0\x66" + bytes(100) + clean[2:] + bytes(100)
    assert_array_equal(io.read_image(data), Image.open(BytesIO(clean)).convert("RGB"))


def test_a_webcam_frame_without_huffman_tables():
    clean = restarting_jpeg()
    bare = clean[: clean.index(b"\xff\xc4")] + clean[clean.index(b"\xff\xdd") :]
    assert_array_equal(io.read_image(padded(bare, bytes(20))), io.read_image(clean))


@pytest.mark.parametrize("numbers", [b"\0\1", b"\2\1", b"\1\2", b"\1\0"])
def test_a_bad_colour_profile_is_harmless(numbers):
    clean = encoded(picture(), "JPEG")
    data = clean[:2] + b"\xff\xe2\0\x14ICC_PROFILE\0" + numbers + b"abcd" + clean[2:]
    assert_array_equal(io.read_image(data), io.read_image(clean))
    with pytest.raises(io.BadFileError, match="damaged"):
        io.read_image(data[:-400] + b"\xff\xd9")


@pytest.mark.parametrize(
    ("least", "size"),
    [((5, 7), (5, 7)), ((6, 7), (10, 14)), ((20, 1), (20, 28)), ((99, 9), (40, 56))],
)
def test_a_jpeg_may_come_smaller(least, size):
    exif = Image.Exif()
    exif[274] = 6
    data = encoded(picture(), "JPEG", exif=exif)
    assert io.read_image(data, least).shape[:2] == size
    assert io.read_image(data, least[::-1], exif_rotation=True).shape[:2] == size[::-1]
    assert io.read_image(encoded(picture(), "PNG"), least).shape[:2] == (40, 56)
