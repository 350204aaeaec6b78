"""How a Bayes factor changes with the width of a prior.

The evidence under another prior is the posterior mean of the ratio of the priors, times the
evidence under the first. That fails where the new prior reaches past the draws, so the widest prior
is always fitted, and the draws of every fit are pooled (Veach and Guibas 1995). A width whose
weights still have a heavy tail or too large an error is fitted too, and joins the pool.
"""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray

from ..inference import EvidenceError
from ..inference.adapter import CompiledModel, audit, compile_graph
from ..inference.adapter.edits import has_width, log_prior_at, widened
from ..inference.draws import pooled_values
from ..inference.mixture import log_sum_exp
from ..inference.monitor import Monitor, Seed, entropy_of, stream
from .api import refit
from .bridge import pareto_shape
from .nulls import read_element
from .prior_mass import prior_mass
from .ratio import fit_all, problems_of, strength_of
from .remote import run_all
from .result import Evidence, Tabled
from .tempered import by_tempering

# A prior's width is seldom known to better than this factor, either way.
_PLAUSIBLE = 3.0
_ABOVE_ONE = np.array([1.25, 1.5, 2, 2.5, 3, 4, 5, 6.5, 8, 10])
_DEFAULT_FACTORS = np.r_[1 / _ABOVE_ONE, _ABOVE_ONE]


@dataclass(repr=False, eq=False)
class Sensitivity(Tabled):
    """``table`` gives the log Bayes factor for each factor by which the prior was widened."""

    variable: str
    table: pd.DataFrame
    problems: list[str]
    n_fits: int
    notes: Sequence[str] = ()

    @property
    def known(self) -> NDArray:
        """The factors that have a verdict. There is none where both models have no evidence."""
        factors = self.table.index.to_numpy()
        return factors[~np.isnan(self.table["log_bf"].to_numpy()) | (factors == 1)]

    @property
    def holds(self) -> tuple[float, float]:
        """The unbroken range of factors around 1 that favour the same model, or neither."""
        factors = self.known
        log_bf = self.table.loc[factors, "log_bf"].to_numpy()
        side = np.sign(log_bf) * [strength_of(x) != "inconclusive" for x in log_bf]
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
        from .plots import plot_factor_curve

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

    all_valid = is_valid(factors[0]) and is_valid(factors[-1])
    return np.array([all_valid or factor == 1 or is_valid(factor) for factor in factors])


class _Curve:
    """One model's log evidence at every factor."""

    def __init__(self, fit: Evidence, variable: str, factors: NDArray, entropy: list[int]) -> None:
        model = fit.compiled()
        graph, self.entropy = model.frozen_graph(), entropy
        name, mask = _elements(model, variable)
        self.graphs = [widened(graph, name, np.where(mask, x, 1.0)) for x in factors]
        self.models = [compile_graph(edited) for edited in self.graphs]
        # A width widens as it grows. A pm.Data may be a precision, or a lower bound.
        self.ends = [len(factors) - 1] if name in graph.free else [0, len(factors) - 1]
        self.changed = [name] if name in graph.free else [*graph.free, *graph.prior_terms]
        # Reweighting needs true draws with free labels, and data that the edit leaves alone.
        sorted_labels = mask.ndim > 0 and fit.diagnostics.get("label_orders", 1) > 1
        in_likelihood = name not in graph.free and name in graph.data_in_likelihood()
        self.reweighs = not (sorted_labels or in_likelihood or name in graph.transforms)
        self.fits = {} if fit.method == "laplace" else {int(np.flatnonzero(factors == 1)[0]): fit}
        self.log_z, self.se = np.full((2, len(factors)), np.nan)
        self.masses: Any = None

    def wanted(self, target_se: float) -> list[int]:
        """Reweight, and return the factors to fit next."""
        last = len(self.graphs) - 1
        required = self.ends if self.reweighs else range(last + 1)
        if missing := [i for i in required if i not in self.fits]:
            return missing
        sound = self._reweigh(target_se) if self.reweighs else np.ones(last + 1, bool)
        for i, fit in self.fits.items():
            self.log_z[i], self.se[i], sound[i] = fit.log_z, fit.se, True
        distance = np.abs(np.arange(last + 1)[:, None] - list(self.fits)).min(axis=1)
        return [] if sound.all() else [int(np.argmax(distance * ~sound))]

    @np.errstate(all="ignore")
    def _reweigh(self, target_se: float) -> NDArray:
        if self.masses is None:
            found = [
                prior_mass(x, target_se / 2, self.entropy, Monitor(), by_tempering)
                for x in self.models
            ]
            self.masses = np.array([x.estimate for x in found]).T
        fits = {i: fit for i, fit in self.fits.items() if fit.log_z > -np.inf}
        pools, counts = zip(
            *(pooled_values(self.models[0], x.idata) for x in fits.values()), strict=True
        )
        values = {name: np.concatenate([pool[name] for pool in pools]) for name in pools[0]}
        priors = np.array([log_prior_at(model, values, self.changed) for model in self.models])
        priors = np.fmax(priors, -np.inf) - self.masses[0][:, None]
        log_z, errors = np.array([(fit.log_z, fit.se) for fit in fits.values()]).T
        sources = priors[list(fits)] + (np.log(counts) - log_z)[:, None]
        log_weights = priors - log_sum_exp(sources)
        self.log_z = log_sum_exp(log_weights.T).copy()
        weights = np.exp(log_weights - self.log_z[:, None])
        parts = np.split(weights, np.cumsum(counts)[:-1], axis=1)
        # The draws of a fit are taken to be worth two thirds of their number.
        variance = 1.5 * sum(part.var(axis=1) * part.shape[1] for part in parts)
        reliance = weights @ np.exp(sources - log_sum_exp(sources)).T
        self.se = np.sqrt(variance + reliance**2 @ errors**2 + self.masses[1] ** 2)
        # The tail is judged among the draws that count, and is no danger where it is so light.
        tails = [
            pareto_shape(x) < 0.7 or w.max() < 3e-3
            for x, w in zip(log_weights, weights, strict=True)
        ]
        return (self.se <= target_se) & tails & self._covered(list(fits))

    def _covered(self, fitted: list[int]) -> NDArray:
        """No weight can show values that a prior allows and that every fitted prior forbids."""
        if len(self.ends) == 1:
            return np.ones(len(self.models), bool)
        rng, covered = stream(self.entropy, 0), []
        for model in self.models:
            values = model.values(model.draw(300, rng), rng)
            own, *others = (
                log_prior_at(x, values, self.changed) > -np.inf
                for x in (model, *(self.models[i] for i in fitted))
            )
            covered.append((np.any(others, axis=0) | ~own).all())
        return np.array(covered)


def prior_sensitivity(
    model_a: pm.Model | Evidence,
    model_b: pm.Model | Evidence,
    variable: str,
    factors: Sequence[float] | None = None,
    *,
    target_se: float = 0.05,
    executor: Executor | None = None,
    random_seed: Seed = None,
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
    grid, entropy = np.union1d(grid, [1.0]), entropy_of(random_seed)
    models = {"the first model": model_a, "the second model": model_b}
    fits = fit_all(models, entropy, executor, target_se=target_se / 2, **options)
    valid = np.ones(len(grid), bool)
    for fit in (fit for fit in fits.values() if _has(fit, variable)):
        valid &= _valid(fit, variable, grid)
    left_out = ", ".join(f"{factor:.3g}" for factor in grid[~valid])
    notes = [
        f"Left out, as they would let '{variable}' make the model invalid: {left_out}."
    ] * bool(left_out)
    grid = grid[valid]
    curves = {
        name: _Curve(fit, variable, grid, [*entropy, 1, side])
        for side, (name, fit) in enumerate(fits.items())
        if _has(fit, variable)
    }
    if not curves:
        raise EvidenceError(f"Neither model has a prior for '{variable}' with a width to change.")
    each = target_se / np.sqrt(len(curves))
    while tasks := [(curve, i) for curve in curves.values() for i in curve.wanted(each)]:
        jobs = [
            partial(refit, curve.graphs[i], each / 2, [*curve.entropy, i]) for curve, i in tasks
        ]
        for (curve, i), fit in zip(tasks, run_all(jobs, executor), strict=True):
            curve.fits[i] = fit
    a, b = (curves.get(name, fit) for name, fit in fits.items())
    problems = problems_of(fits) + [
        f"For {name} at {grid[i]:.3g} times the width: {problem}"
        for name, curve in curves.items()
        for i, fit in curve.fits.items()
        for problem in (fit.problems if fit is not fits[name] else [])
    ]
    with np.errstate(invalid="ignore"):
        log_bf = a.log_z - b.log_z
    table = pd.DataFrame(
        {
            "log_bf": log_bf,
            "se": np.hypot(a.se, b.se),
            "refitted": [any(i in x.fits for x in curves.values()) for i in range(len(grid))],
            "reliable": not problems,
        },
        index=pd.Index(grid, name="factor"),
    )
    return Sensitivity(
        variable, table, problems, sum(len(curve.fits) for curve in curves.values()), notes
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
