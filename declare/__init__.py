"""What a model's author adds to plain PyMC.

Start at ``marks.py``, which says whether a term is prior or likelihood, and ``intervals.py``, for
censored data. The rest are operations and priors for images, built on ``batch_op.py``.
"""

from .convolution import convolve
from .counts import PoissonGaussian
from .entropy import entropy_field
from .intervals import Interval, interval_of, observed_between
from .marks import likelihood_term, prior_constraint, prior_term, role_of, shared_improper
from .neighbours import NeighbourField

__all__ = [
    "Interval",
    "NeighbourField",
    "PoissonGaussian",
    "convolve",
    "entropy_field",
    "interval_of",
    "likelihood_term",
    "observed_between",
    "prior_constraint",
    "prior_term",
    "role_of",
    "shared_improper",
]
