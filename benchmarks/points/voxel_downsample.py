from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy.spatial import cKDTree

from benchmarks.harness import Options, Peer, Row, as_numpy, compare, optional
from benchmarks.points.frames import lmo_frame
from benchmarks.points.neighbour_peers import as_peers_have_it
from pyrobust import points


def _plain(cloud: torch.Tensor, size: float) -> torch.Tensor:
    cells = (cloud.double() / size).floor().long() + (1 << 20)
    keys = cells[:, 0] << 42 | cells[:, 1] << 21 | cells[:, 2]
    _, voxel, counts = torch.unique(keys, return_inverse=True, return_counts=True)
    return cloud.new_zeros(len(counts), 3).index_add_(0, voxel, cloud) / counts[:, None]


def _row(work: str, cloud: np.ndarray, size: float, options: Options) -> Row:
    def agree(ours: Any, theirs: Any) -> str:
        """Open3D's grid starts elsewhere, and small_gicp splits a few voxels between threads."""
        ours, theirs = as_numpy(ours.points), as_numpy(theirs)[:, :3]
        distances = cKDTree(ours).query(theirs)[0]
        assert distances.max() < 2 * size and abs(len(theirs) / len(ours) - 1) < 0.1
        same = np.mean(distances < size / 1000)
        return f"{len(theirs):,} voxels to our {len(ours):,}, {same:.1%} the same"

    cloud = as_peers_have_it(cloud, options)
    source, peers = torch.from_numpy(cloud).to(options.device), {}
    if options.device != "cpu":
        peers["PyTorch"] = Peer(lambda: _plain(source, size), agree)
    else:
        if gicp := optional("small_gicp"):
            prepared = gicp.PointCloud(cloud)
            peers["small_gicp"] = Peer(
                lambda: gicp.voxelgrid_sampling(prepared, size, num_threads=options.threads),
                lambda ours, theirs: agree(ours, theirs.points()),
            )
        if o3d := optional("open3d"):
            legacy = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(cloud))
            peers["Open3D"] = Peer(
                lambda: legacy.voxel_down_sample(size), lambda a, b: agree(a, b.points)
            )
    work = f"{work}, {cloud.dtype}"
    return compare(work, options, lambda: points.voxel_downsample(source, size), peers, target=2)


def rows(options: Options) -> Iterator[Row]:
    frame = lmo_frame(options)
    cloud = points.from_depth(frame.metres, frame.K)[: options.sized(None, 10_000)]
    yield _row(f"5 mm voxels of a frame's {len(cloud) // 1000}k points", cloud, 0.005, options)
    if options.scaling:
        shuffled = np.random.default_rng(0).permutation(cloud)
        yield _row("5 mm voxels of the same points, shuffled", shuffled, 0.005, options)
        tiled = np.concatenate([cloud + np.float32([3 * i, 0, 0]) for i in range(10)])
        yield _row("5 mm voxels of 2.9M points", tiled, 0.005, options)
