"""A sampler's place among the ranks of a distributed run."""

from __future__ import annotations

from torch import distributed


def is_distributed() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def place(sampler: str, rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The rank and world size: those given, or else torch.distributed's at this moment."""
    found, size = 0, 1
    if world_size != 1 and is_distributed():
        found, size = distributed.get_rank(), distributed.get_world_size()
    if rank is None and world_size not in (None, size):
        raise ValueError(f"{sampler}: world_size={world_size} needs a rank")
    rank = found if rank is None else rank
    size = size if world_size is None else world_size
    if not 0 <= rank < size:
        raise ValueError(f"{sampler}: rank {rank} is not in a world_size of {size}")
    return rank, size
