"""What is the mean lifetime, when most were never seen? (Flury and Zoppè, Am. Stat. 54, 207)"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

from ...inference import em, optimize
from ...models import light_bulbs_simulator as simulator
from ...models.light_bulbs import Family, lifetime_law, light_bulbs
from ..toolkit import (
    Report,
    Run,
    add_cross_validation,
    add_sensitivity,
    evaluate_terms,
    option,
    posterior_draws,
)
from .checks import check_lifetimes
from .records import RecordOptions, Records, read_records
from .report import FamilyFit, Findings, lifetime_report

FAMILIES: tuple[Family, ...] = ("exponential", "Weibull", "lognormal")
PLAIN_STEPS = 25


@dataclass(frozen=True)
class Options(RecordOptions):
    typical_life: float | None = option(
        None,
        "The centre of the priors. Default: the geometric mean of the times.",
        "TIME",
        positive=True,
    )
    shape_sd: float = option(
        0.75,
        "Prior standard deviation of the log of Weibull's shape and lognormal's sigma.",
        "SD",
        positive=True,
    )
    start: float | None = option(
        None,
        "The mean from which EM starts. Default: half the answer.",
        "TIME",
        positive=True,
    )


def analyse(options: Options, run: Run) -> Report:
    records, typical, warnings = _records(options, run)
    data = records.as_lifetimes()
    latent = ["lifetime"] if data.count.size else []
    models = {family: light_bulbs(data, family, typical, options.shape_sd) for family in FAMILIES}

    exponential = models["exponential"]
    direct = optimize(exponential, "mle", random_seed=run.seed_for("direct maximum"))
    start = {"theta": options.start or direct.estimate["theta"] / 2}
    plain = em(exponential, latent, initvals=start, accelerate=False, max_iterations=PLAIN_STEPS)

    fits, some = {}, int(np.clip(400_000 // records.times.size, 50, 400))
    for family in FAMILIES:
        model = models[family]
        evidence = run.fit(family, model)
        draws = posterior_draws(evidence.idata)
        # The others start from the posterior's centre, since only their end point is shown.
        centre = {name: np.median(values) for name, values in draws.items()}
        best = em(model, latent, initvals=start if model is exponential else centre)
        hazard = _cumulative_hazard(family, posterior_draws(evidence.idata, some))
        fits[family] = FamilyFit(model, evidence, best, draws, hazard)

    winner = max(fits.values(), key=lambda fit: fit.evidence.log_z)
    check = check_lifetimes(records, winner.cumulative_hazard, run.rng("goodness of fit"))
    truth = simulator.MEAN_LIFE if options.data is None else None
    report = lifetime_report(Findings(records, typical, direct, plain, fits, check, truth))
    best, *rivals = sorted(fits, key=lambda family: -fits[family].evidence.log_z)
    curves = {
        f"{best} over {rival}": run.sensitivity(winner.evidence, fits[rival].evidence, "shape_sd")
        for rival in rivals
    }
    prior = "the width of the prior on the shape (--shape-sd)"
    add_sensitivity(report, curves, prior, chosen=options.shape_sd != Options.shape_sd)
    add_cross_validation(report, {family: fit.evidence for family, fit in fits.items()})
    report.warnings += warnings
    return report


def _records(options: Options, run: Run) -> tuple[Records, float, list[str]]:
    """The data, a typical time for the priors, and warnings."""
    if options.data is None and not any(
        [options.time, options.status, options.inspected, options.failed]
    ):
        times, failed = simulator.two_experiments()
        t, inspected = simulator.INSPECTION_TIME, simulator.INSPECTED
        run.simulated(
            f"Lifetimes are exponential with mean {simulator.MEAN_LIFE:g}. The failure times of "
            f"{times.size} bulbs are known. Of {inspected} more, all that is known is that "
            f"{failed} had failed by t = {t:g}. The draw was not selected."
        )
        records = Records(
            times, np.zeros(0), np.array([t]), np.array([inspected]), np.array([failed])
        )
        return records, options.typical_life or t, []
    table = run.table(options)
    records, notes = read_records(table, options)
    run.data_notes += notes
    all_seen = records.units == records.failures.size and options.status is None
    unused = [name for name in table.data_names if name != records.time_label]
    warnings = [
        f"Every row was read as a failure. If {' or '.join(map(repr, unused[:3]))} marks units "
        "that were still working, name it with --status, or the lifetime is underestimated."
    ] * (all_seen and bool(unused))
    return records, options.typical_life or float(np.exp(np.log(records.times).mean())), warnings


def _cumulative_hazard(family: Family, draws: dict[str, np.ndarray]) -> Any:
    """A function from times to minus the log of the share surviving, as (draws, times)."""

    def at(times: np.ndarray) -> np.ndarray:
        with pm.Model() as model:
            law, parameters = lifetime_law(family, 1.0, 1.0)  # the draws replace these priors
            log_survival: Any = pm.logccdf(law.dist(**parameters), times, warn_rvs=False)
            pm.Deterministic("hazard", -log_survival)
        with np.errstate(all="ignore"):
            return np.minimum(evaluate_terms(model, ["hazard"], draws)["hazard"], 700)

    return at
