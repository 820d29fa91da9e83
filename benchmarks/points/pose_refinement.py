"""Point-to-point ICP from many starts, on LM-O. Indexing is included."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Options, Peer, Row, as_numpy, compare, optional
from benchmarks.points.gpu_peers import Nearest, nearest_searches
from benchmarks.points.neighbour_peers import as_peers_have_it, open3d_cloud, placed
from benchmarks.points.perturbed_poses import Refinement, refinements
from pyrobust import points

ITERATIONS, MAX_DISTANCE = 30, 0.01


def _ours(source: Any, target: Any, starts: Any, iterations: int) -> Any:
    return points.icp(
        source, target, MAX_DISTANCE, init=starts, max_iterations=iterations, tolerance=0
    ).transform


def _batched(
    source: torch.Tensor,
    target: torch.Tensor,
    starts: torch.Tensor,
    iterations: int,
    nearest: Nearest,
) -> torch.Tensor:
    """All the starts at once, each by Kabsch's method."""
    poses = starts.float()
    for _ in range(iterations):
        moved = torch.baddbmm(
            poses[:, None, :3, 3], source.expand(len(poses), -1, -1), poses[:, :3, :3].mT
        )
        found = target[nearest(moved.flatten(0, 1), target)].view_as(moved)
        paired = (found - moved).norm(dim=2, keepdim=True) <= MAX_DISTANCE
        weights = paired / paired.sum(1, keepdim=True).clamp(min=1)
        here, there = ((weights * each).sum(1, keepdim=True) for each in (source, found))
        u, _, vh = torch.linalg.svd((weights * (found - there)).mT @ (source - here))
        u[:, :, 2] *= torch.linalg.det(u @ vh)[:, None]
        poses[:, :3, :3] = turns = u @ vh
        poses[:, :3, 3] = (there - here @ turns.mT)[:, 0]
    return poses


def _open3d(open3d: Any, case: Refinement, iterations: int) -> Any:
    registration = open3d.pipelines.registration
    clouds = open3d_cloud(open3d, case.source), open3d_cloud(open3d, case.target)
    method = registration.TransformationEstimationPointToPoint()
    criteria = registration.ICPConvergenceCriteria(0, 0, iterations)
    return [
        registration.registration_icp(*clouds, MAX_DISTANCE, start, method, criteria).transformation
        for start in case.starts
    ]


def _small_gicp(small_gicp: Any, case: Refinement, threads: int, iterations: int) -> Any:
    source, target = (small_gicp.PointCloud(c.astype(float)) for c in (case.source, case.target))
    tree = small_gicp.KdTree(target, threads)
    return [
        small_gicp.align(
            *(target, source, tree, start, "ICP", MAX_DISTANCE, threads, iterations),
            rotation_epsilon=0,
            translation_epsilon=0,
        ).T_target_source
        for start in case.starts
    ]


def rows(options: Options) -> Iterator[Row]:
    cases = [case for case in refinements(options.data) if case.visible_fraction > 0.75]
    if options.shrunk:
        first = cases[0]
        cases = [
            replace(
                first, source=first.source[::4], target=first.target[::2], starts=first.starts[:3]
            )
        ]
    iterations = options.sized(ITERATIONS, 2)
    clouds = [[as_peers_have_it(a, options) for a in (c.source, c.target)] for c in cases]
    problems = [[placed(a, options) for a in (*pair, c.starts)] for pair, c in zip(clouds, cases)]

    def for_each_object(solve: Callable[..., Any], **how: Any) -> list[Any]:
        return [solve(*problem, iterations, **how) for problem in problems]

    def millimetres(poses: list[Any]) -> float:
        errors = [case.add(as_numpy(each)) for case, each in zip(cases, poses)]
        return 1e3 * float(np.median(errors))

    def agree(ours: list[Any], theirs: list[Any]) -> str:
        before, after, other = map(millimetres, ([case.starts for case in cases], ours, theirs))
        assert abs(after - other) < 0.5, f"median ADD is {after} mm, and the peer's {other}"
        return f"median ADD from {before:.1f} mm to {other:.2f}, and to {after:.2f} with pyrobust"

    peers = {}
    if options.device != "cpu":
        for name, nearest in nearest_searches().items():
            peers[name] = Peer(partial(for_each_object, _batched, nearest=nearest), agree)
    if options.device == "cpu" and (open3d := optional("open3d")):
        peers["Open3D"] = Peer(lambda: [_open3d(open3d, case, iterations) for case in cases], agree)
    if options.device == "cpu" and (small_gicp := optional("small_gicp")):
        peers["small_gicp"] = Peer(
            lambda: [_small_gicp(small_gicp, case, options.threads, iterations) for case in cases],
            agree,
        )
    size = f"{len(cases)} objects x {len(cases[0].starts)} starts"
    work = f"icp, point-to-point, {iterations} iterations, {size}, {clouds[0][0].dtype}"
    yield compare(work, options, partial(for_each_object, _ours), peers, target=2)
