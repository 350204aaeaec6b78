"""Compute only some elements of an array, so that identical rows or groups are counted once.

An index is pushed back through elementwise operations and copies, as far as the data and the
unknowns. What it does to the data is worked out once, when they are bound.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from ..batch.dependence import MOVES, SHAPES
from .polynomial import is_validity_check


def _numbered(value: Any) -> Any:
    return pt.arange(value.size).reshape(tuple(value.shape))


def elements_of(value: Any, index: Any, unknowns: Collection[Any]) -> tuple[Any, list[Any]]:
    """``value.ravel()[index]``, and the arrays of data that tell one element from another.

    Checks of a parameter's validity look at every row, so they are left out. The caller must
    compare the result with the whole model.
    """
    varying, columns = set(unknowns), []
    nodes: Any = toposort([value])
    for node in nodes:
        if not varying.isdisjoint(node.inputs) and not isinstance(node.op, SHAPES):
            varying.update(node.outputs)

    spread: dict[Any, Any] = {}

    def within(x: Any, result: Any, index: Any) -> Any:
        """Where in ``x`` the elements lie that were broadcast to these of ``result``."""
        pattern = x.type.broadcastable
        if pattern != result.type.broadcastable and (index, pattern) not in spread:
            spread[index, pattern] = pt.broadcast_to(_numbered(x), result.shape).ravel()[index]
        return (
            spread.get((index, pattern), index) if pattern != result.type.broadcastable else index
        )

    @cache
    def take(x: Any, index: Any) -> Any:
        node = x.owner
        if node and is_validity_check(node):
            return pt.zeros(1, x.type.dtype)
        if x in varying and node and isinstance(node.op, Elemwise):
            return node.op(*(take(y, within(y, x, index)) for y in node.inputs))
        if x in varying and node and isinstance(node.op, CheckAndRaise):
            return take(node.inputs[0], index)
        if x in varying and node and varying.isdisjoint(node.inputs[1:]):
            if isinstance(node.op, MOVES) and all(y.ndim for y in (x, node.inputs[0])):
                moved = node.op.make_node(_numbered(node.inputs[0]), *node.inputs[1:])
                return take(node.inputs[0], moved.outputs[x.index].ravel()[index])
            if isinstance(node.op, MOVES) and all(node.inputs[0].type.broadcastable):
                return take(node.inputs[0], index)
        if all(x.type.broadcastable):
            return x.reshape((1,))
        is_product = x in varying and node and isinstance(node.op, Dot)
        if is_product and x.type.broadcastable[1] and node.inputs[0] not in varying:
            columns.append(rows := node.inputs[0][index])
            return (rows @ node.inputs[1])[:, 0]
        columns.append(index if x in varying else x.ravel()[index])
        return x.ravel()[index]

    return pt.broadcast_to(take(value, index), index.shape), columns


def distinct(columns: Sequence[NDArray]) -> tuple[NDArray, NDArray, NDArray]:
    """The first of each kind of row, the kind of every row, and how many there are of each."""
    kinds = np.zeros(len(columns[0]), np.int64)
    for column in (x for array in columns if array.size for x in array.reshape(len(kinds), -1).T):
        codes, values = pd.factorize(column, use_na_sentinel=False)
        kinds, seen = pd.factorize(kinds * len(values) + codes)
        if len(seen) == len(kinds):
            break
    return np.unique(kinds, return_index=True, return_inverse=True, return_counts=True)[1:]
