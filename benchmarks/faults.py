"""What each loader does when one sample of an epoch is bad.

    python -m benchmarks.faults [--save benchmarks/results/faults.json]

Each cell is a real run in a process of its own, with two workers, and a time-out where the loader
has one.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import functools
import json
import multiprocessing
import os
import re
import resource
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import runner
from benchmarks.table import OURS, Record, grid

LENGTH, BAD, BATCH = 5000, 4217, 50  # an index that no line number or count is mistaken for
TIMEOUT_SECONDS, PATIENCE_SECONDS = 3, 50
OVERLAP_SECONDS = 3  # a run that takes longer goes on beside the next


def _raise(error: type[BaseException]) -> None:
    raise error


def _killed_once(folder: str) -> Any:
    with contextlib.suppress(FileExistsError):
        os.mkdir(f"{folder}/killed")
        os.kill(os.getpid(), signal.SIGKILL)
    return np.zeros(4)


FAULTS: dict[str, Callable[[str], Any]] = {
    "exception": lambda _: _raise(ValueError),
    "StopIteration": lambda _: _raise(StopIteration),
    "abort": lambda _: os.abort(),
    "segfault": lambda _: ctypes.string_at(0),
    "exit(0)": lambda _: os._exit(0),
    "one SIGKILL, on a good sample": _killed_once,
    "hang": lambda _: time.sleep(3600),
    "another shape": lambda _: np.zeros(5),
    "None for a sample": lambda _: None,
}
SLOW_FAULTS = "hang", "exit(0)"  # some loaders hang on these, so they start first


class OneBad:
    def __init__(self, fault: str, folder: str) -> None:
        self.fault, self.folder = fault, folder

    def __len__(self) -> int:
        return LENGTH

    def __getitem__(self, index: int) -> Any:
        return FAULTS[self.fault](self.folder) if index == BAD else np.zeros(4)


def _loaders() -> dict[str, Callable[..., Any]]:
    from benchmarks.loader import contestants

    makers = contestants.makers()
    ours = functools.partial(makers.pop(OURS), sample_timeout=TIMEOUT_SECONDS)
    found = {OURS: ours, f'{OURS}, "skip"': functools.partial(ours, on_error="skip")}
    for name in "Grain (threads)", "SPDL (arenas)":
        makers.pop(name, None)
    for name, make in makers.items():
        options: Record = {} if name.startswith("Grain") else {"timeout": TIMEOUT_SECONDS}
        if name == "SPDL (threads)":
            options["by_sample"] = True  # or it would drop a whole batch for one exception
        found[name] = functools.partial(make, **options)
    return found


def _epoch(make: Callable[..., Any], fault: str, folder: str) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    output = os.open(f"{folder}/output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for fd in (1, 2):
        os.dup2(output, fd)
    try:
        outcome = {"samples": sum(len(batch) for batch in make(OneBad(fault, folder), BATCH))}
    except Exception as error:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch's handler would raise again here
        traceback.print_exc()
        outcome = {"error": type(error).__name__}
    Path(folder, "outcome").write_text(json.dumps(outcome))
    os._exit(0)


def _wait(trainer: multiprocessing.process.BaseProcess, deadline: float) -> int | None:
    while (code := trainer.exitcode) is None and time.monotonic() < deadline:
        time.sleep(0.05)  # its workers may hold the pipe that join() waits on
    return code


def _run(make: Callable[..., Any], fault: str) -> Generator[Record | None, None, None]:
    """Yields None once the run has ended or is only waiting, and then its outcome."""
    with tempfile.TemporaryDirectory() as folder:
        trainer = multiprocessing.get_context("fork").Process(
            target=_epoch, args=(make, fault, folder)
        )
        trainer.start()
        start = time.monotonic()
        try:
            _wait(trainer, start + OVERLAP_SECONDS)
            yield None
            code = _wait(trainer, start + PATIENCE_SECONDS)
        finally:
            runner.end_group(trainer.pid, reap=lambda: trainer.exitcode)
            trainer.join()
        if (outcome := Path(folder, "outcome")).exists():
            cell = json.loads(outcome.read_text())
        elif code is None:
            cell = {"hangs": True}
        else:
            cell = {"dies": signal.Signals(-code).name if code < 0 else f"exit {code}"}
        output = Path(folder, "output").read_text(errors="replace")
    yield cell | {"names_sample": bool(re.search(rf"\b{BAD}\b", output))}


def _words(cell: Record) -> str:
    if "samples" in cell:
        text = f"epoch ends, {LENGTH - cell['samples'] or 'none'} lost"
    elif "error" in cell:
        text = f"raises `{cell['error']}`"
    else:
        text = f"trainer dies ({cell['dies']})" if "dies" in cell else "hangs"
    return text + ", **names it**" * cell["names_sample"]


def markdown(results: Record) -> str:
    """A loader names a sample if its index is in the error or on stderr."""
    loaders = list(next(iter(results["faults"].values())))
    lines = [[fault, *map(_words, row.values())] for fault, row in results["faults"].items()]
    return grid(["Fault", *loaders], *lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--save", type=Path, help="write the results to this JSON file")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    loaders = _loaders()
    results: Record = {"format": 1, "samples": LENGTH, "faults": {}}
    runs = {(fault, name): _run(make, fault) for fault in FAULTS for name, make in loaders.items()}
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no run is left to hang
    with contextlib.ExitStack() as stack:
        for key in sorted(runs, key=lambda key: key[0] not in SLOW_FAULTS):
            next(stack.enter_context(contextlib.closing(runs[key])))
        for (fault, name), run in runs.items():
            results["faults"].setdefault(fault, {})[name] = next(run)
    print(markdown(results))
    if args.save:
        args.save.parent.mkdir(parents=True, exist_ok=True)
        args.save.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
