"""``make_old_environment.py FOLDER`` makes .ci/old.yml's environment, with what the tests need.

It fails if installing pyrobust's requirements, as a user would, changes torch, NumPy or Pillow.
"""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

from make_venv import PROJECT, pip_install, requirements, run

FOR_THE_TESTS = ["mypy", "pytorch-lightning==0.7.6", "six"]  # that Lightning forgets to ask for six
PRINT_PINS = """
from importlib.metadata import version
print(*(f"{name}=={version(name)}" for name in ("torch", "numpy", "pillow")), sep="\\n")
"""


def main(folder: Path) -> None:
    if not shutil.which("micromamba"):
        sys.exit("micromamba is not on PATH. It is one file: see https://mamba.readthedocs.io.")
    shutil.rmtree(folder, ignore_errors=True)
    description = PROJECT.parent / ".ci" / "old.yml"
    run("micromamba", "create", "--yes", "--quiet", "--prefix", folder, "--file", description)
    python = folder / "bin" / "python"
    before = run(python, "-c", PRINT_PINS)
    pip_install(python, *requirements(python))
    after = run(python, "-c", PRINT_PINS)
    if after != before:
        sys.exit(f"pyrobust's requirements turned {before.split()} into {after.split()}.")
    pins = folder / "constraints.txt"
    pins.write_text(before)
    pip_install(python, "--constraint", pins, *requirements(python, "test"), *FOR_THE_TESTS)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
