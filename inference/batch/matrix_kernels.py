"""Loops over many small matrices, with the batch last. Imported late: Numba is slow to load."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


@_compiled
def gram(rows: NDArray) -> NDArray:
    """Each matrix times its transpose."""
    size, length, count = rows.shape
    result, whole = np.zeros((size, size, count)), length // 4 * 4
    # Four terms at a time, so that the sums are not what the loop waits for.
    for n in range(0, whole, 4):
        for i in range(size):
            a0, a1, a2, a3 = rows[i, n], rows[i, n + 1], rows[i, n + 2], rows[i, n + 3]
            for j in range(i + 1):
                b0, b1, b2, b3 = rows[j, n], rows[j, n + 1], rows[j, n + 2], rows[j, n + 3]
                for b in range(count):
                    result[i, j, b] += a0[b] * b0[b] + a1[b] * b1[b] + a2[b] * b2[b] + a3[b] * b3[b]
    for i in range(size):
        for j in range(i + 1):
            for n in range(whole, length):
                for b in range(count):
                    result[i, j, b] += rows[i, n, b] * rows[j, n, b]
            for b in range(count):
                result[j, i, b] = result[i, j, b]
    return result


@_compiled
def factorise(x: NDArray) -> None:
    """Turn each lower triangle into its Cholesky factor L, and each extra row r into L^-1 r."""
    rows, size, count = x.shape
    for i in range(rows):
        for j in range(min(i + 1, size)):
            entry = x[i, j]
            for k in range(j):
                for b in range(count):
                    entry[b] -= x[i, k, b] * x[j, k, b]
            for b in range(count):
                entry[b] = np.sqrt(entry[b]) if i == j else entry[b] / x[j, j, b]


@_compiled
def reordered_root(matrix: NDArray, right: NDArray, order: NDArray) -> tuple[NDArray, NDArray]:
    """With each point's axes in its ``order``: the Cholesky factor L, and L^-1 ``right``."""
    size, count = right.shape
    both = np.zeros((size + 1, size, count))
    for i in range(size):
        for j in range(i + 1):
            for b in range(count):
                both[i, j, b] = matrix[order[i, b], order[j, b], b]
        for b in range(count):
            both[size, i, b] = right[order[i, b], b]
    factorise(both)
    return both[:size], both[size]
