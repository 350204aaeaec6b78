"""Evidence from draws that the user already has, by bridge sampling (Gronau et al. 2017).

Each half of the trace is bridged to a proposal fitted to the other half. Where that leaves the
error too large, the draws become the starting points of a longer bridge or of further sampling.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...inference import EvidenceError
from ...inference.adapter import CompiledModel
from ...inference.batch import in_parallel
from ...inference.monitor import Monitor, expired, in_time, limited, seconds_left, stream
from ...inference.optimisation.optimum import quick_settings
from ...inference.proposals.choice import log_weights
from ...inference.proposals.gaussian import DENSE_LIMIT
from ...inference.smc import tempering
from ...inference.smc.modes import admit, far_points, unexplained_modes
from ...inference.smc.moves import Level, halves
from ...inference.smc.population import Population, explore, fit_guide
from ...inference.target import Meter, Particles
from ..checks import judge, measured
from ..result import Estimate, Finding
from . import trace_checks
from .annealing import annealed_importance
from .bridge import Bridge, bridge, importance
from .refine import refine
from .tempered import MOST_WORK, by_tempering

_FEWEST_DRAWS, _FEWEST_CROSSINGS = 100, 50
_BATCHES = 32  # runs of consecutive draws, whose means are taken as independent
_MOST_AXES_TO_RESAMPLE = 40
_MOST_ON_A_BOUND = 0.003  # of the draws. Leaving them out biases log Z by about their share.


def from_trace(idata: Any) -> Callable[[CompiledModel, float, list[int], Monitor], Finding]:
    return lambda *arguments: _by_bridging(idata, *arguments)


def _by_bridging(
    idata: Any, model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding:
    rng, meter, centred = stream(seed, 0, 5), Meter(), model.recentred(1.0)
    trace_checks.refuse_other_data(model, idata)

    def without_trace(cause: str) -> Finding:
        note = f"The trace was not used, since {cause}."
        return replace(by_tempering(model, target_se, seed, monitor), notes=[note])

    with limited(seconds_left() / 3):  # the bridge needs three such passes over the trace
        read = in_time(lambda: trace_checks.possible_points(centred, idata, rng))
    if read is None:
        return without_trace("there was no time to evaluate it")
    points, heights = read
    chains, draws = len(points), points.shape[1] // 2 * 2
    if chains * draws < _FEWEST_DRAWS or draws < 8:
        raise EvidenceError(
            f"The trace has {chains * draws} draws. At least {_FEWEST_DRAWS} are needed."
        )
    trace_checks.refuse_other_density(model, idata, points, heights)
    if (lost := np.isnan(heights)).sum() > max(1, _MOST_ON_A_BOUND * lost.size):
        return without_trace("too many of its draws were rounded onto a bound")

    # The first half of every chain, and then the second half of every chain.
    points = points[:, :draws].reshape(chains, 2, draws // 2, -1).swapaxes(0, 1)
    settings = tempering.Settings.for_model(model)
    state = tempering.state_at_posterior(
        centred, points.reshape(chains * draws, -1), settings, seed, meter
    )
    particles, target = state.particles, state.target(model, meter)

    def by_chain(x: NDArray) -> NDArray:
        return np.concatenate(x.reshape(2, chains, draws // 2, *x.shape[1:]), axis=1)

    found = trace_checks.convergence(
        model, idata, by_chain(particles.points), by_chain(particles.log_density)
    )
    worth = _independent_share(particles)
    guides = in_parallel(
        lambda half: fit_guide(
            target, particles.points[half], worth * len(particles) / 2, (), settings.gradients
        ),
        halves(len(particles))[::-1],
    )
    few = particles[
        np.linspace(0, len(particles) - 1, min(len(particles), settings.particles)).astype(int)
    ]
    population = Population(
        state, state.mover(target, Level(), guides, rng), few, True, 0.0, history=[few]
    )
    if judge(found).passed and not monitor.expired:
        found["stationary"] = _shift(population, min(1.0, worth * len(particles) / len(few)))

    undefined = meter.undefined
    result, weights = _plain_bridge(population, particles, target_se)
    found["undefined density"] = (meter.undefined - undefined) / len(weights)
    estimates = {"trace": result.estimate, "importance": importance(weights)}
    lacks_tail = _filled_a_tail(population, result, monitor)
    if (lacks_tail or result.se > 1.25 * target_se) and not monitor.expired:
        if model.has_gradient and model.dimension > _MOST_AXES_TO_RESAMPLE and not lacks_tail:
            metrics = [guide.metric for guide in guides]
            more = annealed_importance(
                target, metrics, particles.points, target_se, MOST_WORK, rng, monitor, _BATCHES
            )[0]
            sound = more.crossings >= _FEWEST_CROSSINGS
        else:
            refined = refine(population, target_se, MOST_WORK, monitor)
            more, sound = refined.bridge, refined.sound
        if lacks_tail or more.se < result.se or result.crossings < _FEWEST_CROSSINGS:
            result = more
        found["settled"] = not sound and not monitor.expired
        if (alone := estimates["trace"]).se < 0.2:
            found["further sampling"] = measured(more.estimate.distance(alone), alone=alone)
    excess = (weighed := estimates["importance"]).above(result.estimate, margin=0.05)
    found["importance sampling"] = measured(excess, weighed=weighed)
    if not monitor.expired:
        found["missed mode"] = _missed_share(model, population, result.estimate, monitor)
    return Finding(
        "bridge",
        result.log_z,
        result.budget,
        found,
        {"bridge": result.estimate} | estimates,
        meter.evaluations,
        idata=idata,
        diagnostics={"overlap": result.overlap},
    )


def _filled_a_tail(population: Population, plain: Bridge, monitor: Monitor) -> bool:
    """NUTS, like tempering, seldom reaches the far end of a funnel or of a thin ridge."""
    if population.target.dimension > DENSE_LIMIT or monitor.expired:
        return False
    weighed = population.weigh(3 * len(population.particles))
    tail = population.missing_tail(weighed, plain.log_z, plain.se)
    if tail is not None:
        population.fill(tail, monitor)
    return tail is not None


def _batched(values: NDArray) -> NDArray:
    length = len(values) // _BATCHES
    return values[: length * _BATCHES].reshape(_BATCHES, length, *values.shape[1:])


def _independent_share(particles: Particles) -> float:
    """The effective share of the draws, by batch means, on the slower axes."""
    batches = _batched(np.c_[particles.points[:, :200], particles.log_density])
    slowness = batches.mean(axis=1).var(axis=0) / (batches.var(axis=(0, 1)) + 1e-300)
    return float(min(1.0, 1 / (batches.shape[1] * np.quantile(slowness, 0.9) + 1e-300)))


def _shift(population: Population, worth: float) -> float:
    errors, deviations = trace_checks.shift_under_moves(
        population.mover, population.particles, worth
    )
    if errors > 8 and deviations > 0.5:
        raise EvidenceError(
            f"This model's posterior lies {deviations:.1f} standard deviations or more from the "
            "trace, which is therefore of another model or other data. Sample this model again."
        )
    return errors


def _plain_bridge(
    population: Population, trace: Particles, wanted: float
) -> tuple[Bridge, NDArray]:
    target, guides, rng = population.target, population.mover.guides, population.mover.rng
    ratios = [
        trace.log_density[half] - guide.proposal.log_density(trace.points[half])
        for half, guide in zip(halves(len(trace)), guides, strict=True)
    ]
    batches, weights = _batched(np.concatenate(ratios)), []
    while True:
        for guide in guides:
            drawn = target.evaluate(guide.proposal.draw(len(trace) // 2, rng))
            weights.append(log_weights(drawn, guide.proposal))
        result = bridge(batches, np.concatenate(weights), trust=0.5)
        if not wanted < result.se < 2 * wanted or len(weights) >= 12 or expired():
            return result, np.concatenate(weights)


def _missed_share(
    model: CompiledModel, population: Population, estimate: Estimate, monitor: Monitor
) -> float:
    """Of the posterior, in modes found by climbing from the prior or, if cheap, tempering."""
    target, rng, particles = population.target, population.mover.rng, population.particles
    fitted = population.mover.guides[0].mixture
    scouts = np.vstack(
        [target.fold(target.model.draw(16, rng)), particles.points[:: len(particles) // 4]]
    )
    candidates = unexplained_modes(
        target, particles, fitted, scouts, far_points(target, population.mover.broad, rng)
    )
    moved = admit(target, particles, fitted, candidates, rng)[0]
    share = float(np.mean(moved.tilt != particles.tilt))
    if model.dimension <= _MOST_AXES_TO_RESAMPLE and target.cost < 1e5 and not monitor.expired:
        settings = replace(quick_settings(model), memory=0.55)
        other = explore(model, settings, [*population.state.seed, 4], monitor)
        found = refine(other, 0.03, MOST_WORK / 100, monitor).bridge.estimate
        target.meter.add(other.target.meter.evaluations, 0, 0)
        if monitor.expired:
            found = estimate
        if found.above(estimate, 0.01) > 4:
            share = max(share, -np.expm1(estimate.log_z - found.log_z))
    return share
