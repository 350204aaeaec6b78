"""What fitted classifiers imply: their weights, their predictions, and how good those are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import sparse, stats
from scipy.special import expit, log_expit, logsumexp

from ...inference.adapter import read_model
from ...models.classifiers import Attribute, design
from ..toolkit import FitCheck, check_residuals
from ..toolkit.terms import batched, with_inputs

type Draws = Mapping[str, np.ndarray]

FOLDS = 5
_ROWS_IN_A_CELL, _FEWEST_IN_A_CELL = 25, 8


def class_probabilities(model: pm.Model, draws: Draws) -> np.ndarray:
    """As (draws, rows). Read from the model, so that they follow an edited link or term."""
    outcome: Any = model["class"]
    function = batched(model.free_RVs, outcome.owner.op.dist_params(outcome.owner))
    (p,) = function(*(draws[each.name] for each in model.free_RVs))
    return np.clip(p, 1e-300, 1 - 1e-16)


def _log_shares(draws: Draws, i: int) -> np.ndarray:
    """Of a Boolean or categorical attribute, as (draws, classes, levels)."""
    rate = draws.get(f"rate_{i}")
    return np.log(draws[f"shares_{i}"] if rate is None else np.stack([1 - rate, rate], axis=-1))


def naive_bayes_prediction(
    model_for: Callable[[np.ndarray], pm.Model], rows: int, draws: Draws
) -> np.ndarray:
    """Each row's log odds by Bayes's theorem, from the posterior mean of P(class, attributes).

    ``model_for(y)`` is the model of these rows, had their classes been ``y``.
    """
    sides = []
    for label in (0, 1):
        graph, inputs = with_inputs(read_model(model_for(np.full(rows, label))))
        terms: Any = [pm.logp(x, graph.observations[name]) for name, x in graph.observed.items()]
        (log_joint,) = batched([*inputs.values()], [sum(terms)])(*(draws[name] for name in inputs))
        sides.append(np.asarray(logsumexp(log_joint, axis=0)))
    return sides[1] - sides[0]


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


def quantile_groups(values: np.ndarray, count: int) -> np.ndarray:
    """Labels from 0 for up to ``count`` groups of about equal size. Ties stay together."""
    groups = ((stats.rankdata(values) - 0.5) / values.size * count).astype(int)
    return np.unique(groups, return_inverse=True)[1]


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


def folds(y: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Training and held-out rows, with the classes spread evenly.

    A training set may lose one row, so that all have one size and share a compiled model.
    """
    order = rng.permutation(y.size)
    order = order[np.argsort(y[order], kind="stable")]
    for fold in range(FOLDS):
        held_out = order[fold::FOLDS]
        training = rng.permutation(np.setdiff1d(order, held_out))
        yield training[: y.size - order[::FOLDS].size], held_out


def log_scores(log_odds: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The log probability given to each row's true class."""
    return log_expit(np.where(y, log_odds, -log_odds))


def area_under_curve(log_odds: np.ndarray, y: np.ndarray) -> float:
    """The chance that a row of class 1 is ranked above one of class 0."""
    test: Any = stats.mannwhitneyu(log_odds[y == 1], log_odds[y == 0], method="asymptotic")
    return float(test.statistic / y.sum() / (1 - y).sum())


def calibration(log_odds: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """Predicted and observed shares, in groups of similar prediction."""
    group = quantile_groups(log_odds, int(np.clip(y.size // 60, 2, 10)))
    size = np.bincount(group)
    predicted, observed = (np.bincount(group, each) / size for each in (expit(log_odds), y))
    # Wilson's interval of one standard error, which stays right at shares of 0 and 1.
    centre = (size * observed + 0.5) / (size + 1)
    half = np.sqrt(size * observed * (1 - observed) + 0.25) / (size + 1)
    columns = {"rows": size, "predicted": predicted, "observed": observed}
    return pd.DataFrame(columns | {"low": centre - half, "high": centre + half})


def check_logistic(
    attributes: Sequence[Attribute], y: np.ndarray, p: np.ndarray, rng: np.random.Generator
) -> FitCheck:
    """Counts of the class in fifths of each measurement and of the prediction, which show bends."""
    keys = [p.mean(axis=0), *(each.values for each in attributes if not each.levels)]
    members = sparse.hstack(
        [
            sparse.csr_array((np.ones(y.size), (np.arange(y.size), quantile_groups(key, 5))))
            for key in keys
        ]
    )
    # The added quarter keeps one stray row from dominating a group that is almost certain.
    expected, sd = p @ members, np.sqrt((p * (1 - p)) @ members + 0.25)

    def residuals(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chunks = np.array_split(indices, 1 + indices.size * y.size // 2_000_000)
        simulated = np.vstack([(rng.random(p[i].shape) < p[i]) @ members for i in chunks])
        real, fresh = ((x - expected[indices]) / sd[indices] for x in (y @ members, simulated))
        return real, fresh

    return check_residuals(residuals, len(p), rng, ordered=False)
