"""The manual's examples run, its links lead somewhere, and it names all that is public."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.public import MODULES

ROOT = Path(__file__).parents[1]
PAGES = {
    str(page.relative_to(ROOT)): page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}


def blocks(name, fence):
    return re.findall(rf"^```{fence}\n(.*?)^```", PAGES[name].read_text(), re.M | re.S)


@pytest.mark.parametrize("name", sorted(name for name in PAGES if blocks(name, "python")))
def test_examples_run(name, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(name, "python")))
    command = [sys.executable, "example.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_examples_that_need_the_readers_own_files_compile():
    for name in PAGES:
        for block in blocks(name, "python no-run"):
            compile(block, name, "exec")


def test_links_lead_to_files_and_headings():
    broken = []
    for name, page in PAGES.items():
        prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{name}: {path}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_public_names_are_documented(module):
    manual = "\n".join(page.read_text() for page in PAGES.values())
    assert [name for name in module.__all__ if not re.search(rf"\b{name}\b", manual)] == []


def test_the_gpu_caveat_stands_in_two_places():
    caveat = re.compile(r"(not|never|nothing|none)\b[^.]{0,30}\brun\s+on\s+a\s+GPU", re.I)
    pages = {name for name, page in PAGES.items() if caveat.search(page.read_text())}
    assert pages == {"README.md", "docs/gpu.md"}


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)", PAGES["README.md"].read_text()))
    assert set(PAGES) - linked == {"README.md", "docs/index.md"}
