"""How much of a posterior, or of a prior, satisfies each of two conditions, from weighted draws."""

from collections.abc import Iterable
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...inference.adapter import CompiledModel, ModelGraph, compile_graph
from ...inference.adapter.edits import log_prior_at
from ...inference.draws import posterior_values
from ...inference.monitor import until_expired
from ...inference.smc.tempering import effective_size, resample
from ..result import Evidence

_FEWEST = 100  # effective draws on a side, below which its error cannot be judged
_MOST_DRAWS = 2**21
_KEPT = 2000  # draws of each side
_BLOCKS = 20  # of consecutive draws, whose scatter shows their autocorrelation

TERMS = ["the hypothesis", "the rival hypothesis"]  # the prior terms that mark the conditions

type Values = dict[str, NDArray]
# Values, their log weights, and the number of chains, which is 0 for independent draws.
type Batches = Iterable[tuple[Values, NDArray, int]]


class Shares(NamedTuple):
    log_shares: NDArray
    errors: NDArray  # of each logarithm
    odds_error: float  # of their difference
    draws: list[Values]


def posterior_shares(
    fit: Evidence, marked: ModelGraph, wanted: float, rng: np.random.Generator
) -> Shares | None:
    """None if the fit's draws cannot give the log odds to within ``wanted``.

    ``marked`` is the fit's model with the conditions as its ``TERMS``.
    """
    # Components that can swap are sorted in the draws, and so would seem to have an order.
    if fit.log_z == -np.inf or fit.diagnostics.get("label_orders", 1) > 1:
        return None
    if fit.more_draws is not None:
        return _shares(((*x, 0) for x in fit.more_draws(rng)), compile_graph(marked), wanted, rng)
    values = posterior_values(fit.compiled(), fit.idata, marked.free)
    chains, draws = next(iter(values.values())).shape[:2]
    pooled = {name: x.reshape(chains * draws, *x.shape[2:]) for name, x in values.items()}
    return _shares([(pooled, np.zeros(chains * draws), chains)], compile_graph(marked), wanted, rng)


def prior_shares(marked: ModelGraph, wanted: float, rng: np.random.Generator) -> Shares | None:
    """The same for the prior. Also None if it cannot be drawn from directly."""
    prior = compile_graph(marked.prior_of([]), sum_out=False)
    charts = prior.structure.charts.values()
    if {*marked.prior_terms} != {*TERMS} or any(x.draw is None or not x.normalised for x in charts):
        return None
    size = int(np.clip(2e6 // prior.dimension, 64, 2**15))
    batches = ((prior.free_values(prior.draw(n, rng)), np.zeros(n), 0) for n in repeat(size))
    return _shares(batches, prior, wanted, rng)


def _shares(
    batches: Batches, marked: CompiledModel, wanted: float, rng: np.random.Generator
) -> Shares | None:
    holds, log_weights, kept = np.zeros((2, 0), bool), np.zeros(0), [[], []]
    for values, own_weights, chains in until_expired(batches):
        inside = np.array([log_prior_at(marked, values, [term]) == 0 for term in TERMS])
        for side, rows in enumerate(inside):
            if holds[side].sum() < 2 * _KEPT:
                kept[side].append({name: x[rows] for name, x in values.items()})
        holds, log_weights = np.hstack([holds, inside]), np.r_[log_weights, own_weights]
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.mean()
        shares = holds @ weights / len(weights)
        fewest = min(effective_size(log_weights[x]) if x.any() else 0 for x in holds)
        if fewest >= _FEWEST:
            influence = weights * (holds / shares[:, None] - 1)
            *errors, error = (_error(x, chains) for x in (*influence, np.subtract(*influence)))
            if error <= wanted:
                draws = [_resampled(kept[i], log_weights[holds[i]], rng) for i in (0, 1)]
                return Shares(np.log(shares), np.array(errors), error, draws)
        # Even with a few more draws on the rarer side than were seen, there may be no hope.
        low, high = np.sort(shares + 3 / len(weights))
        if len(weights) >= _MOST_DRAWS or (1 / low - 1 / high) / wanted**2 > _MOST_DRAWS / 2:
            break
    return None


def _error(influence: NDArray, chains: int) -> float:
    """Of its mean. Where every draw agrees, one more might not have."""
    variances = [influence.var() / len(influence)]
    if chains:
        variances[0] *= 1.5  # a fit's draws are taken to be worth two thirds of their number
        for parts in {_BLOCKS, max(chains, 2)}:
            means = [x.mean() for x in np.array_split(influence, parts)]
            variances.append(np.var(means, ddof=1) / parts)
    return float(np.sqrt(max(variances) + len(influence) ** -2.0))


def _resampled(batches: list[Values], log_weights: NDArray, rng: np.random.Generator) -> Values:
    values = {name: np.concatenate([x[name] for x in batches]) for name in batches[0]}
    count = len(next(iter(values.values())))
    rows = rng.permutation(resample(log_weights[:count], _KEPT, rng))
    return {name: x[rows] for name, x in values.items()}
