"""The report of the spectral-lines study."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from ...data import Series
from ..toolkit import (
    COLOURS,
    Report,
    Run,
    add_cross_validation,
    add_sensitivity,
    as_probability,
    check_curve,
    evaluate_terms,
    fit_figure,
    listed,
    new_figure,
    plural,
    posterior_draws,
)
from .search import CLOSE
from .sensitivity import amplitude_sensitivity
from .summary import QUANTITIES, WindowResult


def line_report(
    series: Series, windows: list[WindowResult], run: Run, se: float, *, poisson: bool, chosen: bool
) -> Report:
    """``se`` is the error aimed for in a fit. ``chosen``: whether the user set the tallest line."""
    lines = pd.concat([window.lines for window in windows], ignore_index=True)
    counts = reduce(np.convolve, [window.search.count_probabilities() for window in windows])
    count, several = len(lines), len(windows) > 1
    answer = {
        "count": count,
        "probability": counts[count],
        "count_probabilities": counts,
        "width_measure": "full width at half maximum",
        "flags": lines["flag"].tolist(),
        "windows": [_window_answer(window) for window in windows],
    }
    for name in QUANTITIES:
        answer |= {f"{name}s": lines[name].tolist(), f"{name}_sds": lines[f"{name} sd"].tolist()}
    report = Report(_headline(lines, counts, windows), answer)
    _warn(report, lines, windows)
    _fit_section(report, series, windows, run, poisson)
    if count:
        lines.insert(0, "line", np.arange(1, count + 1))
        fitted = [name for name in QUANTITIES if any(lines[f"{name} sd"])]
        unused = [name for name in ("width sd", "flag") if not any(lines[name])]
        report.table(
            "lines",
            lines.drop(columns=unused),
            "Posterior medians and standard deviations, given the winning model. A width is the "
            "full width at half maximum, and an amplitude is the height above the background.",
            {name: f"±{name} sd" for name in fitted},
        )
    (_windows_section if several else _ladder_section)(report, windows)
    curves = {}
    for window in windows:
        best = window.search.winner.count
        for rival in (x for x in window.search.ladder() if abs(x.count - best) == 1):
            curve = amplitude_sensitivity(window.fit, window.fits[rival], run, 3 * se)
            if curve is None or not several or min(curve.table["log_bf"]) < CLOSE:
                label = f"{plural(best, 'line')} over {rival.count}"
                curves[f"{label} ({window.span})" if several else label] = curve
    prior = "the largest amplitude allowed (--max-amplitude)"
    add_sensitivity(report, curves, prior, chosen=chosen, winner_only=True)
    if not curves and several:
        report.text(f"No window's count comes near changing with {prior}.")
    if not several:
        rungs = list(windows[0].comparison.fits.items())
        add_cross_validation(report, dict(rungs[max(count - 1, 0) :]))

    report.section("The model")
    shown = max(windows, key=lambda window: window.search.winner.count)
    report.text(
        "These are read from the model that ran. The default priors scale with the data, so a "
        "change of units leaves the answer alone."
    )
    report.model(
        shown.model,
        (f"The window from {shown.span}. " if several else "")
        + "A line shape has unit height and unit full width at half maximum. Bernstein is the "
        "polynomial with these control levels.",
    )
    return report


def _window_answer(window: WindowResult) -> dict[str, Any]:
    winner = window.search.winner
    return {
        "range": [window.series.x[0], window.series.x[-1]],
        "count": winner.count,
        "probability": window.search.count_probabilities()[winner.count],
        "shape": winner.shape if winner.count else None,
        "background": winner.background,
        "turned_down": window.search.turned_down(),
    }


def _headline(lines: pd.DataFrame, counts: np.ndarray, windows: list[WindowResult]) -> str:
    count = len(lines)
    places = [
        f"{position:z.{max(0, -int(np.floor(np.log10(sd))))}f}"
        for position, sd in zip(lines["position"], lines["position sd"], strict=True)
    ]
    sentence = f"The data support {plural(count, 'line') if count else 'no lines'}"
    if len(windows) > 1:
        sentence += f" in {len(windows)} windows"
    elif count:
        sentence += f", at {listed(places)}"
    sentence += f" (probability {as_probability(counts[count])})."
    runner_up = max((m for m in range(counts.size) if m != count), key=counts.item, default=None)
    if runner_up is not None and counts[runner_up] > 0.05:
        odds = as_probability(counts[runner_up])
        sentence += f" The probability of {plural(runner_up, 'line')} is {odds}."
    return sentence


def _warn(report: Report, lines: pd.DataFrame, windows: list[WindowResult]) -> None:
    for window in windows:
        if -np.inf in window.search.log_z.values() and not window.search.turned_down():
            report.warn(f"From {window.span}, a failed fit ended the search for more lines.")
        elif not window.search.turned_down():
            report.warn(
                f"From {window.span}, the evidence had not clearly turned down at the limit of "
                f"{plural(window.search.max_count, 'line')}, so there may be more and the "
                "probability is overstated. Raise --max-lines, or check the line shape."
            )
    for flag in dict.fromkeys(filter(None, lines["flag"])):
        places = [f"{position:.8g}" for position in lines.loc[lines["flag"] == flag, "position"]]
        report.warn(
            f"Doubtful {'line' if len(places) == 1 else 'lines'} at {', '.join(places)}: {flag}. "
            "Such a line may stand in for the background, the line shape or a bad point."
        )


def _ladder_section(report: Report, windows: list[WindowResult]) -> None:
    (window,) = windows
    search, ladder, best = window.search, window.ladder, window.search.winner.count
    report.section("Why this many lines")
    explanation = (
        "The evidence Z is the likelihood of the best fit times an Occam factor, which is the "
        "share of the prior that fits about as well. A further line can only improve the best "
        "fit, but it spreads the prior more thinly."
    )
    for count in (best, best + 1):
        if count in ladder.index and count - 1 in ladder.index:
            step = ladder.loc[count] - ladder.loc[count - 1]
            if np.isfinite(step["log_l_max"]):
                explanation += (
                    f" Line {count} changes the log of the best fit by {step['log_l_max']:+z.1f} "
                    f"and that of the Occam factor by {step['log_occam']:+z.1f}."
                )
    report.text(explanation)
    figure, (left, right) = new_figure(1, 2, height=3.6)
    _plot_ladder(left, window)
    left.set(title="The evidence peaks", xlabel="number of lines", ylabel="log Z, less the best")
    _plot_split(right, window)
    report.figure(
        "evidence",
        figure,
        "Left: the evidence with its standard error (often smaller than the marker), and the "
        "probability of each count. The scale is logarithmic below \u221210. Right: what each line "
        "gains and costs. The evidence rises for as long as the gain is the larger.",
    )
    titles = {"log_l_max": "log best fit", "log_occam": "log Occam factor"}
    titles |= {"aic": "AIC", "bic": "BIC"}
    report.table(
        "counts",
        {"lines": ladder.index, "P(lines | data)": search.count_probabilities()[ladder.index]}
        | {"log Z": ladder["log_z"], "se": ladder["se"]}
        | {title: ladder[name] for name, title in titles.items()},
        "Each count has the same prior probability. P is summed over the shapes and backgrounds "
        "that were fitted; the other columns are for the winning shape and background. "
        + " ".join(window.comparison.notes),
        dict.fromkeys(titles.values(), ".1f") | {"log Z": "±se", "P(lines | data)": ".3f"},
    )
    if len(search.shapes) * len(search.backgrounds) > 1:
        ranked = sorted(search.probabilities().items(), key=lambda item: -item[1])[:8]
        rivals = [
            (c.count, c.shape if c.count else "", c.background, search.log_z[c], probability)
            for c, probability in ranked
        ]
        report.table(
            "shapes-and-backgrounds",
            pd.DataFrame(rivals, columns=["lines", "shape", "background", "log Z", "probability"]),
            "The leading models. The search climbs towards the best combination, and counts "
            "those that it never reached as having no probability.",
            {"log Z": ".2f", "probability": ".3f"},
        )


def _windows_section(report: Report, windows: list[WindowResult]) -> None:
    report.section("Window by window")
    report.text(
        "The spectrum was cut at gaps between its visible peaks. Each window has its own "
        "background, noise level and priors, and the probability of the total count comes from "
        "treating the windows as independent."
    )
    rows = [
        {"window": window.span}
        | {key: value for key, value in _window_answer(window).items() if key != "range"}
        for window in windows
    ]
    frame = pd.DataFrame(rows).rename(columns={"count": "lines", "turned_down": "turned down"})
    report.table("windows", frame, "The winning model of each window.", {"probability": ".3f"})
    grid_rows = -(-len(windows) // 3)
    figure, axes = new_figure(grid_rows, 3, height=0.4 + 2.1 * grid_rows, squeeze=False)
    for axis, window in zip(axes.flat, windows, strict=False):
        _plot_ladder(axis, window)
        axis.set_title(window.span)
    for axis in axes.flat[len(windows) :]:
        axis.remove()
    figure.supxlabel("number of lines", fontsize="medium")
    figure.supylabel("log Z, less the best", fontsize="medium")
    report.figure("evidence", figure, "The evidence in each window, with its standard error.")


def _fit_section(
    report: Report, series: Series, windows: list[WindowResult], run: Run, poisson: bool
) -> None:
    """Check each window's winner against its data, and show them all in one figure."""
    checks, curves, backgrounds, noises = {}, [], [], []
    for window in windows:
        x, y = window.series.x, window.series.y
        draws = posterior_draws(window.fit.idata, min(1000, 2_000_000 // x.size))
        names = ["expected", "background"] + ["noise"] * (not poisson)
        expected, background, *noise = evaluate_terms(window.model, names, draws).values()
        sd = noise[0].reshape(len(expected), -1) if noise else None
        subject = f"the data from {window.span}" if windows[1:] else "the data"
        rng = run.rng(f"goodness of fit from {x[0]}")
        checks[subject] = check_curve(window.fit, y, expected, sd, rng)
        curves.append(expected)
        backgrounds.append(np.median(background, axis=0))
        noises.append(np.median(np.sqrt(expected) if sd is None else sd, axis=0) + 0 * x)
    report.checks = checks
    figure, axis = fit_figure(
        series,
        np.hstack([curve[: min(map(len, curves))] for curve in curves]),
        np.concatenate([check.residuals for check in checks.values()]),
        label=plural(report.answer["count"], "line"),
        error_bars=np.concatenate(noises),
        curves={"background": np.concatenate(backgrounds)},
    )
    shade = {"facecolor": (COLOURS["part"], 0.16), "edgecolor": (COLOURS["part"], 0.7)}
    for window, background in zip(windows, backgrounds, strict=True):
        for line in window.components:
            axis.fill_between(window.series.x, background, background + line, lw=0.6, **shade)
    for window in windows[1:]:
        axis.axvline(window.series.x[0], color=COLOURS["guide"], linestyle=":", linewidth=0.8)
    report.section("The data and the fit")
    report.figure(
        "fit",
        figure,
        "The winning model, with its separate lines shaded green. The grey band under it is two "
        "standard deviations of the noise, and should hold 19 residuals in 20."
        + (" Dotted lines divide the windows." if windows[1:] else ""),
    )


def _plot_ladder(axis: Any, window: WindowResult) -> None:
    ladder = window.ladder
    relative = ladder["log_z"] - ladder["log_z"].max()
    axis.errorbar(ladder.index, relative, ladder["se"], fmt="o-", capsize=3, color=COLOURS["fit"])
    for count, probability in enumerate(window.search.count_probabilities()):
        if probability >= 0.001 and count in ladder.index:
            label = as_probability(probability).replace("above ", ">")
            offset = {"xytext": (4, 6), "textcoords": "offset points", "fontsize": "small"}
            axis.annotate(label, (count, relative[count]), **offset)
    axis.set_yscale("symlog", linthresh=10, linscale=1.5)
    axis.yaxis.set_major_formatter(ScalarFormatter())
    axis.set_ylim(min(1.5 * relative.min(), -10), 2.5)
    axis.set_xlim(-0.4, ladder.index[-1] + 0.7)
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))


def _plot_split(axis: Any, window: WindowResult) -> None:
    step = window.ladder.diff().iloc[1:]
    gain, cost = step["log_l_max"], -step["log_occam"]
    axis.plot(step.index, gain, "s-", color=COLOURS["part"], label="gain in best fit")
    axis.plot(step.index, cost, "^-", color=COLOURS["rival"], label="Occam penalty")
    axis.set_yscale("symlog", linthresh=1, linscale=0.3)
    axis.yaxis.set_major_formatter(ScalarFormatter())
    axis.set(title="Why it turns", xlabel="line added", ylabel="change in the log")
    axis.set_xlim(0.5, window.ladder.index[-1] + 0.5)
    axis.set_ylim(bottom=min(0, *(1.2 * gain), *(1.2 * cost)))
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axis.legend()
