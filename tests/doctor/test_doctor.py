import faulthandler
import json
import os
import subprocess
import sys
import time

import pytest
import torch

from pyrobust import _native, image, points, pose
from pyrobust._doctor import devices, libraries, limits, self_tests
from pyrobust._doctor.finding import Finding
from pyrobust._doctor.isolated import isolated


def findings(messages):
    return [message for message in messages if isinstance(message, Finding)]


def test_the_command(tmp_path):
    command = [sys.executable, "-m", "pyrobust.doctor", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    report = json.loads(result.stdout)
    assert (result.returncode, report["format"], report["ok"]) == (0, 1, True), result.stdout
    checks = {finding["check"] for finding in report["findings"]}
    assert checks >= {"versions", "build", "/dev/shm", "descriptors", "memory", "libraries"}
    assert checks >= {"OpenMP", "gpu", "training on cpu", "ops on cpu"}
    assert all(finding["advice"] for finding in report["findings"] if finding["status"] != "ok")


@pytest.mark.parametrize(
    ("fault", "timeout", "text"),
    [
        (os.abort, 60, "crashed (Aborted) while testing"),
        (lambda: time.sleep(99), 0.5, "did not finish in 0.5 s"),
        (lambda: 1 / 0, 60, "ZeroDivisionError"),
    ],
)
def test_a_check_that_dies_becomes_a_finding(fault, timeout, text):
    def check():
        faulthandler.disable()
        yield "testing"
        fault()

    (finding,) = isolated("probe", check, (), timeout)
    assert finding.status == "error" and text in finding.message and "To do" in str(finding)


def test_every_op_has_a_self_test():
    for family, cases in zip((points, pose, image), self_tests.all_cases("cpu")):
        assert set(cases) == {name for name in family.__all__ if name.islower()}


def test_a_wrong_op_is_named(monkeypatch, one_thread):
    monkeypatch.setattr(points, "transform", lambda cloud, T: cloud)
    errors = [f.message for f in findings(self_tests.check("cpu")) if f.status == "error"]
    assert errors == ["points.transform gives a wrong answer"]


def test_a_gpu_that_cannot_run_ops_gives_one_finding(monkeypatch, one_thread):
    def old_driver(*_):
        raise RuntimeError("the driver is too old")

    cases = self_tests.all_cases("cpu")
    monkeypatch.setattr(self_tests, "all_cases", lambda device: cases)
    monkeypatch.setattr(_native, "build_info", lambda: {"cuda": "CUDA 13.0 for 75"})
    for op in ("from_depth", "transform"):
        monkeypatch.setattr(points, op, old_driver)
    (finding,) = findings(self_tests.check("cuda:0"))
    assert "too old" in finding.message and "Reinstall" not in finding.advice


@pytest.mark.parametrize("factor", [0, float("nan")])
def test_a_device_that_does_not_learn_is_blamed(factor):
    sound = devices.training_step("cpu", torch.float32)
    broken = sound | {"optimizer step": sound["optimizer step"] * factor}
    finding = devices.compare_steps("cuda:0", broken, sound)
    assert finding.status == "error" and "optimizer step differs" in finding.message


@pytest.mark.parametrize(
    ("capability", "in_torch", "build", "status"),
    [
        ((8, 9), ["sm_80", "sm_86"], "CUDA 13.0 for 75", "ok"),
        ((12, 0), ["sm_90", "compute_90"], "CUDA 13.0 for 80-real 90-virtual", "ok"),
        ((12, 0), ["sm_80", "sm_90"], "CUDA 13.0 for 75", "error"),
        ((10, 3), ["sm_100a"], "CUDA 13.0 for 75", "error"),
        ((7, 0), ["sm_70"], "CUDA 13.0 for 75", "warning"),
        ((9, 0), ["sm_90"], "CUDA 13.0 for 86-real", "warning"),
        ((9, 0), ["sm_90"], "", "warning"),
    ],
)
def test_architectures(capability, in_torch, build, status):
    assert devices.support("cuda:0", "GPU", capability, in_torch, build).status == status


def test_a_wheel_for_another_numpy(tmp_path, monkeypatch):
    (tmp_path / "old_wheel.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    first = findings(libraries.check(["old_wheel", "not_installed"]))[0]
    assert first.status == "error" and "Upgrade old_wheel" in first.advice


def test_clashes():
    gnu = "7f r-xp /env/torch/lib/libgomp.so.1\n7f r-xp /env/scipy.libs/libgomp-a34b.so.1.0\n"
    assert libraries.openmp(gnu).status == "ok"
    assert libraries.openmp(gnu + "7f r-xp /env/lib/libiomp5.so\n").status == "warning"
    (twice,) = libraries.overlapping(["numpy", "opencv-python", "opencv-python-headless"])
    assert "cv2 is installed 2 times" in twice.message


def test_limits(tmp_path):
    assert "--shm-size" in limits.shared_memory(str(tmp_path / "absent")).advice
    assert "ulimit -n 4096" in limits.descriptors(256, 4096).advice
    files = {
        "proc/meminfo": "MemTotal: 99000000 kB\nMemAvailable: 90000000 kB\n",
        "proc/self/cgroup": "0::/job/step\n",
        "sys/fs/cgroup/job/step/memory.max": "max\n",
        "sys/fs/cgroup/job/memory.max": f"{2**31}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    finding = limits.memory(tmp_path)
    assert finding.status == "warning" and finding.details["limit_bytes"] == 2**31
