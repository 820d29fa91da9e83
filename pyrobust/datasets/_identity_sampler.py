"""Batches of P identities with K images each, for triplet losses."""

from __future__ import annotations

import operator
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import distributed
from torch.utils.data import Sampler

from pyrobust.datasets._ranks import place

_STATE_FORMAT = 1


class IdentitySampler(Sampler[list[int]]):
    """A batch sampler: `identities` different labels, with `instances` adjacent indices each.

    An epoch goes through the images about once. An identity repeats an image within a batch only
    if it has fewer than `instances`. Every epoch and every rank has the same number of batches.

    Args:
        labels: one for each index of the dataset.
        seed: with the epoch, decides the batches. It must be the same on every rank. None follows
            the run's seed at the start of each pass: the loader's, or else torch's on rank 0.
        rank, world_size: by default torch.distributed's, at the time of use.
        endless: go on from each epoch into the next. The sampler then has no `len`.
        drop_leftovers: make an identity's groups only of the images that fill one, which gives
            the epoch length of TransReID's and torchreid's samplers.
        elastic: take a state that was made with another world size.
    """

    def __init__(
        self,
        labels: ArrayLike,
        identities: int = 16,
        instances: int = 4,
        *,
        seed: int | None = 0,
        rank: int | None = None,
        world_size: int | None = None,
        endless: bool = False,
        drop_leftovers: bool = False,
        elastic: bool = False,
    ) -> None:
        self.identities, self.instances = operator.index(identities), operator.index(instances)
        self.seed = None if seed is None else operator.index(seed)
        if min(identities, instances) < 1 or (seed or 0) < 0:
            raise ValueError(
                "IdentitySampler: identities and instances must be positive and seed not negative, "
                f"got {identities}, {instances} and {seed}"
            )
        self._follows_run, self._endless = seed is None, endless
        self._drop_leftovers, self._elastic = bool(drop_leftovers), elastic
        labels = np.asarray(labels)
        if labels.ndim != 1:
            raise ValueError(f"IdentitySampler: labels must have shape (N,), got {labels.shape}")
        _, self._labels, self._counts = np.unique(labels, return_inverse=True, return_counts=True)
        if len(self._counts) < identities:
            raise ValueError(
                f"IdentitySampler: a batch needs {identities} identities, "
                f"but the {len(labels)} labels hold only {len(self._counts)}"
            )
        self._rank, self._world_size = rank, world_size
        if rank is not None or world_size is not None:
            self._place()
        # Groups of `instances` images, for each identity.
        self._groups = -(-self._counts // instances)
        if drop_leftovers:
            self._groups = np.maximum(self._counts // instances, 1)
        self._most_batches = _most_batches(self._groups, identities)
        self._epoch = 0
        self._position = 0  # batches of this epoch that this rank gave out
        # If the epoch began with another world size: its batches for all ranks, and those done.
        self._inherited: tuple[int, int] | None = None
        self._begun = False

    def __len__(self) -> int:
        if self._endless:
            raise TypeError("an endless IdentitySampler has no len. Use batches_per_epoch.")
        return self.batches_per_epoch

    def __bool__(self) -> bool:
        return True

    @property
    def batches_per_epoch(self) -> int:
        """For each rank."""
        return self._share(self._place()[1])

    def __iter__(self) -> Iterator[list[int]]:
        if self._begun:
            self.set_epoch(self._epoch + 1)
        rank, world_size = self._place()
        if self._follows_run and not (self._position or self._inherited):
            self.seed = _run_seed(shared=world_size > 1 and self._rank is None)
        while True:
            self._begun, epoch = True, self._epoch
            planned, done = self._inherited or (self._share(world_size) * world_size, 0)
            stop = planned - (planned - done) % world_size
            for batch in self._plan(planned)[done + rank : stop : world_size][self._position :]:
                self._position += 1
                yield batch.tolist()
                if self._endless and not self._begun:
                    break  # for the epoch or the state that was set meanwhile
            if self._begun and self._epoch == epoch:  # unless set_epoch came in between
                self.set_epoch(epoch + 1)
            if not self._endless:
                return

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Without this, each pass is the next epoch."""
        if self._begun or epoch != self._epoch:  # otherwise keep a position that was just loaded
            self._epoch, self._position, self._begun = operator.index(epoch), 0, False
            self._inherited = None

    def state_dict(self) -> dict[str, Any]:
        """Where the next batch would come from."""
        state = {**self._setup(), "world_size": self._place()[1], "seed": self.seed}
        state.update(epoch=self._epoch, position=self._position)
        if not self._drop_leftovers:
            del state["drop_leftovers"]
        return {**state, "inherited": list(self._inherited)} if self._inherited else state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next pass go on from where the state was saved."""
        state = {"drop_leftovers": False, **state}
        world_size = self._place()[1]
        fixed = self._setup() if self._elastic else {**self._setup(), "world_size": world_size}
        for key, value in fixed.items():
            if state.get(key) != value:
                cure = ". Pass elastic=True to resume anyway." if key == "world_size" else ""
                raise ValueError(
                    f"IdentitySampler: the state has {key}={state.get(key)}, "
                    f"but here it is {value}{cure}"
                )
        self.seed, self._epoch, self._position = state["seed"], state["epoch"], state["position"]
        self._follows_run |= self.seed is None
        self._begun, self._inherited = False, None
        before = state["world_size"]
        planned, done = state.get("inherited", (self._share(before) * before, 0))
        if before != world_size:
            done, self._position = done + self._position * before, 0
        if done:
            self._inherited = planned, done

    def _setup(self) -> dict[str, int | None]:
        return {
            "format": _STATE_FORMAT,
            "identities": self.identities,
            "instances": self.instances,
            "drop_leftovers": self._drop_leftovers,
            "labels_checksum": zlib.crc32(self._labels.data),
        }

    def _place(self) -> tuple[int, int]:
        return place("IdentitySampler", self._rank, self._world_size)

    def _share(self, world_size: int) -> int:
        return max(1, self._most_batches // world_size)

    def _plan(self, batches: int) -> np.ndarray:
        """This epoch's batches for all ranks, as (batches, identities * instances) indices."""
        rng = np.random.default_rng([self.seed or 0, self._epoch])
        needed = batches * self.identities
        groups = np.minimum(self._groups, batches)
        if groups.sum() < needed:  # too few images to give each rank a batch
            groups = np.maximum(groups, -(-needed // len(groups)))
        order = rng.permutation(len(groups))
        owners = np.repeat(order, groups[order])
        owners = owners[np.sort(rng.permutation(len(owners))[:needed])]

        # An identity's nth group is the nth run of its shuffled images, wrapping round.
        shuffled = rng.permutation(len(self._labels))
        shuffled = shuffled[np.argsort(self._labels[shuffled], kind="stable")]
        slots = np.arange(needed)
        nth = slots - np.maximum.accumulate(np.where(np.diff(owners, prepend=-1), slots, 0))
        runs = nth[:, None] * self.instances + np.arange(self.instances)
        starts = self._counts.cumsum() - self._counts
        images = shuffled[starts[owners, None] + runs % self._counts[owners, None]]
        return images[_deal(owners, batches, rng)].reshape(batches, -1)


def _run_seed(shared: bool) -> int:
    """Ranks often seed torch differently, but must deal from one plan."""
    seed = [torch.initial_seed()]
    if shared:
        distributed.broadcast_object_list(seed)
    return seed[0]


def _most_batches(groups: np.ndarray, identities: int) -> int:
    """How many batches the groups can fill, when an identity gives at most one to each."""
    batches = int(groups.sum()) // identities
    while (fewer := int(np.minimum(groups, batches).sum()) // identities) < batches:
        batches = fewer
    return batches


def _deal(owners: np.ndarray, batches: int, rng: np.random.Generator) -> np.ndarray:
    """Deals groups, whose owners are in runs, so that no batch has an owner twice.

    Each round gives one group to each batch. Only a run that spans two rounds could meet itself.
    """
    dealt = np.empty((batches, len(owners) // batches), np.int64)
    for turn, start in enumerate(range(0, len(owners), batches)):
        order = rng.permutation(batches)
        if turn:
            run = np.count_nonzero(owners[start : start + batches] == owners[start])
            taken = owners[dealt[order, turn - 1]] == owners[start]
            free_first = order[np.argsort(taken, kind="stable")]
            order = np.concatenate([free_first[:run], rng.permutation(free_first[run:])])
        dealt[order, turn] = np.arange(start, start + batches)
    return rng.permuted(dealt, axis=1)
