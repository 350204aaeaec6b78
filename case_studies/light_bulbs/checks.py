"""Does a lifetime distribution put the failures where they were seen?"""

from collections.abc import Callable

import numpy as np

from ...data.lifetimes import Records
from ..toolkit import FitCheck, binomial_residuals, check_residuals, deviance_residuals

_MOST_PERIODS, _FAILURES_IN_A_PERIOD = 12, 8


def check_lifetimes(
    records: Records, hazard: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> FitCheck:
    """Inspections are binomial. The timed failures in each period are close to Poisson, with a
    mean of the hazard that all the units accumulated in that period."""
    seen, expected = _failures_by_period(records, hazard)
    p = -np.expm1(-hazard(records.inspections)) if records.inspections.size else expected[:, :0]
    expected = expected if seen.size else p[:, :0]
    trials = records.inspected.astype(int)

    def residuals(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        def of(timed: np.ndarray, found: np.ndarray) -> np.ndarray:
            inspections = binomial_residuals(found, trials, p[draws])
            return np.hstack([deviance_residuals(timed, expected[draws]), inspections])

        simulated = rng.poisson(expected[draws]), rng.binomial(trials, p[draws])
        return of(seen, records.failed), of(*simulated)

    return check_residuals(residuals, len(p), rng, ordered=False)


def _failures_by_period(
    records: Records, hazard: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    ends, units = np.unique(np.r_[records.failures, records.survivors], return_counts=True)
    if not ends.size:
        return np.zeros(0), np.zeros((0, 0))
    periods = int(np.clip(records.failures.size // _FAILURES_IN_A_PERIOD, 1, _MOST_PERIODS))
    # Edges lie between recorded times, so rounded times do not pile up on one.
    places = np.linspace(0, records.failures.size, periods + 1)[1:-1].astype(int)
    after = np.unique(np.searchsorted(ends, np.sort(records.failures)[places]))
    after = after[after > 0]
    edges = np.r_[(ends[after - 1] + ends[after]) / 2, ends[-1]]
    at_ends, at_edges = np.split(hazard(np.r_[ends, edges]), [ends.size], axis=1)
    accumulated = np.stack([np.minimum(at_ends, x[:, None]) @ units for x in at_edges.T], axis=1)
    seen = np.histogram(records.failures, np.r_[0, edges])[0]
    return seen, np.maximum(np.diff(accumulated, prepend=0, axis=1), 1e-300)
