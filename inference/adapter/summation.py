"""Sum discrete variables out of the density, where their elements act independently.

If each element of each term depends on at most one element of z, as with the labels of a mixture,
the sum over all K^n values of z is a product of n sums of K terms.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph

from .distributions.families import family_of

MOST_VALUES = 200


@dataclass(frozen=True)
class Summed:
    """A variable with the values ``low`` to ``high``, and who owns each term that uses it."""

    name: str
    low: int
    high: int
    owners: tuple[tuple[str, tuple[int, ...] | None], ...]  # None: element i owns element i


def finite_support(variable: Any) -> tuple[Any, Any] | None:
    """The least and greatest value of a discrete variable, for the families that have them."""
    node, family = variable.owner, family_of(variable)
    if not family.summable:
        return None
    low, high = (pt.as_tensor(end) for end in family.support(*node.op.dist_params(node)))
    return low.min().astype("int64"), high.max().astype("int64")


def tables(summed: Summed, variable: Any, size: int, terms: dict[str, Any]) -> dict[str, Any]:
    """Each term that uses the variable, as a table over (its values, its elements)."""
    values = np.arange(summed.low, summed.high + 1, dtype=variable.type.dtype)
    column = pt.as_tensor(values.reshape(-1, *(1,) * variable.type.ndim))
    every = pt.broadcast_to(column, (len(values), *variable.type.shape))
    used = vectorize_graph([terms[name] for name, _ in summed.owners], {variable: every})
    result = {}
    for (name, owners), term in zip(summed.owners, used, strict=True):
        if size == 1:
            result[name] = term.sum(axis=tuple(range(1, term.ndim)))[:, None]
            continue
        table = term.reshape((len(values), -1)) if term.ndim != 2 else term
        if owners is not None:
            table = pt.zeros((len(values), size))[:, np.array(owners, dtype=int)].inc(table)
        result[name] = table
    return result
