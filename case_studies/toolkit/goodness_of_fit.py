"""The checks of fit that the studies share, built on those of ``evidence``."""

from collections.abc import Callable

import numpy as np

from ...evidence import Evidence
from ...evidence.referee.model_check import MOST_POINTS, check_model
from ...evidence.referee.residuals import (
    FitCheck,
    check_counts,
    check_measurements,
    deviance_residuals,
)


def check_curve(
    fit: Evidence,
    y: np.ndarray,
    expected: np.ndarray,
    sd: np.ndarray | None,
    rng: np.random.Generator,
) -> FitCheck:
    """The check of the variable "y". If an edit has left none that can be simulated, the data are
    taken to be Gaussian about the draws of ``expected``, or Poisson if there is no ``sd``."""
    return check_model(fit, "y", rng) or (
        check_counts(y, expected, rng) if sd is None else check_measurements(y, expected, sd, rng)
    )


def check_observed(
    fit: Evidence, rng_for: Callable[[str], np.random.Generator], *, ordered: bool
) -> tuple[dict[str, FitCheck], str]:
    """The check of each observed variable, and a sentence on any data that are left unchecked."""
    graph = fit.compiled().graph
    tried = {
        repr(name): check_model(fit, name, rng_for(f"goodness of fit of {name}"), ordered=ordered)
        for name in graph.observed
    }
    checks = {name: check for name, check in tried.items() if check is not None}
    left = [name for name in tried if name not in checks] + [*map(repr, graph.likelihood_terms)]
    return checks, bool(left) * (
        f"The fit to {', '.join(left)} was not checked. That needs an observed variable that can "
        f"be simulated, with at most {MOST_POINTS:,} values."
    )


def binomial_residuals(successes: np.ndarray, trials: np.ndarray, p: np.ndarray) -> np.ndarray:
    """Deviance residuals: the successes and the failures each count as in a Poisson table."""
    p = np.clip(p, 1e-300, 1 - 1e-16)
    parts = (successes, trials * p), (trials - successes, trials * (1 - p))
    return np.sign(successes - trials * p) * np.hypot(*(deviance_residuals(*x) for x in parts))
