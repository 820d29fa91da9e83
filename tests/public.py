"""Everything that the package offers, for the tests that hold all of it to a rule."""

import inspect

import pyrobust
from pyrobust.augment._steps.step import Step

MODULES = [pyrobust, *(getattr(pyrobust, name) for name in pyrobust._MODULES)]


def _members(cls):
    """Its own methods and properties, and those of its bases in this package."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("pyrobust")]
    names = {name for base in ours for name in vars(base)}
    if issubclass(cls, Step):  # through these, a recipe runs its steps
        names -= set(vars(Step)) - {"__call__"}
    for name in sorted(names):
        if name[0] != "_" or name == "__call__":
            member = getattr(cls, name)
            if inspect.isroutine(member) or isinstance(member, property):
                yield name, member


def _everything():
    seen = set()
    for module in MODULES:
        prefix = f"{module.__name__}.".removeprefix("pyrobust.")
        for name in module.__all__:
            value = getattr(module, name)
            members = _members(value) if inspect.isclass(value) else ()
            for path, each in (name, value), *((f"{name}.{n}", each) for n, each in members):
                if each not in seen:
                    seen.add(each)
                    yield prefix + path, each


# Functions, classes and their members, by names such as "points.Mesh.of". Each comes once.
EVERYTHING = dict(_everything())
