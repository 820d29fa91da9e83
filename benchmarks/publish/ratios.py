"""How far ahead pyrobust is. Every published ratio is rounded down."""

from __future__ import annotations

from collections.abc import Iterable
from decimal import ROUND_FLOOR, Context

from benchmarks.table import OURS, Record, peers_by_speed, speedup_over


def best_peer(row: Record) -> str | None:
    """pyrobust with other options counts only where there is no other library."""
    peers = peers_by_speed(row)
    return min(peers, key=lambda peer: peer.startswith(OURS), default=None)


def lead(row: Record) -> float | None:
    peer = best_peer(row)
    return speedup_over(row, peer) if peer else None


def leads(rows: Iterable[Record]) -> list[float]:
    return [ratio for ratio in map(lead, rows) if ratio is not None]


def times(ratio: float) -> str:
    if ratio >= 1000:
        return "over 1,000x"
    # Twelve digits first, or 2.3 would come out as 2.2.
    return f"{Context(2, ROUND_FLOOR).create_decimal(f'{ratio:.11e}'):f}x"


def span(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys((times(min(ratios)), times(max(ratios)))))
