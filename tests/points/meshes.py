"""Meshes for the tests of the ops that take one."""

import numpy as np
from scipy.spatial import ConvexHull

from pyrobust.points import Mesh


def ball(count, radius=1.0, seed=0, dtype=np.float32):
    """A closed surface of `count` points and uneven faces, wound either way, with every field."""
    rng = np.random.default_rng(seed)
    normals = rng.normal(size=(count, 3))
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    faces = ConvexHull(normals).simplices.astype(np.int64)
    return Mesh(
        (normals * radius).astype(dtype),
        faces,
        normals.astype(dtype),
        rng.integers(0, 256, (count, 3), np.uint8),
        rng.uniform(-1, 2, (len(faces), 3, 2)).astype(np.float32),
        rng.integers(0, 256, (5, 7, 3), np.uint8),
    )


def card(width=2.0, height=2.0, z=0.0, **fields):
    """A rectangle about the z axis. Seen along it, the points run clockwise from the top left."""
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [width / 2, height / 2]
    points = np.column_stack([corners, np.full(4, z)]).astype(np.float32)
    return Mesh(points, np.array([[0, 1, 2], [0, 2, 3]]), **fields)


def soup(triangles):
    points = np.asarray(triangles, np.float32).reshape(-1, 3)
    return Mesh(points, np.arange(len(points)).reshape(-1, 3))


def weights_of(mesh, faces, points):
    """The corners' shares in points that lie on the given faces."""
    a, b, c = np.moveaxis(mesh.points.astype(float)[mesh.faces[faces]], 1, 0)
    n = np.cross(b - a, c - a)
    parts = [(np.cross(p - points, q - points) * n).sum(1) for p, q in ((b, c), (c, a), (a, b))]
    return np.stack(parts, 1) / (n * n).sum(1, keepdims=True)


def mixed(values, weights):
    """(n, 3, C) values at corners, to (n, C)."""
    return (values * weights[..., None]).sum(1)
