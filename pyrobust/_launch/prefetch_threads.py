"""Ends a run whose prefetch thread has died of a loader's error, and left the trainer waiting.

The error is raised again in the main thread, but only where that thread waits: anywhere else it
might be writing a checkpoint.
"""

from __future__ import annotations

import atexit
import linecache
import os
import re
import signal
import sys
import threading
import time
import traceback
from types import FrameType
from typing import NoReturn

from pyrobust._launch import ending

_SIGNAL = signal.SIGRTMIN + 7
_LOOK_SECONDS = 0.1
_ANY_WAIT = re.compile(r"\b(acquire|get|join|poll|recv|select|sleep|wait)\(")
_QUEUE_WAIT = re.compile(r"\b(get|not_empty\.wait)\(")
# How long the main thread may stand at a line that waits.
_PATIENCE_IF_UNCAUGHT = 0.5
_PATIENCE_IF_CAUGHT = 5.0  # the thread may have passed the error on
_WATCH_SECONDS = 60.0


class PrefetchThreads:
    def __init__(self) -> None:
        self._error: BaseException | None = None  # of a thread that has had no batch since
        self._thread: threading.Thread | None = None
        self._is_uncaught = self._was_raised = False
        self._batches = 0
        self._can_interrupt = threading.current_thread() is threading.main_thread()
        if self._can_interrupt:
            signal.signal(_SIGNAL, self._raise)
        previous = threading.excepthook

        def excepthook(arguments: threading.ExceptHookArgs) -> None:
            previous(arguments)
            self._is_uncaught |= arguments.thread is self._thread and self._error is not None

        threading.excepthook = excepthook
        atexit.register(self._at_exit)

    def on_batch(self) -> None:
        self._batches += 1
        if self._error is not None and threading.current_thread() is self._thread:
            self._error = None

    def on_error(self, error: BaseException) -> None:
        thread = threading.current_thread()
        if thread is not threading.main_thread() and not self._is_pending():
            self._error, self._thread, self._pid = error, thread, os.getpid()
            self._is_uncaught = self._was_raised = False
            threading.Thread(target=self._watch, args=(thread, error), daemon=True).start()

    def _is_pending(self) -> bool:
        return self._error is not None and self._is_uncaught and not self._was_raised

    def _watch(self, thread: threading.Thread, error: BaseException) -> None:
        while thread.is_alive() and self._error is error:
            thread.join(_LOOK_SECONDS)
        if self._error is not error:
            return
        if self._is_uncaught:
            self._main_thread_waits(_PATIENCE_IF_UNCAUGHT, unless_fed=False)
        elif not self._main_thread_waits(_PATIENCE_IF_CAUGHT, unless_fed=True):
            return
        _say(f"thread {thread.name!r} ended with a loader's error, so its batches will not come.")
        if self._can_interrupt and threading.main_thread().is_alive():
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
            if not self._main_thread_waits(_PATIENCE_IF_CAUGHT, unless_fed=True):
                return
        self._end(error)

    def _main_thread_waits(self, seconds: float, unless_fed: bool) -> bool:
        """False if it is never seen to, or `unless_fed` and a loader gives a batch."""
        batches, place = self._batches, None
        wait = _ANY_WAIT if self._is_uncaught else _QUEUE_WAIT
        since = started = time.monotonic()
        while (now := time.monotonic()) < started + _WATCH_SECONDS:
            if unless_fed and self._batches != batches:
                return False
            before, place = place, _place_of_wait(wait)
            if place is None or place != before:
                since = now
            elif now - since >= seconds:
                return True
            time.sleep(_LOOK_SECONDS)
        return False

    def _raise(self, number: int, frame: FrameType | None) -> None:
        self._was_raised = True
        if self._error is not None:
            raise self._error

    def _at_exit(self) -> None:
        """The trainer never waited, as when the thread marks the end in a ``finally``."""
        if self._error is not None and self._is_pending() and self._pid == os.getpid():
            _say("the script ended, but a loader's error had killed the thread that read it.")
            self._end(self._error)

    def _end(self, error: BaseException) -> NoReturn:
        traceback.print_exception(type(error), error, error.__traceback__)
        ending.exit_now(1)


def _place_of_wait(wait: re.Pattern[str]) -> tuple[str, int] | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame is None:
        return None
    if frame.f_globals.get("__name__") == "threading" and frame.f_back and wait is _QUEUE_WAIT:
        frame = frame.f_back
    place = frame.f_code.co_filename, frame.f_lineno
    return place if wait.search(linecache.getline(*place)) else None


def _say(text: str) -> None:
    print(f"pyrobust: {text}", file=sys.stderr)
