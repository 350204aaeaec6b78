"""Which element of an input does each element of a result depend on? Read from the graph.

Every value carries the least and the greatest number of the input's elements that reach it, held as
a batch of two. The answer errs only towards more dependence: probing with numbers would miss an
interaction that acts in a corner, such as "any of them is one".
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.compile.ops import ViewOp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape

from .elementwise import scalar_name
from .fusion import Shapes, Step
from .rules import reduced_axes, rule_for

_NONE = -(2**40)  # a value holds (greatest, minus the least), so that both combine by maximum
_TAKES = (subtensor.Subtensor, subtensor.AdvancedSubtensor)
_PUTS = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
_MOVES_FIRST = (DimShuffle, Reshape, JoinDims, SplitDims, SpecifyShape, ViewOp, *_TAKES)
_MOVES_FIRST += (basic.Alloc, basic.Split, basic.ExtractDiag)
_MOVES_FIRST += (basic.ScalarFromTensor, basic.TensorFromScalar)


def sole_owners(
    steps: Sequence[Step],
    shapes: Shapes,
    source: Any,
    results: Sequence[Any],
    among: NDArray | None,
) -> list[NDArray] | None:
    """For each element of each result, its one owner, or -1. None if any element has several."""
    numbers = np.full((int(np.prod(shapes[source])), 2), _NONE)
    among = np.arange(len(numbers)) if among is None else among
    numbers[among] = np.outer(np.arange(len(among)), [1, -1])
    reach = {source: numbers.reshape(*shapes[source], 2)}

    def reach_of(value: Any) -> NDArray:
        return reach[value] if value in reach else np.full((*shapes[value], 2), _NONE)

    for step in steps:
        if any(x in reach for x in step.inputs):
            found = _through(step, [reach_of(x) for x in step.inputs], step.inputs[0] in reach)
            found = found if isinstance(found, list) else [found] * len(step.outputs)
            for y, value in zip(step.outputs, found, strict=True):
                if value.size and value.max() > _NONE:
                    reach[y] = np.broadcast_to(value, (*shapes[y], 2))
    spans = [reach_of(y).reshape(-1, 2) for y in results]
    if any((span.sum(axis=1) > 0).any() for span in spans):
        return None
    return [np.maximum(span[:, 0], -1) for span in spans]


def _through(step: Step, inputs: list[NDArray], first_reached: bool) -> Any:
    everything = np.max([x.reshape(-1, 2).max(axis=0, initial=_NONE) for x in inputs], axis=0)
    if step.site is None:
        return everything
    op, fixed = step.site.node.op, step.site.fixed
    core: Any = getattr(op, "core_op", op)
    if isinstance(op, Elemwise):
        # A validity check gives NaN or a constant, and links nothing in a valid model.
        if scalar_name(op) == "Switch" and _is_check(fixed[1:]):
            return np.full(2, _NONE)
        return np.max(np.broadcast_arrays(*inputs), axis=0)
    if isinstance(op, CheckAndRaise):
        return inputs[0]
    if isinstance(op, CAReduce):
        return inputs[0].max(axis=reduced_axes(op, inputs[0].ndim - 1), initial=_NONE)
    if isinstance(core, Dot):
        return np.maximum(
            inputs[0].max(axis=-2, keepdims=True), inputs[1].max(axis=-3, keepdims=True)
        )
    move: Any = rule_for(op, step.site)  # the step itself would round the numbers to its own type
    if isinstance(op, basic.Join | basic.MakeVector):
        return _as_whole_numbers(move(*inputs))
    if isinstance(core, _MOVES_FIRST) and not any(step.site.varies[1:]):
        return move(*inputs)
    if isinstance(op, _PUTS) and op.set_instead_of_inc and not any(step.site.varies[2:]):
        return _as_whole_numbers(move(*inputs))
    if isinstance(op, _TAKES) and not first_reached:
        indexed = [axis for axis, entry in enumerate(op.idx_list) if isinstance(entry, int)]
        indices = np.max(np.broadcast_arrays(*inputs[1:]), axis=0)
        # The axes of indices that are apart go first.
        last = indexed[-1] if np.ptp(indexed) < len(indexed) else len(indexed) - 1
        return indices.reshape(*indices.shape[:-1], *(1,) * (inputs[0].ndim - 2 - last), 2)
    return everything


def _is_check(branches: list[Any]) -> bool:
    return all(x is not None for x in branches) and any(np.isnan(x).all() for x in branches)


def _as_whole_numbers(moved: NDArray) -> NDArray:
    # A rule for booleans would flatten the numbers, and then nothing is known.
    return moved.astype(np.int64) if moved.dtype.kind != "b" else np.array([1, 0])
