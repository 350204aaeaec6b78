"""Which elements of the inputs does each element of a result depend on? Read from the graph.

The answer errs only towards more dependence: probing with numbers would miss an interaction that
acts in a corner, such as "any of them is one". It knows the data, so a zero in a design matrix
links nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.compile.ops import ViewOp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.math import Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from scipy import sparse

from .elementwise import scalar_name
from .fusion import Shapes, Step
from .indexing import positions_of
from .rules import reduced_axes, rule_for

_MOST_LINKS = 30_000_000  # in one value; more would take seconds and a gigabyte
_TAKES: Any = (subtensor.Subtensor, subtensor.AdvancedSubtensor)
PUTS: Any = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor)
# These only copy elements of their first input.
MOVES = (DimShuffle, Reshape, JoinDims, SplitDims, SpecifyShape, ViewOp, *_TAKES)
MOVES += (basic.Alloc, basic.Split, basic.ExtractDiag, CheckAndRaise)
MOVES += (basic.ScalarFromTensor, basic.TensorFromScalar)
JOINS = (basic.Join, basic.MakeVector)
SHAPES = (Shape, Shape_i)


class _TooDenseError(Exception):
    pass


@dataclass(frozen=True)
class _Reach:
    """Each element names the row of ``sets`` that marks what it depends on. Row 0 is empty."""

    rows: NDArray
    sets: Any

    def at(self, rows: NDArray) -> "_Reach":
        return _Reach(np.asarray(rows, np.int64), self.sets)

    def gathered(self, targets: NDArray, rows: NDArray, shape: tuple[int, ...]) -> "_Reach":
        """A value of this shape, whose flat elements ``targets`` depend on these ``rows``."""
        targets, rows = (x.ravel() for x in np.broadcast_arrays(targets, rows))
        size = math.prod(shape)
        links = sparse.csr_array(
            (np.ones(len(rows), bool), (targets + 1, rows)), (size + 1, self.sets.shape[0])
        )
        if np.diff(self.sets.indptr)[links.indices].sum() > _MOST_LINKS:
            raise _TooDenseError
        return _Reach(_numbered(shape) + 1, links @ self.sets)

    def spread(self, shape: tuple[int, ...]) -> "_Reach":
        return self.gathered(_numbered(shape), self.rows, shape)

    def pooled(self, axes: Sequence[int]) -> "_Reach":
        """Everything along these axes together. They keep a length of one."""
        axes = [axis % self.rows.ndim for axis in axes]
        shape = tuple(1 if i in axes else n for i, n in enumerate(self.rows.shape))
        return self.gathered(_numbered(shape), self.rows, shape)


def _numbered(shape: tuple[int, ...]) -> NDArray:
    return np.arange(math.prod(shape)).reshape(shape)


def _merged(parts: Sequence[_Reach], shape: tuple[int, ...]) -> _Reach:
    parts = list({id(part): part for part in parts}.values())
    if len(parts) == 1:
        return parts[0].at(np.broadcast_to(parts[0].rows, shape))
    first, *others = (part.spread(shape) for part in parts)
    return _Reach(first.rows, sum((other.sets for other in others), start=first.sets))


def patterns(
    steps: Sequence[Step], shapes: Shapes, sources: dict[Any, NDArray], results: Sequence[Any]
) -> list[Any] | None:
    """A sparse boolean matrix for each result, with a row for each of its elements.

    ``sources`` gives each element of an input its column, or -1. None if the links are too many.
    """
    width = 1 + max((int(x.max(initial=-1)) for x in sources.values()), default=-1)
    own = sparse.csr_array(sparse.eye_array(width + 1, width, k=-1, dtype=bool))
    reach = {x: _Reach(columns.reshape(shapes[x]) + 1, own) for x, columns in sources.items()}
    try:
        for step in _needed(steps, results):
            if any(x in reach for x in step.inputs):
                found = _through(step, [reach.get(x) for x in step.inputs], shapes)
                reach.update(zip(step.outputs, found, strict=True))
        nothing = _Reach(np.zeros((), np.int64), own)
        return [reach.get(y, nothing).spread(shapes[y]).sets[1:] for y in results]
    except _TooDenseError:
        return None


def _needed(steps: Sequence[Step], results: Sequence[Any]) -> list[Step]:
    """A validity check gives NaN or a constant, and links nothing in a valid model."""
    wanted, kept = set(results), []
    for step in reversed(steps):
        site = step.site
        check = site and scalar_name(site.node.op) == "Switch" and is_check(site.fixed[1:])
        if not check and not wanted.isdisjoint(step.outputs):
            wanted.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def is_check(branches: Sequence[Any]) -> bool:
    return all(x is not None for x in branches) and any(np.isnan(x).all() for x in branches)


def _through(step: Step, given: list[Any], shapes: Shapes) -> list[_Reach]:
    reached, site = [x for x in given if x is not None], step.site
    op: Any = site and site.node.op
    core: Any = getattr(op, "core_op", op)
    shape = shapes[step.outputs[0]]
    if site is None:
        pass
    elif isinstance(op, Elemwise):
        merged = _merged(reached, shape)
        for factor in site.fixed if scalar_name(op) == "Mul" else ():
            merged = merged if factor is None else merged.at(merged.rows * (factor != 0))
        return [merged]
    elif isinstance(op, CheckAndRaise) and given[0]:
        return [given[0]]
    elif isinstance(op, CAReduce):
        pooled = reached[0].pooled(reduced_axes(op, len(site.shapes[0])))
        return [pooled.at(pooled.rows.reshape(shape))]
    elif isinstance(op, CumOp) and len(shape) == 1 and shape[0] ** 2 < _MOST_LINKS:
        later, earlier = np.tril_indices(shape[0])
        return [reached[0].gathered(later, reached[0].rows.ravel()[earlier], shape)]
    elif isinstance(core, Dot):
        return [_product(given, site.fixed, shape)]
    elif isinstance(core, SolveBase):
        matrix, right = given[0] and given[0].pooled([-2, -1]), given[1]
        parts = [matrix.at(matrix.rows[..., 0]) if matrix and core.b_ndim == 1 else matrix]
        parts.append(right and right.pooled([-core.b_ndim]))
        return [_merged([part for part in parts if part], shape)]
    elif isinstance(op, PUTS) and not (core.set_instead_of_inc or any(site.varies[2:])):
        added = given[1] and given[1].gathered(positions_of(op, site, 2), given[1].rows, shape)
        return [_merged([part for part in (given[0], added) if part], shape)]
    elif (count := _copied_inputs(core, len(given))) and not any(site.varies[count:]):
        if step.outputs[0].type.dtype != "bool":  # whose rules would flatten the row numbers
            return _copied(step, given, count)
    elif isinstance(op, _TAKES) and not given[0]:
        indexed = [axis for axis, entry in enumerate(core.idx_list) if isinstance(entry, int)]
        indices = _merged(reached, np.broadcast_shapes(*site.shapes[1:]))
        # The axes of indices that are apart go first.
        last = indexed[-1] if np.ptp(indexed) < len(indexed) else len(indexed) - 1
        rows = indices.rows.reshape(indices.rows.shape + (1,) * (len(site.shapes[0]) - 1 - last))
        return [indices.at(np.broadcast_to(rows, shape))]
    everything = _merged([x.gathered(np.array(0), x.rows, ()) for x in reached], ())
    return [_merged([everything], shapes[y]) for y in step.outputs]


def _copied_inputs(op: Any, count: int) -> int:
    """How many of its first inputs an operation only copies from."""
    return count if isinstance(op, JOINS) else 2 * isinstance(op, PUTS) + isinstance(op, MOVES)


def _copied(step: Step, given: list[Any], count: int) -> list[_Reach]:
    """Run the operation on the row numbers themselves."""
    assert step.site is not None
    tables, inputs = [], []
    for part, shape in zip(given[:count], step.site.shapes, strict=False):
        start = sum(table.shape[0] for table in tables)
        inputs.append(part.rows + start if part else np.zeros(shape, np.int64))
        tables += [part.sets] if part else []
    move: Any = rule_for(step.site.node.op, step.site)  # the step would round them to its own type
    moved = move(*(x[..., None] for x in inputs), *step.site.fixed[count:])
    stacked = _Reach(inputs[0], sparse.vstack(tables, "csr") if len(tables) > 1 else tables[0])
    return [stacked.at(x[..., 0]) for x in (moved if isinstance(moved, list) else [moved])]


def _product(given: list[Any], fixed: Sequence[Any], shape: tuple[int, ...]) -> _Reach:
    (left, right), places = given, _numbered(shape)
    if len(shape) == 2 and fixed[0] is not None:
        row, inner = np.nonzero(fixed[0])
        return right.gathered(places[row], right.rows[inner], shape)
    if len(shape) == 2 and fixed[1] is not None:
        inner, column = np.nonzero(fixed[1])
        return left.gathered(places[:, column], left.rows[:, inner], shape)
    return _merged([x.pooled([axis]) for x, axis in ((left, -1), (right, -2)) if x], shape)
