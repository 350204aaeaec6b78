"""How does the Gibbs sampler find a marginal? (Casella and George, Am. Stat. 46, 167)"""

from dataclasses import dataclass

from ...data import InputError
from ..toolkit import Report, Run, TableOptions, option
from .lessons import Example, convergence, first_figure, three_variables, two_coins
from .report import compare_rates, read_groups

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
    report = Report("", {})
    if options.data is None and options.columns is None:
        run.simulated("No data are observed: every draw is simulated from the model itself.")
    else:
        groups, typical = read_groups(run, options, options.columns), options.concentration
        compare_rates(report, run, *groups, typical, chosen=typical != Options.concentration)
    example = Example(options.size, options.alpha, options.beta)
    verdict = first_figure(report, run, example, options.chains, options.length)
    report.headline = report.headline or verdict
    convergence(report, run, example)
    two_coins(report)
    three_variables(report, run, example, options.chains)
    return report
