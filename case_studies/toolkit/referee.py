"""Sections that answer a referee: does the conclusion turn on a prior, and does LOO agree?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from ...evidence import Evidence, Sensitivity, compare, leave_one_out
from .failures import FAILED, cause_of
from .plots import COLOURS, axis_label, new_figure
from .report import Report
from .wording import listed

_TITLE = "Does the conclusion turn on a prior?"


def add_sensitivity(
    report: Report,
    curves: Mapping[str, Sensitivity | None],
    prior: str,
    *,
    chosen: bool = False,
    winner_only: bool = False,
) -> None:
    """Show how Bayes factors change with one prior, and warn at the top if a conclusion does.

    Args:
        curves: From ``run.sensitivity``, named by what they compare: "degree 3 over degree 2".
        prior: What was multiplied, such as "--prior-width" or "the width of the prior on b".
        chosen: Whether the user set this prior, rather than leaving the default.
        winner_only: Whether the conclusion is only which model leads, however narrowly.
    """
    found = {label: curve for label, curve in curves.items() if curve is not None}
    if not found:
        return
    if not report.sections or report.sections[-1][0] != _TITLE:
        report.section(_TITLE)
    sentences, frames = [], []
    alike: dict[str, list[str]] = {}
    for label, curve in found.items():
        judged = _by_winner(curve) if winner_only else curve
        verdict = _verdict(judged, prior, winner_only)
        alike.setdefault(verdict, []).append(label)
        if judged.fragile:
            kind, remedy = "a default prior", "Set it from what was known before these data"
            if chosen:
                kind, remedy = "a prior", "Justify that width"
            report.warn(
                f"The conclusion turns on {kind}. "
                f"For {label}, {verdict} {remedy}, and quote the curve."
            )
        if len(curve.known) < len(curve.table):
            report.warn(f"For {label}, part of the curve against {prior} could not be computed.")
        if not curve.reliable:
            sentences.append(f"The curve for {label} is not reliable. {curve.problems[0]}")
        summary = {"comparison": label, "variable": curve.variable, "holds": judged.holds}
        summary |= {"fragile": judged.fragile, "reliable": curve.reliable}
        table = curve.table.reset_index()
        summary |= {name: table[name].to_numpy() for name in ("factor", "log_bf", "se")}
        report.answer.setdefault("sensitivity", []).append(summary)
        frames.append(table.assign(comparison=label).loc[:, ["comparison", *table.columns]])
    report.answer["fragile"] = any(each["fragile"] for each in report.answer["sensitivity"])
    name = f"sensitivity-{next(iter(found.values())).variable}"
    verdicts = [f"For {listed(labels)}, {verdict}" for verdict, labels in alike.items()]
    report.text(" ".join(verdicts + sentences))
    report.figure(
        name,
        _curves_figure(found, prior),
        "Each log Bayes factor with its standard error. The dotted line is the prior that the "
        "answer uses, and a grey band is inconclusive. Filled points were fitted, and hollow ones "
        "reweighted from those fits.",
    )
    report.export(name, pd.concat(frames), {"factor": ".3g", "log_bf": "±se"})


def _by_winner(curve: Sensitivity) -> Sensitivity:
    """The same curve with every lead made decisive, so that only a change of leader counts."""
    log_bf: Any = curve.table["log_bf"]
    table = curve.table.assign(log_bf=np.copysign(np.inf, log_bf).where(log_bf.notna()), se=0.0)
    return Sensitivity(curve.variable, table, curve.checks, curve.n_fits)


def _verdict(curve: Sensitivity, prior: str, winner_only: bool) -> str:
    (low, high), tried = curve.holds, curve.known
    claim = "the same model leads" if winner_only else "the verdict is the same"
    ends = [f"below {low:.2g}"] * int(low > tried[0]) + [f"above {high:.2g}"] * int(
        high < tried[-1]
    )
    whole = "tried" if len(tried) == len(curve.table) else "that could be computed"
    rest = f"and changes {' and '.join(ends)}" if ends else f"which is the whole range {whole}"
    return f"{claim} from {low:.2g} to {high:.2g} times {prior}, {rest}."


def _curves_figure(curves: Mapping[str, Sensitivity], prior: str) -> Figure:
    figure, axis = new_figure(height=3.0)
    for label, curve in curves.items():
        x, fitted = curve.table.index.to_numpy(), curve.table["refitted"].to_numpy()
        y, errors = (
            np.where(np.isfinite(curve.table[name]), curve.table[name], np.nan)
            for name in ("log_bf", "se")
        )
        name = axis_label(label) + ("" if curve.reliable else " (not reliable)")
        line, *_ = axis.errorbar(x, y, errors, fmt="o-", mfc="white", elinewidth=0.8, label=name)
        axis.plot(x[fitted], y[fitted], "o", color=line.get_color(), zorder=3)
    low, high = axis.get_ylim()
    if low < 10 and high > -10:
        axis.axhspan(-1, 1, color=COLOURS["guide"], alpha=0.15, linewidth=0)
    if low < 10 and high > 60:  # one overwhelming curve must not flatten a close one
        axis.set_yscale("symlog", linthresh=10, linscale=2)
        axis.set_ylim(min(-1.5, 1.2 * axis.dataLim.y0), 2 * high)
        axis.set_yticks([2, 5], ["2", "5"], minor=True)
    axis.axvline(1, color=COLOURS["guide"], linestyle=":")
    axis.set(xscale="log", xlabel=axis_label(f"factor on {prior}"), ylabel="log Bayes factor")
    axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.xaxis.set_minor_locator(NullLocator())
    for each in (axis.xaxis, axis.yaxis):
        each.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def add_cross_validation(report: Report, fits: Mapping[str, Evidence]) -> None:
    """Leave-one-out scores beside the evidence, or the reason why there are none."""
    fits = {name: fit for name, fit in fits.items() if fit.method != FAILED}
    report.section("Cross-validation")
    try:
        comparison = compare(fits)
        result = leave_one_out(comparison)
    except Exception as error:
        report.warn(f"The cross-validation failed, and is left out. {cause_of(error)}")
        return
    table = result.table
    doubts = [problem for problem in result.problems if problem not in comparison.problems]
    if np.isnan(table["elpd_loo"].to_numpy()).all():
        report.text(f"These models have no leave-one-out (LOO) scores. {doubts[0]}")
        return
    report.answer["loo"] = table.drop(columns="log_z").to_dict("index")
    by_loo, by_evidence = table["elpd_loo"].idxmax(), table["log_z"].idxmax()
    ranking = f"Leave-one-out cross-validation (LOO) and the evidence both rank {by_loo!r} first."
    if str(by_loo) != str(by_evidence):
        gap, error = table.loc[by_evidence, ["difference", "se"]]
        ranking = (
            f"The evidence ranks {by_evidence!r} first. Leave-one-out cross-validation (LOO) puts "
            f"{by_loo!r} ahead of it by {-gap:.2g}, with a standard error of {error:.2g}."
        )
    report.text(" ".join([ranking, *result.notes, *doubts]))
    frame = pd.DataFrame(
        {
            "model": list(fits),
            "log Z, less the best": table["log_z"] - table["log_z"].max(),
            "LOO score": table["elpd_loo"],
            "LOO, less the best": table["difference"],
            "its standard error": table["se"],
            "Pareto shape": table["pareto_shape"],
        }
    )
    report.table(
        "cross-validation",
        frame,
        "The LOO score is the expected log predictive density. Above a Pareto shape of 0.7, its "
        "approximation is not to be trusted.",
        dict.fromkeys(frame.columns[1:], "z.2f"),
    )
