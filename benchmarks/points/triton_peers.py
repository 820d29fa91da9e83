"""Brute-force searches as Triton kernels, of the kind that PointNet++ and PyTorch3D use."""

from __future__ import annotations

import torch
import triton
import triton.language as tl

MOST_IN_REGISTERS = 4096


@triton.jit
def _coordinates(cloud, rows, count):
    """A row that the cloud lacks repeats its last."""
    first = cloud + 3 * tl.minimum(rows, count - 1)
    return tl.load(first), tl.load(first + 1), tl.load(first + 2)


@triton.jit
def _squares(query, queries, query_count, cloud, rows, count):
    a, b, c = _coordinates(query, queries[:, None], query_count)
    x, y, z = _coordinates(cloud, rows[None, :], count)
    squares = (x - a) * (x - a) + (y - b) * (y - b) + (z - c) * (z - c)
    return tl.where(rows[None, :] < count, squares, float("inf"))


@triton.jit
def _knn(clouds, found, count, K: tl.constexpr, QUERIES: tl.constexpr, ROWS: tl.constexpr):
    cloud = clouds + 3 * count * tl.program_id(1)
    queries, rows = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES), tl.arange(0, ROWS)
    squares = _squares(cloud, queries, count, cloud, rows, count)
    for rank in range(K):
        best = tl.argmin(squares, 1)
        tl.store(found + (count * tl.program_id(1) + queries) * K + rank, best, queries < count)
        squares = tl.where(rows[None, :] == best[:, None], float("inf"), squares)


def knn(clouds: torch.Tensor, k: int) -> torch.Tensor:
    """The rows of each point's neighbours in its own small cloud."""
    batch, count, _ = clouds.shape
    found = clouds.new_empty((batch, count, k), dtype=torch.int64)
    grid = triton.cdiv(count, 4), batch
    _knn[grid](clouds, found, count, k, 4, triton.next_power_of_2(count))
    return found


@triton.jit
def _nearest(query, cloud, found, query_count, count, QUERIES: tl.constexpr, ROWS: tl.constexpr):
    queries = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    least = tl.full((QUERIES, ROWS), float("inf"), tl.float32)
    best = tl.zeros((QUERIES, ROWS), tl.int32)
    for start in range(0, count, ROWS):
        rows = start + tl.arange(0, ROWS)
        squares = _squares(query, queries, query_count, cloud, rows, count)
        best = tl.where(squares < least, rows[None, :], best)
        least = tl.minimum(least, squares)
    winners = tl.where(least == tl.min(least, 1)[:, None], best, count)
    tl.store(found + queries, tl.min(winners, 1), queries < query_count)


def nearest(query: torch.Tensor, cloud: torch.Tensor) -> torch.Tensor:
    query, cloud = query.float().contiguous(), cloud.float().contiguous()
    found = query.new_empty(len(query), dtype=torch.int64)
    _nearest[(triton.cdiv(len(query), 64),)](query, cloud, found, len(query), len(cloud), 64, 128)
    return found


@triton.jit
def _farthest_in_registers(clouds, chosen, count, samples, ROWS: tl.constexpr):
    cloud, rows = clouds + 3 * count * tl.program_id(0), tl.arange(0, ROWS)
    x, y, z = _coordinates(cloud, rows, count)
    least, last = tl.full((ROWS,), float("inf"), tl.float32), 0
    for step in range(samples):
        tl.store(chosen + samples * tl.program_id(0) + step, last)
        a, b, c = _coordinates(cloud, last, count)
        least = tl.minimum(least, (x - a) * (x - a) + (y - b) * (y - b) + (z - c) * (z - c))
        last = tl.argmax(least, 0)


@triton.jit
def _farthest_in_memory(clouds, chosen, leasts, count, samples, ROWS: tl.constexpr):
    cloud, last = clouds + 3 * count * tl.program_id(0), 0
    for step in range(samples):
        tl.store(chosen + samples * tl.program_id(0) + step, last)
        a, b, c = _coordinates(cloud, last, count)
        most, best = tl.full((ROWS,), -1, tl.float32), tl.zeros((ROWS,), tl.int32)
        for start in range(0, count, ROWS):
            rows = start + tl.arange(0, ROWS)
            x, y, z = _coordinates(cloud, rows, count)
            place = leasts + count * tl.program_id(0) + rows
            squares = (x - a) * (x - a) + (y - b) * (y - b) + (z - c) * (z - c)
            least = tl.minimum(tl.load(place, rows < count, -1), squares)
            tl.store(place, least, rows < count)
            best, most = tl.where(least > most, rows, best), tl.maximum(least, most)
        last = tl.min(tl.where(most == tl.max(most, 0), best, count), 0)


def farthest_points(clouds: torch.Tensor, samples: int) -> torch.Tensor:
    batch, count, _ = clouds.shape
    chosen = clouds.new_empty((batch, samples), dtype=torch.int64)
    if count <= MOST_IN_REGISTERS:
        rows = triton.next_power_of_2(count)
        _farthest_in_registers[(batch,)](clouds, chosen, count, samples, rows, num_warps=8)
    else:
        leasts = clouds.new_full((batch, count), torch.inf)
        _farthest_in_memory[(batch,)](clouds, chosen, leasts, count, samples, 4096, num_warps=32)
    return chosen
