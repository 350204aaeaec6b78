"""The evidence of a large model whose posterior is not Gaussian, squeezed between two bounds.

Hamiltonian chains first find the posterior, scales included. Annealing from a Gaussian to it then
gives a log Z that is too low on average, and annealing back from its draws one that is too high
(Grosse, Ghahramani and Adams 2015). Where the two sets of weights overlap they are bridged. Where
they do not, the estimate is midway, and two standard errors reach either bound.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...inference.adapter import CompiledModel
from ...inference.batch import in_parallel
from ...inference.large.ascent import preconditioned_lbfgs, rebalanced
from ...inference.large.curvature import Expansion
from ...inference.large.hamiltonian import EXACT_UP_TO, both_ways, warmed_up
from ...inference.monitor import Monitor, stream
from ...inference.smc.moves import leapfrog_steps
from ..checks import Measurements, judge, measured
from ..result import Budget, Estimate, Finding
from .bridge import bridge
from .matrix_free import KEPT_NUMBERS, LargeFit, laplace_at_peak, rival_of

_WORK = 4e9  # passes over elements, for the draws and again for the annealing
_FEWEST_DRAWS, _MOST_DRAWS, _FEWEST_RUNGS = 24, 100, 32
_EASY_CLIMB = 3000  # in log density: the chains' warm-up can rise this far by itself
# A drift in the log of a scale that counts as none, for a tight target and for a loose one.
_NEGLIGIBLE_DRIFT = 0.1, 0.2


def by_laplace_or_sandwich(
    model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding:
    """Laplace's method, and sampling if that finds the posterior not to be Gaussian."""
    fit = LargeFit.begun(model, stream(seed, 0, 7), monitor)
    laplace = laplace_at_peak(fit, target_se, monitor)
    if laplace.diagnostics["gaussian"] or monitor.expired:
        return laplace
    found = _sandwich(fit, target_se, monitor)
    found.estimates = laplace.estimates | found.estimates
    # Sampling makes Laplace's checks of the shape needless, but not its sighting of another peak.
    if laplace.measurements.get("second climb"):
        found.measurements["second climb"] = True
    if laplace.estimate.se < np.inf:
        floor = laplace.estimates["lower bound"]
        gap = floor.above(found.estimate) if floor.log_z > found.log_z + 1 else 0
        found.measurements["lower bound"] = measured(gap, low=floor)
    # Where the expansion is nearly exact, its next term beats what annealing can afford.
    second = laplace.estimates["second order"]
    better = second.se < found.estimate.se < 10 * laplace.estimate.se < np.inf
    if better and second.distance(found.estimate) < 2 and not found.diagnostics["other_peak"]:
        noise = laplace.budget.get("sampling", 0.0)
        budget = {"sampling": noise, "approximation": max(second.se**2 - noise**2, 0) ** 0.5}
        note = "This is Laplace's value with its next term added, which annealing confirms."
        return replace(found, method="laplace", log_z=second.log_z, budget=budget, notes=[note])
    return found


def by_sandwich(
    model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding:
    return _sandwich(LargeFit.begun(model, stream(seed, 0, 7), monitor), target_se, monitor)


def _sandwich(fit: LargeFit, target_se: float, monitor: Monitor) -> Finding:
    dimension, hyper = fit.model.dimension, fit.hyper
    # A caller who accepts an error of 0.01 for each unknown is taken to have a posterior that mixes
    # slowly, where one long chain beats several short ones.
    loose = target_se > 0.01 * dimension
    # In Hamiltonian trajectories for each group of chains, at about fifteen gradients each.
    affordable = float(np.clip(_WORK / fit.work / 30 * (1 + 2 * loose), 100 * loose, 400))
    chains = 1 if loose else int(np.clip(affordable // 40, 1, 4))
    length = int(min(affordable, 200) if loose else affordable / chains)
    least = 4 if loose else int(np.clip(length // 12, 4, 6))
    # A mode can be a narrow spike that traps the chains. With N unknowns, typical draws have a log
    # density N / 2 below the mode's, so the point where the search began is safer if it is as high.
    near_enough = fit.top.value - fit.foot.value < max(dimension, _EASY_CLIMB)
    start = rebalanced(fit.foot, fit.blocks, fit.rng) if near_enough else fit.top
    # A Markov field has no prior draw, so it starts smoother than is typical. Its scale would fall
    # to match and be slow to recover, so the scale is held fixed for the first stages.
    waiting = 6 if len(hyper) and fit.model.terms(start.point[None]).correction.any() else 0
    stages = waiting, least, 10 - least
    groups = warmed_up(start, hyper, fit.blocks, chains, stages, fit.rng, monitor)
    count = max(_FEWEST_DRAWS, min(length, _MOST_DRAWS, int(KEPT_NUMBERS / dimension / 2 / chains)))
    monitor.report("Sampling", 0.0)
    every = int(np.clip(round(length / count), 1, 4))
    drawn = np.vstack(in_parallel(lambda x: x.run(count, monitor, every=every), groups))

    rungs, most = _FEWEST_RUNGS, 30 * affordable / (2 * chains * leapfrog_steps(groups[0].step))
    while True:
        monitor.report("Annealing", min(1.0, rungs / most))
        lower, upper = both_ways(groups, rungs, monitor)
        estimate = _between(lower, upper)
        more = min(1.5 * rungs * estimate.se / target_se, most)
        if not estimate.se > target_se or not more > 1.5 * rungs or monitor.expired:
            break
        rungs = int(more)
    # Past EXACT_UP_TO the Metropolis test is relaxed, and leapfrog biases each unknown a little.
    inexact = dimension * groups[0].step ** 2 / 8 if dimension > EXACT_UP_TO else 0.0
    drift = _drift(fit, drawn)
    budget = Budget({"annealing": estimate.se, "relaxed Metropolis test": inexact, "drift": drift})

    found: Measurements = {}
    if monitor.expired:
        budget["cut short"] = np.inf
    else:
        found |= _mixing(fit, drawn, _NEGLIGIBLE_DRIFT[loose])
        gap = budget.se / max(target_se, 0.1)
        found["annealing gap"] = measured(gap, low=np.median(lower), high=np.median(upper))
    middle, moving = drawn.mean(axis=(0, 1)), fit.top.metric.moving
    near = Expansion.at(fit.top.objective, middle, fit.top.metric)
    mode = (
        preconditioned_lbfgs(
            near, fit.blocks, (1e-5 if loose else 1e-7) * dimension, fit.rng, monitor
        )
        if not moving.all()
        else fit.top
    )
    found |= fit.other_peaks(mode.point)
    bounds = {
        name: Estimate(float(x.mean()), float(x.std(ddof=1) / np.sqrt(len(x))))
        for name, x in (("annealed in", lower), ("annealed out", upper))
    }
    low, high = bounds.values()
    crossed = low.above(high, math.hypot(inexact, drift)) if low.log_z > high.log_z + 3 else 0
    found["crossed bounds"], rival = measured(crossed, low=low, high=high), None
    if judge(found).passed and not loose and not monitor.expired:
        rival = rival_of(fit.model, mode, fit.rng, monitor)
        found["second climb"] = rival is not None and not _reaches_towards(drawn, mode.point, rival)
    return Finding(
        "bridge",
        estimate.log_z,
        budget,
        found,
        {"bridge": Estimate(estimate.log_z, budget.se)} | bounds,
        fit.meter.evaluations,
        idata=fit.posterior(drawn, mode.point),
        diagnostics={
            "matrix_free": True,
            "other_peak": rival is not None,
            "rungs": rungs,
            "step": groups[0].step,
        },
        held_to_target=False,
    )


def _reaches_towards(drawn: NDArray, start: NDArray, end: NDArray) -> bool:
    """Whether some draw has gone half of the way, with each axis in units of the draws' spread."""
    way = (end - start) / (drawn.var(axis=(0, 1)) + 1e-300)
    return bool((drawn @ way).max() > (start + end) @ way / 2)


def _between(lower: NDArray, upper: NDArray) -> Estimate:
    if len(lower) >= 8 and (bridged := bridge(upper[:, None], lower)).overlap > 0.3:
        return bridged.estimate
    low, high = np.median(lower), np.median(upper)
    if not np.isfinite(low):
        return Estimate(float(high), np.inf)
    spreads = (1.5 * np.median(np.abs(x - np.median(x))) for x in (lower, upper))
    scatter = np.hypot(*spreads) / np.sqrt(len(lower) - 1) / 2
    return Estimate(float(low + high) / 2, float(np.hypot((high - low) / 4, scatter)))


def _drift(fit: LargeFit, drawn: NDArray) -> float:
    """What it may cost that the log density still moves while sampling. The bounds assume not.

    They are off by the divergence of the chains from the posterior, which for a small shift in the
    mean log density is its square over twice that density's variance, about N.
    """
    ends = [fit.top.objective(drawn[:, [k, k + 1]].reshape(-1, drawn.shape[2]))[0] for k in (0, -2)]
    chance = 2 * np.sqrt(drawn.shape[2] / len(drawn))
    shift = max(abs(float(ends[1].mean() - ends[0].mean())) - chance, 0.0)
    return min(shift / 2, shift**2 / drawn.shape[2])


def _as_scales(fit: LargeFit, drawn: NDArray) -> NDArray:
    """The scales' coordinates, with the log of the value for a scale that has a floor.

    Close to the floor, its coordinate can run a long way while the value hardly changes.
    """
    scales, ends = drawn[:, :, fit.hyper], drawn[0, :2].copy()
    ends[:, fit.hyper] = [[-50.0], [50.0]]
    for name, (floor, ceiling) in fit.model.free_values(ends).items():
        column = fit.model.blocks[name].columns.start
        if floor.size == 1 and column in fit.hyper and 0 < floor.item() < 1e-9 * ceiling.item():
            values = [fit.model.free_values(chain)[name].ravel() for chain in drawn]
            scales[:, :, list(fit.hyper).index(column)] = np.log(values)
    return scales


def _mixing(fit: LargeFit, drawn: NDArray, negligible: float) -> Measurements:
    """For the scale that drifts most, or on which the chains disagree most."""
    if not len(fit.hyper):
        return {}
    scales = _as_scales(fit, drawn)
    early, late = (half.mean(axis=1) for half in np.array_split(scales, 2, axis=1))
    spread = scales.std(axis=(0, 1))
    drift = np.abs((late - early).mean(axis=0)) / np.maximum(spread, negligible)
    within = np.maximum(2 * scales.std(axis=1).mean(axis=0), negligible)
    apart = scales.mean(axis=1).std(axis=0) / within
    doubt = np.maximum(drift, apart)
    return {"mixing": measured(doubt.max(), name=fit.model.name_of(fit.hyper[doubt.argmax()]))}
