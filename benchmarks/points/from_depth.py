from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.harness import Options, Peer, Row, compare, optional, within
from benchmarks.points.frames import Frame, gpu_batch, lmo_frame
from benchmarks.points.neighbour_peers import in_float64
from pyrobust import points


def rays_of(frame: Frame) -> np.ndarray:
    v, u = np.indices(frame.depth.shape)
    return (np.dstack([u, v, np.ones_like(u)]) @ np.linalg.inv(frame.K).T).astype(np.float32)


def _cpu_rows(frame: Frame, options: Options) -> Iterator[Row]:
    depth, K, close = frame.depth, frame.K, within(1e-5, "m")
    singles, doubles = {}, {}
    if o3d := optional("open3d"):
        image, camera = o3d.geometry.Image(depth), o3d.camera.PinholeCameraIntrinsic(640, 480, K)
        legacy = o3d.geometry.PointCloud.create_from_depth_image
        doubles["Open3D"] = Peer(lambda: legacy(image, camera), lambda a, b: close(a, b.points))
        tensor_image, tensor_K = o3d.t.geometry.Image(depth), o3d.core.Tensor(K)

        def in_row_order(cloud: np.ndarray) -> np.ndarray:
            return cloud[np.argsort(np.rint(points.project(cloud, K)) @ [1, 640])]

        singles["Open3D tensor"] = Peer(
            lambda: o3d.t.geometry.PointCloud.create_from_depth_image(
                tensor_image, tensor_K, depth_max=99
            ),
            lambda a, b: close(a, in_row_order(b.point.positions.numpy())),
        )
    singles |= in_float64(doubles)
    # pyrobust gives float64 only for depth in float64, so it has more to read there than Open3D.
    for size, held, peers in (8, depth.astype(float), doubles), (4, depth, singles):
        yield compare(
            f"640x480 depth to points, float{8 * size}",
            options,
            lambda held=held: points.from_depth(held, K, scale=0.001),
            peers,
            target=8,
            bytes_moved=held.nbytes + 3 * size * np.count_nonzero(depth).item(),
        )
    if (cv2 := optional("cv2")) and hasattr(cv2, "depthTo3d"):
        cv2.setNumThreads(options.threads)
        K32 = K.astype(np.float32)
        yield compare(
            "640x480 depth to an organised cloud",
            options,
            lambda: points.from_depth(depth, K, scale=0.001, organized=True),
            {"OpenCV": Peer(lambda: cv2.depthTo3d(depth, K32), lambda a, b: close(a, b[..., :3]))},
            bytes_moved=14 * depth.size,
        )


def _gpu_rows(frame: Frame, options: Options) -> Iterator[Row]:
    depth, rays = (torch.from_numpy(a).to(options.device) for a in (frame.metres, rays_of(frame)))
    yield compare(
        "640x480 depth to points",
        options,
        lambda: points.from_depth(depth, frame.K),
        {"PyTorch": Peer(lambda: (rays * depth[..., None])[depth > 0], within(1e-5, "m"))},
    )
    batch = depth.repeat(gpu_batch(options), 1, 1)
    ours, theirs = (batch.new_empty((*batch.shape, 3)) for _ in range(2))

    def plain(out: torch.Tensor | None = None) -> torch.Tensor:
        return torch.mul(rays, batch.where(batch > 0, torch.nan)[..., None], out=out)

    yield compare(
        f"{len(batch)} depth images to organised clouds, with `out=`",
        options,
        lambda: points.from_depth(batch, frame.K, organized=True, out=ours, check_finite=False),
        {"PyTorch": Peer(lambda: plain(theirs), within(1e-5, "m"), plain)},
        bytes_moved=batch.nbytes + ours.nbytes,
    )


def rows(options: Options) -> Iterator[Row]:
    return (_cpu_rows if options.device == "cpu" else _gpu_rows)(lmo_frame(options), options)
