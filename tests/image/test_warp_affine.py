import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage

from pyrobust import ShapeError, image
from tests.image.common import assert_within, noise

MATRICES = np.stack(
    [
        cv2.getRotationMatrix2D((30, 20), angle, scale)
        for angle, scale in [(0, 1), (17, 1.3), (-100, 0.6), (180, 5.1)]
    ]
)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.uint8, 0.55), (np.float32, 0.01)])
def test_matches_scipy(instruction_set, channels, dtype, tolerance):
    source, fill = noise(50, 70, channels).astype(dtype), [7, 200, 0, 90][:channels]
    result = image.warp_affine(source, MATRICES, (45, 141), fill=fill)
    assert result.dtype == dtype
    rows, columns = np.mgrid[:45, :141]
    for warped, matrix in zip(result, MATRICES):
        x, y = np.tensordot(cv2.invertAffineTransform(matrix), [columns, rows, 1 + 0 * rows], 1)
        for c in range(channels):
            expected = ndimage.map_coordinates(
                source[..., c], [y, x], float, order=1, mode="grid-constant", cval=fill[c]
            )
            assert_within(warped[..., c], expected, tolerance)


def test_matches_opencv():
    pytest.importorskip("cv2", minversion="4.12")  # older ones round positions to 1/32 pixel
    source = noise(50, 70, 3)
    for matrix in MATRICES:
        result = image.warp_affine(source, matrix, (45, 141))
        assert_within(result, cv2.warpAffine(source, matrix, (141, 45)), 1)
        expected = cv2.warpAffine(source, matrix, (141, 45), flags=cv2.INTER_NEAREST)
        result = image.warp_affine(source, matrix, (45, 141), interpolation="nearest")
        assert np.mean(result != expected) < 1e-3


@pytest.mark.parametrize("dtype", [bool, np.uint16, np.float32, np.int64])
@pytest.mark.parametrize("shape", [(20, 33), (20, 33, 3)])
def test_nearest_moves_values_of_any_dtype(instruction_set, dtype, shape):
    source = noise(*shape).astype(dtype)
    expected = np.ones((40, *shape[1:]), dtype)
    expected[2:35, :20] = np.rot90(source, -1)
    matrix = np.array([[0, -1, 19.2], [1, 0, 1.7]])
    for M, inverse in [(matrix, False), (cv2.invertAffineTransform(matrix), True)]:
        result = image.warp_affine(
            source, M, (40, 33), interpolation="nearest", inverse=inverse, fill=1
        )
        assert result.dtype == dtype and np.array_equal(result, expected)


def test_bad_arguments_are_named():
    source = noise(8, 8, 3)
    with pytest.raises(ValueError, match=r"M = \(1, 2, 0, 2, 4, 0\) cannot be inverted"):
        image.warp_affine(source, [[1, 2, 0], [2, 4, 0]], (8, 8))
    with pytest.raises(ShapeError, match=r"M must have shape \(2, 3\).* got \(3, 3\)"):
        image.warp_affine(source, np.eye(3), (8, 8))
    with pytest.raises(TypeError, match="pass interpolation='nearest'"):
        image.warp_affine(source.astype(np.uint16), MATRICES, (8, 8))


@pytest.mark.parametrize(
    ("dtype", "interpolation"),
    [(torch.uint8, "bilinear"), (torch.float32, "bilinear"), (torch.int16, "nearest")],
)
def test_cuda_matches_the_cpu(on_cuda, dtype, interpolation):
    sources = [torch.from_numpy(noise(*shape, 3)).to(dtype) for shape in [(50, 70), (30, 9)]]
    arguments = {"M": MATRICES[1:3], "size": (66, 34), "interpolation": interpolation, "fill": 9}
    expected = image.warp_affine(sources, **arguments)
    assert torch.equal(on_cuda(image.warp_affine, sources, **arguments), expected)


def test_cuda_is_safe_without_checks(on_cuda):
    wild = torch.tensor([torch.nan, torch.inf, 0, 1e38]).reshape(4, 1, 1).expand(4, 2, 3)
    source = torch.from_numpy(noise(5, 6, 3))
    result = on_cuda(image.warp_affine, source, wild, (4, 4), check_finite=False)
    assert result.shape == (4, 4, 4, 3) and on_cuda.syncs in (None, 0)
