"""Find the modes that tempering missed, and give them their share of the particles.

Tempering misses a mode whose share of the tempered density stays tiny until late, such as a narrow
spike on a broad slab. Its basin may still be wide, so climb from particles of every stage. A top
that the particles do not explain gets a Gaussian, and importance sampling weighs it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..optimisation.lbfgs import Objective, by_differences, lbfgs, local_gaussian
from ..proposals.gaussian import DENSE_LIMIT, Gaussian, fit_gaussian
from ..proposals.mixture import Mixture, log_sum_exp, student
from ..target import Particles, Target
from .settings import MODES
from .tempering import resample


def continuous_metric(target: Target, points: NDArray) -> Gaussian:
    """The points' Gaussian, made diagonal if a climb must leave discrete axes alone."""
    discrete = discrete_axes(target)
    if not discrete.any():
        return fit_gaussian(points, len(points) / 2)
    scale = np.where(discrete, 0.2, points.std(axis=0) + 1e-9)
    return Gaussian.diagonal(points.mean(axis=0), scale)


def discrete_axes(target: Target) -> NDArray:
    discrete = np.zeros(target.dimension, bool)
    for block in target.model.blocks.values():
        discrete[block.columns] = block.discrete
    return discrete


def posterior_objective(
    target: Target, metric: Gaussian, precise: bool = False, prior: bool = True
) -> Objective:
    """The log posterior density of the coordinates in any order, or without ``prior`` its tilt."""
    whole = target.unfolded()

    def height(particles: Particles) -> NDArray:
        tilt = np.where(particles.base > -np.inf, particles.tilt, -np.inf)
        return particles.log_density if prior else tilt

    if not target.model.has_gradient:
        scale = np.where(discrete_axes(target), 0.0, metric.scale)
        return by_differences(lambda x: height(whole.evaluate(x)), scale, central=precise)

    def objective(points: NDArray) -> tuple[NDArray, NDArray]:
        particles, gradient = whole.gradient(points, 1.0, base=prior)
        return height(particles), gradient

    return objective


def far_points(target: Target, broad: Gaussian, rng: np.random.Generator) -> NDArray:
    """Pairs of opposite points, further and further outside the prior's bulk."""
    reach = np.array(MODES.reaches)[:, None]
    steps = reach * broad.scale * rng.choice([-1.0, 1.0], (len(reach), target.dimension))
    # A bounded variable's coordinate is a logarithm, and would overflow at the full reach.
    for block in target.model.blocks.values():
        if block.bounded or block.discrete:
            steps[:, block.columns] *= (1 + np.log(reach)) / reach * (not block.discrete)
    return broad.mean + np.vstack([steps, -steps])


def with_a_component_redrawn(
    target: Target, particles: Particles, count: int, rng: np.random.Generator
) -> NDArray:
    """Particles with one labelled component drawn from the prior, and every third with all."""
    if not (target.folds and count):
        return particles.points[:0]
    labels, rows = target.folds[0][0], np.arange(count)[:, None]
    columns = labels.columns[:, (labels.columns < target.dimension).all(axis=0)]
    columns = columns[np.arange(count) % len(columns)]
    points = particles.points[rng.integers(len(particles), size=count)]
    fresh = target.model.draw(count, rng)
    points[rows, columns] = fresh[rows, columns]
    points[::3] = fresh[::3]
    return points


def ceiling_of(target: Target, points: NDArray) -> NDArray:
    """Coordinates at which a positive variable is a million times its largest likely value.

    Searches stop there. Further out, a user's own gammaln(n + size) - gammaln(size) loses n to
    rounding, and the density can be far too high while looking smooth.
    """
    model = target.model
    top = np.nan_to_num(np.vstack([points, model.draw(200, np.random.default_rng(0))])).max(axis=0)
    values, ceiling = model.free_values(np.array([top, top + 1])), np.full(len(top), np.inf)
    for name, block in model.blocks.items():
        if block.bounded and block.shape == values[name].shape[1:]:
            slope = np.diff(np.log(np.abs(values[name])), axis=0).ravel()
            ceiling[block.columns] = np.where(
                slope > 0, top[block.columns] + MODES.ceiling / slope, np.inf
            )
    return ceiling


def capped(objective: Objective, ceiling: NDArray) -> Objective:
    def below(points: NDArray) -> tuple[NDArray, NDArray]:
        values, gradient = objective(points)
        return np.where((points > ceiling).any(axis=1), -np.inf, values), gradient

    return below


def typical_log_z(particles: Particles, fitted: Mixture) -> float:
    """The evidence of the region that the particles cover, roughly."""
    return float(np.median(particles.log_density - fitted.log_density(particles.points)))


def unexplained_modes(
    target: Target, particles: Particles, fitted: Mixture, scouts: NDArray, outposts: NDArray | None
) -> list[Gaussian]:
    """Gaussians at the tops where the posterior is much higher than the particles suggest."""
    if discrete_axes(target).all():
        return []
    metric = continuous_metric(target, particles.points)
    ceiling = ceiling_of(target, particles.points)
    objective = capped(posterior_objective(target, metric), ceiling)
    iterations = 15 if target.model.calls_python else 60 if target.folds else 30
    # Where gradients make it cheap, go right to the top: a spike may stand exactly there.
    tolerance = 1e-11 if target.model.has_gradient else 0.05
    if outposts is not None:
        # Where data and prior conflict, the main mode can lie beyond any draw from the prior.
        outposts = outposts[:: 1 + target.model.calls_python]
        leads = np.vstack([scouts[:: -max(1, len(scouts) // 3)], outposts])
        data_alone = capped(posterior_objective(target, metric, prior=False), ceiling)
        led = lbfgs(data_alone, leads, metric, iterations, min(tolerance, 1e-5))[0]
        scouts = np.vstack([scouts, outposts, led])
    tops, heights, _ = lbfgs(objective, scouts, metric, iterations, tolerance)
    tops, heights = target.fold(tops), heights + target.log_copies
    log_z = typical_log_z(particles, fitted)
    explained = fitted.log_density(tops) + log_z
    found: list[Gaussian] = []
    for i in np.argsort(-heights):
        if heights[i] > explained[i] + MODES.surprise and len(found) < MODES.most_new:
            if target.dimension > DENSE_LIMIT:
                mode = Gaussian(tops[i], metric.scale, metric.directions, metric.stretch)
            else:
                mode = local_gaussian(objective, tops[i], metric)[0]
            shape = mode.log_density(tops)
            explained = np.logaddexp(explained, shape - shape[i] + heights[i])
            if heights[i] - shape[i] > log_z + np.log(MODES.least_share) - 3:
                found.append(mode)
    return found


def admit(
    target: Target,
    particles: Particles,
    fitted: Mixture,
    candidates: Sequence[Gaussian],
    rng: np.random.Generator,
) -> tuple[Particles, list[Gaussian]]:
    """Move particles into the candidates that hold mass which they lack, and return those too."""
    if not candidates:
        return particles, []
    each = max(40, len(particles) // 4)
    proposal = student(candidates)
    drawn = target.evaluate(np.vstack([student([mode]).draw(each, rng) for mode in candidates]))
    new = proposal.log_density(drawn.points) + np.log(len(candidates))
    old = fitted.log_density(drawn.points)
    # Only the mass that lies where the particles' own density is negligible counts as new.
    counts = (new > old + 3) & (drawn.points <= ceiling_of(target, particles.points)).all(axis=1)
    log_weights = np.where(counts, drawn.log_density - new - np.log(each), -np.inf)
    with np.errstate(divide="ignore"):  # a constraint may forbid every draw of a candidate
        masses = log_sum_exp(log_weights.reshape(-1, each).T)
    total = np.logaddexp(typical_log_z(particles, fitted), log_sum_exp(masses))
    joint = proposal.log_joint(proposal.distances(particles.points)) + np.log(len(candidates))
    present = (joint > fitted.log_density(particles.points) + 3).mean(axis=1)
    kept = np.exp(masses - total) > 3 * present + MODES.least_share
    if not kept.any():
        return particles, []
    log_share = float(log_sum_exp(masses[kept]) - total)
    replaced = rng.random(len(particles)) < np.exp(log_share)
    arrivals = resample(np.where(np.repeat(kept, each), log_weights, -np.inf), len(particles), rng)
    particles = particles.updated(replaced, drawn[rng.permutation(arrivals)])
    return particles, [mode for mode, keep in zip(candidates, kept, strict=True) if keep]


def weigh_strays(
    target: Target, strays: NDArray, fitted: Mixture, log_z: float
) -> tuple[NDArray, list[Gaussian]]:
    """For points that no move can shift: which sit in modes of no weight, and the other modes.

    Tempering leaves particles behind in minor modes, in numbers that have nothing to do with those
    modes' mass.
    """
    weightless, missed_modes = np.zeros(len(strays), bool), []
    if target.dimension > DENSE_LIMIT or discrete_axes(target).any():
        return weightless, missed_modes
    metric = fitted.components[int(fitted.weights.argmax())]
    objective, unplaced = posterior_objective(target, metric), np.ones(len(strays), bool)
    some = np.unique(np.linspace(0, len(strays) - 1, 2 * MODES.most_new).astype(int))
    tops, heights, _ = lbfgs(objective, strays[some], metric, 40, 0.02)
    for i, top, height in zip(some, tops, heights + target.log_copies, strict=True):
        if unplaced[i] and height > fitted.log_density(top[None])[0] + log_z + MODES.surprise:
            mode, peaked = local_gaussian(objective, top, metric, rounds=2)
            inside = peaked & (mode.distances(strays) < 25 + 3 * target.dimension)
            unplaced &= ~inside
            if height - mode.log_normaliser < log_z + np.log(MODES.least_share):
                weightless |= inside
            elif inside.any():
                missed_modes.append(mode)
    return weightless, missed_modes
