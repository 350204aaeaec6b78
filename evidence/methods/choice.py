"""Which estimator a model gets, and why. ``docs/estimators.md`` has the same table in words."""

from collections.abc import Callable
from typing import Any, Literal

from ...inference.adapter import CompiledModel
from ...inference.large.ascent import LARGE, is_large
from ...inference.monitor import Monitor
from ..result import Finding
from .exact import by_summing
from .laplace import by_laplace
from .matrix_free import by_matrix_free_laplace
from .nested import by_nesting
from .sandwich import by_laplace_or_sandwich, by_sandwich
from .structured import by_structure
from .tempered import by_tempering
from .trace import from_trace

type Method = Literal["auto", "smc", "laplace", "bridge", "nested"]
type Estimator = Callable[[CompiledModel, float, list[int], Monitor], Finding]

MOST_FOR_TEMPERING = 2000  # unknowns


def estimate(
    model: CompiledModel, method: Method, *arguments: Any, idata: Any = None
) -> tuple[Finding, str]:
    """Run the estimator that suits the model, and say why. The arguments are an estimator's."""
    if method == "auto" and idata is None and (found := by_structure(model, *arguments)):
        return found, "Importance sampling, since integrating out the effects left few unknowns."
    estimator, reason = choose(model, method, idata)
    return estimator(model, *arguments), reason


def choose(model: CompiledModel, method: Method, idata: Any = None) -> tuple[Estimator, str]:
    """For a model taken whole: the first row that applies, and a sentence that says why."""
    size, asked = f"the model has {model.dimension:,} unknown", f"method={method!r} was asked for"
    size += "s" * (model.dimension != 1)
    if not model.dimension:
        return by_summing, "An exact sum, since nothing is left to sample."
    if idata is not None:
        return from_trace(idata), "Bridge sampling, since a trace was given."
    if method == "nested":
        return by_nesting, f"Nested sampling, since {asked}."
    if method == "laplace" and is_large(model, LARGE):
        return by_matrix_free_laplace, f"Matrix-free Laplace, since {asked} and {size}."
    if method == "laplace":
        return by_laplace, f"Laplace's method, since {asked}."
    if method == "bridge" and is_large(model, LARGE):
        return by_sandwich, f"Annealing in both directions, since {asked} and {size}."
    if method != "auto":
        return by_tempering, f"Tempering that ends with a bridge, since {asked}."
    if is_large(model, MOST_FOR_TEMPERING):
        why = f"Matrix-free Laplace, and annealing if the posterior is not Gaussian, since {size}."
        return by_laplace_or_sandwich, why
    if model.dimension > MOST_FOR_TEMPERING:
        return by_tempering, f"Tempering, since {size} and not all of them have a gradient."
    return by_tempering, f"Tempering, which assumes no shape, since {size}, few enough for it."
