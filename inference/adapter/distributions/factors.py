"""A family's log density as a sum of simple factors, from which conjugacy can be read.

    log p = sum of weight * log(base)  -  sum of rate  -  sum of residual^2 / 2  +  the rest

"The rest" holds constants and gamma functions. Whether it is free of the variable in hand, and
whether the factors have the form that a conjugate update needs, is settled numerically by the
Gibbs sampler. ``families.py`` gives the factors of each family.
"""

from dataclasses import dataclass, field
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from ...batch.fallback import is_python

# Conjugacy is tested at a few points only. A function made with one of these operations could
# pass there, and have another form elsewhere.
_PIECEWISE = {"LT", "GT", "LE", "GE", "EQ", "NEQ", "Maximum", "Minimum", "Clip", "Mod", "IntDiv"}
_PIECEWISE |= {"Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero"}
_PIECEWISE |= {"Argmax", "SortOp", "ArgSortOp", "SearchsortedOp", "Scan"}


@dataclass(frozen=True)
class Factors:
    logs: list[tuple[Any, Any]] = field(default_factory=list)  # (weight, base)
    rates: list[Any] = field(default_factory=list)
    residuals: list[Any] = field(default_factory=list)
    shaped: bool = False  # the logarithms need no stretching to the value's shape

    def spread(self, value: Any) -> "Factors":
        """With an element for every term of the sum over ``value``."""
        logs = [pt.broadcast_arrays(pt.as_tensor(weight), base) for weight, base in self.logs]
        if not self.shaped:
            logs = [pt.broadcast_arrays(*pair, value)[:2] for pair in logs]
        return Factors(
            [(weight.astype("float64"), base) for weight, base in logs],
            [pt.broadcast_arrays(rate, value)[0] for rate in self.rates],
            self.residuals,
        )


def normal_factors(x: Any, mean: Any, sd: Any) -> Factors:
    return Factors([(-1.0, sd)], residuals=[(x - mean) / sd])


def multivariate_normal_factors(x: Any, mean: Any, covariance: Any) -> Factors:
    root = pt.linalg.cholesky(covariance)
    residual = pt.linalg.solve_triangular(root, x - mean, lower=True, b_ndim=1)
    diagonal = pt.diagonal(root, axis1=-2, axis2=-1)
    return Factors([(-pt.ones_like(residual), diagonal)], residuals=[residual], shaped=True)


def categorical_factors(x: Any, p: Any) -> Factors:
    return Factors([(pt.eq(x[..., None], pt.arange(p.shape[-1])), p)], shaped=True)


def _operations_between(variable: Any, expressions: list[Any]) -> list[Any]:
    """The operations through which the value of ``variable`` reaches ``expressions``."""
    reached, operations = {variable}, []
    for node in toposort(expressions):
        if not reached.isdisjoint(node.inputs) and not type(node.op).__name__.startswith("Shape"):
            reached.update(node.outputs)
            operations.append(node.op)
    return operations


def is_smooth(variable: Any, expressions: list[Any]) -> bool:
    return not any(
        is_python(op) or type(getattr(op, "scalar_op", op)).__name__ in _PIECEWISE
        for op in _operations_between(variable, expressions)
    )
