"""The engine of ``python -m pyrobust.bisect_sample``. docs/architecture.md has its parts."""

from __future__ import annotations

from pyrobust.diagnosis._guard import Guard
from pyrobust.diagnosis._settings import Settings

__all__: list[str] = []


def run(settings: Settings, guard: Guard) -> int:
    """Gives the exit code. For a script, it ends the process with it."""
    # This imports torch, which --help and a slip in the arguments need not wait for.
    from pyrobust.diagnosis._session import Session

    return Session(settings, guard).run()
