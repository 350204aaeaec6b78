"""Bambi's models as PyMC models whose variables mean what they do in Bambi's results.

Bambi samples one model and reports another. After sampling it moves each intercept from the mean of
the predictors to their zero, drops the offsets of uncentred effects and the parameters of each row,
and reorders the axes. Here the same changes are made to the model, so that its draws, nulls and
hypotheses all have the reported meanings. None of them changes the evidence.

Bambi is never imported: whoever made such a model has done so.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from numpy.typing import NDArray

from .distributions.families import family_of
from .graph import ModelGraph, graph_of, rebuilt


class BambiModel(Protocol):
    """A ``bambi.Model``."""

    def build(self) -> None: ...


@dataclass(frozen=True)
class Omitted:
    """A variable that Bambi's traces lack: ``reported`` / ``scale``, plus slopes times means."""

    reported: str
    scale: str | None = None
    means: dict[str, NDArray] = field(default_factory=dict)  # of the predictors, by their slope

    @property
    def sources(self) -> list[str]:
        return [self.reported, *filter(None, [self.scale]), *self.means]

    def draws(self, posterior: Any) -> xr.DataArray:
        reported = posterior[self.reported]
        total = reported / posterior[self.scale] if self.scale else reported
        for name, means in self.means.items():
            levels = [dim for dim in posterior[name].dims if dim not in reported.dims]
            weights = xr.DataArray(means if levels else means.item(), dims=levels)
            total = total + xr.dot(posterior[name], weights, dim=levels)
        return total


def is_bambi(value: Any) -> bool:
    bambi = sys.modules.get("bambi")
    return bambi is not None and isinstance(value, bambi.Model)


def built(model: Any) -> Any:
    """The PyMC model that Bambi itself samples."""
    if not model.built:
        model.build()
    return model.backend.model


def as_pymc(value: Any) -> Any:
    """A Bambi model as a new PyMC one. Anything else is left as it is."""
    if not is_bambi(value):
        return value
    source = built(value)
    graph = graph_of(source, {term.name: "likelihood" for term in source.potentials})
    per_row = {_name(part) for part in value.conditional_parameters.values()}
    kept = {name: x for name, x in graph.deterministics.items() if name not in per_row}
    graph = replace(graph, deterministics=kept)
    for part in value.conditional_parameters.values():
        graph = replace(graph, omitted=graph.omitted | dict(_offsets(graph, part)))
        if value.center_predictors and part.intercept_term and part.common_terms:
            means = {_name(x): np.atleast_1d(x.data.mean(0)) for x in part.common_terms.values()}
            graph = _with_intercept_at_zero(graph, _name(part.intercept_term), means)
    model: Any = _in_reported_order(graph).as_pymc()
    notes = tuple(default_priors_warning({repr(value.formula.main): value}))
    model.bayeszoo_fields = {"omitted": graph.omitted, "notes": notes}
    return model


def nutpie_for(model: Any) -> Callable[..., Any]:
    """``pm.sample``, or Bambi's wrapping of it, since NUTS is faster with centred predictors."""
    if is_bambi(model):
        return partial(model.fit, inference_method="nutpie", omit_offsets=False)
    return partial(pm.sample, nuts_sampler="nutpie", model=model)


def _name(term: Any) -> str:
    return term.alias or term.name


def _offsets(graph: ModelGraph, part: Any) -> Iterator[tuple[str, Omitted]]:
    """An uncentred effect is its offset times its scale, which may be uncentred in turn."""
    for term in part.group_specific_terms.values():
        own = (x for x in graph.deterministics if f"{x}_".startswith(f"{_name(term)}_"))
        for name in (x for x in own if f"{x}_offset" in graph.free):
            scale = f"{name}_{term.hyperprior_alias.get('sigma', 'sigma')}"
            yield f"{name}_offset", Omitted(name, scale)


def _with_intercept_at_zero(graph: ModelGraph, name: str, means: dict[str, NDArray]) -> ModelGraph:
    """The intercept at the predictors' means has the prior. That at their zero is reported."""
    variables = graph.free | graph.deterministics
    centred, shift = variables[name], pt.zeros(())
    for slope, mean in means.items():
        has_levels = variables[slope].ndim > centred.ndim
        shift += pt.dot(mean, variables[slope]) if has_levels else mean.item() * variables[slope]
    if name not in graph.free:
        return replace(graph, deterministics=graph.deterministics | {name: centred - shift})
    op, family = centred.owner.op, family_of(centred)
    movable = family.location is not None or family.distribution is pm.Flat
    if movable and name not in graph.transforms:
        parameters = enumerate(op.dist_params(centred.owner))
        moved = [x - shift if i == family.location else x for i, x in parameters]
        at_zero = rebuilt(centred, moved, op.size_param(centred.owner)) if moved else centred
        return _in_terms_of(graph, name, at_zero, at_zero + shift)
    # Any other prior stays on the centred intercept, under a name of its own.
    other = f"{name}_centered"
    renamed: dict[str, Any] = {
        label: {other if key == name else key: x for key, x in getattr(graph, label).items()}
        for label in ("free", "transforms", "initial_values")
    }
    centred = renamed["free"][other] = centred.owner.clone().outputs[centred.index]
    graph = replace(
        graph,
        deterministics=graph.deterministics | {name: variables[name] - shift},
        dims=graph.dims | {other: graph.dims.get(name, [])},
        omitted=graph.omitted | {other: Omitted(name, means=means)},
        **renamed,
    )
    return graph.substituted({variables[name]: centred})


def _in_terms_of(graph: ModelGraph, name: str, variable: Any, former: Any) -> ModelGraph:
    """``variable`` takes the name. What had it is the expression ``former`` from now on."""
    graph = graph.substituted({graph.free[name]: former})
    starts = {other: x for other, x in graph.initial_values.items() if other != name}
    return replace(graph, free=graph.free | {name: variable}, initial_values=starts)


def _in_reported_order(graph: ModelGraph) -> ModelGraph:
    """Axes follow the model's coordinates, with the groups last. ``predict`` relies on that."""
    order = sorted(graph.coords, key=lambda dim: dim.endswith("__factor_dim"))
    for name in [*graph.free, *graph.deterministics]:
        dims = graph.dims.get(name, [])
        axes = np.argsort([order.index(dim) for dim in dims]).tolist()
        if axes == sorted(axes):
            continue
        if name in graph.deterministics:
            turned = graph.deterministics[name].transpose(axes)
            graph = replace(graph, deterministics=graph.deterministics | {name: turned})
        elif (node := graph.free[name].owner).op.ndim_supp or name in graph.transforms:
            continue  # its elements are tied along an axis
        else:
            given = [pt.atleast_Nd(x, n=len(axes)) for x in node.op.dist_params(node)]
            size = [node.op.size_param(node)[axis] for axis in axes]
            turned = rebuilt(graph.free[name], [x.transpose(axes) for x in given], size)
            graph = _in_terms_of(graph, name, turned, turned.transpose(np.argsort(axes).tolist()))
        graph = replace(graph, dims=graph.dims | {name: [dims[axis] for axis in axes]})
    return graph


def default_priors_warning(models: Mapping[str, Any]) -> list[str]:
    """A sentence on those of the named models whose priors Bambi chose, if there are any."""
    found = {name: _priors_chosen(x) for name, x in models.items() if is_bambi(x) and x.auto_scale}
    advice = (
        "scales them by the data. They are meant for estimation, and a Bayes factor depends on "
        "their width. Give your own with priors=."
    )
    return [
        f"Bambi {verb} some priors of {', '.join(names)}, and {advice}"
        for verb in ("chose", "may have chosen")
        if (names := [name for name in found if found[name] == verb])
    ]


def _priors_chosen(model: Any) -> str | None:
    parts = model.parameters.values()
    terms = [*parts, *(term for part in parts for term in getattr(part, "terms", {}).values())]
    if any(getattr(getattr(term, "prior", None), "auto_scale", False) for term in terms):
        return "chose"
    # set_priors marks every prior as the user's, so any that it did not set is in doubt.
    if not (given := model._added_priors):
        return None
    parent, priors = model.parameters[model.family.likelihood.parent], given["priors"] or {}
    named = {*priors, *priors.get(parent.name, ())}
    doubtful = {x for x, part in model.marginal_parameters.items() if hasattr(part.prior, "args")}
    doubtful |= {"Intercept"} if parent.intercept_term and "common" not in named else set()
    for kind in ("common", "group_specific"):
        if given[kind] is None and kind not in named:
            doubtful |= {*getattr(parent, f"{kind}_terms")}
    return "may have chosen" if doubtful - named else None
