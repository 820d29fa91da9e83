"""The clouds that the point benchmarks run on. All are float32, and seeded."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Options
from pyrobust import io


def scan(options: Options, name: str = "source") -> np.ndarray:
    """One of small_gicp's LiDAR scans, "source" or "target", without its points at zero."""
    cloud = io.read_points(options.data / "clouds" / "small_gicp" / f"{name}.ply").points
    return np.ascontiguousarray(cloud[cloud.any(axis=1)][:: options.sized(1, 15)], np.float32)


def uniform(count: int, seed: int = 0) -> np.ndarray:
    """Fills a cube of 20 m."""
    return np.random.default_rng(seed).uniform(-10, 10, (count, 3)).astype(np.float32)


def surface(count: int, seed: int = 0) -> np.ndarray:
    """A wavy sheet of 20 m, with 2 mm of noise."""
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-10, 10, (2, count))
    z = 5 + np.sin(x) * np.cos(0.7 * y) + rng.normal(0, 0.002, count)
    return np.stack([x, y, z], axis=1).astype(np.float32)


def clustered(count: int, seed: int = 0) -> np.ndarray:
    """50 blobs of very unequal share, from 1 mm to 1 m wide. Every seed has the same blobs."""
    layout, rng = np.random.default_rng(50), np.random.default_rng(seed)
    centres, widths = layout.uniform(-10, 10, (50, 3)), 10 ** layout.uniform(-3, 0, (50, 1))
    shares = 1 / np.arange(1, 51)
    blob = rng.choice(50, count, p=shares / shares.sum())
    return (centres[blob] + widths[blob] * rng.normal(size=(count, 3))).astype(np.float32)


SHAPES = {"uniform": uniform, "surface": surface, "clustered": clustered}


def clouds(options: Options, *, large: bool = False) -> Iterator[tuple[str, np.ndarray]]:
    """Labelled clouds: the scan and, for scaling, each shape at its size.

    `large` adds them at ten times that, where the peers of the neighbour ops take minutes.
    """
    real = scan(options)
    yield f"scan of {len(real):,}", real
    if options.scaling:
        for name, make in SHAPES.items():
            for count in (len(real), 10 * len(real))[: 1 + large]:
                yield f"{name} {count:,}", make(count)
