"""Any ``pm.Model`` in; draws or an optimum out."""

from .errors import EvidenceError
from .expectation_maximisation.algorithm import EMResult, em
from .gibbs_sampling.sampler import ConvergenceWarning, Gibbs, gibbs
from .optimisation.optimum import Optimum, optimize
from .sampling import sample

__all__ = [
    "ConvergenceWarning",
    "EMResult",
    "EvidenceError",
    "Gibbs",
    "Optimum",
    "em",
    "gibbs",
    "optimize",
    "sample",
]
