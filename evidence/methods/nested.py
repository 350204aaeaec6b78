"""Nested sampling (Skilling 2006), with half of the live points replaced at a time.

The evidence is the integral of the likelihood over the prior volume X that exceeds it. At each
level the lower half of the live points die, the volume shrinks by the share that survive, and the
SMC moves spread the survivors out again above the new floor. Counting survivors, where the classic
scheme assumes a shrinkage, makes it right on plateaus (Salomone et al. 2018).

Nested sampling cannot see a spike below its stopping point, nor tell if its moves mixed badly. A
tempered run therefore comes first: it says how high the likelihood goes, and checks the result.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ...inference.adapter import CompiledModel
from ...inference.batch import in_parallel
from ...inference.monitor import Monitor, in_time, stream
from ...inference.proposals.mixture import log_sum_exp
from ...inference.smc import tempering
from ...inference.smc.moves import Level
from ...inference.target import Meter, Target
from ..checks import measured
from ..result import Budget, Estimate, Finding
from .tempered import MOST_WORK, budget_of_mean, by_tempering, mean_of

_LEFT_OVER = np.log(1e-3)  # of the evidence, that the last live points could still hold
_MOST_LIVE = 25_000  # a run's points are evaluated together, which no time limit can interrupt
_MOST_NUMBERS = 400_000  # in one run's live points
_KEPT_DRAWS = 1000
_COSTLY = 1e4  # passes over elements, past which a point costs more than its bookkeeping


@dataclass(frozen=True)
class _Run:
    estimate: Estimate
    finished: bool
    curve: NDArray  # log X and log L at each level
    draws: NDArray  # in the model's first coordinates
    meter: Meter


def _run(
    model: CompiledModel, live: int, ceiling: float, seed: list[int], monitor: Monitor
) -> _Run:
    settings = tempering.Settings(live, live, 0.2, 60 + 4 * model.dimension, gradients=False)
    meter, whole = Meter(), Target(model)
    state = tempering.start(model, settings, seed, meter)
    log_volume, log_z = state.log_z, -np.inf
    levels, curve, draws = [], [], np.zeros((_KEPT_DRAWS, model.dimension))
    while True:
        rng, tilt = stream(seed, 1 + state.stage), state.particles.tilt
        floor = np.sort(tilt)[len(tilt) // 2]
        floor = floor if floor < tilt.max() else np.max(tilt[tilt < floor], initial=-np.inf)
        done = floor == -np.inf or log_volume + max(ceiling, tilt.max()) < log_z + _LEFT_OVER
        last = done or monitor.expired
        dead = np.flatnonzero(last | (tilt <= floor))
        log_weights = log_volume + tilt[dead] - np.log(len(tilt))
        gained = float(log_sum_exp(log_weights))
        log_z = np.logaddexp(log_z, gained)
        levels.append(
            (gained, float(log_sum_exp(2 * log_weights)), len(tilt), len(tilt) - len(dead))
        )
        renewed = np.flatnonzero(rng.random(_KEPT_DRAWS) < np.exp(gained - log_z))
        if len(renewed):
            chosen = rng.permutation(dead[tempering.resample(log_weights, len(renewed), rng)])
            draws[renewed] = whole.adopt(
                state.target(model, meter), state.particles.points[chosen], rng
            )
        if last:
            estimate = Estimate(
                float(log_z), float(np.sqrt(state.variance + _variance(levels, log_z)))
            )
            return _Run(estimate, done, np.array([*curve, (log_volume, tilt.max())]), draws, meter)
        log_volume += np.log1p(-len(dead) / len(tilt))
        curve.append((log_volume, floor))
        survivors = state.particles[
            tempering.resample(np.where(tilt > floor, 0.0, -np.inf), live, rng)
        ]
        level = Level(0.0, floor)
        state = tempering.rejuvenate(model, replace(state, particles=survivors), level, meter, rng)
        monitor.report(
            "Nesting", 1 - np.exp(log_volume + ceiling - np.logaddexp(log_z, log_volume + ceiling))
        )


def _variance(levels: list[tuple[float, float, int, int]], log_z: float) -> float:
    """Each level is a mean over its points: of their own weight, or of all that lies above."""
    above, variance = 1.0, 0.0
    for gained, squares, count, survivors in levels:
        whole, above = above, above - np.exp(gained - log_z)
        variance += np.exp(squares - 2 * log_z) + above**2 / max(survivors, 1) - whole**2 / count
    return max(float(variance), 0.0)


def _highest_tilt(model: CompiledModel, check: Finding) -> float:
    points = model.points_of(check.chains()[0], np.random.default_rng(0))
    return float(Target(model).evaluate(points).tilt.max())


def by_nesting(
    model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding:
    """Where the time limit comes first, the result is the tempered run's."""
    check = by_tempering(model, loose := max(target_se, 0.03), seed, monitor)
    check.notes.append("This is the tempered run's result: nested sampling ran out of time.")
    if monitor.expired:
        return check
    ceiling, usual = _highest_tilt(model, check), tempering.Settings.for_model(model)
    costly = Target(model).cost > _COSTLY
    live = min(usual.particles, max(128, 16 * model.dimension)) if costly else usual.particles
    # The variance falls as one over the live points, so a pilot run shows how many are needed.
    pilot = _run(model, live, ceiling, [*seed, 2], monitor)
    needed = min(1.1 * (pilot.estimate.se / target_se) ** 2, 2 * MOST_WORK / pilot.meter.work)
    largest = min(_MOST_NUMBERS / model.dimension, _MOST_LIVE)
    count = max(4, int(np.ceil(needed * live / largest / 2)) * 2)
    live = 2 * int(max(1, needed / count) * live / 2)
    jobs = [partial(_run, model, live, ceiling, [*seed, 3, i], monitor) for i in range(count)]
    runs = [run for run in in_parallel(in_time, jobs) if run]
    evaluations = check.evaluations + sum(run.meter.evaluations for run in [pilot, *runs])
    runs = [run for run in runs if run.finished] or [pilot]
    if not runs[0].finished:
        return check
    estimate = mean_of([run.estimate for run in runs]) if len(runs) > 1 else runs[0].estimate
    rng = stream(seed, 0, 4)
    return Finding(
        "nested",
        estimate.log_z,
        budget_of_mean([Budget({"sampling": run.estimate.se}) for run in runs], estimate),
        {
            "second opinion": measured(estimate.distance(check.estimate), other=check.estimate),
            "earlier run": pilot.estimate.above(estimate, margin=1),
        },
        {"nested": estimate} | {name: check.estimates[name] for name in ("bridge", "smc")},
        evaluations,
        lambda: [model.values(run.draws, rng) for run in runs[:4]],
        diagnostics={
            "live_points": live,
            "runs": len(runs),
            "log_volume": runs[0].curve[:, 0].tolist(),
            "log_likelihood": runs[0].curve[:, 1].tolist(),
        },
        inner=check.judged(loose).within("In the tempered run that checks it"),
    )
