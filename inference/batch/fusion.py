"""Fuse runs of elementwise operations, and the sums that end them, into Numba kernels.

NumPy passes over memory once for each operation. A kernel passes once in all, with the batch as
its innermost loop, which LLVM vectorises. A kernel costs a few tenths of a second to compile, so
only heavy runs get one. The choice rests on shapes alone, and the source on no shape at all: models
of one family share their kernels, in memory and on disk.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum

from .elementwise import operand_types, operation_of, result_type, widest
from .rules import Site, reduced_axes

_WORTH_COMPILING = 1500  # passes over elements, for each point
_TYPE_NAMES = {"f": "float64", "i": "int64", "b": "bool_"}


@dataclass
class Step:
    """A function from some of a program's values to others."""

    function: Callable[..., Any]
    inputs: list[Any]
    outputs: list[Any]
    cost: float = 0.0
    site: Site | None = None


type Shapes = dict[Any, tuple[int, ...]]


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _loop_shape(step: Step, shapes: Shapes) -> tuple[int, ...] | None:
    """The loops that the step needs, or None if it cannot go in a kernel."""
    if step.site is None or not all(map(_is_real, [*step.inputs, *step.outputs])):
        return None
    op = step.site.node.op
    if isinstance(op, Sum):
        fits = widest(step.outputs[0].type.dtype).kind == "f"
        return _squeezed(shapes[step.inputs[0]]) if fits else None
    if isinstance(op, DimShuffle):
        moved = [axis for axis in op.shuffle if shapes[step.inputs[0]][axis] != 1]
        fits = moved == sorted(moved)
    else:
        operation = isinstance(op, Elemwise) and operation_of(step.site.node, step.site.fixed)
        fits = bool(operation and operation.source)
    return _squeezed(shapes[step.outputs[0]]) if fits else None


def _is_real(variable: Any) -> bool:
    dtype = np.dtype(getattr(variable.type, "dtype", object))
    return dtype.kind in "fiub" and dtype not in (np.float16, np.uint64)


def _is_sum(step: Step) -> bool:
    return step.site is not None and isinstance(step.site.node.op, Sum)


def fuse(steps: list[Step], results: list[Any], shapes: Shapes, lone_points: bool) -> list[Step]:
    """The same computation, with each heavy run of steps replaced by one kernel.

    ``lone_points`` says that batches of one point are common enough for kernels of their own.
    """
    loops = [_loop_shape(step, shapes) for step in steps]
    users = defaultdict(list)
    for i, step in enumerate(steps):
        for value in step.inputs:
            users[value].append(i)
    # Depth counts the kernel boundaries between a step and the results. Steps of one depth and
    # loop shape can share a kernel, since any path that leaves them never comes back.
    depths = [0] * len(steps)
    for i in reversed(range(len(steps))):
        for user in (user for value in steps[i].outputs for user in users[value]):
            joined = loops[i] is not None and loops[i] == loops[user] and not _is_sum(steps[i])
            depths[i] = max(depths[i], depths[user] + (not joined))
    groups = defaultdict(list)
    for i in range(len(steps)):
        groups[depths[i], loops[i]].append(i)
    fused = []
    for (_, loop), members in sorted(groups.items(), key=lambda item: -item[0][0]):
        group = [steps[i] for i in members]
        cost = sum(step.cost for step in group)
        if not loop or 0 in loop or len(group) < 2 or cost < _WORTH_COMPILING:
            fused.extend(group)
            continue
        made = [step.outputs[0] for step in group]
        needed = [x for x in made if x in results or not set(members).issuperset(users[x])]
        fused.append(_kernel_step(group, needed, loop, shapes, cost / 3, lone_points))
    return fused


def _kernel_step(
    group: list[Step],
    outputs: list[Any],
    loop: tuple[int, ...],
    shapes: Shapes,
    cost: float,
    lone_points: bool,
) -> Step:
    batched = _Kernel(group, outputs, loop, shapes, lone=False)
    alone = _Kernel(group, outputs, loop, shapes, lone=True) if lone_points else batched

    def run(*values: NDArray) -> list[NDArray]:
        batch = max(x.shape[-1] for x in values)
        return (alone if batch == 1 else batched)(values, batch)

    stored = sum(math.prod(shapes[y]) for y in batched.stores)
    return Step(run, [x for x, _, _ in batched.operands], list(batched.stores), cost + stored)


class _Kernel:
    """A group of steps as one nest of loops, compiled when it is first called.

    The innermost loop is the one that LLVM vectorises. It runs over the batch, or for a ``lone``
    point along the last axis. A sum along that axis is then left for NumPy to finish.
    """

    def __init__(
        self,
        group: list[Step],
        outputs: list[Any],
        loop: tuple[int, ...],
        shapes: Shapes,
        lone: bool,
    ) -> None:
        self.loop, self.shapes, self.lone = loop, shapes, lone
        self.names: dict[Any, str] = {}
        self.operands: dict[tuple[Any, tuple[int, ...], bool], str] = {}
        self.stores: dict[Any, tuple[tuple[int, ...], bool]] = {}
        self.body: list[str] = []
        for step in group:
            self._add(step, step.outputs[0] in outputs)
        # The longest axis goes outermost, so that what the inner loops reuse stays in the cache.
        longest = 0 if lone else loop.index(max(loop))
        self.nesting = sorted(range(len(loop)), key=lambda axis: axis != longest)
        self.reads = [
            (widest(x.type.dtype), [loop[k] for k in axes], varies)
            for x, axes, varies in self.operands
        ]
        self.writes = [
            (widest(y.type.dtype), [loop[k] for k in axes], np.zeros if summed else np.empty)
            for y, (axes, summed) in self.stores.items()
        ]

    def _element(self, array: str, axes: tuple[int, ...], varies: bool) -> str:
        batch = [] if self.lone else ["b" if varies else "0"]
        return f"{array}[{', '.join([*(f'i{axis}' for axis in axes), *batch]) or '0'}]"

    def _read(self, value: Any, varies: bool, frame: tuple[int, ...]) -> str:
        if value in self.names:
            return self.names[value]
        looped = [axis for axis, length in enumerate(frame) if length != 1]
        axes = tuple(k for k, axis in enumerate(looped) if self.shapes[value][axis] != 1)
        if (key := (value, axes, varies)) not in self.operands:
            array = self.operands[key] = f"x{len(self.operands)}"
            # Read on one side of a choice, an element could keep the loop from being vectorised.
            self.body.append(f"of_{array} = {self._element(array, axes, varies)}")
        return f"of_{self.operands[key]}"

    def _add(self, step: Step, stored: bool) -> None:
        assert step.site is not None
        node, result = step.site.node, step.outputs[0]
        frame = self.shapes[result if isinstance(node.op, Elemwise) else step.inputs[0]]
        pairs = zip(step.inputs, step.site.varies, strict=True)
        terms = [self._read(x, varies, frame) for x, varies in pairs]
        source, axes = terms[0], tuple(range(len(self.loop)))
        if isinstance(node.op, Elemwise):
            operation = operation_of(node, step.site.fixed)
            assert operation is not None and operation.source is not None
            source = operation.source.format(*map(_cast, terms, step.inputs, operand_types(node)))
            # Numba would take True + True for 2, and widen a small integer that should overflow.
            source = _converted(source, result_type(result), widest(result.type.dtype))
        if _is_sum(step):
            looped = [axis for axis, length in enumerate(frame) if length != 1]
            summed = set(reduced_axes(node.op, len(frame))) - set(looped[-1:] if self.lone else [])
            axes = tuple(k for k, axis in enumerate(looped) if axis not in summed)
        else:
            self.names[result] = f"t{len(self.names)}"
            self.body.append(f"{self.names[result]} = {source}")
            source = self.names[result]
        if stored:
            target = self._element(f"y{len(self.stores)}", axes, True)
            self.body.append(f"{target} {'+=' if _is_sum(step) else '='} {source}")
            self.stores[result] = axes, _is_sum(step)

    @cached_property
    def _compiled(self) -> Any:
        arrays = [*self.operands.values(), *(f"y{i}" for i in range(len(self.stores)))]
        counters = [f"i{axis}" for axis in self.nesting] + ([] if self.lone else ["b"])
        lines = [f"def kernel({', '.join(arrays + [f'n{c}' for c in counters])}):"]
        lines += [f"{'    ' * (k + 1)}for {c} in range(n{c}):" for k, c in enumerate(counters)]
        lines += ["    " * (len(counters) + 1) + line for line in self.body]
        types = tuple(
            (dtype.kind, max(1, len(shape) + (not self.lone)))
            for dtype, shape, _ in [*self.reads, *self.writes]
        )
        return _compile("\n".join(lines), types, len(self.reads), len(counters))

    def __call__(self, values: tuple[NDArray, ...], batch: int) -> list[NDArray]:
        lengths = [self.loop[axis] for axis in self.nesting]
        inputs = [
            np.ascontiguousarray(
                np.broadcast_to(x, (*x.shape[:-1], batch))
                if varies and x.shape[-1] != batch
                else x,
                dtype,
            ).reshape((shape or -1) if self.lone else (*shape, -1))
            for x, (dtype, shape, varies) in zip(values, self.reads, strict=True)
        ]
        last = [] if self.lone else [batch]
        made = [new((*shape, *last), dtype) for dtype, shape, new in self.writes]
        self._compiled(*inputs, *made, *lengths, *last)
        results = []
        for y, variable in zip(made, self.stores, strict=True):
            shape = (*self.shapes[variable], batch)
            results.append((y if y.size == math.prod(shape) else y.sum(axis=-1)).reshape(shape))
        return results


def _cast(term: str, value: Any, dtype: np.dtype) -> str:
    same = widest(value.type.dtype) == dtype
    return term if same else _converted(term, dtype)


def _converted(source: str, *dtypes: np.dtype) -> str:
    for dtype in dict.fromkeys(dtypes):
        source = f"np.{'bool_' if dtype.kind == 'b' else dtype.name}({source})"
    return source


@cache
def _compile(source: str, arrays: tuple[tuple[str, int], ...], read: int, loops: int) -> Any:
    # Numba takes a third of a second to import, and light models never need it.
    import numba
    from numba.core.compiler import Compiler
    from pytensor.link.numba.cache import compile_numba_function_src

    from . import vector

    class Unaliased(Compiler):
        """Tell LLVM that the arrays do not overlap, without which it will not vectorise."""

        def define_pipelines(self) -> Any:
            self.state.flags.noalias = True
            return super().define_pipelines()

    types = [
        numba.types.Array(getattr(numba, _TYPE_NAMES[kind]), ndim, "C", readonly=i < read)
        for i, (kind, ndim) in enumerate(arrays)
    ]
    identity = f"{source}{arrays}{Path(vector.__file__).read_text()}"
    function = compile_numba_function_src(
        source,
        "kernel",
        {"np": np, "vector": vector, "__name__": __name__},
        cache_key=hashlib.sha256(identity.encode()).hexdigest(),
    )
    njit: Any = numba.njit
    return njit(
        numba.void(*types, *[numba.intp] * loops),
        nogil=True,
        cache=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
        pipeline_class=Unaliased,
    )(function)
