"""Evidence by SMC: pairs of independent runs, each ended with a bridge, until they agree."""

import math
from collections.abc import Sequence

import numpy as np

from ...inference.adapter import CompiledModel
from ...inference.adapter.examination import rounding_noise
from ...inference.monitor import Monitor
from ...inference.proposals.mixture import log_sum_exp
from ...inference.smc import tempering
from ...inference.smc.escalation import escalate
from ...inference.smc.population import Population, chains_of
from ...inference.structure.collapsed import collapsed
from ..checks import Measurements, judge, measured
from ..result import Budget, Estimate, Finding
from .refine import Refined, refine

MOST_WORK = 1.2e11  # for each run: about half a minute of one core, or 120,000 calls of Python


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent estimates. If they scatter far more than they claim, the scatter counts."""
    values, errors = np.array(estimates).T
    claimed, scatter = (
        x / np.sqrt(len(values)) for x in (np.sqrt(np.mean(errors**2)), values.std(ddof=1))
    )
    # Two honest runs scatter by over 2.5 times their claimed error about once in 80.
    return Estimate(float(values.mean()), float(scatter if scatter > 2.5 * claimed else claimed))


def budget_of_mean(budgets: Sequence[Budget], mean: Estimate) -> Budget:
    """The runs' own errors, and whatever their scatter has added to the error of ``mean``."""
    names, count = dict.fromkeys(name for budget in budgets for name in budget), len(budgets)
    own = Budget({name: math.hypot(*(x.get(name, 0) for x in budgets)) / count for name in names})
    scatter = mean.se * math.sqrt(1 - (own.se / mean.se) ** 2) if mean.se > 2 * own.se else 0
    return Budget(own | {"scatter between runs": scatter})


def _unbiased_mean(estimates: Sequence[Estimate]) -> Estimate:
    values = np.array([estimate.log_z for estimate in estimates])
    return Estimate(float(log_sum_exp(values) - np.log(len(values))), mean_of(estimates).se)


def by_tempering(
    model: CompiledModel,
    target_se: float,
    seed: list[int],
    monitor: Monitor,
    settings: tempering.Settings | None = None,
    most_work: float = MOST_WORK,
) -> Finding:
    """Passing ``settings`` fixes them, where otherwise larger runs follow a failed pair."""
    # Only one run searches for modes beyond the prior's draws. If it finds one, the two runs
    # disagree, and larger ones follow.
    pair, earlier = escalate(
        collapsed(model),
        lambda population: refine(population, target_se * np.sqrt(2), most_work / 3, monitor),
        lambda pair, earlier: judge(_measure(pair, earlier, target_se)).passed,
        seed,
        monitor,
        settings=settings,
        most_work=most_work,
    )
    return _finding(pair, earlier, target_se)


def _raw(pair: Sequence[Refined]) -> Estimate:
    states = [run.population.state for run in pair]
    return _unbiased_mean([Estimate(state.log_z, np.sqrt(state.variance)) for state in states])


def _measure(pair: Sequence[Refined], earlier: Sequence[Refined], target_se: float) -> Measurements:
    """For the checks that larger runs may yet pass."""
    first, second = (run.bridge.estimate for run in pair)
    mean, floor, both = mean_of([first, second]), target_se / 3, {"first": first, "second": second}
    claimed, excess = math.hypot(first.se, second.se) / 2, _raw(pair).log_z - mean.log_z
    found: Measurements = {
        "agreement": measured(first.distance(second, floor), **both),
        "lost mode": measured(excess - 2 * mean.se, excess=excess),
        "settled": not all(run.sound for run in pair),
        "distinct particles": min(run.population.distinct for run in pair),
    }
    if claimed < np.inf:
        found["scatter"] = measured(mean.se / max(target_se, claimed), **both)
    if leads := [run.bridge.estimate.above(mean, target_se) for run in earlier if run.sound]:
        found["earlier run"] = max(leads)
    if not earlier:
        populations = (run.population for run in pair)
        found["new modes"] = max(x.admitted * (len(x.missed_modes) > 8) for x in populations)
    return found


def _finding(pair: Sequence[Refined], earlier: Sequence[Refined], target_se: float) -> Finding:
    populations: list[Population] = [run.population for run in pair]
    estimate, raw = mean_of([run.bridge.estimate for run in pair]), _raw(pair)
    budget = budget_of_mean([run.bridge.budget for run in pair], estimate)
    found: Measurements = _measure(pair, earlier, target_se)
    found |= {"explored": False, "undefined density": max(run.undefined_share for run in pair)}
    if not all(population.finished for population in populations):
        estimate, budget["cut short"] = Estimate(estimate.log_z, np.inf), np.inf
        found = {"explored": True}  # which explains any other failure
    first = populations[0]
    level, account = rounding_noise(first.target.model, first.particles.points, target_se)
    found["rounding noise"] = measured(level, account=account)
    estimates = {"bridge": estimate, "smc": raw}
    estimates["importance"] = _unbiased_mean([run.importance for run in pair])
    runs = [*earlier, *pair]
    estimates |= {f"run {i + 1}": run.bridge.estimate for i, run in enumerate(runs)}
    return Finding(
        "smc",
        estimate.log_z,
        budget,
        found,
        estimates,
        sum(run.population.target.meter.evaluations for run in runs),
        lambda: chains_of(populations, 1000),
        diagnostics={
            "particles": len(populations[0].particles),
            "stages": max(population.state.stage for population in populations),
            "overlap": min(run.bridge.overlap for run in pair),
            "distinct_particles": min(population.distinct for population in populations),
            "modes_added": max(len(population.missed_modes) for population in populations),
            "label_orders": float(np.exp(populations[0].target.log_copies).round()),
        },
    )
