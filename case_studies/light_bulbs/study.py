"""What is the mean lifetime, when most were never seen? (Flury and Zoppè, Am. Stat. 54, 207)"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm

from ...data.lifetimes import Records, read_records
from ...evidence import compare
from ...inference import em, optimize
from ...models.light_bulbs import Lifetimes, lifetime_law, light_bulbs
from ...models.light_bulbs_simulator import INSPECTED, INSPECTION_TIME, MEAN_LIFE, two_experiments
from ..toolkit import Report, Run, TableOptions, evaluate_terms, option, posterior_draws
from .report import Findings, lifetime_report

# To add a family, name it here and in lifetime_law. Keep the exponential, with its mean as "theta".
FAMILIES = ("exponential", "Weibull", "lognormal")
PLAIN_STEPS = 25


@dataclass(frozen=True)
class Options(TableOptions):
    time: str | None = option(
        None, "When a unit failed, was last seen working, or was inspected.", "COLUMN"
    )
    status: str | None = option(
        None, "1 if the unit failed at that time, 0 if it was still working.", "COLUMN"
    )
    inspected: str | None = option(None, "How many units were inspected at that time.", "COLUMN")
    failed: str | None = option(None, "How many of those had already failed.", "COLUMN")
    typical_life: float | None = option(
        None, "The priors' centre. Default: the times' geometric mean.", "TIME", positive=True
    )
    shape_sd: float = option(
        0.75, "Prior standard deviation of the log of a shape or sigma.", "SD", positive=True
    )
    start: float | None = option(
        None, "The mean from which EM starts. Default: half the answer.", "TIME", positive=True
    )


def analyse(options: Options, run: Run) -> Report:
    records, typical = _records(options, run)
    data = Lifetimes(records.failures, *records.intervals())
    models = {family: light_bulbs(data, family, typical, options.shape_sd) for family in FAMILIES}

    # The exponential mean: directly, by textbook EM, and by accelerated EM.
    exponential, latent = models["exponential"], ["lifetime"] if data.count.size else []
    direct = optimize(exponential, "mle", random_seed=run.seed_for("direct maximum"))
    start = {"theta": options.start or direct.estimate["theta"] / 2}
    plain = em(exponential, latent, initvals=start, accelerate=False, max_iterations=PLAIN_STEPS)
    optima = {"exponential": em(exponential, latent, initvals=start)}

    # Every family's evidence, and its maximum by EM from the centre of its posterior.
    fits = {family: fit for family, fit in run.fit_each(models).items() if family not in run.failed}
    hazards, some = {}, int(np.clip(400_000 // records.times.size, 50, 400))
    for family, fit in fits.items():
        law = partial(lifetime_law, family, typical, options.shape_sd)
        hazards[family] = partial(_cumulative_hazard, law, posterior_draws(fit.idata, some))
        if family not in optima:
            centre = {name: np.median(x) for name, x in posterior_draws(fit.idata).items()}
            with run.optional(f"EM for the {family}", may_refuse=True):
                optima[family] = em(models[family], latent, initvals=centre)

    truth = MEAN_LIFE if options.data is None else None
    found = Findings(records, typical, truth, models, direct, plain, optima, compare(fits), hazards)
    return lifetime_report(found, run, chosen=options.shape_sd != Options.shape_sd)


def _records(options: Options, run: Run) -> tuple[Records, float]:
    """The data, and a typical time for the priors."""
    columns = options.time, options.status, options.inspected, options.failed
    if options.data is None and not any(columns):
        times, failed = two_experiments()
        run.simulated(
            f"Lifetimes are exponential with mean {MEAN_LIFE:g}. The failure times of "
            f"{times.size} bulbs are known. Of {INSPECTED} more, all that is known is that "
            f"{failed} had failed by t = {INSPECTION_TIME:g}. The draw was not selected."
        )
        at, units, dead = (np.array([x]) for x in (INSPECTION_TIME, INSPECTED, failed))
        return Records(times, np.zeros(0), at, units, dead), options.typical_life or INSPECTION_TIME
    table = run.table(options)
    records, notes = read_records(table, *columns)
    run.data_notes += notes
    unused = [name for name in table.data_names if name != records.time_label]
    if unused and records.units == records.failures.size and options.status is None:
        run.warnings.append(
            f"Every row was read as a failure. If {' or '.join(map(repr, unused[:3]))} marks units "
            "that were still working, name it with --status, or the lifetime is underestimated."
        )
    return records, options.typical_life or float(np.exp(np.log(records.times).mean()))


def _cumulative_hazard(
    make_law: Callable[[], Any], draws: dict[str, np.ndarray], times: np.ndarray
) -> np.ndarray:
    """Minus the log of the share surviving, as (draws, times)."""
    with pm.Model() as model:
        law, parameters = make_law()  # the draws replace its priors
        log_survival: Any = pm.logccdf(law.dist(**parameters), times, warn_rvs=False)
        pm.Deterministic("hazard", -log_survival)
    with np.errstate(all="ignore"):
        return np.minimum(evaluate_terms(model, ["hazard"], draws)["hazard"], 700)
