"""Runs a program on the simulated GPU: ``python -m tests.cuda_simulator [-m] PROGRAM [ARGS]``."""

import runpy
import sys
from pathlib import Path

from tests.cuda_simulator.build import build
from tests.cuda_simulator.simulation import simulated_gpu


def run(arguments):
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        sys.path.insert(0, str(Path(arguments[0]).parent))
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    build()
    with simulated_gpu() as simulation:
        try:
            run(sys.argv[1:])
        except SystemExit as end:
            if end.code:
                raise
        launches = simulation.take_counts().launches
    print(f"The simulated GPU ran {len(launches)} launches.", file=sys.stderr)
