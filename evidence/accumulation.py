"""The Bayes factor as the data accumulate, in the order in which they are stored."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from ..inference import EvidenceError
from ..inference.adapter import ModelGraph
from ..inference.adapter.edits import pointwise_likelihood, with_weighted_observations
from ..inference.draws import pooled_values
from ..inference.monitor import Seed, entropy_of
from .api import refit
from .ratio import fit_all, problems_of
from .remote import Checkpoint, run_all
from .result import Evidence, Tabled, with_error


@dataclass(repr=False, eq=False)
class Accumulation(Tabled):
    """``table`` gives the log Bayes factor after each number of observations."""

    table: pd.DataFrame
    problems: list[str]

    def plot(self, ax: Any = None) -> Any:
        from .plots import plot_factor_curve

        return plot_factor_curve(self.table, "observations", ax)

    def _headline(self) -> str:
        last = self.table.iloc[-1]
        return f"log BF = {with_error(last['log_bf'], last['se'])} after {last.name} observations"


def _shapes(name: str, fit: Evidence) -> dict[str, tuple[int, ...]]:
    """Of each observed variable's log density, whose first axis runs over the observations."""
    model = fit.compiled()
    values = {variable: x[:1] for variable, x in pooled_values(model, fit.idata)[0].items()}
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
    entropy: list[int],
) -> tuple[float, float, list[str]]:
    weights = {name: np.indices(shape)[0] < size for name, shape in shapes.items()}
    fit = refit(with_weighted_observations(graph, weights), target_se, entropy)
    return float(fit.log_z), float(fit.se), fit.problems


def accumulate(
    model_a: pm.Model | Evidence,
    model_b: pm.Model | Evidence,
    sizes: Sequence[int] | None = None,
    *,
    target_se: float = 0.05,
    executor: Executor | None = None,
    checkpoint: Checkpoint | None = None,
    random_seed: Seed = None,
    **options: Any,
) -> Accumulation:
    """The Bayes factor of ``model_a`` over ``model_b`` on the first ``sizes`` rows of the data."""
    entropy, each = entropy_of(random_seed), target_se / np.sqrt(2)
    models = {"the first model": model_a, "the second model": model_b}
    fits = fit_all(models, entropy, executor, target_se=each, **options)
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
    jobs = [
        partial(_after, int(size), graph, own, each, [*entropy, 1, side, int(size)])
        for side, (graph, own) in enumerate(
            zip((x.compiled().frozen_graph() for x in fits.values()), shapes, strict=True)
        )
        for size in grid
    ]
    log_z, errors, doubts = zip(*run_all(jobs, executor, None, checkpoint), strict=True)
    log_z, errors = np.reshape([log_z, errors], (2, 2, -1))
    table = pd.DataFrame(
        {
            "log_bf": log_z[0] - log_z[1],
            "se": np.hypot(*errors),
            "reliable": np.reshape([not x for x in doubts], (2, -1)).all(axis=0),
        },
        index=pd.Index(grid, name="observations"),
    )
    own = [
        f"After {size} rows: {x}"
        for size, found in zip([*grid, *grid], doubts, strict=True)
        for x in found
    ]
    return Accumulation(table, problems_of(fits) + own)
