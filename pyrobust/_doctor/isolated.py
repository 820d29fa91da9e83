"""Runs a check in a child process, so that a crash or a hang becomes a finding."""

from __future__ import annotations

import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection

from pyrobust._doctor.finding import Finding

# A check yields findings, and before each risky step a text that names it.
Check = Callable[..., Iterator["Finding | str"]]

_ADVICE = (
    "Repeat it with `python -X faulthandler`. On a GPU, look at nvidia-smi and at Xid errors in "
    "dmesg, and try another GPU; otherwise reinstall the library that is named."
)


def isolated(name: str, check: Check, arguments: tuple, timeout: float) -> Iterator[Finding]:
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with receiver, tempfile.TemporaryFile("w+", errors="replace") as output:
        child = context.Process(target=_run, args=(check, arguments, sender, output.fileno()))
        child.start()
        sender.close()
        step, advice, deadline = "starting", _ADVICE, time.monotonic() + timeout
        try:
            while receiver.poll(max(deadline - time.monotonic(), 0)):
                message = receiver.recv()
                if message is None:
                    return
                if isinstance(message, Finding):
                    yield message
                else:
                    step = message
            fate = f"did not finish in {timeout:g} s"
            advice = f"If the machine is only slow, raise --timeout. {advice}"
        except EOFError:
            child.join(5)
            code = child.exitcode or 0
            fate = f"crashed ({signal.strsignal(-code)})" if code < 0 else "failed"
        finally:
            child.kill()
            child.join(5)  # a process inside a wedged driver cannot be killed
        output.seek(0)
        last_words = output.read().strip().splitlines()[-3:]
        yield Finding(name, "error", "\n".join([f"{fate} while {step}", *last_words]), advice)


def _run(check: Check, arguments: tuple, sender: Connection, output: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    try:
        for message in check(*arguments):
            sender.send(message)
    except Exception as error:
        os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
    else:
        sender.send(None)
