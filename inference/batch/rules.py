"""How each tensor operation acts on a batch.

The batch is the *last* axis of every array, so that NumPy's inner loops run along it whatever the
shapes in the model, and most operations need no change at all. A value that is the same at every
point has a last axis of length one. A rule returns a function of the node's inputs, or None where
it does not apply.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from pytensor.compile.ops import ViewOp
from pytensor.conditional.op import IfElse
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, math
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.sort import ArgSortOp, SortOp

from .elementwise import operand_types, operation_of, result_type, widest

type Rule = Callable[..., Any] | None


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


@singledispatch
def stacked_rule_for(op: Any, site: Site) -> Rule:
    """The rule for ``op`` inside a ``Blockwise``, whose inputs have leading axes of their own."""
    return None


def typed(rule: Callable[..., Any], node: Any) -> Callable[..., Any]:
    """The rule, with its result converted as PyTensor converts it: True + True is True."""
    result = node.outputs[0]
    if len(node.outputs) > 1 or isinstance(node.op, IfElse):
        return rule
    if all(getattr(x.type, "dtype", None) == "float64" for x in [*node.inputs, result]):
        return rule
    declared, stored = result_type(result), widest(result.type.dtype)
    return lambda *values: np.asarray(np.asarray(rule(*values), declared), stored)


@rule_for.register
def _elementwise(op: Elemwise, site: Site) -> Rule:
    operation = operation_of(site.node, site.fixed)
    if operation is None or len(site.node.outputs) > 1:
        return None
    function, types = operation.function, operand_types(site.node)
    if all(widest(x.type.dtype) == dtype for x, dtype in zip(site.node.inputs, types, strict=True)):
        return function
    return lambda *values: function(*map(np.asarray, values, types))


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
        "AND": np.bitwise_and,
        "OR": np.bitwise_or,
    }.get(type(op.scalar_op).__name__)
    axes = reduced_axes(op, len(site.shapes[0]))
    if isinstance(op, math.ProdWithoutZeros):
        return lambda x: np.where(x.any(axis=axes), np.where(x == 0, 1, x).prod(axis=axes), 0)
    if ufunc is None:
        return None
    dtype = widest(op.acc_dtype or site.node.outputs[0].type.dtype)
    return lambda x: ufunc.reduce(x, axis=axes, dtype=dtype)


@rule_for.register
def _accumulate(op: extra_ops.CumOp, site: Site) -> Rule:
    ufunc = np.add if op.mode == "add" else np.multiply
    return lambda x: ufunc.accumulate(x, axis=op.axis)


@rule_for.register
def _argmax(op: math.Argmax, site: Site) -> Rule:
    axes = reduced_axes(op, len(site.shapes[0]))
    kept = [n for axis, n in enumerate(site.shapes[0]) if axis not in axes]
    size, front = int(np.prod([site.shapes[0][axis] for axis in axes])), range(len(axes))
    return lambda x: np.moveaxis(x, axes, front).reshape(size, *kept, x.shape[-1]).argmax(axis=0)


@rule_for.register
def _sort(op: SortOp | ArgSortOp, site: Site) -> Rule:
    if isinstance(op, SortOp):
        return lambda x: np.sort(x, op.axis)
    # The order of ties depends on the algorithm, which NumPy chooses by the kind and the type.
    dtype, kind = site.node.inputs[0].type.dtype, cast(Any, op.kind)
    return lambda x: np.argsort(np.asarray(x, dtype), op.axis, kind)


@rule_for.register
def _unchanged(
    op: ViewOp | basic.TensorFromScalar | basic.ScalarFromTensor | SpecifyShape, site: Site
) -> Rule:
    return lambda x, *_: x


stacked_rule_for.register(ViewOp, _unchanged)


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
def _repeat(op: extra_ops.Repeat, site: Site) -> Rule:
    (repeats,) = site.required(1)
    return lambda x, _: np.repeat(x, repeats, op.axis)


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


@rule_for.register
def _blockwise(op: Blockwise, site: Site) -> Rule:
    return stacked_rule_for(op.core_op, site)
