"""Open3D's scene and rays are built beforehand. pyrobust starts from the mesh in every call."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Options, Peer, Row, as_numpy, compare, optional
from benchmarks.points.frames import lmo_frame
from benchmarks.pose.lmo import can, can_poses
from pyrobust import image, pose
from pyrobust.points import Mesh

FRAME = 480, 640
EVERYTHING = "mask", "xyz", "normals", "colors", "faces"


def _crops(mesh: Mesh, poses: np.ndarray, K: np.ndarray, side: int) -> np.ndarray:
    """For each pose, the K of a square that is a fifth larger than the object's box."""
    boxes = image.mask_boxes(pose.render(mesh, poses, K, FRAME).depth)
    zooms = side / (1.2 * (boxes[:, 2:] - boxes[:, :2]).max(1, keepdims=True))
    moves = np.tile(np.eye(3), (len(poses), 1, 1))
    moves[:, [0, 1], [0, 1]] = zooms
    moves[:, :2, 2] = (side - 1 - zooms * (boxes[:, :2] + boxes[:, 2:] - 1)) / 2
    return moves @ K


def _agree(ours: pose.Rendering, hits: list) -> str:
    depth, theirs = as_numpy(ours.depth), np.stack([each["t_hit"].numpy() for each in hits])
    covered = (depth > 0) | np.isfinite(theirs)
    share = (np.abs(depth - theirs)[covered] < 1e-5).mean()
    assert share > 0.995, f"only {share:.1%} of the pixels agree"
    return f"{share:.2%} of pixels within 0.01 mm"


def _open3d(
    mesh: Mesh, poses: np.ndarray, Ks: np.ndarray, size: tuple[int, int], options: Options
) -> dict[str, Peer]:
    if not (o3d := optional("open3d")):
        return {}
    scene = o3d.t.geometry.RaycastingScene(options.threads)
    scene.add_triangles(mesh.points, mesh.faces.astype(np.uint32))
    v, u = np.indices(size)
    rays = []
    for back, K in zip(np.linalg.inv(poses), Ks):
        directions = np.dstack([u, v, np.ones(size)]) @ (back[:3, :3] @ np.linalg.inv(K)).T
        both = np.dstack([np.broadcast_to(back[:3, 3], directions.shape), directions])
        rays.append(o3d.core.Tensor(both.astype(np.float32)))
    return {
        "Open3D": Peer(lambda: [scene.cast_rays(each, options.threads) for each in rays], _agree)
    }


def rows(options: Options) -> Iterator[Row]:
    mesh, poses = can(options), can_poses(options, options.sized(16, 2))
    K, shrink = lmo_frame(options).K, options.sized(1, 4)
    frames = np.stack([K / [[shrink], [shrink], [1]]] * len(poses))
    frame, crop = (FRAME[0] // shrink, FRAME[1] // shrink), (128 // shrink,) * 2
    crops = _crops(mesh, poses, K, crop[0])
    held = mesh if options.device == "cpu" else mesh.to(options.device)

    def row(
        count: int, Ks: np.ndarray, size: tuple[int, int], outputs: tuple, target: float | None
    ) -> Row:
        T, Ks = poses[:count], Ks[:count]
        return compare(
            f"render {'every output' if outputs else 'depth'} of {len(mesh.faces):,} triangles, "
            f"{count} {'pose' if count == 1 else 'poses'} at {size[1]}x{size[0]}",
            options,
            lambda: pose.render(held, T, Ks, size, outputs=outputs),
            _open3d(mesh, T, Ks, size, options),
            target=target,
        )

    for count in 1, len(poses):
        yield row(count, frames, frame, (), 15)
        yield row(count, crops, crop, (), 4)
    yield row(len(poses), crops, crop, EVERYTHING, None)
    if options.scaling:
        yield row(len(poses), _crops(mesh, poses, K, 512), (512, 512), (), None)
