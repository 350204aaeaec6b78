"""The symbolic functions of one model structure, each compiled when it is first needed.

The joint log density of the coordinates is the sum of three terms:

- ``base``: a normalised density that can be drawn from. It is the prior wherever that is possible,
  and a heavy-tailed stand-in for each variable where it is not;
- ``correction``: the prior less the base, which is zero for most models;
- ``likelihood``.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import ancestors

from ..batch import Program, simplify
from .distributions import charts
from .distributions.densities import pointwise_densities, without_overflow
from .graph import ModelGraph, replaced
from .summation import Summed, tables

_STAND_IN_SCALE = 2.0  # of a Student-t with two degrees of freedom


@dataclass(frozen=True)
class Sizes:
    """The shape of each free variable's value, and of its coordinates."""

    values: tuple[tuple[int, ...], ...]
    coordinates: tuple[tuple[int, ...], ...]


def total_of(terms: Iterable[Any]) -> Any:
    return sum((term.sum() for term in terms), start=pt.constant(np.float64(0)))


def depends(expression: Any, on: Iterable[Any]) -> bool:
    return not set(on).isdisjoint(ancestors([expression]))


class Structure:
    """The ``marginalised`` variables are inputs, and have no coordinates of their own."""

    def __init__(
        self,
        graph: ModelGraph,
        sizes: Sizes,
        marginalised: tuple[str, ...],
        summed: tuple[Summed, ...],
    ) -> None:
        self.graph, self.sizes, self.summed = graph, sizes, summed
        self.shapes = dict(zip(graph.free, sizes.values, strict=True))
        self.values = {
            name: pt.TensorType(variable.type.dtype, self.shapes[name])(name)
            for name, variable in graph.free.items()
        }
        self.marginalised = {name: self.values[name] for name in marginalised}
        self.imputed = _unused_imputations(graph)
        self.coordinates = {
            name: pt.TensorType("float64", shape)(f"{name}_coordinates")
            for name, shape in zip(graph.free, sizes.coordinates, strict=True)
            if name not in marginalised and name not in self.imputed
        }
        self._at = {graph.free[name]: value for name, value in self.values.items()}
        self._at |= {graph.observed[name]: y for name, y in graph.observations.items()}
        self.densities = pointwise_densities(graph, self.values)
        self.partial_priors: dict[tuple[str, ...], Program] = {}
        self.transformed = {
            name
            for name, variable in graph.free.items()
            if charts.transform_of(variable, graph.transforms.get(name)) is not None
        }
        self._place(sliding=True)

    def _place(self, sliding: bool) -> None:
        self.centrings: dict[str, Any] = {}
        self.charts = {name: self._chart(name, sliding) for name in self.coordinates}
        self.inputs = [*self.coordinates.values(), *self.centrings.values()]
        self._placed: dict[Any, Any] = {}
        for name, chart in self.charts.items():
            self._placed[self.values[name]] = self.placed([chart.value])[0]

    def _copy(self) -> "Structure":
        """With none of the programs built so far."""
        other = object.__new__(Structure)
        vars(other).update({key: x for key, x in vars(self).items() if key not in vars(Structure)})
        return other

    def with_terms(self, terms: dict[str, Any]) -> "Structure":
        """The same with some entries of ``pointwise`` replaced."""
        other = self._copy()
        other.pointwise = self.pointwise | terms
        return other

    @cached_property
    def uncentred(self) -> "Structure":
        """The same with every centring at zero for good, which leaves a simpler graph."""
        other = self._copy()
        other._place(sliding=False)
        return other

    def random(self, name: str) -> Any:
        """The variable, to be drawn given its parents' values."""
        variable = self.graph.free[name]
        node = variable.owner
        return node.clone_with_new_inputs(replaced(node.inputs, self._at)).outputs[variable.index]

    def _chart(self, name: str, sliding: bool) -> charts.Chart:
        random, transform = self.random(name), self.graph.transforms.get(name)
        centring = pt.dscalar(f"{name}_centring") if sliding else 0.0
        centring = centring if depends(random, self.values.values()) else None
        value, shape = self.values[name], self.shapes[name]
        variable = charts.Variable(random, value, self.densities[name], shape, transform, centring)
        if charts.has_centring(random) and depends(random, self.marginalised.values()):
            return charts.transformed(variable, self.coordinates[name])
        if variable.slides and charts.has_centring(random) and transform is None:
            self.centrings[name] = centring
        return charts.chart_of(variable, self.coordinates[name])

    def at_values(self, expressions: list[Any]) -> list[Any]:
        """Expressions in the model's variables, as functions of their values."""
        return replaced(expressions, self._at)

    def placed(self, expressions: Iterable[Any]) -> list[Any]:
        """Expressions in the variables' values, as functions of the coordinates."""
        return replaced(expressions, self._placed)

    def _stand_in_centre(self, name: str) -> Any:
        """A starting value says where to look for a prior that cannot be drawn from."""
        start, chart = self.graph.initial_values.get(name), self.charts[name]
        others = [value for other, value in self.values.items() if other != name]
        if start is None or depends(chart.coordinates, others):
            return 0.0
        if charts.is_discrete(self.values[name]):
            return start if start.shape in ((), self.coordinates[name].type.shape) else 0.0
        value = pt.as_tensor(np.broadcast_to(start, self.shapes[name]).astype("float64"))
        centre = replaced([chart.coordinates], {self.values[name]: value})[0]
        return pt.switch(pt.abs(centre) < np.inf, centre, 0.0)

    @cached_property
    def pointwise(self) -> dict[str, Any]:
        """Each variable's and each term's log density, elementwise, over the coordinates."""
        terms = self.densities | {name: chart.log_density for name, chart in self.charts.items()}
        names = [name for name in terms if name not in self.imputed]
        return dict(zip(names, self.placed(terms[name] for name in names), strict=True))

    @cached_property
    def _tables(self) -> dict[str, dict[str, Any]]:
        return {
            s.name: tables(
                s, self.values[s.name], int(np.prod(self.shapes[s.name])), self.pointwise
            )
            for s in self.summed
        }

    @cached_property
    def _terms(self) -> list[Any]:
        graph = self.graph
        undrawn = [name for name, chart in self.charts.items() if chart.draw is None]
        groups = [
            [name for name in graph.free if name not in undrawn and name not in self.imputed],
            [*undrawn, *graph.prior_terms],
            [*graph.observed, *graph.likelihood_terms],
        ]
        tabled = {name for used in self._tables.values() for name in used}
        totals = [total_of(self.pointwise[n] for n in group if n not in tabled) for group in groups]
        for used in self._tables.values():
            table, so_far = 0.0, 0.0
            for i, group in enumerate(groups):
                if members := [used[name] for name in group if name in used]:
                    table = sum(members, start=table)
                    marginal = pt.logsumexp(table, axis=0).sum()
                    totals[i], so_far = totals[i] + (marginal - so_far), marginal
        stand_in = self._stand_in(undrawn)
        return simplify([totals[0] + stand_in, totals[1] - stand_in, totals[2]])

    def _stand_in(self, names: Iterable[str]) -> Any:
        scores = (
            (self.coordinates[name] - self._stand_in_centre(name)) / _STAND_IN_SCALE
            for name in names
        )
        return total_of(-1.5 * pt.log(2 + score**2) - np.log(_STAND_IN_SCALE) for score in scores)

    def base_of(self, names: Sequence[str]) -> Any:
        """The base density of some variables, whose priors involve no others."""
        undrawn = [name for name in names if self.charts[name].draw is None]
        drawn = total_of(self.pointwise[name] for name in names if name not in undrawn)
        return drawn + self._stand_in(undrawn)

    @cached_property
    def terms(self) -> Program:
        """Coordinates to (base, correction, likelihood)."""
        return Program(self.inputs, self._terms)

    @cached_property
    def _log_jacobian(self) -> Any:
        return self.placed([total_of(chart.log_jacobian for chart in self.charts.values())])[0]

    def _with_gradient(self, terms: list[Any]) -> Program | None:
        weights = [pt.dscalar() for _ in terms]
        objective = sum(weight * term for weight, term in zip(weights, terms, strict=True))
        try:
            gradients: Any = pytensor.grad(
                objective, list(self.coordinates.values()), disconnected_inputs="ignore"
            )
        except (TypeError, NotImplementedError):  # also for some paths through integers
            return None
        return Program([*self.inputs, *weights], simplify([*terms, *gradients]))

    @cached_property
    def gradient(self) -> Program | None:
        """Coordinates and three weights to the terms and the gradient of their weighted sum."""
        return self._with_gradient(self._terms)

    def hot_programs(self) -> list[Program | None]:
        """Those of the programs built so far in which a sampler spends its time."""
        return [vars(self).get(name) for name in ("terms", "gradient")]

    @cached_property
    def log_jacobian(self) -> Program:
        """The log volume of values for each unit volume of coordinates."""
        return Program(self.inputs, simplify([self._log_jacobian]))

    @cached_property
    def jacobian_gradient(self) -> Program | None:
        return self._with_gradient(simplify([self._log_jacobian]))

    @cached_property
    def by_name(self) -> Program:
        """Coordinates and marginalised values to every entry of ``pointwise``."""
        return Program(
            [*self.inputs, *self.marginalised.values()], simplify([*self.pointwise.values()])
        )

    @cached_property
    def by_name_without_overflow(self) -> Program:
        totals = [term.sum() for term in self.pointwise.values()]
        return Program([*self.inputs, *self.marginalised.values()], without_overflow(totals))

    @cached_property
    def draws(self) -> Program:
        """Centrings to draws from the base: the coordinates, and then the marginalised values."""
        drawn: dict[Any, Any] = {}
        coordinates = {}
        for name, value in self.values.items():
            if name in self.marginalised:
                drawn[value] = replaced([self.random(name)], drawn)[0]
            elif name in self.charts:
                u, chart = self.coordinates[name], self.charts[name]
                draw = chart.draw
                if draw is None:
                    centre = self._stand_in_centre(name)
                    draw = pm.StudentT.dist(2, mu=centre, sigma=_STAND_IN_SCALE, size=u.type.shape)
                coordinates[name] = replaced([draw.astype("float64")], drawn)[0]
                drawn[value] = replaced([chart.value], drawn | {u: coordinates[name]})[0]
        marginalised = [drawn[value] for value in self.marginalised.values()]
        return Program(list(self.centrings.values()), [*coordinates.values(), *marginalised])

    @cached_property
    def conditionals(self) -> Program:
        """Coordinates to each summed variable's unnormalised log conditional table."""
        return Program(self.inputs, simplify([sum(t.values()) for t in self._tables.values()]))

    @cached_property
    def free_values(self) -> Program:
        """Coordinates to the values of the variables that have them."""
        return Program(self.inputs, self.placed(self.values[name] for name in self.charts))

    @cached_property
    def derived(self) -> Program:
        """Those values and the marginalised ones to the imputed variables and deterministics."""
        imputed = {self.values[name]: self.random(name) for name in self.imputed}
        deterministics = replaced(self.graph.deterministics.values(), self._at)
        outputs = [*imputed.values(), *replaced(deterministics, imputed)]
        given = [self.values[name] for name in [*self.charts, *self.marginalised]]
        return Program(given, outputs if imputed else simplify(outputs))

    @cached_property
    def inverse(self) -> Program:
        """Values and centrings to coordinates."""
        given = [*(self.values[name] for name in self.charts), *self.centrings.values()]
        return Program(given, [chart.coordinates for chart in self.charts.values()])

    @cached_property
    def constants(self) -> Program:
        """No inputs, to the observations and then the log mass that each interval keeps."""
        masses = [chart.log_mass for chart in self.charts.values() if chart.log_mass is not None]
        return Program([], [*self.graph.observations.values(), *simplify(masses)])


def _unused_imputations(graph: ModelGraph) -> list[str]:
    """Missing values that nothing depends on. They integrate to one, and are drawn afterwards."""
    missing = [
        name
        for name, variable in graph.free.items()
        if name.endswith("_unobserved")
        and name not in graph.transforms
        and not isinstance(variable.owner.op, pm.distributions.distribution.PartialObservedRV)
    ]
    parameters = [x for variable in graph.free.values() for x in variable.owner.inputs]
    users = [*parameters, *graph.likelihood_inputs(), *graph.prior_terms.values()]
    used = graph.free_ancestors(users) if missing else []
    return [name for name in missing if name not in used]
