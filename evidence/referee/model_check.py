"""The check of fit for any likelihood, read from the model that ran.

A point's residual is the normal score of its place in the distribution that one posterior draw
gives it (Dunn and Smyth 1996), so a point that a Student-t allows is no outlier. New data are drawn
from the model and scored in the same way, which keeps the check valid for censored and other mixed
distributions. Where there is no CDF, the mean and spread of those new data set the scale instead.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from scipy.special import ndtri

from ...inference.adapter import Family, ModelGraph, family_of
from ...inference.adapter.edits import simulated_observations
from ...inference.adapter.uncompiled import batched, with_inputs
from ...inference.draws import pooled_values
from ..result import Evidence
from .residuals import SIMULATIONS, FitCheck, check_counts, check_measurements, check_statistics

MOST_POINTS = 20_000
_MOST_VALUES, _FEWEST_SIMULATIONS, _MOST_DRAWS = 4_000_000, 1000, 1000
_TAIL = 1e-15  # a CDF cannot be told from one beyond this

type Draws = dict[str, np.ndarray]


def check_model(
    fit: Evidence, name: str, rng: np.random.Generator, *, ordered: bool = True
) -> FitCheck | None:
    """The check of one observed variable. None if there is none, or it cannot be simulated.

    Leave ``ordered`` on only if neighbouring points are neighbours in some real sense. Without it,
    a wrong shape is sought along the model's own predictions.
    """
    model = fit.compiled()
    graph = model.graph
    if name not in graph.observed or fit.log_z == -np.inf:
        return None
    y = model.observations[name]
    pooled, count = pooled_values(model, fit.idata)

    def thinned(size: int) -> Draws:
        rows = np.linspace(0, count - 1, size).round().astype(int)
        return {variable: values[rows] for variable, values in pooled.items()}

    family = _family(graph, name) or Family()
    if ordered and y.ndim == 1 and family.distribution in (pm.Normal, pm.Poisson):  # no compiling
        size = min(count, _MOST_DRAWS, 2_000_000 // y.size)
        parameters = _function(graph, name, lambda rv, _: rv.owner.op.dist_params(rv.owner))
        mean, *sd = (
            np.broadcast_to(each.reshape(size, -1), (size, y.size))
            for each in parameters(thinned(size), np.broadcast_to(y, (size, y.size)))
        )
        return check_measurements(y, mean, sd[0], rng) if sd else check_counts(y, mean, rng)

    if y.size > MOST_POINTS:
        return None
    size = int(np.clip(_MOST_VALUES // y.size, _FEWEST_SIMULATIONS, SIMULATIONS))
    draws = thinned(size)
    try:
        new = simulated_observations(model, draws, size, rng)[name]
    except (NotImplementedError, ValueError):
        return None
    # Scoring a constant, the median, ranks the points by their predictions for the test of trend.
    # Ranking them by anything that depends on their own values would create a trend.
    data = [np.broadcast_to(x, new.shape) for x in (y, new, np.median(y).astype(y.dtype))]
    per_draw = True
    try:
        score = _normal_scores(graph, name)
        scores = [score(draws, each, rng.random(new.shape)) for each in data[:2]]
        scores += [] if ordered else [score(draws, data[2], 0.5)]
    except (NotImplementedError, TypeError, ValueError):  # some of PyMC's CDFs take only one value
        per_draw = False
        centre, spread = new.mean(axis=0), np.maximum(new.std(axis=0), 1e-12)
        scores = [(each - centre) / spread for each in data[:2]]
    # The jitter breaks ties, which would pass for a fit that is too good.
    real, simulated, *places = (
        x.reshape(size, -1) + rng.normal(0, 1e-9, (size, y.size)) for x in scores
    )
    mean = real.mean(axis=0)
    statistics = ["scatter", "largest residual"] + ["neighbour correlation"] * ordered
    if places:
        order = np.argsort(places[0], axis=1)
        real, simulated = (np.take_along_axis(x, order, axis=1) for x in (real, simulated))
        statistics.append("trend")
    check = check_statistics(lambda i: (real[i], simulated[i]), size, rng, statistics, size)
    return replace(check, residuals=mean, deviance=float(mean @ mean), per_draw=per_draw)


def _family(graph: ModelGraph, name: str) -> Family | None:
    """None if the variable is conditional on another observed one."""
    variable = graph.observed[name]
    if set(ancestors(variable.owner.inputs)) & set(graph.observed.values()):
        return None
    return family_of(variable)


def _function(
    graph: ModelGraph, name: str, outputs: Callable[[Any, Any], list[Any]]
) -> Callable[[Draws, np.ndarray], list[np.ndarray]]:
    """``outputs(variable, its value)``, as a function of draws and of a data set for each."""
    given, inputs = with_inputs(graph)
    variable = given.observed[name]
    value = variable.type()
    function = batched([*inputs.values(), value], outputs(variable, value))
    return lambda draws, data: function(*(draws[free] for free in inputs), data)


def _normal_scores(graph: ModelGraph, name: str) -> Callable[[Draws, np.ndarray, Any], np.ndarray]:
    """A function of draws, data, and how far up its step in the CDF to place each count."""
    family, discrete = _family(graph, name), "int" in graph.observed[name].dtype
    if family is None:
        raise NotImplementedError

    def outputs(variable: Any, value: Any) -> list[Any]:
        if family.distribution is pm.Normal:  # exact, however far out
            mean, sd = variable.owner.op.dist_params(variable.owner)
            return [(value - mean) / sd]
        return [pm.logcdf(variable, x) for x in ([value, value - 1] if discrete else [value])]

    function = _function(graph, name, outputs)

    @np.errstate(all="ignore")
    def score(draws: Draws, data: np.ndarray, step: Any) -> np.ndarray:
        found = function(draws, data)
        if family.distribution is pm.Normal:
            return found[0]
        share, below = np.exp(found[0]), np.exp(found[-1])
        share = below + (share - below) * step
        if share.shape != data.shape or np.isnan(share).any():
            raise NotImplementedError
        return ndtri(np.clip(share, _TAIL, 1 - _TAIL))

    return score
