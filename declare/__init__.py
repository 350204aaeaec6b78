"""What a model's author adds to plain PyMC."""

from .marks import likelihood_term, prior_constraint, prior_term, role_of, shared_improper

__all__ = ["likelihood_term", "prior_constraint", "prior_term", "role_of", "shared_improper"]
