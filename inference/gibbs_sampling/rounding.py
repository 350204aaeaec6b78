"""Draws that lie nearer to the edge of their range than a float can say.

One draw in five from Beta(1, 0.05) is within 1e-14 of 1. Taking such a draw at face value would
tell its parents that it came no nearer, and so bias them. Instead it is set to a fixed value next
to the edge, which stands for "here or beyond", and its parents see it as censored data. Near an
edge the density goes as d^(a - 1) at a distance d, so the probability of being within e of it is
the density at e times e / a. The parents' conditional gains just the term -log a.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from ..adapter import Family, Joint, State

TINY = 1e-300
# The gap to 1 is still 32 floats wide, so draws short of this keep a usable distance from 1.
ALMOST_ONE = 1 - 2.0**-48


def _limits(family: Family) -> tuple[float, float]:
    """The least and greatest value that a draw is left with."""
    at_zero, at_top = family.poles or (None, None)
    top = np.inf if at_top is None else ALMOST_ONE if family.support()[1] == 1 else 1 / TINY
    return -np.inf if at_zero is None else TINY, top


def censored(family: Family, draws: NDArray) -> NDArray:
    return np.clip(draws, *_limits(family)) if family.poles else draws


def _at_limits(family: Family, x: NDArray) -> tuple[NDArray, NDArray]:
    """With room for the rounding of a draw that was inverted or normalised after its censoring."""
    low, high = _limits(family)
    return x <= low * (1 + 1e-9), x >= (high if high < 1 else high * (1 - 1e-9))


def often_rounded(draws: NDArray) -> bool:
    """Whether over one draw in 1,000 is as near to 0, 1 or infinity as it can be held."""
    size = np.abs(draws)
    edge = (size < 1e10 * TINY) | (np.abs(draws - 1) <= 1 - ALMOST_ONE) | (size > 1e-10 / TINY)
    return draws.dtype.kind == "f" and bool(edge.mean() > 1e-3)


def censored_among(joint: Joint, names: Collection[str], state: State) -> list[str]:
    """Those of these variables that have an element at a limit in ``state``."""
    return [name for name in names if np.any(_at_limits(joint.facts(name), state[name]))]


def log_correction(joint: Joint, name: str, state: State, candidates: State) -> NDArray:
    """What to add to the variable's log density, at ``candidates`` for one of its parents."""
    family, parameters = joint.facts(name), joint.parameters(name).over(state, candidates)
    below, above = _at_limits(family, state[name][..., None, :])
    assert family.poles is not None
    low, high = (0.0 if at is None else np.log(parameters[at]) for at in family.poles)
    correction = -np.where(below, low, 0.0) - np.where(above, high, 0.0)
    return correction.sum(axis=-3) if joint.is_multivariate(name) else correction
