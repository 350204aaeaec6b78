"""The report on whether groups of trials share one rate of success."""

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

from ...data.groups import Groups
from ...evidence import Evidence, bayes_factor
from ..toolkit import (
    COLOURS,
    Report,
    Run,
    add_cross_validation,
    add_sensitivity,
    as_odds,
    check_model,
    new_figure,
    posterior_draws,
    preference,
    with_error,
)

MOST_SHOWN = 100


def rates_report(
    groups: Groups, model: pm.Model, shared: Evidence, varying: Evidence, run: Run, *, chosen: bool
) -> Report:
    """``model`` is the one with varying rates. ``chosen``: whether the user set its prior."""
    factor, draws = bayes_factor(varying, shared), posterior_draws(varying.idata, 2000)
    mean, concentration = draws["mean"], draws["concentration"]
    rates = _group_rates(groups, mean[:, None], concentration[:, None], run.rng("rates"))
    pooled = posterior_draws(shared.idata, 2000)["mean"]
    spread = np.sqrt(mean * (1 - mean) / (concentration + 1)).mean()
    answer = {
        "log_bf": factor.log_bf,
        "se": factor.se,
        "shared_rate": pooled.mean(),
        "mean_rate": mean.mean(),
        "mean_rate_sd": mean.std(),
        "spread_of_rates": spread,
        "concentration": np.median(concentration),
        "rates": rates["rate"].to_numpy(),
    }
    finding = {
        1: f"favour rates that vary, by {as_odds(factor.log_bf)}",
        -1: f"favour one shared rate, by {as_odds(factor.log_bf)}",
        0: "cannot decide between one shared rate and varying rates",
    }[preference(factor.log_bf, factor.se)]
    winner, estimate = shared, f"The shared rate is {with_error(pooled.mean(), pooled.std())}."
    if factor.log_bf > 0:
        winner, centre = varying, with_error(mean.mean(), mean.std())
        estimate = f"The rates have a mean of {centre} and a spread of {spread:.2g}."
    check = check_model(winner, "successes", run.rng("goodness of fit"), ordered=False)
    headline = (
        f"The {len(rates):,} groups {finding} (log Bayes factor for varying rates "
        f"{with_error(factor.log_bf, factor.se)}). {estimate}"
    )
    report = Report(headline, answer, {"the groups": check} if check else {})

    report.section("Do the groups share a rate?")
    report.figure(
        "rates",
        _rates_figure(rates, float(pooled.mean())),
        "If rates vary, each group's estimate moves from its own share towards the others, and the "
        "fewer its trials the further it moves. Bars are 95% intervals."
        + f" These are {MOST_SHOWN} groups, evenly spaced in rank."
        * (len(rates) > MOST_SHOWN),
    )
    rates.to_csv(run.output_file("group-rates.csv"), index=False)
    report.text("Every group's estimate and interval is in group-rates.csv.")
    report.model(model, "The model with varying rates. Its rival gives every group the mean rate.")
    curve = run.sensitivity(varying, shared, "typical")
    prior = "the prior median of the concentration (--concentration)"
    add_sensitivity(report, {"varying rates over a shared one": curve}, prior, chosen=chosen)
    report.text(
        "A larger concentration expects the rates to be closer, which makes the two models harder "
        "to tell apart."
    )
    add_cross_validation(report, {"shared rate": shared, "varying rates": varying})
    return report


def _group_rates(
    groups: Groups, mean: np.ndarray, concentration: np.ndarray, rng: np.random.Generator
) -> pd.DataFrame:
    """Given the population, each group's rate is beta. Groups with equal counts share draws."""
    successes, trials, lines = groups
    (k, n), alike = np.unique([successes, trials], axis=1, return_inverse=True)
    alpha, beta = mean * concentration + k, (1 - mean) * concentration + n - k
    low, high = np.quantile(rng.beta(alpha, beta), [0.025, 0.975], axis=0)[:, alike]
    return pd.DataFrame(
        {"line": lines, "successes": successes, "trials": trials, "share": successes / trials}
        | {"rate": (alpha / (alpha + beta)).mean(axis=0)[alike], "2.5%": low, "97.5%": high}
    )


def _rates_figure(groups: pd.DataFrame, pooled: float) -> Figure:
    ranks = np.unique(np.linspace(0, len(groups) - 1, MOST_SHOWN).round().astype(int))
    shown = groups.sort_values(["share", "trials"]).iloc[ranks]
    figure, axis = new_figure()
    axis.axhline(pooled, color=COLOURS["rival"], linestyle="--", label="shared rate")
    axis.vlines(ranks + 1, shown["2.5%"], shown["97.5%"], color=COLOURS["fit"], alpha=0.5)
    axis.plot(ranks + 1, shown["rate"], "o", color=COLOURS["fit"], label="estimate, if rates vary")
    axis.plot(ranks + 1, shown["share"], "x", color=COLOURS["data"], label="successes / trials")
    axis.set(xlabel="groups, in order of their share of successes", ylabel="rate")
    axis.xaxis.get_major_locator().set_params(integer=True)
    axis.legend()
    return figure
