from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.spatial.transform import Rotation

from benchmarks.harness import Options, Peer, Row, compare
from benchmarks.image.gpu_peers import hsv
from benchmarks.points.depth_normals import box_normals
from benchmarks.points.frames import Frame, lmo_frame
from benchmarks.points.from_depth import rays_of
from pyrobust import io, pose


def _plain(rays: torch.Tensor, K: np.ndarray, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """ZePHyR's features, vectorised over poses, with one table look-up for each point."""
    rgb, depth, poses, model, normals, colors = inputs
    height, width = depth.shape
    scene_normals = box_normals(rays * depth[..., None]).nan_to_num()
    table = torch.cat([hsv(rgb) / 255, depth[..., None], scene_normals], -1).view(-1, 7)
    q = poses[:, :3, :3] @ model.T + poses[:, :3, 3:]
    u, v = ((q[:, i] / q[:, 2]).mul_(K[i, i]).add_(K[i, 2]).trunc_() for i in (0, 1))
    inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    u, v = u.mul_(inside), v.mul_(inside)
    seen = table.index_select(0, (v * width + u).int().view(-1)).view(*u.shape, 7)
    features = torch.empty_like(seen)
    for i, axis in enumerate((u, v)):
        deviation, mean = torch.std_mean(axis, 1, keepdim=True)
        torch.div(axis - mean, deviation, out=features[..., i])
    torch.sub(hsv(colors) / 255, seen[..., :3], out=features[..., 2:5])
    hue = features[..., 2].abs()
    torch.minimum(hue, 1 - hue, out=features[..., 2])
    torch.sub(q[:, 2], seen[..., 3], out=features[..., 5])
    turned = poses[:, :3, :3] @ F.normalize(normals).T
    features[..., 6] = sum(turned[:, i] * seen[..., 4 + i] for i in range(3))
    keep = (features[..., 5] < -0.02).float().mean(1) < 1
    return features if keep.all() else features[keep], keep.nonzero()[:, 0]


def _agree(ours: Any, theirs: Any) -> str:
    assert torch.equal(ours.kept, theirs[1]), "different poses were kept"
    share = ((ours.features - theirs[0]).abs().amax(-1) < 1e-3).double().mean().item()
    assert share > 0.999, f"only {share} of the points agree"
    return f"{share:.3%} of points within 0.001"


def _row(frame: Frame, count: int, options: Options, *, reuse: bool = False) -> Row:
    rng = np.random.default_rng(0)
    mesh = io.read_points(options.data / "bop/lmo/models/obj_000005.ply")
    chosen = rng.choice(len(mesh.points), 2000, replace=False)
    poses = np.tile(
        np.load(options.data / "zephyr/lmo_frame3_obj5.npz")["poses"][-1], (count, 1, 1)
    )
    poses[:, :3, :3] = Rotation.from_rotvec(rng.normal(size=(count, 3))).as_matrix()
    poses[:, :3, 3] += rng.normal(size=(count, 3)) * [0.05, 0.05, 0.01]
    model = (
        (mesh.points[chosen] / 1000).astype(np.float32),
        mesh.normals[chosen],
        mesh.colors[chosen],
    )
    arrays = (rays_of(frame), frame.rgb, frame.metres, poses, *model)
    rays, rgb, depth, *rest = (torch.from_numpy(a).to(options.device) for a in arrays)
    settings: dict[str, Any] = {"max_inconsistent": 1.0, "compat": "zephyr"}
    if reuse:
        settings |= {"out": depth.new_empty(count, 2000, 7), "check_finite": False}

    def plain() -> tuple[torch.Tensor, ...]:
        return _plain(rays, frame.K, rgb, depth, *rest)

    return compare(
        f"features of {count:,} poses x 2,000 points"
        + (", with `out=`, unchecked" if reuse else ""),
        options,
        lambda: pose.hypothesis_features(rgb, depth, frame.K, *rest, **settings),
        {"PyTorch": Peer(plain, _agree, plain)},
        target=20,
        bytes_moved=count * 2000 * (28 + 8 + 1),
    )


def rows(options: Options) -> Iterator[Row]:
    frame = lmo_frame(options)
    count = options.sized(1101, 4)
    yield _row(frame, count, options)
    if options.device != "cpu":
        yield _row(frame, 10 * count, options, reuse=True)
    if options.scaling:
        yield _row(frame, 11010, options)
