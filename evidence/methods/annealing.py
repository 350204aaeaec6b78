"""A longer bridge, for a posterior that no fitted proposal overlaps.

Chains start from a Gaussian and from the posterior, and cross to the other through geometric
mixtures of the two, with a Hamiltonian move at each. The log weights of the crossings take the
place of the log ratios in the ordinary bridge (Neal 2001; Crooks 2000), and their spread shrinks
as the crossing slows.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...inference.large.hamiltonian import WARM_UP, Chains, both_ways
from ...inference.monitor import Monitor
from ...inference.proposals.gaussian import Gaussian
from ...inference.smc.moves import adapted, leapfrog_steps
from ...inference.target import Target
from .bridge import Bridge, bridge

_CHUNK_NUMBERS = 32_768  # chains cross in groups that stay in cache
_ENOUGH_OVERLAP = 0.3  # between the two directions' weights, for the bridge's error to hold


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
        crossing = cls(target, references, 0.3)
        chains = crossing.chains(references[0], points[:48], rng)
        for _ in range(8):
            chains.step = min(1.0, adapted(chains.step, chains.move(0.9), WARM_UP.acceptance))
        return replace(crossing, step=chains.step)

    def chains(self, reference: Gaussian, points: NDArray, rng: np.random.Generator) -> Chains:
        def objective(at: NDArray) -> tuple[NDArray, NDArray]:
            particles, gradient = self.target.gradient(at, 1.0)
            return np.where(self.target.in_order(at), particles.log_density, -np.inf), gradient

        white = reference.whiten(points - reference.mean)
        return Chains(objective, reference.mean, reference, white, self.step, rng)

    def work(self, rungs: int) -> float:
        """For one chain in each direction."""
        return 2 * (1 + rungs * leapfrog_steps(self.step)) * 2 * self.target.cost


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
    count, size = min(available, 64), max(32, _CHUNK_NUMBERS // crossing.target.dimension)
    while True:
        chains = [
            crossing.chains(reference, side[rows], rng.spawn(1)[0])
            for reference, side in zip(crossing.references, sides, strict=True)
            for rows in np.array_split(
                np.linspace(0, len(side) - 1, count).astype(int), -(-count // size)
            )
        ]
        forth, back = both_ways(chains, rungs, monitor)
        pooled = max(1, len(back) // (groups or len(back)))
        result = bridge(back[: len(back) // pooled * pooled].reshape(-1, pooled), forth)
        spent += 2 * count * crossing.work(rungs)
        monitor.report("Annealing", min(1.0, (wanted / result.se) ** 2))
        apart = result.overlap < _ENOUGH_OVERLAP
        if (result.se <= wanted and not apart) or monitor.expired:
            return result, forth
        # Once the two ends overlap, the variance falls as one over rungs times chains.
        needed = 4.0 if apart else 1.25 * (result.se / wanted) ** 2
        growth = min(needed, (budget - spent) / (2 * count * crossing.work(rungs)))
        if growth < 1.2:
            return result, forth
        more = count if apart else min(available, int(count * growth))
        rungs, count = int(np.ceil(rungs * growth * count / more)), more
