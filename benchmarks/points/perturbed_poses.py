"""The objects in frame 3 of LM-O, each with starts that are 10 degrees and 15 mm off its pose."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from pyrobust import datasets, points

STARTS, TURN, SHIFT, VOXEL = 20, np.radians(10), 0.015, 0.005


@dataclass(frozen=True)
class Refinement:
    obj_id: int
    visible_fraction: float
    diameter: float
    vertices: np.ndarray
    pose: np.ndarray
    starts: np.ndarray
    source: np.ndarray  # the side of the model that faces the camera at the first start
    target: np.ndarray  # the measured points within a diameter of that start

    def add(self, poses: np.ndarray) -> np.ndarray:
        """For each pose, the mean distance of the vertices from their true places."""
        errors = (poses - self.pose)[:, :3]
        return np.linalg.norm(errors[..., :3] @ self.vertices.T + errors[..., 3:], axis=1).mean(1)


def refinements(data: Path) -> Iterator[Refinement]:
    dataset = datasets.BOP(data / "bop" / "lmo", complete_only=True)
    frame, rng = dataset[0], np.random.default_rng(0)
    scene = points.from_depth(frame["depth"], frame["K"])
    objects = zip(frame["obj_ids"], frame["visible_fraction"], frame["poses"])
    for obj_id, visible, pose in objects:
        axes, directions = (
            v / np.linalg.norm(v, axis=1, keepdims=True) for v in rng.normal(size=(2, STARTS, 3))
        )
        starts = np.tile(pose.astype(float), (STARTS, 1, 1))
        starts[:, :3, :3] = Rotation.from_rotvec(TURN * axes).as_matrix() @ pose[:3, :3]
        starts[:, :3, 3] += SHIFT * directions

        mesh, diameter = dataset.model(obj_id, "models_eval"), dataset.model_info(obj_id).diameter
        a, b, c = points.transform(mesh.points, starts[0])[mesh.faces.T]
        facing = mesh.faces[(np.cross(b - a, c - a) * a).sum(1) < 0]
        source = points.voxel_downsample(mesh.points[facing].mean(1), VOXEL).points
        target = scene[np.linalg.norm(scene - starts[0, :3, 3], axis=1) < diameter]
        yield Refinement(obj_id, visible, diameter, mesh.points, pose, starts, source, target)
