import numpy as np
import pytest
import torch

from pyrobust import ShapeError, io, points
from tests.points.common import random_cloud
from tests.points.hard_clouds import HARD_CLOUDS, naive_knn, open3d_cloud, padded_batch

EYE = np.array([0.3, 5.0, -2.0])


def spreads(cloud, k, radius=np.inf):
    """The covariance of each point's neighbours."""
    rows = naive_knn(cloud, cloud, k, radius)[1]
    offsets = [cloud[row[row >= 0]].astype(float) - p for p, row in zip(cloud, rows)]
    return np.array([np.cov(each.T, bias=True) for each in offsets])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-7), (np.float64, 1e-11)])
@pytest.mark.parametrize("k", [3, 30, 300])
def test_equals_numpys_eigenvector(instruction_set, k, dtype, tolerance):
    cloud = random_cloud(310, dtype=dtype)
    expected = np.linalg.eigh(spreads(cloud, k))[1][:, :, 0]
    expected *= np.sign((expected * (EYE - cloud)).sum(1, keepdims=True))
    normals = points.estimate_normals(cloud, k, viewpoint=EYE)
    assert normals.dtype == dtype
    np.testing.assert_allclose(normals, expected, atol=tolerance, rtol=0)


def test_a_k_beyond_the_cloud_fits_one_plane():
    cloud = random_cloud(1030, dtype=float) * (3, 2, 1)
    cosines = points.estimate_normals(cloud, 2000) @ np.linalg.eigh(np.cov(cloud.T))[1][:, 0]
    np.testing.assert_allclose(np.abs(cosines), 1, atol=1e-12)


@pytest.mark.parametrize("radius", [None, 0.5])
@pytest.mark.parametrize("kind", HARD_CLOUDS)
def test_is_always_a_unit_vector_of_least_spread(kind, radius):
    cloud = HARD_CLOUDS[kind](200).astype(float)
    normals = points.estimate_normals(cloud, 12, radius=radius, viewpoint=EYE)
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1, atol=1e-12)
    assert ((normals * unit(EYE - cloud)).sum(1) >= -1e-12).all()
    covariances = spreads(cloud, 12, radius or np.inf)
    least, _, most = np.linalg.eigvalsh(covariances).T
    assert (np.einsum("ni,nij,nj->n", normals, covariances, normals) <= least + 1e-11 * most).all()


def test_without_a_plane_it_faces_the_viewpoint():
    assert points.estimate_normals(np.empty((0, 3))).shape == (0, 3)
    np.testing.assert_allclose(points.estimate_normals([[3, 0, 4]] * 2), [[-0.6, 0, -0.8]] * 2)
    np.testing.assert_array_equal(points.estimate_normals([[0, 0, 0]]), [[0, 0, 1]])
    line = np.arange(9.0)[:, None] * (1, 1, 0) + (0, 0, 2)
    np.testing.assert_allclose(points.estimate_normals(line), [[0, 0, -1]] * 9, atol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "power"), [(np.float32, -100), (np.float32, 55), (float, -900), (float, 490)]
)
def test_any_scale(dtype, power):
    cloud = random_cloud(100, dtype=dtype)
    normals = points.estimate_normals(cloud * dtype(2.0**power))
    np.testing.assert_allclose(normals, points.estimate_normals(cloud), atol=1e-12)


def test_a_batch_equals_its_clouds():
    lengths, eyes = [50, 0, 21], random_cloud(3)
    clouds, out = padded_batch(lengths, 50), np.ones((3, 50, 3), np.float32)
    assert points.estimate_normals(clouds, viewpoint=eyes, lengths=lengths, out=out) is out
    for b, length in enumerate(lengths):
        expected = points.estimate_normals(clouds[b, :length], viewpoint=eyes[b])
        np.testing.assert_array_equal(out[b, :length], expected)
        assert not out[b, length:].any()


def test_agrees_with_open3d_on_a_scan(data_dir):
    open3d = pytest.importorskip("open3d")
    scan = io.read_points(data_dir / "clouds/small_gicp/source.ply").points.astype(float)
    theirs = open3d_cloud(open3d, scan)
    theirs.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(30))
    theirs.orient_normals_towards_camera_location()
    errors = np.linalg.norm(points.estimate_normals(scan) - np.asarray(theirs.normals), axis=1)
    # The rest are lines of the scanner, whose normal or its sign hangs on rounding.
    assert np.mean(errors < 1e-5) > 0.995


def test_bad_arguments_are_named():
    cloud = random_cloud(9)
    with pytest.raises(ValueError, match="estimate_normals: k must be at least 3"):
        points.estimate_normals(cloud, 2)
    with pytest.raises(ValueError, match="viewpoint must be finite, but holds nan"):
        points.estimate_normals(cloud, viewpoint=(0, np.nan, 0))
    with pytest.raises(ShapeError, match=r"viewpoint must have shape \(3,\), got \(2, 3\)"):
        points.estimate_normals(cloud, viewpoint=cloud[:2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cuda_equals_the_cpu(on_cuda, dtype):
    clouds = torch.from_numpy(np.stack([make(40) for make in HARD_CLOUDS.values()]).astype(dtype))
    eyes = torch.from_numpy(random_cloud(len(clouds)))
    options = {"radius": 1.5, "viewpoint": eyes, "lengths": [40] * 8 + [0, 33]}
    normals = on_cuda(points.estimate_normals, clouds, 9, check_finite=False, **options)
    assert torch.equal(normals, points.estimate_normals(clouds, 9, **options))
    assert not on_cuda.syncs
