"""Say what a term of a PyMC model means, where PyMC itself does not need to know.

A sampler can ignore whether a ``pm.Potential`` belongs to the prior or to the likelihood. The
evidence cannot: the prior is normalised and the likelihood is not. A marked model is still a plain
PyMC model, and ``pm.sample`` treats it as before.
"""

from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

type Role = Literal["prior", "likelihood", "shared_improper"]


def marks_of(variable: Any) -> Any:
    """The tag that the variable had when it was marked."""
    return getattr(getattr(variable.owner, "tag", None), "bayeszoo_marks", variable.tag)


def role_of(variable: Any) -> Role | None:
    """The mark on a variable of a model, if it has one."""
    return getattr(marks_of(variable), "bayeszoo_role", None)


def _marked(variable: Any, role: Role) -> Any:
    variable.tag.bayeszoo_role = role
    # PyMC's model transforms rebuild a variable without its tag, but keep that of its node.
    variable.owner.tag.bayeszoo_marks = variable.tag
    return variable


def prior_term(name: str, log_density: Any) -> Any:
    """Multiply the joint prior by ``exp(log_density)``. The product is renormalised."""
    return _marked(pm.Potential(name, pt.as_tensor(log_density).copy()), "prior")


def prior_constraint(name: str, condition: Any) -> Any:
    """Truncate the joint prior to where every element of ``condition`` holds, and renormalise."""
    return prior_term(name, pt.switch(condition, 0.0, -np.inf))


def likelihood_term(name: str, log_likelihood: Any) -> Any:
    """Count ``log_likelihood`` as data. It must include its own constants."""
    return _marked(pm.Potential(name, pt.as_tensor(log_likelihood).copy()), "likelihood")


def shared_improper(variable: Any) -> Any:
    """Allow a ``pm.Flat`` or ``pm.HalfFlat`` prior that every compared model has, by this name.

    Its arbitrary constant then cancels in a Bayes factor. Each log evidence alone takes the density
    to be one.
    """
    if getattr(getattr(variable.owner, "op", None), "name", None) not in ("flat", "half_flat"):
        raise TypeError(f"shared_improper takes a pm.Flat or pm.HalfFlat variable, not {variable}")
    return _marked(variable, "shared_improper")
