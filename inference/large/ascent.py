"""The maximum of a function of many unknowns.

L-BFGS climbs in the coordinates of a preconditioner, which is learnt again while the climb is still
steep. L-BFGS can stall well short of the top of a long ridge, so Newton steps, solved by conjugate
gradients, finish the climb and say how much is left. Both methods are in chapter 7 of Nocedal and
Wright (2006).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..adapter import Block, CompiledModel
from ..errors import EvidenceError
from ..monitor import Monitor
from ..optimisation.lbfgs import Objective, lbfgs
from .curvature import Expansion, conjugate_gradients
from .preconditioner import Preconditioner, balanced

LARGE = 500  # unknowns, past which no matrix of them is formed


def is_large(model: CompiledModel, limit: int = LARGE) -> bool:
    """Whether the methods for many unknowns are both needed and possible."""
    if model.dimension <= limit or any(block.discrete for block in model.blocks.values()):
        return False
    return model.has_gradient


def rebalanced(here: Expansion, blocks: Sequence[Block], rng: np.random.Generator) -> Expansion:
    def times(metric: Preconditioner, rows: NDArray) -> NDArray:
        return replace(here, metric=metric).times(rows)

    return replace(here, metric=balanced(times, here.metric, blocks, rng))


def lbfgs_from(here: Expansion, tolerance: float, iterations: int = 400) -> tuple[Expansion, bool]:
    """By L-BFGS alone; and whether its next step promised less than ``tolerance``."""
    metric: Any = here.metric
    tops, _, converged = lbfgs(here.objective, here.point[None], metric, iterations, tolerance)
    return Expansion.at(here.objective, tops[0], metric), bool(converged[0])


def begin(objective: Objective, start: NDArray, moving: NDArray) -> Expansion:
    """The foot of a climb over the ``moving`` coordinates."""
    here = Expansion.at(objective, start, Preconditioner(moving.astype(float)))
    if not np.isfinite(here.value + here.gradient[moving].sum()):
        raise EvidenceError(
            "The model's density is zero or NaN in the middle of its prior. Give its variables an "
            "initval at which the data are possible."
        )
    return here


def preconditioned_lbfgs(
    here: Expansion,
    blocks: Sequence[Block],
    tolerance: float,
    rng: np.random.Generator,
    monitor: Monitor,
) -> Expansion:
    """From anywhere to near the top."""
    stages = (15, 30, 60, 120, 240, 400, 400)
    for done, iterations in enumerate(stages):
        monitor.report("Climbing", done / len(stages))
        here, converged = lbfgs_from(rebalanced(here, blocks, rng), tolerance, iterations)
        if converged or monitor.expired:
            break
    return here


def newton_cg(here: Expansion, tolerance: float, monitor: Monitor) -> tuple[Expansion, bool]:
    """Step until the next would gain less than ``tolerance``; and whether that came about."""
    for _ in range(8):
        slope = here.metric.whiten_gradient(here.gradient[None])[0]
        white = conjugate_gradients(here.times, slope, 0.05, 300)
        promise, step = float(white @ slope), here.metric.colour(white[None])[0]
        for length in 0.4 ** np.arange(12):
            trial = Expansion.at(here.objective, here.point + length * step, here.metric)
            if trial.value >= here.value and np.isfinite(trial.gradient @ step):
                here = trial
                break
        if promise < 2 * tolerance:
            return here, True
        if monitor.expired:
            break
        here = lbfgs_from(here, tolerance / 100)[0]
    return here, False
