"""The guard where there is no layer: it ends the script before Python changes a file."""

from __future__ import annotations

import importlib
import os
import time
from collections.abc import Callable
from typing import Any

_CHANGES = ("os.remove", "os.rename", "os.truncate", "shutil.rmtree")


class PythonOnlyGuard:
    """``stop(name)`` must not return. ``is_script()`` is false while the tool's own code runs."""

    def __init__(self, stop: Callable[[str], None], is_script: Callable[[], bool]) -> None:
        self.allows_new_files = True  # until a checkpoint could come from a shortened epoch
        self._stop, self._is_script, self._born = stop, is_script, time.time()
        torch: Any = importlib.import_module("torch")
        self._save, torch.save = torch.save, self._save_no_file

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        """An audit hook."""
        if not (event == "open" or event in _CHANGES) or not self._is_script():
            return
        for path in arguments[: 2 if event == "os.rename" else 1]:
            if not isinstance(path, (str, bytes, os.PathLike)):
                continue
            name = os.fsdecode(path)
            is_harmful = self._is_older(name)
            if event == "open":
                flags = arguments[2]
                is_fresh = not self.allows_new_files and not flags & os.O_APPEND
                is_harmful |= is_fresh
                is_harmful &= bool(flags & (os.O_WRONLY | os.O_RDWR)) and not flags & os.O_EXCL
            if is_harmful and not (name.startswith(("/dev/", "/proc/")) or "__pycache__" in name):
                self._stop(name)

    def _is_older(self, name: str) -> bool:
        return os.path.exists(name) and os.stat(name).st_ctime < self._born

    def _save_no_file(self, value: object, file: Any, *args: object, **kwargs: object) -> None:
        """torch opens a path in native code, where no audit hook sees it."""
        is_path = isinstance(file, (str, os.PathLike)) and self._is_script()
        if not is_path or (self.allows_new_files and not self._is_older(os.fspath(file))):
            self._save(value, file, *args, **kwargs)
