"""Guards against training that stalls, and processes that hang, without an error."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from pyrobust.guards._watchdog import Watchdog

if TYPE_CHECKING:
    from pyrobust.guards._training import StalledTrainingError, TrainingCheck, check_training

__all__ = ["StalledTrainingError", "TrainingCheck", "Watchdog", "check_training"]


def __getattr__(name: str) -> object:
    """The training check needs torch, and a watchdog can be armed before torch is imported."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}._training"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
