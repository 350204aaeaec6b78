"""How well log odds predict a class of 0 or 1, on rows that were held out."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, log_expit

FOLDS = 5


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


def class_scores(log_odds: Mapping[str, np.ndarray], y: np.ndarray) -> pd.DataFrame:
    """A row for each classifier. ``se`` is the error of its gap in log score behind the best."""
    scores = pd.DataFrame({name: log_expit(np.where(y, x, -x)) for name, x in log_odds.items()})
    gaps = scores.rsub(scores[scores.sum().idxmax()], axis=0)
    columns = {
        "log_score": scores.sum(),
        "behind_best": gaps.sum(),
        "se": np.sqrt(y.size) * gaps.std(ddof=0),
        "brier": [np.mean((expit(x) - y) ** 2) for x in log_odds.values()],
        "accuracy": [np.mean((x > 0) == y) for x in log_odds.values()],
        "auc": [area_under_curve(x, y) for x in log_odds.values()],
    }
    return pd.DataFrame(columns)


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


def quantile_groups(values: np.ndarray, count: int) -> np.ndarray:
    """Labels from 0 for up to ``count`` groups of about equal size. Ties stay together."""
    groups = ((stats.rankdata(values) - 0.5) / values.size * count).astype(int)
    return np.unique(groups, return_inverse=True)[1]
