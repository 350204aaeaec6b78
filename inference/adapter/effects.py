"""Find a model's effects: the variables that can be integrated out, given the others.

This is the part that holds for any data. It reads the densities in uncentred coordinates, where
a normal variable is a standard normal one however its author wrote it. Every program here takes
the coordinates of all the variables.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import pytensor
import pytensor.tensor as pt
from pytensor.tensor.random import basic

from ..batch import Program, simplify
from ..structure import polynomial
from ..structure.repeats import elements_of
from .distributions.charts import is_discrete
from .graph import replaced
from .structure import Structure, total_of

FEWEST_EFFECTS = 4  # the sampler needs no help with fewer


def _flat(parts: Sequence[Any]) -> Any:
    return pt.concatenate([pt.zeros(0), *(part.astype("float64").ravel() for part in parts)])


def _largest_first(structure: Structure) -> list[str]:
    return sorted(structure.coordinates, key=lambda name: -size_of(structure, [name]))


def size_of(structure: Structure, names: Sequence[str]) -> int:
    return sum(math.prod(structure.coordinates[name].type.shape) for name in names)


def may_have_effects(structure: Structure) -> bool:
    discrete = any(is_discrete(structure.values[name]) for name in structure.coordinates)
    enough = size_of(structure, list(structure.coordinates)) >= FEWEST_EFFECTS
    return enough and not (discrete or structure.marginalised or structure.terms.calls_python)


@lru_cache(maxsize=128)
def base_program(structure: Structure, effects: tuple[str, ...]) -> Program:
    """The base density of all the other variables."""
    others = [name for name in structure.coordinates if name not in effects]
    return Program(structure.inputs, simplify([structure.base_of(others)]))


@dataclass(frozen=True)
class Design:
    """Some rows as a fixed linear map of ``inner``, which is a vector of expressions."""

    rows: Program  # from the symbols, and then the coordinates, which give only shapes
    symbols: list[Any]
    inner: list[Any]
    example: Program  # from the coordinates to a value of each symbol

    @classmethod
    def of(cls, structure: Structure, rows: list[Any], scaling_only: bool = False) -> "Design":
        mapped, symbols = polynomial.cut_at_design(rows, structure.inputs, scaling_only)
        program = Program([*symbols, *structure.inputs], [_flat(mapped)])
        inner = list(symbols.values())
        return cls(program, list(symbols), inner, Program(structure.inputs, inner))


@dataclass(frozen=True)
class GaussianForm:
    """The density as: normal rows, other terms that are quadratic in the effects, and sites.

    A site is an element of a term that is not quadratic, but sees the effects only through a linear
    predictor. With no sites, the effects can be integrated out exactly.
    """

    structure: Structure
    effects: tuple[str, ...]
    normal: dict[str, tuple[Any, Any, Any]]  # each row's residual, its sd, and the log Jacobian
    predictors: dict[str, Any]

    @cached_property
    def mean(self) -> Design:
        residuals = [residual for residual, _, _ in self.normal.values()]
        return Design.of(self.structure, [*residuals, *self.predictors.values()])

    @cached_property
    def sd(self) -> Design:
        return Design.of(self.structure, [sd for _, sd, _ in self.normal.values()], True)

    @cached_property
    def log_jacobian(self) -> Program:
        return Program(self.structure.inputs, [total_of(x for _, _, x in self.normal.values())])

    @cached_property
    def _quadratic(self) -> Any:
        terms, taken = self.structure.pointwise, {*self.normal, *self.predictors}
        return simplify([total_of(x for name, x in terms.items() if name not in taken)])[0]

    @cached_property
    def linear(self) -> Program:
        """The design's inner values and the quadratic terms' gradient, which are both linear."""
        effects = [self.structure.coordinates[name] for name in self.effects]
        gradient: Any = pytensor.grad(self._quadratic, effects, disconnected_inputs="ignore")
        return Program(self.structure.inputs, simplify([_flat([*self.mean.inner, *gradient])]))

    @cached_property
    def values(self) -> Program:
        """The quadratic terms' total, and the inner values of both designs."""
        inner = simplify([_flat(self.mean.inner), _flat(self.sd.inner)])
        return Program(self.structure.inputs, [self._quadratic, *inner])

    @cached_property
    def predictor_values(self) -> Program:
        return Program(self.structure.inputs, list(self.predictors.values()))

    @cached_property
    def sites(self) -> Program:
        """From predictors, and then coordinates, to the sites' total and its slope in each."""
        given = [x.type() for x in self.predictors.values()]
        pairs = zip(self.predictors.items(), given, strict=True)
        terms = [replaced([self.structure.pointwise[name]], {x: y})[0] for (name, x), y in pairs]
        total = simplify([total_of(terms)])[0]
        slopes: Any = pytensor.grad(total, given, disconnected_inputs="ignore")
        return Program([*given, *self.structure.inputs], simplify([total, _flat(slopes)]))

    @cached_property
    def counted(self) -> tuple[Structure, list[tuple[Any, Any, Program]]]:
        """The structure with only some of the sites, each counted several times.

        For each array of sites: the symbols for its index and its counts, and a program that
        gives the data that tell its elements apart.
        """
        structure, terms, arrays = self.structure, {}, []
        for name in self.predictors:
            pieces = polynomial.summands_of(structure.pointwise[name], structure.inputs)
            terms[name] = total_of([])
            for piece in Program(structure.inputs, simplify(pieces)).outputs:
                index, counts = pt.lvector(), pt.dvector()
                some, columns = elements_of(piece, index, structure.inputs)
                every = replaced([index * 0, *columns], {index: pt.arange(piece.size)})
                arrays.append((index, counts, Program(structure.inputs, every)))
                terms[name] += (counts * some).sum()
        return structure.with_terms(terms), arrays


def _normal_rows(structure: Structure, name: str) -> tuple[Any, Any, Any] | None:
    node, y = structure.graph.observed[name].owner, structure.graph.observations[name]
    if type(node.op) not in (basic.NormalRV, basic.LogNormalRV):
        return None
    logged = isinstance(node.op, basic.LogNormalRV)
    y = pt.log(y.astype("float64")) if logged else y
    mean, sd = structure.placed(structure.at_values(node.op.dist_params(node)))
    # Multiplying by ones keeps the broadcast free of the unknowns' shapes.
    return mean - y, sd * pt.ones(y.shape), -y if logged else pt.zeros(())


@lru_cache(maxsize=128)
def gaussian_form(structure: Structure, with_sites: bool) -> GaussianForm | None:
    """The largest set of Gaussian effects that a greedy search finds."""
    terms = structure.pointwise

    def predictors(names: list[str]) -> dict[str, Any] | None:
        effects = [structure.coordinates[name] for name in names]
        degree = polynomial.degrees(terms.values(), effects)
        if any(degree[terms[x]] != (2 if x in names else 0) for x in structure.coordinates):
            return None
        curved = [x for x, term in terms.items() if degree[term] == polynomial.NOT_QUADRATIC]
        if curved and not with_sites:
            return None
        found = {name: polynomial.predictor_of(terms[name], effects) for name in curved}
        return None if any(x is None for x in found.values()) else found

    effects = _greedy(structure, lambda names: predictors(names) is not None)
    found = predictors(list(effects)) or {}
    if size_of(structure, effects) < FEWEST_EFFECTS or with_sites != bool(found):
        return None
    degree = polynomial.degrees(terms.values(), [structure.coordinates[x] for x in effects])
    quadratic = [name for name in structure.graph.observed if degree[terms[name]] in (0, 2)]
    rows = {name: x for name in quadratic if (x := _normal_rows(structure, name))}
    return GaussianForm(structure, effects, rows, found)


def _greedy(structure: Structure, allowed: Callable[[list[str]], bool]) -> tuple[str, ...]:
    """A second pass takes in the parent of a variable that was chosen after it was tried."""
    chosen: list[str] = []
    for name in _largest_first(structure) * 2:
        if name not in chosen and allowed([*chosen, name]):
            chosen.append(name)
    return tuple(name for name in structure.coordinates if name in chosen)


@dataclass(frozen=True)
class GroupedForm:
    """The density as a sum of many elements, some of which may belong to one group each."""

    candidates: list[str]  # largest first
    elements: Program
    prior_of: list[str | None]  # the variable whose prior each output is part of


@lru_cache(maxsize=128)
def grouped_form(structure: Structure) -> GroupedForm | None:
    names = [x for x in _largest_first(structure) if size_of(structure, [x]) >= FEWEST_EFFECTS]
    if not names:
        return None
    vectors, pieces, sources = [structure.coordinates[name] for name in names], [], []
    for name, term in structure.pointwise.items():
        own = polynomial.summands_of(term, vectors)
        pieces += own
        sources += [name if name in structure.coordinates else None] * len(own)
    return GroupedForm(names, Program(structure.inputs, simplify(pieces)), sources)


@lru_cache(maxsize=128)
def some_groups(structure: Structure, effects: tuple[str, ...]) -> tuple[Program, list[Any]]:
    """Some of a grouped form's elements, from a short vector of effects and then the coordinates.

    Also the symbols to bind: each effect's place in that vector, and an index for each output.
    """
    form = grouped_form(structure)
    assert form is not None
    short, places, expanded, start = pt.dvector(), pt.lvector(), {}, 0
    for name in effects:
        own, size = structure.coordinates[name], size_of(structure, [name])
        expanded[own] = short[places[start : (start := start + size)]].reshape(own.type.shape)
    inputs, indices = [short, *structure.inputs], [pt.lvector() for _ in form.elements.outputs]
    pairs = zip(replaced(form.elements.outputs, expanded), indices, strict=True)
    return Program(inputs, [elements_of(x, index, inputs)[0] for x, index in pairs]), [
        places,
        *indices,
    ]
