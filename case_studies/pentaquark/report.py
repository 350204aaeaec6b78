"""The report of the pentaquark study."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from scipy import special

from ...data import Series
from ...evidence import BayesFactor, Evidence, Sensitivity
from ...inference import Optimum
from ...models.pentaquark import PeakPrior
from ..toolkit import (
    COLOURS,
    FitCheck,
    Report,
    Run,
    add_cross_validation,
    add_sensitivity,
    as_odds,
    as_probability,
    axis_label,
    check_curve,
    evaluate_terms,
    fit_figure,
    new_figure,
    plural,
    posterior_draws,
    preference,
    strength_of,
    with_error,
)

_NAMES = ("a peak", "no peak")


@dataclass
class PeakResult:
    """All that is known about one spectrum. The models are named "peak" and "no peak"."""

    label: str
    series: Series
    prior: PeakPrior
    models: dict[str, pm.Model]
    fits: dict[str, Evidence]
    maxima: dict[str, Optimum]
    claim: dict[str, float] | None
    """The very peak that an earlier run found."""
    claim_factor: BayesFactor | None = None
    factors: dict[str, BayesFactor] = field(default_factory=dict)
    """Peak over no peak, by method."""
    by_search: dict[float, BayesFactor] = field(default_factory=dict)
    """The same by the length of the range of masses allowed, from the shortest."""
    sensitivity: Sensitivity | None = None
    """To the scale of the prior on the height."""

    @property
    def factor(self) -> BayesFactor:
        return self.factors["SMC"]

    @property
    def verdict(self) -> int:
        return preference(self.factor.log_bf, self.factor.se)

    @property
    def log_likelihood_ratio(self) -> float:
        return max(self.maxima["peak"].log_likelihood - self.maxima["no peak"].log_likelihood, 0.0)

    @property
    def local_sigma(self) -> float:
        return math.sqrt(2 * self.log_likelihood_ratio)

    @property
    def best_mass(self) -> float:
        return float(self.maxima["peak"].estimate["mass"])

    @cached_property
    def draws(self) -> pd.DataFrame:
        draws = posterior_draws(self.fits["peak"].idata)
        return pd.DataFrame({name: draws[name] for name in ("mass", "width", "height")})

    @cached_property
    def main_bump(self) -> pd.DataFrame:
        """The draws round the most probable mass. A mean over separate bumps would lie on none."""
        mass, reach = np.sort(self.draws["mass"]), self.prior.width[1]
        nearby = np.searchsorted(mass, mass + reach / 2) - np.searchsorted(mass, mass - reach / 2)
        return self.draws.loc[(self.draws["mass"] - mass[nearby.argmax()]).abs() <= 2 * reach]


def peak_report(results: list[PeakResult], run: Run, *, chosen: bool) -> Report:
    """The answer is that of the first result; a second is a larger run that tests it.

    ``chosen`` says whether the user set the prior on the height.
    """
    first, report = results[0], Report(" ".join(map(_headline, results)), {})
    for result in results:
        _warn(report, result)
        check = _fit_section(report, result, run)
        _factors_tables(report, result)
        report.checks = {**report.checks, f"the {result.label or 'data'}": check}
        answer = _answer(result) | {"deviance": check.deviance}
        report.answer |= answer if result is first else {result.label.replace(" ", "_"): answer}
    _weaker_claim_section(report, first)
    add_sensitivity(
        report,
        {f"a peak over none{f' in the {first.label}' * bool(first.label)}": first.sensitivity},
        "the scale of the prior on the height (--height-scale)",
        chosen=chosen,
    )
    add_cross_validation(report, first.fits)
    report.section("The model")
    report.model(
        first.models["peak"],
        "Read from the model that ran. The rival is the same with a height of zero. Bernstein is "
        "the polynomial with these control levels.",
    )
    return report


def _answer(result: PeakResult) -> dict[str, Any]:
    bump = result.main_bump.to_dict("list")
    answer: dict[str, Any] = {"log_bf": result.factor.log_bf, "se": result.factor.se}
    for name in ("mass", "width", "height"):
        answer |= {name: np.mean(bump[name]), f"{name}_sd": np.std(bump[name])}
    if result.claim_factor is not None:
        answer |= {"claim_log_bf": result.claim_factor.log_bf, "claim_se": result.claim_factor.se}
    return answer | {
        "mass_probability": len(result.main_bump) / len(result.draws),
        "local_sigma": result.local_sigma,
        "local_mass": result.best_mass,
        "methods": {
            name: {"log_bf": each.log_bf, "se": each.se, "reliable": each.reliable}
            for name, each in result.factors.items()
        },
    }


def _headline(result: PeakResult) -> str:
    log_bf, answer = result.factor.log_bf, _answer(result)
    if (claim := result.claim_factor) is not None:
        return (
            f"In the {result.label}, the odds {'on' if claim.log_bf > 0 else 'against'} that same "
            f"peak are {as_odds(claim.log_bf)}, and the log Bayes factor for any peak at all is "
            f"{with_error(log_bf, result.factor.se)}."
        )
    subject = f"In the {result.label}, the data" if result.label else "The data"
    peak = f"a peak at {with_error(answer['mass'], answer['mass_sd'])}"
    odds = f"{as_odds(log_bf)}, which is {strength_of(log_bf, result.factor.se)} evidence"
    finding = f"favour {peak if result.verdict > 0 else 'no peak'} by {odds}"
    finding = finding if result.verdict else f"cannot decide between {peak} and none"
    return (
        f"{subject} {finding} (log Bayes factor {with_error(log_bf, result.factor.se)}). The "
        f"largest bump has a local significance of {result.local_sigma:.1f} sigma."
    )


def _warn(report: Report, result: PeakResult) -> None:
    def warn(sentence: str) -> None:
        report.warn(f"{result.label.capitalize()}: {sentence}" if result.label else sentence)

    trusted = {name: each for name, each in result.factors.items() if each.reliable}
    for (one, a), (other, b) in combinations(trusted.items(), 2):
        if abs(a.log_bf - b.log_bf) > 4 * math.hypot(a.se, b.se) + 0.1:
            warn(
                f"{one} and {other} disagree on the log Bayes factor ({a.log_bf:.2f} and "
                f"{b.log_bf:.2f}). Run again with another --seed before quoting either."
            )
    for problem in dict.fromkeys(x for top in result.maxima.values() for x in top.problems):
        warn(f"The local significance rests on a doubtful best fit. {problem}")
    steps = np.diff(result.series.x) / np.diff(result.series.x).min()
    if np.abs(steps - steps.round()).max() > 0.1 or np.mean(steps > 1.5) > 0.2:
        warn(
            "The bins are unevenly spaced, and are treated as equally wide. If their widths "
            "differ, divide the counts by the widths and give error bars."
        )
    if result.verdict <= 0:
        return
    (low, high), bump = result.prior.width, _answer(result)
    if np.mean(result.main_bump["width"] > high - 0.02 * (high - low)) > 0.15:
        warn(
            "The peak is as broad as its prior allows, so it may be a flaw in the background. "
            "Try another --background, or a wider --width-range."
        )
    if min(bump["mass"] - result.series.x[0], result.series.x[-1] - bump["mass"]) < bump["width"]:
        warn("The peak is at the edge of the data, where it may be a flaw in the background.")


def _fit_section(report: Report, result: PeakResult, run: Run) -> FitCheck:
    """Show the model with the higher evidence, and return the check of its fit."""
    series, winner = result.series, "peak" if result.factor.log_bf > 0 else "no peak"
    draws = posterior_draws(result.fits[winner].idata, min(1000, 2_000_000 // series.x.size))
    terms = evaluate_terms(result.models[winner], ["expected", "background"], draws)
    rng = run.rng(f"{result.label}: " * bool(result.label) + "goodness of fit")
    check = check_curve(result.fits[winner], series.y, terms["expected"], series.sigma, rng)
    other, curve = "its background", np.median(terms["background"], axis=0)
    if winner == "no peak":
        other, best = "best fit with a peak", dict(result.maxima["peak"].estimate)
        if result.claim is not None:
            other, best = "the peak claimed earlier", best | result.maxima["no peak"].estimate
        draw = {name: [value] for name, value in (best | (result.claim or {})).items()}
        curve = evaluate_terms(result.models["peak"], ["expected"], draw)["expected"][0]
    figure, axis = fit_figure(
        series,
        terms["expected"],
        check.residuals,
        label="with a peak" if winner == "peak" else winner,
        error_bars=np.sqrt(series.y) if series.sigma is None else series.sigma,
        curves={other: curve},
    )
    if series.sigma is None and series.y.max() > 100 * max(np.median(series.y), 1):
        axis.set_yscale("symlog", linthresh=1, linscale=0.4)  # logarithmic, but shows empty bins
        axis.set_ylim(-0.2, 2 * series.y.max())
    report.section(f"The {result.label}" if result.label else "The data and the fit")
    report.figure(
        f"fit-{result.label}",
        figure,
        "The model with the higher evidence, and the residuals from it. The grey band is two "
        "standard deviations of the noise.",
    )
    return check


def _factors_tables(report: Report, result: PeakResult) -> None:
    rows = [
        (name, each.log_bf, each.se, replace(each, names=_NAMES).strength, each.reliable)
        for name, each in result.factors.items()
    ]
    report.table(
        f"bayes-factors-{result.label}",
        pd.DataFrame(rows, columns=["method", "log Bayes factor", "se", "strength", "reliable"]),
        f"Peak over no peak, by {plural(len(rows), 'method')}; the answer quotes SMC. Beside "
        f"these, the largest bump, at {result.best_mass:.5g}, has a local significance of "
        f"{result.local_sigma:.2f} sigma. The diagnostics say why any fit is unreliable.",
        {"log Bayes factor": "±se"},
    )
    if (ratio := result.factors.get("Savage-Dickey")) and ratio.problems:
        report.text(f"The Savage-Dickey ratio is not reliable. {' '.join(ratio.problems)}")
    if result.claim is None and result.verdict >= 0:
        answer = _answer(result)
        units = {
            "mass": "",
            "width": "the Gaussian's standard deviation",
            "height": "in units of the background's noise",
        }
        report.table(
            f"peak-{result.label}",
            [
                {"quantity": x, "value": answer[x], "sd": answer[f"{x}_sd"], "meaning": unit}
                for x, unit in units.items()
            ],
            "Posterior means and standard deviations for the main bump. If there is a peak, the "
            f"probability that it is this bump is {as_probability(answer['mass_probability'])}.",
            {"value": "±sd"},
        )


def _weaker_claim_section(report: Report, result: PeakResult) -> None:
    located = next(iter(result.by_search.values()))
    ratio, log_bf = result.log_likelihood_ratio, result.factor.log_bf
    naive_log_odds = special.log_ndtr(result.local_sigma) - special.log_ndtr(-result.local_sigma)
    report.section("Why the Bayes factor is the weaker claim")
    report.text(
        f"A local significance of {result.local_sigma:.1f} sigma sounds like odds of "
        f"{as_odds(naive_log_odds)}. But it is a tail probability for the one mass, width and "
        f"height that fit best, which improve the log likelihood by {ratio:.1f}. The Bayes "
        "factor averages over everything that the theory allowed beforehand. Not knowing the "
        f"height and width changes the log by {located.log_bf - ratio:+.1f}, and not knowing the "
        f"mass by a further {log_bf - located.log_bf:+.1f}, which leaves {log_bf:.1f}."
    )
    report.figure(
        "evidence",
        _search_figure(result),
        "Each point is a separate fit, with its standard error; a hollow one is unreliable. The "
        "narrower ranges are centred on the bump after the fact, so they overstate the evidence "
        "unless a theory named that mass first.",
    )
    rows = [(size, each.log_bf, each.se, each.reliable) for size, each in result.by_search.items()]
    report.export(
        "mass-ranges",
        pd.DataFrame(rows, columns=["length of the range", "log Bayes factor", "se", "reliable"]),
        {"length of the range": ".4g", "log Bayes factor": "±se"},
    )
    figure, axis = new_figure(height=2.3)
    low, high = result.prior.mass
    axis.hist(result.draws["mass"], 160, range=(low, high), density=True, label="posterior")
    axis.axhline(1 / (high - low), color=COLOURS["rival"], linestyle="--", label="prior")
    axis.set(xlabel=axis_label(result.series.x_label), ylabel="probability density")
    axis.legend()
    report.figure("mass", figure, "Where the peak lies, supposing that there is one.")


def _search_figure(result: PeakResult) -> Figure:
    curve, ratio = result.by_search, result.log_likelihood_ratio
    figure, axis = new_figure(height=3.0)
    axis.axhline(ratio, color=COLOURS["rival"], ls="--", label="best fit alone")
    axis.plot(list(curve), [each.log_bf for each in curve.values()], color=COLOURS["fit"])
    for size, each in curve.items():
        marks = {"color": COLOURS["fit"], "mfc": COLOURS["fit"] if each.reliable else "white"}
        axis.errorbar(size, each.log_bf, each.se, fmt="o", capsize=3, **marks)
    ring = {"markersize": 12, "mfc": "none", "color": COLOURS["accent"], "mew": 1.5}
    axis.plot(max(curve), result.factor.log_bf, "o", label="the prior used", **ring)
    if min(each.log_bf for each in curve.values()) < 5:
        axis.axhline(0, color=COLOURS["guide"], linewidth=0.8, zorder=0)
    axis.set(title="A wider search", xlabel="length of the range of masses allowed", xscale="log")
    axis.set_ylabel("log Bayes factor, peak over none")
    axis.set_xticks(list(curve), [f"{float(f'{size:.3g}'):g}" for size in curve])
    axis.xaxis.set_minor_locator(NullLocator())
    axis.legend()
    return figure
