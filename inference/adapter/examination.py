"""Is the density right, and more than rounding noise, at the points that hold the mass?"""

import numpy as np
from numpy.typing import NDArray

from ..batch import CheckedFunction, Program, simplify
from .compiled import CompiledModel

_WORK = 3e7  # for one batch of points, in passes over elements
_WIDEST_AXES, _MOST_POINTS = 6, 500
_MOST_NOISE = 0.1  # in log density, however loose the target
NOISE_REMEDY = (
    "Huge numbers cancel in it, as in a difference of log-gammas. Write it in a form that does not "
    "subtract them, or use priors that do not reach such values."
)


def examine(model: CompiledModel, points: NDArray, tolerance: float = _MOST_NOISE) -> list[str]:
    """``rounding_noise`` as a list of problems, for results that hold no checks."""
    account = rounding_noise(model, points, tolerance)[1]
    return [f"{account} {NOISE_REMEDY}"] if account else []


def rounding_noise(model: CompiledModel, points: NDArray, tolerance: float) -> tuple[float, str]:
    """The log density's rounding error at these draws over ``tolerance``, and past 1 its source.

    If the evaluator is wrong at them, this raises the error on which ``checked`` work is redone.
    """
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return 0.0, ""
    count, tolerance = max(2, int(_WORK / max(model.cost, 1))), min(tolerance, _MOST_NOISE)
    # Noise sets in at the extremes of some variable, so a few points can rule it out.
    axes = np.argsort(-np.ptp(points, axis=0))[:_WIDEST_AXES]
    ends = np.c_[points[:, axes].argmax(axis=0), points[:, axes].argmin(axis=0)].ravel()
    calls = model.density_calls(points[[0, *ends][:count]])
    for function, inputs in calls:
        function.check(*inputs)
    if (level := float(_noise(*calls[0]).max() / tolerance)) <= 1:
        return level, ""
    spread = points[
        np.unique(np.linspace(0, len(points) - 1, min(10 * count, _MOST_POINTS), dtype=int))
    ]
    parts = np.array_split(spread, -(-len(spread) // count))
    noise = np.concatenate([_noise(*model.density_calls(part)[0]) for part in parts])
    if (level := float(np.minimum(noise, 1).mean() / tolerance)) <= 1:
        return level, ""
    term, place = _source(model, spread[noise.argmax()])
    return level, (
        f"The density of '{term}' is rounding noise at {(noise > tolerance).mean():.0%} of the "
        f"points that hold the mass: its logarithm is uncertain by {noise.max():.1g}{place}."
    )


def _noise(function: CheckedFunction, inputs: list[NDArray]) -> NDArray:
    return np.nan_to_num(abs(np.sum(function.rounding_errors(*inputs), axis=0)), posinf=0)


def _source(model: CompiledModel, point: NDArray) -> tuple[str, str]:
    """The noisiest term at a point, and the most extreme of the values that it depends on."""
    structure, graph = model.structure, model.graph
    values = model.values(np.tile(point, (4, 1)), None)
    given = [np.moveaxis(values[name], 0, -1) for name in structure.values]
    totals = simplify([density.sum() for density in structure.densities.values()])
    function = Program(list(structure.values.values()), totals).bind(model.data, given)
    errors = np.nan_to_num(np.abs(function.rounding_errors(*given)), posinf=0)
    term = list(structure.densities)[errors.max(axis=1).argmax()]
    variable = (graph.free | graph.observed | graph.prior_terms | graph.likelihood_terms)[term]
    names = graph.free_ancestors([variable, *(variable.owner.inputs if variable.owner else ())])
    used = [(name, x) for name in names for x in values[name][0].flat if x]
    if not used:
        return term, ""
    name, value = max(used, key=lambda pair: abs(np.log(abs(pair[1]))))
    return term, f" where '{name}' is {value:.3g}"
