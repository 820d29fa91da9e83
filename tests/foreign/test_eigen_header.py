"""pyrobust_eigen.h, as docs/eigen.md describes it."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pyrobust
from tests import foreign

HEADER = f"{pyrobust.get_include()}/pyrobust_eigen.h"
CALLS = """
import numpy as np, foreign_ext
for function in foreign_ext.normals, foreign_ext.normals_without_gil, foreign_ext.always_asserts:
    try:
        function(np.ones((3, 517)))
    except RuntimeError as error:
        print(str(error).splitlines()[0])
print(foreign_ext.normals(np.ones((517, 3))))
"""
LIMITS = """
#include <Eigen/Core>
#include <cstring>
double outside() { return Eigen::VectorXd(2)(5); }
struct Destructor { ~Destructor() { outside(); } };
int main(int, char** words) try {
  if (!std::strcmp(words[1], "destructor")) Destructor{};
  if (!std::strcmp(words[1], "commas")) Eigen::Vector3d() << 1, 2;
  if (!std::strcmp(words[1], "openmp")) {
#pragma omp parallel num_threads(2)
    outside();
  }
  outside();
} catch (const pyrobust::EigenAssertion&) {
  return 7;
}
"""


def compile_cpp(source, *flags):
    command = [os.environ.get("CXX", "c++"), f"-isystem{foreign.eigen_include()}", *flags]
    return subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True)


def test_one_flag_makes_the_foreign_extension_raise_with_file_and_line():
    folder = foreign.build("-include", HEADER, "-DNDEBUG").parent  # as setuptools builds
    done = subprocess.run([sys.executable, "-c", CALLS], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *errors, healthy = done.stdout.splitlines()
    assert (len(errors), healthy) == (3, "1551.0")
    for error in errors:
        file, line = re.match(r"(.*):(\d+): Eigen's assertion failed: \S", error).groups()
        assert "eigen_assert" in "".join(Path(file).read_text().splitlines()[: int(line)][-8:])


@pytest.fixture(scope="module")
def limits(tmp_path_factory):
    program = tmp_path_factory.mktemp("eigen") / "limits"
    done = compile_cpp(LIMITS, "-include", HEADER, "-fopenmp", "-Wall", "-Werror", "-o", program)
    assert done.returncode == 0, done.stderr
    return program


def test_cpp_can_catch_it(limits):
    assert subprocess.run([limits, "plain"]).returncode == 7


@pytest.mark.parametrize("place", ["destructor", "commas", "openmp"])
def test_where_it_cannot_work_the_process_aborts(limits, place):
    assert subprocess.run([limits, place], capture_output=True).returncode == -signal.SIGABRT


def test_including_it_after_eigen_is_refused():
    done = compile_cpp(f'#include <Eigen/Core>\n#include "{HEADER}"\n', "-E")
    assert done.returncode != 0 and "include pyrobust_eigen.h first" in done.stderr
