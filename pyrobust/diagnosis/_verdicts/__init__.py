"""Replays what failed in a scan, until it is known why. It runs in the tool."""

from pyrobust.diagnosis._verdicts.decide import Diagnosis
from pyrobust.diagnosis._verdicts.judged import Judged

__all__ = ["Diagnosis", "Judged"]
