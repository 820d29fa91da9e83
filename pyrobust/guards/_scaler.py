"""Hears of each step of torch's GradScaler, which has no hooks of its own."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable

import torch
from torch.optim import Optimizer

GradScaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
NO_INF_CHECKS = "No inf checks were recorded for this optimizer"

_hooks: weakref.WeakSet[RefusalHook] = weakref.WeakSet()  # so that no model is kept alive


def innermost(optimizer: Optimizer) -> Optimizer:
    """The optimizer inside a wrapper such as Accelerate's."""
    while isinstance(inner := getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = inner
    return optimizer


class RefusalHook:
    """Calls `listener` when a scaler refuses to step an optimizer that has no gradients."""

    def __init__(self, listener: Callable[[Optimizer], None]) -> None:
        wrap_step()
        self.listener = listener
        _hooks.add(self)

    def remove(self) -> None:
        _hooks.discard(self)


@functools.cache
def wrap_step() -> None:
    plain_step = GradScaler.step

    @functools.wraps(plain_step)
    def step(
        self: torch.amp.GradScaler, optimizer: Optimizer, *args: object, **kwargs: object
    ) -> object:
        try:
            return plain_step(self, optimizer, *args, **kwargs)
        except AssertionError as error:
            if NO_INF_CHECKS in str(error):
                for hook in list(_hooks):
                    hook.listener(innermost(optimizer))
            raise

    GradScaler.step = step  # type: ignore[method-assign]
