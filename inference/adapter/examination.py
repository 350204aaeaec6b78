"""Is the density right, and more than rounding noise, at the points that hold the mass?"""

import numpy as np
from numpy.typing import NDArray

from ..batch import CheckedFunction, Program, simplify
from .compiled import CompiledModel

_WORK = 3e7  # for one batch of points, in passes over elements
_WIDEST_AXES, _MOST_POINTS = 6, 500
_MOST_NOISE = 0.1  # in log density, however loose the target
# Floats end near 1e308 and 1e-308, and any posterior mass beyond is lost. That is detected by
# evaluating as if they ended sooner. In such a posterior, ending at _NEAR_THE_END changes the
# density of some draws, and ending at _HALF_WAY that of nearly all, so a few draws show it.
_NEAR_THE_END, _HALF_WAY = 1e290, 1e150
NOISE_REMEDY = (
    "Write it in logarithms, and so that no huge numbers cancel as in a difference of log-gammas, "
    "or use priors that do not reach such values."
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
    if (level := float(_error(*calls[0], _HALF_WAY).max() / tolerance)) <= 1:
        return level, ""
    spread = points[
        np.unique(np.linspace(0, len(points) - 1, min(10 * count, _MOST_POINTS), dtype=int))
    ]
    parts = [model.density_calls(x)[0] for x in np.array_split(spread, -(-len(spread) // count))]
    noise, narrowed = (
        np.concatenate([_error(*part, largest) for part in parts])
        for largest in (np.inf, _NEAR_THE_END)
    )
    # Both evaluations get the same rounding noise, so any excess comes from the narrower range. An
    # infinite error means that the noise crossed a bound of the model, which shows nothing.
    cut_off = (noise < np.inf) & (narrowed > np.nan_to_num(noise) + tolerance)
    noise = np.nan_to_num(noise, posinf=0)
    if (level := float(np.minimum(noise, 1).mean() / tolerance)) > 1:
        term, place = _source(model, spread[noise.argmax()], np.inf)
        return level, (
            f"The density of '{term}' is rounding noise at {(noise > tolerance).mean():.0%} of the "
            f"points that hold the mass: its logarithm is uncertain by {noise.max():.1g}{place}."
        )
    if not cut_off.any():
        return level, ""
    term, place = _source(model, spread[cut_off.argmax()], _NEAR_THE_END)
    return 1 / tolerance, (
        f"The density of '{term}' nearly underflows or overflows{place}, among the points that "
        "hold the mass. Any mass beyond them is lost."
    )


def _error(function: CheckedFunction, inputs: list[NDArray], largest: float) -> NDArray:
    errors = np.array(function.rounding_errors(*inputs, largest=largest))
    # The terms' errors may cancel, as those of a stand-in and its correction do.
    total = abs(np.nan_to_num(errors, posinf=0, neginf=0).sum(axis=0))
    return np.where(np.isinf(errors).any(axis=0), np.inf, total)


def _source(model: CompiledModel, point: NDArray, largest: float) -> tuple[str, str]:
    """The noisiest term at a point, and the most extreme of the values that it depends on."""
    structure, graph = model.structure, model.graph
    values = model.values(np.tile(point, (4, 1)), None)
    given = [np.moveaxis(values[name], 0, -1) for name in structure.values]
    totals = simplify([density.sum() for density in structure.densities.values()])
    function = Program(list(structure.values.values()), totals).bind(model.data, given)
    errors = np.abs(function.rounding_errors(*given, largest=largest))
    errors = np.nan_to_num(errors, posinf=None if largest < np.inf else 0)
    term = list(structure.densities)[errors.max(axis=1).argmax()]
    variable = (graph.free | graph.observed | graph.prior_terms | graph.likelihood_terms)[term]
    names = graph.free_ancestors([variable, *(variable.owner.inputs if variable.owner else ())])
    used = [(name, x) for name in names for x in values[name][0].flat if x]
    if not used:
        return term, ""
    name, value = max(used, key=lambda pair: abs(np.log(abs(pair[1]))))
    return term, f" where '{name}' is {value:.3g}"
