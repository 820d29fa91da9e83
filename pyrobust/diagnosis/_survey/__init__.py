"""What the samples are usually like. `measure` runs in workers, and the rest in the tool."""

from pyrobust.diagnosis._survey.measure import Measure, Measured
from pyrobust.diagnosis._survey.outliers import Profile, profiles
from pyrobust.diagnosis._survey.spec_text import spec_text
from pyrobust.diagnosis._survey.totals import Survey, name_of

__all__ = ["Measure", "Measured", "Profile", "Survey", "name_of", "profiles", "spec_text"]
