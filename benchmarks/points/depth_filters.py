"""fill_depth and smooth_depth, on a real frame."""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType

import numpy as np
import torch

from benchmarks.harness import Options, Peer, Row, as_numpy, compare, optional
from benchmarks.points.frames import lmo_frame
from pyrobust import image, points

SIGMA_SPACE, SIGMA_DEPTH = 2.0, 0.01


def _filling_peers(cv2: ModuleType, depth: np.ndarray) -> dict[str, Peer]:
    def nearest() -> np.ndarray:
        holes = depth == 0
        _, labels = cv2.distanceTransformWithLabels(
            holes.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        filled = depth.copy()
        filled[holes] = depth[~holes][labels[holes] - 1]
        return filled

    def agree(ours: object, theirs: np.ndarray) -> str:
        share = (np.abs(as_numpy(ours) - theirs)[depth == 0] < 0.01).mean()
        assert share > 0.6, f"only {share:.0%} of the holes agree"
        return f"{share:.0%} of holes within 1 cm; its distances are approximate"

    return {"OpenCV": Peer(nearest, agree)}


def _smoothing_peers(cv2: ModuleType | None, depth: np.ndarray, window: int) -> dict[str, Peer]:
    inside = image.erode(np.pad(depth[1:-1, 1:-1], 1) > 0, window)

    def agree(ours: object, theirs: object) -> str:
        worst = np.abs(as_numpy(ours) - np.squeeze(theirs))[inside].max()
        assert worst < 0.002, f"the depths differ by {worst} m"
        return f"within {1000 * worst:.1f} mm away from holes"

    peers = {}
    if cv2:
        peers["OpenCV"] = Peer(
            lambda: cv2.bilateralFilter(depth, window, SIGMA_DEPTH, SIGMA_SPACE), agree
        )
    if o3d := optional("open3d"):
        theirs = o3d.t.geometry.Image(depth)
        peers["Open3D"] = Peer(
            lambda: theirs.filter_bilateral(window, SIGMA_DEPTH, SIGMA_SPACE).as_tensor().numpy(),
            agree,
        )
    return peers


def rows(options: Options) -> Iterator[Row]:
    if cv2 := optional("cv2"):
        cv2.setNumThreads(options.threads)
    frame = lmo_frame(options).metres[:: options.sized(1, 8), :: options.sized(1, 8)].copy()
    size = f"{frame.shape[1]}x{frame.shape[0]}"
    sparse = frame * (np.random.default_rng(0).random(frame.shape) < 0.05)
    for depth in frame, sparse:
        held = torch.from_numpy(depth).to(options.device)
        yield compare(
            f"fill_depth, {size} with {(depth == 0).mean():.0%} holes",
            options,
            lambda held=held: points.fill_depth(held),
            _filling_peers(cv2, depth) if cv2 else {},
            target=1,
        )
    held = torch.from_numpy(frame).to(options.device)
    for window in 5, 9:
        yield compare(
            f"smooth_depth, {size} with a window of {window}",
            options,
            lambda window=window: points.smooth_depth(
                held, window=window, sigma_space=SIGMA_SPACE, sigma_depth=SIGMA_DEPTH
            ),
            _smoothing_peers(cv2, frame, window),
            target=1,
        )
