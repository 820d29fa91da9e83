from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from benchmarks.harness import Options, Peer, Row, compare, optional, within
from benchmarks.points.frames import frame_clouds, lmo_frame
from pyrobust import points


def _row(cloud: torch.Tensor, K: np.ndarray, options: Options) -> Row:
    top = torch.from_numpy(K[:2]).to(cloud)
    close = within(1e-3, "px")
    peers = {
        "PyTorch": Peer(
            lambda: torch.mm(cloud, top.T).div_(cloud[:, 2:]),
            close,
            lambda: (cloud[:, None] * top).sum(2) / cloud[:, 2:],
        )
    }
    if options.device == "cpu" and (cv2 := optional("cv2")):
        cv2.setNumThreads(options.threads)
        source, matrix = cloud.numpy()[None], np.c_[K, np.zeros(3)]
        peers["OpenCV"] = Peer(lambda: cv2.perspectiveTransform(source, matrix)[0], close)
    return compare(
        f"project {len(cloud):,} points",
        options,
        lambda: points.project(cloud, K, check_finite=not cloud.is_cuda),  # which would sync
        peers,
        bytes_moved=cloud.nbytes * 5 // 3,
    )


def rows(options: Options) -> Iterator[Row]:
    frame = lmo_frame(options)
    return (_row(cloud, frame.K, options) for cloud in frame_clouds(frame, options))
