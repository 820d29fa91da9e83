import numpy as np
import pytest
import torch

from pyrobust import ShapeError, image
from tests.image.common import noise

IMAGES = [noise(*size, 3, seed=size[0]) for size in ((5, 6), (70, 33), (1, 1), (31, 140))]
AMOUNTS = np.array([0.3, 0.1, 0.2, 0.45])
every_op = pytest.mark.parametrize(
    ("op", "arguments", "per_image"),
    [
        (image.color_jitter, {"brightness": 1.2}, ("contrast", "hue")),
        (image.gaussian_blur, {"kernel_size": 5}, ("sigma",)),
        (image.rgb_to_hsv, {}, ()),
    ],
)


@every_op
def test_a_list_gives_a_list_of_each_images_result(op, arguments, per_image, instruction_set):
    results = op(IMAGES, **arguments, **dict.fromkeys(per_image, AMOUNTS))
    assert type(results) is list and len(results) == len(IMAGES)
    for result, source, amount in zip(results, IMAGES, AMOUNTS):
        assert np.array_equal(result, op(source, **arguments, **dict.fromkeys(per_image, amount)))


@every_op
def test_out_is_refused_before_it_is_written(op, arguments, per_image):
    out = np.zeros_like(IMAGES[0])
    with pytest.raises(ShapeError, match="out cannot be used with images of mixed sizes"):
        op(IMAGES, **arguments, out=out)
    assert not out.any()


@every_op
def test_cuda_matches_the_cpu(op, arguments, per_image, on_cuda):
    tensors = list(map(torch.from_numpy, IMAGES))
    arguments = arguments | dict.fromkeys(per_image, AMOUNTS)
    results, expected = on_cuda(op, tensors, **arguments), op(tensors, **arguments)
    assert len(results) == len(expected) and all(map(torch.equal, results, expected))
    assert not on_cuda.syncs
