"""A longer bridge, for a posterior that no fitted proposal overlaps.

Chains start from a Gaussian and from the posterior, and cross to the other through geometric
mixtures of the two, with a Hamiltonian move at each. The log weights of the crossings take the
place of the log ratios in the ordinary bridge (Neal 2001; Crooks 2000), and their spread shrinks
as the crossing slows.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...inference.batch import in_parallel
from ...inference.monitor import Monitor
from ...inference.proposals.gaussian import Gaussian, squared_norms
from ...inference.smc.moves import adapted, leapfrog, leapfrog_steps
from ...inference.target import Target
from .bridge import Bridge, bridge

_CHUNK_NUMBERS = 32_768  # chains cross in groups that stay in cache


def ladder_of(rungs: int) -> NDArray:
    """From 0 to 1, crowded at both ends, where one density's tails first meet the other's."""
    return np.sin(np.linspace(0, np.pi / 2, rungs + 2)) ** 2


@dataclass
class _Chains:
    target: Target
    reference: Gaussian
    points: NDArray
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.now = self._measure(self.points)

    def _measure(self, points: NDArray) -> list[NDArray]:
        """The points, the reference's log density and gradient, and the posterior's over those."""
        particles, gradient = self.target.gradient(points, 1.0)
        white = self.reference.whiten(points - self.reference.mean)
        start = self.reference.log_normaliser - 0.5 * squared_norms(white)
        pull = -self.reference.colour_gradient(white)
        inside = np.where(self.target.in_order(points), particles.log_density, -np.inf)
        return [points, start, pull, inside - start, gradient - pull]

    def move(self, beta: float, step: float) -> float:
        def forces(points: NDArray) -> tuple[list[NDArray], NDArray]:
            measured = self._measure(points)
            return measured, measured[2] + beta * measured[4]

        points, start, pull, ratio, push = self.now
        steps = leapfrog_steps(step)
        end, _, lost = leapfrog(
            points, pull + beta * push, forces, self.reference, step, steps, self.rng
        )
        change = end[1] - start + beta * (end[3] - ratio) + lost
        accepted = -self.rng.standard_exponential(len(points)) < change
        for old, new in zip(self.now, end, strict=True):
            old[accepted] = new[accepted]
        return float(accepted.mean())

    def cross(self, betas: NDArray, step: float, monitor: Monitor) -> NDArray:
        widths = np.abs(np.diff(betas))
        log_weights = widths[0] * self.now[3]
        for beta, width in zip(betas[1:-1], widths[1:], strict=True):
            if not monitor.expired:
                self.move(beta, step)
            log_weights += width * self.now[3]
        return log_weights


@dataclass(frozen=True)
class Crossing:
    """Each Gaussian is bridged with the posterior draws of the half that it was not fitted to."""

    target: Target
    references: list[Gaussian]
    step: float

    @classmethod
    def tuned(
        cls, target: Target, references: list[Gaussian], points: NDArray, rng: np.random.Generator
    ) -> "Crossing":
        chains, step = _Chains(target, references[0], points[:48].copy(), rng), 0.3
        for _ in range(8):
            step = min(1.0, adapted(step, chains.move(0.9, step), 0.8))
        return cls(target, references, step)

    def work(self, rungs: int) -> float:
        """For one chain in each direction."""
        return 2 * (1 + rungs * leapfrog_steps(self.step)) * 2 * self.target.cost

    def log_weights(
        self, sides: list[NDArray], rungs: int, rng: np.random.Generator, monitor: Monitor
    ) -> tuple[NDArray, NDArray]:
        """Of the crossings from each posterior draw, and of as many from the Gaussians."""
        betas = ladder_of(rungs)
        size = max(32, _CHUNK_NUMBERS // self.target.dimension)
        jobs = []
        for reference, side in zip(self.references, sides, strict=True):
            for group in np.array_split(side, -(-len(side) // size)):
                jobs.append((reference, group.copy(), betas[::-1], rng.spawn(1)[0]))
                jobs.append((reference, reference.draw(len(group), rng), betas, rng.spawn(1)[0]))

        def cross(job: tuple[Gaussian, NDArray, NDArray, np.random.Generator]) -> NDArray:
            reference, points, ladder, own = job
            return _Chains(self.target, reference, points, own).cross(ladder, self.step, monitor)

        crossed = in_parallel(cross, jobs)
        return np.concatenate(crossed[::2]), np.nan_to_num(
            np.concatenate(crossed[1::2]), nan=-np.inf, neginf=-np.inf
        )


def annealed_importance(
    crossing: Crossing,
    sides: list[NDArray],
    wanted: float,
    budget: float,
    rng: np.random.Generator,
    monitor: Monitor,
    groups: int | None = None,
) -> tuple[Bridge, NDArray]:
    """Slow the crossing until the error is ``wanted``, or the work would pass ``budget``.

    The posterior draws are independent, or else their order is that of a trace and they are pooled
    into this many ``groups`` for the error. Also returns the forward log weights.
    """
    available, rungs, spent = min(map(len, sides)), 4, 0.0
    count = min(available, 64)
    while True:
        chosen = [side[np.linspace(0, len(side) - 1, count).astype(int)] for side in sides]
        back, forth = crossing.log_weights(chosen, rungs, rng, monitor)
        pooled = max(1, len(back) // (groups or len(back)))
        result = bridge(back[: len(back) // pooled * pooled].reshape(-1, pooled), forth)
        spent += 2 * count * crossing.work(rungs)
        monitor.report("Annealing", min(1.0, (wanted / result.se) ** 2))
        if (result.se <= wanted and result.overlap > 0.3) or monitor.expired:
            return result, forth
        # Once the two ends overlap, the variance falls as one over rungs times chains.
        needed = 4.0 if result.overlap < 0.3 else 1.25 * (result.se / wanted) ** 2
        growth = min(needed, (budget - spent) / (2 * count * crossing.work(rungs)))
        if growth < 1.2:
            return result, forth
        more = count if result.overlap < 0.3 else min(available, int(count * growth))
        rungs, count = int(np.ceil(rungs * growth * count / more)), more
