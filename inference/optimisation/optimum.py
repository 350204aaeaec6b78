"""The maximum of the posterior density, or of the likelihood.

Both are maxima over the variables' own values, so no Jacobian enters. The starts come from a quick
tempered run, which finds basins that draws from the prior would not. The best tops are polished in
the metric of their own curvature. A model with very many unknowns gets one preconditioned climb.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..adapter import (
    AnyModel,
    CompiledModel,
    ModelGraph,
    Potentials,
    as_pymc,
    audit,
    compile_graph,
    examine,
    read_model,
)
from ..adapter.large import hyperparameters, starting_point
from ..batch import checked
from ..draws import labelled, points_of_trace
from ..large.ascent import begin, is_large, newton_cg, preconditioned_lbfgs
from ..monitor import Monitor, RandomSeed, expired, monitored, seed_of, stream
from ..proposals.gaussian import DENSE_LIMIT, Gaussian, fit_gaussian
from ..smc import tempering
from ..smc.modes import capped, ceiling_of, continuous_metric, discrete_axes, far_points
from ..smc.population import temper
from ..target import Meter, Target
from .lbfgs import Objective, by_differences, lbfgs, local_gaussian
from .maxima import collapsing_scale, identified, over_integers

type Goal = Literal["map", "mle"]


@dataclass(frozen=True)
class Optimum:
    """``estimate`` holds the free variables and the deterministics at the maximum."""

    estimate: dict[str, NDArray]
    objective: str
    value: float
    log_likelihood: float
    parameters: int  # that the likelihood depends on
    converged: bool
    unbounded: bool
    problems: list[str]
    dims: dict[str, list[str]]
    coords: dict[str, list[Any]]

    @property
    def idata(self) -> xr.DataTree:
        """The estimate as a posterior of one draw, with the model's coordinates."""
        graph = ModelGraph({}, {}, {}, {}, {}, {}, dims=self.dims, coords=self.coords)
        one = {name: np.asarray(value)[None, None] for name, value in self.estimate.items()}
        return xr.DataTree.from_dict({"posterior": labelled(graph, one, ["chain", "draw"])})

    def __repr__(self) -> str:
        with np.printoptions(precision=6, threshold=12):
            lines = [f"  {name} = {np.asarray(value)}" for name, value in self.estimate.items()]
        head = f"{self.objective.upper()}, log likelihood {self.log_likelihood:.4f}"
        return "\n".join([head, *lines, *(f"- {problem}" for problem in self.problems)])


@checked
def optimize(
    model: AnyModel | None = None,
    objective: Goal = "map",
    *,
    starts: int = 32,
    idata: Any = None,
    potentials: Potentials | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = False,
) -> Optimum:
    """Maximise the posterior density (``"map"``) or the likelihood within the prior's support.

    Vectors of discrete labels are summed out where they can be.
    The starts come from ``idata`` if it is given.
    """
    if objective not in ("map", "mle"):
        raise ValueError(f"objective is 'map' or 'mle', not {objective!r}.")
    graph = read_model(as_pymc(model), potentials, roles_matter=objective == "mle")
    compiled = compile_graph(graph)
    with monitored(progressbar) as monitor:
        audit(compiled)
        return maximise(compiled, objective, idata, seed_of(random_seed), monitor, starts)


def maximise(
    model: CompiledModel,
    goal: Goal,
    idata: Any,
    seed: list[int],
    monitor: Monitor,
    starts: int = 32,
) -> Optimum:
    # A lone discrete variable is a parameter to maximise over. A vector of labels is summed out.
    if any(math.prod(model.structure.shapes[name]) == 1 for name in model.structure.marginalised):
        model = compile_graph(model.frozen_graph(), sum_out="vectors")
    centred, rng = model.recentred(1.0), stream(seed, 0)
    if not model.dimension:
        return _optimum(centred, goal, np.zeros(0), True, [])
    if is_large(model):
        return _maximise_large(centred, goal, idata, rng, monitor)
    if idata is None:
        state = temper(model, quick_settings(model), seed, Meter(), monitor)[0]
        source = model.recentred(state.centring)
        points = centred.points_from(source, state.particles.points)
        scouts = centred.points_from(source, state.scouts)
    else:
        points = points_of_trace(centred, idata, rng).reshape(-1, model.dimension)
        points, scouts = points[np.isfinite(points).all(axis=1)], centred.draw(starts, rng)
    target = Target(centred)
    metric = continuous_metric(target, points)
    objective = capped(natural_objective(target, goal, metric), ceiling_of(target, points))
    best = points[np.argsort(-_values(centred, goal, points))[: starts // 4 + 1]]
    chosen = [best, rng.choice(points, starts // 2), rng.choice(scouts, starts // 4)]
    broad = fit_gaussian(np.nan_to_num(centred.draw(50, rng)).clip(-1e9, 1e9))
    chosen.append(far_points(target, broad, rng))
    if goal == "map":
        leads = np.vstack([best[:2], chosen[-1]])
        chosen.append(lbfgs(natural_objective(target, "mle", metric), leads, metric, 50, 1e-5)[0])
    tops, heights, _ = lbfgs(objective, np.vstack(chosen), metric, 150, 1e-3)
    tops, heights = over_integers(objective, tops, heights, metric, discrete_axes(target))
    leaders = tops[np.argsort(-np.nan_to_num(heights, nan=-np.inf))[:3]]
    polished = (restarted_lbfgs(objective, x, metric) for x in leaders)
    top, height, converged = max(polished, key=lambda x: x[1])
    collapsing = collapsing_scale(target, objective, top, height, points, metric)
    if collapsing is None:
        found = _optimum(centred, goal, top, converged, [])
        count = min(found.parameters, identified(centred, best[0], metric))
        return replace(found, parameters=count)
    what = "likelihood" if goal == "mle" else "posterior density"
    problem = (
        f"The {what} grows without bound as '{collapsing}' runs to its limit, so it has no maximum "
        "and this is at best a local one. Bound that variable, or sample the posterior instead."
    )
    return replace(_optimum(centred, goal, top, converged, [problem]), unbounded=True)


def _maximise_large(
    model: CompiledModel, goal: Goal, idata: Any, rng: np.random.Generator, monitor: Monitor
) -> Optimum:
    """One preconditioned climb, from the middle of the prior or of ``idata``."""
    if idata is None:
        start = starting_point(model, rng)
    else:
        start = np.nanmedian(points_of_trace(model, idata, rng), axis=(0, 1))
    moving = np.ones(model.dimension, bool)
    objective = natural_objective(Target(model), goal, Gaussian.diagonal(start, moving))
    here = preconditioned_lbfgs(
        begin(objective, start, moving), list(model.blocks.values()), 1e-5, rng, monitor
    )
    top, converged = newton_cg(here, 1e-8 * model.dimension, monitor)
    scales = ", ".join(repr(model.name_of(column)) for column in hyperparameters(model))
    problem = (
        f"This is the joint maximum over {scales} and very many other unknowns, which can put a "
        "scale far from its posterior. log_evidence integrates the others out first: see the "
        "group 'mode' of its idata."
    )
    found = _optimum(model, goal, top.point, converged, [])
    return replace(found, problems=found.problems + [problem] * bool(scales))


def quick_settings(model: CompiledModel) -> tempering.Settings:
    settings = tempering.Settings.for_model(model)
    return replace(settings, particles=min(settings.particles, 600), memory=0.7)


def _values(model: CompiledModel, goal: Goal, points: NDArray) -> NDArray:
    return _combined(model.terms(points), goal, model.log_jacobian(points) if goal == "map" else 0)


def _combined(terms: Any, goal: Goal, log_jacobian: Any) -> NDArray:
    support = np.where(terms.prior > -np.inf, 0, -np.inf)
    prior = terms.prior - log_jacobian if goal == "map" else support
    return np.nan_to_num(prior + terms.likelihood, nan=-np.inf, neginf=-np.inf, posinf=-np.inf)


def natural_objective(target: Target, goal: Goal, metric: Gaussian) -> Objective:
    model = target.model
    if not model.has_gradient:
        scale = np.where(discrete_axes(target), 0.0, metric.scale)
        return by_differences(lambda points: _values(model, goal, points), scale, central=True)

    def objective(points: NDArray) -> tuple[NDArray, NDArray]:
        terms, gradient = model.gradient(points, (goal == "map", goal == "map", 1.0))
        log_jacobian, slope = model.log_jacobian_gradient(points) if goal == "map" else (0.0, 0.0)
        return _combined(terms, goal, log_jacobian), gradient - slope

    return objective


def restarted_lbfgs(
    objective: Objective, top: NDArray, metric: Gaussian
) -> tuple[NDArray, float, bool]:
    """Climb on from ``top``, renewing the metric from the curvature, until nothing is gained."""
    height = float(objective(top[None])[0][0])
    for _ in range(8):
        if len(top) <= DENSE_LIMIT:
            metric = local_gaussian(objective, top, metric)[0]
        tops, heights, converged = lbfgs(objective, top[None], metric, 60 + len(top), 1e-11)
        top, gain, height = tops[0], heights[0] - height, float(heights[0])
        if gain < 1e-6 or (converged[0] and gain < 1e-4):
            return top, height, True
    return top, height, False


def _optimum(
    model: CompiledModel, goal: Goal, top: NDArray, converged: bool, problems: list[str]
) -> Optimum:
    graph, point = model.graph, top[None]
    imputed = model.structure.imputed
    estimate = {
        name: value[0]
        for name, value in model.values(point, None).items()
        if name not in imputed
        and (
            name in graph.free
            or set(imputed).isdisjoint(graph.free_ancestors([graph.deterministics[name]]))
        )
    }
    used = graph.free_ancestors(graph.likelihood_inputs(), direct=True)
    if not set(used).isdisjoint(model.structure.marginalised):
        parents = [
            x for name in model.structure.marginalised for x in graph.free[name].owner.inputs
        ]
        used += graph.free_ancestors(parents, direct=True)
    if expired():
        converged, problems = False, ["The time limit cut the climb short. Allow more time."]
    if not converged and not problems:
        problems = ["The climb was still rising when it stopped. Rescale or bound the variables."]
    problems = problems + examine(model, point)
    return Optimum(
        estimate,
        goal,
        float(_values(model, goal, point)[0]),
        float(model.terms(point).likelihood[0]),
        sum(math.prod(block.shape) for name, block in model.blocks.items() if name in used),
        converged,
        False,
        problems,
        graph.dims,
        {dim: list(labels) for dim, labels in graph.coords.items()},
    )
