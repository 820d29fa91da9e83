"""Runs the benchmarks: ``python -m benchmarks [NAME ...]``, where NAME is such as points.knn."""

from __future__ import annotations

import argparse
import math
import os
import sys
from pathlib import Path

from benchmarks import runner
from benchmarks.names import select


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="benchmarks or folders of them; all by default")
    parser.add_argument("--data", type=Path, default=os.environ.get("PYROBUST_TEST_DATA"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contestant of a row")
    parser.add_argument("--scaling", action="store_true", help="add larger and other inputs")
    parser.add_argument("--shrunk", action="store_true", help="tiny inputs, to try the CUDA rows")
    parser.add_argument("--timeout", type=float, default=math.inf, help="seconds for a benchmark")
    parser.add_argument("--list", action="store_true", help="only print the benchmarks' names")
    parser.add_argument("--save", type=Path, help="merge the results into this JSON file")
    args = parser.parse_args()
    if not args.list and (args.data is None or not args.data.is_dir()):
        parser.error("give the folder of real data as --data or PYROBUST_TEST_DATA")
    return args


def main() -> None:
    args = _parse()
    names = select(args.names)
    if args.list:
        print(*names, sep="\n")
        return
    keys = "data", "device", "threads", "seconds", "scaling", "shrunk"
    options = {key: getattr(args, key) for key in keys}
    if failed := runner.run(names, options, args.save, timeout=args.timeout):
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
