"""Lifetimes, of which some were seen and the rest only bracketed (Flury and Zoppè 2000).

    every lifetime ~ Exponential(mean theta), or Weibull(shape, scale), or LogNormal(mu, sigma)

A unit still working at time t has a lifetime in (t, inf). One found dead at an inspection has a
lifetime in (0, t]. The priors are centred on a typical time, so they follow the unit of time.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from ..declare import observed_between


@dataclass(frozen=True)
class Lifetimes:
    """Failure ``times``, and ``count`` units in each interval (``low``, ``high``]."""

    times: np.ndarray
    low: np.ndarray
    high: np.ndarray
    count: np.ndarray
    group: np.ndarray
    """The same for the intervals of one inspection, at which units were only counted."""


def lifetime_law(family: str, typical: float, shape_sd: float) -> tuple[Any, dict[str, Any]]:
    """A distribution and its parameters, whose priors are added to the current model.

    Make any edit to a family here, since the study's curves and its check of fit call this too.
    """
    log_time = np.log(typical)
    if family == "exponential":
        return pm.Exponential, {"scale": pm.LogNormal("theta", log_time, 2)}
    spread = pm.Data("shape_sd", float(shape_sd))
    if family == "Weibull":
        shape, scale = pm.LogNormal("shape", 0, spread), pm.LogNormal("scale", log_time, 2)
        return pm.Weibull, {"alpha": shape, "beta": scale}
    if family == "lognormal":
        mu, sigma = pm.Normal("mu", log_time, 2), pm.LogNormal("sigma", 0, spread)
        return pm.LogNormal, {"mu": mu, "sigma": sigma}
    raise ValueError(f"There is no law for {family!r}. Add one above this line.")


def light_bulbs(
    data: Lifetimes, family: str = "exponential", typical: float = 1.0, shape_sd: float = 0.75
) -> pm.Model:
    with pm.Model() as model:
        law, parameters = lifetime_law(family, typical, shape_sd)
        if data.times.size:
            law("times", **parameters, observed=data.times)
        if data.count.size:
            lifetime = law("lifetime", **parameters, shape=data.count.size)
            observed_between(lifetime, data.low, data.high, count=data.count, group=data.group)
    return model
