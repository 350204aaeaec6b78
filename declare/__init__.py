"""What a model's author adds to plain PyMC."""

from .intervals import Interval, interval_of, observed_between
from .marks import likelihood_term, prior_constraint, prior_term, role_of, shared_improper

__all__ = [
    "Interval",
    "interval_of",
    "likelihood_term",
    "observed_between",
    "prior_constraint",
    "prior_term",
    "role_of",
    "shared_improper",
]
