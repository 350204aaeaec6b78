"""Any ``pm.Model`` in; draws or an optimum out.

Start at ``adapter/``, which turns a model into functions of arrays, and ``target.py``, which is
what a sampler sees of them. ``sampling.py`` is the way in to ``smc/``, and ``monitor.py`` has the
seeds and time limits. Each other folder is one family of algorithms.
"""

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
