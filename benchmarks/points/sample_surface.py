from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Options, Peer, Row, as_numpy, compare, optional
from benchmarks.points.neighbour_peers import as_peers_have_it
from benchmarks.pose.lmo import can
from pyrobust import points
from pyrobust.points import Mesh


def _same_spread(ours: points.SurfaceSample, theirs: object) -> str:
    """The draws differ, so their means and deviations are compared."""
    a, b = as_numpy(ours.points), np.asarray(theirs)
    worst = np.abs([a.mean(0) - b.mean(0), a.std(0) - b.std(0)]).max()
    assert worst < 6 * b.std(0).max() / len(b) ** 0.5, f"the spreads differ by {worst} m"
    return f"mean and deviation within {1000 * worst:.1f} mm"


def _open3d(mesh: Mesh, n: int) -> dict[str, Peer]:
    if not (o3d := optional("open3d")):
        return {}
    vectors = o3d.utility.Vector3dVector
    theirs = o3d.geometry.TriangleMesh(
        vectors(mesh.points.astype(float)), o3d.utility.Vector3iVector(mesh.faces.astype(np.int32))
    )
    theirs.vertex_normals = vectors(mesh.normals.astype(float))
    theirs.vertex_colors = vectors(mesh.colors / 255)
    return {"Open3D": Peer(lambda: theirs.sample_points_uniformly(n).points, _same_spread)}


def rows(options: Options) -> Iterator[Row]:
    mesh = can(options)
    vertices, normals = (as_peers_have_it(each, options) for each in (mesh.points, mesh.normals))
    mesh = Mesh(vertices, mesh.faces, normals, mesh.colors)
    held = mesh if options.device == "cpu" else mesh.to(options.device)
    for n in options.sized((2048, 100_000), (500,)):
        yield compare(
            f"sample_surface, {n:,} points from {len(mesh.faces):,} triangles, {vertices.dtype}",
            options,
            lambda n=n: points.sample_surface(held, n),
            _open3d(mesh, n),
            target=1,
        )
