"""The report of the classifier study."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

from ...evidence import BayesFactor, Evidence, Sensitivity
from ..toolkit import (
    COLOURS,
    FitCheck,
    Report,
    add_sensitivity,
    as_odds,
    axis_label,
    new_figure,
    with_error,
)
from .rows import Rows
from .scores import FOLDS, area_under_curve, calibration, log_scores

_LOOKS = (("fit", "o"), ("rival", "s"), ("part", "^"))
_CLEAR = 2.0  # standard errors


@dataclass(frozen=True)
class Findings:
    rows: Rows
    models: tuple[pm.Model, pm.Model]
    """Logistic regression, and naive Bayes with shared variances."""
    factors: list[BayesFactor]
    """For each predictor, of the full model over the one without it."""
    path: list[tuple[list[str], Evidence]]
    sensitivities: dict[str, Sensitivity | None]
    width_given: bool
    weights: np.ndarray
    implied_weights: np.ndarray
    least_squares: tuple[np.ndarray, np.ndarray] | None
    held_out: dict[str, np.ndarray]
    check: FitCheck


def classifier_report(found: Findings) -> Report:
    last, factor, chosen = found.rows.attributes[-1].name, found.factors[-1], found.path[-1][0]
    odds = f"on including {last} are unknown"
    if np.isfinite(factor.log_bf):
        odds = (
            f"are {as_odds(factor.log_bf)} {'for' if factor.log_bf > 0 else 'against'} including "
            f"{last} (log Bayes factor {with_error(factor.log_bf, factor.se)})"
        )
    report = Report(
        f"For predicting {found.rows.outcome}, the evidence keeps "
        f"{', '.join(chosen) or 'no predictor'}. Given all the others, the odds {odds}.",
        {"log_bf": factor.log_bf, "se": factor.se, "predictor": last, "chosen": chosen},
        {"the share of each class": found.check},
    )
    if not found.check.fits:
        report.warn(
            "The log odds are not a straight line in the predictors. Add a column with the square "
            "or the logarithm of a measurement, or with the product of two."
        )
    _predictor_section(report, found)
    curves = {f"keeping {name}": each for name, each in found.sensitivities.items()}
    add_sensitivity(report, curves, "--weight-sd", chosen=found.width_given)
    _weight_section(report, found)
    _prediction_section(report, found)
    return report


def _predictor_section(report: Report, found: Findings) -> None:
    names = [each.name for each in found.rows.attributes]
    log_bf, se = np.transpose([(each.log_bf, each.se) for each in found.factors])
    log_bf[np.isinf(log_bf)] = np.nan  # against a fit that failed
    report.answer["predictors"] = {
        name: {"log_bf": each.log_bf, "se": each.se, "reliable": each.reliable}
        for name, each in zip(names, found.factors, strict=True)
    }
    report.section("Which predictors matter")
    report.model(
        found.models[0],
        "Measurements are standardised. A category has a weight for each level but its first.",
    )
    figure, axis = new_figure(height=1.1 + 0.32 * len(names))
    colours = [COLOURS["fit" if each > 0 else "rival"] for each in log_bf]
    bars = axis.barh(range(len(names)), log_bf, 0.6, color=colours)
    axis.bar_label(bars, fmt="{:z.1f}", padding=3)
    axis.axvspan(-1, 1, color=COLOURS["guide"], alpha=0.15, linewidth=0, zorder=0)
    axis.set_xscale("symlog", linthresh=3, linscale=1.5)
    axis.xaxis.set_major_formatter("{x:g}")
    axis.set_yticks(range(len(names)), map(axis_label, names))
    axis.set(xlabel="log Bayes factor for keeping it", ylim=(len(names) - 0.5, -0.5))
    axis.set_xlim(1.6 * np.nanmin([*log_bf, -2]), 1.6 * np.nanmax([*log_bf, 2]))
    report.figure(
        "predictors",
        figure,
        "The full model over the model without each predictor; the grey band is inconclusive. Two "
        "predictors that carry the same information can both score low, since each covers for the "
        "other.",
    )
    report.table(
        "predictors",
        pd.DataFrame({"predictor": names, "log Bayes factor": log_bf, "se": se}),
        "The same Bayes factors, with their errors.",
        {"log Bayes factor": "±se"},
    )
    steps = [
        {"predictors": ", ".join(kept) or "none", "log Z": fit.log_z, "se": fit.se}
        for kept, fit in found.path
    ]
    report.table(
        "elimination",
        pd.DataFrame(steps),
        "So they are dropped one at a time, the weakest first, for as long as the evidence rises. "
        "The search does not try every subset.",
        {"log Z": "±se"},
    )


def _weight_section(report: Report, found: Findings) -> None:
    labels = [label for each in found.rows.attributes for label in each.labels]
    estimates = {
        name: (draws.mean(axis=0), draws.std(axis=0))
        for name, draws in (("logistic", found.weights), ("naive Bayes", found.implied_weights))
    }
    if found.least_squares is not None:
        estimates["grouped least squares"] = found.least_squares
    report.answer["weights"] = {
        name: dict(zip(labels, mean, strict=True)) for name, (mean, _) in estimates.items()
    }
    report.section("Naive Bayes has the logistic form")
    report.model(found.models[1], "The attributes are numbered in order, and c is the class.")
    report.text(
        "If a measurement has the same variance in both classes, the squares of x cancel in the "
        "log of the ratio of its two Gaussians. What is left is a straight line:"
    )
    report.formula(
        r"\log \frac{P(1 \mid x)}{P(0 \mid x)} = w_0 + \sum_i w_i x_i, \qquad "
        r"w_i = \frac{\mu_{i1} - \mu_{i0}}{\sigma_i^2}"
    )
    report.text(
        "A level of a category adds its log ratio of shares in the same way. These weights match "
        "the fitted ones when the attributes are independent given the class. Where attributes are "
        "correlated, naive Bayes counts the same information twice."
    )
    figure, axis = new_figure(height=1.3 + 0.45 * len(labels))
    frame, formats = pd.DataFrame({"weight": labels}), {}
    for place, (name, (mean, sd)) in enumerate(estimates.items()):
        (colour, mark), heights = _LOOKS[place], np.arange(len(labels)) + 0.22 * (place - 1)
        axis.errorbar(mean, heights, xerr=sd, fmt=mark, color=COLOURS[colour], label=name)
        frame[name], frame[f"{name} sd"], formats[name] = mean, sd, f"±{name} sd"
    axis.axvline(0, color=COLOURS["guide"], linewidth=0.8)
    axis.set_yticks(range(len(labels)), map(axis_label, labels))
    axis.set(xlabel="weight (log odds)", ylim=(len(labels) - 0.5, -0.5))
    axis.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    grouped = (
        "There are too few rows in each cell of like rows for least squares on their log odds."
        if found.least_squares is None
        else "Least squares fits the observed log odds in cells of like rows. Coarse or thin cells "
        "pull its weights towards zero."
    )
    report.figure("weights", figure, f"Each weight, with one standard deviation. {grouped}")
    report.table("weights", frame, "The same weights.", formats)


def _prediction_section(report: Report, found: Findings) -> None:
    y = found.rows.y
    scores = {name: log_scores(log_odds, y) for name, log_odds in found.held_out.items()}
    best = max(scores, key=lambda name: scores[name].sum())
    table = {
        name: {
            "log_score": scores[name].sum(),
            "behind_best": (scores[best] - scores[name]).sum(),
            "se": np.sqrt(y.size) * (scores[best] - scores[name]).std(),
            "brier": np.mean((expit(log_odds) - y) ** 2),
            "accuracy": np.mean((log_odds > 0) == y),
            "auc": area_under_curve(log_odds, y),
        }
        for name, log_odds in found.held_out.items()
    }
    report.answer |= {"held_out": table, "best_held_out": best}
    rival = max(
        (name for name in scores if (name == "logistic") != (best == "logistic")),
        key=lambda name: scores[name].sum(),
    )
    lead, error = table[rival]["behind_best"], table[rival]["se"]
    kinds = ["logistic regression", "naive Bayes"][:: 1 if best == "logistic" else -1]
    report.headline += (
        f" On held-out rows, {' predicts better than '.join(kinds)}."
        if lead > _CLEAR * error
        else " Held-out rows do not clearly separate logistic regression from naive Bayes."
    )
    report.section("Which classifier predicts better")
    report.text(
        "The evidence of naive Bayes is the probability of the attributes and the class. That of "
        "logistic regression is of the class alone, so their ratio means nothing. Instead, each "
        f"predicts every row from a fit that left it out, in {FOLDS} folds and with every "
        f"predictor. The better kind leads by {with_error(lead, error)} in total log score."
    )
    titles = {
        "log_score": "log score",
        "behind_best": "behind the best",
        "brier": "Brier",
        "auc": "AUC",
    }
    frame = pd.DataFrame(table).T.rename_axis("classifier").reset_index().rename(columns=titles)
    report.table(
        "held-out",
        frame,
        "The log score sums the log probability given to the true class, and se is the error of "
        "the gap. Brier is the mean squared error. Always guessing the commoner class has an "
        f"accuracy of {max(y.mean(), 1 - y.mean()):.3f}.",
        dict.fromkeys(["log score", "behind the best", "se"], ".1f")
        | dict.fromkeys(["Brier", "accuracy", "AUC"], ".3f"),
    )
    figure, axes = new_figure(1, len(scores), height=3.1, sharey=True)
    for axis, (name, log_odds), (colour, mark) in zip(
        axes, found.held_out.items(), _LOOKS, strict=False
    ):
        groups = calibration(log_odds, y)
        axis.plot([0, 1], [0, 1], color=COLOURS["guide"], linewidth=0.8)
        axis.vlines(groups["predicted"], groups["low"], groups["high"], color=COLOURS[colour])
        axis.plot(groups["predicted"], groups["observed"], mark, color=COLOURS[colour])
        axis.set(title=name, xlabel="predicted probability")
    axes[0].set_ylabel("observed share")
    report.figure(
        "calibration",
        figure,
        "Held-out rows in groups of similar prediction, with one standard error. A calibrated "
        "classifier follows the diagonal, and an overconfident one lies flatter.",
    )
