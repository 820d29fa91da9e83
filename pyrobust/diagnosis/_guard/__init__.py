"""Keeps the user's code from changing the user's files. It runs in the tool, and loads no torch."""

from pyrobust.diagnosis._guard.layer import Guard, guard_this_process, unguarded
from pyrobust.diagnosis._guard.notice import notice, turn_off_trackers
from pyrobust.diagnosis._guard.python_only import PythonOnlyGuard

__all__ = [
    "Guard",
    "PythonOnlyGuard",
    "guard_this_process",
    "notice",
    "turn_off_trackers",
    "unguarded",
]
