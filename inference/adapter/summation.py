"""Sum discrete variables out of the density, where their elements act independently.

If each element of each term depends on at most one element of z, as with the labels of a mixture,
the sum over all K^n values of z is a product of n sums of K terms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import vectorize_graph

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
    op = variable.owner.op
    family = type(op).__name__
    if family == "BernoulliRV":
        return pt.as_tensor(0), pt.as_tensor(1)
    if family == "CategoricalRV":
        return pt.as_tensor(0), op.dist_params(variable.owner)[0].shape[-1] - 1
    if family in ("BinomialRV", "BetaBinomialRV"):
        return pt.as_tensor(0), op.dist_params(variable.owner)[0].max()
    if family == "DiscreteUniformRV":
        lower, upper = op.dist_params(variable.owner)
        return lower.min(), upper.max()
    return None


def find_owners(
    terms_at: Callable[[NDArray], Sequence[NDArray]], first: NDArray, second: NDArray
) -> list[NDArray] | None:
    """For each element of each term, the one element of a variable that it depends on.

    ``first`` and ``second`` are two batches of the variable, (elements, points), that differ
    everywhere. Changing the elements whose index has bit b set, and then the others, spells out the
    owner's index in binary. An element that responds to both has two owners: the result is None.
    """
    base = [term.reshape(-1, term.shape[-1]) for term in terms_at(first)]
    owners = [np.zeros(len(term), dtype=int) for term in base]

    def responds(changed: NDArray) -> list[NDArray]:
        probed = terms_at(np.where(changed[:, None], second, first))
        return [
            ((new.reshape(old.shape) != old) & ~np.isnan(old)).any(axis=1)
            for new, old in zip(probed, base, strict=True)
        ]

    for bit in range((len(first) - 1).bit_length()):
        is_set = (np.arange(len(first)) >> bit) % 2 == 1
        for owner, ones, zeros in zip(owners, responds(is_set), responds(~is_set), strict=True):
            if (ones & zeros).any():
                return None
            owner += ones << bit
    return owners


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
