"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006).

Particles drawn from the base density are led to the posterior through exp(base + beta tilt), with
beta rising from 0 to 1. Each step raises beta as far as leaves the weights worth half of the
particles, resamples, and moves the particles until they have forgotten where they were. The product
of the mean weights estimates the evidence.

``start`` makes a ``State`` and ``step`` advances it. A state is plain data, and the random numbers
of a step follow from the state alone, so no number depends on where it runs.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..adapter import CompiledModel
from ..errors import EvidenceError
from ..monitor import expired, stream
from ..proposals.gaussian import Gaussian, fit_gaussian, fit_gaussian_with_scores
from ..proposals.mixture import fit_mixture, log_sum_exp
from ..structure.labels import Labels, find_labels
from ..target import Meter, Particles, Target
from .moves import Guide, Level, Mover, Tuning, halves
from .settings import TEMPERING


class NoSupportError(EvidenceError):
    """No draw from the base had a positive density."""


@dataclass(frozen=True)
class Settings:
    """The size of one run."""

    particles: int
    first_draws: int
    memory: float  # the correlation with its last position that a particle may keep
    most_moves: float
    gradients: bool

    @classmethod
    def for_model(cls, model: CompiledModel, effort: int = 0) -> "Settings":
        """Fewer particles where they cost more. Each unit of ``effort`` triples them."""
        cost, dimension = Target(model).cost, model.dimension
        particles = np.interp(np.log10(cost), TEMPERING.log10_costs, TEMPERING.particles)
        particles = 2 * int(max(particles, min(16 * dimension, 480)) / 2) * 3**effort
        affordable = TEMPERING.first_work / cost * 3**effort
        first_draws = int(np.clip(affordable, particles, TEMPERING.first_draws * particles))
        wanted = dimension >= TEMPERING.gradient_axes or (effort > 0 and dimension > 1)
        gradients = wanted and model.has_gradient
        most_moves = (40 + (80 if gradients else 2 * dimension)) * (1 + effort)
        return cls(particles, first_draws, 0.4 if effort else 0.55, most_moves, gradients)

    def hurried(self, cost: float) -> "Settings":
        """For a run that starts after the time is up, and need only give a rough number."""
        most = 2 * max(8, int(TEMPERING.first_work / cost / 2))
        return replace(
            self, particles=min(self.particles, most), first_draws=min(self.first_draws, most)
        )


@dataclass(frozen=True)
class State:
    settings: Settings
    seed: list[int]
    particles: Particles
    broad: NDArray  # the base's centre and scale on each axis
    scouts: NDArray  # a few particles from every stage, from which to look for missed modes
    centring: dict[str, float]
    labels: tuple[Labels, ...]
    keys: tuple[int | None, ...]
    tuning: Tuning
    stage: int = 0
    beta: float = 0.0
    log_z: float = 0.0
    variance: float = 0.0  # of log_z, if the moves mixed perfectly
    memory: float = 0.0  # left after the last moves

    def target(self, model: CompiledModel, meter: Meter) -> Target:
        return Target(model.recentred(self.centring), self.labels, self.keys, meter)

    def mover(self, target: Target, level: Level, guides: Any, rng: np.random.Generator) -> Mover:
        broad, tuning = Gaussian.diagonal(*self.broad), copy.deepcopy(self.tuning)
        return Mover(target, level, guides, broad, tuning, self.settings.gradients, rng)


def start(
    model: CompiledModel, settings: Settings, seed: list[int], meter: Meter, labelled: bool = True
) -> State:
    """Draw from the base until enough draws have a positive density."""
    rng, target = stream(seed, 0), Target(model, meter=meter)
    first = target.draw(settings.first_draws, rng)
    parts, drawn = [first[np.isfinite(first.log_density)]], len(first)
    most = max(20 * drawn, TEMPERING.search_work / (target.cost + 200 * model.dimension))
    while (found := sum(map(len, parts))) < settings.particles // 2 and drawn < most:
        if (found and expired()) or (found >= 20 + 4 * model.dimension and drawn > 50 * len(first)):
            break
        more = target.draw(min(drawn, 2**21 // model.dimension + 1), rng)
        parts.append(more[np.isfinite(more.log_density)])
        drawn += len(more)
    if not found:
        raise NoSupportError(
            f"The data or the prior's constraints were impossible at all {drawn:,} points drawn. "
            "If some values of the parameters do allow them, narrow the priors towards those."
        )
    state = state_at(target, Particles.joined(parts), first.points, settings, seed, labelled)
    return replace(state, log_z=float(np.log(found / drawn)), variance=1 / found - 1 / drawn)


def state_at(
    target: Target,
    particles: Particles,
    base_draws: NDArray,
    settings: Settings,
    seed: list[int],
    labelled: bool,
) -> State:
    """A state for any particles of a target that has no labels yet."""
    best = particles.points[np.argsort(-particles.tilt)[:12]]
    labels = find_labels(target.model.blocks, best, _density_of(target)) if labelled else []
    broad, centring = _extent(base_draws[:1000], labels), dict(target.model.centring)
    keys = (None,) * len(labels)
    return State(settings, seed, particles, broad, best, centring, tuple(labels), keys, Tuning())


def state_at_posterior(
    model: CompiledModel,
    points: NDArray,
    settings: Settings,
    seed: list[int],
    meter: Meter,
    labelled: bool = True,
) -> State:
    """A finished state for draws that were made elsewhere, in the coordinates that suit them."""
    target, rng = Target(model, meter=meter), stream(seed, 0)
    particles = target.evaluate(points)
    state = state_at(target, particles, model.draw(400, rng), settings, seed, labelled)
    for _ in range(4):
        state = _recentred(model, state, meter, rng)
    return replace(_refolded(state, rng), beta=1.0)


def _density_of(target: Target) -> Any:
    def density(points: NDArray) -> NDArray:
        particles = target.unfolded().evaluate(points)
        return np.stack([particles.base, particles.tilt], axis=1)

    return density


def labels_hold(target: Target, particles: Particles, rng: np.random.Generator) -> bool:
    """A symmetry of the prior's bulk may fail in the small region that the posterior occupies."""
    points = particles.points[:: max(1, len(particles) // 24)]
    density = _density_of(target)
    return all(labels.hold_at(labels.shuffled(points, rng), density) for labels in target.labels)


def _extent(points: NDArray, labels: Any) -> NDArray:
    """The logistic distribution with the same quartiles on each axis, alike for all labels."""
    ordered = np.sort(np.nan_to_num(points.T), axis=1)
    low, centre, high = (ordered[:, len(points) * k // 4] for k in (1, 2, 3))
    extent = np.array([centre, np.maximum((high - low) / (2 * np.log(3)), 1e-300)])
    for group in labels:
        real = group.columns[:, (group.columns < points.shape[1]).all(axis=0)]
        extent[:, real] = extent[:, real].mean(axis=1, keepdims=True)
    return extent


def effective_size(log_weights: NDArray) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def _next_increment(tilt: NDArray, room: float, wanted: float) -> float:
    """Bisect on the logarithm, since a vague prior may need a first step of 1e-200."""
    if effective_size(room * tilt) >= wanted:
        return room
    low, high = max(np.log(0.01) - np.log(np.ptp(tilt)), -700.0), np.log(room)
    while high - low > 0.03:
        middle = (low + high) / 2
        enough = effective_size(np.exp(middle) * tilt) >= wanted
        low, high = (middle, high) if enough else (low, middle)
    return float(np.exp(low))


def resample(log_weights: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    """Systematic resampling. It keeps the order, so copies of a particle stay in one half."""
    cumulative = np.cumsum(np.exp(log_weights - log_weights.max()))
    return np.searchsorted(cumulative, (np.arange(count) + rng.random()) * (cumulative[-1] / count))


def step(model: CompiledModel, state: State, meter: Meter, finish: bool = False) -> State:
    """One stage: reweight, resample and move. With ``finish``, jump straight to the posterior."""
    rng, tilt, room = stream(state.seed, 1 + state.stage), state.particles.tilt, 1 - state.beta
    wanted = min(len(tilt), state.settings.particles) * TEMPERING.kept_share
    increment = room if finish else _next_increment(tilt, room, wanted)
    log_weights = increment * tilt
    state = replace(
        state,
        beta=1.0 if increment == room else state.beta + increment,
        log_z=state.log_z + float(log_sum_exp(log_weights) - np.log(len(tilt))),
        variance=state.variance + 1 / effective_size(log_weights) - 1 / len(tilt),
        particles=state.particles[resample(log_weights, state.settings.particles, rng)],
    )
    return state if finish else rejuvenate(model, state, Level(state.beta), meter, rng)


def rejuvenate(
    model: CompiledModel, state: State, level: Level, meter: Meter, rng: np.random.Generator
) -> State:
    """Choose coordinates and guides for the resampled particles, and move them."""
    state = _refolded(_recentred(model, state, meter, rng), rng)
    target, settings = state.target(model, meter), state.settings
    guides = [_guide(target, state, level, half) for half in halves(len(state.particles))[::-1]]
    mover = state.mover(target, level, guides, rng)
    particles, memory = mover.decorrelate(state.particles, settings.memory, settings.most_moves)
    scouts = particles.points[[particles.tilt.argmax(), *rng.integers(len(particles), size=2)]]
    return replace(
        state,
        stage=state.stage + 1,
        particles=particles,
        scouts=np.vstack([state.scouts, scouts]),
        tuning=mover.tuning,
        memory=memory,
    )


def fit_metric(target: Target, points: NDArray, beta: float, gradients: bool) -> Gaussian:
    if gradients:
        return fit_gaussian_with_scores(points, target.gradient(points, beta)[1])
    return fit_gaussian(points, len(points) / 2)


def _guide(target: Target, state: State, level: Level, half: slice) -> Guide:
    points = state.particles.points[half]
    points = points[:: max(1, len(points) // max(2000, 10 * target.dimension))]
    metric = fit_metric(target, points, level.beta, state.settings.gradients)
    mixture = fit_mixture(points, len(points) / 2, whole=metric)
    return Guide(points, metric, mixture, mixture)


def _refolded(state: State, rng: np.random.Generator) -> State:
    """Sort each group of labels on whichever property now separates its components best."""
    points, base, keys = state.particles.points, state.particles.base, []
    for labels, old in zip(state.labels, state.keys, strict=True):
        key = labels.best_key(points[:: max(1, len(points) // 1000)], rng)
        if key != old:
            points = labels.shuffled(points, rng) if key is None else labels.sorted(points, key)
            base = base + labels.log_count * ((old is None) - (key is None))
        keys.append(key)
    return replace(state, particles=Particles(points, base, state.particles.tilt), keys=tuple(keys))


def _recentred(model: CompiledModel, state: State, meter: Meter, rng: np.random.Generator) -> State:
    """Slide each hierarchical variable's centring to where a Gaussian fits the particles best."""
    if not state.centring:
        return state
    old = model.recentred(state.centring)
    stride = max(1, len(state.particles) // max(250, 5 * model.dimension))
    values = old.free_values(state.particles.points[::stride])

    def entropy(centring: dict[str, float]) -> float:
        """Of the fitted Gaussian, over the values. It exceeds the posterior's by the misfit."""
        trial = model.recentred(centring)
        points = trial.points_of(values, rng)
        total = np.log(points.std(axis=0)).sum() + trial.log_jacobian(points).mean()
        if 4 * model.dimension < len(points):
            total += np.linalg.slogdet(np.atleast_2d(np.corrcoef(points.T)))[1] / 2
        return float(total) if np.isfinite(total) else np.inf

    centring, best = state.centring, entropy(state.centring)
    for name, now in state.centring.items():
        for step in (0.25, -0.25):
            while 0 <= (c := centring[name] + step) <= 1:
                if not (value := entropy(centring | {name: c})) < best - TEMPERING.centring_gain:
                    break
                centring, best = centring | {name: c}, value
            if centring[name] != now:
                break
    if centring == state.centring:
        return state
    new = replace(state, centring=centring).target(model, meter)
    particles = new.evaluate(new.fold(new.model.points_from(old, state.particles.points)))
    if not np.isfinite(particles.log_density).all():
        return state
    broad = _extent(new.model.draw(400, rng), state.labels)
    scouts = new.model.points_from(old, state.scouts)
    return replace(state, centring=centring, particles=particles, broad=broad, scouts=scouts)
