"""Rewrite a graph into the small set of operations that have batch rules."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import FunctionGraph, Variable, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import toposort
from pytensor.tensor import subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.rewriting.shape import ShapeFeature
from pytensor.tensor.shape import Shape, Shape_i

from .elementwise import scalar_name

_TAKES = subtensor.Subtensor | subtensor.AdvancedSubtensor
_PUTS = subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor


def simplify(outputs: Sequence[Variable]) -> list[Any]:
    """A copy of the graph in PyTensor's numerically stable form, over the same inputs."""
    if not outputs:
        return []
    graph = FunctionGraph(
        outputs=_with_wide_counts(outputs), clone=True, copy_inputs=False, features=[ShapeFeature()]
    )
    rewrite_graph(graph, include=("canonicalize", "stabilize"))
    if any(_scalar_name(x) == "Erfc" for x in graph.variables):
        in2out(_log_of_probit, ignore_newtrees=True).rewrite(graph)
    return list(graph.outputs)


def _scalar_name(x: Any) -> str:
    return scalar_name(x.owner and x.owner.op)


@node_rewriter([pt.log, pt.log1p])
def _log_of_probit(graph: FunctionGraph, node: Any) -> list[Variable] | None:
    """log p and log(1 - p) for p = erfc(z) / 2, where p would round to 0 or 1."""
    inner, sign = node.inputs[0], 1
    if node.op == pt.log1p:
        if _scalar_name(inner) != "Neg":
            return None
        inner, sign = inner.owner.inputs[0], -1
    if _scalar_name(inner) != "Mul" or len(inner.owner.inputs) != 2:
        return None
    half, tail = inner.owner.inputs
    factor = pt.get_underlying_scalar_constant_value(half, raise_not_constant=False)
    if _scalar_name(tail) != "Erfc" or isinstance(factor, Variable) or factor != 0.5:
        return None
    z = sign * tail.owner.inputs[0]
    smaller = pt.log(pt.erfcx(pt.switch(z >= 0, z, -z)) / 2) - z**2
    result = pt.switch(z >= 0, smaller, pt.log1p(-pt.exp(smaller)))
    return [result] if node.outputs[0].type.is_super(result.type) else None


def lower(outputs: Sequence[Variable], point_inputs: Sequence[Variable]) -> list[Variable]:
    """Open every inner graph, and write products with a vector as sums that can be fused."""
    graph = FunctionGraph(outputs=_with_wide_counts(outputs), clone=True, copy_inputs=False)
    open_inner_graphs(graph)
    varying, known = set(point_inputs), set(graph.variables)
    for node in graph.toposort():
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        if isinstance(node.op, Dot) and varying.issuperset(node.inputs):
            left, right = node.inputs
            if 1 in (*left.type.shape, *right.type.shape):
                product = (left[:, :, None] * right[None]).sum(axis=1)
                graph.replace(node.outputs[0], product.astype(node.outputs[0].type.dtype))
                varying.update(graph.variables - known)
    rewrite_graph(graph, include=("merge",))
    return nan_if_out_of_range(graph.outputs, point_inputs, every_index=False)


def _with_wide_counts(outputs: Sequence[Any]) -> list[Any]:
    """A running sum of booleans or small integers is declared as such, but holds 64-bit counts."""
    new: dict[Any, Any] = {}
    for node in cast(Any, toposort(outputs)):
        inputs = [new.get(x, x) for x in node.inputs]
        if isinstance(node.op, CumOp) and not inputs[0].type.dtype.startswith(("float", "complex")):
            inputs = [x if x.type.dtype == "uint64" else x.astype("int64") for x in inputs]
        if inputs != node.inputs:
            remade: Any = node.op.make_node(*inputs).outputs
            for old, y in zip(node.outputs, remade, strict=True):
                new[old] = y.astype(old.type.dtype) if isinstance(node.op, Elemwise) else y
    return [new.get(y, y) for y in outputs]


def nan_if_out_of_range(
    outputs: Sequence[Any], point_inputs: Sequence[Variable], every_index: bool
) -> list[Any]:
    """Where PyTensor would raise an ``IndexError`` at one point, the results that follow are NaN.

    The rule that reads real numbers gives NaN itself, and is included only with ``every_index``.
    """
    checks: dict[Any, dict[Any, None]] = {x: {} for x in point_inputs}
    for node in cast(Any, toposort(outputs)):
        varying = [x for x in node.inputs if x in checks]
        if not varying or isinstance(node.op, Shape | Shape_i):
            continue
        found = {check: None for x in varying for check in checks[x]}
        marks_itself = isinstance(node.op, _TAKES) and node.inputs[0].type.dtype.startswith("float")
        if isinstance(node.op, _TAKES | _PUTS) and (every_index or not marks_itself):
            indices, axis = node.inputs[1 if isinstance(node.op, _TAKES) else 2 :], 0
            for entry in node.op.idx_list:
                index = indices[entry] if isinstance(entry, int) else None
                is_mask = index is not None and index.type.dtype == "bool"
                if index in checks and not is_mask:
                    i, length = pt.as_tensor(index).astype("int64"), node.inputs[0].shape[axis]
                    found[pt.switch(pt.all((-length <= i) & (i < length)), 0.0, np.nan)] = None
                axis += index.type.ndim if index is not None and is_mask else 1
        checks.update(dict.fromkeys(node.outputs, found))
    return [
        pt.add(y, *checks[y]).astype(y.type.dtype)
        if checks.get(y) and getattr(y.type, "dtype", "").startswith("float")
        else y
        for y in outputs
    ]


def open_inner_graphs(graph: FunctionGraph) -> None:
    while any(_opened(node) for node in graph.apply_nodes):
        in2out(_open, ignore_newtrees=True).rewrite(graph)


def _opened(node: Any) -> bool:
    if isinstance(node.op, Blockwise):
        return node.op.batch_ndim(node) == 0 or isinstance(node.op.core_op, OpFromGraph)
    return isinstance(node.op, OpFromGraph)


@node_rewriter([OpFromGraph, Blockwise])
def _open(graph: FunctionGraph, node: Any) -> list[Variable] | None:
    if not _opened(node):
        return None
    if isinstance(node.op, OpFromGraph):
        return inline_ofg_node(node)
    if node.op.batch_ndim(node) == 0:
        return node.op.core_op.make_node(*node.inputs).outputs
    core = node.op._create_dummy_core_node(node.inputs)
    inner = vectorize_graph(inline_ofg_node(core), dict(zip(core.inputs, node.inputs, strict=True)))
    # An output that ignores the batched inputs still has their shape.
    return [
        new if new.type.broadcastable == old.type.broadcastable else _stretched(new, node, old)
        for new, old in zip(inner, node.outputs, strict=True)
    ]


def _stretched(new: Any, node: Any, old: Any) -> Variable:
    batch = node.op.batch_ndim(node)
    core = old.type.ndim - batch
    shapes = [tuple(value.shape)[:batch] for value in node.inputs]
    shape = pt.broadcast_shape(*shapes, arrays_are_shapes=True)
    return pt.broadcast_to(new, (*shape, *tuple(new.shape)[new.type.ndim - core :]))
