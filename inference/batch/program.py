"""A graph becomes a list of array operations over a batch of points.

``Program`` holds the graph, with the data as inputs. ``bind`` takes the data, works out everything
that depends on them alone, and plans the rest. That takes milliseconds, so new data are cheap.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant, Variable, graph_inputs, graph_replace
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from . import algebra, fallback, indexing  # noqa: F401  (importing a rule registers it)
from .checking import CheckedFunction, distrust
from .dependence import patterns
from .elementwise import operation_of, scalar_name, widest
from .fusion import Shapes, Step, fuse
from .lowering import lower
from .rules import RaggedError, Site, rule_for, typed
from .scan import BatchedScan
from .threads import in_parallel

_CACHE_ELEMENTS = 65_536  # the largest array of a chunk stays in a core's own cache
_WORTH_A_THREAD = 1_000_000  # passes over elements
_PYTHON_CALL_COST = 1e6
_MANY_UNKNOWNS = 500  # such a model is often evaluated at one point at a time


class Program:
    """``outputs`` as functions of ``inputs``, which differ from point to point, and of data."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs: list[Any] = list(inputs)
        self.outputs: list[Any] = lower(outputs, inputs) if outputs else []
        self.nodes = list(toposort(self.outputs))
        self.roots = [x for x in graph_inputs(self.outputs) if x not in self.inputs]
        self.streams = [x for x in self.roots if isinstance(x.type, RandomType)]
        self.calls_python = any(fallback.is_python(node.op) for node in self.nodes)
        self._looped: Any = None

    def bind(self, data: Mapping[Any, Any], example: Sequence[NDArray] = ()) -> CheckedFunction:
        """Fix the data. ``example`` is a valid batch, needed only if zeros are not valid."""
        return CheckedFunction(self, self.plan(data, example))

    def plan(self, data: Mapping[Any, Any], example: Sequence[NDArray] = ()) -> "BatchFunction":
        """The same function, without its checks against PyTensor."""
        planner = self._planner(data, example)
        with np.errstate(all="ignore"):
            try:
                return planner.plan()
            except RaggedError:
                return self.point_by_point(planner.given, _PYTHON_CALL_COST)

    def owners(
        self,
        source: Any,
        data: Mapping[Any, Any],
        among: NDArray | None = None,
        example: Sequence[NDArray] = (),
    ) -> list[NDArray] | None:
        """For each element of each output, the one element of ``source`` that it depends on.

        That is -1 where there is none. The result is None if some element may depend on several.
        With ``among``, only those flat positions count, and owners are places in that list.
        """
        columns = np.full(math.prod(source.type.shape), -1)
        among = np.arange(len(columns)) if among is None else among
        columns[among] = np.arange(len(among))
        found = self.patterns({source: columns}, data, example)
        if found is None or any((np.diff(links.indptr) > 1).any() for links in found):
            return None
        return [links @ np.arange(1, len(among) + 1) - 1 for links in found]

    def patterns(
        self, sources: dict[Any, NDArray], data: Mapping[Any, Any], example: Sequence[NDArray] = ()
    ) -> list[Any] | None:
        """For each output, a sparse matrix of its elements by the columns that they may depend on.

        ``sources`` gives each element of some inputs its column. None if that cannot be told.
        """
        if distrust():
            return None  # the answer is worked out by the rules
        planner = self._planner(data, example)
        with np.errstate(all="ignore"):
            try:
                steps, results, shapes = planner.trace()
            except RaggedError:
                return None
        return patterns(steps, shapes, sources, results)

    def _planner(self, data: Mapping[Any, Any], example: Sequence[NDArray]) -> "_Planner":
        fixed = {x: value_of(x, data) for x in self.roots if x not in self.streams}
        example = [x[..., :1] for x in example] or [
            np.zeros((*x.type.shape, 1), widest(x.type.dtype)) for x in self.inputs
        ]
        return _Planner(self, fixed, example)

    def point_by_point(self, fixed: dict[Any, Any], cost: float) -> "BatchFunction":
        roots = [x for x in self.roots if not isinstance(x, Constant)]
        marker = pt.dscalar("batch")  # tells the loop its length where no input does
        if self._looped is None:
            stand_ins = {x: x.type() for x in roots}
            outputs = graph_replace(self.outputs, stand_ins, strict=False)
            inputs = [*self.inputs, *stand_ins.values(), marker]
            self._looped = fallback.whole_graph(inputs, outputs)
        step = Step(self._looped, [*self.inputs, *roots, marker], self.outputs, cost)
        function = BatchFunction(self, [step], self.outputs, fixed, marker, widest_array=1)
        function.ragged = True
        return function


def value_of(root: Any, data: Mapping[Any, Any]) -> Any:
    if isinstance(root, Constant):
        return _widened(root, root.data)
    if root not in data and isinstance(root, SharedVariable):
        return _widened(root, root.get_value())
    return _widened(root, data[root])


def _widened(variable: Any, value: Any) -> Any:
    return np.asarray(value, widest(variable.type.dtype)) if fallback.is_array(variable) else value


def _batch_of_one(variable: Any, value: Any) -> Any:
    return value[..., None] if fallback.is_array(variable) else value


class _Planner:
    """Runs the graph once, at one point, to learn every shape and choose every rule."""

    def __init__(self, program: Program, fixed: dict[Any, Any], example: Sequence[NDArray]) -> None:
        self.program, self.given, self.fixed = program, fixed, dict(fixed)
        self.marker = pt.dscalar("batch")
        self.trial: dict[Any, Any] = dict(zip(program.inputs, example, strict=True))
        self.trial[self.marker] = np.zeros(1)
        self.trial.update(dict.fromkeys(program.streams, np.random.default_rng(0)))
        self.same_as: dict[Any, Any] = {}
        self.steps: list[Step] = []
        self.folded: list[Step] = []

    def trace(self) -> tuple[list[Step], list[Any], Shapes]:
        """The steps that are needed, the values that hold the results, and every shape."""
        for node in self.program.nodes:
            self._add(node, [self.same_as.get(x, x) for x in node.inputs])
        results = [self.same_as.get(y, y) for y in self.program.outputs]
        needed, steps = set(results), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                needed.update(step.inputs)
                steps.append(step)
        return steps[::-1], results, {x: self._shape(x) for x in [*self.trial, *self.fixed]}

    def plan(self) -> "BatchFunction":
        steps, results, shapes = self.trace()
        unknowns = sum(math.prod(shapes[x]) for x in self.program.inputs)
        lone_points = unknowns > _MANY_UNKNOWNS
        fused = fuse(steps, results, shapes, lone_points)
        sizes = [math.prod(shapes[y]) for step in fused for y in step.outputs]
        function = BatchFunction(
            self.program, fused, results, self.fixed, self.marker, max(sizes, default=1)
        )
        function.unfused, function.lone_points = [*self.folded, *steps], lone_points
        return function

    def _value(self, x: Any) -> Any:
        return self.trial[x] if x in self.trial else _batch_of_one(x, self.fixed[x])

    def _shape(self, x: Any) -> tuple[int, ...]:
        return self._value(x).shape[:-1] if fallback.is_array(x) else ()

    def _add(self, node: Any, inputs: list[Any]) -> None:
        site = Site(
            node,
            [self.fixed.get(x) for x in inputs],
            [x in self.trial for x in inputs],
            [self._shape(x) for x in inputs],
        )
        if isinstance(node.op, Shape | Shape_i) and site.varies[0]:
            shape = np.array(site.shapes[0], dtype=np.int64)
            self.fixed[node.outputs[0]] = np.asarray(shape[getattr(node.op, "i", slice(None))])
        elif not any(site.varies):
            self.fixed.update(zip(node.outputs, self._folded(site, inputs), strict=True))
        elif (chosen := self._decided_branch(site, inputs)) is not None:
            self.same_as[node.outputs[0]] = chosen
        else:
            step = self._step(site, inputs)
            values = step.function(*map(self._value, step.inputs))
            values = values if isinstance(values, list) else [values]
            self.trial.update(zip(node.outputs, values, strict=True))
            step.cost = self._cost(site, step)
            self.steps.append(step)

    def _step(self, site: Site, inputs: list[Any]) -> Step:
        node = site.node
        if rule := rule_for(node.op, site):
            return Step(typed(rule, node), inputs, node.outputs, site=site)
        if isinstance(node.op, Scan) and (site.varies[0] or node.op.info.as_while):
            raise RaggedError
        inputs = [*inputs, self.marker]
        if BatchedScan.applies(site):
            return Step(BatchedScan(site, Program), inputs, node.outputs)
        return Step(fallback.without_rule(site, [*map(self._value, inputs)]), inputs, node.outputs)

    def _folded(self, site: Site, inputs: list[Any]) -> list[Any]:
        node = site.node
        if isinstance(node.op, AllocEmpty):
            return [np.zeros([int(length) for length in site.fixed], widest(node.op.dtype))]
        if isinstance(node.op, Elemwise | CAReduce | DimShuffle) and rule_for(node.op, site):
            self.folded.append(step := self._step(site, inputs))
            return [step.function(*map(self._value, inputs))[..., 0]]
        if BatchedScan.applies(site):
            values = BatchedScan(site, Program)(*map(self._value, [*inputs, self.marker]))
            return [value[..., 0] for value in values]
        return list(map(_widened, node.outputs, fallback.perform(node, site.fixed)))

    def _decided_branch(self, site: Site, inputs: list[Any]) -> Any:
        """The operand that a switch or an assertion returns, where the data alone decide it."""
        op, result = site.node.op, site.node.outputs[0]
        if isinstance(op, CheckAndRaise) and not any(site.varies[1:]):
            if not all(site.fixed[1:]):
                raise op.exc_type(op.msg)
            return inputs[0]
        if scalar_name(op) != "Switch" or site.varies[0]:
            return None
        if site.fixed[0].any() and not site.fixed[0].all():
            return None
        branch = 1 if site.fixed[0].all() else 2
        same_type = widest(inputs[branch].type.dtype) == widest(result.type.dtype)
        whole = site.shapes[branch] == np.broadcast_shapes(*site.shapes)
        return inputs[branch] if same_type and whole and site.varies[branch] else None

    def _cost(self, site: Site, step: Step) -> float:
        """The work for one point, roughly in passes over elements (a third of a nanosecond)."""
        op = site.node.op
        core = op.core_op if isinstance(op, Blockwise) else op
        made = sum(math.prod(self._shape(y)) for y in site.node.outputs)
        read = max(map(math.prod, site.shapes), default=1)
        if fallback.is_python(op):
            return _PYTHON_CALL_COST
        if isinstance(step.function, BatchedScan):
            return step.function.steps * (100 + 2 * step.function.plans[0].cost)
        if step.site is None:
            return 3000 + 100 * max(made, read)
        if isinstance(op, Elemwise):
            operation = operation_of(site.node, site.fixed)
            return made * (operation.cost if operation else 1)
        if isinstance(core, Dot):
            return made * (1 + site.shapes[0][-1] / (1 if all(site.varies) else 10))
        if isinstance(op, algebra.Gram):
            return made * site.shapes[0][-1] / 2
        if type(core).__module__.startswith("pytensor.tensor.linalg"):
            return made * site.shapes[0][-1]
        return read if isinstance(op, CAReduce) else made * getattr(op, "passes", 1 / 4)


class BatchFunction:
    """Takes and returns arrays whose last axis runs over the points."""

    def __init__(
        self,
        program: Program,
        steps: list[Step],
        results: list[Any],
        fixed: dict[Any, Any],
        marker: Any,
        widest_array: int,
    ) -> None:
        self.cost = sum(step.cost for step in steps)
        self.ragged = False  # whether shapes differ between points, which forces a loop
        self.lone_points = False  # whether a batch of one point has kernels of its own
        self.calls_python = program.calls_python
        self.fixed, self.results, self.marker, self.unfused = fixed, results, marker, steps
        self._streams = len(program.streams)
        given = [*program.inputs, marker, *program.streams]
        used = [*given, *(x for step in steps for x in [*step.inputs, *step.outputs]), *results]
        slots = {x: i for i, x in enumerate(dict.fromkeys(used))}
        self._blank = [_batch_of_one(x, fixed[x]) if x in fixed else None for x in slots]
        self._is_fixed = [y in fixed for y in results]
        self._results = [slots[y] for y in results]
        last_use = {x: i for i, step in enumerate(steps) for x in step.inputs if x not in results}
        self._steps = [
            (
                step.function,
                [slots[x] for x in step.inputs],
                [slots[y] for y in step.outputs],
                [slots[x] for x in step.inputs if last_use.get(x) == i],
            )
            for i, step in enumerate(steps)
        ]
        # Chunks depend on shapes alone, so rounding is the same on any number of threads.
        least = 2048 if any(isinstance(step.function, BatchedScan) for step in steps) else 64
        self._chunk = int(np.clip(_CACHE_ELEMENTS // max(widest_array, 1) // 32 * 32, least, 4096))
        self._chunk = min(self._chunk, max(1, 2**21 // max(widest_array, 1)))

    def __call__(
        self, *inputs: NDArray, rng: np.random.Generator | None = None, size: int | None = None
    ) -> list[NDArray]:
        """Evaluate a batch. ``size`` is needed only where there are no inputs to tell it."""
        count = max(x.shape[-1] for x in inputs) if size is None else size

        def chunk(start: int) -> list[NDArray]:
            stop = min(start + self._chunk, count)
            part = [
                x if x.shape[-1] == 1 else np.ascontiguousarray(x[..., start:stop]) for x in inputs
            ]
            return self.unchunked(part, stop - start, rng)

        if count == 0:
            raise ValueError("A batch needs at least one point.")
        starts = range(0, count, self._chunk)
        with np.errstate(all="ignore"):
            if self._streams or self.calls_python or self.cost * count < _WORTH_A_THREAD:
                parts = [chunk(start) for start in starts]
            else:
                parts = in_parallel(chunk, starts)
        joined = [
            column[0] if len(parts) == 1 or fixed else np.concatenate(column, axis=-1)
            for fixed, *column in zip(self._is_fixed, *parts, strict=True)
        ]
        return [_spread(y, count) for y in joined]

    def unchunked(self, inputs: list[NDArray], count: int, rng: Any) -> list[NDArray]:
        """One pass over the steps. A result that the data alone decide has a batch of one."""
        values = self._blank.copy()
        given = [*inputs, np.empty(count), *[rng] * self._streams]
        values[: len(given)] = given
        for function, reads, writes, finished in self._steps:
            result = function(*[values[i] for i in reads])
            if type(result) is list:
                for i, value in zip(writes, result, strict=True):
                    values[i] = value
            else:
                values[writes[0]] = result
            for i in finished:
                values[i] = None
        results: list[Any] = [values[i] for i in self._results]
        return [
            y if fixed else _spread(y, count)
            for y, fixed in zip(results, self._is_fixed, strict=True)
        ]


def _spread(y: NDArray, count: int) -> NDArray:
    return y if y.shape[-1] == count else np.broadcast_to(y, (*y.shape[:-1], count))
