"""Draws of a model's named terms, such as its background, computed only when a report asks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors

NUMPY_MODE = Mode(linker="py", optimizer="None")
"""For graphs that run once: compiling would take longer than the arithmetic."""

_BATCH = 250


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
    values = [np.asarray(draws[rv.name], dtype=rv.dtype) for rv in model.free_RVs]
    inputs = [pt.tensor(dtype=rv.dtype, shape=(None, *rv.type.shape)) for rv in model.free_RVs]
    terms = [named[name] for name in names]
    batched = vectorize_graph(terms, dict(zip(model.free_RVs, inputs, strict=True)))
    # A term that no free variable enters has no axis of draws yet.
    outputs = [
        each if each.type.ndim > term.type.ndim else pt.repeat(each[None], inputs[0].shape[0], 0)  # pyright: ignore
        for each, term in zip(batched, terms, strict=True)
    ]
    function: Any = pm.compile(inputs, outputs, mode=NUMPY_MODE, on_unused_input="ignore")
    batches = [
        function(*(value[start : start + _BATCH] for value in values))
        for start in range(0, len(values[0]), _BATCH)
    ]
    return {name: np.concatenate([b[i] for b in batches]) for i, name in enumerate(names)}
