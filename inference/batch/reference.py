"""PyTensor's own value of a graph at one point, from the Python code of each of its operations.

Nothing is compiled and no batch rule is used. Two right evaluations still differ by rounding, which
cancellation can magnify without limit. So before a difference counts, the graph is run again with
every intermediate result disturbed in its last digits, to see how far rounding alone can move the
answer (Monte Carlo arithmetic: Parker 1997).
"""

import copy
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from .elementwise import scalar_name
from .fallback import declared, one_at_a_time, perform
from .rounding import disturbed

_ABSOLUTE, _RELATIVE = 1e-6, 1e-11  # a difference below these needs no explanation
_TRIALS, _MARGIN = 8, 16  # disturbed runs, and how many times their spread rounding may reach
_LAST_DIGITS = 32  # units in the last place, to which a long sum adds one for each term
_SMALLEST = np.exp(-707.0)  # the kernels' exp and softplus give zero below this
# PyTensor would call these once for each element, though they take whole arrays.
_TAKE_ARRAYS = ("Softplus", "TriGamma")


class Reference:
    """``planned`` lends only its data, and PyTensor's compiled loops where Python's would crawl."""

    def __init__(self, program: Any, planned: Any) -> None:
        self._program = program
        self._data = {x: declared(x, planned.fixed[x]) for x in program.roots}
        self._loops = {
            step.outputs[0].owner: step.function
            for step in planned.unfused
            if step.site is None and isinstance(step.outputs[0].owner.op, Elemwise)
        }
        self._constant, self._varying, moving = [], [], set(program.inputs)
        for node in program.nodes:
            varies = not moving.isdisjoint(node.inputs)
            (self._varying if varies else self._constant).append(node)
            moving.update(node.outputs if varies else ())
        kept = set(program.outputs)
        self._last_use = {x: node for node in self._varying for x in node.inputs if x not in kept}
        self.evaluations = 0

    def disagreement(self, point: Sequence[NDArray], found: Sequence[NDArray]) -> str | None:
        """How ``found`` differs from the outputs at the point, by more than rounding explains."""
        with one_at_a_time, np.errstate(all="ignore"):
            try:
                wanted = self._outputs(point)
                if [np.shape(y) for y in wanted] != [y.shape for y in found]:
                    return f"shapes {[y.shape for y in found]} for {[np.shape(y) for y in wanted]}"
                ours, theirs = _joined(found), _joined(wanted)
                if (abs(ours - theirs) <= _ABSOLUTE).all():
                    return None
                gap = _gap(ours, theirs)
                wrong = gap > _ABSOLUTE + _RELATIVE * np.nan_to_num(abs(theirs), posinf=0)
                for trial in range(_TRIALS):
                    if not wrong.any():
                        return None
                    spread = _gap(_joined(self._outputs(point, trial)), theirs)
                    # A run that strays out of bounds does not excuse a finite difference.
                    wrong &= gap > _MARGIN * np.where(np.isinf(spread) & (gap < np.inf), 0, spread)
            except (ArithmeticError, AssertionError, IndexError, ValueError):
                return None  # PyTensor has no value here, as outside a prior's support
        return f"{ours[wrong][0]:.12g} for {theirs[wrong][0]:.12g}" if wrong.any() else None

    def _outputs(self, point: Sequence[NDArray], trial: int | None = None) -> list[Any]:
        program, self.evaluations = self._program, self.evaluations + 1
        given = {x: declared(x, value) for x, value in zip(program.inputs, point, strict=True)}
        if trial is None:
            values = self._run(self._varying, self._fixed | given)
        else:
            disturb = partial(_disturbed, np.random.default_rng(trial))
            # Data are exact, but to disturb a matrix stands for the rounding in its factorisation.
            roots = {x: disturb(y) if np.ndim(y) > 1 else y for x, y in self._data.items()}
            given = {x: disturb(y) for x, y in given.items()}
            values = self._run(
                [*self._constant, *self._varying], roots | given, disturb, trial % 2 == 1
            )
        return [values[y] for y in program.outputs]

    @cached_property
    def _fixed(self) -> dict[Any, Any]:
        """The values that the data alone decide."""
        return self._run(self._constant, dict(self._data))

    def _run(
        self, nodes: list[Any], values: dict[Any, Any], disturb: Any = None, flush: bool = False
    ) -> dict[Any, Any]:
        for node in nodes:
            inputs = [values[x] for x in node.inputs]
            for y, value in zip(node.outputs, self._perform(node, inputs), strict=True):
                values[y] = declared(y, value)
                if flush and scalar_name(node.op) in ("Exp", "Softplus"):
                    values[y] = declared(y, np.where(abs(value) < _SMALLEST, 0, value))
                if disturb:
                    _require_single_precision_range(node, inputs)
                    read = max((getattr(x, "size", 1) for x in inputs), default=1)
                    values[y] = disturb(values[y], read / max(getattr(value, "size", 1), 1))
            for x in node.inputs:
                if self._last_use.get(x) is node:
                    values.pop(x, None)
        return values

    def _perform(self, node: Any, inputs: list[Any]) -> list[Any]:
        if node in self._loops:
            batch = [x[..., None] for x in inputs]
            return [y[..., 0] for y in self._loops[node](*batch, np.zeros(1))]
        if scalar_name(node.op) in _TAKE_ARRAYS:
            return [node.op.scalar_op.impl(*inputs)]
        if scalar_name(node.op) in ("Add", "Mul") and len(inputs) > 2:
            # As when compiled. NumPy would take True + True + 0.5 for 1.5.
            inputs = [np.asarray(x, node.outputs[0].type.dtype) for x in inputs]
        if type(node.op) is Elemwise:  # most nodes, whose inputs need no conversion
            if not hasattr(node.tag, "fake_node"):  # this fixes the types that NumPy works in
                node.op.prepare_node(node, None, None, "py")
            cells: list[list[Any]] = [[None] for _ in node.outputs]
            node.op.perform(node, inputs, cells)
            return [cell[0] for cell in cells]
        if isinstance(node.op, Scan):
            return _scan_in_python(node, inputs)
        if isinstance(node.op, Blockwise) and not hasattr(node.tag, "gufunc"):
            node.op.prepare_node(node, None, None, "py")
        return perform(node, inputs)


def _disturbed(rng: np.random.Generator, x: Any, terms: float = 0) -> Any:
    if not isinstance(x, np.ndarray) or x.dtype.kind != "f":
        return x
    return disturbed(x, rng, _LAST_DIGITS + terms)


def _require_single_precision_range(node: Any, inputs: list[Any]) -> None:
    """The rules work in 64 bits, and are not wrong to go on where 32 would overflow."""
    if isinstance(node.op, Elemwise) and node.outputs[0].type.dtype == "float32":
        function = node.op.nfunc if len(inputs) <= 2 else None
        size = abs(function(*map(np.float64, inputs)) if function else inputs[0] * 1.0)
        if ((size > 3e38) & (size < np.inf) | (size > 0) & (size < 2e-38)).any():
            raise OverflowError


def _scan_in_python(node: Any, inputs: list[Any]) -> list[Any]:
    """Left to itself, a scan compiles its steps in C."""
    if not hasattr(node.tag, "python_op"):
        node.tag.python_op = op = copy.copy(node.op)
        op.mode, op._fn = "FAST_COMPILE", None
    cells = {x: [value] for x, value in zip(node.inputs, inputs, strict=True)}
    cells |= {y: [None] for y in node.outputs}
    node.tag.python_op.make_thunk(node, cells, {x: [False] for x in cells}, [], impl="py")()
    return [cells[y][0] for y in node.outputs]


def _joined(values: Sequence[Any]) -> NDArray:
    return np.concatenate([np.ravel(x) for x in values]) + np.float64(0)


def _gap(a: NDArray, b: NDArray) -> NDArray:
    """Which of NaN and the infinities an overflow ends in depends on the order of operations."""
    return np.where(
        np.isfinite(a) | np.isfinite(b), np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf), 0
    )
