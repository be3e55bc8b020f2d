"""Scout: discovery on a frozen backbone, without training and without assuming classes of equal size."""

from gbd_bench.features.probes import PROBE
from gbd_bench.methods.scout.fitting import FitResult, fit
from gbd_bench.methods.scout.method import Scout
from gbd_bench.methods.scout.model import Assignment, ScoutModel
from gbd_bench.methods.scout.settings import ScoutSettings

__all__ = ["PROBE", "Assignment", "FitResult", "Scout", "ScoutModel", "ScoutSettings", "fit"]
