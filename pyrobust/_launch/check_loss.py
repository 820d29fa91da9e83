"""``--check-loss``: stops at a NaN or infinite loss, without waiting for the GPU."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from pyrobust import _compat
from pyrobust.guards._scaler import GradScaler

MAX_STEPS_LATE = 4


class NonFiniteLossError(FloatingPointError):
    """`batches` is how many batches the loaders had given when the loss was computed."""

    def __init__(self, message: str, batches: int | None = None) -> None:
        super().__init__(message)
        self.batches = batches


class _Event(Protocol):
    def query(self) -> bool: ...
    def synchronize(self) -> None: ...


class _Reading(NamedTuple):
    value: Tensor  # on the CPU, and valid once the event has passed
    event: _Event | None
    number: int
    batches: int


def _start_reading(loss: Tensor) -> tuple[Tensor, _Event | None]:
    if not loss.is_cuda:
        return loss.cpu(), None
    value = torch.empty(loss.shape, dtype=loss.dtype, pin_memory=True)
    value.copy_(loss, non_blocking=True)
    event = torch.cuda.Event()
    event.record(torch.cuda.current_stream(loss.device))
    return value, event


class LossCheck:
    def __init__(self, count_batches: Callable[[], int]) -> None:
        self._count_batches = count_batches
        self._readings: collections.deque[_Reading] = collections.deque()
        self._losses = 0
        self._is_checked = False  # the next backward's loss, before a scaler multiplied it
        self._depth = 0  # checkpointing calls backward inside backward

    def install(self) -> None:
        plain_backward, plain_scale = torch.autograd.backward, GradScaler.scale
        check = _compat.uncompiled(self.check)

        @functools.wraps(plain_backward)
        def backward(tensors: object, *args: object, **kwargs: object) -> None:
            is_checked, self._is_checked = self._is_checked, False
            if not self._depth and not is_checked:
                check(tensors)
            self._depth += 1
            try:
                plain_backward(tensors, *args, **kwargs)  # type: ignore[arg-type]
            finally:
                self._depth -= 1

        @functools.wraps(plain_scale)
        def scale(scaler: torch.amp.GradScaler, outputs: Tensor) -> object:
            check(outputs)
            self._is_checked = True
            return plain_scale(scaler, outputs)

        torch.autograd.backward = backward  # type: ignore[assignment]
        GradScaler.scale = scale  # type: ignore[method-assign, assignment]

    def check(self, losses: object) -> None:
        for loss in _losses_in(losses):
            if loss.is_cuda and torch.cuda.is_current_stream_capturing():
                return
            self._losses += 1
            value, event = _start_reading(loss.detach())
            self._readings.append(_Reading(value, event, self._losses, self._count_batches()))
        self.settle(MAX_STEPS_LATE)

    def settle(self, leave: int = 0) -> None:
        """Looks at the losses that have arrived, and waits for all but the last `leave`."""
        readings = self._readings
        while readings:
            value, event, number, batches = readings[0]
            if event is not None and not event.query():
                if len(readings) <= leave:
                    return
                event.synchronize()
            readings.popleft()
            if not value.isfinite().all():
                readings.clear()
                kind = "NaN" if value.isnan().any() else "infinite"
                raise NonFiniteLossError(
                    f"The loss is {kind}, at backward pass {number} of this run.",
                    None if event is None else batches,
                )


def _losses_in(given: object) -> Iterator[Tensor]:
    """Larger tensors are activations, as between the stages of a pipeline."""
    for each in given if isinstance(given, (list, tuple)) else (given,):
        if isinstance(each, Tensor) and (each.dim() <= 1 or each.numel() == 1) and not each.is_meta:
            yield each
