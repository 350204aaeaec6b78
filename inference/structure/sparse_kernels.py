"""Loops over sparse matrices. Imported late: Numba is slow to load.

A pattern is a pair (starts, indices), as in SciPy's compressed formats. Values that differ from
point to point have one row for each point. Chapter 4 of Davis (2006) has the Cholesky algorithms.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

type Pattern = tuple[NDArray, NDArray]

_compiled = njit(cache=True, nogil=True, error_model="numpy")


@_compiled
def colour(columns: Pattern, rows: int) -> NDArray:
    """A colour for each column, such that no two of one colour share a row."""
    starts, indices = columns
    colours, taken = np.full(len(starts) - 1, -1), np.full(rows, -1)
    current, left = 0, len(colours)
    while left:
        for j in range(len(colours)):
            free, p = colours[j] < 0, starts[j + 1]
            while free and p > starts[j]:
                p -= 1
                free = taken[indices[p]] != current
            if free:
                for p in range(starts[j], starts[j + 1]):
                    taken[indices[p]] = current
                colours[j], left = current, left - 1
        current += 1
    return colours


@_compiled
def factor_rows(matrix: Pattern, below: NDArray, indices: NDArray) -> None:
    """Walk the Cholesky factor's pattern by rows, adding one to ``below`` for each entry's column.

    If ``indices`` is not empty, each entry's row is first stored there, at ``below`` of its column.
    """
    starts, columns = matrix
    size = len(below)
    parent, seen = np.full(size, -1), np.full(size, -1)
    for i in range(size):
        for p in range(starts[i], starts[i + 1]):
            j = columns[p]
            while j < i and seen[j] != i:
                if len(indices):
                    indices[below[j]] = i
                below[j], seen[j] = below[j] + 1, i
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]


@_compiled
def factorise(
    prior: Pattern,
    prior_values: NDArray,
    by_column: Pattern,
    by_row: Pattern,
    row_order: NDArray,
    map_values: NDArray,
    gram: Pattern,
    gram_values: NDArray,
    gram_classes: NDArray,
    weights: NDArray,
    factor: Pattern,
    dense_from: int,
) -> NDArray:
    """The Cholesky factor of Q + T' G T at each point, as the values of ``factor``'s columns.

    Q is ``prior``. T has its values ``by_column``, and ``row_order`` puts them ``by_row``. Each
    entry of G is scaled by the weight of its class. The columns past ``dense_from`` are full, and
    are left with their Schur complement for LAPACK to finish.
    """
    starts, rows = factor
    size, inner = len(starts) - 1, len(gram[0]) - 1
    result = np.empty((len(weights), len(rows)))
    column, product = np.zeros(size), np.zeros(inner)
    touched, marked = np.empty(inner, np.int64), np.zeros(inner, np.bool_)
    # Each finished column waits in the list of the next column that it has an entry for.
    first, following, cursor = np.empty((3, size), np.int64)
    for b in range(len(weights)):
        values, linear, weight = result[b], map_values[b], weights[b]
        first[:] = -1
        for j in range(size):
            count = 0
            for p in range(by_column[0][j], by_column[0][j + 1]):
                k, entry = by_column[1][p], linear[p]
                for q in range(gram[0][k], gram[0][k + 1]):
                    i = gram[1][q]
                    product[i] += entry * gram_values[q] * weight[gram_classes[q]]
                    if not marked[i]:
                        marked[i], touched[count], count = True, i, count + 1
            for i in touched[:count]:
                q = by_row[0][i + 1] - 1
                while q >= by_row[0][i] and by_row[1][q] >= j:
                    column[by_row[1][q]] += linear[row_order[q]] * product[i]
                    q -= 1
                product[i], marked[i] = 0.0, False
            for p in range(prior[0][j], prior[0][j + 1]):
                column[prior[1][p]] += prior_values[b, p]
            k = first[j]
            while k >= 0:
                after, entry = following[k], values[cursor[k]]
                for p in range(cursor[k], starts[k + 1]):
                    column[rows[p]] -= entry * values[p]
                cursor[k] += 1
                if cursor[k] < starts[k + 1]:
                    following[k], first[rows[cursor[k]]] = first[rows[cursor[k]]], k
                k = after
            scale = 1 / np.sqrt(column[j]) if j < dense_from else 1.0
            for p in range(starts[j], starts[j + 1]):
                values[p], column[rows[p]] = column[rows[p]] * scale, 0.0
            cursor[j] = starts[j] + 1
            if j < dense_from and cursor[j] < starts[j + 1]:
                following[j], first[rows[cursor[j]]] = first[rows[cursor[j]]], j
    return result


@_compiled
def substitute(factor: Pattern, values: NDArray, right: NDArray, transposed: bool) -> NDArray:
    """Solve L x = right, or L' x = right. One factor may serve several rows of ``right``."""
    starts, rows = factor
    size, result = len(starts) - 1, right.copy()
    for b in range(len(result)):
        x, lower = result[b], values[b * len(values) // len(result)]
        for step in range(size):
            j = size - 1 - step if transposed else step
            entry = x[j]
            if transposed:
                for p in range(starts[j] + 1, starts[j + 1]):
                    entry -= lower[p] * x[rows[p]]
            x[j] = entry = entry / lower[starts[j]]
            if not transposed:
                for p in range(starts[j] + 1, starts[j + 1]):
                    x[rows[p]] -= lower[p] * entry
    return result
