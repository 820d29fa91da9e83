"""What pyrobust._compat promises on every torch. CI runs this on the oldest and the newest."""

import copy
import warnings

import numpy as np
import pytest
import torch

from pyrobust import _compat, points


@pytest.mark.parametrize(
    ("dtype", "largest"), [("uint16", 2**16 - 1), ("uint32", 2**32 - 1), ("uint64", 2**63 - 1)]
)
def test_wide_unsigned_values_reach_torch_unchanged(dtype, largest):
    tensor = torch.from_numpy(_compat.for_torch(np.array([0, largest], dtype)))
    assert tensor.numpy().tolist() == [0, largest]


@pytest.mark.skipif(_compat.HAS_WIDE_UNSIGNED, reason="this torch has uint64")
def test_a_value_that_no_tensor_holds_is_refused():
    with pytest.raises(OverflowError, match=str(2**63)):
        _compat.for_torch(np.array([2**63], np.uint64))


def test_ops_take_and_give_bool_tensors():
    picked = points.gather(torch.tensor([True, False, True]), torch.tensor([1, 2]))
    assert (picked.dtype, picked.tolist()) == (torch.bool, [False, True])


def test_autograd_notices_a_marked_tensor():
    factor = torch.tensor(2.0)
    product = torch.ones((), requires_grad=True) * factor
    _compat.mark_written(factor)
    assert factor.item() == 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("scheduler_first", [False, True])
def test_step_hooks_surround_the_step_beside_a_scheduler(scheduler_first):
    weight, seen = torch.zeros(1, requires_grad=True), []
    weight.grad = torch.ones(1)
    optimizer = torch.optim.SGD([weight], lr=1)

    def schedule():
        return torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)

    scheduler = schedule() if scheduler_first else None
    handles = [
        register(optimizer, lambda *_: seen.append(weight.item()))
        for register in (_compat.register_step_pre_hook, _compat.register_step_post_hook)
    ]
    scheduler = scheduler or schedule()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        optimizer.step()
        scheduler.step()
    copy.deepcopy(optimizer)
    for handle in handles:
        handle.remove()
    optimizer.step()
    assert (seen, weight.item()) == ([0, -1], -1.5)
