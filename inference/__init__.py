"""Any ``pm.Model`` in; draws or an optimum out."""

from .em_algorithm import EMResult, em
from .errors import EvidenceError
from .gibbs_sampler import ConvergenceWarning, Gibbs, gibbs
from .optimization import Optimum, optimize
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
