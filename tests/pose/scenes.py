"""Scenes that are hard to draw, and a ray caster in float64 to check them against."""

import numpy as np
from scipy.spatial.transform import Rotation

from tests.points.common import rays
from tests.points.meshes import ball, card, soup

SIZE = 45, 61
K = np.array([[70.0, 2.0, 29.7], [0, 66.0, 23.1], [0, 0, 1]])
EVERYTHING = "mask", "xyz", "normals", "colors", "faces"


def at(x=0.0, y=0.0, z=0.0, turn=(0, 0, 0)):
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.from_rotvec(turn).as_matrix(), (x, y, z)
    return pose


def scattered(count, size, spread, seed=0):
    rng = np.random.default_rng(seed)
    centres = rng.uniform(-spread, spread, (count, 1, 3))
    return soup(centres + rng.normal(size=(count, 3, 3)) * size)


def needles(count):
    ends = np.random.default_rng(1).uniform(-1, 1, (count, 2, 3))
    return soup(np.concatenate([ends, ends[:, :1] + 0.02], axis=1))


SCENES = {
    "faces under a pixel": (ball(1200, 0.1), at(0.01, 0, 0.7, (1, 2, 3))),
    "faces of a few pixels": (ball(300, 0.3), at(0, 0.02, 1, (3, 1, 0))),
    "large faces": (ball(12, 0.5), at(0, 0, 1.2, (0, 1, 1))),
    "over the border": (ball(200, 0.4), at(0.4, -0.3, 1)),
    "from inside": (ball(150, 2), at(0.5, 0.2, -0.4, (1, 0, 2))),
    "faces that cut each other": (scattered(120, 0.12, 0.4), at(0, 0, 1.5)),
    "faces around the camera": (scattered(60, 0.4, 0.8, seed=3), at(turn=(1, 1, 0))),
    "needles": (needles(80), at(0, 0, 1.8)),
    "a floor to the horizon": (card(200, 200), at(0, 1.5, 0, (1.45, 0.1, 0))),
}


def cast(mesh, pose, K, size, near=0.001, margin=0.0):
    """Depth and faces, where each face is first grown by a share `margin` of itself."""
    placed = mesh.points.astype(float) @ pose[:3, :3].T + pose[:3, 3]
    a, b, c = np.moveaxis(placed[mesh.faces], 1, 0)
    directions = rays(*size, K).reshape(-1, 3)
    normals = np.cross(b - a, c - a)
    with np.errstate(all="ignore"):
        inverse = 1 / (directions @ normals.T)
        z = (a * normals).sum(1) * inverse
        hit = z >= near
        for p, q in (b, c), (c, a), (a, b):
            hit &= directions @ np.cross(p, q).T * inverse >= -margin
    z = np.where(hit, z, np.inf)
    seen = hit.any(1)
    return np.where(seen, z.min(1), 0).reshape(size), np.where(seen, z.argmin(1), -1).reshape(size)
