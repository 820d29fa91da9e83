import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from pyrobust import image


def masks(height, width):
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:height, :width]
    disc = np.hypot(y - height / 2, x - width / 3) < height / 3
    noise = [rng.random((height, width)) < share for share in (0, 0.01, 0.5, 0.99, 1)]
    return np.stack([disc, ~disc, *noise])


def record(mask):
    counts = [len(list(run)) for _, run in itertools.groupby(mask.T.ravel().tolist())]
    return {"counts": [0] * int(mask[0, 0]) + counts, "size": list(mask.shape)}


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (37, 70)])
def test_plain_counts(instruction_set, size):
    expected = masks(*size)
    records = [record(mask) for mask in expected]
    assert_array_equal(image.decode_rle(records), expected)
    for each, mask in zip(records, expected):
        decoded = image.decode_rle(each)
        assert decoded.dtype == bool and decoded.flags.c_contiguous
        assert_array_equal(decoded.view("u1"), mask)
    assert image.decode_rle([], size).shape == (0, *size)
    assert image.decode_rle(records, device="cpu").dtype == torch.bool


def test_empty_runs_in_the_middle():
    assert image.decode_rle([1, 1, 0, 1, 1, 0, 2], (3, 2)).T.ravel().tolist() == [0, 1, 1, 0, 0, 0]


def test_compressed_counts_as_pycocotools_writes_them():
    coco = pytest.importorskip("pycocotools.mask")
    expected = masks(300, 410)
    records = coco.encode(np.asfortranarray(expected.transpose(1, 2, 0), "u1"))
    assert_array_equal(image.decode_rle(records), expected)
    assert_array_equal(image.decode_rle(records[0]["counts"].decode(), (300, 410)), expected[0])


@pytest.mark.parametrize(
    ("rle", "size", "cause"),
    [
        ([2, 3], (2, 3), r"add up to 5, but size \(2, 3\) has 6"),
        ([[6, 0], [2**62, 2**62]], (2, 3), r"rle\[1\] add up"),
        ([7, -1], (2, 3), "negative count -1"),
        ([1.5, 4.5], (2, 3), "dtype integer"),
        ("2 4", (2, 3), "at character 1"),
        ("2T", (2, 3), "cut short"),
        ("24", None, r"size must be \(height, width\)"),
        ({"counts": [6]}, None, "dict of counts and size"),
        ([{"counts": [6], "size": [2, 3]}, {"counts": [6], "size": [3, 2]}], None, r"rle\[1\] has"),
    ],
)
def test_bad_counts_are_named(rle, size, cause):
    with pytest.raises((TypeError, ValueError), match=f"decode_rle: .*{cause}"):
        image.decode_rle(rle, size)


def test_cuda_matches_the_cpu(on_cuda):
    expected = masks(23, 41)
    rows = [torch.tensor(record(mask)["counts"]) for mask in expected]
    counts = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    assert_array_equal(on_cuda(image.decode_rle, counts, (23, 41)), expected)
    counts[3, 5] += 1
    with pytest.raises(ValueError, match=r"rle\[3\] add up to 944"):
        on_cuda(image.decode_rle, counts, (23, 41))
