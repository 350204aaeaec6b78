"""The Laplace approximation: a Gaussian at each mode, in PyMC's unconstrained coordinates.

log Z = log sum over modes of [posterior density at the mode x the Gaussian's volume].

The number reported is that plain sum. Importance sampling from the Gaussians, and a bridge to the
particles that found the modes, say how far off it is.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...inference import EvidenceError
from ...inference.adapter import CompiledModel
from ...inference.monitor import Monitor, expired, stream
from ...inference.optimisation.lbfgs import lbfgs, local_gaussian
from ...inference.optimisation.optimum import natural_objective, quick_settings, restarted_lbfgs
from ...inference.proposals.choice import log_weights
from ...inference.proposals.gaussian import Gaussian, fit_gaussian
from ...inference.proposals.mixture import Mixture, log_sum_exp, student
from ...inference.smc.modes import posterior_objective
from ...inference.smc.population import Population, explore
from ...inference.target import Target
from ..checks import Measurements, measured
from ..result import Estimate, Finding, Split
from .bridge import bridge, importance

_MOST_MODES = 64


def by_laplace(
    model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding:
    for name, block in model.blocks.items():
        if block.discrete:
            raise EvidenceError(
                f"The Laplace method cannot treat the discrete '{name}'. Use method='auto'."
            )
    population, rng = explore(model, quick_settings(model), seed, monitor), stream(seed, 0, 2)
    population.settle(monitor, 2)
    target = replace(population.target, model=model.recentred(1.0))
    points, modes, log_masses, peaked = _modes(target, population, rng)
    if model.centring and not peaked:
        # A centred hierarchy's density can grow without limit as its scale shrinks. The uncentred
        # form has the same integral, and may have a peak.
        target = replace(target, model=model.recentred(0.0))
        points, modes, log_masses, peaked = _modes(target, population, rng)
    log_z = float(log_sum_exp(log_masses))
    mixture = student(modes, np.exp(log_masses - log_z) + 1e-12)

    count = 100 if monitor.expired else int(np.clip(1e9 / target.cost, 1000, 20_000))
    drawn = target.evaluate(mixture.draw(count, rng))
    at_draws = log_weights(drawn, mixture)
    at_particles = target.evaluate(points).log_density - mixture.log_density(points)
    weighed, bridged = importance(at_draws), bridge(at_particles[:, None], at_draws, trust=0.3)
    check = max(weighed, bridged.estimate, key=lambda other: abs(other.log_z - log_z))
    shift, edge = check.log_z - log_z, _at_boundary(target, modes[0])
    estimate = Estimate(log_z, float(np.hypot(shift, check.se)))
    found: Measurements = {
        "explored": not population.finished,
        "smooth peak": not peaked,
        "edge of the prior": measured(edge is not None, name=edge),
        "Gaussian error": measured(abs(shift), shift=shift),
        "Gaussian overlap": bridged.overlap,
    }

    top = modes[0].mean[None]
    terms = target.model.terms(top)
    fit, prior = terms.likelihood.item(), (terms.prior - target.model.log_jacobian(top)).item()
    return Finding(
        "laplace",
        log_z,
        {"approximation": abs(shift), "sampling": check.se},
        found,
        {"laplace": estimate, "importance": weighed, "bridge": bridged.estimate},
        target.meter.evaluations,
        lambda: _gaussian_chains(target, mixture, seed),
        split=Split(fit, log_z - fit - prior, prior),
        diagnostics={
            "modes": len(modes),
            "overlap": bridged.overlap,
        },
        held_to_target=False,
    )


def _modes(
    target: Target, population: Population, rng: np.random.Generator
) -> tuple[NDArray, list[Gaussian], NDArray, bool]:
    """The particles; the modes, heaviest first; their log masses; and whether they are peaks."""
    points = target.adopt(population.target, population.particles.points, rng)
    metric = fit_gaussian(points, len(points) / 2)
    objective = posterior_objective(target, metric, precise=True)
    found: list[tuple[float, Gaussian, bool]] = []
    centres = [
        x.mean for x in (*population.missed_modes, *population.mover.guides[0].mixture.components)
    ]
    starts = np.vstack(
        [target.adopt(population.target, np.array(centres), rng), points[:: len(points) // 8]]
    )
    for _ in range(4):
        known = len(found)
        tops, heights, _ = lbfgs(objective, starts, metric, 200, 1e-4)
        for top in target.fold(tops[np.argsort(-heights)[: np.isfinite(heights).sum()]]):
            if len(found) < (1 if expired() else _MOST_MODES) and _is_new(top, found):
                top, height, converged = restarted_lbfgs(objective, top, metric)
                top = target.fold(top[None])[0]
                if _is_new(top, found):
                    mode, peaked = local_gaussian(objective, top, metric, rounds=2)
                    log_mass = height + target.log_copies - mode.log_normaliser
                    found.append((log_mass, mode, peaked and converged))
        if len(found) == known:
            break
        nearest = np.min([mode.distances(points) for _, mode, _ in found], axis=0)
        starts = points[np.argsort(-nearest)[:12]]
    if not found:
        height = float(np.median(target.evaluate(points).log_density))
        found = [(height - metric.log_normaliser, metric, False)]
    found = [x for x in found if x[2]] or found[:1]
    log_masses, modes, peaked = zip(*sorted(found, key=lambda x: -x[0]), strict=True)
    return points, list(modes), np.array(log_masses), peaked[0]


def _is_new(top: NDArray, found: list[tuple[float, Gaussian, bool]]) -> bool:
    return all(mode.distances(top[None])[0] > 0.25 for _, mode, _ in found)


def _at_boundary(target: Target, mode: Gaussian) -> str | None:
    """Transformed, a density always peaks inside. In the variable's own units it may not."""
    top = lbfgs(natural_objective(target, "map", mode), mode.mean[None], mode, 100, 1e-9)[0][0]
    for block in target.model.blocks.values():
        shift = np.abs(top - mode.mean)[block.columns]
        if block.bounded and (shift > 5).any():
            return target.model.name_of(block.columns.start + int(shift.argmax()))
    return None


def _gaussian_chains(target: Target, mixture: Mixture, seed: list[int]) -> list[dict[str, NDArray]]:
    rng, gaussians = stream(seed, 0, 3), replace(mixture, freedom=1e6)
    return [target.model.values(target.fold(gaussians.draw(1000, rng)), rng) for _ in range(2)]
