import dataclasses

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pyrobust import points
from pyrobust.points import Mesh
from tests.cuda_simulator.runners import in_a_graph
from tests.points.meshes import ball, card, mixed, soup, weights_of


def sampled(mesh, n, seed=0):
    return points.sample_surface(mesh, n, generator=torch.Generator().manual_seed(seed))


def test_faces_are_drawn_by_area():
    mesh = ball(700)
    a, b, c = np.moveaxis(mesh.points.astype(float)[mesh.faces], 1, 0)
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1)
    order = np.argsort(areas)[20:]  # so that the groups of faces differ greatly
    faces = sampled((mesh.points, mesh.faces[order]), 400_000).faces
    expected = areas[order] / areas[order].sum() * len(faces)
    assert stats.chisquare(np.bincount(faces, minlength=len(order)), expected).pvalue > 0.001


def test_points_are_uniform_across_faces():
    drawn = sampled(card(4, 2, z=3), 100_000)
    counts, *_ = np.histogram2d(*drawn.points[:, :2].T, bins=20, range=[[-2, 2], [-1, 1]])
    assert counts.sum() == 100_000 and stats.chisquare(counts.ravel()).pvalue > 0.001
    assert_allclose(drawn.points[:, 2], 3, rtol=2e-7)
    assert (drawn.normals == [0, 0, 1]).all() and drawn.colors is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_are_those_of_the_face_at_the_point(dtype):
    mesh = dataclasses.replace(ball(30, dtype=dtype), texture=None)
    drawn = sampled(mesh, 2000)
    assert drawn.points.dtype == drawn.normals.dtype == dtype
    weights, corners = weights_of(mesh, drawn.faces, drawn.points), mesh.faces[drawn.faces]
    assert weights.min() > -1e-5
    assert_allclose(
        drawn.points, mixed(mesh.points[corners], weights), atol=10 * np.finfo(dtype).eps
    )
    assert_allclose(drawn.colors, mixed(mesh.colors[corners], weights), atol=0.51)
    # On a sphere about the origin, the normals are mixed as the points are.
    assert_allclose(
        drawn.normals.T, drawn.points.T / np.linalg.norm(drawn.points, axis=1), atol=1e-6
    )


def test_colours_come_from_the_texture():
    ramp = np.repeat(np.arange(256, dtype=np.uint8)[:, None, None], 3, axis=2)
    drawn = sampled(card(uv=np.array([[0, 1], [1, 1], [1, 0], [0, 0]]), texture=ramp), 1000)
    expected = np.clip((drawn.points[:, 1] + 1) * 128 - 0.5, 0, 255)
    assert_allclose(drawn.colors[:, 0], expected, atol=0.51)


@pytest.mark.parametrize("size", [1e-8, 1, 1e9])
def test_faces_without_area_are_never_drawn(size):
    triangles = np.zeros((1000, 3, 3))
    triangles[[300, 999]] = np.eye(3) * size
    assert set(sampled(soup(triangles), 500).faces) == {300, 999}


def test_the_generator_decides():
    assert_array_equal(sampled(card(), 9, seed=1).points, sampled(card(), 9, seed=1).points)
    assert not np.isin(sampled(card(), 9, seed=1).points[:, 0], sampled(card(), 9).points).any()
    assert sampled(card(), 0).points.shape == (0, 3)


@pytest.mark.parametrize(
    ("mesh", "n", "error", "message"),
    [
        (card(width=0), 5, ValueError, "faces have no area"),
        (Mesh(card().points, np.empty((0, 3), int)), 5, ValueError, "without faces"),
        (Mesh(card().points, [[0, 1, 7]]), 5, IndexError, "first at row 0"),
        (card(z=np.inf), 5, ValueError, "non-finite"),
        (card(), -1, ValueError, "n must not be negative"),
    ],
)
def test_errors_name_the_cause(mesh, n, error, message):
    with pytest.raises(error, match=f"sample_surface: .*{message}"):
        points.sample_surface(mesh, n)


@pytest.mark.parametrize(
    ("count", "dtype"), [(4, np.float64), (400, np.float32), (33000, np.float32)]
)
def test_cuda_draws_the_same(on_cuda, count, dtype):
    mesh = ball(count, dtype=dtype).to("cpu")
    drawn = on_cuda(points.sample_surface, mesh, 700, check_finite=count < 1000)
    torch.manual_seed(0)
    for name, values in vars(points.sample_surface(mesh, 700)).items():
        assert torch.equal(getattr(drawn, name), values), name


def test_no_area_on_cuda(on_cuda):
    mesh = card(width=0).to("cpu")
    with pytest.raises(ValueError, match="no area"):
        on_cuda(points.sample_surface, mesh, 3)
    drawn = on_cuda(in_a_graph, points.sample_surface, mesh, 3, check_finite=False)
    assert drawn.faces.tolist() == [-1] * 3 and not drawn.points.any()
