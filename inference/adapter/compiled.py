"""A model as functions of a batch of points. Points are the rows of a matrix."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor
from numpy.typing import NDArray
from pymc.distributions.distribution import PartialObservedRV

from ..batch import CheckedFunction, Program
from ..batch.jax_backend import through_jax
from .distributions.charts import is_discrete
from .distributions.families import family_of
from .graph import ModelGraph
from .structure import Structure


class Terms(NamedTuple):
    """The parts of the joint log density of the coordinates, at each point."""

    base: NDArray  # normalised, and can be drawn from: the prior, for most models
    correction: NDArray  # the rest of the prior
    likelihood: NDArray

    @property
    def prior(self) -> NDArray:
        return self.base + self.correction


@dataclass(frozen=True)
class Block:
    """The columns that hold one variable's coordinates."""

    columns: slice
    shape: tuple[int, ...]
    discrete: bool
    bounded: bool  # the value has a limit, which the coordinates reach at infinity
    simplex: bool  # each row of it omits a last coordinate, which is minus the sum of the others


class CompiledModel:
    """A structure with its data. Copies share their compiled functions."""

    def __init__(self, graph: ModelGraph, structure: Structure, data: dict[Any, Any]) -> None:
        self.graph, self.structure, self.data = graph, structure, data
        self._bound: dict[Program, CheckedFunction] = {}
        self.centring = dict.fromkeys(structure.centrings, 0.0)
        self.blocks: dict[str, Block] = {}
        self.dimension = 0
        for name, coordinates in structure.coordinates.items():
            shape, variable = coordinates.type.shape, graph.free[name]
            columns = slice(self.dimension, self.dimension + math.prod(shape))
            simplex = family_of(variable).simplex and name not in graph.transforms
            discrete, bounded = is_discrete(variable), name in structure.transformed
            self.blocks[name] = Block(columns, shape, discrete, bounded, simplex)
            self.dimension = columns.stop

    def frozen_graph(self) -> ModelGraph:
        """The model with the data that it was compiled with, whatever ``set_data`` did since."""
        data = {
            x: pytensor.shared(value, x.name, shape=x.type.shape) for x, value in self.data.items()
        }
        return replace(self.graph, **self.structure.graph.substituted(data).parts())

    def with_structure(self, structure: Structure) -> "CompiledModel":
        """Another structure on the same graph, with these data."""
        return CompiledModel(self.graph, structure, self.data)

    def recentred(self, centring: Mapping[str, float] | float) -> "CompiledModel":
        """The same model in other coordinates. A centring of 1 everywhere gives PyMC's own."""
        other = copy.copy(self)
        if not isinstance(centring, Mapping):
            centring = dict.fromkeys(self.centring, centring)
        other.centring = self.centring | dict(centring)
        return other

    def bound(self, program: Program, example: Sequence[NDArray] = ()) -> CheckedFunction:
        """A program over the structure's symbols, with this model's data.

        Zero is a valid coordinate but may not be a valid value, so those need an ``example``.
        """
        if program not in self._bound:
            jax = self.graph.backend == "jax" and program in self.structure.hot_programs()
            wrap = through_jax if jax else CheckedFunction
            self._bound[program] = wrap(program, program.plan(self.data, example))
        return self._bound[program]

    def owners(self, program: Program, source: Any) -> list[NDArray] | None:
        return program.owners(source, self.data)

    def signature(self) -> tuple[float, ...]:
        """The density's terms at three fixed points, which any edit of model or data changes."""
        points = np.sin(np.outer([1, 2, 3], np.arange(1, self.dimension + 1))) / 2
        return tuple(np.ravel(self.recentred(0.0).terms(points)).tolist())

    def _centrings(self) -> list[NDArray]:
        return [np.array([value]) for value in self.centring.values()]

    def inputs(self, points: NDArray) -> list[NDArray]:
        """The values of ``structure.inputs``, each with the batch as its last axis."""
        rows, count = np.ascontiguousarray(points.T), len(points)
        blocks = [
            rows[block.columns].reshape(*block.shape, count) for block in self.blocks.values()
        ]
        return [*blocks, *self._centrings()]

    def _points(self, blocks: Sequence[NDArray], count: int) -> NDArray:
        points = np.empty((count, self.dimension))
        for block, values in zip(self.blocks.values(), blocks, strict=True):
            points[:, block.columns] = values.reshape(math.prod(block.shape), count).T
        return points

    def _at(self, program: Program, points: NDArray, *more: NDArray) -> list[NDArray]:
        return self.bound(program)(*self.inputs(points), *more, size=len(points))

    @property
    def cost(self) -> float:
        """The work of one evaluation, roughly in passes over array elements."""
        return self.bound(self.structure.terms).cost

    @property
    def calls_python(self) -> bool:
        return self.structure.terms.calls_python

    @property
    def has_gradient(self) -> bool:
        continuous = not all(block.discrete for block in self.blocks.values())
        return continuous and self.structure.gradient is not None

    @property
    def in_pymc_coordinates(self) -> bool:
        """Whether, fully centred, the density is any sampler's own up to a constant."""
        graph, structure = self.graph, self.structure
        unusual = any(
            family_of(x).own_coordinates or isinstance(x.owner.op, PartialObservedRV)
            for x in graph.free.values()
        )
        tied = any(graph.free[name].owner.op.ndim_supp for name in structure.transformed)
        discrete = not all(map(self.is_continuous, graph.free))
        changed = graph.transforms or graph.untransformed or structure.imputed
        return not (unusual or tied or discrete or changed)

    def is_continuous(self, name: str) -> bool:
        return not is_discrete(self.graph.free[name])

    def terms(self, points: NDArray) -> Terms:
        """NaN marks a point where the model is not defined."""
        return Terms(*self._at(self.structure.terms, points))

    def gradient(self, points: NDArray, weights: Sequence[Any]) -> tuple[Terms, NDArray]:
        """The terms, and the gradient of their sum with these three weights."""
        assert self.structure.gradient is not None
        weights = [np.atleast_1d(np.asarray(weight, float)) for weight in weights]
        outputs = self._at(self.structure.gradient, points, *weights)
        return Terms(*outputs[:3]), self._points(outputs[3:], len(points))

    def density_calls(self, points: NDArray) -> list[tuple[CheckedFunction, list[NDArray]]]:
        """The function behind ``terms``, and ``gradient`` if that has run, each with its inputs."""
        inputs, gradient = self.inputs(points), self.structure.hot_programs()[1]
        calls = [(self.bound(self.structure.terms), inputs)]
        if gradient in self._bound:
            calls.append((self._bound[gradient], [*inputs, *np.ones((3, 1))]))
        return calls

    def log_jacobian(self, points: NDArray) -> NDArray:
        return self._at(self.structure.log_jacobian, points)[0]

    def log_jacobian_gradient(self, points: NDArray) -> tuple[NDArray, NDArray]:
        assert self.structure.jacobian_gradient is not None
        value, *gradients = self._at(self.structure.jacobian_gradient, points, np.ones(1))
        return value, self._points(gradients, len(points))

    def draw_with_marginalised(
        self, count: int, rng: np.random.Generator
    ) -> tuple[NDArray, list[NDArray]]:
        outputs = self.bound(self.structure.draws)(*self._centrings(), rng=rng, size=count)
        return self._points(outputs[: len(self.blocks)], count), outputs[len(self.blocks) :]

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        """Points from the base density."""
        return self.draw_with_marginalised(count, rng)[0]

    def pointwise(self, points: NDArray, marginalised: Sequence[NDArray]) -> dict[str, NDArray]:
        """Each variable's elementwise log density, with the batch as the last axis."""
        outputs = self._at(self.structure.by_name, points, *marginalised)
        return dict(zip(self.structure.pointwise, outputs, strict=True))

    def free_values(self, points: NDArray) -> dict[str, NDArray]:
        """The values of the variables that have coordinates, one row for each point."""
        outputs = self._at(self.structure.free_values, points)
        return {name: np.moveaxis(x, -1, 0) for name, x in zip(self.blocks, outputs, strict=True)}

    def summed_values(self, points: NDArray, rng: np.random.Generator | None) -> list[NDArray]:
        """Draws of the summed variables given the points, or without ``rng`` their modes."""
        structure = self.structure
        tables = self._at(structure.conditionals, points) if structure.summed else []
        values = []
        for summed, table in zip(structure.summed, tables, strict=True):
            noisy = table if rng is None else table + rng.gumbel(size=table.shape)
            shape = (*structure.shapes[summed.name], len(points))
            values.append((summed.low + noisy.argmax(axis=0)).reshape(shape))
        return values

    def values(self, points: NDArray, rng: np.random.Generator | None) -> dict[str, NDArray]:
        """Every free variable and deterministic, one row for each point."""
        free = self._at(self.structure.free_values, points)
        return self.completed([*free, *self.summed_values(points, rng)], len(points), rng)

    def completed(
        self, given: list[NDArray], count: int, rng: np.random.Generator | None
    ) -> dict[str, NDArray]:
        """The same, from the variables with coordinates and then the marginalised ones."""
        structure, stream = self.structure, rng or np.random.default_rng(0)
        derived = self.bound(structure.derived, given)(*given, rng=stream, size=count)
        names = [
            *self.blocks,
            *structure.marginalised,
            *structure.imputed,
            *self.graph.deterministics,
        ]
        found = dict(zip(names, [*given, *derived], strict=True))
        ordered = [*self.graph.free, *self.graph.deterministics]
        return {name: np.ascontiguousarray(np.moveaxis(found[name], -1, 0)) for name in ordered}

    def points_of(self, values: Mapping[str, NDArray], rng: np.random.Generator) -> NDArray:
        """The inverse of ``free_values``. A discrete value lands anywhere in its unit interval."""
        count = len(next(iter(values.values())))
        given = [
            np.moveaxis(np.asarray(values[name], int if block.discrete else float), 0, -1)
            for name, block in self.blocks.items()
        ]
        inverse = self.bound(self.structure.inverse)
        return self._points(inverse(*given, *self._centrings(), rng=rng, size=count), count)

    def points_from(self, other: "CompiledModel", points: NDArray) -> NDArray:
        """Points of ``other``, which differs from this model in its centring, as points of this."""
        changed = [name for name, c in self.centring.items() if c != other.centring[name]]
        if not changed:
            return points
        converted = self.points_of(other.free_values(points), np.random.default_rng(0))
        result = points.copy()
        for name in changed:
            result[:, self.blocks[name].columns] = converted[:, self.blocks[name].columns]
        return result

    @cached_property
    def _constants(self) -> list[NDArray]:
        return [x[..., 0] for x in self.bound(self.structure.constants)(size=1)]

    @property
    def observations(self) -> dict[str, NDArray]:
        return dict(zip(self.graph.observed, self._constants, strict=False))

    @property
    def interval_log_masses(self) -> dict[str, float]:
        """The prior mass inside each interval transform, where a formula gives it."""
        names = [name for name, c in self.structure.charts.items() if c.log_mass is not None]
        masses = zip(names, self._constants[len(self.graph.observed) :], strict=True)
        return {name: float(mass) for name, mass in masses if not np.isnan(mass)}

    def name_of(self, column: int) -> str:
        """The variable, and the element of it, that a coordinate belongs to."""
        name, block = next(x for x in self.blocks.items() if column < x[1].columns.stop)
        index = np.unravel_index(column - block.columns.start, block.shape) if block.shape else ()
        return f"{name}[{', '.join(map(str, index))}]" if index else name
