"""Is an expression linear or quadratic in some variables, and where does its linear part begin?

All of this is read from a PyTensor graph, and holds for any data.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import Any

import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.math import Dot, Sum

from ..batch.dependence import JOINS, MOVES, PUTS, SHAPES, is_check
from ..batch.elementwise import scalar_name

NOT_QUADRATIC = 3  # the degree of anything else
_ROW_BY_ROW = (Elemwise, CAReduce, OpFromGraph, *MOVES, *JOINS)


class Degrees(dict[Any, int]):
    """Of the polynomial that each value is. One that does not depend on the variables has 0."""

    def __missing__(self, value: Any) -> int:
        return 0


def degrees(outputs: Iterable[Any], variables: Iterable[Any], fixed: Any = None) -> Degrees:
    """``fixed`` is a value to be taken as a constant, whatever it is made from."""
    return _degrees(outputs, Degrees.fromkeys(variables, 1), fixed)


def _degrees(outputs: Iterable[Any], known: Any, fixed: Any = None) -> Degrees:
    nodes: Any = toposort(list(outputs))
    for node in nodes:
        given = [known[x] for x in node.inputs]
        if not any(given) or isinstance(node.op, SHAPES):
            continue
        core = getattr(node.op, "core_op", node.op)
        if isinstance(core, OpFromGraph):
            inner = _degrees(
                core.inner_outputs, Degrees(zip(core.inner_inputs, given, strict=True))
            )
            found = [inner[y] for y in core.inner_outputs]
        else:
            found = [min(_degree(node, given), NOT_QUADRATIC)] * len(node.outputs)
        known.update({y: d for y, d in zip(node.outputs, found, strict=True) if y is not fixed})
    return known


def _constant(x: Any) -> Any:
    while x.owner and isinstance(x.owner.op, DimShuffle):
        x = x.owner.inputs[0]
    return x.data if isinstance(x, Constant) and x.data.size == 1 else None


def is_validity_check(node: Any) -> bool:
    return scalar_name(node.op) == "Switch" and is_check([_constant(x) for x in node.inputs[1:]])


def _degree(node: Any, given: list[int]) -> int:
    name, core = scalar_name(node.op), getattr(node.op, "core_op", node.op)
    if name == "Mul" or isinstance(core, Dot):
        return sum(given)
    if name == "Sqr" or (name == "Pow" and _constant(node.inputs[1]) == 2):
        return 2 * given[0]
    if is_validity_check(node):
        return 0
    if name == "Second":
        return given[1]
    terms = _summands(node)
    coefficients = (d for i, d in enumerate(given) if i not in terms)
    return NOT_QUADRATIC if any(coefficients) else max(given)


def _summands(node: Any) -> Collection[int]:
    """The inputs in which an operation is linear, together, while its other inputs are fixed."""
    op, every = getattr(node.op, "core_op", node.op), range(len(node.inputs))
    if not getattr(node.outputs[0].type, "dtype", "").startswith("float"):
        return ()
    if isinstance(op, Elemwise):
        linear = {"Add": every, "Sub": every, "Neg": every, "Identity": every, "Cast": every}
        return (linear | {"TrueDiv": [0], "Switch": [1, 2], "Second": [1]}).get(scalar_name(op), ())
    if isinstance(op, (*MOVES, Sum)) or (isinstance(op, CumOp) and op.mode == "add"):
        return [0]
    if isinstance(op, JOINS):
        return every
    return [0, 1] if isinstance(op, PUTS) else [1] if isinstance(op, SolveBase) else ()


def predictor_of(term: Any, variables: Collection[Any]) -> Any:
    """The last linear value through which all of a term's dependence passes, if there is one.

    What follows it must go row by row, and not mix them as a blur or a recursion does.
    """
    known = degrees([term], variables)
    nodes: Any = list(toposort([term]))
    for position, node in reversed(list(enumerate(nodes))):
        for y in node.outputs:
            if known[y] == 1 and not degrees([term], variables, fixed=y)[term]:
                after = degrees([term], [y])
                ops = (
                    getattr(x.op, "core_op", x.op)
                    for x in nodes[position + 1 :]
                    if any(after[z] for z in x.outputs)
                )
                return y if all(isinstance(op, _ROW_BY_ROW) for op in ops) else None
    return None


def _is_scalar(x: Any) -> bool:
    return all(x.type.broadcastable)


def cut_at_design(
    outputs: Sequence[Any], unknowns: Collection[Any], scaling_only: bool = False
) -> tuple[list[Any], dict[Any, Any]]:
    """Write outputs as a fixed linear map of new symbols, and say what each symbol stands for.

    The map is all the indexing, adding and multiplying by data that comes last. It is what has a
    row for each observation, while the symbols are mostly the size of the unknowns. With
    ``scaling_only`` the map adds nothing, so each element comes from one element of one symbol.
    """
    varying, symbols = degrees(outputs, unknowns), {}

    @cache
    def symbol(value: Any, scales: tuple[Any, ...] = ()) -> Any:
        scaled: Any = math.prod((x.reshape(()) for x in scales), start=value.astype("float64"))
        symbols[stand_in := scaled.type()] = scaled
        return stand_in

    @cache
    def cut(value: Any, scales: tuple[Any, ...]) -> Any:
        """``value`` times the unknown scalars in ``scales``, which move inwards past the map."""
        node = value.owner
        if not varying[value]:
            return value * symbol(scales[0], scales[1:]).reshape(()) if scales else value
        if node is None:
            return symbol(value, scales)
        unknown = [x for x in node.inputs if varying[x]]
        if scalar_name(node.op) == "Mul":
            wide = [x for x in unknown if not _is_scalar(x)] or unknown[:1]
            scales += tuple(x for x in unknown if _is_scalar(x) and x is not wide[0])
            inner = cut(wide[0], scales) if len(wide) == 1 else symbol(pt.mul(*wide), scales)
            return math.prod((x for x in node.inputs if not varying[x]), start=inner)
        terms = _summands(node)
        if isinstance(getattr(node.op, "core_op", node.op), Dot):
            terms = [node.inputs.index(unknown[0])]
        adds = not isinstance(node.op, MOVES) and scalar_name(node.op) not in ("Cast", "TrueDiv")
        others_vary = any(varying[x] for i, x in enumerate(node.inputs) if i not in terms)
        if others_vary or (scaling_only and adds) or isinstance(node.op, SolveBase):
            return symbol(value, scales)
        inputs = [cut(x, scales) if i in terms else x for i, x in enumerate(node.inputs)]
        return node.op.make_node(*inputs).outputs[value.index]

    return [cut(y, ()) for y in outputs], symbols


def summands_of(term: Any, variables: Collection[Any]) -> list[Any]:
    """Arrays whose elements add up to those of ``term``, with its sums opened as far as they go."""
    varying, pieces = degrees([term], variables), []
    waiting: list[tuple[Any, Any]] = [(term, 1.0)]
    while waiting:
        value, factor = waiting.pop()
        node = value.owner if varying[value] else None
        name, inputs = scalar_name(node and node.op), node.inputs if node else []
        alike = all(x.type.broadcastable == value.type.broadcastable for x in inputs)
        moving = [x for x in inputs if varying[x]]
        constants = [x for x in inputs if not varying[x]]
        if node and isinstance(node.op, Sum | DimShuffle):
            waiting.append((inputs[0], factor))
        elif name in ("Add", "Sub", "Neg") and alike:
            negated = inputs[-1:] * (name != "Add")
            waiting += [(x, factor) for x in inputs[: len(inputs) - len(negated)]]
            waiting += [(x, -factor) for x in negated]
        elif name == "Mul" and len(moving) == 1 and all(map(_is_scalar, constants)):
            waiting.append((moving[0], math.prod((x.reshape(()) for x in constants), start=factor)))
        else:
            scaled = isinstance(factor, Variable) or factor != 1
            pieces.append(value * factor if scaled else value)
    return pieces
