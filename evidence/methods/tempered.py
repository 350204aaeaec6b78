"""Evidence by SMC: pairs of independent runs, each ended with a bridge, until a pair agrees.

A run that misses part of the posterior reports too little evidence, and cannot know it. Two runs
seldom miss the same part. When they differ, two larger runs follow, which are shown everything
that the earlier ones found.
"""

from collections.abc import Sequence

import numpy as np

from ...inference.adapter import CompiledModel, examine
from ...inference.monitor import Monitor
from ...inference.proposals.mixture import log_sum_exp
from ...inference.smc import tempering
from ...inference.smc.population import Population, chains_of, explore, independent_runs
from ...inference.structure.collapsed import collapsed
from ..result import Estimate, Finding, with_error
from .refine import Refined, refine

MOST_WORK = 1.2e11  # for each run: about half a minute of one core, or 120,000 calls of Python
_MOST_EFFORT = 3
_AGREEMENT = 3.5  # standard errors
# By Markov's inequality, an unbiased estimate is this much too high under 5% of the time.
_RAW_SURPRISE = 3.0


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Of independent estimates. If they scatter far more than they claim, the scatter counts."""
    values, errors = np.array(estimates).T
    claimed, scatter = (
        x / np.sqrt(len(values)) for x in (np.sqrt(np.mean(errors**2)), values.std(ddof=1))
    )
    return Estimate(float(values.mean()), float(scatter if scatter > 2.5 * claimed else claimed))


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
    model = collapsed(model)
    earlier: list[Refined] = []
    effort = 0
    while True:
        known = [run.population for run in earlier]
        chosen = settings or tempering.Settings.for_model(model, effort)

        def run(index: int, chosen=chosen, known=known, effort=effort) -> Refined:  # noqa: ANN001
            # One look beyond the prior is enough: if it finds a mode, the pair will disagree.
            population = explore(model, chosen, [*seed, effort, index], monitor, known, not index)
            return refine(population, target_se * np.sqrt(2), most_work / 3, monitor)

        pair = independent_runs(model, chosen, run, 2)
        if earlier and not all(run.population.finished for run in pair):
            pair, earlier = earlier[-2:], earlier[:-2]
        doubts = _doubts(pair, earlier, target_se)
        spent = max(run.population.tempering_work for run in pair)
        affordable = 5 * spent < most_work and effort < _MOST_EFFORT and settings is None
        if not doubts or monitor.expired or not affordable:
            return _finding(pair, earlier, doubts, target_se, monitor)
        earlier, effort = [*earlier, *pair], effort + 1


def _raw(pair: Sequence[Refined]) -> Estimate:
    states = [run.population.state for run in pair]
    return _unbiased_mean([Estimate(state.log_z, np.sqrt(state.variance)) for state in states])


def _doubts(pair: Sequence[Refined], earlier: Sequence[Refined], target_se: float) -> list[str]:
    """The reasons for larger runs."""
    first, second = (run.bridge.estimate for run in pair)
    mean, floor = mean_of([first, second]), target_se / 3
    remedy = "Reparameterise the model or narrow its priors, or check with method='nested'."
    doubts = []
    scattered = mean.se > 1.5 * max(target_se, np.hypot(first.se, second.se) / 2)
    if first.distance(second, floor) > _AGREEMENT or scattered:
        doubts.append(
            f"Two independent runs gave {with_error(*first)} and {with_error(*second)}, so at "
            f"least one missed part of the posterior. {remedy}"
        )
    highest = [run.bridge.estimate for run in earlier if run.sound]
    if any(x.log_z > mean.log_z and x.distance(mean, 3 * floor) > 4 for x in highest):
        doubts.append(f"An earlier, smaller run found more evidence than the final ones. {remedy}")
    if (excess := _raw(pair).log_z - mean.log_z) > _RAW_SURPRISE + 2 * mean.se:
        doubts.append(
            f"Tempering found {excess:.1f} more log evidence than the final particles account "
            f"for, so a mode was lost on the way. {remedy}"
        )
    if not all(run.sound for run in pair):
        doubts.append(
            "The particles have not settled on the posterior: they are still drifting, or the "
            f"proposal fitted to them meets mass that they do not. {remedy}"
        )
    if any(run.population.distinct < 0.3 for run in pair):
        doubts.append(f"Most particles are copies of a few, which no move could shift. {remedy}")
    # A search that has just turned up most of the posterior has probably not turned up all of it.
    if not earlier and any(
        len(run.population.missed_modes) > 8 and run.population.admitted > 0.3 for run in pair
    ):
        doubts.append(f"The search keeps finding new modes, so more may be missing. {remedy}")
    return doubts


def shortfall_problems(se: float, target_se: float, monitor: Monitor, remedy: str) -> list[str]:
    if se <= 1.5 * target_se:
        return []
    cause = "the time limit" if monitor.expired else "its budget of work"
    remedy = "Allow more time." if monitor.expired else remedy
    return [
        f"The run stopped at {cause} with a standard error of {se:.2g}, short of the target "
        f"{target_se:g}. {remedy} Or raise target_se, if this precision is enough."
    ]


def undefined_problems(share: float) -> list[str]:
    if share < 0.01:
        return []
    return [
        f"The density is NaN at {share:.0%} of the points tried near the posterior, and was taken "
        "as zero there. Find the overflow or the invalid parameter, and work in logarithms."
    ]


def _finding(
    pair: Sequence[Refined],
    earlier: Sequence[Refined],
    doubts: list[str],
    target_se: float,
    monitor: Monitor,
) -> Finding:
    populations: list[Population] = [run.population for run in pair]
    estimate, raw = mean_of([run.bridge.estimate for run in pair]), _raw(pair)
    problems = doubts + undefined_problems(max(run.undefined_share for run in pair))
    if not all(population.finished for population in populations):
        estimate = Estimate(estimate.log_z, np.inf)
        problems = [
            "The run was stopped before it had explored the posterior, so this log Z may be far "
            "too low. Allow more time, or use priors nearer to the data."
        ]
    elif not doubts:
        remedy = "Reparameterise so that the posterior is closer to Gaussian."
        problems += shortfall_problems(estimate.se, target_se, monitor, remedy)
    problems += examine(populations[0].target.model, populations[0].particles.points, target_se)
    estimates = {"bridge": estimate, "smc": raw}
    estimates["importance"] = _unbiased_mean([run.importance for run in pair])
    runs = [*earlier, *pair]
    estimates |= {f"run {i + 1}": run.bridge.estimate for i, run in enumerate(runs)}
    return Finding(
        "smc",
        estimate,
        problems,
        estimates,
        sum(run.population.target.meter.evaluations for run in runs),
        lambda: chains_of(populations, 1000),
        diagnostics={
            "particles": len(populations[0].particles),
            "stages": max(population.state.stage for population in populations),
            "overlap": min(run.bridge.overlap for run in pair),
            "pareto_shape": max(run.pareto_shape for run in pair),
            "distinct_particles": min(population.distinct for population in populations),
            "modes_added": max(len(population.missed_modes) for population in populations),
            "label_orders": float(np.exp(populations[0].target.log_copies).round()),
        },
    )
