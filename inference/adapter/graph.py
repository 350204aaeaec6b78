"""A model as the parts that the evidence must tell apart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import ChainedTransform, _default_transform
from pytensor.graph import Apply, ancestors
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from ...declare import Interval, role_of
from ...declare.intervals import unnamed
from ...declare.marks import marks_of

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
    # How to find each free variable that the traces of the model's own sampler leave out.
    omitted: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # to print with each of its fits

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


def rebuilt(variable: Any, parameters: Iterable[Any], size: Any) -> Any:
    """A random variable of the same name and family, with other parameters."""
    node = variable.owner
    if isinstance(node.op, RandomVariable):
        new = node.op.make_node(node.inputs[0], size, *parameters).outputs[1]
    else:
        new = node.op.rv_op(*parameters, size=size)
    new.name = variable.name
    return new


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


def graph_of(source: Any, roles: Mapping[str, str]) -> ModelGraph:
    """A PyMC model's parts as they are, given the role of each potential."""
    return ModelGraph(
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
