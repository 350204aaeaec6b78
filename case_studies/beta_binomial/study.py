"""How does the Gibbs sampler find a marginal? (Casella and George, Am. Stat. 46, 167)"""

from dataclasses import dataclass

import numpy as np

from ...data import InputError
from ...data.groups import read_groups
from ...models.beta_binomial import (
    beta_binomial,
    random_trials,
    shared_rate,
    two_by_two,
    varying_rates,
)
from ..toolkit import Report, Run, TableOptions, comma_separated, option
from .lessons import Example, convergence, first_figure, three_variables, two_coins
from .report import rates_report

COINS = np.array([[0.50, 0.10], [0.05, 0.35]])
LIMITS = {"size": 200, "chains": 100_000, "length": 1000}


@dataclass(frozen=True)
class Options(TableOptions):
    columns: str | None = option(
        None, "Header names, or positions counted from 1.", "SUCCESSES,TRIALS"
    )
    concentration: float = option(
        20.0,
        "With --data: the prior median of alpha + beta for the groups' rates.",
        "TRIALS",
        positive=True,
    )
    size: int = option(16, "The number of trials in the teaching example.", "N", positive=True)
    alpha: float = option(2.0, "The first parameter of its beta distribution.", positive=True)
    beta: float = option(4.0, "The second parameter.", positive=True)
    chains: int = option(
        500, "Chains, of which only the final values are kept.", "N", positive=True
    )
    length: int = option(10, "Sweeps in each chain.", "N", positive=True)


def analyse(options: Options, run: Run) -> Report:
    for name, limit in LIMITS.items():
        if getattr(options, name) > limit:
            raise InputError(f"--{name} can be at most {limit:,}.")
    if options.data is None and options.columns is None:
        run.simulated("No data are observed: every draw is simulated from the model itself.")
        report = Report("", {})
    else:
        report = compare_rates(options, run)

    parameters = options.size, options.alpha, options.beta
    example = Example(beta_binomial(*parameters), *parameters)
    finding = first_figure(report, run, example, options.chains, options.length)
    report.headline = report.headline or finding
    convergence(report, run, example)
    two_coins(report, two_by_two(COINS), COINS)
    three_variables(report, run, Example(random_trials(*parameters), *parameters), options.chains)
    return report


def compare_rates(options: Options, run: Run) -> Report:
    groups, notes = read_groups(run.table(options), comma_separated(options.columns or ""))
    run.data_notes += notes
    model = varying_rates(groups.successes, groups.trials, options.concentration)
    shared = run.fit("shared rate", shared_rate(groups.successes, groups.trials))
    varying = run.fit("varying rates", model)
    chosen = options.concentration != Options.concentration
    return rates_report(groups, model, shared, varying, run, chosen=chosen)
