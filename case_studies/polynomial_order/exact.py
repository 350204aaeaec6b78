"""The polynomial's evidence in closed form, as a check on the sampler and for quick simulations.

With Gaussian priors and noise, y is itself Gaussian. Divide each row by its error bar, and let s
be the singular values of the basis times the prior's width. Along the k singular vectors the data
have variances f^2 + s^2, and across them f^2, where f scales the error bars. An unknown f leaves
one integral, which a fine grid does.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ...data import Series
from ...models import polynomial_simulator as simulator
from ...models.polynomial import legendre_basis

DIVISORS = (1, 2, 3)
USUAL_HIGHEST, CLEAR_ODDS = 6, 10
_GRID = 40_000


@dataclass(frozen=True)
class Projection:
    """Data split into the parts along and across a polynomial's basis. y may have leading axes."""

    singular: np.ndarray
    along: np.ndarray
    chi_squared: np.ndarray
    sigma: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray, sigma: np.ndarray, degree: int) -> "Projection":
        vectors, singular, _ = np.linalg.svd(legendre_basis(x, degree) / sigma[:, None], False)
        white = (y - y.mean(axis=-1, keepdims=True)) / sigma
        along = white @ vectors
        return cls(singular, along, ((white - along @ vectors.T) ** 2).sum(axis=-1), sigma)

    def log_z(self, width: float, factor: Any = 1.0) -> Any:
        variances = np.asarray(factor)[..., None] ** 2 + (width * self.singular) ** 2
        inside = (np.log(variances) + self.along**2 / variances).sum(axis=-1)
        spare = self.sigma.size - self.singular.size
        across = 2 * spare * np.log(factor) + self.chi_squared / factor**2
        return -(inside + across + np.log(2 * np.pi * self.sigma**2).sum()) / 2

    def log_z_over(self, width: float, factor_range: tuple[float, float] | None) -> float:
        """With the factor log-uniform in this range, or with the error bars as given."""
        if factor_range is None:
            return float(self.log_z(width))
        midpoints = np.geomspace(*factor_range, 2 * _GRID + 1)[1::2]
        total: Any = logsumexp(self.log_z(width, midpoints))
        return float(total - np.log(_GRID))


def exact_ladder(
    x: np.ndarray,
    y: np.ndarray,
    sigma: np.ndarray,
    highest: int,
    width: float,
    factor_range: tuple[float, float] | None = None,
) -> np.ndarray:
    """The log evidence of each degree from 0 to ``highest``."""
    projections = (Projection.of(x, y, sigma, degree) for degree in range(highest + 1))
    return np.array([each.log_z_over(width, factor_range) for each in projections])


@cache
def teaching_points() -> Series:
    """The first draw that clearly shows the true degree, and a higher one as the bars shrink."""
    rng = np.random.default_rng(0)
    while True:
        x, y, sigma = simulator.measurements(rng)
        ladders = [exact_ladder(x, y, sigma / each, USUAL_HIGHEST, y.std()) for each in DIVISORS]
        given, half, third = np.argmax(ladders, axis=1)
        second, first = np.sort(ladders[0])[-2:]
        if simulator.DEGREE == given < half < third and first - second > np.log(CLEAR_ODDS):
            return Series(x, y, sigma)


def overfitting_rates(sizes: list[int], repeats: int, rng: np.random.Generator) -> pd.DataFrame:
    """How often each criterion picks a degree above the truth, in data sets of each size."""
    rows = []
    for size in sizes:
        x, y, sigma = simulator.measurements(rng, size, (repeats,))
        width = float(simulator.true_curve(x).std())
        fits = [Projection.of(x, y, sigma, degree) for degree in range(USUAL_HIGHEST + 1)]
        costs = {
            "AIC": [fit.chi_squared + 2 * fit.singular.size for fit in fits],
            "BIC": [fit.chi_squared + np.log(size) * fit.singular.size for fit in fits],
            "evidence": [-fit.log_z(width) for fit in fits],
        }
        too_high = {name: np.argmin(cost, 0) > simulator.DEGREE for name, cost in costs.items()}
        rows.append({"points": size} | {name: each.mean() for name, each in too_high.items()})
    return pd.DataFrame(rows)
