"""The one way in for a user's model: check it, and sort it into a ``ModelGraph``."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.simulator import SimulatorRV
from pytensor.graph import rewrite_graph
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle

from ...declare import role_of
from ..errors import EvidenceError
from .from_bambi import BambiModel, as_pymc, is_bambi
from .graph import ModelGraph, Potentials, default_transform, graph_of
from .observations import refuse_broadcast, refuse_minibatches

type AnyModel = pm.Model | BambiModel

_PACKAGE = str(Path(__file__).parents[2])  # a warning names the first line outside it


def is_model(value: Any) -> bool:
    return isinstance(value, pm.Model) or is_bambi(value)


def read_model(
    model: AnyModel | None = None,
    potentials: Potentials | None = None,
    roles_matter: bool = True,
    integrate: bool = True,
) -> ModelGraph:
    """Sort the model's parts. Where ``roles_matter`` is false, any potential may count as data.

    With ``integrate``, variables marked by ``observed_between`` are integrated out.
    """
    if model is not None and not is_model(model):
        raise TypeError(f"Expected a pm.Model or a bambi.Model, not {type(model).__name__}.")
    source: Any = pm.modelcontext(as_pymc(model))
    refuse_minibatches(source)
    for variable in source.basic_RVs:
        if isinstance(variable.owner.op, SimulatorRV):
            raise EvidenceError(
                f"'{variable.name}' is a pm.Simulator, which has no likelihood. Write its density."
            )
    graph = graph_of(source, _roles(source, dict(potentials or {}), roles_matter))
    graph = replace(graph, **getattr(source, "bayeszoo_fields", {}))
    for note in graph.notes if roles_matter and is_bambi(model) else ():
        warnings.warn(note, skip_file_prefixes=(_PACKAGE,))
    _check_intervals(graph)
    graph = _without_point_masses(_parents_first(_in_plain_tensors(graph)))
    for name, y in graph.observed.items():
        others = [x for x in (*graph.free.values(), *graph.observed.values()) if x is not y]
        refuse_broadcast(name, y, graph.observations[name], others)
    return graph.integrated() if integrate else graph


def _check_intervals(graph: ModelGraph) -> None:
    for term, interval in graph.intervals.items():
        name = interval.name
        if name not in graph.free or name in graph.transforms:
            raise EvidenceError(
                f"'{name}' is marked by observed_between, so it must stay a free variable with its "
                "default transform."
            )
        if not interval.one_each and graph.is_used(name, but_by=term):
            raise EvidenceError(
                f"An element of '{name}' stands for several units, so nothing else in the model "
                "can use its value. Give each unit an element of its own, and leave out count=."
            )


def _roles(model: Any, declared: dict[str, Any], roles_matter: bool) -> dict[str, str]:
    roles: dict[str, Any] = {term.name: role_of(term) for term in model.potentials}
    for name, role in declared.items():
        if name not in roles:
            raise EvidenceError(
                f"potentials= names '{name}', but the model's potentials are {list(roles)}."
            )
        if role not in ("prior", "likelihood"):
            raise EvidenceError(f"The role of '{name}' is 'prior' or 'likelihood', not {role!r}.")
    roles |= declared
    unknown = [name for name, role in roles.items() if role is None]
    lone = len(unknown) == 1 and not model.observed_RVs and "likelihood" not in roles.values()
    if unknown and roles_matter and not lone:
        as_data, as_prior = (dict.fromkeys(unknown, role) for role in ("likelihood", "prior"))
        raise EvidenceError(
            f"The potential {', '.join(map(repr, unknown))} could be data or part of the prior, "
            f"and the answer differs. If it is data, pass potentials={as_data}. If it shapes the "
            f"prior, which is then renormalised, pass potentials={as_prior}. Or declare it in the "
            "model with bayeszoo.declare.likelihood_term, prior_constraint or prior_term."
        )
    return roles | dict.fromkeys(unknown, "likelihood")


def _in_plain_tensors(graph: ModelGraph) -> ModelGraph:
    """A model written with ``pymc.dims``, with its named axes lowered to positions."""
    if all(isinstance(x.type, TensorType) for x in graph.outputs()):
        return graph
    tensors = [x if isinstance(x.type, TensorType) else x.values for x in graph.outputs()]
    lowered = iter(rewrite_graph(tensors, include=("lower_xtensor",), clone=True))
    parts: dict[str, Any] = {
        label: {name: next(lowered) for name in part} for label, part in graph.parts().items()
    }
    transforms, dims = dict(graph.transforms), dict(graph.dims)
    for part in (parts["free"], parts["observed"]):
        for name, variable in part.items():
            if isinstance(variable.owner.op, DimShuffle) and variable.owner.op.is_transpose:
                back, part[name] = np.argsort(variable.owner.op.shuffle), variable.owner.inputs[0]
                dims[name] = [dims[name][axis] for axis in back]
                if name in graph.observed:
                    parts["observations"][name] = parts["observations"][name].transpose(*back)
            plain = hasattr(part[name].owner.op, "dist_params")
            if plain and not isinstance(graph.free.get(name, variable).type, TensorType):
                pair = transforms.pop(name, None), default_transform(part[name])
                plain = len({getattr(transform, "name", None) for transform in pair}) == 1
            if not plain:
                raise EvidenceError(
                    f"'{name}' uses a part of pymc.dims that cannot be read here. Write it with "
                    "plain PyMC."
                )
    return replace(graph, transforms=transforms, dims=dims, **parts)


def _parents_first(graph: ModelGraph) -> ModelGraph:
    depth = {name: len(graph.free_ancestors([x])) for name, x in graph.free.items()}
    seen: set[str] = set()
    for name, variable in graph.free.items():
        seen.add(name)
        if not seen.issuperset(graph.free_ancestors([variable])):
            return replace(graph, free=dict(sorted(graph.free.items(), key=lambda x: depth[x[0]])))
    return graph


def _without_point_masses(graph: ModelGraph) -> ModelGraph:
    for name in list(graph.free):
        variable = graph.free[name]
        if type(variable.owner.op) is pm.DiracDelta.rv_type:
            value = variable.owner.op.dist_params(variable.owner)[0]
            graph = graph.with_fixed(name, value)
    return graph
