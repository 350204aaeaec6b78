"""The polynomial's evidence in closed form, to check the sampler and for quick simulations."""

from functools import cache

import numpy as np
import pandas as pd

from ...data import Series
from ...evidence.methods.linear_model import Projection
from ...models import polynomial_simulator as simulator
from ...models.polynomial import legendre_basis

DIVISORS = (1, 2, 3)
USUAL_HIGHEST, CLEAR_ODDS = 6, 10


def projection(x: np.ndarray, y: np.ndarray, sigma: np.ndarray, degree: int) -> Projection:
    return Projection.of(legendre_basis(x, degree), y - y.mean(axis=-1, keepdims=True), sigma)


def exact_ladder(
    x: np.ndarray,
    y: np.ndarray,
    sigma: np.ndarray,
    highest: int,
    width: float,
    factor_range: tuple[float, float] | None = None,
) -> np.ndarray:
    """The log evidence of each degree from 0 to ``highest``."""
    return np.array(
        [projection(x, y, sigma, d).log_z_over(width, factor_range) for d in range(highest + 1)]
    )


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
        fits = [projection(x, y, sigma, degree) for degree in range(USUAL_HIGHEST + 1)]
        costs = {
            "AIC": [fit.chi_squared + 2 * fit.singular.size for fit in fits],
            "BIC": [fit.chi_squared + np.log(size) * fit.singular.size for fit in fits],
            "evidence": [-fit.log_z(width) for fit in fits],
        }
        too_high = {name: np.argmin(cost, 0) > simulator.DEGREE for name, cost in costs.items()}
        rows.append({"points": size} | {name: each.mean() for name, each in too_high.items()})
    return pd.DataFrame(rows)
