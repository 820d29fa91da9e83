"""Normals from 30 neighbours. Indexing is included."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Options, Peer, Row, as_numpy, optional
from benchmarks.points.clouds import clouds, scan
from benchmarks.points.neighbour_peers import (
    as_peers_have_it,
    in_float64,
    open3d_cloud,
    placed,
    race,
    share_alike,
    torch_knn,
)
from pyrobust import points

K = 30


def _agree(ours: Any, theirs: Any, least: float = 0.99) -> str:
    cosines = np.abs((as_numpy(ours) * as_numpy(theirs)[:, :3]).sum(1))
    return share_alike(cosines > np.cos(np.radians(0.1)), least, "within 0.1 degrees")


def _float32_peers(cloud: np.ndarray) -> dict[str, Peer]:
    if not (open3d := optional("open3d")):
        return {}
    theirs = open3d.t.geometry.PointCloud(open3d.core.Tensor(cloud))
    return {
        "Open3D tensor": Peer(
            lambda: theirs.estimate_normals(K),
            lambda ours, _: _agree(ours, theirs.point.normals.numpy(), least=0.8),  # it rounds more
        )
    }


def _float64_peers(cloud: np.ndarray, threads: int) -> dict[str, Peer]:
    peers = {}
    if small_gicp := optional("small_gicp"):
        theirs = small_gicp.PointCloud(cloud)
        peers["small_gicp"] = Peer(
            lambda: small_gicp.estimate_normals(
                theirs, small_gicp.KdTree(theirs, threads), K, threads
            ),
            lambda ours, _: _agree(ours, theirs.normals()),
        )
    if open3d := optional("open3d"):
        legacy = open3d_cloud(open3d, cloud)
        peers["Open3D"] = Peer(
            lambda: legacy.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(K)),
            lambda ours, _: _agree(ours, legacy.normals),
        )
    return peers


def _plain(cloud: torch.Tensor) -> torch.Tensor:
    near = cloud[torch_knn(cloud, cloud, K)[1]]
    near = near - near.mean(1, keepdim=True)
    # cuSOLVER refuses very large batches.
    parts = (near.mT @ near).split(1 << 14)
    normals = torch.cat([torch.linalg.eigh(part).eigenvectors[..., 0] for part in parts])
    return torch.where((normals * cloud).sum(1, keepdim=True) > 0, -normals, normals)


def _row(name: str, options: Options, cloud: Any) -> Row:
    if options.device == "cpu":
        peers = _float64_peers(cloud.astype(float), options.threads)
        if cloud.dtype != float:
            peers = in_float64(peers) | _float32_peers(cloud)
    else:
        peers = {"PyTorch": Peer(lambda: _plain(cloud), partial(_agree, least=0.3))}
    work = f"estimate_normals, k = {K}, {name}, {as_numpy(cloud).dtype}"
    return race(work, options, lambda: points.estimate_normals(cloud, K), peers)


def rows(options: Options) -> Iterator[Row]:
    for name, cloud in clouds(options):
        yield _row(name, options, placed(as_peers_have_it(cloud, options), options))
    if options.device == "cpu":
        yield _row("the scan", options, scan(options))
