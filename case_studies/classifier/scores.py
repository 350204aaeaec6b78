"""What fitted classifiers imply: their predictions, and their weights."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pymc as pm
from scipy.special import logsumexp

from ...evidence.referee.class_scores import quantile_groups
from ...models.classifiers import Attribute, design
from ..toolkit import row_log_likelihoods

type Draws = Mapping[str, np.ndarray]

_ROWS_IN_A_CELL, _FEWEST_IN_A_CELL = 25, 8


def _log_shares(draws: Draws, i: int) -> np.ndarray:
    """Of a Boolean or categorical attribute, as (draws, classes, levels)."""
    rate = draws.get(f"rate_{i}")
    return np.log(draws[f"shares_{i}"] if rate is None else np.stack([1 - rate, rate], axis=-1))


def predicted_log_odds(
    model_for: Callable[[np.ndarray], pm.Model], rows: int, draws: Draws
) -> np.ndarray:
    """Each row's log odds by Bayes's theorem, from the posterior mean of its probability.

    ``model_for(y)`` is the model of these rows, had their classes been ``y``.
    """
    absent, present = (
        np.asarray(logsumexp(row_log_likelihoods(model_for(np.full(rows, y)), draws), axis=0))
        for y in (0, 1)
    )
    return present - absent


def naive_bayes_weights(attributes: Sequence[Attribute], draws: Draws) -> np.ndarray:
    """The logistic weights that shared variances imply, as (draws, weights)."""
    weights = []
    for i, each in enumerate(attributes, 1):
        if each.levels:
            log_ratio = np.diff(_log_shares(draws, i), axis=1)[:, 0]
            weights.append(log_ratio[:, 1:] - log_ratio[:, :1])
        else:
            weights.append(np.diff(draws[f"mean_{i}"]) / draws[f"variance_{i}"][:, None])
    return np.hstack(weights)


def grouped_least_squares(
    attributes: Sequence[Attribute], y: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Weights and their errors from the log odds within cells of like rows (Berkson 1953).

    None if the cells are too thin, when their log odds would all be pulled towards zero.
    """
    measured = sum(not each.levels for each in attributes)
    categories = np.prod([len(each.levels) or 1.0 for each in attributes])
    bins = int(np.clip((y.size / _ROWS_IN_A_CELL / categories) ** (1 / max(measured, 1)), 2, 10))
    keys = [x.values if x.levels else quantile_groups(x.values, bins) for x in attributes]
    cell = np.unique(np.transpose(keys), axis=0, return_inverse=True)[1].ravel()
    size, present = np.bincount(cell), np.bincount(cell, y)
    means = [np.bincount(cell, column) / size for column in design(attributes).T]
    x = np.column_stack([np.ones(size.size), *means])
    if size.mean() < _FEWEST_IN_A_CELL or np.linalg.matrix_rank(x) < x.shape[1]:
        return None
    present, absent = present + 0.5, size - present + 0.5
    precision = 1 / (1 / present + 1 / absent)
    covariance = np.linalg.inv(x.T * precision @ x)
    estimate = covariance @ (x.T * precision) @ np.log(present / absent)
    return estimate[1:], np.sqrt(np.diag(covariance))[1:]
