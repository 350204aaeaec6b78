"""Evidence with the model's effects integrated out, and importance sampling for the rest."""

from functools import partial

import numpy as np

from ...inference.adapter import CompiledModel
from ...inference.adapter.examination import rounding_noise
from ...inference.monitor import Monitor, stream
from ...inference.smc.tempering import effective_size, resample
from ...inference.structure.importance import (
    Sampler,
    Weighted,
    further_draws,
    posterior_points,
)
from ...inference.structure.reduction import sample_by_structure
from ..checks import measured
from ..result import Finding

_DRAWS = 1000  # in each of two chains


def by_structure(
    model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding | None:
    """None if the model has no such effects, or what is left of it needs tempering."""
    found = sample_by_structure(model, target_se, seed, monitor)
    return found and _finding(*found, target_se, seed)


def _finding(sampler: Sampler, drawn: Weighted, target_se: float, seed: list[int]) -> Finding:
    model, rng = sampler.model, sampler.rng

    def chains() -> list[dict[str, np.ndarray]]:
        own = stream(seed, 8)
        points = posterior_points(sampler, drawn, 2 * _DRAWS, own)
        return [model.whole.values(half, own) for half in np.split(points, 2)]

    few = drawn.points[resample(drawn.log_weights, 32 if model.cost < 1e6 else 4, rng)]
    level, account = rounding_noise(model.whole, model.whole_points(few, rng), target_se)
    return Finding(
        "structure",
        drawn.log_z,
        {"sampling": drawn.se, "quadrature": model.error},
        {
            "undefined density": sampler.meter.undefined / len(drawn.points),
            "rounding noise": measured(level, account=account),
        },
        evaluations=sampler.meter.evaluations,
        chains=chains,
        more_draws=partial(further_draws, sampler),
        diagnostics={
            "integrated": list(model.effects),
            "draws": len(drawn.points),
            "effective_draws": effective_size(drawn.log_weights),
        },
        notes=[model.note()],
    )
