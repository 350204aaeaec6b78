"""Log evidences and Bayes factors for any PyMC model, each with an error and a verdict."""

from ..inference import EvidenceError
from .api import log_evidence
from .comparison import Comparison, compare
from .density_ratio import savage_dickey
from .ratio import BayesFactor, bayes_factor
from .result import Estimate, Evidence, Split, load

__all__ = [
    "BayesFactor",
    "Comparison",
    "Estimate",
    "Evidence",
    "EvidenceError",
    "Split",
    "bayes_factor",
    "compare",
    "load",
    "log_evidence",
    "savage_dickey",
]
