import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import ndimage

from pyrobust import ShapeError, points
from tests.points.common import lmo_frame


def reference(depth, max_distance=np.inf):
    (measured,) = np.nonzero(depth.ravel() > 0)
    if not len(measured):
        return np.zeros_like(depth)
    v, u = np.indices(depth.shape).reshape(2, -1)
    squared = (v[:, None] - v[measured]) ** 2 + (u[:, None] - u[measured]) ** 2
    nearest = depth.ravel()[measured[squared.argmin(1)]]
    return np.where(squared.min(1) <= max_distance**2, nearest, 0).reshape(depth.shape)


def sparse(size, dtype=np.float32):
    """Images from empty to full, in which no two pixels have one depth."""
    rng = np.random.default_rng(0)
    values = rng.permutation(size[0] * size[1]).reshape(size) + 1
    masks = [rng.random(size) < share for share in (0, 0.002, 0.02, 0.3, 0.95)]
    lattice = (np.indices(size) % 4 == 0).all(0)  # full of ties
    return (np.stack([*masks, lattice]) * values).astype(dtype)


SIZES = [(1, 1), (1, 50), (33, 9), (70, 27)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("max_distance", [None, 0, 2.5, 5])
def test_takes_the_nearest_and_then_the_first(instruction_set, size, max_distance):
    depths = sparse(size)
    limit = np.inf if max_distance is None else max_distance
    filled = points.fill_depth(depths, max_distance=max_distance)
    assert_array_equal(filled, [reference(depth, limit) for depth in depths])


def test_every_kind_of_hole_and_depth():
    depth = np.array([[np.nan, 2, -1, np.inf, 0, 3, -np.inf]])
    assert points.fill_depth(depth).tolist() == [[2, 2, 2, 2, 3, 3, 3]]
    assert points.fill_depth(depth, max_distance=0).tolist() == [[0, 2, 0, 0, 0, 3, 0]]
    filled = points.fill_depth(np.array([[0, 1000]], np.uint16), scale=0.5)
    assert filled.dtype == np.float32 and filled.tolist() == [[500, 500]]
    assert points.fill_depth(np.empty((0, 5))).shape == (0, 5)


def test_a_real_frame_agrees_with_scipys_distances(data_dir):
    holes = lmo_frame(data_dir)[1] == 0
    indices = np.arange(holes.size).reshape(holes.shape)
    sources = points.fill_depth(np.where(holes, 0, indices + 1.0)).astype(int) - 1
    steps = np.subtract(np.unravel_index(sources, holes.shape), np.indices(holes.shape))
    assert holes.any() and not holes.ravel()[sources].any()
    assert_array_equal((steps**2).sum(0), np.rint(ndimage.distance_transform_edt(holes) ** 2))


def test_the_longest_side():
    depth = np.zeros((2, 16384), np.float32)
    depth[0, 0], depth[1, -1] = 1, 2
    assert_array_equal(points.fill_depth(depth), reference(depth))
    assert_array_equal(points.fill_depth(depth.T), reference(depth).T)


@pytest.mark.parametrize(
    ("depth", "options", "error", "message"),
    [
        (np.ones((9, 9, 3)), {}, ShapeError, "read as a colour image"),
        (np.ones((1, 16385)), {}, ValueError, "no side over 16384"),
        (np.ones((9, 9)), {"max_distance": -1}, ValueError, "must not be negative"),
    ],
)
def test_errors_name_the_cause(depth, options, error, message):
    with pytest.raises(error, match=f"fill_depth: .*{message}"):
        points.fill_depth(depth, **options)


@pytest.mark.parametrize(
    ("size", "dtype", "max_distance"),
    [((1, 1), "f4", None), ((70, 27), "f4", None), ((9, 140), "f8", 5), ((33, 9), "i2", 2.5)],
)
def test_cuda_gives_the_same(on_cuda, size, dtype, max_distance):
    depths = torch.from_numpy(sparse(size, dtype))
    filled = on_cuda(points.fill_depth, depths, max_distance=max_distance)
    assert torch.equal(filled, points.fill_depth(depths, max_distance=max_distance))
    assert not on_cuda.syncs
