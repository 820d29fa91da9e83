"""A small training loop, and the flat buffers of FastReID's optimizer."""

import pytest
import torch
from torch import nn


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))


def cpu_scaler():
    if not hasattr(torch.amp, "GradScaler"):
        pytest.skip("this torch scales gradients only on a GPU")
    return torch.amp.GradScaler("cpu")


def loss_of(model):
    return model(torch.randn(6, 4)).square().mean()


def flatten(model):
    """One buffer, of which the model's parameters and their gradients become views."""
    flat = nn.Parameter(nn.utils.parameters_to_vector(model.parameters()).detach())
    flat.grad = torch.zeros_like(flat)
    sizes = [p.numel() for p in model.parameters()]
    pieces = zip(model.parameters(), flat.data.split(sizes), flat.grad.split(sizes))
    for parameter, values, gradient in pieces:
        parameter.data = values.view_as(parameter)
        parameter.grad = gradient.view_as(parameter)
    return [flat]


def train(model, optimizer, steps=5, set_to_none=True):
    for _ in range(steps):
        optimizer.zero_grad(set_to_none=set_to_none)
        loss_of(model).backward()
        optimizer.step()
