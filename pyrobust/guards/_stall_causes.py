"""Looks at a model and its optimizer around one step, for a reason why weights cannot move."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from pyrobust import _compat

_INTEGERS = {1: torch.uint8, 2: torch.int16}

_FLAT_BUFFERS = (
    "The optimizer holds flat buffers whose views are the model's parameters, and the gradients "
    "no longer reach those buffers. Since torch 2.0, zero_grad() sets gradients to None, which "
    "cuts that link. Call zero_grad(set_to_none=False), or give the optimizer model.parameters() "
    "(in FastReID, build_optimizer(..., contiguous=False))."
)
_ANOTHER_COPY = (
    "The optimizer holds none of this model's parameters: it was built on another copy of the "
    "model, or before the parameters were replaced. Build it from model.parameters() after any "
    "deepcopy, to() or load_state_dict(assign=True)."
)
_UNUSED_PART = (
    "The optimizer holds only parameters that are frozen or do not affect the loss, while "
    "others, such as {name}, get gradients. Give those to the optimizer."
)
_ALL_FROZEN = "Every parameter has requires_grad=False. Unfreeze those that should learn."
_NO_GRADIENTS = (
    "No parameter has a gradient when step() is called. Call zero_grad(), backward() and step() "
    "in that order, and see that no detach() or no_grad() lies between the model and the loss."
)


def plain(tensor: Tensor) -> Tensor:
    """The values that this process holds, of a tensor that may be sharded or sparse."""
    tensor = tensor.detach()
    tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return tensor.coalesce().values() if tensor.is_sparse else tensor


def checksums(model: nn.Module) -> list[int]:
    """Sums of the weights' bits: they change with the least update, and need no copy."""
    sums = []
    for parameter in parameters_of(model).values():
        values = plain(parameter).reshape(-1).contiguous()
        bits = values.view(_INTEGERS.get(values.element_size(), torch.int32))
        sums.append(bits.sum(dtype=bits.dtype))
    return [int(value) for value in sums]


def parameters_of(model: nn.Module) -> dict[str, Tensor]:
    return {name: p for name, p in model.named_parameters() if not nn.parameter.is_lazy(p)}


def _learning(tensors: Iterable[Tensor]) -> bool:
    return any(t.grad is not None and bool(plain(t.grad).any()) for t in tensors)


def memory_of(tensor: Tensor) -> int:
    return _compat.untyped_storage(plain(tensor)).data_ptr()


class Gradients:
    """Which tensors had gradients when the optimizer stepped."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        held = [p for group in optimizer.param_groups for p in group["params"]]
        held = [p for p in held if not nn.parameter.is_lazy(p)]
        parameters = parameters_of(model)
        identities, memory = set(map(id, held)), set(map(memory_of, held))
        shared = [p for p in parameters.values() if memory_of(p) in memory]

        self.optimizer_learns = _learning(held)
        self.can_move = any(group.get("lr", 1) != 0 for group in optimizer.param_groups)
        self._zeroed = (
            set() if self.optimizer_learns else {id(p) for p in held if p.grad is not None}
        )
        self._shares_memory = bool(shared)
        self._views_learn = _learning(p for p in shared if id(p) not in identities)
        self._unreached = [p.grad is None for p in held if p.requires_grad]
        self._trainable = any(p.requires_grad for p in parameters.values())
        self._reached = next((name for name, p in parameters.items() if p.grad is not None), None)

    def cause(self, moved: bool, received: Mapping[int, bool]) -> str | None:
        """Why this step could not train the model, if there is such a reason.

        `received` says, by id, whether each parameter that backward reached got other than zeros.
        """
        if self._views_learn and not self.optimizer_learns:
            return _FLAT_BUFFERS  # weight decay and momentum may still move the weights
        if any(received.get(key) for key in self._zeroed):
            return _NO_GRADIENTS  # as zero_grad() leaves them before torch 2.0
        if moved:
            return None
        if not self._trainable and not self.optimizer_learns:
            return _ALL_FROZEN
        if not self._shares_memory:
            # Full-precision master weights are a copy too, but a healthy one that gets gradients.
            idle = any(self._unreached) or not received
            return _ANOTHER_COPY if all(self._unreached) or (idle and self.can_move) else None
        if all(self._unreached):
            return _UNUSED_PART.format(name=self._reached) if self._reached else _NO_GRADIENTS
        return None
