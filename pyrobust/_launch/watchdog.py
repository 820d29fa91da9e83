"""``--watchdog``: arms one in each process that trains. Imports nothing heavy."""

from __future__ import annotations

import importlib.abc
import os
import sys

from pyrobust import _heartbeat
from pyrobust.guards import Watchdog


class _ImportsAreProgress(importlib.abc.MetaPathFinder):
    def find_spec(self, *_: object, **__: object) -> None:
        _heartbeat.beat()


class ProcessWatchdog:
    """Processes that a script starts for other work, such as a logger's, are never armed."""

    def __init__(self, seconds: float, kill: bool) -> None:
        self._watchdog = Watchdog(seconds, kill=kill)
        self._armed_in: int | None = None

    def arm(self) -> None:
        if self._armed_in != os.getpid():
            self._armed_in = os.getpid()
            self._watchdog.start()
            if not any(isinstance(finder, _ImportsAreProgress) for finder in sys.meta_path):
                sys.meta_path.insert(0, _ImportsAreProgress())

    def disarm(self) -> None:
        """For a process that only waits for the ranks that it has started."""
        self._armed_in = None
        self._watchdog.stop()
