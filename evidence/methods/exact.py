"""The evidence of a model with no coordinates left: every variable in it has been summed out."""

import numpy as np

from ...inference.adapter import CompiledModel
from ...inference.draws import exact_chains
from ...inference.monitor import Monitor
from ..result import Finding, Split


def by_summing(
    model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding:
    log_z = float(np.sum(model.terms(np.zeros((1, 0)))))
    return Finding(
        "exact",
        log_z,
        evaluations=1,
        chains=lambda: exact_chains(model, 2, 1000, seed),
        split=Split(log_z, 0.0, 0.0),
    )
