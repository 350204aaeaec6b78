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
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum

from .elementwise import operand_types, operation_of, widest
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
        operation = isinstance(op, Elemwise) and operation_of(op.scalar_op, step.site.fixed)
        fits = bool(operation and operation.source)
    return _squeezed(shapes[step.outputs[0]]) if fits else None


def _is_real(variable: Any) -> bool:
    return np.dtype(getattr(variable.type, "dtype", object)).kind in "fiub"


def _is_sum(step: Step) -> bool:
    return step.site is not None and isinstance(step.site.node.op, Sum)


def fuse(steps: list[Step], results: list[Any], shapes: Shapes) -> list[Step]:
    """The same computation, with each heavy run of steps replaced by one kernel."""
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
        if not loop or len(group) < 2 or cost < _WORTH_COMPILING:
            fused.extend(group)
            continue
        made = [step.outputs[0] for step in group]
        needed = [x for x in made if x in results or not set(members).issuperset(users[x])]
        fused.append(_kernel_step(group, needed, loop, shapes, cost / 3))
    return fused


def _kernel_step(
    group: list[Step], outputs: list[Any], loop: tuple[int, ...], shapes: Shapes, cost: float
) -> Step:
    names: dict[Any, str] = {}
    operands: dict[tuple[Any, tuple[int, ...], bool], str] = {}
    stores: dict[Any, tuple[tuple[int, ...], bool]] = {}
    body = []

    def element(array: str, axes: tuple[int, ...], varies: bool) -> str:
        return f"{array}[{''.join(f'i{axis}, ' for axis in axes)}{'b' if varies else '0'}]"

    def read(value: Any, varies: bool, frame: tuple[int, ...]) -> str:
        if value in names:
            return names[value]
        looped = [axis for axis, length in enumerate(frame) if length != 1]
        axes = tuple(k for k, axis in enumerate(looped) if shapes[value][axis] != 1)
        return element(
            operands.setdefault((value, axes, varies), f"x{len(operands)}"), axes, varies
        )

    for step in group:
        assert step.site is not None
        node, result = step.site.node, step.outputs[0]
        frame = shapes[result if isinstance(node.op, Elemwise) else step.inputs[0]]
        terms = [read(x, v, frame) for x, v in zip(step.inputs, step.site.varies, strict=True)]
        source, axes = terms[0], tuple(range(len(loop)))
        if isinstance(node.op, Elemwise):
            operation = operation_of(node.op.scalar_op, step.site.fixed)
            assert operation is not None and operation.source is not None
            source = operation.source.format(*map(_cast, terms, step.inputs, operand_types(node)))
        if _is_sum(step):
            looped = [axis for axis, length in enumerate(frame) if length != 1]
            summed = reduced_axes(node.op, len(frame))
            axes = tuple(k for k, axis in enumerate(looped) if axis not in summed)
        else:
            names[result] = f"t{len(names)}"
            body.append(f"{names[result]} = {source}")
            source = names[result]
        if result in outputs:
            target = element(f"y{len(stores)}", axes, True)
            body.append(f"{target} {'+=' if _is_sum(step) else '='} {source}")
            stores[result] = axes, _is_sum(step)

    arrays = [*operands.values(), *(f"y{i}" for i in range(len(stores)))]
    # The longest axis goes outermost, so that what the inner loops reuse stays in the cache.
    nesting = sorted(range(len(loop)), key=lambda axis: axis != loop.index(max(loop)))
    counters = [*(f"i{axis}" for axis in nesting), "b"]
    lines = [f"def kernel({', '.join(arrays + [f'n{c}' for c in counters])}):"]
    lines += [f"{'    ' * (k + 1)}for {c} in range(n{c}):" for k, c in enumerate(counters)]
    lines += ["    " * (len(counters) + 1) + line for line in body]
    reads = [(widest(x.type.dtype), [loop[k] for k in axes]) for x, axes, _ in operands]
    writes = [
        (widest(y.type.dtype), [loop[k] for k in axes], np.zeros if summed else np.empty)
        for y, (axes, summed) in stores.items()
    ]
    types = tuple((dtype.kind, len(shape) + 1) for dtype, shape, *_ in [*reads, *writes])
    kernel = _compile("\n".join(lines), types, len(reads), len(counters))
    lengths = [loop[axis] for axis in nesting]
    varying = [varies for _, _, varies in operands]
    result_shapes = [shapes[y] for y in stores]

    def run(*values: NDArray) -> list[NDArray]:
        batch = max(x.shape[-1] for x in values)
        inputs = [
            np.ascontiguousarray(
                np.broadcast_to(x, (*x.shape[:-1], batch))
                if varies and x.shape[-1] != batch
                else x,
                dtype,
            ).reshape(*shape, -1)
            for x, varies, (dtype, shape) in zip(values, varying, reads, strict=True)
        ]
        made = [new((*shape, batch), dtype) for dtype, shape, new in writes]
        kernel(*inputs, *made, *lengths, batch)
        return [y.reshape(*shape, batch) for y, shape in zip(made, result_shapes, strict=True)]

    stored = sum(math.prod(shape) for shape in result_shapes)
    return Step(run, [x for x, _, _ in operands], list(stores), cost + stored)


def _cast(term: str, value: Any, dtype: np.dtype) -> str:
    same = widest(value.type.dtype) == dtype
    return term if same else f"np.{_TYPE_NAMES[dtype.kind]}({term})"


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
