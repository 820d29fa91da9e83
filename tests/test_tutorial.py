"""Follows docs/tutorial.md as a reader would, and compares what is printed with the page."""

import doctest
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pyrobust

ROOT = Path(__file__).parents[1]


def save(code, folder):
    name = re.match(r"# (\S+\.py)\n", code)[1]
    (folder / name).write_text(code)


def edit(diff, script):
    old, new = ("".join(re.findall(rf"^\{sign}(.*\n)", diff, re.M)) for sign in "-+")
    assert script.read_text().count(old) == 1
    script.write_text(script.read_text().replace(old, new))


def run(command, folder):
    program, *arguments = shlex.split(command)
    assert program == "python"
    return subprocess.run(
        [sys.executable, "-u", *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def shows(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, printed, flags)


def test_each_step_prints_what_the_page_shows(tmp_path):
    page = (ROOT / "docs/tutorial.md").read_text()
    runs = []
    for language, text in re.findall(r"^```(\w+)[^\n]*\n(.*?)^```", page, re.M | re.S):
        if language == "python":
            save(text, tmp_path)
        elif language == "diff":
            edit(text, tmp_path / "train.py")
        else:
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
                runs.append(done := run(command, tmp_path))
                assert shows(shown, done.stdout), f"{command} printed:\n{done.stdout}"
    _, with_torch, with_pyrobust, _, scan, _, _ = runs
    assert [done for done in runs if done.returncode] == [with_torch, with_pyrobust, scan]
    assert "037.npy" not in with_torch.stdout

    report = re.search(r"```text\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    assert shows(f"...{report}", with_pyrobust.stdout)
    assert "scans/037.npy" in (tmp_path / "report.html").read_text()
    kept = pyrobust.DataLoader(range(200), None, exclude=tmp_path / "report.json")
    assert len(list(kept)) == 198
