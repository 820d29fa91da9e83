"""Finds and reads the image that a mesh names."""

from __future__ import annotations

import os
import re
from pathlib import Path

import numpy as np

from pyrobust.io._cloud import Parsed
from pyrobust.io._images import read_image


class NoTexture(Exception):
    """Why a mesh that names a texture comes without one."""


def read_texture(folder: Path, mesh: Parsed) -> np.ndarray | None:
    try:
        images = {_beside(folder, name) for name in mesh.textures} | _of_materials(folder, mesh)
        if len(images) > 1:
            names = sorted(image.name if image else "plain colour" for image in images)
            raise NoTexture(f"it has {len(images)} ({', '.join(names)}), and only one can be held")
        image = images.pop() if images else None
        return read_image(image) if image else None
    except OSError as error:
        raise NoTexture(error) from None


def _of_materials(folder: Path, mesh: Parsed) -> set[Path | None]:
    """The image of each material that is used, or None for one that has none."""
    statements: dict[str, tuple[Path, str]] = {}
    material = ""
    for library in (_beside(folder, name) for name in mesh.libraries):
        for line in library.read_text("utf-8-sig", "surrogateescape").splitlines():
            keyword, rest = (*line.split(None, 1), "", "")[:2]
            if keyword.lower() == "newmtl":
                material = rest.strip()
            elif keyword.lower() == "map_kd":
                statements[material] = library.parent, rest.strip()
    used = [statements.get(name) for name in mesh.materials or statements]
    return {statement and _mapped(*statement) for statement in used}


def _mapped(folder: Path, statement: str) -> Path:
    options = re.match(r"(?:-[a-z]+(?:\s+(?:on|off|-?[\d.]+)(?=\s))+\s+)*", statement)
    assert options
    for option, neutral in (("s", 1), ("o", 0)):
        values = re.search(rf"-{option}((?:\s+-?\d*\.?\d+)+)", options[0])
        if values and any(float(value) != neutral for value in values[1].split()[:2]):
            raise NoTexture(f"its material moves or scales it: map_Kd {statement}")
    return _beside(folder, statement[options.end() :])


def _beside(folder: Path, name: str) -> Path:
    """Exporters often write the path that the file had on their own machine."""
    path = Path(name.replace("\\", "/"))
    for candidate in (folder / path, folder / path.name):
        if os.path.isfile(candidate):
            return candidate
    raise NoTexture(f"{folder / path} is missing")
