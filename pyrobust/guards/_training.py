"""Watches the first optimizer steps, and raises if the weights cannot move."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle, unserializable_hook

from pyrobust import _compat
from pyrobust.guards._scaler import NO_INF_CHECKS, RefusalHook, innermost
from pyrobust.guards._stall_causes import Gradients, checksums, plain

# More than one: flat buffers work until the first zero_grad(), which may follow the first step.
_STEPS_TO_DECIDE = 3
_SKIPPED_STEPS = 30
_STEPS_TO_GIVE_UP = 200


class StalledTrainingError(RuntimeError):
    """The model's weights cannot move. The message gives the cause and the cure."""


def check_training(model: nn.Module, optimizer: torch.optim.Optimizer) -> TrainingCheck:
    """Makes the first steps raise `StalledTrainingError` if they cannot train `model`.

    Call it once, before the training loop. `optimizer.step()` raises within five steps; the
    forward pass raises once a gradient scaler has skipped 30 steps in a row, and the scaler's
    step at once if the optimizer has no gradients. When the weights
    have moved three times, every hook is removed.
    """
    return TrainingCheck(model, optimizer)


class _ForwardHook:
    """Does nothing in a copy of the model, such as an EMA or one loaded from a pickle."""

    def __init__(self, call: Callable[[], None] | None = None) -> None:
        self._call = call

    def __call__(self, *_: object) -> None:
        if self._call is not None:
            self._call()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _ForwardHook, ()


class TrainingCheck:
    """What `check_training` returns. `satisfied` becomes true once the weights move."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        if not isinstance(model, nn.Module) or not isinstance(optimizer, torch.optim.Optimizer):
            raise TypeError(
                "check_training takes a torch.nn.Module and a torch.optim.Optimizer, "
                f"got {type(model).__name__} and {type(optimizer).__name__}"
            )
        self.satisfied = False
        self._model = model
        self._checksums: list[int] | None = None
        self._gradients: Gradients | None = None
        self._received: dict[int, bool] = {}  # since the last step
        self._steps = self._moving_steps = self._stalled_steps = self._futile_steps = 0
        self._overflows: Counter[str] = Counter()  # since the last step, by parameter

        optimizer, uncompiled = innermost(optimizer), _compat.uncompiled
        self._optimizer = weakref.ref(optimizer)
        self._after_step_hook = _compat.register_step_post_hook(
            optimizer, uncompiled(self._after_step)
        )
        self._hooks: list[RemovableHandle | RefusalHook] = [
            _compat.register_step_pre_hook(optimizer, uncompiled(self._before_step)),
            self._after_step_hook,
            RefusalHook(self._on_refusal),
        ]
        # On every module, because trainers often call a part of the model and not the whole.
        forward = _ForwardHook(uncompiled(self._before_forward))
        modules = [m for m in model.modules() if not isinstance(m, torch.jit.ScriptModule)]
        self._hooks += [module.register_forward_pre_hook(forward) for module in modules]
        for name, parameter in model.named_parameters():
            if parameter.requires_grad and not nn.parameter.is_lazy(parameter):
                hook = uncompiled(functools.partial(self._on_gradient, name, parameter))
                self._hooks.append(parameter.register_hook(unserializable_hook(hook)))

    def remove(self) -> None:
        """Ends the check."""
        while self._hooks:
            self._hooks.pop().remove()

    def _fail(self, message: str) -> NoReturn:
        self.remove()
        raise StalledTrainingError(message)

    def _on_gradient(self, name: str, parameter: Tensor, gradient: Tensor | None) -> None:
        def finite(tensor: Tensor | None) -> bool:
            return tensor is None or bool(plain(tensor).isfinite().all())

        is_nonzero = gradient is not None and bool(plain(gradient).any())
        self._received[id(parameter)] = is_nonzero or self._received.get(id(parameter), False)
        # Counted once until it is cleared, however many passes accumulate into one step.
        if not finite(gradient) and finite(parameter.grad):
            self._overflows[name] += 1

    def _before_forward(self) -> None:
        if self._overflows and max(self._overflows.values()) >= _SKIPPED_STEPS:
            name = self._overflows.most_common(1)[0][0]
            self._fail(
                f"The last {_SKIPPED_STEPS} optimizer steps were all skipped, as a GradScaler does "
                f"when gradients are infinite or NaN (first in {name}). "
                "No scale cures that. Check the inputs and the loss for NaN, and compute the "
                "loss in float32 or use bfloat16; torch.autograd.detect_anomaly() names the op."
            )

    def _on_refusal(self, optimizer: torch.optim.Optimizer) -> None:
        if optimizer is self._optimizer():
            cause = Gradients(self._model, optimizer).cause(False, self._received)
            self._fail(
                f'The GradScaler says "{NO_INF_CHECKS}", which means that none of the '
                f"optimizer's tensors has a gradient. {cause or ''}".rstrip()
            )

    def _before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if self._checksums is None:
            self._checksums = checksums(self._model)
        self._gradients = Gradients(self._model, optimizer)

    def _after_step(self, optimizer: torch.optim.Optimizer, args: tuple, kwargs: dict) -> None:
        if not self._hooks or getattr(optimizer, "found_inf", False):  # fused ones skip inside
            return
        gradients = self._gradients
        if gradients is None or kwargs.get("closure") or any(map(callable, args[1:])):
            gradients = Gradients(self._model, optimizer)  # the closure has only now made them
        before, self._checksums = self._checksums, checksums(self._model)
        moved = before != self._checksums
        cause = gradients.cause(moved, self._received)
        self._received.clear()
        self._overflows.clear()

        self._steps += 1
        self._stalled_steps = self._stalled_steps + 1 if cause else 0
        self._moving_steps += moved and not cause
        self._futile_steps += gradients.can_move and not moved
        if self._stalled_steps == _STEPS_TO_DECIDE:
            self._fail(f"The last {_STEPS_TO_DECIDE} optimizer steps trained nothing. {cause}")
        self.satisfied = self._moving_steps == _STEPS_TO_DECIDE
        if self._futile_steps == _STEPS_TO_GIVE_UP:
            warnings.warn(
                f"check_training: no weight has changed in {_STEPS_TO_GIVE_UP} steps. Either the "
                "gradients are zero, or the updates are too small for the weights' dtype.",
                stacklevel=2,
            )
        if self.satisfied or self._steps == _STEPS_TO_GIVE_UP:
            self._finish(optimizer)

    def _finish(self, optimizer: torch.optim.Optimizer) -> None:
        """Removes the hooks. While torch loops over them, only the last can remove itself."""
        if next(reversed(optimizer._optimizer_step_post_hooks)) != self._after_step_hook.id:
            self._hooks.remove(self._after_step_hook)
        self.remove()
