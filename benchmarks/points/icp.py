"""Six iterations of point-to-plane ICP within 1 m. Indexing is included, and normals are not."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from benchmarks.harness import Options, Peer, Row, as_numpy, optional, within
from benchmarks.points.clouds import SHAPES, scan
from benchmarks.points.gpu_peers import Nearest, nearest_searches
from benchmarks.points.neighbour_peers import (
    as_peers_have_it,
    in_float64,
    open3d_cloud,
    placed,
    race,
)
from pyrobust import points

ITERATIONS, MAX_DISTANCE, VOXEL = 6, 1.0, 0.1


def _agree(tolerance: float) -> Any:
    return lambda ours, theirs: within(tolerance)(ours.transform, theirs)


def _float32_peers(source: Any, target: Any, normals: Any) -> dict[str, Peer]:
    if not (open3d := optional("open3d")):
        return {}
    registration, tensor = open3d.t.pipelines.registration, open3d.core.Tensor
    moving, fixed = (open3d.t.geometry.PointCloud(tensor(cloud)) for cloud in (source, target))
    fixed.point.normals = tensor(normals)
    arguments = (
        *(moving, fixed, MAX_DISTANCE, tensor(np.eye(4))),
        registration.TransformationEstimationPointToPlane(),
        registration.ICPConvergenceCriteria(0, 0, ITERATIONS),
    )
    return {
        "Open3D tensor": Peer(
            lambda: registration.icp(*arguments).transformation.numpy(), _agree(1e-3)
        )
    }


def _float64_peers(source: Any, target: Any, normals: Any, threads: int) -> dict[str, Peer]:
    peers = {}
    if small_gicp := optional("small_gicp"):
        moving, fixed = (small_gicp.PointCloud(cloud) for cloud in (source, target))
        small_gicp.estimate_normals(fixed, num_neighbors=30, num_threads=threads)

        def align() -> Any:
            return small_gicp.align(
                *(fixed, moving, small_gicp.KdTree(fixed, threads)),
                registration_type="PLANE_ICP",
                max_correspondence_distance=MAX_DISTANCE,
                num_threads=threads,
                max_iterations=ITERATIONS,
                rotation_epsilon=0,
                translation_epsilon=0,
            ).T_target_source

        # It weighs each axis of the residual by the normal's, which is another cost.
        peers["small_gicp"] = Peer(align, _agree(0.1))
    if open3d := optional("open3d"):
        registration = open3d.pipelines.registration
        arguments = (
            *(open3d_cloud(open3d, source), open3d_cloud(open3d, target, normals)),
            *(MAX_DISTANCE, np.eye(4), registration.TransformationEstimationPointToPlane()),
            registration.ICPConvergenceCriteria(0, 0, ITERATIONS),
        )
        peers["Open3D"] = Peer(
            lambda: registration.registration_icp(*arguments).transformation, _agree(1e-3)
        )
    return peers


def _plain(
    source: torch.Tensor, target: torch.Tensor, normals: torch.Tensor, nearest: Nearest
) -> torch.Tensor:
    eye = torch.eye(4, dtype=source.dtype, device=source.device)
    pose = eye
    for _ in range(ITERATIONS):
        moved = torch.addmm(pose[:3, 3], source, pose[:3, :3].T)
        rows = nearest(moved, target)
        offsets = target[rows] - moved
        paired = normals[rows] * (offsets.norm(dim=1, keepdim=True) <= MAX_DISTANCE)
        jacobian = torch.cat([torch.linalg.cross(moved, paired), paired], 1)
        residuals = (offsets * paired).sum(1)
        step = torch.linalg.solve_ex(jacobian.T @ jacobian, jacobian.T @ residuals).result
        twist = torch.zeros_like(eye)
        twist[:3, :3], twist[:3, 3] = torch.linalg.cross(eye[:3, :3], step[None, :3]), step[3:]
        pose = torch.linalg.matrix_exp(twist) @ pose
    return pose


def _row(name: str, options: Options, source: Any, target: Any) -> Row:
    source, target = placed(source, options), placed(target, options)
    normals = points.estimate_normals(target)
    if options.device == "cpu":
        peers = _float64_peers(source.astype(float), target.astype(float), normals, options.threads)
        if source.dtype != float:
            peers = in_float64(peers) | _float32_peers(source, target, normals)
    else:
        peers = {
            name: Peer(partial(_plain, source, target, normals, nearest), _agree(1e-2))
            for name, nearest in nearest_searches().items()
        }
    return race(
        f"icp, point-to-plane, {ITERATIONS} iterations, {name}, {as_numpy(source).dtype}",
        options,
        lambda: points.icp(
            *(source, target, MAX_DISTANCE),
            target_normals=normals,
            max_iterations=ITERATIONS,
            tolerance=0,
        ),
        peers,
    )


def rows(options: Options) -> Iterator[Row]:
    source, target = (
        points.voxel_downsample(scan(options, name), VOXEL).points for name in ("source", "target")
    )

    def row(name: str, *clouds: np.ndarray) -> Row:
        return _row(name, options, *(as_peers_have_it(cloud, options) for cloud in clouds))

    yield row(f"two scans of {len(source):,}", source, target)
    if options.device == "cpu":
        yield _row("the scans", options, source, target)
    if options.scaling:
        turn = Rotation.from_rotvec([0.002, -0.001, 0.003]).as_matrix().astype(np.float32)
        for name, make in SHAPES.items():
            for count in (len(source), 10 * len(source)):
                yield row(f"{name} {count:,}", make(count) @ turn + 0.03, make(count))
