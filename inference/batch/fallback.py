"""Batches of the operations that have no rule: random draws, scans, a user's own Python."""

import threading
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.compile.ops import FromFunctionOp
from pytensor.conditional.op import IfElse
from pytensor.graph import Constant, Variable, vectorize_graph
from pytensor.graph.op import HasInnerGraph
from pytensor.scalar import ScalarType
from pytensor.tensor.random.basic import CategoricalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import AdvancedIncSubtensor, unflatten_index_variables
from pytensor.tensor.type import DenseTensorType

from ...declare.batch_op import BatchOp
from .elementwise import widest
from .rules import Site, to_common_batch

# A user's function and PyTensor's compiled functions keep state between calls.
one_at_a_time = threading.RLock()
_compiled: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
_loops: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def is_array(variable: Variable) -> bool:
    return isinstance(variable.type, DenseTensorType | ScalarType)


def is_python(op: Any) -> bool:
    """Whether ``op`` runs a user's own Python, which cannot be compiled."""
    if isinstance(op, HasInnerGraph):
        return any(is_python(node.op) for node in op.fgraph.apply_nodes)
    op = getattr(op, "core_op", getattr(op, "scalar_op", op))
    ours = type(op).__module__.partition(".")[0] in ("pytensor", "pymc")
    return isinstance(op, FromFunctionOp) or not (ours or isinstance(op, BatchOp))


def declared(variable: Any, value: Any) -> Any:
    if isinstance(variable.type, ScalarType):
        return np.dtype(variable.type.dtype).type(value)
    return np.asarray(value, variable.type.dtype) if is_array(variable) else value


def perform(node: Any, values: Sequence[Any]) -> list[Any]:
    """The node's outputs at one point."""
    inputs = [declared(*pair) for pair in zip(node.inputs, values, strict=True)]
    if isinstance(node.op, IfElse):
        return inputs[1 : 1 + node.op.n_outs] if inputs[0] else inputs[1 + node.op.n_outs :]
    if isinstance(node.op, HasInnerGraph):
        with one_at_a_time:
            return _function_of(node)(*inputs)
    if isinstance(node.op, AdvancedIncSubtensor):  # np.add.at misreads a vector that it broadcasts
        index = unflatten_index_variables(inputs[2:], node.op.idx_list)
        inputs[1] = np.broadcast_to(inputs[1], inputs[0][index].shape)
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, inputs, storage)
    return [cell[0] for cell in storage]


def _function_of(node: Any) -> Any:
    if node not in _compiled:
        inputs = [value.type() for value in node.inputs]
        outputs = node.op.make_node(*inputs).outputs
        _compiled[node] = pytensor.function(inputs, outputs, on_unused_input="ignore")
    return _compiled[node]


def point_by_point(
    evaluate: Callable[[list[Any]], Sequence[Any]],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
) -> Callable[..., list[Any]]:
    """Loop over the batch. A random generator is handed on from each point to the next."""
    arrays = [is_array(variable) for variable in inputs]
    streams = [i for i, value in enumerate(inputs) if isinstance(value.type, RandomType)]

    def looped(*values: Any) -> list[Any]:
        size = max(x.shape[-1] for x, array in zip(values, arrays, strict=True) if array)
        rows = []
        with one_at_a_time:
            for b in range(size):
                point = [
                    x[..., min(b, x.shape[-1] - 1)].copy() if array else x
                    for x, array in zip(values, arrays, strict=True)
                ]
                for i in streams:
                    point[i] = values[i].spawn(1)[0]
                rows.append(evaluate(point))
        return [
            _stacked(column, widest(cast(Any, variable).type.dtype))
            if is_array(variable)
            else values[streams[0]]
            for variable, column in zip(outputs, zip(*rows, strict=True), strict=True)
        ]

    return looped


def _stacked(values: Sequence[Any], dtype: np.dtype) -> NDArray:
    shape = max(map(np.shape, values), key=len)
    filled = [np.full(shape, x) if x is np.nan else x for x in values]
    return np.stack(filled, axis=-1).astype(dtype)


def whole_graph(inputs: list[Any], outputs: list[Any]) -> Callable[..., list[Any]]:
    """The last resort: the graph as PyMC would compile it, called for one point after another."""
    function = pytensor.function(inputs, outputs, on_unused_input="ignore")
    real = all(getattr(y.type, "dtype", "").startswith("float") for y in outputs)

    def evaluate(point: list[Any]) -> Sequence[Any]:
        try:
            return function(*map(declared, inputs, point))
        except (IndexError, AssertionError):
            # A sampler proposes points outside the prior, at which the rules too give NaN.
            if not real:
                raise
            return [np.nan] * len(outputs)

    return point_by_point(evaluate, inputs, outputs)


def without_rule(site: Site, example: list[Any]) -> Callable[..., list[Any]]:
    """A function of the node's inputs and, last, an array as long as the batch."""
    node = site.node
    if isinstance(node.op, RandomVariable):
        return _draws(site)
    in_python = point_by_point(
        lambda point: perform(node, point[:-1]), [*node.inputs, pt.dscalar()], node.outputs
    )
    # PyTensor can loop over tensors only.
    looped = [*compress(node.inputs, site.varies), *node.outputs]
    if is_python(node.op) or not all(isinstance(x.type, DenseTensorType) for x in looped):
        return in_python
    return _compiled_loop(site, example) or in_python


def _draws(site: Site) -> Callable[..., list[Any]]:
    op, size = site.node.op, site.required(1)[0] if not any(site.varies[2:]) else site.fixed[1]
    cores = list(op.ndims_params)

    def draw(rng: np.random.Generator, _: Any, *rest: NDArray) -> list[Any]:
        *parameters, marker = rest
        leading = [x.shape[: x.ndim - 1 - core] for x, core in zip(parameters, cores, strict=True)]
        shape = np.broadcast_shapes(*leading) if size is None else tuple(size)
        aligned = [
            np.moveaxis(x, -1, 0).reshape(
                x.shape[-1], *(1,) * (len(shape) - len(lead)), *x.shape[:-1]
            )
            for x, lead in zip(parameters, leading, strict=True)
        ]
        sampler: Any = _categorical if isinstance(op, CategoricalRV) else op.rng_fn
        draws = sampler(rng, *aligned, (marker.shape[-1], *shape))
        return [rng, np.moveaxis(np.asarray(draws, widest(op.dtype)), 0, -1)]

    return draw


def _categorical(rng: np.random.Generator, p: NDArray, size: tuple[int, ...]) -> NDArray:
    """PyTensor's own loops in Python."""
    return (rng.random(size)[..., None] > p.cumsum(axis=-1)[..., :-1]).sum(axis=-1)


def _compiled_loop(site: Site, example: list[Any]) -> Callable[..., list[Any]] | None:
    """PyTensor's own Numba loop over the batch, for this one node, if Numba can compile it."""
    from numba.core.errors import NumbaError

    node = site.node
    kept = [i for i, value in enumerate(node.inputs) if not isinstance(value, Constant)]
    if node not in _loops:
        cores = [x if isinstance(x, Constant) else x.type() for x in node.inputs]
        batched = {
            core: pt.tensor(dtype=core.type.dtype, shape=(None, *core.type.shape))
            for core, varies in zip(cores, site.varies, strict=True)
            if varies
        }
        outputs = vectorize_graph(node.op.make_node(*cores).outputs, batched)
        inputs = [batched.get(cores[i], cores[i]) for i in kept]
        _loops[node] = pytensor.function(inputs, outputs, mode="NUMBA", on_unused_input="ignore")
    if (function := _loops[node]) is None:
        return None

    def run(*values: Any) -> list[Any]:
        inputs = [
            np.ascontiguousarray(
                np.moveaxis(to_common_batch(values[i], values[-1])[0], -1, 0),
                dtype=node.inputs[i].type.dtype,
            )
            if site.varies[i]
            else declared(node.inputs[i], site.fixed[i])
            for i in kept
        ]
        with one_at_a_time:
            results = function(*inputs)
        return [np.moveaxis(x, 0, -1).astype(widest(x.dtype), order="C") for x in results]

    try:
        run(*example)  # Numba compiles at the first call
    except NumbaError:
        _loops[node] = None
        return None
    return run
