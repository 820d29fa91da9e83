"""Loads a million checksummed samples while workers and templates are killed at random.

    python -m benchmarks.soak [--confined] [--seed N]

It fails if a sample is lost, repeated or altered, or if memory, descriptors, processes or shared
memory grow.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import logging
import os
import queue
import random
import re
import resource
import shutil
import signal
import statistics
import sys
import threading
import time
import zlib
from pathlib import Path

import numpy as np

BATCH, WORKERS, READINGS = 32, 2, 60
TEMPLATE_SECONDS = 2.0
PR_SET_CHILD_SUBREAPER = 36
# How much more than in the first third of the run each may be in the last.
SLACK = {
    "trainer MB": 16,
    "workers MB": 16,
    "descriptors": 0,
    "processes": 0,
    "slots": 4,
    "shm MB": 1,
}


class Checksummed:
    def __init__(self, length: int) -> None:
        self.length = length
        self.noise = np.random.default_rng(0).integers(0, 1 << 32, 512, np.uint32)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[np.ndarray, int, int]:
        payload = (self.noise * np.uint32(2 * index + 1)).view(np.uint8)
        return payload, index, zlib.crc32(payload, index)


def _descendants(pid: int) -> list[int]:
    try:
        children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    except OSError:
        return []
    return children + [each for child in children for each in _descendants(child)]


def _processes() -> list[int]:
    """The workers and templates. This process adopts those whose parent has been killed."""
    return _descendants(os.getpid())


def _is_worker(pid: int) -> bool:
    """A template has no threads."""
    return len(os.listdir(f"/proc/{pid}/task")) > 1


def _megabytes(pid: int) -> float:
    found = None
    with contextlib.suppress(OSError):
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


def _reading() -> dict[str, float]:
    return {
        "trainer MB": _megabytes(os.getpid()),
        "workers MB": max(map(_megabytes, _processes()), default=0),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "processes": sum(_megabytes(pid) > 0 for pid in _processes()),
        "slots": Path("/proc/self/maps").read_text().count("pyrobust-batch"),
        "shm MB": shutil.disk_usage("/dev/shm").used / 2**20,
    }


def _kill_on_cue(cues: queue.SimpleQueue[float], templates_killed: list[int]) -> None:
    """Now and then the victim is a template, but never both at once: that would stop the run."""
    next_template_at = time.monotonic() + TEMPLATE_SECONDS
    while True:
        time.sleep(cues.get())
        with contextlib.suppress(IndexError, OSError):
            living = [pid for pid in _processes() if _megabytes(pid)]
            victim = random.choice([pid for pid in living if _is_worker(pid)])
            if time.monotonic() > next_template_at:
                victim = random.choice([pid for pid in living if not _is_worker(pid)])
                next_template_at = time.monotonic() + TEMPLATE_SECONDS
                templates_killed.append(victim)
            os.kill(victim, random.choice([signal.SIGKILL, signal.SIGTERM]))


def soak(samples: int, kills: int, seed: int | None) -> list[str]:
    """Gives what went wrong."""
    import pyrobust

    logging.getLogger("pyrobust").disabled = True
    loader = pyrobust.DataLoader(
        Checksummed(samples),
        BATCH,
        True,
        num_workers=WORKERS,
        multiprocessing_context="fork",
        seed=seed,
    )
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)
    cues: queue.SimpleQueue[float] = queue.SimpleQueue()
    templates_killed: list[int] = []
    threading.Thread(target=_kill_on_cue, args=(cues, templates_killed), daemon=True).start()
    # More cues than kills, because some find their worker dead already.
    steps, chance = len(loader), 1.5 * kills / len(loader)
    seen, altered, readings = np.zeros(samples, np.int32), 0, []
    before, started = _reading(), time.monotonic()
    for step, (payloads, indices, checksums) in enumerate(loader):
        rows = zip(payloads.numpy(), indices.tolist(), checksums.tolist())
        altered += sum(zlib.crc32(payload, index) != checksum for payload, index, checksum in rows)
        np.add.at(seen, indices.numpy(), 1)
        if random.random() < chance and loader.stats().restarts < kills:
            cues.put(random.random() * 2e-3)
        if step % max(steps // READINGS, 1) == 0:
            readings.append(_reading())
            if len(readings) % 6 == 0:
                print(f"{step / steps:.0%}: {loader.stats().restarts} kills", flush=True)
    del payloads, rows
    deaths, after = loader.stats().restarts, _reading()
    wrong = {"lost": (seen == 0).sum(), "repeated": (seen > 1).sum(), "altered": altered}
    print(f"{samples:,} samples and {deaths:,} kills in {time.monotonic() - started:.0f} s")
    print(f"{len(templates_killed)} more kills were aimed at templates")
    print(", ".join(f"{count} {what}" for what, count in wrong.items()))
    problems = [f"samples were {what}" for what, count in wrong.items() if count]
    problems += [f"only {deaths} kills landed"] * (deaths < kills)
    third = len(readings) // 3 + 1
    for name, slack in SLACK.items():
        early = max(reading[name] for reading in readings[:third])
        late = statistics.median(reading[name] for reading in readings[-third:])
        print(f"{name:<12} early {early:6.0f}   late {late:6.0f}   after {after[name]:6.0f}")
        problems += [f"{name} grew"] * (late > early + slack)
    left = [name for name in ("descriptors", "processes", "slots") if after[name] > before[name]]
    return problems + [f"{name} were left behind" for name in left]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument(
        "--confined",
        action="store_true",
        help="with 256 descriptors and a 64 MB /dev/shm of its own (needs `unshare`)",
    )
    parser.add_argument("--seed", type=int, help="so that any free worker takes the next batch")
    args = parser.parse_args()
    if args.confined:
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        mount = 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"'
        again = ["-m", "benchmarks.soak", f"--samples={args.samples}", f"--kills={args.kills}"]
        again += [] if args.seed is None else [f"--seed={args.seed}"]
        os.execlp("unshare", "unshare", "-Urm", "sh", "-c", mount, "sh", sys.executable, *again)
    shm, limit = shutil.disk_usage("/dev/shm").total, resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    print(f"/dev/shm has {shm >> 20:,} MB, and the limit on descriptors is {limit:,}", flush=True)
    if problems := soak(args.samples, args.kills, args.seed):
        sys.exit(f"FAILED: {'; '.join(problems)}")
    print("passed")


if __name__ == "__main__":
    main()
