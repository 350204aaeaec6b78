"""Batch rules for matrix products, Cholesky factors and triangular solves."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Apply
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot

from ...declare.batch_op import BatchOp
from .elementwise import widest
from .rules import Rule, Site, rule_for, stacked_rule_for, to_common_batch

_SMALL_MATRIX = 24  # above this order, LAPACK on one matrix at a time is faster


@rule_for.register(Dot)
@stacked_rule_for.register(Dot)
def _product(op: Dot, site: Site) -> Rule:
    dtype = widest(site.node.outputs[0].type.dtype)
    if site.node.inputs[0].type.ndim == 2 and site.node.inputs[1].type.ndim == 2:
        (rows, inner), (_, columns) = site.shapes
        if not site.varies[0]:
            left = site.fixed[0].astype(dtype)

            def times(_: NDArray, y: NDArray) -> NDArray:
                batch = y.shape[-1]
                return (left @ y.reshape(inner, columns * batch)).reshape(rows, columns, batch)

            return times
        if not site.varies[1]:
            right = np.ascontiguousarray(site.fixed[1].T, dtype=dtype)
            return lambda x, _: right @ x
        if min(rows, inner, columns) > 8:
            return lambda x, y: np.moveaxis(_batch_first(x) @ _batch_first(y), 0, -1)
    return lambda x, y: np.einsum("...ijb,...jkb->...ikb", *to_common_batch(x, y))


def _batch_first(x: NDArray) -> NDArray:
    return np.ascontiguousarray(np.moveaxis(x, -1, 0))


class Gram(BatchOp):
    """A matrix times its transpose."""

    __props__ = ()
    passes = 0  # its cost is that of a product

    def make_node(self, *inputs: Any) -> Apply:
        size = inputs[0].type.shape[0]
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=(size, size))])

    def on_batch(self, fixed: list[Any]) -> Callable[..., Any]:
        from .matrix_kernels import gram

        return lambda rows: gram(np.require(rows, float, ("C", "W")))

    def infer_shape(self, node: Any, shapes: Any) -> list[Any]:
        return [(shapes[0][0],) * 2]


def cholesky(x: NDArray) -> NDArray:
    """The lower factor of each matrix. NaN where there is none."""
    from .matrix_kernels import factorise

    lower = np.ascontiguousarray(
        np.where(np.tri(x.shape[-2], dtype=bool)[..., None], x, 0.0), float
    )
    for index in np.ndindex(x.shape[:-3]):
        factorise(lower[index])
    return _nan_where(~(lower[..., -1:, -1:, :] > 0), lower)


def _nan_where(failed: NDArray, x: NDArray) -> NDArray:
    """PyTensor makes the whole of a result NaN if any step of it fails."""
    return np.where(failed, np.nan, x) if failed.any() else x


def _is_complex(site: Site) -> bool:
    return site.node.outputs[0].type.dtype.startswith("complex")


@rule_for.register(Cholesky)
@stacked_rule_for.register(Cholesky)
def _cholesky(op: Cholesky, site: Site) -> Rule:
    if site.shapes[0][-1] > _SMALL_MATRIX or _is_complex(site):
        return None
    return cholesky if op.lower else lambda x: cholesky(x.swapaxes(-2, -3)).swapaxes(-2, -3)


@rule_for.register(SolveTriangular)
@stacked_rule_for.register(SolveTriangular)
def _substitute(op: SolveTriangular, site: Site) -> Rule:
    order = site.shapes[0][-1]

    def solve(a: NDArray, b: NDArray) -> NDArray:
        b = b[..., None, :] if op.b_ndim == 1 else b
        leading = np.broadcast_shapes(a.shape[:-3], b.shape[:-3])
        x = np.empty((*leading, *b.shape[-3:-1], max(a.shape[-1], b.shape[-1])))
        a = to_common_batch(a, x)[0]
        for i in range(order) if op.lower else reversed(range(order)):
            known = slice(0, i) if op.lower else slice(i + 1, order)
            done = np.einsum("...kb,...kjb->...jb", a[..., i, known, :], x[..., known, :, :])
            pivot = 1.0 if op.unit_diagonal else a[..., i, i, None, :]
            x[..., i, :, :] = (b[..., i, :, :] - done) / pivot
        if not op.unit_diagonal:
            singular = (a.diagonal(0, -3, -2) == 0).any(axis=-1)
            x = _nan_where(singular[..., None, None, :], x)
        return x[..., 0, :] if op.b_ndim == 1 else x

    few_columns = op.b_ndim == 1 or site.shapes[1][-1] <= 4
    return solve if (order <= _SMALL_MATRIX or few_columns) and not _is_complex(site) else None
