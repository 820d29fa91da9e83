"""Measures everything afresh into benchmarks/results, and publishes it, in 22 minutes at most.

With names, it measures only those, such as the ones that failed, and keeps the other results.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from pathlib import Path

from benchmarks import publish, runner
from benchmarks.names import select
from benchmarks.publish.tables import UNLISTED
from benchmarks.table import RESULTS

FAULTS = "faults"
OPTIONS = {"threads": 2, "seconds": 0.3, "scaling": True}
BY_FOLDER = {"loader": {"seconds": 0.5}, "pipeline": {"seconds": 0.9}}  # batches come in bursts
SECONDS_IN_ALL, SECONDS_FOR_ONE, SECONDS_FOR_FAULTS = 21.5 * 60, 3 * 60, 110


def measure(names: list[str], data: Path, folder: Path) -> list[str]:
    """Returns what failed."""
    deadline = time.monotonic() + SECONDS_IN_ALL
    timed = [name for name in names if name != FAULTS]
    chosen = select(timed) if timed or not names else []
    if not names:
        for stale in folder.glob("*.json"):
            stale.unlink()
    failed = []
    if chosen:
        failed = runner.run(
            sorted(chosen, key=lambda name: name in UNLISTED),  # last, in case time runs out
            OPTIONS | {"data": data},
            folder / "cpu.json",
            timeout=SECONDS_FOR_ONE,
            deadline=deadline - SECONDS_FOR_FAULTS,
            by_folder=BY_FOLDER,
        )
    if FAULTS in names or not names:
        print(f"\n{FAULTS}", flush=True)
        save = folder / "faults.json"
        save.unlink(missing_ok=True)
        seconds = min(SECONDS_FOR_ONE, deadline - time.monotonic())
        if not runner.succeeds(["-m", "benchmarks.faults", f"--save={save}"], seconds, threads=1):
            failed.append(FAULTS)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rerun", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"benchmarks, folders of them, or {FAULTS}")
    parser.add_argument("--data", type=Path, default=os.environ.get("PYROBUST_TEST_DATA"))
    args = parser.parse_args()
    if args.data is None or not args.data.is_dir():
        parser.error("give the folder of real data as --data or PYROBUST_TEST_DATA")
    failed = measure(args.names, args.data, RESULTS)
    publish.main()
    if failed:
        sys.exit(f"Some failed. To try them again: {parser.prog} {' '.join(failed)}")


if __name__ == "__main__":
    main()
