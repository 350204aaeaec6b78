"""For any model of a class of 0 or 1: its check of fit, and its scores on held-out rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from ...evidence.referee.class_scores import calibration, class_scores, quantile_groups
from ...evidence.referee.residuals import FitCheck, check_residuals
from .plots import COLOURS, axis_label, new_figure
from .report import Report


def check_classes(
    y: np.ndarray, p: np.ndarray, measurements: Sequence[np.ndarray], rng: np.random.Generator
) -> FitCheck:
    """Counts of the class in fifths of each measurement and of the prediction, which show bends.

    ``p`` is the probability of class 1, as (draws, rows).
    """
    keys = [p.mean(axis=0), *measurements]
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


def add_class_scores(
    report: Report, log_odds: Mapping[str, np.ndarray], y: np.ndarray
) -> pd.DataFrame:
    """Show the calibration of each classifier's held-out log odds, and show and return scores."""
    scores = class_scores(log_odds, y)
    report.answer["held_out"] = scores.to_dict("index")
    report.answer["best_held_out"] = scores["log_score"].idxmax()
    titles = ["log score", "behind the best", "se", "Brier", "accuracy", "AUC"]
    report.table(
        "held-out",
        scores.set_axis(titles, axis=1).reset_index(names="classifier"),
        "The log score sums the log probability given to the true class, and se is the error of "
        "the gap. Brier is the mean squared error. Always guessing the commoner class has an "
        f"accuracy of {max(y.mean(), 1 - y.mean()):.3f}.",
        dict.fromkeys(titles[:3], ".1f") | dict.fromkeys(titles[3:], ".3f"),
    )
    figure, axes = new_figure(1, len(log_odds), height=3.1, sharey=True, squeeze=False)
    for place, (name, each) in enumerate(log_odds.items()):
        axis, groups, colour = axes[0, place], calibration(each, y), f"C{place}"
        axis.plot([0, 1], [0, 1], color=COLOURS["guide"], linewidth=0.8)
        axis.vlines(groups["predicted"], groups["low"], groups["high"], color=colour)
        axis.plot(groups["predicted"], groups["observed"], "o", color=colour)
        axis.set(title=axis_label(name), xlabel="predicted probability")
    axes[0, 0].set_ylabel("observed share")
    report.figure(
        "calibration",
        figure,
        "Held-out rows in groups of similar prediction, with one standard error. A calibrated "
        "classifier follows the diagonal, and an overconfident one lies flatter.",
    )
    return scores
