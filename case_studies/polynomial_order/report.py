"""The report of the polynomial-order study."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ...data import Series
from ...evidence import Comparison, Sensitivity
from ..toolkit import (
    COLOURS,
    FitCheck,
    Report,
    add_sensitivity,
    as_odds,
    as_probability,
    fit_figure,
    new_figure,
    posterior_draws,
    with_error,
)

_DISAGREEMENT, _QUADRATURE_ERROR = 5.0, 0.01


@dataclass(frozen=True)
class Ladder:
    """Every degree under one treatment of the error bars."""

    models: list[pm.Model]
    comparison: Comparison
    exact: np.ndarray
    factor_range: tuple[float, float] | None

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
    def factor(self) -> np.ndarray:
        """Draws of the factor on the error bars, at the most probable degree."""
        return np.exp(posterior_draws(self.comparison.fits[self.best].idata)["log_factor"])


@dataclass(frozen=True)
class Findings:
    series: Series
    width: float
    width_given: bool
    main: Ladder
    shrunk: dict[int, Ladder]
    """By the number that divides the error bars."""
    unknown: Ladder | None
    sensitivities: dict[int, Sensitivity | None]
    """By rival degree."""
    terms: dict[str, np.ndarray]
    check: FitCheck
    rates: pd.DataFrame
    repeats: int
    can_go_higher: bool


def polynomial_report(found: Findings) -> Report:
    main = found.main
    best, log_z, probability = main.best, main.column("log_z"), main.column("probability")
    second = max(found.sensitivities, key=lambda degree: log_z[degree])
    noise = "the noise level fitted" if found.series.sigma is None else "the error bars as given"
    report = Report(
        f"With {noise}, the most probable degree is {best} (probability "
        f"{as_probability(probability[best])}), by {as_odds(log_z[best] - log_z[second])} over "
        f"degree {second}.",
        {
            "order": best,
            "probability": probability[best],
            "probabilities": probability,
            "log_z_exact": main.exact,
            "order_aic": _lowest(main.column("aic")),
            "order_bic": _lowest(main.column("bic")),
            "prior_width": found.width,
        },
        {"the data": found.check},
    )
    _warn(report, found)
    report.section("The fit")
    figure, _ = fit_figure(
        found.series,
        found.terms["expected"],
        found.check.residuals,
        label=f"degree {best}",
        error_bars=found.series.sigma,
    )
    report.figure("fit", figure, "The most probable polynomial, at the values of x in the data.")
    report.model(main.models[best], "The columns of Legendre are those polynomials, across x.")
    _odds_section(report, main)
    if found.unknown is not None:
        _error_bar_section(report, found, found.unknown)
    curves = {f"degree {best} over degree {d}": each for d, each in found.sensitivities.items()}
    add_sensitivity(report, curves, "--prior-width", chosen=found.width_given, winner_only=True)
    _simulation_section(report, found)
    return report


def _lowest(criterion: np.ndarray) -> int | None:
    """None if any degree lacks the criterion, since that one might have been the lowest."""
    return None if np.isnan(criterion).any() else int(criterion.argmin())


def _warn(report: Report, found: Findings) -> None:
    main = found.main
    if main.column("probability")[-1] > 0.2:
        remedy = (
            "Raise --max-degree, or try" if found.can_go_higher else "That is the limit, so try"
        )
        report.warn(
            f"Degree {len(main.models) - 1} is the highest tried and is not ruled out, so a higher "
            f"one may be more probable. {remedy} another kind of curve."
        )
    if departures := [
        x.departure for x in (main, *found.shrunk.values(), found.unknown) if x and x.departure
    ]:
        report.warn(
            f"The sampled log evidences are up to {max(departures):,.2f} from the closed form, "
            "which is of the model as shipped. If you have edited the model, ignore the closed "
            "form and log_z_exact. If not, trust them instead."
        )


def _odds_section(report: Report, ladder: Ladder) -> None:
    degrees, best = np.arange(len(ladder.models)), ladder.best
    parts = {
        label: ladder.column(name) - ladder.column(name)[best]
        for label, name in (
            ("best fit", "log_l_max"),
            ("Occam factor", "log_occam"),
            ("log odds", "log_z"),
        )
    }
    report.section("Best fit against Occam factor")
    report.formula(r"\log Z = \log L_{\max} + \log(\text{Occam factor})")
    report.text(
        "A higher degree always fits at least as well. It pays through the Occam factor: the share "
        "of its prior that survives the data. The odds are the product of the two."
    )
    figure, (left, right) = new_figure(1, 2, width_ratios=[3, 2])
    for (label, values), colour in zip(parts.items(), ("part", "rival", "fit"), strict=True):
        left.plot(degrees, values, "o-", color=COLOURS[colour], label=label)
    floor = min(1.4 * parts["log odds"][best:].min(), 1.2 * np.nanmin([*parts["Occam factor"], -9]))
    ceiling = np.nanmax([1.0, *parts["best fit"], *parts["Occam factor"]])
    left.set(xlabel="degree", ylabel=f"log ratio to degree {best}", ylim=(floor, 1.2 * ceiling))
    left.axhline(0, color=COLOURS["guide"], linewidth=0.8, zorder=0)
    left.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    right.bar(degrees, ladder.column("probability"), color=COLOURS["fit"])
    right.set(xlabel="degree", ylabel="probability", ylim=(0, 1))
    for axis in (left, right):
        axis.xaxis.get_major_locator().set_params(integer=True)
    report.figure("odds", figure, "The degrees were equally probable before the data.")
    frame = pd.DataFrame(
        {
            "degree": degrees,
            "log Z": ladder.column("log_z"),
            "se": ladder.column("se"),
            "closed form": ladder.exact,
            **parts,
            "AIC": ladder.column("aic"),
            "BIC": ladder.column("bic"),
        }
    )
    report.table(
        "degrees",
        frame,
        f"The best fit and the Occam factor add up to the log odds against degree {best}. Lower is "
        "better for AIC and BIC. The closed form is of the model as shipped, and shares no code "
        "with the sampler.",
        dict.fromkeys([*parts, "AIC", "BIC"], "z.2f") | {"log Z": "±se", "closed form": ".4f"},
    )


def _error_bar_section(report: Report, found: Findings, unknown: Ladder) -> None:
    ladders = (
        {"as given": found.main}
        | {f"divided by {divisor}": ladder for divisor, ladder in found.shrunk.items()}
        | {"times an unknown factor": unknown}
    )
    factor = unknown.factor
    report.answer |= {
        "order_by_divisor": {divisor: ladder.best for divisor, ladder in found.shrunk.items()},
        "order_unknown_factor": unknown.best,
        "factor": factor.mean(),
        "factor_sd": factor.std(),
    }
    if unknown.best != found.main.best:
        report.warn(
            f"The verdict rests on the size of the error bars: if they may all be wrong by one "
            f"factor, the most probable degree is {unknown.best}."
        )
    low, high = unknown.factor_range or (1, 1)
    report.section("If the error bars are wrong")
    verdicts = " and ".join(f"{each.best} when divided by {d}" for d, each in found.shrunk.items())
    report.text(
        f"Error bars that are too small make scatter look like structure. The most probable degree "
        f"is {found.main.best} with them as given, {verdicts}. If they are instead multiplied by "
        f"an unknown factor, log-uniform from {low:g} to {high:g}, the scatter itself sets that "
        f"factor at {with_error(factor.mean(), factor.std())}, and the degree is {unknown.best}."
    )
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
        "The same points, with four readings of their error bars. Where the last degree wins, "
        "one higher still might beat it.",
    )


def _simulation_section(report: Report, found: Findings) -> None:
    rates = found.rates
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
    for name, colour, mark in (
        ("AIC", "rival", "s"),
        ("BIC", "part", "^"),
        ("evidence", "fit", "o"),
    ):
        error = np.sqrt(rates[name] * (1 - rates[name]) / found.repeats)
        axis.errorbar(
            rates["points"], rates[name], error, fmt=f"{mark}-", color=COLOURS[colour], label=name
        )
    axis.set(xscale="log", xlabel="points", ylabel="share with too high a degree", ylim=(0, None))
    axis.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    report.figure(
        "overfitting",
        figure,
        f"A simulation that does not use the data above: {found.repeats:,} data sets of each size "
        "about one parabola, each fitted with degrees 0 to 6 in closed form.",
    )
