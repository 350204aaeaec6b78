"""Leave-one-out cross-validation from ArviZ (Vehtari et al. 2017), beside the evidence."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...inference.adapter import CompiledModel
from ...inference.adapter.edits import pointwise_likelihood
from ...inference.draws import pooled_values
from ...inference.monitor import in_time, time_limited, until_expired
from ..checks import Checks, judge, measured
from ..families.comparison import Comparison
from ..remote import run_sharing_time
from ..result import Evidence, Tabled

_MOST_NUMBERS = 50_000_000
_BATCH = 1000  # observations, between looks at the clock
WHY_THEY_DIFFER = (
    "The evidence scores how well the prior predicted all the data, and LOO how well the rest "
    "predict each point, so a needlessly wide prior costs evidence and hardly affects LOO."
)


@dataclass(repr=False, eq=False)
class CrossValidation(Tabled):
    """``difference`` is from the highest ``elpd_loo``, and ``se`` is its error."""

    table: pd.DataFrame
    checks: Checks
    notes: Sequence[str] = (WHY_THEY_DIFFER,)

    def plot(self, ax: Any = None) -> Any:
        from ..plots import plot_estimates

        return plot_estimates(self.table, "difference", "LOO score, relative to the highest", ax)

    def _headline(self) -> str:
        if np.isnan(self.table["elpd_loo"].to_numpy()).any():
            return "LOO cannot rank these models"
        by_loo, by_evidence = (str(self.table[x].idxmax()) for x in ("elpd_loo", "log_z"))
        if by_loo == by_evidence:
            return f"LOO and the evidence both rank '{by_loo}' first"
        return f"LOO ranks '{by_loo}' first, and the evidence '{by_evidence}'"


def _has_moving_support(model: CompiledModel, values: dict[str, Any]) -> bool:
    """Whether some observation becomes impossible a little outside the posterior."""
    if not model.dimension:
        return False
    rng = np.random.default_rng(0)
    points = model.points_of({name: x[:200] for name, x in values.items()}, rng)
    points = points[np.isfinite(points).all(axis=1)]
    wider = points + 2 * (points - points.mean(axis=0))
    terms = model.terms(wider)
    return bool((np.isfinite(terms.prior) & (terms.likelihood == -np.inf)).any())


def _scores(fit: Evidence) -> tuple[Any, float] | str:
    """Each observation's score and the worst Pareto shape, or why there are none."""
    from arviz_stats.loo import loo  # over a second to import

    model = fit.compiled()
    if model.graph.likelihood_terms or fit.log_z == -np.inf:
        return "its likelihood is not a product over observed values"
    if model.structure.marginalised and any(
        model.structure.shapes[x] for x in model.structure.marginalised
    ):
        return "its observations have discrete labels. Write it with pm.Mixture"
    values, count = pooled_values(model, fit.idata)
    if count * fit.basis.observations > _MOST_NUMBERS:
        return f"its draws times its observations exceed {_MOST_NUMBERS:,}"
    if _has_moving_support(model, values):
        return "the range of its data depends on a parameter, which LOO's weights cannot see"
    parts = [part for _, part in sorted(pointwise_likelihood(model, values, count).items())]
    pointwise = np.hstack([part.reshape(count, -1) for part in parts])
    if pointwise.shape[1] < 2:
        return "its data form a single observation"
    scores, shape = pointwise[0].copy(), -np.inf
    varying = np.flatnonzero(np.ptp(pointwise, axis=0) > 0)
    if not len(varying):
        return scores, 0.0
    for rows in until_expired(np.array_split(varying, 1 + len(varying) // _BATCH)):
        group = xr.Dataset({"y": (["chain", "draw", "row"], pointwise[None][..., rows])})
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the Pareto shape is reported below
            try:
                result: Any = loo(
                    xr.DataTree.from_dict({"log_likelihood": group}), pointwise=True, reff=0.7
                )
            except ValueError as error:
                return f"ArviZ cannot smooth its weights ({error})"
        scores[rows], shape = result.elpd_i.values, max(shape, float(result.pareto_k.max()))
    return scores, shape


@time_limited
def leave_one_out(comparison: Comparison, *, time_limit: float | None = None) -> CrossValidation:
    """PSIS-LOO for each model of a comparison, from the draws that its fit already has."""
    jobs = [partial(in_time, partial(_scores, fit)) for fit in comparison.fits.values()]
    found = {
        name: scores or "the time limit came first"
        for name, scores in zip(comparison.fits, run_sharing_time(jobs, None), strict=True)
    }
    scored = {name: x for name, x in found.items() if not isinstance(x, str)}
    if len({len(scores) for scores, _ in scored.values()}) > 1:
        found |= dict.fromkeys(scored, "the models divide the data into different observations")
        scored = {}
    best = max((scores for scores, _ in scored.values()), key=np.sum, default=0.0)
    rows, checks = [], Checks()
    for name, cause in found.items():
        scores, shape = scored.get(name, (np.array([np.nan]), np.nan))
        gaps = scores - best
        rows.append((scores.sum(), gaps.sum(), np.sqrt(gaps.size * gaps.var()), shape))
        checks += judge({"LOO applies": measured(name not in scored, name=name, cause=cause)})
        checks += judge({"LOO tail": shape}).within(f"For '{name}'") if name in scored else ()
    table = pd.DataFrame(
        rows, comparison.table.index, ["elpd_loo", "difference", "se", "pareto_shape"]
    )
    table.insert(0, "log_z", comparison.table["log_z"])
    return CrossValidation(table, checks + comparison.checks)
