"""LM-O's watering can, as the mesh benchmarks use it."""

from __future__ import annotations

import json

import numpy as np

from benchmarks.harness import Options
from pyrobust import io
from pyrobust.points import Mesh

_CAN = 5


def can(options: Options) -> Mesh:
    path = options.data / f"bop/lmo/models/obj_{_CAN:06d}.ply"
    mesh = io.read_points(path, scale=0.001)
    return Mesh(mesh.points, mesh.faces[:: options.sized(1, 10)], mesh.normals, mesh.colors)


def can_poses(options: Options, count: int) -> np.ndarray:
    """Its true poses in the first `count` frames."""
    frames = json.loads((options.data / "bop/lmo/test/000002/scene_gt.json").read_text())
    truths = [each for frame in frames.values() for each in frame if each["obj_id"] == _CAN]
    poses = np.tile(np.eye(4), (count, 1, 1))
    for T, truth in zip(poses, truths):
        T[:3, :3] = np.reshape(truth["cam_R_m2c"], (3, 3))
        T[:3, 3] = np.divide(truth["cam_t_m2c"], 1000)
    return poses
