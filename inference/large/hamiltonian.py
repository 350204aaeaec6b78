"""Preconditioned Hamiltonian Monte Carlo for many unknowns (Neal 2011), and annealing with it.

The chains move in the coordinates that a metric whitens. They can also cross between the white
Gaussian there (beta = 0) and the posterior (beta = 1), through geometric mixtures (Neal 2001).

The energy error of a trajectory is a sum over coordinates, so an exact Metropolis test would force
ever smaller steps on a larger model, though each coordinate is as accurate as before. Past 5,000
unknowns, ``warmed_up`` therefore tests the error for each 5,000. Variances are then off by about
a quarter of the square of the step, which is typically below one per cent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..adapter import Block
from ..batch import in_parallel
from ..monitor import Monitor
from ..optimisation.lbfgs import Objective
from ..proposals.gaussian import Gaussian, squared_norms
from ..smc.moves import adapted, leapfrog, leapfrog_steps
from .ascent import rebalanced
from .curvature import Expansion
from .preconditioner import Preconditioner, in_batches, matched

EXACT_UP_TO = 5000


@dataclass(frozen=True)
class _WarmUp:
    acceptance: float = 0.8  # above the optimum, since annealing needs one step for every beta
    first_step: float = 0.1  # small, since a rejected trajectory teaches the metric nothing
    largest_step: float = 0.8  # two of these make a quarter turn
    stage: int = 12  # trajectories between changes of the preconditioner
    drift: float = 2.5  # standard errors, within which a scale has stopped moving


WARM_UP = _WarmUp()


@dataclass
class Chains:
    """Rows of ``white`` stand for the points ``origin + metric.colour(white)``."""

    objective: Objective
    origin: NDArray
    metric: Preconditioner | Gaussian
    white: NDArray
    step: float
    rng: np.random.Generator
    leniency: float = 1.0  # divides the energy error

    def __post_init__(self) -> None:
        _, self.excess, self.push = self._measure(self.white)

    @property
    def points(self) -> NDArray:
        return self.origin + self.metric.colour(self.white)

    def _measure(self, white: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """The log posterior over the white Gaussian's kernel, and its gradient."""
        values, gradient = self.objective(self.origin + self.metric.colour(white))
        push = self.metric.whiten_gradient(gradient)
        push += white
        return white, values + squared_norms(white) / 2, push

    def move(self, beta: float = 1.0) -> float:
        """One trajectory for each chain. Returns the mean chance of acceptance."""

        def forces(white: NDArray) -> tuple[Any, NDArray]:
            measured = self._measure(white)
            return measured, beta * measured[2] - white

        unit = Gaussian.diagonal(self.origin, np.ones(len(self.origin)))
        force, steps = beta * self.push - self.white, leapfrog_steps(self.step)
        end, _, lost = leapfrog(self.white, force, forces, unit, self.step, steps, self.rng)
        change = (squared_norms(self.white) - squared_norms(end[0])) / 2 + lost
        change += beta * (end[1] - self.excess)
        chance = np.nan_to_num(np.exp(np.minimum(change / self.leniency, 0)))
        accepted = self.rng.random(len(chance)) < chance
        for old, new in zip((self.white, self.excess, self.push), end, strict=True):
            old[accepted] = new[accepted]
        return float(chance.mean())

    def cross(self, rungs: int, monitor: Monitor, inward: bool) -> NDArray:
        """Anneal in to the posterior or out from it, and return each chain's estimate of log Z."""
        # The rungs crowd at both ends, where one density's tails first meet the other's.
        betas = np.sin(np.linspace(0, np.pi / 2, rungs + 2))[:: 1 if inward else -1] ** 2
        widths = np.abs(np.diff(betas))
        total = self.metric.log_volume + len(self.origin) / 2 * np.log(2 * np.pi)
        total += widths[0] * self.excess
        for beta, width in zip(betas[1:-1], widths[1:], strict=True):
            if not monitor.expired:
                self.move(beta)
            total += width * self.excess
        return np.nan_to_num(total, nan=-np.inf, neginf=-np.inf)

    def run(self, count: int, monitor: Monitor, tune: bool = False, every: int = 1) -> NDArray:
        """The points after each ``every`` trajectories, as (chain, draw, coordinate)."""
        kept = []
        for done in range(count * every):
            acceptance = WARM_UP.acceptance if monitor.expired else self.move()
            if tune:
                factor = adapted(1.0, acceptance, WARM_UP.acceptance) ** (1 / np.sqrt(1 + done / 2))
                self.step = min(WARM_UP.largest_step, self.step * factor)
            if (done + 1) % every == 0:
                kept.append(self.points)
        return np.stack(kept, axis=1)


def warmed_up(
    here: Expansion,
    slow: NDArray,
    blocks: Sequence[Block],
    chains: int,
    stages: tuple[int, int, int],
    rng: np.random.Generator,
    monitor: Monitor,
) -> list[Chains]:
    """Two groups of ``chains`` each, centred on the posterior.

    ``here`` is a maximum with the ``slow`` coordinates fixed. ``stages`` has three counts: stages
    in which those stay fixed, stages that always follow, and the most to add while they drift.
    """
    objective, dimension = here.objective, len(here.point)
    metric = Preconditioner(
        np.where(here.metric.moving, here.metric.scale, dimension**-0.5), here.metric.spectra
    )
    white = 0.5 * rng.standard_normal((2 * chains, dimension)) * here.metric.moving
    points, step = here.point + metric.colour(white), WARM_UP.first_step
    # Where the density has walls, a start that runs into them would never come back.
    for _ in range(8):
        far = ~(objective(points)[0] > here.value - 2 * dimension)
        if not far.any():
            break
        points[far] = (points[far] + 3 * here.point) / 4
    metric = rebalanced(Expansion.at(objective, points[0], metric), blocks, rng).metric
    origin, settled, track, recent = here.point, False, [], []
    leniency = max(1.0, dimension / EXACT_UP_TO)

    def grouped() -> list[Chains]:
        starts = np.split(metric.whiten(points - origin), 2)
        pairs = zip(starts, rng.spawn(2), strict=True)
        return [Chains(objective, origin, metric, x, step, own, leniency) for x, own in pairs]

    waiting, least, most = np.cumsum(stages)
    for stage in range(most):
        monitor.report("Warming up", stage / most)
        if stage > 0:
            pooled = np.hstack(recent).reshape(-1, dimension)
            scores = np.vstack(in_batches(lambda rows: objective(rows)[1], pooled))
            metric = matched(pooled, scores, metric, blocks)
            # A slow coordinate's draws understate its width, of which its gradient gives a bound.
            room = np.nan_to_num(1 / scores[:, slow].std(axis=0), posinf=0)
            metric.scale[slow] = np.maximum(metric.scale[slow], np.minimum(room, 1.0))
        if stage < waiting:
            metric.scale[slow] = 1e-3 / np.sqrt(dimension)
        groups = grouped()
        drawn = np.vstack(in_parallel(lambda x: x.run(WARM_UP.stage, monitor, tune=True), groups))
        step = float(np.sqrt(groups[0].step * groups[1].step))
        points, origin = drawn[:, -1].copy(), drawn.mean(axis=(0, 1))
        # Early draws are still on their way, and those of a very large model fill the memory.
        keep = stage // 2 if drawn.size < 2e6 else 0
        recent = [*recent[len(recent) - min(keep, len(recent)) :], drawn[:, 2:]]
        track.append(points[:, slow])
        if len(track) > 2:
            moved = track[-1] - track[-3]
            chance = WARM_UP.drift * moved.std(axis=0, ddof=1) / np.sqrt(len(moved))
            settled = bool((np.abs(moved.mean(axis=0)) < np.maximum(chance, 0.02)).all())
        if (settled and stage + 1 >= least) or monitor.expired:
            break
    return grouped()


def both_ways(groups: list[Chains], rungs: int, monitor: Monitor) -> tuple[NDArray, NDArray]:
    """Estimates of log Z from new chains that anneal in, and from copies of these going out."""
    fresh = [x.rng.standard_normal(x.white.shape) for x in groups]
    jobs = [(x, z, x.rng.spawn(1)[0], True) for x, z in zip(groups, fresh, strict=True)]
    jobs += [(x, x.white.copy(), x.rng, False) for x in groups]

    def cross(job: tuple[Chains, NDArray, np.random.Generator, bool]) -> NDArray:
        chains, white, rng, inward = job
        return replace(chains, white=white, rng=rng).cross(rungs, monitor, inward)

    inward, outward = np.split(np.concatenate(in_parallel(cross, jobs)), 2)
    return inward, outward
