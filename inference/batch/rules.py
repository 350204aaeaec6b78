"""How each tensor operation acts on a batch.

The batch is the *last* axis of every array, so that NumPy's inner loops run along it whatever the
shapes in the model, and most operations need no change at all. A value that is the same at every
point has a last axis of length one. A rule returns a function of the node's inputs, or None where
it does not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.compile.ops import ViewOp
from pytensor.conditional.op import IfElse
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, math, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.sort import SortOp
from scipy import sparse

from .elementwise import operand_types, operation_of, widest

type Rule = Callable[..., Any] | None

_SMALL_MATRIX = 24  # above this order, LAPACK on one matrix at a time is faster


class RaggedError(Exception):
    """A shape depends on the point, so the batch is not one array."""


@dataclass(frozen=True)
class Site:
    """A node, with the value of each input that is the same at every point, and every shape."""

    node: Any
    fixed: list[Any]
    varies: list[bool]
    shapes: list[tuple[int, ...]]

    def required(self, start: int) -> list[Any]:
        """The inputs from ``start`` on, which set the shape of the result."""
        if any(self.varies[start:]):
            raise RaggedError
        return self.fixed[start:]


def to_common_batch(*values: NDArray) -> list[NDArray]:
    size = max(value.shape[-1] for value in values)
    return [
        value if value.shape[-1] == size else np.broadcast_to(value, (*value.shape[:-1], size))
        for value in values
    ]


@singledispatch
def rule_for(op: Any, site: Site) -> Rule:
    return None


@rule_for.register
def _elementwise(op: Elemwise, site: Site) -> Rule:
    operation = operation_of(op.scalar_op, site.fixed)
    if operation is None or len(site.node.outputs) > 1:
        return None
    function, types = operation.function, operand_types(site.node)
    result = widest(site.node.outputs[0].type.dtype)
    if all(widest(x.type.dtype) == dtype for x, dtype in zip(site.node.inputs, types, strict=True)):
        return function
    return lambda *values: function(*map(np.asarray, values, types)).astype(result, copy=False)


@rule_for.register
def _shuffle(op: DimShuffle, site: Site) -> Rule:
    order = [*op.shuffle, *op.drop, len(site.shapes[0])]
    result = [1 if axis == "x" else site.shapes[0][int(axis)] for axis in op.new_order]
    if order == sorted(order):
        return lambda x: x.reshape(*result, x.shape[-1])
    return lambda x: x.transpose(order).reshape(*result, x.shape[-1])


def reduced_axes(op: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if op.axis is None else tuple(op.axis)


@rule_for.register
def _reduce(op: CAReduce, site: Site) -> Rule:
    ufunc = {
        "Add": np.add,
        "Mul": np.multiply,
        "Maximum": np.maximum,
        "Minimum": np.minimum,
        "AND": np.logical_and,
        "OR": np.logical_or,
    }.get(type(op.scalar_op).__name__)
    if ufunc is None:
        return None
    axes = reduced_axes(op, len(site.shapes[0]))
    dtype = widest(site.node.outputs[0].type.dtype)
    return lambda x: ufunc.reduce(x, axis=axes, dtype=dtype)


@rule_for.register
def _accumulate(op: extra_ops.CumOp, site: Site) -> Rule:
    ufunc = np.add if op.mode == "add" else np.multiply
    return lambda x: ufunc.accumulate(x, axis=op.axis)


@rule_for.register
def _sort(op: SortOp, site: Site) -> Rule:
    axis = getattr(op, "axis", None)
    axis = int(site.required(1)[0] if axis is None else axis) % len(site.shapes[0])
    return lambda x, *_: np.sort(x, axis=axis)


@rule_for.register(ViewOp)
@rule_for.register(basic.TensorFromScalar)
@rule_for.register(basic.ScalarFromTensor)
@rule_for.register(SpecifyShape)
def _unchanged(op: Any, site: Site) -> Rule:
    return lambda x, *_: x


@rule_for.register
def _choose(op: IfElse, site: Site) -> Rule:
    if site.shapes[1 : 1 + op.n_outs] != site.shapes[1 + op.n_outs :]:
        raise RaggedError
    return lambda test, *x: [np.where(test, x[i], x[op.n_outs + i]) for i in range(op.n_outs)]


@rule_for.register
def _assertion(op: CheckAndRaise, site: Site) -> Rule:
    def checked(x: NDArray, *conditions: NDArray) -> NDArray:
        holds = np.all(to_common_batch(*conditions), axis=0)
        return x if x.dtype.kind != "f" or holds.all() else np.where(holds, x, np.nan)

    return checked


@rule_for.register(Reshape)
@rule_for.register(JoinDims)
@rule_for.register(SplitDims)
def _reshape(op: Any, site: Site) -> Rule:
    result: list[list[Any]] = [[None]]
    op.perform(site.node, [np.empty(site.shapes[0]), *site.required(1)], result)
    target = result[0][0].shape
    return lambda x, *_: x.reshape(*target, x.shape[-1])


@rule_for.register
def _allocate(op: basic.Alloc, site: Site) -> Rule:
    target = [int(length) for length in site.required(1)]
    if tuple(target) == site.shapes[0]:
        return lambda x, *_: x
    return lambda x, *_: np.broadcast_to(x, (*target, x.shape[-1]))


@rule_for.register(basic.ARange)
@rule_for.register(basic.Nonzero)
@rule_for.register(basic.AllocEmpty)
@rule_for.register(basic.Eye)
@rule_for.register(extra_ops.Unique)
def _sized_by_inputs(op: Any, site: Site) -> Rule:
    raise RaggedError


@rule_for.register
def _stack(op: basic.MakeVector, site: Site) -> Rule:
    return lambda *values: np.array(to_common_batch(*values), dtype=widest(op.dtype))


@rule_for.register
def _join(op: basic.Join, site: Site) -> Rule:
    return lambda *values: np.concatenate(to_common_batch(*values), axis=op.axis)


@rule_for.register
def _split(op: basic.Split, site: Site) -> Rule:
    edges = np.cumsum(site.required(1)[0])[:-1]
    return (lambda x, _: np.split(x, edges, axis=op.axis)) if len(edges) else lambda x, _: x


@rule_for.register
def _diagonal(op: basic.ExtractDiag, site: Site) -> Rule:
    return lambda x: x.diagonal(op.offset, op.axis1, op.axis2).swapaxes(-1, -2)


def _positions(op: Any, site: Site, start: int) -> NDArray:
    """Where in the flattened array each indexed element lies."""
    index = subtensor.unflatten_index_variables(site.fixed[start:], op.idx_list)
    return np.asarray(np.arange(int(np.prod(site.shapes[0]))).reshape(site.shapes[0])[index])


def _basic_index(op: Any, site: Site, start: int) -> tuple[Any, ...]:
    return subtensor.unflatten_index_variables([int(i) for i in site.fixed[start:]], op.idx_list)


def _refuse_ragged_index(op: Any, site: Site, start: int) -> None:
    for position, varies in enumerate(site.varies[start:]):
        is_mask = site.node.inputs[start + position].type.dtype == "bool"
        if varies and (is_mask or position not in op.idx_list):
            raise RaggedError


@rule_for.register(subtensor.Subtensor)
@rule_for.register(subtensor.AdvancedSubtensor)
def _take(op: Any, site: Site) -> Rule:
    if any(site.varies[1:]):
        _refuse_ragged_index(op, site, 1)
        return _take_varying(op, site)
    if isinstance(op, subtensor.Subtensor):
        index = _basic_index(op, site, 1)
        return lambda x, *_: x[index]
    positions = _positions(op, site, 1)
    return lambda x, *_: x.reshape(-1, x.shape[-1]).take(positions, axis=0)


def _take_varying(op: Any, site: Site) -> Rule:
    """Index by a discrete variable. An index out of range gives NaN, which the audit reports."""
    indexed = [axis for axis, entry in enumerate(op.idx_list) if isinstance(entry, int)]
    whole = [entry == slice(None) for entry in op.idx_list]
    if len(indexed) + sum(whole) != len(whole) or indexed[-1] - indexed[0] != len(indexed) - 1:
        return None
    if any(value.type.dtype == "bool" for value in site.node.inputs[1:]):
        return None
    first, lengths = indexed[0], [site.shapes[0][axis] for axis in indexed]

    def take(x: NDArray, *indices: NDArray) -> NDArray:
        pairs = list(zip(np.broadcast_arrays(*indices), lengths, strict=True))
        inside = np.all([(-length <= i) & (i < length) for i, length in pairs], axis=0)
        moved = np.moveaxis(x, [*indexed, -1], range(len(indexed) + 1))
        taken = moved[(*(i % length for i, length in pairs), np.arange(x.shape[-1]))]
        rank = inside.ndim
        if x.dtype.kind == "f" and not inside.all():
            taken = np.where(
                inside.reshape(inside.shape + (1,) * (taken.ndim - rank)), taken, np.nan
            )
        return np.moveaxis(taken, range(rank), [*range(first, first + rank - 1), -1])

    return take


@rule_for.register(subtensor.IncSubtensor)
@rule_for.register(subtensor.AdvancedIncSubtensor)
def _put(op: Any, site: Site) -> Rule:
    if any(site.varies[2:]):
        _refuse_ragged_index(op, site, 2)
        return None
    dtype = widest(site.node.outputs[0].type.dtype)
    if isinstance(op, subtensor.IncSubtensor):
        index = _basic_index(op, site, 2)

        def put(x: NDArray, y: NDArray, *_: NDArray) -> NDArray:
            result = np.array(to_common_batch(x, y)[0], dtype=dtype, order="C")
            result[index] = y if op.set_instead_of_inc else result[index] + y
            return result

        return put
    positions, size = _positions(op, site, 2), int(np.prod(site.shapes[0]))
    flat, count = positions.ravel(), positions.size
    adder = sparse.csr_array((np.ones(count, dtype), (flat, np.arange(count))), (size, count))

    def scatter(x: NDArray, y: NDArray, *_: NDArray) -> NDArray:
        x, y = to_common_batch(x, y)
        batch = x.shape[-1]
        rows = np.broadcast_to(y, (*positions.shape, batch)).reshape(count, batch)
        if not (op.set_instead_of_inc or op.ignore_duplicates):
            return x + (adder @ rows).reshape(x.shape)
        result = np.array(x, dtype=dtype, order="C").reshape(size, batch)
        result[flat] = rows if op.set_instead_of_inc else result[flat] + rows
        return result.reshape(x.shape)

    return scatter


@rule_for.register
def _product(op: math.Dot, site: Site) -> Rule:
    dtype = widest(site.node.outputs[0].type.dtype)
    if site.node.inputs[0].type.ndim == 2 and site.node.inputs[1].type.ndim == 2:
        (rows, inner), (_, columns) = site.shapes
        if not site.varies[0]:
            left = site.fixed[0].astype(dtype)
            return lambda _, y: (left @ y.reshape(inner, -1)).reshape(rows, columns, y.shape[-1])
        if not site.varies[1]:
            right = np.ascontiguousarray(site.fixed[1].T, dtype=dtype)
            return lambda x, _: right @ x
        if min(rows, inner, columns) > 8:
            return lambda x, y: np.moveaxis(_batch_first(x) @ _batch_first(y), 0, -1)
    return lambda x, y: np.einsum("...ijb,...jkb->...ikb", *to_common_batch(x, y))


def _batch_first(x: NDArray) -> NDArray:
    return np.ascontiguousarray(np.moveaxis(x, -1, 0))


def cholesky(x: NDArray) -> NDArray:
    """The lower factor of each matrix, a column at a time. NaN where there is none."""
    lower = np.zeros(x.shape)
    for j in range(x.shape[-2]):
        done = np.einsum("...ikb,...kb->...ib", lower[..., j:, :j, :], lower[..., j, :j, :])
        column = x[..., j:, j, :] - done
        lower[..., j:, j, :] = column / np.sqrt(column[..., :1, :])
    return lower


@rule_for.register
def _cholesky(op: Cholesky, site: Site) -> Rule:
    if site.shapes[0][-1] > _SMALL_MATRIX:
        return None
    return cholesky if op.lower else lambda x: cholesky(x.swapaxes(-2, -3)).swapaxes(-2, -3)


@rule_for.register
def _substitute(op: SolveTriangular, site: Site) -> Rule:
    order = site.shapes[0][-1]

    def solve(a: NDArray, b: NDArray) -> NDArray:
        b = b[..., None, :] if op.b_ndim == 1 else b
        leading = np.broadcast_shapes(a.shape[:-3], b.shape[:-3])
        x = np.empty((*leading, *b.shape[-3:-1], max(a.shape[-1], b.shape[-1])))
        a = to_common_batch(a, x)[0]
        for i in range(order) if op.lower else reversed(range(order)):
            known = slice(0, i) if op.lower else slice(i + 1, order)
            done = np.einsum("...kb,...kjb->...jb", a[..., i, known, :], x[..., known, :, :])
            pivot = 1.0 if op.unit_diagonal else a[..., i, i, None, :]
            x[..., i, :, :] = (b[..., i, :, :] - done) / pivot
        return x[..., 0, :] if op.b_ndim == 1 else x

    few_columns = op.b_ndim == 1 or site.shapes[1][-1] <= 4
    return solve if order <= _SMALL_MATRIX or few_columns else None


_GATHERS = (subtensor.Subtensor, subtensor.AdvancedSubtensor, Reshape, basic.ExtractDiag)


def _gathered(node: Any, shape: tuple[int, ...], others: list[Any]) -> NDArray:
    """For an operation that only moves elements: where each element of its result came from."""
    op, result = node.op, [[None]]
    arrays = [np.arange(int(np.prod(shape))).reshape(shape), *others]
    leading = np.broadcast_shapes(*(x.shape[: op.batch_ndim(node)] for x in arrays))
    arrays = [np.broadcast_to(x, leading + x.shape[len(leading) :]) for x in arrays]
    core, pieces = op._create_dummy_core_node(node.inputs), []
    for index in np.ndindex(leading):
        op.core_op.perform(core, [x[index] for x in arrays], result)
        pieces.append(result[0][0])
    return np.reshape(pieces, leading + np.shape(pieces[0]))


@rule_for.register
def _blockwise(op: Blockwise, site: Site) -> Rule:
    if isinstance(op.core_op, Cholesky | SolveTriangular | math.Dot | ViewOp):
        return rule_for(op.core_op, site)
    if isinstance(op.core_op, _GATHERS) and not any(site.varies[1:]):
        positions = _gathered(site.node, site.shapes[0], site.fixed[1:])
        return lambda x, *_: x.reshape(-1, x.shape[-1]).take(positions, axis=0)
    return None
