"""The Bayes factor as the data accumulate, in the order in which they are stored."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...inference import EvidenceError
from ...inference.adapter import AnyModel, ModelGraph
from ...inference.adapter.edits import pointwise_likelihood, with_weighted_observations
from ...inference.monitor import RandomSeed, in_time, seed_of, time_limited
from ..api import refit
from ..checks import Check, Checks, judge, measured
from ..ratio import checks_of, fit_all
from ..remote import Checkpoint, run_all
from ..result import Estimate, Evidence, Tabled, with_error

_NOT_REACHED = np.nan, np.nan, judge({"time limit": measured(1, unfinished="this fit ended")})


@dataclass(repr=False, eq=False)
class Accumulation(Tabled):
    """``table`` gives the log Bayes factor after each number of observations."""

    table: pd.DataFrame
    checks: Checks

    def plot(self, ax: Any = None) -> Any:
        from ..plots import plot_factor_curve

        return plot_factor_curve(self.table, "observations", ax)

    def _headline(self) -> str:
        last = self.table.iloc[-1]
        return f"log BF = {with_error(last['log_bf'], last['se'])} after {last.name} observations"


def _shapes(name: str, fit: Evidence) -> dict[str, tuple[int, ...]]:
    """Of each observed variable's log density, whose first axis runs over the observations."""
    model = fit.compiled()
    values = model.values(np.zeros((1, model.dimension)), np.random.default_rng(0))
    shapes = {
        variable: x.shape[1:] for variable, x in pointwise_likelihood(model, values, 1).items()
    }
    lengths = {shape[:1] for shape in shapes.values()}
    if model.graph.likelihood_terms or len(lengths) != 1 or lengths == {()}:
        raise EvidenceError(
            f"The likelihood of {name} does not split into rows. Its data must be observed "
            "variables of one length, independent given the parameters."
        )
    return shapes


def _after(
    size: int,
    graph: ModelGraph,
    shapes: dict[str, tuple[int, ...]],
    target_se: float,
    seed: list[int],
) -> tuple[float, float, Checks]:
    weights = {name: np.indices(shape)[0] < size for name, shape in shapes.items()}
    fit = refit(with_weighted_observations(graph, weights), target_se, seed)
    return float(fit.log_z), float(fit.se), fit.checks


@time_limited
def accumulate(
    model_a: AnyModel | Evidence,
    model_b: AnyModel | Evidence,
    sizes: Sequence[int] | None = None,
    *,
    target_se: float = 0.05,
    executor: Executor | None = None,
    checkpoint: Checkpoint | None = None,
    random_seed: RandomSeed = None,
    **options: Any,
) -> Accumulation:
    """The Bayes factor of ``model_a`` over ``model_b`` on the first ``sizes`` rows of the data."""
    seed, each = seed_of(random_seed), target_se / np.sqrt(2)
    models = {"the first model": model_a, "the second model": model_b}
    fits = fit_all(models, seed, executor, target_se=each, **options)
    shapes = [_shapes(name, fit) for name, fit in fits.items()]
    rows, *others = {shape[0] for own in shapes for shape in own.values()}
    first, second = (
        np.concatenate(
            [y.reshape(len(y), -1) for y in x.compiled().observations.values()], axis=None
        )
        for x in fits.values()
    )
    if others or not np.array_equal(first, second):
        raise EvidenceError("The two models must hold their data in the same rows and order.")
    if sizes is None:
        # With an improper prior, the first few rows may leave the posterior improper too.
        fewest = min(rows, 1 + 2 * len(fits["the first model"].basis.improper))
        sizes = np.linspace(max(fewest, rows / 12), rows, 12).round().astype(int).tolist()
    grid = np.unique(sizes)
    if grid.dtype.kind != "i" or grid[0] < 1 or grid[-1] > rows:
        raise ValueError(f"sizes must be whole numbers from 1 to {rows}.")
    graphs = [fit.compiled().frozen_graph() for fit in fits.values()]
    cases = [(int(size), side) for size in grid for side in (0, 1)]
    jobs = [
        partial(_after, size, graphs[side], shapes[side], each, [*seed, 1, side, size])
        for size, side in cases
    ]
    found = run_all([partial(in_time, job) for job in jobs], executor, None, checkpoint)
    for i, (name, whole) in enumerate(fits.items() if grid[-1] == rows else (), -2):
        log_z, se, checks = found[i] or (whole.log_z, whole.se, whole.checks)
        last, again = Estimate(log_z, se), Estimate(whole.log_z, whole.se)
        gap = measured(last.distance(again, each / 2), name=name, first=last, second=again)
        found[i] = log_z, se, Checks(checks) + judge({"repeated fit": gap})
    log_z, errors, stored = zip(*(x or _NOT_REACHED for x in found), strict=True)
    doubts = [Checks(checks) for checks in stored]  # a checkpoint holds them as plain lists
    log_z, errors = (np.reshape(x, (-1, 2)).T for x in (log_z, errors))
    table = pd.DataFrame(
        {
            "log_bf": log_z[0] - log_z[1],
            "se": np.hypot(*errors),
            "reliable": np.reshape([x.passed for x in doubts], (-1, 2)).all(axis=1),
        },
        index=pd.Index(grid, name="observations"),
    )
    sizes_with: dict[Check, dict[int, None]] = {}
    for (size, _), checks in zip(cases, doubts, strict=True):
        for check in checks:
            sizes_with.setdefault(check, {})[size] = None
    own = (
        Checks([x]).within(f"After {', '.join(map(str, at))} rows") for x, at in sizes_with.items()
    )
    return Accumulation(table, sum(own, checks_of(fits)))
