"""Do these groups of trials share one rate of success?"""

import csv

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...data import InputError
from ...evidence import bayes_factor
from ...evidence.ratio import strength_of
from ...models.beta_binomial import shared_rate, varying_rates
from ..toolkit import (
    COLOURS,
    FitCheck,
    Report,
    Run,
    TableOptions,
    add_cross_validation,
    add_sensitivity,
    as_odds,
    check_residuals,
    new_figure,
    posterior_draws,
    with_error,
)
from ..toolkit.row_checks import at_most, first_bad_row, whole_numbers

MOST_GROUPS, MOST_SHOWN = 20_000, 100


def read_groups(
    run: Run, options: TableOptions, columns: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each group's successes, its trials and its line in the file."""
    table = run.table(options)
    at_most(table, MOST_GROUPS)
    names = table.numeric_names
    if columns is not None:
        names = next(csv.reader([columns], skipinitialspace=True))
    elif {"successes", "trials"} <= {name.casefold() for name in table.names}:
        names = ["successes", "trials"]
    if len(names) != 2:
        raise InputError(
            f"Choose with --columns SUCCESSES,TRIALS. {table.origin} has: {table.listing()}."
        )
    selection = table.select(names)
    frame = selection.frame
    first, second = map(str, frame.columns)
    halves = np.not_equal(table.blank(first), table.blank(second))
    if lines := [*np.compress(halves, table.lines), *table.short_rows]:
        raise InputError(
            f"{table.origin}, line {min(lines)}: one of {first!r} and {second!r} is blank. Leaving "
            "out groups with no successes would bias the rates: write 0, or delete the row if the "
            "count is unknown."
        )
    successes, trials = (whole_numbers(table, frame, name) for name in (first, second))
    first_bad_row(
        table,
        frame,
        successes > trials,
        f"{first!r} exceeds {second!r}. The order is --columns SUCCESSES,TRIALS",
    )
    tried = trials > 0
    if tried.sum() < 2:
        raise InputError("Comparing rates needs at least two groups with a trial in them.")
    run.data_notes += [
        *selection.notes,
        f"Read successes from {first!r} and trials from {second!r}.",
    ]
    run.data_notes += [f"Left out the groups with no trials: {(~tried).sum()}."] * (not tried.all())
    return successes[tried], trials[tried], frame.index.to_numpy()[tried]


def compare_rates(
    report: Report,
    run: Run,
    successes: np.ndarray,
    trials: np.ndarray,
    lines: np.ndarray,
    typical: float,
    chosen: bool,
) -> None:
    model = varying_rates(successes, trials, typical)
    shared, varying = (
        run.fit("shared rate", shared_rate(successes, trials)),
        run.fit("varying rates", model),
    )
    factor = bayes_factor(varying, shared)

    draws, rng = posterior_draws(varying.idata, 2000), run.rng("rates")
    mean, concentration = draws["mean"][:, None], draws["concentration"][:, None]
    alpha, beta = mean * concentration, (1 - mean) * concentration
    # Given the population, each group's rate is beta. Alike groups share their draws.
    pairs, alike = np.unique([successes, trials], axis=1, return_inverse=True)
    rates = rng.beta(alpha + pairs[0], beta + pairs[1] - pairs[0])
    low, high = np.quantile(rates, [0.025, 0.975], axis=0)[:, alike]
    shrunk = ((alpha + pairs[0]) / (concentration + pairs[1])).mean(axis=0)[alike]
    groups = pd.DataFrame(
        {"line": lines, "successes": successes, "trials": trials, "share": successes / trials}
        | {"rate": shrunk, "2.5%": low, "97.5%": high}
    )
    pooled = posterior_draws(shared.idata, 2000)["mean"]
    spread = np.sqrt(mean * (1 - mean) / (concentration + 1))
    winner = (mean, concentration) if factor.log_bf > 0 else (pooled[:, None], None)
    report.checks = {"the groups": _check(successes, trials, *winner, run.rng("goodness of fit"))}
    report.answer |= {
        "log_bf": factor.log_bf,
        "se": factor.se,
        "shared_rate": pooled.mean(),
        "mean_rate": mean.mean(),
        "mean_rate_sd": mean.std(),
        "spread_of_rates": spread.mean(),
        "concentration": np.median(concentration),
        "rates": shrunk,
    }
    finding = "cannot decide between one shared rate and varying rates"
    if strength_of(factor.log_bf) != "inconclusive":
        favoured = "rates that vary" if factor.log_bf > 0 else "one shared rate"
        finding = f"favour {favoured}, by {as_odds(factor.log_bf)}"
    estimate = f"The shared rate is {with_error(pooled.mean(), pooled.std())}."
    if factor.log_bf > 0:
        centre = with_error(mean.mean(), mean.std())
        estimate = f"The rates have a mean of {centre} and a spread of {spread.mean():.2g}."
    report.headline = (
        f"The {trials.size:,} groups {finding} (log Bayes factor for varying rates "
        f"{with_error(factor.log_bf, factor.se)}). {estimate}"
    )

    report.section("Do the groups share a rate?")
    report.figure(
        "rates",
        _rates_figure(groups, float(pooled.mean())),
        "If rates vary, each group's estimate moves from its own share towards the others, and the "
        "fewer its trials the further it moves. Bars are 95% intervals."
        + f" These are {MOST_SHOWN} groups, evenly spaced in rank."
        * (len(groups) > MOST_SHOWN),
    )
    groups.to_csv(run.output_file("group-rates.csv"), index=False)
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


def _check(
    successes: np.ndarray,
    trials: np.ndarray,
    mean: np.ndarray,
    concentration: np.ndarray | None,
    rng: np.random.Generator,
) -> FitCheck:
    def residuals(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p, rates, excess = mean[draws], mean[draws], 0.0
        if concentration is not None:
            size = concentration[draws]
            rates = rng.beta(p * size, (1 - p) * size, (len(draws), trials.size))
            excess = (trials - 1) / (size + 1)
        sd = np.sqrt(trials * p * (1 - p) * (1 + excess))
        return (successes - trials * p) / sd, (rng.binomial(trials, rates) - trials * p) / sd

    return check_residuals(residuals, len(mean), rng, ordered=False)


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
