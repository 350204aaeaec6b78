"""The report of the polynomial-order study."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ...data import Series
from ...evidence import Comparison, Evidence
from ..toolkit import (
    COLOURS,
    FitCheck,
    Report,
    add_occam_factors,
    as_odds,
    as_probability,
    evaluate_terms,
    fit_figure,
    legend_above,
    listed,
    new_figure,
    posterior_draws,
    ranked,
    with_error,
)
from .exact import USUAL_HIGHEST

_DISAGREEMENT, _QUADRATURE_ERROR = 5.0, 0.01


@dataclass(frozen=True)
class Ladder:
    """Every degree under one treatment of the error bars."""

    models: list[pm.Model]
    comparison: Comparison
    exact: np.ndarray

    @property
    def best(self) -> int:
        return int(self.comparison.best)

    def column(self, name: str) -> np.ndarray:
        return self.comparison.table[name].to_numpy(float, na_value=np.nan)

    @property
    def departure(self) -> float:
        """The largest gap from the closed form that is past the errors, or else zero."""
        gaps = np.abs(self.column("log_z") - self.exact)
        return gaps[gaps > _DISAGREEMENT * self.column("se") + _QUADRATURE_ERROR].max(initial=0)

    @property
    def fit(self) -> Evidence:
        return self.comparison.fits[self.best]

    def term(self, name: str, most: int) -> np.ndarray:
        """Its draws at the most probable degree."""
        draws = posterior_draws(self.fit.idata, most)
        return evaluate_terms(self.models[self.best], [name], draws)[name]


def degree_report(series: Series, main: Ladder, expected: np.ndarray, check: FitCheck) -> Report:
    best, log_z, probability = main.best, main.column("log_z"), main.column("probability")
    second = ranked(main.comparison.fits)[1]
    noise = "the noise level fitted" if series.sigma is None else "the error bars as given"
    report = Report(
        f"With {noise}, the most probable degree is {best} (probability "
        f"{as_probability(probability[best])}), by {as_odds(log_z[best] - log_z[second])} over "
        f"degree {second}.",
        {"order": best, "probability": probability[best], "probabilities": probability},
        {"the data": check},
    )
    report.answer["log_z_exact"] = main.exact
    for name in ("aic", "bic"):
        values = main.column(name)  # a degree that lacks one might have had the lowest
        report.answer[f"order_{name}"] = None if np.isnan(values).any() else int(values.argmin())
    report.section("The fit")
    label = f"degree {best}"
    figure, _ = fit_figure(series, expected, check.residuals, label=label, error_bars=series.sigma)
    report.figure("fit", figure, "The most probable polynomial, at the values of x in the data.")
    report.model(main.models[best], "The columns of Legendre are those polynomials, across x.")
    add_occam_factors(report, main.comparison, "degree", {"closed form": main.exact})
    report.text("The closed form is of the model as shipped, and shares no code with the sampler.")
    return report


def add_doubts(report: Report, ladders: list[Ladder], can_go_higher: bool) -> None:
    """The first ladder is the main one."""
    if ladders[0].column("probability")[-1] > 0.2:
        remedy = "Raise --max-degree, or try" if can_go_higher else "That is the limit, so try"
        report.warn(
            f"Degree {len(ladders[0].models) - 1} is the highest tried and is not ruled out, so a "
            f"higher one may be more probable. {remedy} another kind of curve."
        )
    if departure := max(each.departure for each in ladders):
        report.warn(
            f"The sampled log evidences are up to {departure:,.2f} from the closed form, "
            "which is of the model as shipped. If you have edited the model, ignore the closed "
            "form and log_z_exact. If not, trust them instead."
        )


def add_error_bars(
    report: Report, main: Ladder, shrunk: Mapping[int, Ladder], unknown: Ladder, factor: np.ndarray
) -> None:
    """``shrunk`` is by what divides the error bars. ``factor`` has draws of the unknown one."""
    divided = {f"divided by {divisor}": ladder for divisor, ladder in shrunk.items()}
    ladders = {"as given": main, **divided, "times an unknown factor": unknown}
    report.answer |= {
        "order_by_divisor": {divisor: ladder.best for divisor, ladder in shrunk.items()},
        "order_unknown_factor": unknown.best,
        "factor": factor.mean(),
        "factor_sd": factor.std(),
    }
    if unknown.best != main.best:
        report.warn(
            f"The verdict rests on the size of the error bars: if they may all be wrong by one "
            f"factor, the most probable degree is {unknown.best}."
        )
    report.section("If the error bars are wrong")
    verdicts = listed(f"{each.best} when they are {how}" for how, each in divided.items())
    report.text(
        "Error bars that are too small make scatter look like structure. The most probable degree "
        f"is {main.best} with them as given, {verdicts}. If they are instead multiplied by an "
        f"unknown factor, as in the model below, the scatter itself sets that factor at "
        f"{with_error(factor.mean(), factor.std())}, and the degree is {unknown.best}."
    )
    report.model(unknown.models[unknown.best])
    figure, axes = new_figure(1, len(ladders), height=2.6, sharey=True)
    for axis, (label, ladder) in zip(axes, ladders.items(), strict=True):
        degrees = np.arange(len(ladder.models))
        colours: Any = np.where(degrees == ladder.best, COLOURS["fit"], COLOURS["guide"])
        axis.bar(degrees, ladder.column("probability"), color=colours)
        axis.set(title=label, xlabel="degree", xticks=degrees[:: 1 + degrees.size // 9])
    axes[0].set(ylabel="probability", ylim=(0, 1))
    report.figure(
        "error-bars",
        figure,
        f"The same points, with {len(ladders)} readings of their error bars. Where the last degree "
        "wins, one higher still might beat it.",
    )


def add_overfitting(report: Report, rates: pd.DataFrame, repeats: int) -> None:
    last = rates.iloc[-1]
    report.answer["overfitting"] = rates.to_dict("list")
    report.section("AIC keeps overfitting")
    report.text(
        "AIC charges each coefficient the same however many points there are, so noise buys a "
        "spare one just as often in a large data set. The charges of BIC and of the evidence grow "
        f"with log N. At {last['points']:,.0f} points, AIC chose too high a degree for "
        f"{last['AIC']:.1%} of the simulated data sets, BIC for {last['BIC']:.1%} and the evidence "
        f"for {last['evidence']:.1%}. AIC aims at prediction, which a spare term hardly harms."
    )
    figure, axis = new_figure(height=3.0)
    for name, mark in (("evidence", "o-"), ("AIC", "s-"), ("BIC", "^-")):
        error = np.sqrt(rates[name] * (1 - rates[name]) / repeats)
        axis.errorbar(rates["points"], rates[name], error, fmt=mark, label=name)
    axis.set(xscale="log", xlabel="points", ylabel="share with too high a degree", ylim=(0, None))
    legend_above(axis)
    report.figure(
        "overfitting",
        figure,
        f"A simulation that does not use the data above: {repeats:,} data sets of each size "
        f"about one parabola, each fitted with degrees 0 to {USUAL_HIGHEST} in closed form.",
    )
