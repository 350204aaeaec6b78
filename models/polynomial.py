"""A polynomial of a given degree through points with Gaussian noise.

    y ~ Normal(centre + sum_k coefficient_k P_k(u), factor sigma)

P_k is a Legendre polynomial, and u is x mapped onto [-1, 1]. Each P_k stays within 1 of zero, so
one prior width suits every coefficient, whatever the origin and units of x.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .terms import term


def legendre_basis(x: np.ndarray, degree: int) -> np.ndarray:
    """P_0 to P_degree as columns."""
    return np.polynomial.legendre.legvander(2 * (x - x.min()) / np.ptp(x) - 1, degree)


def polynomial(
    x: np.ndarray,
    y: np.ndarray,
    sigma: np.ndarray,
    degree: int,
    *,
    width: float,
    factor_range: tuple[float, float] | None = None,
) -> pm.Model:
    """The error bars are as given, or too small by a factor, log-uniform in ``factor_range``."""
    with pm.Model(coords={"point": range(x.size), "order": range(degree + 1)}) as model:
        basis: Any = pm.Data("Legendre", legendre_basis(x, degree), dims=("point", "order"))
        coefficient = pm.Normal("coefficient", 0, pm.Data("width", float(width)), dims="order")
        expected = term("expected", pm.Data("centre", float(y.mean())) + basis @ coefficient)
        noise: Any = pm.Data("error_bar", sigma, dims="point")
        if factor_range is not None:
            noise = noise * pt.exp(pm.Uniform("log_factor", *np.log(factor_range)))
        pm.Normal("y", expected, term("noise", noise), observed=y, dims="point")
    return model
