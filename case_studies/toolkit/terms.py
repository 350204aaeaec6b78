"""Draws of a model's named terms, such as its background, computed only when a report asks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from ...inference.adapter import read_model
from ...inference.adapter.uncompiled import batched, with_inputs


def posterior_draws(idata: Any, most: int | None = None) -> dict[str, np.ndarray]:
    """Each posterior variable with its chains joined, evenly thinned to at most ``most`` draws."""
    draws = {}
    for name, variable in idata["posterior"].data_vars.items():
        values = variable.transpose("chain", "draw", ...).to_numpy()
        values = values.reshape(values.shape[0] * values.shape[1], *values.shape[2:])
        kept = np.linspace(0, len(values) - 1, min(most or len(values), len(values)))
        draws[str(name)] = values[kept.round().astype(int)]
    return draws


def evaluate_terms(
    model: pm.Model, names: Sequence[str], draws: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """The value of each named term for each draw of the free variables, with draws first."""
    named = {term.name: term for term in ancestors([*model.basic_RVs, *model.deterministics])}
    if missing := [name for name in names if name not in named]:
        raise LookupError(f"The model has no term called {missing[0]!r}, which is needed here.")
    function = batched(model.free_RVs, [named[name] for name in names])
    return dict(zip(names, function(*(draws[rv.name] for rv in model.free_RVs)), strict=True))


def row_log_likelihoods(model: pm.Model, draws: Mapping[str, np.ndarray]) -> np.ndarray:
    """The log probability of all that is observed in each row, as (draws, rows)."""
    graph, inputs = with_inputs(read_model(model))
    terms: Any = [pm.logp(x, graph.observations[name]) for name, x in graph.observed.items()]
    with np.errstate(divide="ignore"):
        return batched([*inputs.values()], [sum(terms)])(*(draws[name] for name in inputs))[0]
