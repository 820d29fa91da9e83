"""Follows one failing sample in detail. `explain` runs in the tool, and the rest in a worker."""

from pyrobust.diagnosis._trace.explain import explain
from pyrobust.diagnosis._trace.tracer import leaves

__all__ = ["explain", "leaves"]
