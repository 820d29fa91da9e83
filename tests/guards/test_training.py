import copy
import io
import warnings

import pytest
import torch
from torch.optim import LBFGS, SGD, Adam, AdamW

from pyrobust import _compat
from pyrobust.guards import StalledTrainingError, check_training
from tests.guards.training import cpu_scaler, flatten, loss_of, network, train

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.usefixtures("one_thread"),
]


@pytest.fixture
def model():
    return network()


@pytest.mark.parametrize("cleared", ["before", "after", "through the model"])
@pytest.mark.parametrize("rate", [0.1, 0])
def test_flat_buffers_that_lose_their_gradients(model, cleared, rate):
    optimizer = AdamW(flatten(model), rate, weight_decay=0.1)
    check_training(model, optimizer)
    with pytest.raises(StalledTrainingError, match=r"flat buffers.*set_to_none=False"):
        for _ in range(5):
            if cleared != "after":
                (optimizer if cleared == "before" else model).zero_grad(set_to_none=True)
            loss_of(model).backward()
            optimizer.step()
            if cleared == "after":
                optimizer.zero_grad(set_to_none=True)


@pytest.mark.parametrize("runs", ["model", "copy"])
def test_an_optimizer_on_another_copy(model, runs):
    other = copy.deepcopy(model)
    optimizer = Adam(other.parameters())
    check_training(model, optimizer)
    with pytest.raises(StalledTrainingError, match="another copy"):
        train(model if runs == "model" else other, optimizer)


def test_an_optimizer_on_the_frozen_part(model):
    optimizer = Adam(model[0].requires_grad_(False).parameters())
    check_training(model, optimizer)
    with pytest.raises(StalledTrainingError, match=r"such as 1\.weight"):
        train(model, optimizer)


@pytest.mark.parametrize("set_to_none", [False, True])
def test_gradients_cleared_before_the_step(model, set_to_none):
    optimizer = Adam(model.parameters())
    check_training(model, optimizer)
    with pytest.raises(StalledTrainingError, match="in that order"):
        for _ in range(5):
            loss_of(model).backward()
            optimizer.zero_grad(set_to_none=set_to_none)
            optimizer.step()


def scaled_step(model, optimizer, scaler, factor=1.0, passes=1):
    optimizer.zero_grad(set_to_none=True)
    for _ in range(passes):
        scaler.scale(loss_of(model) * factor).backward()
    scaler.step(optimizer)
    scaler.update()


@pytest.mark.parametrize("fused", [False, True])
def test_a_scaler_that_skips_every_step(model, fused):
    scaler, optimizer = cpu_scaler(), Adam(model.parameters(), fused=fused)
    check_training(model, optimizer)
    for _ in range(30):
        scaled_step(model, optimizer, scaler, float("nan"))
    with pytest.raises(StalledTrainingError, match="30 optimizer steps were all skipped"):
        loss_of(model)


@pytest.mark.parametrize(
    ("fault", "cure"), [("flat", "set_to_none=False"), ("copy", "another copy")]
)
def test_a_scaler_that_finds_no_gradients(model, fault, cure):
    optimizer = SGD(flatten(model) if fault == "flat" else network().parameters(), 0.1)
    scaler = cpu_scaler()
    check_training(model, optimizer)
    with pytest.raises(StalledTrainingError, match=f"No inf checks were recorded.*{cure}"):
        scaled_step(model, optimizer, scaler)


def test_an_unchecked_optimizer_keeps_the_scalers_own_error(model):
    check_training(model, SGD(model.parameters(), 0.1))
    with pytest.raises(AssertionError, match="No inf checks"):
        scaled_step(model, SGD(network().parameters(), 0.1), cpu_scaler())


def test_long_accumulation_with_early_overflows_is_healthy(model):
    optimizer, scaler = Adam(model.parameters()), cpu_scaler()
    check = check_training(model, optimizer)
    for factor in (float("inf"), float("inf"), 1, 1, 1):
        scaled_step(model, optimizer, scaler, factor, passes=40)
    assert check.satisfied


def test_healthy_flat_buffers(model):
    optimizer = SGD(flatten(model), 0.1)
    check = check_training(model, optimizer)
    train(model, optimizer, set_to_none=False)
    assert check.satisfied


def test_a_frozen_backbone_with_an_optimizer_of_its_own(model):
    backbone = Adam(model[0].requires_grad_(False).parameters())
    head = Adam(model.parameters())
    checks = [check_training(model, optimizer) for optimizer in (backbone, head)]
    for _ in range(6):
        train(model, head, steps=1)
        backbone.step()
    assert all(check.satisfied for check in checks)


def test_warm_up_from_zero(model):
    optimizer = SGD(model.parameters(), 0)
    check = check_training(model, optimizer)
    for rate in (0, 1e-30, 0.1):
        assert not check.satisfied
        optimizer.param_groups[0]["lr"] = rate
        with torch.no_grad():
            model[1].bias.fill_(1)  # from zero, even the least update would show
        train(model, optimizer, steps=10)
    assert check.satisfied


def test_master_weights(model):
    masters = [p.detach().clone().requires_grad_() for p in model.parameters()]
    optimizer = SGD(masters, 0.1)
    check = check_training(model, optimizer)
    for _ in range(6):
        loss_of(model).backward()
        for master, parameter in zip(masters, model.parameters()):
            master.grad, parameter.grad = parameter.grad, None
        optimizer.step()
        for master, parameter in zip(masters, model.parameters()):
            parameter.data.copy_(master)
    assert check.satisfied


@pytest.mark.parametrize("kind", [SGD, LBFGS])
def test_closures(model, kind):
    optimizer = kind(model.parameters(), 0.01)
    check = check_training(model, optimizer)
    for _ in range(4):
        optimizer.step(lambda: (loss := loss_of(model)).backward() or loss)
        optimizer.zero_grad()
    assert check.satisfied


def test_sparse_and_lazy_parameters():
    warnings.filterwarnings("ignore", "Lazy modules")
    model = torch.nn.Sequential(torch.nn.Embedding(999, 3, sparse=True), torch.nn.LazyLinear(1))
    optimizer = SGD(model.parameters(), 0.1)
    check = check_training(model, optimizer)
    for _ in range(3):
        model(torch.tensor([5, 5])).sum().backward()
        optimizer.step()
    assert check.satisfied


def test_updates_that_round_away_get_a_warning():
    model = torch.nn.Linear(4, 1).bfloat16()
    optimizer = SGD(model.parameters(), 1e-12)
    check_training(model, optimizer)
    model(torch.ones(4).bfloat16()).backward()
    with pytest.warns(UserWarning, match="too small"):
        for _ in range(200):
            optimizer.step()


def test_once_satisfied_no_hook_is_left(model):
    optimizer = Adam(model.parameters())
    check_training(model, optimizer)
    torch.save(model, io.BytesIO())
    train(model, optimizer, steps=3)
    assert not optimizer._optimizer_step_pre_hooks and not optimizer._optimizer_step_post_hooks
    assert not any(module._forward_pre_hooks for module in model.modules())
    assert not any(parameter._backward_hooks for parameter in model.parameters())


def test_other_hooks_still_run(model):
    optimizer, calls = Adam(model.parameters()), []
    check = check_training(model, optimizer)
    _compat.register_step_post_hook(optimizer, lambda *_: calls.append(1))
    train(model, optimizer, steps=8)
    assert check.satisfied and len(calls) == 8
