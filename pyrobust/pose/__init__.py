"""Ops for 6D pose estimation, on the CPU and on CUDA."""

from pyrobust.pose._hypothesis_features import HypothesisFeatures, hypothesis_features
from pyrobust.pose._render import Rendering, render

__all__ = ["HypothesisFeatures", "Rendering", "hypothesis_features", "render"]
