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
    return list(graph.outputs)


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
