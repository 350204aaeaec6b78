"""Find the variables on which the data's mean depends linearly, and their normal equations.

The equations only have to be roughly right. They shape a change of variables, and the model's own
density is still what is integrated.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Constant, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.math import Sum
from pytensor.tensor.random import basic

from ..batch import Program, simplify
from ..batch.algebra import Gram
from .compiled import CompiledModel, Terms
from .distributions.families import family_of
from .graph import replaced
from .structure import Structure, depends, total_of

_MOST_COEFFICIENTS = 24
_MOST_OTHERS = 30  # the collapsed model has no gradient
_PROBE_POINTS = 16


def _mean_and_sd(structure: Structure, name: str) -> tuple[Any, Any] | None:
    node, y = structure.graph.observed[name].owner, structure.graph.observations[name]
    if isinstance(node.op, basic.NormalRV):
        mean, sd = node.op.dist_params(node)
    elif isinstance(node.op, basic.PoissonRV):
        mean, sd = node.op.dist_params(node)[0], pt.sqrt(y + 1.0)
    else:
        return None
    mean, sd = structure.at_values([pt.cast(mean, "float64"), pt.cast(sd, "float64")])
    return pt.broadcast_arrays(mean, y)[0], sd


@lru_cache(maxsize=128)
def _response(structure: Structure) -> tuple[list[str], Program] | None:
    """The variables that may be linear, and the means as a function of every variable."""
    graph = structure.graph
    moments = [_mean_and_sd(structure, name) for name in graph.observed]
    known = [pair for pair in moments if pair is not None]
    if len(known) < len(moments) or graph.likelihood_terms or structure.marginalised:
        return None
    if not known or any(chart.draw is None for chart in structure.charts.values()):
        return None
    parents = graph.free_ancestors([x for v in graph.free.values() for x in v.owner.inputs])
    candidates = [
        name
        for name in structure.charts
        if graph.free[name].owner.op.ndim_supp == 0
        and graph.free[name].type.dtype.startswith("float")
        and name not in (*parents, *graph.transforms)
        and any(depends(mean, [structure.values[name]]) for mean, _ in known)
        and not any(depends(sd, [structure.values[name]]) for _, sd in known)
    ]
    inputs = [structure.values[name] for name in structure.charts]
    means = pt.concatenate([mean.ravel() for mean, _ in known])
    return (candidates, Program(inputs, [means])) if candidates else None


def _is_log_concave(model: CompiledModel, name: str, points: NDArray) -> bool:
    """Whether the prior is. A Gaussian conditional would hide a spike, a pole or a long tail."""
    variable = model.graph.free[name]
    node, family = variable.owner, family_of(variable)
    # The normal equations follow a normal prior as its parents move. Any other prior is stood in
    # for by one fixed Gaussian, which would be wrong for most values of its parents.
    if not isinstance(node.op, basic.NormalRV) and model.graph.free_ancestors(node.inputs):
        return False
    if not (family.log_concave and family.poles):
        return family.log_concave
    # A density with no pole falls at least as fast as exp(-|coordinate|), towards either end.
    columns = model.blocks[name].columns
    probes = np.tile(points[:_PROBE_POINTS], (4, 1, 1))
    offsets = np.array([-14.0, 14.0, -15.0, 15.0])[:, None, None]
    probes[..., columns] = np.median(points[:, columns], axis=0) + offsets
    density = model.pointwise(probes.reshape(-1, model.dimension), [])[name]
    near, far = np.split(density, 2, axis=-1)
    return not (far > near - 0.999).any()


def _linear_names(model: CompiledModel, points: NDArray, draws: dict[str, NDArray]) -> list[str]:
    """The mean is linear in a set of variables if it is halfway up at every midpoint."""
    response = _response(model.structure)
    if response is None:
        return []
    candidates, program = response
    values = {name: np.moveaxis(x[: 2 * _PROBE_POINTS], 0, -1) for name, x in draws.items()}

    def mean_at(moved: list[str], share: float) -> NDArray:
        ends = {name: np.split(x, 2, axis=-1) for name, x in values.items()}
        at = [a + share * (b - a) if name in moved else a for name, (a, b) in ends.items()]
        return model.bound(program)(*at)[0]

    chosen: list[str] = []
    for name in sorted(candidates, key=lambda name: -values[name].size):
        low, middle, high = (mean_at([*chosen, name], share) for share in (0.0, 0.4, 1.0))
        error = np.abs(middle - 0.6 * low - 0.4 * high)
        bent = (error > 1e-9 * np.maximum(np.abs(low), np.abs(high)).max(axis=0)).any()
        if not bent and _is_log_concave(model, name, points):
            chosen.append(name)
    return [name for name in model.blocks if name in chosen]


@dataclass(frozen=True)
class _Programs:
    rest: Structure
    equations: Program
    terms: Program


@lru_cache(maxsize=128)
def _programs(whole: Structure, names: tuple[str, ...]) -> _Programs | None:
    """None if the design is fixed, when the posterior is near enough Gaussian as it stands."""
    rest = Structure(whole.graph, whole.sizes, names, ())
    zeros = {value: pt.zeros(value.type.shape) for value in rest.marginalised.values()}
    products, varies = pt.constant(0.0), False
    for name, y in rest.graph.observations.items():
        mean, sd = rest.placed(_mean_and_sd(rest, name) or ())
        offset, rows = replaced([mean], zeros)[0], []
        for value in zeros:
            size = math.prod(value.type.shape)
            alone = replaced([mean], {other: x for other, x in zeros.items() if other != value})[0]
            units = pt.as_tensor(np.eye(size).reshape(size, *value.type.shape))
            moved = vectorize_graph(alone, {value: units}) - offset
            moved = rewrite_graph(simplify([moved])[0], include=(), custom_rewrite=in2out(_picked))
            varies = varies or depends(moved, rest.coordinates.values())
            rows.append(pt.broadcast_to(moved / sd, (size, *tuple(y.shape))).reshape((size, -1)))
        products += Gram()(pt.concatenate([*rows, ((y - offset) / sd).ravel()[None]]))
    if not varies:
        return None
    limits = zip(*(_limits(whole, rest, name) for name in names), strict=True)
    outputs = [products, *rest.placed(pt.concatenate(column) for column in limits)]
    graph = rest.graph
    groups = [rest.charts, [*names, *graph.prior_terms], graph.observed]
    totals = [total_of(rest.pointwise[name] for name in group) for group in groups]
    return _Programs(
        rest,
        Program(rest.inputs, simplify(outputs)),
        Program([*rest.inputs, *rest.marginalised.values()], simplify(totals)),
    )


@node_rewriter([Sum])
def _picked(graph: Any, node: Any) -> list[Any] | None:
    """A sum of terms weighted by each unit vector in turn is just those terms."""
    product, axes = node.inputs[0].owner, node.op.axis
    if product is None or product.op != pt.mul or axes is None or len(axes) != 1 or not axes[0]:
        return None
    units = [x for x in product.inputs if not x.type.broadcastable[0]]
    if len(units) != 1 or not isinstance(units[0], Constant):
        return None
    size, weights = len(units[0].data), np.moveaxis(units[0].data, axes[0], 1)
    if weights.shape[1] != size or not np.array_equal(weights.ravel(), np.eye(size).ravel()):
        return None
    terms: Any = math.prod(x for x in product.inputs if x is not units[0])
    if terms.type.broadcastable[axes[0]]:
        return None
    return [pt.moveaxis(terms[0], axes[0] - 1, 0)]


def _limits(whole: Structure, rest: Structure, name: str) -> list[Any]:
    """A variable's bounds, and its prior mean and sd if it is Gaussian, each as a vector."""
    shape, node = whole.shapes[name], rest.random(name).owner
    bounds: list[Any] = [-np.inf, np.inf]
    if name in whole.transformed:
        common = {whole.values[other]: value for other, value in rest.values.items()}
        common |= dict.fromkeys(whole.centrings.values(), pt.constant(np.float64(0)))
        ends = [
            replaced([whole.charts[name].value], common | {whole.coordinates[name]: far})[0]
            for far in (pt.as_tensor(np.full(shape, x)) for x in (-1e6, 1e6))
        ]
        bounds = [pt.minimum(*ends), pt.maximum(*ends)]
    prior = node.op.dist_params(node) if isinstance(node.op, basic.NormalRV) else [np.nan, np.nan]
    return [pt.broadcast_to(x, shape).astype("float64").ravel() for x in (*bounds, *prior)]


@dataclass(frozen=True)
class LinearBlock:
    """The linear variables, as one vector of coefficients, and the model of the ``rest``."""

    rest: CompiledModel
    shapes: dict[str, tuple[int, ...]]
    _programs: _Programs
    _typical: NDArray  # a Gaussian like each coefficient's prior

    @property
    def cost(self) -> float:
        return sum(
            self.rest.bound(x).cost for x in (self._programs.equations, self._programs.terms)
        )

    def equations(self, points: NDArray) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """Precision, precision times mean, and the two bounds. The batch is the last axis."""
        function = self.rest.bound(self._programs.equations)
        products, lower, upper, *prior = function(*self.rest.inputs(points))
        gram, projection = products[:-1, :-1], products[-1, :-1]
        mean, sd = np.where(np.isnan(prior), self._typical[..., None], prior)
        precision = 1 / np.maximum(sd, 1e-150) ** 2
        gram, diagonal = gram.copy(), np.arange(len(gram))
        gram[diagonal, diagonal] = gram[diagonal, diagonal] * (1 + 1e-11) + precision
        return gram, projection + mean * precision, lower, upper

    def split(self, coefficients: NDArray) -> list[NDArray]:
        edges = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        pieces = zip(np.split(coefficients, edges[:-1]), self.shapes.values(), strict=True)
        return [piece.reshape(*shape, -1) for piece, shape in pieces]

    def density_call(self, points: NDArray, coefficients: NDArray) -> tuple[Any, list[NDArray]]:
        inputs = [*self.rest.inputs(points), *self.split(coefficients)]
        return self.rest.bound(self._programs.terms), inputs

    def terms(self, points: NDArray, coefficients: NDArray) -> Terms:
        """The correction holds the coefficients' own prior."""
        function, inputs = self.density_call(points, coefficients)
        return Terms(*function(*inputs))


def linear_block(model: CompiledModel) -> LinearBlock | None:
    """The block, if the model has one whose design moves with its other variables."""
    if not 2 < model.dimension <= _MOST_COEFFICIENTS + _MOST_OTHERS or model.calls_python:
        return None
    if _response(model.structure) is None:
        return None
    points = model.draw(400, np.random.default_rng(0))
    draws = model.free_values(points)
    names = _linear_names(model, points, draws)
    size = sum(draws[name][0].size for name in names)
    if not (2 <= size <= _MOST_COEFFICIENTS and 0 < model.dimension - size <= _MOST_OTHERS):
        return None
    programs = _programs(model.structure, tuple(names))
    if programs is None:
        return None
    typical = np.hstack([_typical_prior(draws[name].reshape(400, -1)) for name in names])
    shapes = {name: model.blocks[name].shape for name in names}
    return LinearBlock(model.with_structure(programs.rest), shapes, programs, typical)


def _typical_prior(draws: NDArray) -> NDArray:
    """Elements that look alike get one Gaussian, so that exchangeable labels stay exchangeable."""
    own, pooled = (np.quantile(x, [0.1, 0.5, 0.9], axis=0) for x in (draws, draws.reshape(-1, 1)))
    alike = np.abs(own[1] - pooled[1]).max() < 0.25 * (own[2] - own[0]).min()
    low, middle, high = np.broadcast_to(pooled, own.shape) if alike else own
    return np.array([middle, 0.6 * (high - low)])
