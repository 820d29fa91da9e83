"""``python -m tests.sanitize [address|thread]`` tests the CPU ops under the compiler's sanitizers.

Each gets its own copy of the tree under build/, because the module sits inside the package.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A sanitizer's flags, its runtime, and the tests that it can run.
SANITIZERS = {
    "address": (
        "address,undefined,float-cast-overflow",
        "libasan.so",
        "not on_cuda and not simulator",
    ),
    "thread": ("thread", "libtsan.so", "test_rules and not fork"),
}
TESTS = ["tests/ops", "tests/points", "tests/pose", "tests/image", "tests/io"]


def sanitizer_environment(library):
    """Python is not instrumented, so the sanitizer and the C++ runtime must be loaded first."""
    compiler = os.environ.get("CXX", "c++")
    preload = [
        subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()
        for name in (library, "libstdc++.so")
    ]
    return os.environ | {
        "LD_PRELOAD": " ".join(preload),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:detect_stack_use_after_return=0"
        ":allocator_may_return_null=1:quarantine_size_mb=32",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def build(flags, folder):
    for name in "pyrobust", "tests", "benchmarks":
        ignore = shutil.ignore_patterns("_native.*.so", "__pycache__")
        shutil.copytree(ROOT / name, folder / name, ignore=ignore, dirs_exist_ok=True)
    shutil.copy(ROOT / "pyproject.toml", folder)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    configure = [
        *("cmake", "-S", ROOT, "-B", folder / "cmake", "-G", "Ninja", "--log-level=WARNING"),
        *(f"-DPython_EXECUTABLE={sys.executable}", f"-DPYROBUST_OUTPUT_DIR={folder / 'pyrobust'}"),
        *(f"-DPYROBUST_SANITIZE={flags}", "-DPYROBUST_CUDA=OFF", "-DPYROBUST_AVX512=OFF"),
    ]
    for command in configure, ["ninja", "--quiet", "-C", folder / "cmake", "_native"]:
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})


def run(name):
    flags, runtime, selection = SANITIZERS[name]
    folder = ROOT / "build" / f"sanitize-{name}"
    print(f"==> Building and testing with -fsanitize={flags}", flush=True)
    build(flags, folder)
    environment = sanitizer_environment(runtime) | {
        "PYTHONPATH": str(folder),
        # torch and NumPy are not instrumented, so their own threads would seem to race.
        "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
    }
    options = ["-q", "-x", "--capture=sys", "--timeout=0", "-k", selection]
    command = [sys.executable, "-m", "pytest", *options, *TESTS]
    return subprocess.run(command, cwd=folder, env=environment).returncode


if __name__ == "__main__":
    sys.exit(any([run(name) for name in sys.argv[1:] or SANITIZERS]))  # noqa: C419
