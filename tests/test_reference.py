"""The reference is made of docstrings, so every public name needs one."""

import dataclasses
import re
from pathlib import Path

import pytest

from pyrobust import Failure
from tests.public import EVERYTHING, MODULES

DOCS = Path(__file__).parents[1] / "docs"
# The first is torch's own, and the second only refuses.
LEFT_OUT = {"DataLoader.multiprocessing_context", "loader.Packed.append"}


def description(value):
    if value is Failure:
        return (DOCS / "failures.md").read_text()
    text = value.__doc__ or ""
    is_generated = dataclasses.is_dataclass(value) and text.startswith(f"{value.__name__}(")
    return "" if is_generated else text


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_module_has_its_page(module):
    pages = "".join(page.read_text() for page in DOCS.glob("api/*.rst"))
    assert f".. automodule:: {module.__name__}\n" in pages


def test_every_name_has_a_docstring():
    assert {name for name, value in EVERYTHING.items() if not description(value)} == LEFT_OUT


def test_a_result_describes_each_of_its_fields():
    missing = [
        f"{name}.{field.name}"
        for name, value in EVERYTHING.items()
        if dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen
        for field in dataclasses.fields(value)
        if not re.search(rf"\b{field.name}\b", description(value))
    ]
    assert missing == []
