"""How a Bayes factor changes with the width of a prior.

The evidence under another prior is the posterior mean of the ratio of the priors, times the
evidence under the first. That fails where the new prior reaches past the draws, so the widest prior
is always fitted, and the draws of every fit are pooled (Veach and Guibas 1995). A width whose
weights still have a heavy tail or too large an error is fitted too, and joins the pool.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...inference import EvidenceError
from ...inference.adapter import (
    AnyModel,
    CompiledModel,
    ModelGraph,
    audit,
    compile_graph,
)
from ...inference.adapter.edits import has_width, log_prior_at, widened
from ...inference.draws import pooled_values
from ...inference.monitor import (
    Monitor,
    RandomSeed,
    in_time,
    seed_of,
    stream,
    time_limited,
    until_expired,
)
from ...inference.proposals.mixture import log_sum_exp
from ..api import refit
from ..checks import Checks, judge, measured
from ..methods.bridge import pareto_shape
from ..methods.prior_mass import prior_mass
from ..ratio import checks_of, fit_all, preference
from ..remote import run_all
from ..result import Estimate, Evidence, Tabled
from .nulls import read_element

# A prior's width is seldom known to better than this factor, either way.
_PLAUSIBLE = 3.0
_ABOVE_ONE = np.array([1.25, 1.5, 2, 2.5, 3, 4, 5, 6.5, 8, 10])
_DEFAULT_FACTORS = np.r_[1 / _ABOVE_ONE, _ABOVE_ONE]


@dataclass(repr=False, eq=False)
class Sensitivity(Tabled):
    """``table`` gives the log Bayes factor for each factor by which the prior was widened."""

    variable: str
    table: pd.DataFrame
    checks: Checks
    n_fits: int
    notes: Sequence[str] = ()

    @property
    def known(self) -> NDArray:
        """The factors that have a verdict: they were reached, and some model has evidence."""
        factors = self.table.index.to_numpy()
        return factors[~np.isnan(self.table["log_bf"].to_numpy()) | (factors == 1)]

    @property
    def holds(self) -> tuple[float, float]:
        """The unbroken range of factors around 1 that favour the same model, or neither."""
        factors = self.known
        estimates = self.table.loc[factors, ["log_bf", "se"]].to_numpy()
        side = np.array([preference(log_bf, se) for log_bf, se in estimates])
        differs = factors[side != side[factors == 1]]
        low, high = differs[differs < 1].max(initial=0), differs[differs > 1].min(initial=np.inf)
        kept = factors[(low < factors) & (factors < high)]
        return float(kept.min()), float(kept.max())

    @property
    def fragile(self) -> bool:
        """Whether the conclusion changes within a factor of three of the width as written."""
        factors, (low, high) = self.known, self.holds
        near = factors[np.abs(np.log(factors)) <= np.log(_PLAUSIBLE) + 1e-9]
        return bool(near.min() < low or near.max() > high)

    def plot(self, ax: Any = None) -> Any:
        from ..plots import plot_factor_curve

        ax = plot_factor_curve(self.table, f"width of the prior on {self.variable}, relative", ax)
        ax.set_xscale("log")
        ax.axvline(1, color="0.6", linestyle=":")
        return ax

    def _headline(self) -> str:
        low, high = self.holds
        turns = ", so it turns on that prior" if self.fragile else ""
        span = f"{low:.3g} to {high:.3g} times the width of '{self.variable}'"
        return f"The conclusion holds for {span}{turns}"


def _elements(model: CompiledModel, variable: str) -> tuple[str, NDArray]:
    if variable in model.graph.named_data:
        return variable, np.array(True)
    name, index = read_element(model, variable)
    mask = np.zeros(model.structure.shapes[name] if index else (), bool)
    mask[index] = True
    return name, mask


def _valid(fit: Evidence, variable: str, factors: NDArray) -> NDArray:
    """A wider uniform prior may reach values, such as a negative scale, that the model forbids."""
    graph, (name, mask) = fit.compiled().frozen_graph(), _elements(fit.compiled(), variable)

    def is_valid(factor: float) -> bool:
        edited = compile_graph(widened(graph, name, np.where(mask, factor, 1.0)))
        try:
            audit(edited)
        except EvidenceError:
            return False
        return True

    if all(map(is_valid, until_expired(factors[[0, -1]]))):
        return np.ones(len(factors), bool)
    return np.array([factor == 1 or is_valid(factor) for factor in until_expired(factors)])


class _Refit(NamedTuple):
    log_z: float
    se: float
    checks: Checks
    idata: Any


def _refit(graph: ModelGraph, target_se: float, seed: list[int], draws: bool) -> _Refit:
    fit = refit(graph, target_se, seed)
    return _Refit(fit.log_z, fit.se, fit.checks, fit.idata if draws else None)


class _Curve:
    """One model's log evidence at every factor."""

    def __init__(
        self, fit: Evidence, variable: str, factors: NDArray, target_se: float, seed: list[int]
    ) -> None:
        model, self.target_se = fit.compiled(), target_se
        graph, self.seed = model.frozen_graph(), seed
        name, mask = _elements(model, variable)
        self.graphs = [widened(graph, name, np.where(mask, x, 1.0)) for x in factors]
        # The widest prior is fitted. For a pm.Data, such as a precision, either end may be it.
        self.ends = [len(factors) - 1] if name in graph.free else [0, len(factors) - 1]
        self.changed = [name] if name in graph.free else [*graph.free, *graph.prior_terms]
        # Reweighting fails if the edit changes the likelihood, a transform or a sorted component.
        sorted_labels = mask.ndim > 0 and fit.diagnostics.get("label_orders", 1) > 1
        in_likelihood = name not in graph.free and name in graph.data_in_likelihood()
        self.reweighs = not (sorted_labels or in_likelihood or name in graph.transforms)
        one = int(np.flatnonzero(factors == 1)[0])
        self.fits: dict[int, Evidence | _Refit] = {} if fit.method == "laplace" else {one: fit}
        self.log_z, self.se = np.full((2, len(factors)), np.nan)
        self.log_z[one], self.se[one] = fit.log_z, fit.se
        self.checks: dict[int, Checks] = {}

    @cached_property
    def models(self) -> list[CompiledModel]:
        return [compile_graph(edited) for edited in until_expired(self.graphs)]

    @cached_property
    def masses(self) -> NDArray:
        """The log mass of each prior, and its error. One in doubt gets a fit, which says why."""
        found = [
            prior_mass(x, self.target_se / 2, self.seed, Monitor(), "smc")
            for x in until_expired(self.models)
        ]
        return np.array([(x.log_z, x.se if checks.passed else np.inf) for x, checks in found]).T

    def add(self, i: int, fit: Evidence | _Refit) -> None:
        self.fits[i], self.log_z[i], self.se[i] = fit, fit.log_z, fit.se

    def wanted(self) -> list[int]:
        """Reweight, and return the factors to fit next."""
        count = len(self.graphs)
        missing = [i for i in (self.ends if self.reweighs else range(count)) if i not in self.fits]
        if missing or not self.reweighs:
            return missing
        log_z, se, sound = self._reweigh()
        self.log_z, self.se = np.where(sound, [log_z, se], np.nan)
        for i, fit in self.fits.items():
            self.add(i, fit)
            sound[i] = True
            if fit.log_z > -np.inf or log_z[i] > -np.inf:
                own, pooled = Estimate(fit.log_z, fit.se), Estimate(log_z[i], se[i])
                excess = measured(pooled.above(own, margin=0.1), own=own, pooled=pooled)
                self.checks[i] = judge({"other widths": excess})
        distance = np.abs(np.arange(count)[:, None] - list(self.fits)).min(axis=1)
        return [] if sound.all() else [int(np.argmax(distance * ~sound))]

    @np.errstate(all="ignore")
    def _reweigh(self) -> tuple[NDArray, NDArray, NDArray]:
        """The log evidence at each factor, its error, and whether the weights can be trusted."""
        fits = {i: fit for i, fit in self.fits.items() if fit.log_z > -np.inf}
        pools, counts = zip(
            *(pooled_values(self.models[0], x.idata) for x in fits.values()), strict=True
        )
        values = {name: np.concatenate([pool[name] for pool in pools]) for name in pools[0]}
        priors = [log_prior_at(x, values, self.changed) for x in until_expired(self.models)]
        priors = np.fmax(priors, -np.inf) - self.masses[0][:, None]
        log_z, errors = np.array([(fit.log_z, fit.se) for fit in fits.values()]).T
        sources = priors[list(fits)] + (np.log(counts) - log_z)[:, None]
        log_weights = priors - log_sum_exp(sources)
        pooled = log_sum_exp(log_weights.T)
        weights = np.exp(log_weights - pooled[:, None])
        parts = np.split(weights, np.cumsum(counts)[:-1], axis=1)
        # The draws of a fit are taken to be worth two thirds of their number.
        variance = 1.5 * sum(part.var(axis=1) * part.shape[1] for part in parts)
        reliance = weights @ np.exp(sources - log_sum_exp(sources)).T
        se = np.sqrt(variance + reliance**2 @ errors**2 + self.masses[1] ** 2)
        # A heavy Pareto tail is harmless while no draw holds 0.3% of the weight.
        tails = [
            pareto_shape(x) < 0.7 or w.max() < 3e-3
            for x, w in zip(log_weights, weights, strict=True)
        ]
        return pooled, se, (se <= self.target_se) & tails & self._covered(list(fits))

    def _covered(self, fitted: list[int]) -> NDArray:
        """No weight can show values that a prior allows and that every fitted prior forbids."""
        if len(self.ends) == 1:
            return np.ones(len(self.models), bool)
        rng, covered = stream(self.seed, 0), []
        for model in until_expired(self.models):
            values = model.values(model.draw(300, rng), rng)
            own, *others = (
                log_prior_at(x, values, self.changed) > -np.inf
                for x in (model, *(self.models[i] for i in fitted))
            )
            covered.append((np.any(others, axis=0) | ~own).all())
        return np.array(covered)


def _sweep(curves: list[_Curve], executor: Executor | None) -> bool:
    """Fit and reweight until every factor is known. False if the time runs out first."""
    while tasks := in_time(lambda: [(curve, i) for curve in curves for i in curve.wanted()]):
        jobs = [
            partial(_refit, x.graphs[i], x.target_se / 2, [*x.seed, i], x.reweighs)
            for x, i in tasks
        ]
        fits = run_all([partial(in_time, job) for job in jobs], executor)
        for (curve, i), fit in zip(tasks, fits, strict=True):
            if fit is not None:
                curve.add(i, fit)
        if None in fits:
            return False
    return tasks is not None


@time_limited
def prior_sensitivity(
    model_a: AnyModel | Evidence,
    model_b: AnyModel | Evidence,
    variable: str,
    factors: Sequence[float] | None = None,
    *,
    target_se: float = 0.05,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    **options: Any,
) -> Sensitivity:
    """The log Bayes factor of ``model_a`` over ``model_b`` as one prior is widened and narrowed.

    ``variable`` names a free variable, an element such as ``"beta[age]"``, or a ``pm.Data`` that a
    prior uses. It changes in each model that has it. ``factors`` multiply its width, and run from a
    tenth to ten by default. Fits may stand for the models.
    """
    grid = _DEFAULT_FACTORS if factors is None else np.asarray(factors, float)
    if grid.ndim != 1 or not ((grid > 0) & (grid < np.inf)).all():
        raise ValueError("factors must be a list of positive numbers.")
    grid, seed = np.union1d(grid, [1.0]), seed_of(random_seed)
    models = {"the first model": model_a, "the second model": model_b}
    fits = fit_all(models, seed, executor, target_se=target_se / 2, **options)
    varied = [fit for fit in fits.values() if _has(fit, variable)]
    if not varied:
        raise EvidenceError(f"Neither model has a prior for '{variable}' with a width to change.")
    checked = in_time(lambda: [_valid(fit, variable, grid) for fit in varied])
    valid = np.all([np.ones(len(grid), bool), *(checked or ())], axis=0)
    left_out = ", ".join(f"{factor:.3g}" for factor in grid[~valid])
    notes = [
        f"Left out, as they would let '{variable}' make the model invalid: {left_out}."
    ] * bool(left_out)
    grid, each = grid[valid], target_se / np.sqrt(len(varied))
    curves = {
        name: _Curve(fit, variable, grid, each, [*seed, 1, side])
        for side, (name, fit) in enumerate(fits.items())
        if _has(fit, variable)
    }
    whole = _sweep(list(curves.values()), executor)
    a, b = (curves.get(name, fit) for name, fit in fits.items())
    checks = checks_of(fits)
    for name, curve in curves.items():
        for i, fit in curve.fits.items():
            own = Checks(() if fit is fits[name] else fit.checks) + curve.checks.get(i, ())
            checks += own.within(f"For {name} at {grid[i]:.3g} times the width")
    checks += judge({"time limit": measured(not whole, unfinished="every width was reached")})
    with np.errstate(invalid="ignore"):
        log_bf = a.log_z - b.log_z
    table = pd.DataFrame(
        {
            "log_bf": log_bf,
            "se": np.hypot(a.se, b.se),
            "refitted": [any(i in x.fits for x in curves.values()) for i in range(len(grid))],
            "reliable": checks.passed,
        },
        index=pd.Index(grid, name="factor"),
    )
    return Sensitivity(
        variable, table, checks, sum(len(curve.fits) for curve in curves.values()), notes
    )


def _has(fit: Evidence, variable: str) -> bool:
    model = fit.compiled()
    if variable in model.graph.named_data:
        return has_width(model.graph, variable)
    try:
        read_element(model, variable)
    except EvidenceError:
        return False
    return True
