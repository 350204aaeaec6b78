"""A longer bridge, for a posterior that no fitted proposal overlaps.

Chains start from a Gaussian and from the posterior, and cross to the other through geometric
mixtures of the two, with a Hamiltonian move at each. The log weights of the crossings take the
place of the log ratios in the ordinary bridge (Neal 2001; Crooks 2000), and their spread shrinks
as the crossing slows.
"""

import numpy as np
from numpy.typing import NDArray

from ...inference.large.hamiltonian import WARM_UP, Chains, both_ways
from ...inference.monitor import Monitor
from ...inference.proposals.gaussian import Gaussian
from ...inference.smc.moves import adapted, halves, leapfrog_steps
from ...inference.target import Target
from .bridge import Bridge, bridge

_CHUNK_NUMBERS = 32_768  # chains cross in groups that stay in cache
_ENOUGH_OVERLAP = 0.3  # between the two directions' weights, for the bridge's error to hold


def annealed_importance(
    target: Target,
    references: list[Gaussian],
    points: NDArray,
    wanted: float,
    budget: float,
    rng: np.random.Generator,
    monitor: Monitor,
    groups: int | None = None,
) -> tuple[Bridge, NDArray]:
    """Slow the crossing until the error is ``wanted``, or the work would pass ``budget``.

    Each half of the posterior's ``points`` has a reference that was fitted to the other half. They
    are independent, or else their order is that of a trace and they are pooled into this many
    ``groups`` for the error. Also returns the forward log weights.
    """

    def objective(at: NDArray) -> tuple[NDArray, NDArray]:
        particles, gradient = target.gradient(at, 1.0)
        return np.where(target.in_order(at), particles.log_density, -np.inf), gradient

    def chains_at(starts: NDArray, reference: Gaussian, step: float) -> Chains:
        white = reference.whiten(starts - reference.mean)
        return Chains(objective, reference.mean, reference, white, step, rng.spawn(1)[0])

    available, rungs, spent = len(points) // 2, 4, 0.0
    pilot = chains_at(points[: available : max(1, available // 48)], references[0], 0.3)
    for _ in range(8):
        pilot.step = min(1.0, adapted(pilot.step, pilot.move(0.9), WARM_UP.acceptance))
    count, size = min(available, 64), max(32, _CHUNK_NUMBERS // target.dimension)
    while True:
        rows = np.linspace(0, available - 1, count).astype(int)
        chains = [
            chains_at(points[half][some], reference, pilot.step)
            for reference, half in zip(references, halves(len(points)), strict=True)
            for some in np.array_split(rows, -(-count // size))
        ]
        forth, back = both_ways(chains, rungs, monitor)
        pooled = max(1, len(back) // (groups or len(back)))
        result = bridge(back[: len(back) // pooled * pooled].reshape(-1, pooled), forth)
        # Two halves and two directions, and a gradient costs two evaluations.
        work = 8 * count * (1 + rungs * leapfrog_steps(pilot.step)) * target.cost
        spent += work
        monitor.report("Annealing", min(1.0, (wanted / result.se) ** 2))
        apart = result.overlap < _ENOUGH_OVERLAP
        if (result.se <= wanted and not apart) or monitor.expired:
            return result, forth
        # Once the two ends overlap, the variance falls as one over rungs times chains.
        needed = 4.0 if apart else 1.25 * (result.se / wanted) ** 2
        growth = min(needed, (budget - spent) / work)
        if growth < 1.2:
            return result, forth
        more = count if apart else min(available, int(count * growth))
        rungs, count = int(np.ceil(rungs * growth * count / more)), more
