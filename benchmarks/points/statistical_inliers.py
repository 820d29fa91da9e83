"""Statistical outliers from 20 neighbours. Indexing is included."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Options, Peer, Row, as_numpy, optional
from benchmarks.points.clouds import clouds
from benchmarks.points.neighbour_peers import (
    as_peers_have_it,
    open3d_cloud,
    placed,
    race,
    share_alike,
    torch_knn,
)
from pyrobust import points

K, STD_RATIO = 20, 2.0


def _plain(cloud: torch.Tensor) -> torch.Tensor:
    spacings = torch_knn(cloud, cloud, K)[0].mean(1)
    return (spacings > 0) & (spacings < spacings.mean() + STD_RATIO * spacings.std())


def _agree(ours: Any, theirs: Any) -> str:
    return share_alike(as_numpy(ours) == as_numpy(theirs), 0.999, "the same")


def _row(name: str, options: Options, cloud: Any) -> Row:
    peers = {}
    if options.device != "cpu":
        peers["PyTorch"] = Peer(lambda: _plain(cloud), _agree)
    elif open3d := optional("open3d"):
        theirs = open3d_cloud(open3d, cloud)
        peers["Open3D"] = Peer(
            lambda: theirs.remove_statistical_outlier(K, STD_RATIO)[1],
            lambda ours, kept: _agree(ours, np.isin(np.arange(len(cloud)), kept)),
        )
    return race(
        f"statistical_inliers, k = {K}, {name}, {as_numpy(cloud).dtype}",
        options,
        lambda: points.statistical_inliers(cloud, K, STD_RATIO),
        peers,
    )


def rows(options: Options) -> Iterator[Row]:
    for name, cloud in clouds(options):
        yield _row(name, options, placed(as_peers_have_it(cloud, options), options))
