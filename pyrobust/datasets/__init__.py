"""Pose and re-identification datasets as they lie on disk, and the samplers that re-ID needs."""

from pyrobust.datasets._bop import BOP
from pyrobust.datasets._bop_models import ModelInfo
from pyrobust.datasets._evaluation_sampler import EvaluationSampler
from pyrobust.datasets._identity_sampler import IdentitySampler
from pyrobust.datasets._reid import ReID
from pyrobust.datasets._reid_layouts import Market1501, VeRi
from pyrobust.datasets._shards import Shards

__all__ = [
    "BOP",
    "EvaluationSampler",
    "IdentitySampler",
    "Market1501",
    "ModelInfo",
    "ReID",
    "Shards",
    "VeRi",
]
