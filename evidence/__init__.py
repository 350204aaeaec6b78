"""Log evidences and Bayes factors for any PyMC model, each with an error and a verdict."""

from ..inference import EvidenceError
from .accumulation import Accumulation, accumulate
from .api import log_evidence
from .averaging import Inclusion, average_parameters, average_predictions, inclusion_factors
from .calibration import Calibration, calibrate
from .comparison import Comparison, compare
from .cross_validation import CrossValidation, leave_one_out
from .density_ratio import savage_dickey
from .hypotheses import hypothesis
from .ratio import BayesFactor, bayes_factor
from .result import Estimate, Evidence, Split, load
from .sensitivity import Sensitivity, prior_sensitivity

__all__ = [
    "Accumulation",
    "BayesFactor",
    "Calibration",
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
