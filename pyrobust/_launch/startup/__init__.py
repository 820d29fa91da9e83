"""Supervises a program's DataLoaders as soon as it imports torch, and those of its children.

The wait lets a script set OMP_NUM_THREADS and the like first. The children matter because
Lightning and ``torch.multiprocessing.spawn`` start the other ranks as new interpreters.
"""

from __future__ import annotations

import functools
import importlib.abc
import importlib.util
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from pyrobust._launch.settings import Settings

if TYPE_CHECKING:
    from pyrobust._launch.watchdog import ProcessWatchdog

VARIABLE = "PYROBUST_RUN"


def pass_to_children(settings: Settings) -> None:
    """Python runs the sitecustomize.py in this folder as it starts, and that calls ``arm``."""
    os.environ[VARIABLE] = json.dumps(vars(settings))
    folders = [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def arm() -> None:
    if "torch" in sys.modules:
        _install()
    elif not any(isinstance(finder, _AfterTorch) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AfterTorch())


@functools.cache
def watchdog() -> ProcessWatchdog | None:
    settings = _settings()
    if settings.watchdog is None:
        return None
    from pyrobust._launch.watchdog import ProcessWatchdog

    return ProcessWatchdog(settings.watchdog, settings.watchdog_kills)


def _settings() -> Settings:
    return Settings(**json.loads(os.environ[VARIABLE]))


def _install() -> None:
    if VARIABLE in os.environ:
        from pyrobust._launch.install import install

        install(_settings(), watchdog())


class _AfterTorch(importlib.abc.MetaPathFinder):
    _is_asking = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != "torch" or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                sys.meta_path.remove(self)
                _install()

            spec.loader.exec_module = exec_module
        return spec
