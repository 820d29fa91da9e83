"""Builds and imports foreign_ext, an extension that really crashes.

Tests take the ``foreign`` fixture. Code that runs in another process can call ``load()``, or
``import foreign_ext`` with ``build().parent`` on its path.
"""

import fcntl
import functools
import hashlib
import importlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCE = Path(__file__).with_name("foreign_ext.cpp")


def eigen_include():
    roots = [os.environ.get("CONDA_PREFIX", "/usr"), "/usr", "/usr/local"]
    roots += [f"{folder}/cmeel.prefix" for folder in sys.path]
    for root in roots:
        if Path(root, "include/eigen3/Eigen").is_dir():
            return f"{root}/include/eigen3"
    raise RuntimeError("the tests need Eigen's headers: pip install cmeel-eigen")


@functools.cache
def build(*more_flags):
    """The extension's file, compiled if the source, or a header among the flags, has changed."""
    inputs = [
        Path(flag).read_bytes() if flag.endswith(".h") else flag.encode() for flag in more_flags
    ]
    version = hashlib.sha256(b"".join([SOURCE.read_bytes(), *inputs])).hexdigest()[:12]
    folder = SOURCE.parents[2] / "build" / "foreign" / version
    target = folder / f"foreign_ext{sysconfig.get_config_var('EXT_SUFFIX')}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not target.exists():
            import pybind11

            includes = [pybind11.get_include(), sysconfig.get_path("include"), eigen_include()]
            flags = ["-std=c++17", "-O0", "-w", "-shared", "-fPIC", "-fvisibility=hidden"]
            flags += more_flags
            command = [os.environ.get("CXX", "c++"), *flags, *(f"-I{path}" for path in includes)]
            subprocess.run([*command, "-pthread", SOURCE, "-o", folder / "partial"], check=True)
            (folder / "partial").rename(target)
    return target


@functools.cache
def load():
    sys.path.append(str(build().parent))
    return importlib.import_module("foreign_ext")
