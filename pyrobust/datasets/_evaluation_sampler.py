"""Shares an evaluation among ranks without padding it."""

from __future__ import annotations

from collections.abc import Iterator, Sized

import torch
from torch import distributed
from torch.utils.data import Sampler

from pyrobust.datasets._ranks import is_distributed, place


class EvaluationSampler(Sampler[int]):
    """Gives each rank one block of the indices, in order, so that each sample is seen once.

    Blocks differ in length by one at most, so the loop must not wait for other ranks at each step.

    Args:
        rank, world_size: by default torch.distributed's, at the time of use.
    """

    def __init__(
        self, dataset: Sized, *, rank: int | None = None, world_size: int | None = None
    ) -> None:
        self._length = len(dataset)
        self._rank, self._world_size = rank, world_size
        if rank is not None or world_size is not None:
            self._place()

    def __len__(self) -> int:
        return len(self._block(*self._place()))

    def __iter__(self) -> Iterator[int]:
        return iter(self._block(*self._place()))

    def gather(self, results: torch.Tensor | list[torch.Tensor]) -> torch.Tensor:
        """All ranks' results on the CPU, in the dataset's order. Every rank must call it.

        Args:
            results: a row for each of this rank's samples, as one tensor or one for each batch.
        """
        batches = [results] if isinstance(results, torch.Tensor) else results
        own = [batch.detach().to("cpu", copy=True) for batch in batches]
        world_size = self._place()[1]
        shares = [own] * world_size
        if world_size > 1:
            if not is_distributed() or distributed.get_world_size() != world_size:
                raise RuntimeError(
                    f"EvaluationSampler: gather needs torch.distributed with {world_size} ranks"
                )
            distributed.all_gather_object(shares, own)
        for rank, share in enumerate(shares):  # after the exchange, so that all ranks raise
            rows, samples = sum(map(len, share)), len(self._block(rank, world_size))
            if rows != samples:
                raise ValueError(
                    f"EvaluationSampler: rank {rank} has {rows} results for {samples} samples. "
                    'Evaluate with drop_last=False and on_error="raise".'
                )
        return torch.cat([batch for share in shares for batch in share] or [torch.empty(0)])

    def _place(self) -> tuple[int, int]:
        return place("EvaluationSampler", self._rank, self._world_size)

    def _block(self, rank: int, world_size: int) -> range:
        return range(self._length * rank // world_size, self._length * (rank + 1) // world_size)
