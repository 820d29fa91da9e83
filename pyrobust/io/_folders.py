"""Which of a folder's files are images."""

from __future__ import annotations

import os
from pathlib import Path

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def is_litter(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def image_names(folder: Path) -> list[str]:
    """The images in a folder, in no order. A missing folder has none."""
    names = os.listdir(folder) if folder.is_dir() else []
    return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and not is_litter(name)]
