"""Says where a process hangs. csrc/runtime/watchdog keeps the time and needs no GIL."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import math
import os
import select
import socket
import sys
import threading
import traceback
from collections.abc import Callable

from pyrobust import _crash, _heartbeat

_EXIT_STATUS = 124  # as timeout(1)
_STDERR = 2
_REFRESH_MILLISECONDS = 500


class Watchdog:
    """Writes a report to stderr when `seconds` pass without a beat, once for each hang.

    Use it in a `with` block, or call `start` and `stop`. pyrobust's loaders beat at each batch;
    call `beat` in other long work. The report has the rank, whether the process was waiting for
    data, every thread's Python stack, and the native frames of the thread that beat last. It is
    written even if the GIL is held, and makes no CUDA call.

    Args:
        kill: after the report, end the process at once with status 124, for a launcher such as
            torchrun to restart it.
    """

    def __init__(self, seconds: float, *, kill: bool = False) -> None:
        if not 0 < seconds < math.inf:
            raise ValueError(f"Watchdog: seconds must be positive and finite, got {seconds}")
        self.seconds, self.kill = seconds, kill
        self._watch: _Watch | None = None

    def __enter__(self) -> Watchdog:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Watchdog:
        """Starts the count, and gives this watchdog back."""
        if self._watch in _heartbeat.listeners:
            raise RuntimeError("this Watchdog is already running")
        self._watch = _Watch(self.seconds, self.kill)
        _heartbeat.listeners.append(self._watch)
        atexit.register(self.stop)
        return self

    def stop(self) -> None:
        """Stops watching. It can be started again."""
        if self._watch is not None and self._watch in _heartbeat.listeners:
            _heartbeat.listeners.remove(self._watch)
            atexit.unregister(self.stop)
            self._watch.close()

    def beat(self) -> None:
        """Notes progress, and starts the count again."""
        if self._watch is not None:
            self._watch.beat()

    @property
    def reports(self) -> int:
        """How many hangs it has reported since it was started."""
        return 0 if self._watch is None else self._watch.timer.reports()


class _Watch:
    """A running watchdog: the native timer, and the thread that reports while the GIL is free."""

    def __init__(self, seconds: float, kill: bool) -> None:
        self._seconds = seconds
        self._host = socket.gethostname()
        faulthandler.register(_crash.WATCHDOG_STACK_SIGNAL, file=_STDERR, all_threads=True)
        self._alarm, write_end = os.pipe()
        self.timer = _crash.Watchdog(seconds, _EXIT_STATUS if kill else 0, write_end)
        self.waits_changed()
        self._thread = threading.Thread(target=self._serve, name="pyrobust-watchdog", daemon=True)
        self._thread.start()

    def beat(self) -> None:
        self.timer.beat()

    def close(self) -> None:
        self.timer.stop()
        self._thread.join(5)  # lets a report that has begun finish

    def waits_changed(self) -> None:
        self._prepare(["which samples is unknown"] * len(_heartbeat.waits))

    def _prepare(self, waits: list[str]) -> None:
        """No Python can run once the GIL is held, so that report's start is worded beforehand."""
        note = "Python does not answer, so a thread is keeping the GIL in native code.\n"
        self.timer.set_summary(_encoded(self._summary(waits) + note))

    def _serve(self) -> None:
        alarm = select.poll()
        alarm.register(self._alarm, select.POLLIN)
        while True:
            if not alarm.poll(_REFRESH_MILLISECONDS):
                self._prepare([f"last seen as {wait}" for wait in _describe_waits()])
            elif os.read(self._alarm, 1) == b"!":
                self.timer.answer()
                self.timer.deliver(_encoded(self._summary(_describe_waits()) + _python_stacks()))
            else:
                return os.close(self._alarm)

    def _summary(self, waits: list[str]) -> str:
        lines = [
            f"pyrobust.Watchdog: no progress for {self._seconds:g} s "
            f"on rank {_rank()} (pid {os.getpid()} on {self._host}).",
            *(f"It is waiting for data: {wait}" for wait in waits),
        ]
        if not waits:
            lines.append(
                "It is not waiting for data from a pyrobust loader: the hang is elsewhere."
            )
        return "\n".join(["", *lines, ""])


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _rank() -> int | str:
    # Another thread may be importing torch, or may just have destroyed the group.
    with contextlib.suppress(KeyError, AttributeError, RuntimeError, ValueError):
        if (distributed := sys.modules["torch.distributed"]).is_initialized():
            return distributed.get_rank()
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0))


def _describe_waits() -> list[str]:
    def described(describe: Callable[[], str]) -> str:
        try:
            return describe()
        except Exception as error:  # it reads a loader that another thread is changing
            return f"the samples are unknown ({error!r})"

    return [described(describe) for describe in list(_heartbeat.waits.values())]


def _python_stacks() -> str:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    return "".join(
        f"Thread {ident:#018x} {names.get(ident, '')} (most recent call first):\n"
        + "".join(reversed(traceback.format_stack(frame)))
        for ident, frame in sys._current_frames().items()
        if ident != threading.get_ident()
    )
