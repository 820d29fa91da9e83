from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.harness import Options, Peer, Row, as_numpy, compare, optional
from benchmarks.points.frames import Frame, lmo_frame
from benchmarks.points.from_depth import rays_of
from pyrobust import points


def _angle(ours: Any, theirs: Any) -> str:
    """The methods smooth sensor noise differently. Unrelated directions would be 60° apart."""
    ours, theirs = as_numpy(ours), as_numpy(theirs)[..., :3]
    with np.errstate(invalid="ignore"):
        cosine = np.abs((ours * theirs).sum(-1)) / np.linalg.norm(theirs, axis=-1)
    degrees = np.degrees(np.arccos(np.minimum(np.nanmedian(cosine), 1)))
    assert degrees < 40, f"the median angle is {degrees} degrees"
    return f"median {degrees:.1f}° apart"


def box_normals(cloud: torch.Tensor, window: int = 10) -> torch.Tensor:
    """ZePHyR's box sums, in plain PyTorch: (H, W, 3) points to normals."""
    p = F.pad(cloud.permute(2, 0, 1), (1, 1, 1, 1))
    g = torch.cat([p[:, 1:-1, 2:] - p[:, 1:-1, :-2], p[:, 2:, 1:-1] - p[:, :-2, 1:-1]])
    g = F.pad(g, (window // 2, (window - 1) // 2) * 2)
    g = F.avg_pool2d(F.avg_pool2d(g, (window, 1), 1), (1, window), 1)
    n = F.normalize(torch.cross(g[3:], g[:3], dim=0), dim=0, eps=1e-30)
    n = (n * -n[2].sign())[:, window:-window, window:-window]
    return F.pad(n, (window,) * 4, value=torch.nan).permute(1, 2, 0)


def _cpu_peers(frame: Frame, options: Options) -> dict[str, Peer]:
    depth, K, peers = frame.metres, frame.K.astype(np.float32), {}
    holes = np.where(depth > 0, depth, np.nan)
    if (cv2 := optional("cv2")) and hasattr(cv2, "RgbdNormals_create"):
        cv2.setNumThreads(options.threads)

        def opencv(method: int) -> Peer:
            prepared = cv2.RgbdNormals_create(*depth.shape, cv2.CV_32F, K, 7, 50, method)
            return Peer(lambda: prepared.apply(cv2.depthTo3d(holes, K)), _angle)

        peers["OpenCV FALS"] = opencv(cv2.RgbdNormals_RGBD_NORMALS_METHOD_FALS)
        peers["OpenCV, unsmoothed"] = opencv(cv2.RgbdNormals_RGBD_NORMALS_METHOD_CROSS_PRODUCT)
    if o3d := optional("open3d"):
        image, intrinsics = o3d.t.geometry.Image(holes), o3d.core.Tensor(frame.K)
        peers["Open3D, unsmoothed"] = Peer(
            lambda: image.create_vertex_map(intrinsics, np.nan).create_normal_map(np.nan),
            lambda ours, theirs: _angle(ours, theirs.as_tensor().numpy()),
        )
    return peers


def _row(frame: Frame, options: Options) -> Row:
    depth, rays = (torch.from_numpy(a).to(options.device) for a in (frame.metres, rays_of(frame)))

    def plain() -> torch.Tensor:
        return box_normals(rays * depth[..., None])

    on_cpu = options.device == "cpu"
    return compare(
        f"normals of a {depth.shape[1]}x{depth.shape[0]} depth image",
        options,
        lambda: points.depth_normals(depth, frame.K),
        _cpu_peers(frame, options) if on_cpu else {"PyTorch": Peer(plain, _angle, plain)},
        target=2,
        bytes_moved=4 * depth.nbytes,
    )


def rows(options: Options) -> Iterator[Row]:
    frame = lmo_frame(options)
    yield _row(frame, options)
    if options.scaling:
        yield _row(Frame(frame.rgb, np.tile(frame.depth, (3, 3)), frame.K), options)
