"""The report of the classifier study."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm

from ...evidence import BayesFactor, Evidence
from ...evidence.referee.class_scores import FOLDS
from ..toolkit import (
    COLOURS,
    FitCheck,
    Report,
    add_class_scores,
    as_odds,
    axis_label,
    legend_above,
    new_figure,
    with_error,
)

_CLEAR = 2.0  # standard errors

type Estimate = tuple[np.ndarray, np.ndarray]
"""Each weight, and its standard deviation."""


def predictor_report(
    outcome: str,
    model: pm.Model,
    factors: Mapping[str, BayesFactor],
    path: Mapping[tuple[str, ...], Evidence],
    check: FitCheck,
) -> Report:
    """``factors`` are for keeping each predictor, and ``path`` is the elimination's subsets."""
    names, chosen = [*factors], [*path][-1]
    last, factor = names[-1], factors[names[-1]]
    odds = f"on including {last} are unknown"
    if np.isfinite(factor.log_bf):
        odds = (
            f"are {as_odds(factor.log_bf)} {'for' if factor.log_bf > 0 else 'against'} including "
            f"{last} (log Bayes factor {with_error(factor.log_bf, factor.se)})"
        )
    report = Report(
        f"For predicting {outcome}, the evidence keeps {', '.join(chosen) or 'no predictor'}. "
        f"Given all the others, the odds {odds}.",
        {"log_bf": factor.log_bf, "se": factor.se, "predictor": last, "chosen": [*chosen]},
        {"the share of each class": check},
    )
    report.answer["predictors"] = {
        name: {"log_bf": x.log_bf, "se": x.se, "reliable": x.reliable}
        for name, x in factors.items()
    }
    if not check.fits:
        report.warn(
            "The log odds are not a straight line in the predictors. Add a column with the square "
            "or the logarithm of a measurement, or with the product of two."
        )
    report.section("Which predictors matter")
    report.model(
        model,
        "Measurements are standardised. A category has a weight for each level but its first.",
    )
    _add_factors(report, factors)
    report.table(
        "elimination",
        [
            {"predictors": ", ".join(kept) or "none", "log Z": fit.log_z, "se": fit.se}
            for kept, fit in path.items()
        ],
        "So they are dropped one at a time, the weakest first, for as long as the evidence rises. "
        "The search does not try every subset.",
        {"log Z": "±se"},
    )
    return report


def _add_factors(report: Report, factors: Mapping[str, BayesFactor]) -> None:
    names, (log_bf, se) = [*factors], np.transpose([(x.log_bf, x.se) for x in factors.values()])
    log_bf[np.isinf(log_bf)] = np.nan  # against a fit that failed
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
        {"predictor": names, "log Bayes factor": log_bf, "se": se},
        "The same Bayes factors, with their errors.",
        {"log Bayes factor": "±se"},
    )


def add_weights(
    report: Report, labels: list[str], estimates: Mapping[str, Estimate | None], model: pm.Model
) -> None:
    """``estimates`` are by method, and None where it had too few rows. ``model`` is naive Bayes."""
    found = {name: each for name, each in estimates.items() if each is not None}
    report.answer["weights"] = {
        name: dict(zip(labels, mean, strict=True)) for name, (mean, _) in found.items()
    }
    report.section("Naive Bayes has the logistic form")
    report.model(model, "The attributes are numbered in order, and c is the class.")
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
    table: dict[str, Any] = {"weight": labels}
    for place, (name, (mean, sd)) in enumerate(found.items()):
        heights = np.arange(len(labels)) + 0.66 * ((place + 0.5) / len(found) - 0.5)
        axis.errorbar(mean, heights, xerr=sd, fmt="os^Dv"[place % 5], label=name)
        table |= {name: mean, f"{name} sd": sd}
    axis.axvline(0, color=COLOURS["guide"], linewidth=0.8)
    axis.set_yticks(range(len(labels)), map(axis_label, labels))
    axis.set(xlabel="weight (log odds)", ylim=(len(labels) - 0.5, -0.5))
    legend_above(axis)
    grouped = (
        "There are too few rows in each cell of like rows for least squares on their log odds."
        if len(found) < len(estimates)
        else "Least squares fits the observed log odds in cells of like rows. Coarse or thin cells "
        "pull its weights towards zero."
    )
    report.figure("weights", figure, f"Each weight, with one standard deviation. {grouped}")
    report.table("weights", table, "The same weights.", {name: f"±{name} sd" for name in found})


def add_predictions(report: Report, held_out: Mapping[str, np.ndarray], y: np.ndarray) -> None:
    """``held_out`` has each classifier's log odds. Those of one kind share a name up to a comma."""
    report.section("Which classifier predicts better")
    report.text(
        "The evidence of naive Bayes is the probability of the attributes and the class. That of "
        "logistic regression is of the class alone, so their ratio means nothing. Instead, each "
        f"predicts every row from a fit that left it out, in {FOLDS} folds, with every predictor."
    )
    scores = add_class_scores(report, held_out, y).sort_values("behind_best")
    kinds = scores.groupby(lambda name: name.partition(",")[0], sort=False).first()
    if len(kinds) > 1:
        best, rival = ({"logistic": "logistic regression"}.get(x, x) for x in kinds.index[:2])
        lead, error = kinds.iloc[1][["behind_best", "se"]]
        report.text(f"In total log score, {best} leads {rival} by {with_error(lead, error)}.")
        report.headline += (
            f" On held-out rows, {best} predicts better than {rival}."
            if lead > _CLEAR * error
            else f" Held-out rows do not clearly separate {best} from {rival}."
        )
