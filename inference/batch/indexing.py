"""Batch rules for reading and writing by index."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.tensor import subtensor
from pytensor.tensor.basic import ExtractDiag
from pytensor.tensor.shape import Reshape
from scipy import sparse

from .elementwise import widest
from .rules import RaggedError, Rule, Site, rule_for, stacked_rule_for, to_common_batch


def positions_of(op: Any, site: Site, start: int) -> NDArray:
    """Where in the flattened array each indexed element lies."""
    index = subtensor.unflatten_index_variables(site.fixed[start:], op.idx_list)
    return np.asarray(np.arange(int(np.prod(site.shapes[0]))).reshape(site.shapes[0])[index])


def _basic_index(op: Any, site: Site, start: int) -> tuple[Any, ...]:
    return subtensor.unflatten_index_variables([int(i) for i in site.fixed[start:]], op.idx_list)


def _refuse_ragged_index(op: Any, site: Site, start: int) -> None:
    for position, varies in enumerate(site.varies[start:]):
        is_mask = site.node.inputs[start + position].type.dtype == "bool"
        if varies and (is_mask or position not in op.idx_list):
            raise RaggedError


@rule_for.register(subtensor.Subtensor)
@rule_for.register(subtensor.AdvancedSubtensor)
def _take(op: Any, site: Site) -> Rule:
    if any(site.varies[1:]):
        _refuse_ragged_index(op, site, 1)
        return _take_varying(op, site, 1)
    if isinstance(op, subtensor.Subtensor):
        index = _basic_index(op, site, 1)
        return lambda x, *_: x[index]
    positions = positions_of(op, site, 1)
    return lambda x, *_: x.reshape(-1, x.shape[-1]).take(positions, axis=0)


def _take_varying(op: Any, site: Site, start: int) -> Rule:
    """Index by a discrete variable. An index out of range gives NaN, which the audit reports."""
    if any(value.type.dtype == "bool" for value in site.node.inputs[start:]):
        return None
    fixed = subtensor.unflatten_index_variables(site.fixed[start:], op.idx_list)
    slices = tuple(entry if isinstance(entry, slice) else slice(None) for entry in fixed)
    indexed = [axis for axis, entry in enumerate(op.idx_list) if isinstance(entry, int)]
    lengths = [site.shapes[0][axis] for axis in indexed]
    first = indexed[0] if np.ptp(indexed) < len(indexed) else 0  # as NumPy places the new axes

    def take(x: NDArray, *given: NDArray) -> NDArray:
        indices = [np.asarray(given[op.idx_list[axis]], np.int64) for axis in indexed]
        if x.ndim == 2 and indices[0].min(initial=0) >= 0 and indices[0].max(initial=0) < len(x):
            return x.ravel().take(indices[0] * x.shape[1] + np.arange(x.shape[1]))
        pairs = list(zip(np.broadcast_arrays(*indices), lengths, strict=True))
        inside = np.all([(-length <= i) & (i < length) for i, length in pairs], axis=0)
        moved = np.moveaxis(x[slices], [*indexed, -1], range(len(indexed) + 1))
        taken = moved[(*(i % length for i, length in pairs), np.arange(x.shape[-1]))]
        rank = inside.ndim
        if x.dtype.kind == "f" and not inside.all():
            taken = np.where(
                inside.reshape(inside.shape + (1,) * (taken.ndim - rank)), taken, np.nan
            )
        return np.moveaxis(taken, range(rank), [*range(first, first + rank - 1), -1])

    return take


@rule_for.register(subtensor.IncSubtensor)
@rule_for.register(subtensor.AdvancedIncSubtensor)
def _put(op: Any, site: Site) -> Rule:
    if any(site.varies[2:]):
        _refuse_ragged_index(op, site, 2)
        return _put_varying(op, site)
    dtype = widest(site.node.outputs[0].type.dtype)
    if isinstance(op, subtensor.IncSubtensor):
        index = _basic_index(op, site, 2)

        def put(x: NDArray, y: NDArray, *_: NDArray) -> NDArray:
            result = np.array(to_common_batch(x, y)[0], dtype=dtype, order="C")
            result[index] = y if op.set_instead_of_inc else result[index] + y
            return result

        return put
    positions, size = positions_of(op, site, 2), int(np.prod(site.shapes[0]))
    flat, count = positions.ravel(), positions.size
    adder = sparse.csr_array((np.ones(count, dtype), (flat, np.arange(count))), (size, count))

    def scatter(x: NDArray, y: NDArray, *_: NDArray) -> NDArray:
        x, y = to_common_batch(x, y)
        batch = x.shape[-1]
        rows = np.broadcast_to(y, (*positions.shape, batch)).reshape(count, batch)
        if not (op.set_instead_of_inc or op.ignore_duplicates):
            return x + (adder @ rows).reshape(x.shape)
        result = np.array(x, dtype=dtype, order="C").reshape(size, batch)
        result[flat] = rows if op.set_instead_of_inc else result[flat] + rows
        return result.reshape(x.shape)

    return scatter


def _put_varying(op: Any, site: Site) -> Rule:
    take, size = _take_varying(op, site, 2), int(np.prod(site.shapes[0]))
    if take is None:
        return None
    numbered = np.arange(size).reshape(*site.shapes[0], 1)

    def put(x: NDArray, y: NDArray, *indices: NDArray) -> NDArray:
        x, y, positions = to_common_batch(x, y, take(numbered, *indices))
        result = np.array(x, order="C")
        flat = positions * x.shape[-1] + np.arange(x.shape[-1])
        if op.set_instead_of_inc:
            result.reshape(-1)[flat] = y
        elif getattr(op, "ignore_duplicates", False):
            result.reshape(-1)[flat] = result.reshape(-1)[flat] + y
        else:
            # NumPy misreads a vector that it has to broadcast here.
            np.add.at(result.reshape(-1), flat, np.broadcast_to(y, flat.shape))
        return result

    return put


@stacked_rule_for.register(subtensor.Subtensor)
@stacked_rule_for.register(subtensor.AdvancedSubtensor)
@stacked_rule_for.register(Reshape)
@stacked_rule_for.register(ExtractDiag)
def _gather(op: Any, site: Site) -> Rule:
    """These only move elements, so running them on element numbers says where each comes from."""
    if any(site.varies[1:]) or 0 in site.shapes[0]:
        return None
    node, shape, result = site.node, site.shapes[0], [[np.zeros(())]]
    arrays = [np.arange(int(np.prod(shape))).reshape(shape), *site.fixed[1:]]
    leading = np.broadcast_shapes(*(x.shape[: node.op.batch_ndim(node)] for x in arrays))
    arrays = [np.broadcast_to(x, leading + x.shape[len(leading) :]) for x in arrays]
    core, pieces = node.op._create_dummy_core_node(node.inputs), []
    for index in np.ndindex(leading):
        op.perform(core, [x[index] for x in arrays], result)
        pieces.append(result[0][0])
    positions = np.reshape(pieces, leading + np.shape(pieces[0]))
    return lambda x, *_: x.reshape(-1, x.shape[-1]).take(positions, axis=0)
