"""Both examples with --device cuda, on a GPU or else on the simulator."""

import re

import pytest
import torch

from tests.cuda_simulator.runners import run_program

pytestmark = pytest.mark.usefixtures("on_cuda")


def run(example, *arguments, folder):
    text = run_program(example.__file__, *arguments, "--device", "cuda", cwd=folder)
    assert torch.cuda.is_available() or re.search(r"simulated GPU ran \d\d+ launches", text)
    return text


def test_the_pose_is_improved(example, data_dir, tmp_path):
    (estimates,) = (data_dir / "bop/results").glob("*.csv")
    text = run(example("pose"), data_dir / "bop/lmo", estimates, folder=tmp_path)
    first, best, refined = map(float, re.findall(r"ADD .*: ([\d.]+) mm", text))
    assert 8 < first < 11 and best < 12 and refined < 6


def test_the_network_learns_despite_bad_files(example, tmp_path):
    text = run(example("reid"), "--height", "32", "--epochs", "2", folder=tmp_path)
    assert sorted(re.findall(r"bad sample \((\w+)\): .*jpg", text)) == ["crash"] + ["exception"] * 3
    first, second = map(float, re.findall(r"loss ([\d.]+)", text))
    assert second < 0.9 * first
