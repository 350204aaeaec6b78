"""Smooth backgrounds, with priors that scale with the data.

Each is built on Bernstein polynomials of degree d over the range of x,

    B(u) = sum_k level_k C(d, k) u^k (1 - u)^(d - k),    0 <= u <= 1,

so the levels are roughly the background's heights at d + 1 evenly spaced places, and positive
levels give a positive curve. An exponential is exp(B) with d = 1. A power law with curvature,
x^(a + b log x), is exp(B) with d = 2 and u linear in log x.
"""

from collections.abc import Callable
from math import comb
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .terms import shown_as

Background = Literal[
    "constant", "linear", "quadratic", "cubic", "quartic", "exponential", "power-law"
]
DEGREES: dict[Background, int] = {
    "constant": 0,
    "linear": 1,
    "quadratic": 2,
    "cubic": 3,
    "quartic": 4,
    "exponential": 1,
    "power-law": 2,
}


def background_curve(
    kind: Background, y: np.ndarray, x_range: tuple[float, float], *, positive: bool
) -> Callable[[Any], Any]:
    """Declare a background's parameters in the current model, and return it as a function of x."""
    degree = DEGREES[kind]
    y = np.asarray(y, float)  # a whole number in a prior would have each data set compiled anew
    model: Any = pm.modelcontext(None)
    model.add_coord("background level", range(degree + 1))
    low, high = np.log(x_range) if kind == "power-law" else x_range
    start: Any = pm.Data("start", float(low))
    length: Any = pm.Data("length", float(high - low))

    if kind in ("exponential", "power-law"):
        log_level = pm.Normal("log_level", np.log(np.abs(y).mean()), 5, dims="background level")
        scale = pt.log if kind == "power-law" else lambda x: x
        return lambda x: pt.exp(bernstein(log_level, degree, (scale(x) - start) / length))

    if positive:
        level = pm.HalfNormal("level", 2 * y.max(), dims="background level")
    else:
        level = pm.Normal("level", y.min(), np.ptp(y), dims="background level")
    return lambda x: bernstein(level, degree, (x - start) / length)


def bernstein(level: Any, degree: int, u: Any) -> Any:
    basis = [comb(degree, k) * u**k * (1 - u) ** (degree - k) for k in range(degree + 1)]
    return shown_as("Bernstein", [level, u], sum(level[k] * b for k, b in enumerate(basis)))
