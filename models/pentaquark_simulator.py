"""Simulated runs after the CLAS story: a tempting bump, and then many more events.

Neither run holds a peak. Experiments get attention when they fluctuate, so the small run is
chosen in the same way: it is the first draw with a tempting excess near 1540 MeV, where the
pentaquark was claimed. The large run is not chosen.
"""

import numpy as np
from scipy.special import xlogy

BIN_CENTRES = np.arange(1455.0, 1950.0, 10.0)
SMALL_RUN_EVENTS = 600
LARGE_RUN_FACTOR = 6
TEMPTING_SIGMA = 3.3
TEMPTING_BINS = np.abs(BIN_CENTRES - 1545) < 15


def true_background(events: float) -> np.ndarray:
    """A cubic that rises from threshold and falls away, scaled to this many events."""
    u = (BIN_CENTRES - 1450) / 500
    curve = 0.2 * (1 - u) ** 3 + 7.5 * u * (1 - u) ** 2 + 3 * u**2 * (1 - u) + 0.2 * u**3
    return events * curve / curve.sum()


def teaching_runs() -> tuple[np.ndarray, np.ndarray]:
    """The counts of the small run and of the large one, in the bins ``BIN_CENTRES``."""
    rng = np.random.default_rng(0)
    expected = true_background(SMALL_RUN_EVENTS)
    large = rng.poisson(LARGE_RUN_FACTOR * expected)
    small = rng.poisson(expected)
    while excess(small[TEMPTING_BINS].sum(), expected[TEMPTING_BINS].sum()) < TEMPTING_SIGMA:
        small = rng.poisson(expected)
    return small, large


def excess(count: float | np.integer, expected: float) -> float:
    """The Poisson significance of a count, in standard deviations."""
    deviance = 2 * (xlogy(count, count / expected) - count + expected)
    return float(np.sign(count - expected) * np.sqrt(abs(deviance)))
