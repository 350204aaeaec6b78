"""Does the winning model describe the data? A Bayes factor between two bad models means nothing.

The check is posterior predictive. For each posterior draw, the residuals of the data are set
against those of data simulated from that draw, so it needs no large-sample theory and holds for
bins with no counts. Three things are compared: the size of the residuals, their largest, and the
correlation of neighbours. The last is what exposes a wrong shape when the noise level is fitted.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

THRESHOLD = 0.001
SIMULATIONS = 8000
_VALUES_PER_BATCH = 2_000_000

Residuals = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class _Statistic:
    of: Callable[[np.ndarray], np.ndarray]
    complaint: str


def _trend(residuals: np.ndarray) -> np.ndarray:
    """The differences between fifths, whatever the residuals' overall level and size."""
    centred = residuals - residuals.mean(axis=1, keepdims=True)
    fifths = np.array([part.sum(axis=1) for part in np.array_split(centred, 5, axis=1)])
    # Five points give exactly 1 for any data, and rounding error must not break that tie.
    return ((fifths**2).sum(axis=0) / ((centred**2).sum(axis=1) + 1e-300)).round(9)


_STATISTICS = {
    "scatter": _Statistic(
        lambda r: (r**2).sum(axis=1), "the residuals are too large for the noise"
    ),
    "largest residual": _Statistic(
        lambda r: np.abs(r).max(axis=1), "at least one point lies too far from the fit"
    ),
    "neighbour correlation": _Statistic(
        lambda r: (r[:, 1:] * r[:, :-1]).sum(axis=1) / ((r**2).sum(axis=1) + 1e-300),
        "neighbouring residuals move together, so the shape is wrong or the noise is correlated",
    ),
    "trend": _Statistic(_trend, "the residuals change with the prediction, so the shape is wrong"),
}


@dataclass(frozen=True)
class FitCheck:
    p_values: dict[str, float]
    """For each statistic, the share of simulated data sets at least as extreme as the real one."""
    deviance: float
    """The sum of the squares of ``residuals``: chi-squared, for Gaussian noise."""
    points: int
    residuals: np.ndarray
    """Each point's residual in standard deviations, averaged over the draws."""
    problems: tuple[str, ...]
    per_draw: bool = True
    """False if residuals are from the average fit, which a flexible model brings close to zero."""

    @property
    def fits(self) -> bool:
        return not self.problems

    @property
    def too_good(self) -> bool:
        """Whether the data scatter far less than the stated noise would make them."""
        return self.per_draw and self.p_values["scatter"] > 1 - THRESHOLD


def check_residuals(
    residuals: Residuals, draws: int, rng: np.random.Generator, *, ordered: bool = True
) -> FitCheck:
    """The check for any likelihood.

    ``residuals(indices)`` gives two arrays of shape (len(indices), points): the standardised
    residuals of the data under those posterior draws, and of data freshly simulated from them.
    Leave ``ordered`` on only if neighbouring points are neighbours in some real sense.
    """
    names = ["scatter", "largest residual"] + ["neighbour correlation"] * ordered
    return check_statistics(residuals, draws, rng, names, SIMULATIONS)


def check_statistics(
    residuals: Residuals, draws: int, rng: np.random.Generator, names: list[str], simulations: int
) -> FitCheck:
    points = residuals(np.zeros(1, dtype=int))[0].shape[1]
    exceeded = dict.fromkeys(names, 0)
    total = np.zeros(points)
    indices = rng.permutation(max(draws, simulations))[:simulations] % draws
    batches = min(simulations, 1 + simulations * points // _VALUES_PER_BATCH)
    for batch in np.array_split(indices, batches):
        real, simulated = residuals(batch)
        total += real.sum(axis=0)
        for name in names:
            statistic = _STATISTICS[name].of
            exceeded[name] += int((statistic(simulated) >= statistic(real)).sum())
    p_values = {name: count / simulations for name, count in exceeded.items()}
    problems = tuple(_STATISTICS[name].complaint for name in names if p_values[name] < THRESHOLD)
    mean = total / simulations
    return FitCheck(p_values, float(mean @ mean), points, mean, problems)


def check_measurements(
    y: np.ndarray, expected: np.ndarray, sd: np.ndarray, rng: np.random.Generator
) -> FitCheck:
    """Gaussian noise. ``expected`` is (draws, points), and ``sd`` broadcasts against it."""
    sd = np.broadcast_to(sd, expected.shape)

    def residuals(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        real = (y - expected[indices]) / sd[indices]
        return real, rng.standard_normal(real.shape)

    return check_residuals(residuals, len(expected), rng)


def check_counts(counts: np.ndarray, expected: np.ndarray, rng: np.random.Generator) -> FitCheck:
    """Poisson counts, by their deviance residuals. ``expected`` is (draws, points)."""

    def residuals(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = np.maximum(expected[indices], 1e-300)
        return deviance_residuals(counts, mean), deviance_residuals(rng.poisson(mean), mean)

    return check_residuals(residuals, len(expected), rng)


def deviance_residuals(counts: np.ndarray, mean: np.ndarray) -> np.ndarray:
    deviance = 2 * (xlogy(counts, counts / mean) - counts + mean)
    return np.sign(counts - mean) * np.sqrt(np.maximum(deviance, 0))
