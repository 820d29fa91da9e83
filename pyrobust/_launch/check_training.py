"""``--check-training``: finds each optimizer's model, and gives both to ``check_training``."""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Callable

from torch import Tensor, amp, nn
from torch.optim import Optimizer

from pyrobust import _compat
from pyrobust.guards import check_training
from pyrobust.guards._scaler import GradScaler, innermost, wrap_step
from pyrobust.guards._stall_causes import memory_of, parameters_of

_MAX_OPTIMIZERS = 16  # a script may make one for each pose that it refines


def check_every_optimizer() -> None:
    """The check begins at an optimizer's first step: some are made and never used."""
    unchecked: weakref.WeakSet[Optimizer] = weakref.WeakSet()
    wrapped: set[type] = set()
    searches = iter(range(_MAX_OPTIMIZERS))

    @_compat.uncompiled
    def begin(optimizer: Optimizer) -> None:
        if optimizer in unchecked:
            unchecked.remove(optimizer)
            if next(searches, None) is not None and (model := model_of(optimizer)) is not None:
                weakref.finalize(optimizer, check_training(model, optimizer).remove)

    def beginning_after(plain_step: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(plain_step)
        def step(self: Optimizer, *args: object, **kwargs: object) -> object:
            result = plain_step(self, *args, **kwargs)  # a closure makes the gradients only here
            begin(self)
            return result

        return step

    wrap_step()  # now, so that a check which begins in a step hears of that step
    initialise, scaled_step = Optimizer.__init__, GradScaler.step

    @functools.wraps(initialise)
    def __init__(self: Optimizer, *args: object, **kwargs: object) -> None:
        initialise(self, *args, **kwargs)  # type: ignore[arg-type]
        unchecked.add(self)
        if (cls := type(self)) not in wrapped:
            wrapped.add(cls)
            cls.step = beginning_after(cls.step)  # type: ignore[method-assign, assignment]

    @functools.wraps(scaled_step)
    def step(self: amp.GradScaler, optimizer: Optimizer, *args: object, **kwargs: object) -> object:
        begin(innermost(optimizer))  # the scaler may never let it step
        return scaled_step(self, optimizer, *args, **kwargs)

    Optimizer.__init__ = __init__  # type: ignore[method-assign]
    GradScaler.step = step  # type: ignore[method-assign]


def model_of(optimizer: Optimizer) -> nn.Module | None:
    """All the models that get gradients, or that the optimizer holds a part of.

    None if it trains tensors of no model, such as a pose or master weights.
    """
    held: list[Tensor] = [p for group in optimizer.param_groups for p in group["params"]]
    memory = {memory_of(p) for p in held if not nn.parameter.is_lazy(p)}
    models = _outermost_modules()
    own = [m for m in models if any(memory_of(p) in memory for p in parameters_of(m).values())]
    if not own and any(p.grad is not None for p in held):
        return None
    learning = [m for m in models if any(p.grad is not None for p in m.parameters())]
    found = list({id(model): model for model in own + learning}.values())
    return nn.ModuleList(found) if len(found) > 1 else next(iter(found), None)


def _outermost_modules() -> list[nn.Module]:
    modules = [each for each in gc.get_objects() if issubclass(type(each), nn.Module)]
    modules = [module for module in modules if "_modules" in vars(module)]
    inner = {id(child) for module in modules for child in module.children()}
    return [module for module in modules if id(module) not in inner]
