"""Colour changes of (H, W, C) floats from 0 to 1, which the native ops do not take."""

from __future__ import annotations

import torch
from torch.nn import functional

from pyrobust.errors import ShapeError


def grey(pixels: torch.Tensor) -> torch.Tensor:
    if pixels.shape[-1] == 1:
        return pixels
    red, green, blue = pixels.split(1, -1)
    return (0.2989 * red + 0.587 * green + 0.114 * blue).expand_as(pixels)


def _blend(base: torch.Tensor | float, pixels: torch.Tensor, factor: float) -> torch.Tensor:
    return (factor * pixels + (1 - factor) * base).clamp_(0, 1)


def brightness(factor: float, pixels: torch.Tensor) -> torch.Tensor:
    return _blend(0, pixels, factor)


def contrast(factor: float, pixels: torch.Tensor) -> torch.Tensor:
    return _blend(grey(pixels).mean(), pixels, factor)


def saturation(factor: float, pixels: torch.Tensor) -> torch.Tensor:
    return pixels if pixels.shape[-1] == 1 else _blend(grey(pixels), pixels, factor)


def hue(turns: float, pixels: torch.Tensor) -> torch.Tensor:
    if pixels.shape[-1] == 1:
        return pixels
    high, strongest = pixels.max(-1, keepdim=True)
    chroma = high - pixels.amin(-1, keepdim=True)
    lead = (pixels.roll(-1, -1) - pixels.roll(1, -1)).gather(-1, strongest)
    sixths = 2 * strongest + lead / chroma.clamp_min(1e-30) + 6 * turns
    primaries = torch.arange(0, 6, 2, device=pixels.device)
    distance = ((sixths - primaries + 3) % 6 - 3).abs()
    return (high - chroma * (distance - 1).clamp(0, 1)).clamp_(0, 1)


def _filtered(planes: torch.Tensor, kernel: torch.Tensor) -> torch.Tensor:
    """From (C, 1, H, W) to (h, w, C)."""
    return functional.conv2d(planes, kernel.to(planes)[None, None])[:, 0].movedim(0, -1)


def sharpness(factor: float, pixels: torch.Tensor) -> torch.Tensor:
    if min(pixels.shape[:2]) < 3:
        return pixels
    smooth = pixels.clone()
    kernel = torch.tensor([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
    smooth[1:-1, 1:-1] = _filtered(pixels.movedim(-1, 0)[:, None], kernel)
    return _blend(smooth, pixels, factor)


def blur(kernel_size: tuple[int, int], sigma: float, pixels: torch.Tensor) -> torch.Tensor:
    down, across = (side // 2 for side in kernel_size)
    if down >= pixels.shape[0] or across >= pixels.shape[1]:
        raise ShapeError(
            f"GaussianBlur: a float image of {tuple(pixels.shape[:2])} is too small for a kernel "
            f"of {kernel_size}"
        )
    column, row = (
        (-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2).softmax(0)
        for radius in (down, across)
    )
    planes = pixels.movedim(-1, 0)[:, None]
    padded = functional.pad(planes, (across, across, down, down), "reflect")
    return _filtered(padded, torch.outer(column, row))


def to_bytes(factor: float, pixels: torch.Tensor) -> torch.Tensor:
    return (pixels * factor).to(torch.uint8)
