"""Log evidences and Bayes factors for any PyMC model, each with an error and a verdict.

Start at ``api.py``: it has an estimator in ``methods/`` measure, ``checks.py`` judge, and returns
the ``Evidence`` of ``result.py``. ``ratio.py`` makes a Bayes factor of two. ``families/`` weighs
many models at once, and ``referee/`` questions finished fits.
"""

from ..inference import EvidenceError
from .api import log_evidence
from .checks import Check, Checks
from .families.comparison import Comparison, compare
from .ratio import BayesFactor, bayes_factor
from .referee.accumulation import Accumulation, accumulate
from .referee.averaging import Inclusion, average_parameters, average_predictions, inclusion_factors
from .referee.calibration import Calibration, calibrate
from .referee.cross_validation import CrossValidation, leave_one_out
from .referee.density_ratio import savage_dickey
from .referee.hypotheses import hypothesis
from .referee.sensitivity import Sensitivity, prior_sensitivity
from .result import Budget, Estimate, Evidence, Split, load

__all__ = [
    "Accumulation",
    "BayesFactor",
    "Budget",
    "Calibration",
    "Check",
    "Checks",
    "Comparison",
    "CrossValidation",
    "Estimate",
    "Evidence",
    "EvidenceError",
    "Inclusion",
    "Sensitivity",
    "Split",
    "accumulate",
    "average_parameters",
    "average_predictions",
    "bayes_factor",
    "calibrate",
    "compare",
    "hypothesis",
    "inclusion_factors",
    "leave_one_out",
    "load",
    "log_evidence",
    "prior_sensitivity",
    "savage_dickey",
]
