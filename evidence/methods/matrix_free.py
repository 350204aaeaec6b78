"""The Laplace approximation for a model with too many unknowns for a matrix.

    log Z = log density at the mode + (N / 2) log 2 pi - (1 / 2) log det(curvature)

The log determinant comes from random probes, each of which also yields a posterior draw. The number
reported is that plain approximation. Its error has two parts: the scatter between the probes, and
the posterior's departure from a Gaussian. Importance sampling cannot measure the second in so many
dimensions, but the next term of the expansion can (Shun and McCullagh 1995). With c3 and c4 the
cubic and quartic parts of the log density, that term is E[c4] + Var[c3] / 2 under the Gaussian.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ...inference.adapter import Block, CompiledModel
from ...inference.adapter.large import hyperparameters, starting_point
from ...inference.batch import in_parallel
from ...inference.draws import labelled, to_datatree
from ...inference.large.ascent import begin, newton_cg, preconditioned_lbfgs, rebalanced
from ...inference.large.curvature import Expansion, Spectrum, conjugate_gradients, lanczos
from ...inference.large.preconditioner import deflated, in_batches
from ...inference.large.scans import Scans
from ...inference.monitor import Monitor, expired, stream
from ...inference.target import Meter
from ..checks import Measurements, judge, measured
from ..result import Budget, Estimate, Finding, Split
from .hyperparameters import marginalise

_WORK = 1e10  # passes over elements, beyond which only the fewest probes are used
_FEWEST_PROBES, _USUAL_PROBES, _MOST_PROBES = 32, 128, 2048
KEPT_NUMBERS = 4e7  # in all the stored draws together, which is 320 MB
_MOST_DIRECTIONS = 256


@dataclass(frozen=True)
class _Probes:
    log_determinant: Estimate
    steps: NDArray  # draws from the Gaussian, less its mean
    positive: bool
    iterations: int


@dataclass
class LargeFit:
    """A model, and the best point so far with its hyperparameters ``hyper``."""

    model: CompiledModel
    hyper: NDArray
    foot: Expansion  # where the climb began
    top: Expansion
    rng: np.random.Generator
    meter: Meter
    scans: Scans

    @classmethod
    def begun(cls, model: CompiledModel, rng: np.random.Generator, monitor: Monitor) -> "LargeFit":
        meter, hyper = Meter(), hyperparameters(model)

        def objective(points: NDArray) -> tuple[NDArray, NDArray]:
            meter.add(len(points), 0, 0)
            terms, gradient = model.gradient(points, (1.0, 1.0, 1.0))
            return np.sum(terms, axis=0), gradient

        moving = ~np.isin(np.arange(model.dimension), hyper)
        scans = Scans.of(model, rng)
        foot = begin(objective, scans.improved(starting_point(model, rng)), moving)
        fit = cls(model, hyper, foot, foot, rng, meter, scans)
        # With hyperparameters still to choose, this climb need only come near.
        rough = (1e-4 if len(hyper) else 1e-7) * model.dimension
        fit.top = preconditioned_lbfgs(fit.top, fit.blocks, rough, rng, monitor)
        return fit

    @property
    def blocks(self) -> list[Block]:
        return list(self.model.blocks.values())

    @property
    def work(self) -> float:
        """Of one preconditioned gradient, in passes over elements."""
        return self.model.cost + 60 * self.model.dimension

    def other_peaks(self, top: NDArray) -> Measurements:
        """The highest other peak along any small variable."""
        rival = next(iter(self.scans.rivals(top)), None)
        rise, name = (rival.rise, self.model.name_of(rival.column)) if rival else (-np.inf, "")
        return {"peak along an axis": measured(rise, name=name)}

    def posterior(self, chains: NDArray, mode: NDArray) -> xr.DataTree:
        """The draws, with the mode as a group of its own."""
        model = self.model
        tree = to_datatree(model, [model.values(chain, self.rng) for chain in chains])
        best = {name: value[0] for name, value in model.values(mode[None], None).items()}
        tree["mode"] = xr.DataTree(labelled(model.graph, best, []))
        return tree


def by_matrix_free_laplace(
    model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding:
    return laplace_at_peak(LargeFit.begun(model, stream(seed, 0, 7), monitor), target_se, monitor)


def laplace_at_peak(fit: LargeFit, target_se: float, monitor: Monitor) -> Finding:
    """Leaves ``fit`` at the hyperparameters that it chooses."""
    model, hyper, blocks, rng = fit.model, fit.hyper, fit.blocks, fit.rng
    marginal = marginalise(fit.top, hyper, blocks, rng, monitor)
    near = rebalanced(marginal.top, blocks, rng)
    top, converged = newton_cg(near, 1e-6 * model.dimension, monitor)
    fit.top, moving, affordable = top, top.metric.moving, _WORK / fit.work
    top = _deflated_if_useful(top, target_se, affordable, rng)
    probes = _probe(top, target_se, affordable, rng, monitor)

    volume = moving.sum() / 2 * np.log(2 * np.pi) + top.metric.log_volume + marginal.log_volume
    log_z = float(top.value + volume - probes.log_determinant.log_z / 2)
    noise = float(np.hypot(probes.log_determinant.se / 2, marginal.error))
    monitor.report("Checking the shape", 0.0)
    some = probes.steps[: int(np.clip(affordable / 4 / probes.iterations, 4, 32))]
    some = some[:2] if monitor.expired else some
    (correction, doubt), gain = _next_term(top, some), _mean_remainder(top, some)
    misfit = float(np.hypot(max(abs(correction), gain.log_z), doubt))

    names = ", ".join(repr(model.name_of(column)) for column in hyper)
    found: Measurements = {"Gaussian support": gain.log_z == -np.inf}
    if gain.log_z > -np.inf:
        found["next term"] = measured(0 if misfit <= noise else misfit, term=correction)
    gaussian, budget = judge(found).passed, {"sampling": noise, "approximation": misfit}
    found |= fit.other_peaks(top.point)
    if monitor.expired:
        noise = budget["cut short"] = np.inf
    else:
        found["smooth peak"] = not (converged and probes.positive)
        found["peak in the scales"] = measured(not marginal.found, names=names)
        if judge(found).passed:
            found["second climb"] = rival_of(model, top, rng, monitor) is not None
    peaked = converged and probes.positive and marginal.found and np.isfinite(misfit + log_z)
    budget = Budget(budget if peaked else {"approximation": np.inf})
    estimate = Estimate(log_z if np.isfinite(log_z) else top.value, budget.se)
    mode = top.point[None]
    terms = model.terms(mode)
    drawn = probes.steps
    drawn += rng.standard_normal((len(drawn), len(hyper))) @ marginal.root @ marginal.drift + mode
    best, prior = terms.likelihood.item(), (terms.prior - model.log_jacobian(mode)).item()
    return Finding(
        "laplace",
        estimate.log_z,
        budget,
        found,
        {
            "laplace": estimate,
            "second order": Estimate(log_z + correction, float(np.hypot(noise, doubt))),
            "lower bound": Estimate(log_z + gain.log_z, float(np.hypot(noise, gain.se))),
        },
        fit.meter.evaluations,
        idata=fit.posterior(drawn[None], top.point),
        split=Split(best, log_z - best - prior, prior),
        diagnostics={
            "matrix_free": True,
            "gaussian": bool(peaked and gaussian and not marginal.skewed),
            "probes": len(probes.steps),
            "lanczos_steps": probes.iterations,
            "log_determinant_se": probes.log_determinant.se,
            "second_order_term": correction,
            "hyperparameters": [model.name_of(column) for column in hyper],
        },
        held_to_target=False,
    )


def _deflated_if_useful(
    top: Expansion, target_se: float, affordable: float, rng: np.random.Generator
) -> Expansion:
    """Take out the directions that make most of the probes' scatter, if they are few."""
    dimension = int(top.metric.moving.sum())
    most = min(_MOST_DIRECTIONS, dimension // 3, int(affordable / 6), int(2e7 / dimension))
    if most < 8 or expired():
        return top

    def scatter(trial: Expansion) -> float:
        return lanczos(trial.times, trial.metric.signs(2, rng), dimension).scatter

    def times(metric: Any, rows: NDArray) -> NDArray:
        return replace(top, metric=metric).times(rows)

    best, least = top, scatter(top)
    # Where the prior is white already and the data are few, the model's own coordinates are best.
    plain = type(top.metric)(top.metric.moving.astype(float))
    for metric in (top.metric, plain):
        for rank in (8, most):
            if not target_se < least < 4 * np.sqrt(2 * most) or expired():
                return best
            trial = replace(top, metric=deflated(times, metric, rank, rng))
            if (found := scatter(trial)) < 0.7 * least:
                best, least = trial, found
    return best


def _probe(
    top: Expansion, target_se: float, affordable: float, rng: np.random.Generator, monitor: Monitor
) -> _Probes:
    """Add probes until their error is small enough, or the work is spent."""
    moving = top.metric.moving
    estimates, steps, truncation, positive, iterations = np.zeros(0), [], 0.0, True, 1

    def run(rows: NDArray) -> tuple[Spectrum, NDArray]:
        spectrum = lanczos(top.times, rows, int(moving.sum()), draws=True)
        assert spectrum.draws is not None
        return replace(spectrum, draws=None), top.metric.colour(spectrum.draws)

    wanted = _FEWEST_PROBES
    while len(estimates) < wanted and positive and not (monitor.expired and len(estimates)):
        count = min(wanted - len(estimates), max(4, 2**20 // len(moving) // 4 * 4), _FEWEST_PROBES)
        for spectrum, drawn in in_batches(run, rng.standard_normal((count, len(moving))) * moving):
            estimates = np.r_[estimates, spectrum.log_determinants]
            steps += [drawn] if len(estimates) <= max(32, KEPT_NUMBERS / len(moving)) else []
            truncation, positive = (
                max(truncation, spectrum.truncation),
                positive & spectrum.positive,
            )
            iterations = max(iterations, spectrum.nodes.shape[1])
        needed = max(_USUAL_PROBES, np.nan_to_num(estimates.var() / (2 * target_se) ** 2))
        wanted = int(max(_FEWEST_PROBES, min(needed, affordable / iterations, _MOST_PROBES)))
        monitor.report("Probing the curvature", len(estimates) / wanted)
    se = np.hypot(estimates.std(ddof=1) / np.sqrt(len(estimates)), truncation)
    found = Estimate(float(estimates.mean()), float(se))
    return _Probes(found, np.vstack(steps), positive, iterations)


def _next_term(top: Expansion, steps: NDArray) -> tuple[float, float]:
    """E[c4] + Var[c3] / 2, and its error.

    A variance from few draws would be useless. But c3 is a sum of Hermite polynomials of degrees
    one and three, whose variances follow from the mean and the mean square of its gradient, and
    those average over all the coordinates at once.
    """
    t = 0.05

    def derivatives(step: NDArray) -> tuple[float, NDArray, NDArray]:
        ahead, behind, *further = (top.pull(step[None], x)[0] for x in (t, -t, 2 * t, -2 * t))
        quartic = step @ (ahead + behind - sum(further)) / (24 * t**2)
        skew = top.metric.whiten_gradient((behind - ahead)[None] / (2 * t))[0]
        return quartic, skew, conjugate_gradients(top.times, skew, 0.1, 100)

    quartics, skews, solved = map(
        np.array, zip(*in_parallel(derivatives, list(steps)), strict=True)
    )
    products, count = skews @ solved.T, len(steps)
    own = np.diag(products)
    shared = (products.sum(axis=1) - own) / (count - 1)
    cubics = (own + 2 * shared) / 6
    terms = quartics + cubics
    # The quartic and cubic parts can cancel by chance, so their sum says nothing of later terms.
    # Those are put at a tenth of the smaller part.
    later = 0.1 * min(abs(quartics.mean()), abs(cubics.mean()))
    return float(terms.mean()), float(np.hypot(terms.std(ddof=1) / np.sqrt(count), later))


def _mean_remainder(top: Expansion, steps: NDArray) -> Estimate:
    """The mean of the log density less its quadratic part. Added to log Z, it is a lower bound."""

    def remainder(step: NDArray) -> float:
        values = top.objective(top.point + np.array([step, -step]))[0]
        bends = (top.pull(step[None], t)[0] for t in (1e-3, -1e-3))
        return float(values.mean() - top.value + np.vdot(step, sum(bends)) / 4)

    found = np.array(in_parallel(remainder, list(steps)))
    if not np.isfinite(found).all():
        return Estimate(-np.inf, np.inf)
    return Estimate(float(found.mean()), float(found.std(ddof=1) / np.sqrt(len(found))))


def rival_of(
    model: CompiledModel, top: Expansion, rng: np.random.Generator, monitor: Monitor
) -> NDArray | None:
    """Another high peak, if a climb from the far side of the prior's middle reaches one."""
    unguided = copy.copy(model)  # an initval would lead back to the same peak
    unguided.graph = replace(model.graph, initial_values={})
    moving, middle = top.metric.moving, starting_point(unguided, rng)
    start = np.where(moving, middle + 0.3 * (middle - top.point), top.point)
    if not np.isfinite(top.objective(start[None])[0][0]):
        return None
    blocks = list(model.blocks.values())
    other = preconditioned_lbfgs(begin(top.objective, start, moving), blocks, 1e-4, rng, monitor)
    between = top.objective((other.point + top.point)[None] / 2)[0][0]
    in_a_valley = not between > min(other.value, top.value) - 0.05
    high = other.value > top.value + 1 or (other.value > top.value - 5 and in_a_valley)
    return other.point if high else None
