"""The benchmarks' names, such as points.knn. Each module with a ``rows`` function is one."""

from __future__ import annotations

import re
import sys
from pathlib import Path

FOLDER = Path(__file__).parent


def select(names: list[str]) -> list[str]:
    """The benchmarks that have these names or lie in these folders. All, for no names."""
    known = [
        f"{path.parent.name}.{path.stem}"
        for path in sorted(FOLDER.glob("*/*.py"))
        if re.search(r"^def rows\(", path.read_text(), re.MULTILINE)
    ]
    for name in names:
        if not any(name in (each, each.split(".")[0]) for each in known):
            sys.exit(f"no benchmark is called {name}. There are: {', '.join(known)}")
    chosen = [each for name in names for each in known if name in (each, each.split(".")[0])]
    return list(dict.fromkeys(chosen)) or known
