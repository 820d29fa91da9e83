"""A list of dense uint8 tensors skips the conversions, and no other list may."""

import pytest
import torch

from pyrobust import image
from tests.image.common import noise

ARRAYS = [noise(5 + b, 4, 3, seed=b) for b in range(4)]


@pytest.mark.parametrize(
    "change",
    [
        lambda last: last,
        lambda last: last.transpose(0, 1).contiguous().transpose(0, 1),
        lambda last: last.numpy(),
    ],
)
def test_the_last_item_may_differ_from_the_first(change):
    *tensors, last = map(torch.from_numpy, ARRAYS)
    found = image.preprocess([*tensors, change(last)], (6, 6))
    assert torch.equal(found, torch.from_numpy(image.preprocess(ARRAYS, (6, 6))))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (torch.Tensor.float, r"images\[3\] is float32, but images\[0\] is uint8"),
        (torch.Tensor.to_sparse, r"images\[3\] is not a dense tensor"),
        (lambda last: last.to("meta"), r"images\[3\] is on meta"),
    ],
)
def test_a_bad_item_is_named(change, message):
    *tensors, last = map(torch.from_numpy, ARRAYS)
    with pytest.raises(TypeError, match=message):
        image.preprocess([*tensors, change(last)], (6, 6))


def test_out_may_hold_the_images():
    out = torch.from_numpy(noise(4, 30, 30, 3))
    expected = image.gaussian_blur(list(out.flip(0)), 5)
    assert torch.equal(image.gaussian_blur(list(out)[::-1], 5, out=out), expected)
