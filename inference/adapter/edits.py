"""Variations on a model: a wider prior, other data, fewer data, or a hypothesis imposed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import ancestors

from ..batch import Program, simplify
from ..errors import EvidenceError
from .compiled import CompiledModel
from .distributions.families import family_of
from .graph import ModelGraph, rebuilt


def has_width(graph: ModelGraph, name: str) -> bool:
    if name not in graph.free:
        return _data_named(graph, name) is not None
    return family_of(graph.free[name]).widen is not None


def _data_named(graph: ModelGraph, name: str) -> Any:
    reached = ancestors([*graph.free.values(), *graph.prior_terms.values()])
    roots = (x for x in reached if x.owner is None and x.type.__class__ is pt.TensorType)
    return next((x for x in roots if x.name == name and name in graph.named_data), None)


def widened(graph: ModelGraph, name: str, factor: NDArray | float) -> ModelGraph:
    """The model with a variable's prior this many times as wide, or a ``pm.Data`` as large."""
    if not has_width(graph, name):
        raise EvidenceError(
            f"'{name}' is not a variable whose prior has one width. Put the number that you want "
            "to vary in a pm.Data, and pass the name of that."
        )
    dial = pytensor.shared(np.asarray(factor, float), shape=np.shape(factor))
    if name not in graph.free:
        data = _data_named(graph, name)
        return graph.substituted({data: pytensor.shared(data.get_value() * factor)})
    variable = graph.free[name]
    node, widen = variable.owner, family_of(variable).widen
    assert widen is not None
    if node.op.ndim_supp and np.ndim(factor):
        raise EvidenceError(f"The elements of '{name}' share one prior, so widen all of it.")
    wider = rebuilt(variable, widen(dial, *node.op.dist_params(node)), node.op.size_param(node))
    result = graph.substituted({variable: wider})
    return replace(result, free=result.free | {name: wider})


def with_observations(graph: ModelGraph, values: Mapping[str, NDArray]) -> ModelGraph:
    observations = {
        name: pt.as_tensor(np.asarray(values[name], variable.type.dtype))
        for name, variable in graph.observed.items()
    }
    return replace(graph, observations=observations)


def with_weighted_observations(graph: ModelGraph, weights: Mapping[str, NDArray]) -> ModelGraph:
    """Only the observations whose weight is one count. Other weights reuse the compiled model."""
    terms = {}
    for name, variable in graph.observed.items():
        counted = pytensor.shared(np.asarray(weights[name], float), shape=np.shape(weights[name]))
        terms[name] = pt.switch(counted, pm.logp(variable, graph.observations[name], False), 0.0)
    given = {graph.observed[name]: y for name, y in graph.observations.items()}
    return replace(graph, observed={}, observations={}, likelihood_terms=terms).substituted(given)


def constrained(graph: ModelGraph, name: str, condition: Any) -> ModelGraph:
    term = pt.switch(condition, np.float64(0), -np.inf)
    return replace(graph, prior_terms=graph.prior_terms | {name: term})


def _of_values(model: CompiledModel, outputs: list[Any]) -> Callable[..., list[NDArray]]:
    """A function from values of the free variables, a row for each draw, to ``outputs``."""
    symbols = model.structure.values
    program = Program(list(symbols.values()), outputs)

    def evaluate(values: Mapping[str, NDArray], count: int, rng: Any = None) -> list[NDArray]:
        given = [np.moveaxis(np.asarray(values[name]), 0, -1) for name in symbols]
        function = model.bound(program, given)
        return [np.moveaxis(x, -1, 0) for x in function(*given, rng=rng, size=count)]

    return evaluate


def log_prior_at(model: CompiledModel, values: Mapping[str, NDArray], names: list[str]) -> NDArray:
    """The log density of the named variables and terms, given their parents."""
    structure = model.structure
    if (key := tuple(names)) not in structure.partial_priors:
        total = simplify([sum(structure.densities[name].sum() for name in names)])
        structure.partial_priors[key] = Program(list(structure.values.values()), total)
    given = [np.moveaxis(np.asarray(values[name]), 0, -1) for name in structure.values]
    return model.bound(structure.partial_priors[key])(*given)[0]


def pointwise_likelihood(
    model: CompiledModel, values: Mapping[str, NDArray], count: int
) -> dict[str, NDArray]:
    names = list(model.graph.observed)
    densities = simplify([model.structure.densities[name] for name in names])
    return dict(zip(names, _of_values(model, densities)(values, count), strict=True))


def simulated_observations(
    model: CompiledModel, values: Mapping[str, NDArray], count: int, rng: np.random.Generator
) -> dict[str, NDArray]:
    """New data for each draw of the free variables."""
    structure = model.structure
    at = {structure.graph.free[name]: value for name, value in structure.values.items()}
    observed = structure.graph.substituted(at).observed
    return dict(
        zip(observed, _of_values(model, [*observed.values()])(values, count, rng), strict=True)
    )
