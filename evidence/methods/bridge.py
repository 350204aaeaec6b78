"""The optimal bridge between a posterior and a normalised proposal (Meng and Wong 1996).

Given draws from both, and the log ratio r = log(unnormalised posterior / proposal) at each, log Z
solves one equation. Unlike importance sampling or the harmonic mean it averages bounded terms, so
its variance is finite whatever the tails. The error is that of Frühwirth-Schnatter (2004).
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ...inference.proposals.mixture import log_sum_exp
from ..result import Budget, Estimate


@dataclass(frozen=True)
class Bridge:
    log_z: float
    budget: Budget
    overlap: float  # 1 where the two densities are equal, and 0 where they never meet
    crossings: float  # the effective number of proposal draws that land in the posterior

    @property
    def se(self) -> float:
        return self.budget.se

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.log_z, self.se)

    def widened(self, cause: str, error: float) -> "Bridge":
        return replace(self, budget=Budget(self.budget | {cause: error}))


def bridge(posterior: NDArray, proposal: NDArray, trust: float = 1.0) -> Bridge:
    """Log ratios at the posterior's draws, (chains, states), and at independent proposal draws.

    The chains must be independent of each other. Their means carry the autocorrelation. Any
    ``trust`` in the posterior's draws gives a valid bridge: 1 is the optimum for exact draws, and 0
    is importance sampling.
    """
    ratios = posterior.ravel()
    spread = posterior.mean(axis=1).var() / ratios.var() if ratios.var() > 0 else 1.0
    effective = len(posterior) / max(spread, 1 / posterior.shape[1])
    offset = np.log(trust * effective / len(proposal))
    if not np.isfinite(proposal).any():
        return Bridge(float(np.median(ratios)), Budget({"sampling": np.inf}), 0.0, 0.0)

    def terms(log_z: float) -> tuple[NDArray, NDArray]:
        return expit(proposal - log_z + offset), expit(log_z - offset - posterior)

    # The imbalance falls steadily with log Z, so Newton's method is safe inside a bracket.
    finite = proposal[np.isfinite(proposal)]
    low, high = min(finite.min(), ratios.min()) - 30, max(finite.max(), ratios.max()) + 30
    log_z = float(np.median(ratios))
    for _ in range(200):
        up, down = terms(log_z)
        imbalance = np.log(up.mean() / down.mean()) - offset
        slope = (up * (1 - up)).mean() / up.mean() + (down * (1 - down)).mean() / down.mean()
        low, high = (log_z, high) if imbalance > 0 else (low, log_z)
        if abs(imbalance) < 1e-9 or high - low < 1e-9:
            break
        log_z += imbalance / slope
        log_z = log_z if low < log_z < high else (low + high) / 2
    up, down = terms(log_z)
    return Bridge(
        float(log_z),
        Budget({"sampling": np.sqrt(_relative_variance(up) + _relative_variance(down.mean(1)))}),
        float(2 * expit(proposal - log_z).mean()),
        float(np.nan_to_num(up.sum() ** 2 / (up @ up))),
    )


def _relative_variance(terms: NDArray) -> float:
    mean = terms.mean()
    return float((terms / mean).var(ddof=1) / len(terms)) if mean > 0 else np.inf


def importance(ratios: NDArray) -> Estimate:
    log_z = float(log_sum_exp(ratios) - np.log(len(ratios)))
    return Estimate(log_z, float(np.sqrt(_relative_variance(np.exp(ratios - log_z)))))


def pareto_shape(ratios: NDArray) -> float:
    """The tail index of the weights (Vehtari et al. 2024). Above 0.7 their mean is in doubt."""
    from arviz_stats.base.array import array_stats  # over a second to import

    weights = np.exp(ratios - ratios.max())
    if np.sort(weights)[-int(min(len(ratios) / 5, 3 * np.sqrt(len(ratios)))) - 1] > 0.5:
        return 0.0  # weights that hardly vary have no tail to fit
    shape = np.array(array_stats.pareto_khat(weights[None], r_eff=1, tail="right")).item()
    return np.inf if np.isnan(shape) else shape
