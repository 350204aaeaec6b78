"""Metropolis moves for a population of particles, and the choice between them.

Each half of the population takes its proposals from a guide fitted to the other half, so that no
particle's own position shapes its proposal. The moves have different strengths:

- ``independent``: a fresh draw from the guide, which ends the work where the guide fits;
- ``local``: a Crank-Nicolson step within the guide's nearest component;
- ``differential``: a multiple of the difference of two particles, on a few axes (ter Braak 2006);
- ``redraw``: one axis or one labelled component from the base, which keeps scanning for modes;
- ``hamiltonian``: leapfrog steps, for high dimensions and funnels.

Each is used in proportion to the distance that it has lately moved the particles for its cost.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..monitor import expired
from ..proposals.choice import Proposal
from ..proposals.gaussian import Gaussian, squared_norms
from ..proposals.mixture import Mixture
from ..target import Particles, Target
from .settings import MOVES

# Near the rates that are optimal for a random walk, 0.23, and for a trajectory, 0.65.
_ACCEPTANCE = {"local": 0.35, "differential": 0.25, "hamiltonian": 0.7}
_LARGEST_SCALE = {"local": 1.0, "differential": 1.0, "hamiltonian": 1.2}
_QUARTER_TURN = 1.5  # of a trajectory in a white Gaussian, which then has forgotten its start


@dataclass(frozen=True)
class Level:
    """The density that the moves preserve: exp(base + beta tilt), where tilt > floor."""

    beta: float = 1.0
    floor: float = -np.inf

    def log_density(self, particles: Particles) -> NDArray:
        tilted = particles.base + self.beta * particles.tilt if self.beta else particles.base
        return np.where(particles.tilt > self.floor, tilted, -np.inf)


@dataclass(frozen=True)
class Guide:
    """What half of the population has learnt about the target's shape."""

    points: NDArray
    metric: Gaussian
    mixture: Mixture
    proposal: Proposal

    @cached_property
    def variances(self) -> NDArray:
        return self.points.var(axis=0) + 1e-300


@dataclass
class Tuning:
    """Step sizes and recent results, by the name of the move."""

    scales: dict[str, float] = field(
        default_factory=lambda: {"local": 0.7, "differential": 0.7, "hamiltonian": 0.4}
    )
    rewards: dict[str, float] = field(default_factory=dict)
    credits: dict[str, float] = field(default_factory=dict)
    even_share: float = field(default_factory=lambda: MOVES.even_share)

    def choose(self, costs: dict[str, float]) -> str:
        """Share the work out by reward, keeping a little for every move."""
        for name in costs:
            if name not in self.rewards:
                return name
        rewards = np.array([self.rewards[name] for name in costs]) + 1e-12
        earned = rewards**2 / (rewards**2).sum()
        shares = (1 - self.even_share) * earned + self.even_share / len(costs)
        rates = shares / np.array(list(costs.values()))
        for name, rate in zip(costs, rates / rates.sum(), strict=True):
            self.credits[name] = self.credits.get(name, 0.0) + float(rate)
        chosen = max(costs, key=self.credits.__getitem__)
        self.credits[chosen] -= 1
        return chosen

    def record(self, name: str, acceptance: float, reward: float) -> None:
        self.rewards[name] = 0.4 * self.rewards.get(name, reward) + 0.6 * reward
        if name in self.scales:
            scale = adapted(self.scales[name], acceptance, _ACCEPTANCE[name])
            self.scales[name] = float(np.clip(scale, 1e-6, _LARGEST_SCALE[name]))


def adapted(scale: float, acceptance: float, wanted: float) -> float:
    return scale * float(np.exp(0.8 * (acceptance - wanted) / np.sqrt(wanted * (1 - wanted)) / 1.5))


def halves(count: int) -> tuple[slice, slice]:
    return slice(0, count // 2), slice(count // 2, count)


def best_of(
    options: Particles, log_weights: NDArray, count: int, rng: np.random.Generator
) -> Particles:
    """Each of ``count`` chains picks by weight among its own point and some independent draws.

    The chains' points come first. This is an exact move (Andrieu, Doucet and Holenstein 2010).
    """
    noisy = np.fmax(log_weights, -np.inf) + rng.gumbel(size=len(log_weights))
    return options[noisy.reshape(-1, count).argmax(axis=0) * count + np.arange(count)]


def _jitter(count: int, spread: float, rng: np.random.Generator) -> NDArray:
    return np.exp(rng.uniform(-spread, spread / 2, count))


def leapfrog(
    points: NDArray,
    force: NDArray,
    forces: Callable[[NDArray], tuple[Any, NDArray]],
    metric: Gaussian,
    step: float,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Any, NDArray, NDArray]:
    """What ``forces`` returns at the end of a trajectory, and the kinetic energy lost on it."""
    sizes = step * _jitter(len(points), 0.7, rng)[:, None]
    momentum = rng.standard_normal(points.shape)
    kinetic, end = squared_norms(momentum), None
    for i in range(steps):
        momentum += (sizes if i else 0.5 * sizes) * metric.whiten_gradient(force)
        points = points + metric.colour(sizes * momentum)
        end, force = forces(points)
    momentum += 0.5 * sizes * metric.whiten_gradient(force)
    return end, force, 0.5 * (kinetic - squared_norms(momentum))


def leapfrog_steps(step: float, duration: float = _QUARTER_TURN) -> int:
    return int(np.clip(np.ceil(duration / step), 1, MOVES.most_leapfrogs))


@dataclass
class Mover:
    """Moves a population at one level. ``guides[h]`` serves half h and comes from the other."""

    target: Target
    level: Level
    guides: Sequence[Guide]
    broad: Gaussian  # the base density's rough extent on each axis
    tuning: Tuning
    gradients: bool
    rng: np.random.Generator
    duration: float = _QUARTER_TURN  # of a trajectory

    def _costs(self) -> dict[str, float]:
        costs = dict.fromkeys(MOVES.without_gradients, 1.0)
        if self.gradients:
            costs["hamiltonian"] = 2.0 * (1 + leapfrog_steps(self.tuning.scales["hamiltonian"]))
        return costs

    def move(self, particles: Particles, name: str | None = None) -> tuple[Particles, float]:
        """One move of every particle, and what it cost in evaluations of each."""
        costs = self._costs()
        name = name or self.tuning.choose(costs)
        cost = costs.get(name, 1.0)
        pairs = list(zip(halves(len(particles)), self.guides, strict=True))
        propose = getattr(self, f"_{name}")
        proposals, ratios = zip(*(propose(particles.points[h], g) for h, g in pairs), strict=True)
        if name == "hamiltonian":
            proposed = Particles.joined(proposals)
        else:
            proposed = self.target.evaluate(np.concatenate(proposals))
        change = self.level.log_density(proposed) - self.level.log_density(particles)
        ratio = np.concatenate(ratios)
        # A proposal so wild that its own density overflows would otherwise always be accepted.
        accepted = -self.rng.standard_exponential(len(particles)) < change + ratio
        accepted &= ratio < np.inf
        moved = particles.updated(accepted, proposed)
        steps = moved.points - particles.points
        jumps = np.concatenate([squared_norms(g.metric.whiten(steps[h])) for h, g in pairs])
        # A stage lasts until the slowest axis and the tilt have mixed, so those count for most.
        progress = 0.3 * np.minimum(jumps / self.target.dimension, 4).mean()
        progress += np.min(squared_norms(steps.T) / len(steps) / self.guides[0].variances)
        progress += 2 * (1 - rank_correlation(particles.tilt, moved.tilt))
        self.tuning.record(name, float(accepted.mean()), float(progress) / cost)
        return moved, cost

    def decorrelate(
        self, start: Particles, wanted: float, budget: float
    ) -> tuple[Particles, float]:
        """Move until the particles forget where they began. Also returns what they still remember.

        Modes that no move connects keep the positions correlated for ever, so it is enough that
        the positions have stopped improving.
        """
        particles, spent, marked, at_mark = start, 0.0, 0.0, np.zeros(self.target.dimension)
        scaled = _standardised(start.points)
        while True:
            particles, cost = self.move(particles)
            spent += cost
            height = rank_correlation(start.tilt, particles.tilt)
            if expired():
                return particles, height
            if height > wanted and spent < budget:
                continue
            lost = 1 - np.einsum("ij,ij->j", scaled, _standardised(particles.points))
            slow = lost < 1 - wanted
            if not slow.any() or spent >= budget:
                return particles, height
            if spent >= max(3, 1.5 * marked):
                if marked and np.mean(lost[slow] / (at_mark[slow] + 1e-12)) < MOVES.least_progress:
                    return particles, height
                marked, at_mark = spent, lost

    def _independent(self, points: NDArray, guide: Guide) -> tuple[NDArray, NDArray]:
        proposal = guide.proposal.draw(len(points), self.rng)
        before, after = np.split(guide.proposal.log_density(np.vstack([points, proposal])), 2)
        return proposal, before - after

    def _local(self, points: NDArray, guide: Guide) -> tuple[NDArray, NDArray]:
        step = np.minimum(1.0, self.tuning.scales["local"] * _jitter(len(points), 1.0, self.rng))
        proposal, before = guide.mixture.step_from(points, step, self.rng)
        return proposal, before - guide.mixture.log_density(proposal)

    def _differential(self, points: NDArray, guide: Guide) -> tuple[NDArray, NDArray]:
        (count, dimension), rng = points.shape, self.rng
        first, second = rng.integers(len(guide.points), size=(2, count))
        axes = rng.random(points.shape) < dimension ** -rng.random((count, 1))
        axes[np.arange(count), rng.integers(dimension, size=count)] = True
        factor = self.tuning.scales["differential"] * _jitter(count, 2.0, rng)
        factor *= 1.7 / np.sqrt(axes.sum(axis=1))
        factor[rng.random(count) < MOVES.mode_jumps] = 1.0
        difference = guide.points[first] - guide.points[second]
        return points + factor[:, None] * difference * axes, np.zeros(count)

    def _redraw(self, points: NDArray, guide: Guide) -> tuple[NDArray, NDArray]:
        (count, dimension), rng = points.shape, self.rng
        columns = rng.integers(dimension, size=(count, 1))
        if self.target.labels and rng.random() < MOVES.whole_components:
            options = self.target.labels[rng.integers(len(self.target.labels))].columns
            options = options[:, (options < dimension).all(axis=0)]
            columns = options[rng.integers(len(options), size=count)] if options.size else columns
        rows = np.arange(count)[:, None]
        centre, scale = self.broad.mean[columns], self.broad.scale[columns]
        old, new = (points[rows, columns] - centre) / scale, rng.logistic(size=columns.shape)
        proposal = points.copy()
        proposal[rows, columns] = centre + scale * new
        ratio = (_log_logistic(old) - _log_logistic(new)).sum(axis=1)
        # Sorting the proposal keeps the move reversible only if every component is as likely to be
        # redrawn. A simplex's last coordinate is implied by the others, and never is.
        alike = all(labels.columns.max() < dimension for labels in self.target.labels)
        return self.target.fold(proposal) if alike else proposal, ratio

    def _hamiltonian(self, points: NDArray, guide: Guide) -> tuple[Particles, NDArray]:
        def forces(at: NDArray) -> tuple[Particles, NDArray]:
            return self.target.gradient(at, self.level.beta)

        step, force = self.tuning.scales["hamiltonian"], forces(points)[1]
        steps = leapfrog_steps(step, self.duration)
        end, _, lost = leapfrog(points, force, forces, guide.metric, step, steps, self.rng)
        return end, np.where(self.target.in_order(end.points), lost, -np.inf)


def _log_logistic(x: NDArray) -> NDArray:
    return -np.abs(x) - 2 * np.log1p(np.exp(-np.abs(x)))


def _standardised(points: NDArray) -> NDArray:
    centred = points - points.mean(axis=0)
    return centred / (np.sqrt(squared_norms(centred.T)) + 1e-300)


def rank_correlation(before: NDArray, after: NDArray) -> float:
    """Spearman's, on a few hundred of the pairs. Where all values tie, the share left unmoved."""
    stride = max(1, len(before) // 400)
    before, after = before[::stride], after[::stride]
    ordered = np.sort(before)
    a, b = np.searchsorted(ordered, before), np.searchsorted(ordered, after)
    a, b = a - a.mean(), b - b.mean()
    norm = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / norm) if norm else 0.0
