"""Rewrite a graph into the small set of operations that have batch rules."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph import FunctionGraph, Variable, rewrite_graph, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from pytensor.tensor.rewriting.shape import ShapeFeature


def simplify(outputs: Sequence[Variable]) -> list[Any]:
    """A copy of the graph in PyTensor's numerically stable form, over the same inputs."""
    if not outputs:
        return []
    graph = FunctionGraph(
        outputs=list(outputs), clone=True, copy_inputs=False, features=[ShapeFeature()]
    )
    rewrite_graph(graph, include=("canonicalize", "stabilize"))
    if any(_scalar_name(x) == "Erfc" for x in graph.variables):
        in2out(_log_of_probit, ignore_newtrees=True).rewrite(graph)
    return list(graph.outputs)


def _scalar_name(x: Any) -> str:
    return type(getattr(x.owner and x.owner.op, "scalar_op", None)).__name__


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
    graph = FunctionGraph(outputs=list(outputs), clone=True, copy_inputs=False)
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
    return list(graph.outputs)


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
