"""Image work in plain PyTorch, with no loop over a batch, so that torch.compile can fuse it."""

from __future__ import annotations

import torch
import torch.nn.functional as F

HEIGHT, WIDTH = 256, 128


def hsv(rgb: torch.Tensor) -> torch.Tensor:
    """OpenCV's, from uint8 to uint8."""
    r, g, b = rgb.int().unbind(-1)
    v = torch.maximum(r, torch.maximum(g, b))
    d = v - torch.minimum(r, torch.minimum(g, b))
    s = (d * (255 * 4096 / v.clamp(min=1)).round().int() + 2048) >> 12
    turn = torch.where(v == r, g - b, torch.where(v == g, b - r + 2 * d, r - g + 4 * d))
    h = (turn * (30 * 4096 / d.clamp(min=1)).round().int() + 2048) >> 12
    return torch.stack([h % 180, s, v], -1).byte()


def reid_chain(
    crops: torch.Tensor,
    flips: torch.Tensor,
    shifts: torch.Tensor,
    boxes: torch.Tensor,
    mean: torch.Tensor,
    std: torch.Tensor,
) -> torch.Tensor:
    """Resizes (B, 3, h, w), flips, shifts by (dx, dy), normalises and erases (x0, y0, x1, y1)."""
    large = F.interpolate(crops.float(), (HEIGHT, WIDTH), mode="bicubic", antialias=True)
    y = torch.arange(HEIGHT, device=crops.device)[:, None]
    x = torch.arange(WIDTH, device=crops.device)
    dx, dy = shifts.T[..., None, None, None]
    x0, y0, x1, y1 = boxes.T[..., None, None, None]
    column, row = x - dx, y - dy
    inside = (column >= 0) & (column < WIDTH) & (row >= 0) & (row < HEIGHT)
    column = torch.where(flips.bool()[:, None, None, None], WIDTH - 1 - column, column)
    places = ((row * WIDTH + column) * inside).flatten(2).expand(-1, 3, -1)
    pixels = large.flatten(2).gather(2, places).view_as(inside.expand(-1, 3, -1, -1))
    erased = (x >= x0) & (x < x1) & (y >= y0) & (y < y1)
    return ((pixels.clamp(0, 255) * inside - mean) / std).masked_fill(erased, 0)
