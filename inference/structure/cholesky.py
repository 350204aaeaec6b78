"""Cholesky factors of many matrices that share one sparse pattern.

A minimum-degree order finds blocks for one grouping and a band for a chain. For crossed factors it
removes the larger one first, and what is left is dense and goes to LAPACK.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import get_lapack_funcs
from scipy.sparse.linalg import spilu

_DENSE_SPEED = 20  # how many times as fast LAPACK multiplies as a loop with indices
_LAPACK_CALL = 2e4  # its overhead, in such multiplications
_MOST_ENTRIES = 60_000_000


def pattern_of(matrix: Any) -> tuple[NDArray, NDArray]:
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)


def elimination_order(links: Any) -> NDArray:
    """SciPy has minimum degree only inside a factorisation, so ask for one that keeps nothing."""
    size = links.shape[0]
    dominant = sparse.csc_array(links.astype(float) + 2.0 * size * sparse.eye_array(size))
    options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
    return np.argsort(spilu(dominant, drop_tol=0.9, fill_factor=1, **options).perm_c)


@dataclass(frozen=True)
class FactorPattern:
    """The factor's columns, each with its diagonal first."""

    columns: tuple[NDArray, NDArray]
    dense_from: int
    multiplications: float

    @classmethod
    def of(cls, links: Any) -> "FactorPattern | None":
        """For a symmetric pattern in its final order. None if the factor would be too large."""
        from .sparse_kernels import factor_rows

        size, matrix = links.shape[0], pattern_of(sparse.csr_array(links))
        counts, left = np.ones(size, np.int64), np.arange(size, -1, -1.0)
        factor_rows(matrix, counts, np.zeros(0, np.int64))
        work = np.r_[0, np.cumsum(counts**2 / 2)] + left**3 / 6 / _DENSE_SPEED + 2 * left**2
        work[:-1] += _LAPACK_CALL
        dense_from = int(work.argmin())
        counts[dense_from:] = left[dense_from:-1]
        if counts.sum() > _MOST_ENTRIES:
            return None
        starts = np.r_[0, np.cumsum(counts)]
        rows = np.empty(starts[-1], np.int64)
        rows[starts[:-1]] = np.arange(size)
        factor_rows(matrix, starts[:-1] + 1, rows)
        rows[starts[dense_from] :] = dense_from + np.triu_indices(size - dense_from)[1]
        return cls((starts, rows), dense_from, float(work.min()))

    def finished(self, values: NDArray) -> "Factors":
        """Factorise the dense corner of each row of ``values``, in place."""
        starts = self.columns[0]
        order = len(starts) - 1 - self.dense_from
        routines: Any = get_lapack_funcs(("tpttr", "potrf", "trttp"), (values,))
        unpack, cholesky, pack = routines
        for packed in values[:, starts[self.dense_from] :] if order else ():
            full = unpack(order, packed, uplo="L")[0]
            lower, failed = cholesky(full, lower=True, overwrite_a=True, clean=False)
            packed[:] = np.nan if failed else pack(lower, uplo="L")[0]
        return Factors(self.columns, values)


@dataclass(frozen=True)
class Factors:
    """L with L L' = a precision matrix, for each point. NaN where there is none."""

    columns: tuple[NDArray, NDArray]
    values: NDArray

    @property
    def log_determinant(self) -> NDArray:
        return np.log(self.values[:, self.columns[0][:-1]]).sum(axis=1)

    def colour(self, white: NDArray) -> NDArray:
        """Standard normal rows as draws with this precision."""
        return self._solve(white, True)

    def whiten_gradient(self, gradient: NDArray) -> NDArray:
        return self._solve(gradient, False)

    def _solve(self, right: NDArray, transposed: bool) -> NDArray:
        from .sparse_kernels import substitute

        return substitute(self.columns, self.values, np.array(right, order="C"), transposed)
