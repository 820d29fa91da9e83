"""The file that lets a scan go on where it was stopped."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from pyrobust.diagnosis._guard import unguarded
from pyrobust.diagnosis._scan.ranks import Ranks
from pyrobust.diagnosis._settings import CannotRun, Settings

_FORMAT = 1


@unguarded()
def write_whole(path: Path, text: str) -> None:
    """A reader, or a kill, never finds half a file."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_text(text, encoding="utf-8")
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


class ResumeFile:
    """Holds the state of each scan of one command. Each rank has a file of its own."""

    def __init__(self, settings: Settings, ranks: Ranks) -> None:
        self.is_asked_for = settings.resume is not None
        launcher = os.getppid() if ranks.count > 1 else os.getpid()
        folder = Path(tempfile.gettempdir(), f"pyrobust-{os.getuid()}")
        self.name = settings.resume or folder / f"scan-{launcher}.json"
        self._path = Path(f"{self.name}.{ranks.rank}") if ranks.rank else self.name
        self._about = {"command": list(settings.command), "ranks": ranks.count}
        self._scans: dict[str, Any] = {}
        if self.is_asked_for and self._path.exists() and self._path.stat().st_size:
            self._scans = self._read()

    @property
    def has_state(self) -> bool:
        return bool(self._scans)

    def _read(self) -> dict[str, Any]:
        try:
            saved = json.loads(self._path.read_text(encoding="utf-8-sig"))
            version, scans = saved["format"], saved["scans"]
        except (OSError, ValueError, KeyError, TypeError):
            raise CannotRun(f"--resume: {self._path} is not the state of a scan") from None
        if version != _FORMAT:
            raise CannotRun(f"--resume: {self._path} has format {version!r}, not {_FORMAT}")
        self._check(saved, self._about)
        return scans

    def _check(self, saved: dict[str, Any], about: dict[str, Any]) -> None:
        for name, now in about.items():
            if saved.get(name) != now:
                raise CannotRun(
                    f"--resume: {self._path} is of a scan with {name} {saved.get(name)!r}, and "
                    f"this one has {now!r}. Delete it, or name another file."
                )

    def load(self, scan: str, about: dict[str, Any]) -> dict[str, Any] | None:
        if (state := self._scans.get(scan)) is not None:
            self._check(state, about)
        return state

    @unguarded()
    def save(self, scan: str, state: dict[str, Any]) -> None:
        self._scans[scan] = state
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(
            self._path, json.dumps({"format": _FORMAT, **self._about, "scans": self._scans})
        )

    @unguarded()
    def remove(self) -> None:
        """A finished scan must not stand in for the next one, after the data has been mended."""
        if self._scans:
            self._path.unlink(missing_ok=True)
