"""Read a ``pm.Model`` into the parts that the evidence must tell apart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.simulator import SimulatorRV
from pymc.distributions.transforms import ChainedTransform, _default_transform
from pytensor.graph import Apply, ancestors, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import DimShuffle

from ...declare import Interval, role_of
from ...declare.intervals import unnamed
from ...declare.marks import marks_of
from ..errors import EvidenceError
from .observations import refuse_broadcast, refuse_minibatches

type Potentials = Mapping[str, Literal["prior", "likelihood"]]


@dataclass(frozen=True)
class ModelGraph:
    """A model's variables by name. ``free`` lists parents before their children."""

    free: dict[str, Any]
    observed: dict[str, Any]
    observations: dict[str, Any]
    prior_terms: dict[str, Any]
    likelihood_terms: dict[str, Any]
    deterministics: dict[str, Any]
    transforms: dict[str, Any] = field(default_factory=dict)  # those that the author chose
    initial_values: dict[str, Any] = field(default_factory=dict)
    shared_improper: frozenset[str] = frozenset()
    dims: dict[str, list[str]] = field(default_factory=dict)
    coords: dict[str, Any] = field(default_factory=dict)
    named_data: dict[str, Any] = field(default_factory=dict)
    untransformed: bool = False  # whether the author turned off some default transform
    backend: str | None = None
    intervals: dict[str, Interval] = field(default_factory=dict)  # by the name of their term

    def parts(self) -> dict[str, dict[str, Any]]:
        names = "free observed observations prior_terms likelihood_terms deterministics"
        return {name: getattr(self, name) for name in names.split()}

    def outputs(self) -> list[Any]:
        return [variable for part in self.parts().values() for variable in part.values()]

    def substituted(self, replacements: Mapping[Any, Any]) -> "ModelGraph":
        """The same model, with some of its graph replaced."""
        if not replacements:
            return self
        new = iter(replaced(self.outputs(), replacements))
        parts: dict[str, Any] = {
            label: {name: next(new) for name in part} for label, part in self.parts().items()
        }
        return replace(self, **parts)

    def free_ancestors(self, variables: Iterable[Any], direct: bool = False) -> list[str]:
        """The free variables that ``variables`` depend on, or only those they use directly."""
        stops = [*self.observed.values(), *(self.free.values() if direct else ())]
        reached = set(ancestors(list(variables), blockers=stops))
        return [name for name, variable in self.free.items() if variable in reached]

    def likelihood_inputs(self) -> list[Any]:
        parameters = [x for variable in self.observed.values() for x in variable.owner.inputs]
        return [*parameters, *self.likelihood_terms.values()]

    def data_in_likelihood(self) -> set[str]:
        """The names of the ``pm.Data`` that the likelihood uses other than through a prior."""
        inputs = [*self.likelihood_inputs(), *self.observations.values()]
        return {x.name for x in ancestors(inputs, blockers=self.free.values())} & {*self.named_data}

    def prior_of(self, names: Iterable[str]) -> "ModelGraph":
        """The prior alone: of ``names``, the prior's own terms, and all that those depend on."""
        given = self.substituted({self.observed[n]: self.observations[n] for n in self.observed})
        given = replace(given, observed={}, observations={}, likelihood_terms={}, deterministics={})
        kept = given.free_ancestors([*map(given.free.get, names), *given.prior_terms.values()])
        return replace(given, free={name: given.free[name] for name in kept})

    def with_fixed(
        self, name: str, value: Any, mask: Any = True, remaining: Any = None
    ) -> "ModelGraph":
        """Hold a variable, or its elements in ``mask``, at ``value``, as ``pm.do`` does.

        Where only elements are fixed, the variable keeps its prior and the rest of the model sees
        the fixed values, so the other elements have their marginal prior. With ``remaining``, they
        are fixed that share of the way from ``value`` to their own.
        """
        variable = self.free[name]
        stand_in = variable.type()
        cut = self.substituted({variable: stand_in})
        if np.all(mask) and remaining is None:
            fixed = pt.broadcast_to(value, variable.type.shape) if _sized(variable) else value
            free = {other: x for other, x in cut.free.items() if other != name}
            cut = replace(
                cut,
                free=free,
                transforms={other: t for other, t in self.transforms.items() if other != name},
            )
            return cut.substituted({stand_in: _like(variable, fixed)})
        value = value if remaining is None else value + remaining * (variable - value)
        fixed = cut.substituted({stand_in: _like(variable, pt.where(mask, value, variable))})
        return replace(fixed, free=fixed.free | {name: variable})

    def is_used(self, name: str, but_by: str = "") -> bool:
        """Whether anything in the model, other than the term ``but_by``, needs the variable."""
        variables = [*self.free.values(), *self.observed.values()]
        terms = self.prior_terms | self.likelihood_terms | self.deterministics
        users = [x for variable in variables for x in variable.owner.inputs]
        users += [term for label, term in terms.items() if label != but_by]
        return name in self.free_ancestors(users, direct=True)

    def integrated(self, keep: Iterable[str] = ()) -> "ModelGraph":
        """The model with each ``observed_between`` mark, except those on ``keep``, as a CDF.

        A variable that nothing else uses is gone. One that is used has its prior truncated to the
        interval, and the likelihood gains the mass that the truncation divides by.
        """
        graph, keep = self, set(keep)
        for term, interval in self.intervals.items():
            name, variable = interval.name, graph.free[interval.name]
            if name in keep:
                continue
            used = graph.is_used(name, but_by=term)
            graph = replace(
                graph,
                likelihood_terms=graph.likelihood_terms | {term: interval.log_likelihood(variable)},
                intervals={label: x for label, x in graph.intervals.items() if label != term},
            )
            if used:
                graph = graph.substituted({variable: _truncated(variable, interval)})
            else:
                graph = replace(graph, free={n: x for n, x in graph.free.items() if n != name})
        return graph

    def as_pymc(self) -> pm.Model:
        """A PyMC model of this graph, for PyMC's own samplers."""
        with pm.Model(coords=self.coords, model=None) as model:
            for name, variable in (self.free | self.observed).items():
                chosen = {"transform": self.transforms[name]} if name in self.transforms else {}
                model.register_rv(
                    variable,
                    name,
                    observed=self.observations.get(name),
                    dims=self._known_dims(name),
                    initval=self.initial_values.get(name),
                    **chosen,
                    **dict.fromkeys(["default_transform"] if chosen else []),
                )
            for name, term in (self.prior_terms | self.likelihood_terms).items():
                pm.Potential(name, term)
            for name, value in self.deterministics.items():
                pm.Deterministic(name, value, dims=self._known_dims(name))
        return model

    def _known_dims(self, name: str) -> list[str] | None:
        dims = self.dims.get(name)
        return dims if dims and all(dim in self.coords for dim in dims) else None


def _as_type_of(old: Any, new: Any) -> Any:
    # Coordinates are double precision whatever the model's floatX, as is all that we evaluate.
    if getattr(old.type, "dtype", None) == "float32" and getattr(new, "dtype", None) == "float64":
        new = new.astype("float32")
    return old.type.filter_variable(new, allow_convert=True)


def replaced(expressions: Iterable[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    """``expressions`` with replacements made, copying exactly the nodes that depend on one.

    PyTensor's ``graph_replace`` can copy a node along one path and keep it along another. A random
    variable would then become two.
    """
    outputs = list(expressions)
    new = {old: _as_type_of(old, x) for old, x in replacements.items()}
    for node in toposort(outputs):
        if any(x in new for x in node.inputs):
            inputs = [new.get(x, x) for x in node.inputs]
            copy = Apply(node.op, inputs, [y.clone() for y in node.outputs])
            for old, output in zip(node.outputs, copy.outputs, strict=True):
                new.setdefault(old, output)
    return [new.get(y, y) for y in outputs]


def _truncated(variable: Any, interval: Interval) -> Any:
    low, high = interval.low, interval.high
    if not variable.type.dtype.startswith("float"):
        low, high = np.floor(low) + 1, np.floor(high)  # PyMC includes both ends
    # PyMC takes a lone bound to be finite throughout.
    lower = None if np.isinf(low).all() and np.isfinite(high).all() else low
    upper = None if np.isinf(high).all() and np.isfinite(low).all() else high
    truncated = pm.Truncated.dist(unnamed(variable), lower, upper, size=low.shape)
    truncated.name = variable.name
    return truncated


def _sized(variable: Any) -> bool:
    return None not in variable.type.shape


def _like(variable: Any, value: Any) -> Any:
    return variable.type.filter_variable(pt.as_tensor(value).astype(variable.type.dtype))


def read_model(
    model: pm.Model | None = None,
    potentials: Potentials | None = None,
    roles_matter: bool = True,
    integrate: bool = True,
) -> ModelGraph:
    """Sort the model's parts. Where ``roles_matter`` is false, any potential may count as data.

    With ``integrate``, variables marked by ``observed_between`` are integrated out.
    """
    if model is not None and not isinstance(model, pm.Model):
        raise TypeError(f"Expected a pm.Model, not {type(model).__name__}.")
    source: Any = pm.modelcontext(model)
    refuse_minibatches(source)
    for variable in source.basic_RVs:
        if isinstance(variable.owner.op, SimulatorRV):
            raise EvidenceError(
                f"'{variable.name}' is a pm.Simulator, which has no likelihood. Write its density."
            )
    roles = _roles(source, dict(potentials or {}), roles_matter)
    graph = ModelGraph(
        free={x.name: x for x in source.free_RVs},
        observed={y.name: y for y in source.observed_RVs},
        observations={y.name: source.rvs_to_values[y] for y in source.observed_RVs},
        prior_terms={t.name: t for t in source.potentials if roles[t.name] == "prior"},
        likelihood_terms={t.name: t for t in source.potentials if roles[t.name] == "likelihood"},
        deterministics={x.name: x for x in source.deterministics},
        transforms={
            x.name: transform
            for x in source.free_RVs
            if not _is_default(transform := source.rvs_to_transforms[x], x)
        },
        initial_values={
            x.name: np.asarray(value)
            for x, value in source.rvs_to_initial_values.items()
            if isinstance(value, np.ndarray | list | int | float)
        },
        shared_improper=frozenset(x.name for x in source.free_RVs if role_of(x)),
        dims={
            name: [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(dims)]
            for name, dims in source.named_vars_to_dims.items()
        },
        coords={dim: labels for dim, labels in source.coords.items() if labels is not None},
        named_data={x.name: x.get_value() for x in source.data_vars if hasattr(x, "get_value")},
        untransformed=any(
            source.rvs_to_transforms[x] is None and default_transform(x) is not None
            for x in source.free_RVs
        ),
        intervals={
            t.name: mark
            for t in source.potentials
            if (mark := getattr(marks_of(t), "bayeszoo_interval", None))
        },
    )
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


def default_transform(variable: Any) -> Any:
    return _default_transform(variable.owner.op, variable)


def _is_default(transform: Any, variable: Any) -> bool:
    return transform is None or is_same_transform(transform, default_transform(variable))


def is_same_transform(transform: Any, default: Any) -> bool:
    """PyMC makes each default transform anew, so they cannot be compared for equality."""
    if type(transform) is not type(default) or isinstance(transform, ChainedTransform):
        return False
    if hasattr(default, "args_fn"):
        return getattr(transform.args_fn, "__code__", None) is default.args_fn.__code__
    return not hasattr(default, "ascending") or vars(transform) == vars(default)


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
