"""Sphinx's settings. `make docs` builds the site, and any warning fails it."""

from __future__ import annotations

import inspect
import re
import sys

from sphinx.application import Sphinx

import pyrobust

project = "pyrobust"
release = pyrobust.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

# Anchors as a git host makes them, so that one link works in both places.
myst_heading_anchors = 4
highlight_language = "text"
smartquotes = False  # it would turn --flags into dashes

default_role = "code"
autodoc_member_order = "alphabetical"
autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_inherit_docstrings = False
add_module_names = False
maximum_signature_line_length = 88
napoleon_attr_annotations = False
napoleon_use_ivar = True
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
pygments_style = "default"
html_title = f"pyrobust {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["site.css"]
html_css_files = ["site.css"]


class Text(str):
    """Stands in a signature without quotes."""

    __repr__ = str.__str__


def as_written(annotation: object, owner: object) -> object:
    """Keeps a short name such as ArrayLike, but spells out the values behind a Literal's name."""
    if not isinstance(annotation, str):
        return annotation
    homes = [vars(sys.modules[each.__module__]) for each in getattr(owner, "__mro__", [owner])]

    def choices(name: re.Match[str]) -> str:
        meaning = next((repr(home[name[0]]) for home in homes if name[0] in home), "")
        return meaning.replace("typing.", "") if "Literal[" in meaning else name[0]

    return Text(re.sub(r"\b_?[A-Z]\w+", choices, annotation))


def signature_from_source(
    app: Sphinx,
    what: str,
    name: str,
    value: object,
    options: object,
    signature: str | None,
    returns: str | None,
) -> tuple[str, str] | None:
    """Sphinx would evaluate the annotations, which turns ArrayLike into Any or a page of NumPy."""
    if not signature or not callable(value):
        return None
    if what == "class" and name.startswith("pyrobust.loader."):
        return "", ""  # the user is given these, and never makes one
    written = inspect.signature(value)
    parameters = [
        each.replace(
            annotation=as_written(each.annotation, value),
            default=Text("...") if repr(each.default) == "<factory>" else each.default,
        )
        for each in written.parameters.values()
        if each.name != "self"
    ]
    result = as_written(written.return_annotation, value) if returns else ""
    return str(inspect.Signature(parameters)), str(result)


def skip_tuple_fields(app: Sphinx, what: str, name: str, value: object, *_: object) -> bool | None:
    """A named tuple's own docstring describes them."""
    return str(value.__doc__).startswith("Alias for field number") or None


def setup(app: Sphinx) -> None:
    app.connect("autodoc-skip-member", skip_tuple_fields)
    app.connect("autodoc-process-signature", signature_from_source)
