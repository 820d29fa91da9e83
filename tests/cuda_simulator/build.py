"""Links the ops' own objects with the simulator: ``python -m tests.cuda_simulator.build``."""

from __future__ import annotations

import fcntl
import re
import subprocess
import sysconfig
from pathlib import Path

import torch

ROOT = Path(__file__).parents[2]
_MODULE = f"simulated{sysconfig.get_config_var('EXT_SUFFIX')}"
IS_TORCH_RECENT = torch.__version__ >= (2, 2)  # before it, a storage forgot its attributes


class Unavailable(Exception):
    pass


def build_folder() -> Path:
    """Where this Python's ops were last built with CUDA."""
    plans = [plan for plan in ROOT.glob("build/*/build.ninja") if _MODULE in plan.read_text()]
    if not plans:
        raise Unavailable("the CUDA simulator needs a build here, with nvcc and g++ 11 or later")
    return max(plans, key=lambda plan: plan.parent.stat().st_mtime).parent


def cmake_setting(name: str) -> str:
    cache = (build_folder() / "CMakeCache.txt").read_text()
    return re.findall(rf"^{name}:\w+=(.*)", cache, re.MULTILINE)[0]


def nvcc_path() -> Path:
    """CMake's cache has it only if the user chose it."""
    found = next(build_folder().glob("CMakeFiles/*/CMakeCUDACompiler.cmake")).read_text()
    return Path(re.findall(r'set\(CMAKE_CUDA_COMPILER "(.*)"\)', found)[0])


def module_path() -> Path:
    return build_folder() / _MODULE


def build() -> None:
    if not IS_TORCH_RECENT:
        raise Unavailable("the CUDA simulator needs torch 2.2")
    folder = build_folder()
    with open(folder / "simulated.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ninja = cmake_setting("CMAKE_MAKE_PROGRAM")
        subprocess.run([ninja, "--quiet", "-C", folder, "simulated"], check=True)


if __name__ == "__main__":
    try:
        build()
    except Unavailable as reason:
        print(f"    The CUDA tests will be skipped: {reason}.")
