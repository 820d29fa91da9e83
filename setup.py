"""Drives CMake and ninja. The package's metadata is in pyproject.toml."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).parent.resolve()
MODULES = ["pyrobust._native", "pyrobust._crash", "pyrobust._write_guard", "pyrobust._demo._legacy"]
# Environment variables that become CMake options of the same name.
SETTINGS = {"PYROBUST_CUDA": "AUTO", "PYROBUST_AVX512": "ON", "PYROBUST_WERROR": "OFF"}
# CMake reads these only when it makes a folder.
TOOLCHAIN = ["CXX", "CXXFLAGS", "LDFLAGS", "CUDACXX", "CUDAHOSTCXX", "CUDAFLAGS", "CUDA_HOME"]


def find_tool(name: str) -> str:
    beside_python = shutil.which(name, path=sysconfig.get_path("scripts"))
    return beside_python or shutil.which(name) or sys.exit(f"Please pip install {name}.")


def build_folder() -> Path:
    """One for each toolchain, kept between builds. Another Python rebuilds only the bindings."""
    toolchain = [os.environ.get(name) for name in (*TOOLCHAIN, "CMAKE_ARGS")]
    toolchain += [shutil.which("c++"), shutil.which("nvcc")]
    return ROOT / "build" / f"native-{hashlib.sha256(repr(toolchain).encode()).hexdigest()[:8]}"


def compile_modules(folder: Path, *options: str) -> None:
    cmake = find_tool("cmake")
    configure = [
        *(cmake, "-S", ROOT, "-B", folder, "-G", "Ninja"),
        *("-UPython_*", "-U_Python_*", "-Upybind11_DIR"),  # the last build's may be others
        f"-DCMAKE_MAKE_PROGRAM={find_tool('ninja')}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DPYROBUST_OUTPUT_DIR={folder / 'modules'}",
        *(f"-D{name}={os.environ.get(name) or default}" for name, default in SETTINGS.items()),
        *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        *options,
    ]
    subprocess.run(configure, check=True)
    jobs = os.environ.get("MAX_JOBS") or str(len(os.sched_getaffinity(0)))
    subprocess.run([cmake, "--build", folder, "--parallel", jobs], check=True)


def may_do_without_cuda(folder: Path) -> bool:
    """Whether a failed build may be down to an nvcc that nobody asked for and that never worked."""
    is_auto = (os.environ.get("PYROBUST_CUDA") or "AUTO").upper() == "AUTO"
    passed_probe = (folder / "nvcc" / "probe.o").exists()
    return is_auto and passed_probe and not any(folder.glob("modules/_native.*"))


class CMakeBuild(build_ext):
    def build_extensions(self) -> None:
        subprocess.run([sys.executable, ROOT / "tools" / "check_toolchain.py"], check=True)
        folder = build_folder()
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                compile_modules(folder)
            except subprocess.CalledProcessError:
                if not may_do_without_cuda(folder):
                    raise
                compile_modules(folder, "-DPYROBUST_NVCC_FAILED=ON")
            for name in MODULES:
                target = Path(self.get_ext_fullpath(name))
                target.parent.mkdir(parents=True, exist_ok=True)
                inside_package = Path(self.get_ext_filename(name)).relative_to("pyrobust")
                shutil.copy2(folder / "modules" / inside_package, target)


setup(ext_modules=[Extension(name, []) for name in MODULES], cmdclass={"build_ext": CMakeBuild})
