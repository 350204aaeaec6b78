"""Independent runs, followed by larger ones until they agree.

A run that misses part of the posterior cannot know it, but two runs seldom miss the same part. Each
larger run is shown every region that the earlier ones found.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..adapter import CompiledModel
from ..monitor import Monitor
from .population import Population, explore, independent_runs
from .tempering import Settings

_MOST_EFFORT = 3  # each step of effort triples the particles
_WORK_TO_COME = 5  # what the next runs may cost, as a multiple of the last ones' tempering


def escalate[R](
    model: CompiledModel,
    finish: Callable[[Population], R],
    agree: Callable[[list[R], list[R]], bool],
    seed: list[int],
    monitor: Monitor,
    *,
    count: int = 2,
    looking_far: int = 1,
    settings: Settings | None = None,
    most_effort: int = _MOST_EFFORT,
    most_work: float = np.inf,
) -> tuple[list[R], list[R]]:
    """The last ``count`` runs and all earlier ones, each as ``finish`` returned it.

    ``agree`` is given the same two lists. The first ``looking_far`` runs of a set also search
    beyond the prior. Passing ``settings`` fixes them, so no larger runs follow.
    """
    populations: list[Population] = []
    results: list[R] = []

    def run(chosen: Settings, effort: int, index: int) -> tuple[Population, R]:
        own = [*seed, effort, index]
        population = explore(model, chosen, own, monitor, populations, index < looking_far)
        return population, finish(population)

    for effort in range(1 if settings else most_effort + 1):
        chosen = settings or Settings.for_model(model, effort)
        runs = independent_runs(model, chosen, partial(run, chosen, effort), count)
        if not results or all(population.finished for population, _ in runs):
            populations += [population for population, _ in runs]
            results += [result for _, result in runs]
        spent = max(population.tempering_work for population in populations[-count:])
        affordable = _WORK_TO_COME * spent < most_work and not monitor.expired
        if not affordable or agree(results[-count:], results[:-count]):
            break
    return results[-count:], results[:-count]
