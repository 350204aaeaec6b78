"""How the evidence for a number of lines changes with the largest amplitude allowed.

Under a uniform prior this needs no refit. Multiplying the limit by f divides the density of each
amplitude by f, and keeps the share of the posterior in which every amplitude is under the new
limit. A higher limit adds nothing, provided that no draw comes near the present one. Where one
does, or the prior has been edited, the models are fitted again.
"""

import numpy as np
import pandas as pd

from ...evidence import Evidence, Sensitivity, bayes_factor
from ...inference.adapter import Joint
from ..toolkit import Run, posterior_draws

# Half the default limit is the span of the data, and would cut off a real line.
FACTORS = np.array([0.6, 0.8, 1, 1.5, 2, 3, 5, 7, 10])


def amplitude_sensitivity(
    a: Evidence, b: Evidence, run: Run, target_se: float
) -> Sensitivity | None:
    first, second = _changes(a), _changes(b)
    if first is None or second is None:
        return run.sensitivity(a, b, "amplitude", FACTORS.tolist(), target_se)
    factor = bayes_factor(a, b)
    table = pd.DataFrame(
        {
            "log_bf": factor.log_bf + first[0] - second[0],
            "se": np.sqrt(factor.se**2 + first[1] + second[1]),
            "refitted": FACTORS == 1,
            "reliable": factor.reliable,
        },
        index=pd.Index(FACTORS, name="factor"),
    )
    return Sensitivity("amplitude", table, factor.checks, 2)


def _changes(fit: Evidence) -> tuple[np.ndarray, np.ndarray] | None:
    """The change in log Z at each factor, and its variance; or None if only a refit can tell."""
    graph = fit.compiled().graph
    if "amplitude" not in graph.free:
        return None if "position" in graph.free else (0 * FACTORS, 0 * FACTORS)
    joint = Joint(graph)
    if not joint.facts("amplitude").flat_between_bounds or graph.prior_terms:
        return None
    bounds = joint.parameters("amplitude")
    low, high = (x[..., 0] for x in bounds(joint.valid_states(1, np.random.default_rng(0))))
    if bounds.names or np.any(low):
        return None
    shares = posterior_draws(fit.idata)["amplitude"] / high
    tallest = shares.reshape(len(shares), -1).max(axis=1)
    kept = (tallest[:, None] <= FACTORS).mean(axis=0)
    if tallest.max() > 0.9 or kept[0] < 0.05:
        return None
    # The binomial variance of log(kept), doubled because successive draws are correlated.
    return np.log(kept) - shares[0].size * np.log(FACTORS), 2 * (1 - kept) / (kept * len(shares))
