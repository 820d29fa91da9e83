from __future__ import annotations

from collections.abc import Iterator

import torch
from scipy.spatial.transform import Rotation

from benchmarks.harness import Options, Peer, Row, compare, optional, within
from benchmarks.points.frames import frame_clouds, lmo_frame
from pyrobust import points


def _row(cloud: torch.Tensor, options: Options) -> Row:
    pose = torch.eye(4)
    pose[:3] = torch.cat(
        [torch.tensor(Rotation.from_rotvec([1, 2, 3]).as_matrix()), torch.ones(3, 1)], 1
    )
    on_device = pose.to(options.device)
    close = within(1e-5, "m")
    peers = {
        "PyTorch": Peer(
            lambda: torch.addmm(on_device[:3, 3], cloud, on_device[:3, :3].T),
            close,
            lambda: (cloud[:, None] * on_device[:3, :3]).sum(2) + on_device[:3, 3],
        )
    }
    if options.device == "cpu" and (cv2 := optional("cv2")):
        cv2.setNumThreads(options.threads)
        source, matrix = cloud.numpy()[None], pose.numpy()[:3]
        peers["OpenCV"] = Peer(lambda: cv2.transform(source, matrix)[0], close)
    return compare(
        f"transform {len(cloud):,} points",
        options,
        lambda: points.transform(cloud, pose, check_finite=not cloud.is_cuda),  # which would sync
        peers,
        bytes_moved=2 * cloud.nbytes,
    )


def rows(options: Options) -> Iterator[Row]:
    return (_row(cloud, options) for cloud in frame_clouds(lmo_frame(options), options))
