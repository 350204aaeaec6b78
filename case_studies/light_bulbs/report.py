"""The report of the light-bulbs study."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import pymc as pm
from matplotlib.figure import Figure
from scipy import stats

from ...data import InputError
from ...data.lifetimes import Records
from ...evidence import Comparison
from ...inference import EMResult, Optimum
from ..toolkit import (
    COLOURS,
    Report,
    Run,
    add_cross_validation,
    add_sensitivity,
    as_probability,
    axis_label,
    new_figure,
    plural,
    posterior_draws,
    with_error,
)
from .checks import check_lifetimes

# Curves that can lie on top of each other, as an exponential and a Weibull do, differ in style too.
_CURVES = list(zip(COLOURS.values(), ["-", "--", "-.", ":", (0, (6, 1))], strict=False))


@dataclass(frozen=True)
class Findings:
    records: Records
    typical: float
    truth: float | None
    models: dict[str, pm.Model]
    direct: Optimum
    plain: EMResult
    """Textbook steps for the exponential mean, which need not have converged."""
    optima: dict[str, EMResult]
    comparison: Comparison
    hazards: dict[str, Callable[[np.ndarray], np.ndarray]]
    """From times to each family's cumulative hazard, as (draws, times)."""

    @property
    def probabilities(self) -> dict[str, float]:
        return self.comparison.table["probability"].to_dict()

    @property
    def em(self) -> EMResult:
        return self.optima["exponential"]

    @property
    def theta(self) -> float:
        return float(self.direct.estimate["theta"])

    @property
    def theta_draws(self) -> np.ndarray:
        return posterior_draws(self.comparison.fits["exponential"].idata)["theta"]


def lifetime_report(found: Findings, run: Run, *, chosen: bool) -> Report:
    """``chosen`` says whether the user set the width of the prior on the shapes."""
    _require_theta_to_be_the_mean(found)
    answer, fits, best = _answer(found), found.comparison.fits, found.comparison.best
    check = check_lifetimes(found.records, found.hazards[best], run.rng("goodness of fit"))
    report = Report(_headline(found), answer, {"the lifetimes": check})
    for family, optimum in found.optima.items():
        for problem in optimum.problems:
            report.warn(f"The {family} has no maximum-likelihood estimate. {problem}")
    for problem in found.direct.problems:
        report.warn(f"The direct maximum is in doubt. {problem}")
    if found.em.converged and abs(answer["theta_em"] - found.theta) > 0.01 * answer["theta_se"]:
        report.warn("EM and direct maximisation disagree on the mean. Do not quote either.")
    exponential = fits["exponential"].compiled()
    prior = exponential.free_values(exponential.draw(20_000, run.rng("prior")))["theta"]
    if not 0.025 < np.mean(prior < found.theta) < 0.975:
        report.warn(
            "The mean life is far in the tail of its prior, which then pulls on the posterior and "
            f"the evidence. Give --typical-life, now {found.typical:.4g}, or widen the prior."
        )
    # The simulated bulbs are a lesson in EM. With real ones, the distribution matters most.
    lesson = [_em_section, partial(_posterior_section, prior=prior)]
    for section in [*lesson, _family_section] if found.truth else [_family_section, *lesson]:
        section(report, found)
    report.section("The model")
    report.model(
        found.models["exponential"],
        "Read from the exponential model that ran. 'between' says that a lifetime lies in an "
        "interval. EM integrates between those bounds; the sampler and the evidence use the CDF.",
    )
    if best != "exponential":
        report.model(found.models[best], f"The {best}, which is the most probable.")
    rivals = sorted(fits.keys() - {best}, key=lambda family: -fits[family].log_z)
    curves = {f"{best} over {x}": run.sensitivity(fits[best], fits[x], "shape_sd") for x in rivals}
    varied = "the width of the prior on the shape (--shape-sd)"
    add_sensitivity(report, curves, varied, chosen=chosen)
    add_cross_validation(report, fits)
    return report


def _require_theta_to_be_the_mean(found: Findings) -> None:
    """An edit can make it a rate or a ratio, which the report would then quote as the mean."""
    time = found.theta_draws.min()
    hazard = found.hazards["exponential"](np.array([time]))[:, 0]
    theta = posterior_draws(found.comparison.fits["exponential"].idata, len(hazard))["theta"]
    if not np.allclose(hazard, time / theta, rtol=1e-3):
        raise InputError(
            "The report quotes 'theta' as the exponential mean, and in this model it is not. In "
            "lifetime_law, give the exponential {'scale': theta}, with any prior on theta."
        )


def _answer(found: Findings) -> dict[str, Any]:
    families = {}
    for family, probability in found.probabilities.items():
        optimum = found.optima.get(family)
        top = optimum if optimum and optimum.converged else None
        families[family] = {
            "probability": probability,
            "estimate": top and top.estimate,
            "standard_errors": optimum.standard_errors if optimum else {},
            "log_likelihood": top and top.log_likelihood[-1],
        }
    return {
        "theta_em": found.em.estimate["theta"] if found.em.converged else None,
        "theta_mle": found.theta,
        "theta_se": found.em.standard_errors.get("theta"),
        "missing_information": found.em.missing_information,
        "theta_posterior_mean": found.theta_draws.mean(),
        "theta_interval_95": np.quantile(found.theta_draws, [0.025, 0.975]),
        "best": found.comparison.best,
        "families": families,
    }


def _headline(found: Findings) -> str:
    em, records, best, shares = found.em, found.records, found.comparison.best, found.probabilities
    mean = f"{found.theta:.6g} by direct maximisation"
    if em.converged:
        mean = (
            f"{with_error(float(em.estimate['theta']), float(em.standard_errors['theta']))} by EM"
        )
    caution = ", so the exponential mean is not to be trusted" * (shares["exponential"] < 0.05)
    return (
        f"If lifetimes are exponential, their mean is {mean}, from {plural(records.units, 'unit')} "
        f"with {plural(records.failures.size, 'known failure time')}."
    ) + (len(shares) > 1) * (
        f" Of {len(shares)} distributions the {best} is the most probable "
        f"({as_probability(shares[best])}){caution}."
    )


def _em_section(report: Report, found: Findings) -> None:
    report.section("EM, step by step")
    report.text(
        "Were every lifetime known, the best exponential mean would be their average. The E step "
        "gives each unseen lifetime its distribution within its interval, under the current mean. "
        "The M step maximises the resulting Q function. Both are derived from the model."
    )
    if found.truth:
        report.text(
            "For n failure times u, and r failures among m bulbs inspected at t, they amount to "
            "the step of Flury and Zoppè:"
        )
        report.formula(
            r"\theta' = \frac{\sum u + r \left(\theta - \frac{t e^{-t/\theta}}{1 - e^{-t/\theta}}"
            r"\right) + (m - r)(\theta + t)}{n + m}"
        )
    rate = f"{found.em.missing_information:.1%}" if found.em.converged else "a share"
    report.figure(
        "em",
        _em_figure(found),
        "Left: each Q function, shifted to touch the log likelihood at the current mean (dot), "
        "lies below it everywhere. So its top (triangle) can only be better. Right: the unseen "
        f"lifetimes hold {rate} of the information, and each plain step leaves that share of the "
        "error. SQUAREM extrapolates along the steps; each of its cycles takes up to three.",
    )
    path, heights = found.plain.path["theta"][:9], found.plain.log_likelihood[:9]
    report.table(
        "em-path",
        {"step": range(len(path)), "mean": path, "log likelihood": heights},
        f"The first plain steps. Maximising the likelihood directly gives {found.theta:.7g}.",
        {"mean": ".7g", "log likelihood": ".5f"},
    )


def _em_figure(found: Findings) -> Figure:
    plain, path = found.plain, found.plain.path["theta"]
    figure, (left, right) = new_figure(1, 2, height=3.7, width_ratios=[3, 2])
    grid = np.geomspace(0.9 * min(path[0], found.theta), 1.5 * max(path[0], found.theta), 48)
    curve = plain.objective_at({"theta": grid})
    left.plot(grid, curve, color=COLOURS["data"], linewidth=2, label="log likelihood", zorder=3)
    for step, (colour, style) in enumerate(_CURVES[: min(3, len(path) - 1)]):
        *bound, top = plain.lower_bound({"theta": np.r_[grid, path[step + 1]]}, step)
        left.plot(grid, bound, ls=style, color=colour, linewidth=1.1, label=f"Q at step {step}")
        left.plot(path[step], plain.log_likelihood[step], "o", color=colour, zorder=4)
        left.plot(path[step + 1], top, "^", color=colour, zorder=4)
    span = max(curve.max() - plain.log_likelihood[0], 2.0)
    left.set(xlabel="mean lifetime", ylabel="log likelihood", title="Climbing on lower bounds")
    left.set_ylim(curve.max() - 1.1 * span, curve.max() + 0.06 * span)
    left.legend(loc="best")
    limit = found.em.path["theta"][-1] if found.em.converged else found.theta
    for label, result in {"plain steps": plain, "SQUAREM cycles": found.em}.items():
        error = np.abs(result.path["theta"] / limit - 1)
        right.semilogy(np.where(error > 1e-13, error, np.nan), "o-", label=label)
    right.set(xlabel="iteration", ylabel="relative distance from the limit", title="The path")
    right.xaxis.get_major_locator().set_params(integer=True)
    right.legend()
    return figure


def _posterior_section(report: Report, found: Findings, prior: np.ndarray) -> None:
    theta = found.theta_draws
    low, high = np.quantile(theta, [0.025, 0.975])
    report.section("The posterior, from the same model")
    figure, axis = new_figure(height=2.7)
    ends = tuple(np.quantile(theta, [0.0005, 0.998]))
    axis.hist(theta, 40, range=ends, density=True, alpha=0.55, label="posterior")
    if found.em.converged:
        grid = np.linspace(ends[0], ends[1], 200)
        normal = stats.norm.pdf(grid, found.theta, found.em.standard_errors["theta"])
        axis.plot(grid, normal, color=COLOURS["rival"], label="EM's estimate and standard error")
    if found.truth:
        axis.axvline(found.truth, color=COLOURS["data"], linestyle=":", label="true mean")
    axis.set(xlabel="mean lifetime, if exponential", ylabel="probability density")
    axis.legend()
    least, most = (float(f"{x:.2g}") for x in np.quantile(prior, [0.025, 0.975]))
    missed = found.truth is not None and not low < found.truth < high
    report.figure(
        "posterior",
        figure,
        f"The posterior mean is {theta.mean():.4g}, and the central 95% runs from {low:.4g} to "
        f"{high:.4g}. That of the prior runs from about {least:g} to {most:g}; EM ignores it."
        + " The true mean is outside the posterior's, as in one data set in 20 with a wide prior."
        * missed,
    )


def _family_section(report: Report, found: Findings) -> None:
    report.section("Which distribution?")
    report.figure(
        "failures",
        _failure_figure(found),
        "The share that has failed by each time: posterior medians, with a 95% band for the most "
        "probable distribution. Inspections have 68% intervals.",
    )
    table = found.comparison.table.rename_axis("distribution").rename(columns={"log_z": "log Z"})
    report.table(
        "evidence",
        table.loc[:, ["log Z", "se", "probability"]].reset_index(),
        "All have equal prior probability. The odds on one with a shape parameter depend on how "
        "far its prior lets that stray."
        + " The exponential is the Weibull of shape 1."
        * ("Weibull" in table.index),
        {"log Z": "±se", "probability": ".3g"},
    )
    estimates = [
        {
            "distribution": family,
            "parameter": name,
            "estimate": float(value),
            "se": float(optimum.standard_errors[name]),
            "missing information": float(optimum.missing_by_parameter[name]),
            "log likelihood": optimum.log_likelihood[-1],
        }
        for family, optimum in found.optima.items()
        for name, value in (optimum.estimate if optimum.converged else {}).items()
    ]
    if not estimates:  # as when a bounded prior excludes the only family's maximum
        return
    report.table(
        "estimates",
        estimates,
        "Maximum likelihood by EM, with standard errors from the observed information.",
        {"estimate": ".6g", "se": ".3g", "missing information": "z.0%", "log likelihood": ".3f"},
    )


def _failure_figure(found: Findings) -> Figure:
    records = found.records
    figure, axis = new_figure()
    grid = np.linspace(0, 1.05 * records.times.max(), 161)[1:]
    for (family, hazard), (colour, style) in zip(found.hazards.items(), cycle(_CURVES)):
        low, middle, high = np.quantile(-np.expm1(-hazard(grid)), [0.025, 0.5, 0.975], axis=0)
        label = f"{axis_label(family)} ({as_probability(found.probabilities[family])})"
        axis.plot(grid, middle, ls=style, color=colour, label=label)
        if family == found.comparison.best:
            axis.fill_between(grid, low, high, color=colour, alpha=0.18, linewidth=0)
    if records.failures.size:
        timed = stats.ecdf(stats.CensoredData(records.failures, right=records.survivors)).cdf
        steps = np.r_[0, timed.quantiles], np.r_[0, timed.probabilities]
        axis.step(*steps, where="post", color=COLOURS["data"], linewidth=1.1, label="Kaplan-Meier")
    if records.inspections.size:
        at, dead, units = _pooled(records)
        share = dead / units
        low, high = stats.beta.ppf([[0.16], [0.84]], dead + 0.5, units - dead + 0.5)
        errors = np.maximum([share - low, high - share], 0)
        axis.errorbar(
            at, share, errors, fmt="o", color=COLOURS["data"], elinewidth=0.8, label="inspections"
        )
    axis.set(xlabel=axis_label(records.time_label), xlim=(0, grid[-1]))
    axis.set(ylabel="share failed", ylim=(-0.02, None))
    axis.legend()
    return figure


def _pooled(records: Records, most: int = 20) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The times, failures and units of the inspections, with neighbours merged if they are many."""
    distinct, place = np.unique(records.inspections, return_inverse=True)
    pool = place * min(most, distinct.size) // distinct.size
    units = np.bincount(pool, records.inspected)
    times = np.bincount(pool, records.inspected * records.inspections) / units
    return times, np.bincount(pool, records.failed), units
