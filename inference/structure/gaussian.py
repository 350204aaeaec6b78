"""Integrate Gaussian effects out exactly, at a cost that does not grow with the rows.

Given the other variables, the rows' residuals are A w + c, where the design A is fixed and w is
linear in the effects x: w = T x + t. The remaining terms are quadratic in x, with precision Q. So x
is Gaussian with precision Q + T' G T, where G = A' W A holds all that is needed of the data. This
is the formulation of Bates et al. (2015), with A, T and Q read from the model's graph.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..adapter import CompiledModel
from ..adapter.effects import GaussianForm
from .cholesky import FactorPattern, Factors, elimination_order, pattern_of
from .jacobian import Colouring, adder, design_matrix
from .reduced import ReducedModel

_LOG_2PI = float(np.log(2 * np.pi))
_MOST_PRODUCTS = 3e9  # to form G, at a nanosecond each
_WORTH_A_CALL = 5e5  # the work of one point's probes, past which they share that point's work
_AGREEMENT = 1e-4  # with the whole model's log density


@dataclass(frozen=True)
class Rows:
    """The log density -precision (design @ w + offset)^2 / 2 of each row, as cross-products.

    A row's precision is its ``weight`` times that of its class, which the other variables set. The
    products are of w's distance from ``origin``, so that large data do not cancel.
    """

    design: Any
    offset: NDArray
    weights: NDArray
    classes: NDArray
    origin: NDArray

    @cached_property
    def _by_class(self) -> tuple[Any, NDArray, NDArray]:
        """The weighted design with a column for each pair (column, class) that occurs."""
        entries, count = self.design.tocoo(), self.classes.max(initial=0) + 1
        keys = entries.col.astype(np.int64) * count + self.classes[entries.row]
        pairs, columns = np.unique(keys, return_inverse=True)
        values, shape = entries.data * self.weights[entries.row], (len(pairs), len(self.offset))
        return sparse.csr_array((values, (columns, entries.row)), shape), *np.divmod(pairs, count)

    @cached_property
    def _gram(self) -> Any:
        return self._by_class[0] @ self.design

    @cached_property
    def gram(self) -> tuple[tuple[NDArray, NDArray], NDArray, NDArray]:
        """G by rows: its pattern, values and classes. An entry recurs for each class it has."""
        (starts, indices), (_, columns, classes) = pattern_of(self._gram), self._by_class
        first = np.searchsorted(columns, np.arange(len(self.origin) + 1))
        return (starts[first], indices), self._gram.data, np.repeat(classes, np.diff(starts))

    @cached_property
    def _at_origin(self) -> tuple[NDArray, NDArray, Any]:
        residuals, (split, columns, _) = self.design @ self.origin + self.offset, self._by_class
        squares = np.bincount(self.classes, self.weights * residuals**2)
        return (split @ residuals)[:, None], squares, adder(columns, len(self.origin))

    def _pulls(self, w: NDArray) -> NDArray:
        return self._gram @ (w - self.origin[:, None]) + self._at_origin[0]

    def gradient(self, w: NDArray, precisions: NDArray) -> NDArray:
        """Both arguments, like the result, have the batch last."""
        return -(self._at_origin[2] @ (self._pulls(w) * precisions[self._by_class[2]]))

    def log_density(self, w: NDArray, precisions: NDArray) -> NDArray:
        (_, columns, classes), (scores, squares, _) = self._by_class, self._at_origin
        steps = (w - self.origin[:, None])[columns] * precisions[classes]
        moved = np.einsum("ib,ib->b", steps, self._pulls(w) + scores)
        return -0.5 * (moved + squares @ precisions[: len(squares)])


@dataclass(frozen=True)
class Conditional:
    """The Gaussian of the effects at each point. Its arrays have a row for each point."""

    mode: NDArray
    factors: Factors
    order: NDArray  # in which the factors take the effects

    def __getitem__(self, rows: NDArray) -> "Conditional":
        if len(self.mode) == 1:
            return self
        factors = replace(self.factors, values=self.factors.values[rows])
        return Conditional(self.mode[rows], factors, self.order)

    @property
    def log_peak(self) -> NDArray:
        return self.factors.log_determinant - 0.5 * len(self.order) * _LOG_2PI

    def effects(self, white: NDArray) -> NDArray:
        steps = np.empty(white.shape)
        steps[:, self.order] = self.factors.colour(white)
        return self.mode + steps

    def whiten_gradient(self, gradient: NDArray) -> NDArray:
        return self.factors.whiten_gradient(gradient[:, self.order])


class _Precision:
    """The patterns of T, Q and the factor, and how to measure T and Q at any point."""

    def __init__(self, inner: Any, prior: Any, design: Any) -> None:
        prior = sparse.csr_array(prior + prior.T + sparse.eye_array(prior.shape[0], dtype=bool))
        links = prior + inner.T @ (design.T @ design) @ inner
        self.order = elimination_order(links)
        self.factor = FactorPattern.of(links[self.order][:, self.order])
        # A row of Q that meets most columns would need a colour for each. It equals its column.
        lengths = np.diff(prior.indptr)
        hubs = lengths > 4 * np.median(lengths) + 4
        self.colouring = Colouring.of(sparse.vstack([inner, prior[~hubs]]), hubs)

        by_column = sparse.csc_array(inner[:, self.order]).sorted_indices()
        numbered = by_column.astype(np.int64)
        numbered.data = np.arange(1, numbered.nnz + 1)
        by_row = sparse.csr_array(numbered).sorted_indices()
        self.map = pattern_of(by_column), pattern_of(by_row), by_row.data - 1
        columns = np.repeat(np.arange(len(self.order)), np.diff(by_column.indptr))
        self.map_entries = by_column.indices, self.order[columns]
        self.column_sums = adder(columns, len(self.order))

        lower = sparse.csc_array(sparse.tril(prior[self.order][:, self.order]))
        self.prior = pattern_of(lower)
        row, column = self.order[lower.indices], np.repeat(self.order, np.diff(lower.indptr))
        row, column = np.where(hubs[row], [column, row], [row, column])
        self.prior_entries = inner.shape[0] + row, column
        per_row = np.diff(by_row.indptr).astype(float)
        self.assembly = float(per_row @ ((design.T @ design) @ (1 + (per_row > 1) * per_row / 4)))


class GaussianEffects(ReducedModel):
    how = "exactly"

    def __init__(
        self, whole: CompiledModel, form: GaussianForm, rows: Rows, precision: _Precision
    ) -> None:
        super().__init__(whole, form.effects)
        assert precision.factor is not None
        self.form, self.rows, self._precision, self._factor = (
            form,
            rows,
            precision,
            precision.factor,
        )
        self._probes = precision.colouring.probes()
        outputs = (len(rows.origin) + self.size) * self._probes.shape[1]
        self.numbers_for_each_point = outputs + len(self._factor.columns[1])

    @classmethod
    def of(cls, whole: CompiledModel, form: GaussianForm) -> Self | None:
        """None if the matrices would be too large."""
        mean, sd = design_matrix(whole, form.mean), design_matrix(whole, form.sd)
        edges = np.cumsum([0, *(np.prod(whole.blocks[x].shape, dtype=int) for x in form.effects)])
        coordinates = (form.structure.coordinates[name] for name in form.effects)
        sources = {x: np.arange(*edges[i : i + 2]) for i, x in enumerate(coordinates)}
        links = form.linear.patterns(sources, whole.data)
        if mean is None or sd is None or links is None:
            return None
        (design, offset), (scales, fixed_scales) = mean, sd
        if np.sum(np.diff(design.indptr) ** 2.0) > _MOST_PRODUCTS:
            return None
        inner = design.shape[1]
        precision = _Precision(links[0][:inner], links[0][inner:], design.astype(bool))
        # Class 0 has the rows whose sd is known, and the sites, which so far have no weight.
        weights, classes = np.zeros(len(offset)), np.zeros(len(offset), np.int64)
        weights[: len(fixed_scales)] = (scales.sum(axis=1) + fixed_scales) ** -2.0
        classes[scales.nonzero()[0]] = 1 + scales.nonzero()[1]
        rows = Rows(design, offset, weights, classes, np.zeros(inner))
        return None if precision.factor is None else cls(whole, form, rows, precision)

    @cached_property
    def _normaliser(self) -> tuple[float, NDArray]:
        """The normal rows' constant, and how many rows each class has."""
        constant = self.run(self.form.log_jacobian, np.zeros((1, self.dimension)))[0].item()
        constant += 0.5 * (np.log(self.rows.weights) - _LOG_2PI).sum()
        return constant, np.bincount(self.rows.classes)

    @property
    def cost(self) -> float:
        programs = self.bound(self.form.linear).cost * self._probes.shape[1]
        programs += 2 * self.bound(self.form.values).cost + 10 * self.numbers_for_each_point
        return programs + 4 * (self._precision.assembly + self._factor.multiplications)

    def _values(self, points: NDArray, effects: NDArray | None) -> tuple[NDArray, NDArray, NDArray]:
        """The quadratic terms' total, w, and each class's precision."""
        total, w, sds = self.run(self.form.values, points, effects)
        return total, w, np.vstack([np.ones(len(points)), sds**-2.0])

    def _probed(self, points: NDArray) -> NDArray:
        """w and the quadratic terms' gradient, as (element, probe, point)."""
        linear, count = self.form.linear, self._probes.shape[1]
        if self.bound(linear).cost * count > _WORTH_A_CALL:
            return np.stack([self.run(linear, x[None], self._probes)[0] for x in points], axis=-1)
        probes = np.repeat(self._probes, len(points), axis=1)
        outputs = self.run(linear, np.tile(points, (count, 1)), probes)[0]
        return outputs.reshape(-1, count, len(points))

    def conditional(self, points: NDArray) -> Conditional:
        from .sparse_kernels import factorise

        points = points if self.dimension else points[:1]  # one factor then serves every draw
        own, probed, precisions = (
            self._precision,
            self._probed(points),
            self._values(points, None)[2],
        )
        linear = own.colouring.entries(probed, *own.map_entries)
        prior = -own.colouring.entries(probed, *own.prior_entries)
        w, slope = np.split(probed[:, -1], [len(self.rows.origin)])
        pull = self.rows.gradient(w, precisions)[own.map_entries[0]]
        gradient = slope[own.order] + own.column_sums @ (linear * pull)
        prior, linear, precisions = (np.array(x.T, order="C") for x in (prior, linear, precisions))
        matrices = own.prior, prior, *own.map, linear, *self.rows.gram, precisions
        values = factorise(*matrices, self._factor.columns, self._factor.dense_from)
        at_zero = Conditional(np.zeros(self.size), self._factor.finished(values), own.order)
        return replace(at_zero, mode=at_zero.effects(at_zero.factors.whiten_gradient(gradient.T)))

    def _log_joint(self, points: NDArray, effects: NDArray) -> NDArray:
        total, w, precisions = self._values(points, effects.T)
        constant, counts = self._normaliser
        used = np.flatnonzero(counts)
        constant = constant + 0.5 * counts[used] @ np.log(precisions[used])
        return total + self.rows.log_density(w, precisions) + constant

    def log_marginal(self, points: NDArray) -> NDArray:
        conditional = self.conditional(points)
        height = self._log_joint(points[: len(conditional.mode)], conditional.mode)
        return np.resize(height - conditional.log_peak, len(points))

    def draw_effects(self, points: NDArray, rng: np.random.Generator) -> NDArray:
        return self.conditional(points).effects(rng.standard_normal((len(points), self.size)))

    def adapted(self, points: NDArray, rng: np.random.Generator) -> Self | None:
        """The whole model's density must be the marginal times the Gaussian, at any effects."""
        points = points[: 16 if self.cost < 1e6 else 4]
        conditional = self.conditional(points)
        origin = self._values(points[:1], conditional.mode[:1].T)[1][:, 0]
        other = self.copy(rows=replace(self.rows, origin=origin))
        reach = np.resize([1.0, 1.0, 3.0, 10.0], (len(points), 1))
        white = reach * rng.standard_normal((len(points), self.size))
        claimed = other._log_joint(points[: len(conditional.mode)], conditional.mode)
        claimed = claimed - 0.5 * np.vecdot(white, white)
        found = np.sum(self.whole.terms(self.joined(points, conditional.effects(white))), axis=0)
        agree = np.abs(claimed - found) < _AGREEMENT * reach[:, 0] ** 2 + 1e-10 * np.abs(found)
        return other if agree.any() and (agree | (found == -np.inf)).all() else None
