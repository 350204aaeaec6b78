"""Each family's log density as a sum of simple factors, from which conjugacy can be read.

    log p = sum of weight * log(base)  -  sum of rate  -  sum of residual^2 / 2  +  the rest

"The rest" holds constants and gamma functions. Whether it is free of the variable in hand, and
whether the factors have the form that a conjugate update needs, is settled numerically by the user
of this table.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from ...batch.fallback import is_python

# A function made with one of these can be conjugate wherever it is probed, and not elsewhere.
_PIECEWISE = {"LT", "GT", "LE", "GE", "EQ", "NEQ", "Maximum", "Minimum", "Clip", "Mod", "IntDiv"}
_PIECEWISE |= {"Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero"}
_PIECEWISE |= {"Argmax", "SortOp", "ArgSortOp", "SearchsortedOp", "Scan"}


@dataclass(frozen=True)
class Factors:
    logs: list[tuple[Any, Any]] = field(default_factory=list)  # (weight, base)
    rates: list[Any] = field(default_factory=list)
    residuals: list[Any] = field(default_factory=list)


def _normal(x: Any, mean: Any, sd: Any) -> Factors:
    return Factors([(-1.0, sd)], residuals=[(x - mean) / sd])


def _multivariate_normal(x: Any, mean: Any, covariance: Any) -> Factors:
    root = pt.linalg.cholesky(covariance)
    residual = pt.linalg.solve_triangular(root, x - mean, lower=True, b_ndim=1)
    diagonal = pt.diagonal(root, axis1=-2, axis2=-1)
    return Factors([(-pt.ones_like(residual), diagonal)], residuals=[residual])


def _categorical(x: Any, p: Any) -> Factors:
    return Factors([(pt.eq(x[..., None], pt.arange(p.shape[-1])), p)])


_FAMILIES: dict[str, Callable[..., Factors]] = {
    "flat": lambda x: Factors(),
    "half_flat": lambda x: Factors(),
    "uniform": lambda x, low, high: Factors(),
    "normal": _normal,
    "halfnormal": _normal,
    "lognormal": lambda x, mean, sd: _normal(pt.log(x), mean, sd),
    "multivariate_normal": _multivariate_normal,
    "laplace": lambda x, mean, b: Factors([(-1.0, b)], [pt.abs(x - mean) / b]),
    "exponential": lambda x, mean: Factors([(-1.0, mean)], [x / mean]),
    "gamma": lambda x, a, scale: Factors([(a - 1, x), (-a, scale)], [x / scale]),
    "invgamma": lambda x, a, b: Factors([(-a - 1, x), (a, b)], [b / x]),
    "weibull": lambda x, k, scale: Factors([(k - 1, x), (-k, scale)], [(x / scale) ** k]),
    "poisson": lambda x, mean: Factors([(x, mean)], [mean]),
    "beta": lambda x, a, b: Factors([(a - 1, x), (b - 1, 1 - x)]),
    "bernoulli": lambda x, p: Factors([(x, p), (1 - x, 1 - p)]),
    "binomial": lambda x, n, p: Factors([(x, p), (n - x, 1 - p)]),
    "negative_binomial": lambda x, n, p: Factors([(n, p), (x, 1 - p)]),
    "geometric": lambda x, p: Factors([(1.0, p), (x - 1, 1 - p)]),
    "dirichlet": lambda x, a: Factors([(a - 1, x)]),
    "categorical": _categorical,
    "multinomial": lambda x, n, p: Factors([(x, p)]),
}


def factors_of(family: str, value: Any, parameters: list[Any]) -> Factors | None:
    """The factors of one variable, each with an element for every term of its sum."""
    if family not in _FAMILIES:
        return None
    value = value.astype("float64")
    found = _FAMILIES[family](value, *(x.astype("float64") for x in parameters))
    logs = [pt.broadcast_arrays(pt.as_tensor(weight), base) for weight, base in found.logs]
    if family not in ("categorical", "multivariate_normal"):
        logs = [pt.broadcast_arrays(*pair, value)[:2] for pair in logs]
    return Factors(
        [(weight.astype("float64"), base) for weight, base in logs],
        [pt.broadcast_arrays(rate, value)[0] for rate in found.rates],
        found.residuals,
    )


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
