import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "tools" / "check_toolchain.py"


def check(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_a_complete_toolchain_passes_in_silence():
    done = check(SCRIPT)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_missing_compiler_is_one_line():
    done = check(SCRIPT, CXX="no-such-compiler")
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and "no-such-compiler" in done.stderr


def test_a_missing_header_is_one_line(tmp_path):
    program = (
        f"import runpy, sysconfig; sysconfig.get_path = lambda name: {str(tmp_path)!r};"
        f"runpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    )
    done = check("-c", program)
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1 and "Python.h" in done.stderr


CHOOSE = """
cmake_minimum_required(VERSION 3.24)
include({root}/cmake/nvcc.cmake)
find_working_nvcc({folder})
if(nvcc)
  choose_architectures(chosen ${{nvcc}})
endif()
message("${{nvcc_problem}}${{chosen}}")
"""
NVCC = """#!/bin/sh
case $1 in
  --version) echo "Cuda compilation tools, release {release}, V{release}.0" ;;
  --list-gpu-code) printf 'sm_%s\\n' 60 70 75 80 86 90 ;;
  *) {compiling} ;;
esac
"""
REJECTION = "host_config.h:132:2: error: #error -- unsupported GNU version! gcc 13 is too new"


@pytest.fixture
def configure(tmp_path):
    """Runs CMake on a machine with a stand-in for nvcc, and the given GPUs."""
    path = os.pathsep.join([str(tmp_path), sysconfig.get_path("scripts"), os.environ["PATH"]])

    def run(*arguments, release="12.0", compiling="true", gpus="", **variables):
        programs = {
            "nvcc": NVCC.format(release=release, compiling=compiling),
            "nvidia-smi": f"#!/bin/sh\necho {gpus}",
        }
        for name, text in programs.items():
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        (tmp_path / "choose.cmake").write_text(CHOOSE.format(root=ROOT, folder=tmp_path))
        unset = dict.fromkeys(["CUDAARCHS", "TORCH_CUDA_ARCH_LIST"], "")
        chosen = {"PATH": path, "CUDACXX": str(tmp_path / "nvcc")}
        return subprocess.run(
            ["cmake", *(arguments or ["-P", tmp_path / "choose.cmake"])],
            env=os.environ | unset | chosen | variables,
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({}, "75"),
        ({"gpus": "8.6 8.6 7.0"}, "86;70"),
        ({"gpus": "12.0"}, "90"),
        ({"TORCH_CUDA_ARCH_LIST": "7.5 8.0;8.6+PTX", "gpus": "9.0"}, "75-real;80-real;86"),
        ({"TORCH_CUDA_ARCH_LIST": "Turing;Ampere;8.6"}, "75;80-real;86"),
        ({"TORCH_CUDA_ARCH_LIST": "3.7;9.0a;10.0"}, "90a-real;90"),
        ({"TORCH_CUDA_ARCH_LIST": "7.5", "CUDAARCHS": "80;90"}, "80;90"),
    ],
)
def test_architectures(configure, machine, expected):
    assert configure(**machine).stderr.strip() == expected


def test_a_misspelt_architecture_is_named(configure):
    done = configure(TORCH_CUDA_ARCH_LIST="8.0 sm_86")
    assert done.returncode == 1 and "holds 'sm_86'" in done.stderr


@pytest.mark.parametrize(
    ("nvcc", "reason"),
    [
        ({"release": "10.1"}, "is CUDA 10.1, which is too old"),
        ({"compiling": f"echo '{REJECTION}' >&2; exit 1"}, "(unsupported GNU version! gcc 13"),
    ],
)
def test_auto_builds_for_the_cpu_beside_an_unusable_nvcc(configure, tmp_path, nvcc, reason):
    project = (
        "-S",
        ROOT,
        "-B",
        tmp_path / "build",
        "-GNinja",
        f"-DPython_EXECUTABLE={sys.executable}",
    )
    done = configure(*project, "-DPYROBUST_CUDA=AUTO", **nvcc)
    assert done.returncode == 0, done.stderr
    assert "building for the CPU only" in done.stdout and reason in done.stdout
    plan = (tmp_path / "build" / "build.ninja").read_text()
    assert "absent.cpp" in plan and ".cu.o" not in plan

    done = configure(*project, "-DPYROBUST_CUDA=ON", **nvcc)
    assert done.returncode == 1 and reason in " ".join(done.stderr.split())
