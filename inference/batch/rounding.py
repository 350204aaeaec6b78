"""How much of a result is rounding error?

Each arithmetic step is run twice: as it is, and with its result disturbed in the last digit. Moving
the point would not do, since a difference of two huge numbers can stay at one wrong value.

The second run can also be given a narrower range of numbers, so that it underflows and overflows
sooner. That shows whether a result rests on numbers near the ends of the real range.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.math import Dot

from .elementwise import decides, scalar_name
from .fallback import is_array

_EXACT = ("Switch", "Cast", "Second", "Identity", "Neg", "Abs", "Maximum", "Minimum", "Clip")


def disturbed(x: NDArray, rng: np.random.Generator, units: float = 1.0) -> NDArray:
    """``x`` moved by about this many units in its last place. Small whole numbers are exact."""
    moved = x + x * (units * np.finfo(x.dtype).eps) * rng.standard_normal(x.shape, np.float32)
    kept = ((x == np.rint(x)) & (abs(x) < 2**31)) | np.isinf(x)
    return np.where(kept, x, moved).astype(x.dtype, copy=False)


def _beyond(x: Any, largest: float) -> Any:
    """Where a real array is finite, and out of the range from 1 / largest to largest."""
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f":
        return np.False_
    size = abs(x)
    return ((size < 1 / largest) & (size > 0)) | ((size > largest) & (size < np.inf))


def _narrowed(x: NDArray, operands: list[Any], largest: float) -> NDArray:
    """An operand that is out of range already was written so, as a floor or a stand-in for inf."""
    lost = _beyond(x, largest)
    if not lost.any() or any(_beyond(each, largest).any() for each in operands):
        return x
    return np.where(lost, x * np.where(abs(x) < 1, 0, np.inf), x)


def rounding_errors(
    program: Any, planned: Any, inputs: Sequence[NDArray], largest: float = np.inf
) -> list[NDArray]:
    """One draw of the error of each output: NaN where that is not finite, and inf if it is lost."""
    count, rng = max((x.shape[-1] for x in inputs), default=1), np.random.default_rng(0)
    plain = {x: y[..., None] if is_array(x) else y for x, y in planned.fixed.items()}
    plain |= dict(zip(program.inputs, inputs, strict=True)) | {planned.marker: np.empty(count)}
    rough: dict[Any, Any] = {}
    last_use = {x: step for step in planned.unfused for x in step.inputs}

    def run(step: Any, values: dict[Any, Any]) -> list[Any]:
        results = step.function(*(values.get(x, plain[x]) for x in step.inputs))
        return results if isinstance(results, list) else [results]

    for step in planned.unfused:
        node = step.outputs[0].owner
        if step.outputs[0] not in plain:
            plain.update(zip(step.outputs, run(step, {}), strict=True))
        # Comparisons keep their outcomes: a tie between exact numbers is not noise.
        if not decides(node):
            reached = step.site is None or not rough.keys().isdisjoint(step.inputs)
            values = run(step, rough) if reached else [plain[y] for y in step.outputs]
            arithmetic = isinstance(getattr(node.op, "core_op", node.op), Elemwise | CAReduce | Dot)
            for y, value in zip(step.outputs, values, strict=True):
                if arithmetic and scalar_name(node.op) not in _EXACT and value.dtype.kind == "f":
                    rough[y] = disturbed(value, rng)
                elif reached and is_array(y) and value.dtype.kind in "fc":
                    rough[y] = value
                if y in rough and largest < np.inf:
                    operands = [
                        rough.get(x, plain[x]) for x in step.inputs if x is not planned.marker
                    ]
                    rough[y] = _narrowed(rough[y], operands, largest)
        for x in step.inputs:
            if last_use[x] is step and x not in planned.results:
                plain.pop(x, None)
                rough.pop(x, None)
    pairs = ((rough.get(y, plain[y]) - plain[y], plain[y]) for y in planned.results)
    errors = (np.where(np.isnan(error) & np.isfinite(y), np.inf, error) for error, y in pairs)
    return [np.broadcast_to(error, (*error.shape[:-1], count)) for error in errors]
