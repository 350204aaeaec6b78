"""Simulation-based calibration of model probabilities (Schad et al. 2023).

Choose a model by its prior probability, draw parameters from its prior and data from its
likelihood, and compute every model's probability for those data. If the evidences are right, a
model given probability p made the data in a share p of the cases. The same simulations say how
often this design would give decisive or misleading evidence.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from ...inference import EvidenceError
from ...inference.adapter import (
    AnyModel,
    CompiledModel,
    ModelGraph,
    Potentials,
    compile_graph,
    read_model,
)
from ...inference.adapter.edits import simulated_observations, with_observations
from ...inference.draws import pooled_values
from ...inference.monitor import RandomSeed, in_time, monitored, seed_of, stream, time_limited
from ..api import refit
from ..checks import RULES, Checks, judge, measured
from ..families.comparison import Prior, prior_probabilities
from ..ratio import comparability, potentials_of
from ..remote import Checkpoint, run_all
from ..result import Basis, Evidence, Tabled

_SIMULATIONS_IN_A_JOB = 10


@dataclass(repr=False, eq=False)
class Calibration(Tabled):
    """``table`` has a row for each true model, and ``probabilities`` one for each data set."""

    table: pd.DataFrame
    probabilities: pd.DataFrame
    truth: pd.Series
    p_value: float
    checks: Checks
    notes: Sequence[str] = ()

    @property
    def calibrated(self) -> bool:
        return self.p_value >= RULES["calibration"].threshold

    def plot(self, ax: Any = None) -> Any:
        from ..plots import plot_calibration

        outcomes = np.array([self.truth == name for name in self.probabilities]).T
        shown = slice(1) if outcomes.shape[1] == 2 else slice(None)
        return plot_calibration(
            self.probabilities.to_numpy()[:, shown].ravel(), outcomes[:, shown].ravel(), ax
        )

    def _headline(self) -> str:
        if not len(self.truth):
            return "No simulation was finished"
        verdict = "No sign of miscalibration" if self.calibrated else "Miscalibrated"
        return f"{verdict} in {len(self.truth)} simulations (p = {self.p_value:.2g})"


def _simulate(
    name: Any, model: CompiledModel, count: int, seed: list[int]
) -> tuple[list[dict[str, NDArray]], Checks]:
    """The data sets, and the checks of any fit that drew them from the prior."""
    graph, rng, checks = model.frozen_graph(), stream(seed, 0), Checks()
    if graph.likelihood_terms or graph.shared_improper or not graph.observed:
        cause = (
            "an improper prior"
            if graph.shared_improper
            else "data that are not in observed variables"
        )
        raise EvidenceError(f"'{name}' has {cause}, so data cannot be simulated from it.")
    if graph.prior_terms or any(chart.draw is None for chart in model.structure.charts.values()):
        prior = refit(graph.prior_of(graph.free), 0.1, seed)
        checks = prior.checks.within(f"In drawing from the prior of '{name}'")
        pooled, size = pooled_values(prior.compiled(), prior.idata)
        rows = rng.choice(size, count, replace=count > size)
        values = {variable: x[rows] for variable, x in pooled.items()}
    else:
        whole = compile_graph(graph.prior_of(graph.free), sum_out=False)
        values = whole.values(whole.draw(count, rng), rng)
    try:
        data = simulated_observations(model, values, count, rng)
    except (NotImplementedError, ValueError) as error:
        raise EvidenceError(f"Data cannot be simulated from '{name}': {error}") from error
    return [{variable: x[i] for variable, x in data.items()} for i in range(count)], checks


def _fit_each(
    graphs: list[ModelGraph], cases: list[tuple[dict[str, NDArray], list[int]]], target_se: float
) -> list[list[tuple[float, str]]]:
    """Each model's log evidence for each case, and the first problem of that fit."""
    fits = [
        [
            refit(with_observations(graph, data), target_se, [*seed, k])
            for k, graph in enumerate(graphs)
        ]
        for data, seed in cases
    ]
    # Data that another model made may be impossible under this one, which is no failure.
    return [
        [(float(x.log_z), "".join(x.problems[:1]) if x.log_z > -np.inf else "") for x in row]
        for row in fits
    ]


def _p_value(probabilities: NDArray, outcomes: NDArray, rng: np.random.Generator) -> float:
    """Are the probabilities too high, too low, or too sure? The null is simulated from them."""
    log_odds = special.logit(np.clip(probabilities, 1e-12, 1 - 1e-12))
    labels = (rng.random((20_000, len(outcomes), 1)) > probabilities.cumsum(axis=1)[:, :-1]).sum(
        axis=2
    )
    rows, tails = np.arange(len(outcomes)), []
    for score in [*np.eye(probabilities.shape[1])[:, None, :].repeat(len(rows), 1), log_odds]:
        seen, null = score[rows, outcomes.argmax(axis=1)].sum(), score[rows, labels].sum(axis=1)
        tails.append(2 * (1 + min((null >= seen).sum(), (null <= seen).sum())) / (1 + len(null)))
    return float(min(1.0, min(tails) * len(tails)))


@time_limited
def calibrate(
    models: Mapping[Any, AnyModel | Evidence],
    simulations: int = 200,
    prior: Prior = None,
    *,
    decisive: float = 10.0,
    target_se: float = 0.1,
    potentials: Potentials | None = None,
    executor: Executor | None = None,
    checkpoint: Checkpoint | None = None,
    time_limit: float | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
) -> Calibration:
    """Simulate data sets like the observed one, and check the models' probabilities on them.

    Evidence counts as decisive when one model's Bayes factor over every other is at least
    ``decisive``, and as misleading when that model did not make the data. A call that is repeated
    with the same arguments, seed and ``checkpoint`` carries on from where it stopped.
    """
    if len(models) < 2 or simulations < 10 or not decisive > 1:
        raise ValueError("Calibration needs two models, ten simulations, and decisive above 1.")
    names, seed = list(models), seed_of(random_seed)
    weights = prior_probabilities(names, prior)
    compiled = [
        x.compiled()
        if isinstance(x, Evidence)
        else compile_graph(read_model(x, potentials_of(x, potentials)))
        for x in models.values()
    ]
    checks = comparability(
        {f"'{name}'": Basis.of(x) for name, x in zip(names, compiled, strict=True)}
    )
    for name, x in models.items():
        checks += x.checks.within(f"For '{name}'") if isinstance(x, Evidence) else ()
    if len({tuple(sorted((k, y.shape) for k, y in x.observations.items())) for x in compiled}) > 1:
        raise EvidenceError(
            "The models must give their observed variables the same names and shapes."
        )
    truth = np.sort(stream(seed, 0).choice(len(names), simulations, p=weights))
    data = []
    for k, count in enumerate(np.bincount(truth, minlength=len(names)).tolist()):
        made, own = _simulate(names[k], compiled[k], max(1, count), [*seed, 1, k])
        data, checks = data + made[:count], checks + own
    cases = [(one, [*seed, 2, i]) for i, one in enumerate(data)]
    graphs = [replace(model.frozen_graph(), deterministics={}) for model in compiled]
    # Each job has data from every model, so those that a time limit allows are a fair sample.
    stride = -(-simulations // _SIMULATIONS_IN_A_JOB)
    jobs = [
        partial(in_time, partial(_fit_each, graphs, cases[i::stride], target_se))
        for i in range(stride)
    ]
    with monitored(progressbar) as monitor:
        results = run_all(jobs, executor, partial(monitor.report, "Calibrating"), checkpoint)
    done = [i for i in range(simulations) if results[i % stride]]
    truth, rows = truth[done], [(results[i % stride] or [])[i // stride] for i in done]
    log_z = np.reshape([[value for value, _ in row] for row in rows], (-1, len(names)))
    with np.errstate(divide="ignore"):
        probabilities = special.softmax(log_z + np.log(weights), axis=1)
    if np.isnan(probabilities).any():
        raise EvidenceError("A model gave its own simulated data no evidence. Check its density.")
    outcomes = truth[:, None] == np.arange(len(names))
    p_value = _p_value(probabilities, outcomes, stream(seed, 3)) if done else np.nan
    doubts = [first for row in rows if (first := next((x for _, x in row if x), ""))]
    notes = [
        f"{len(doubts)} of the {len(done)} simulations had an unreliable fit. In the first: {first}"
        for first in doubts[:1]
    ]
    missing = simulations - len(done)
    last = f"the last {missing} of the {simulations} simulations"
    checks += judge({"time limit": measured(missing > 0, unfinished=last)})
    if done:
        share = measured(len(doubts) / len(done), account="".join(notes))
        checks += judge({"calibration": p_value, "simulated fits": share})
    return Calibration(
        _design_table(names, truth, log_z, probabilities, decisive),
        pd.DataFrame(probabilities, columns=pd.Index(names, tupleize_cols=False)),
        pd.Series([names[k] for k in truth]),
        p_value,
        checks,
        notes if checks[-1].passed else [],  # a problem says it otherwise
    )


def _design_table(
    names: list[Any], truth: NDArray, log_z: NDArray, probabilities: NDArray, decisive: float
) -> pd.DataFrame:
    ranked = np.sort(log_z, axis=1)
    clear, right = ranked[:, -1] - ranked[:, -2] >= np.log(decisive), log_z.argmax(axis=1) == truth
    cases = pd.DataFrame(
        {"decisive": clear & right, "inconclusive": ~clear, "misleading": clear & ~right}
    )
    table = pd.DataFrame(cases.groupby(truth).mean()).reindex(range(len(names)))
    table.insert(0, "simulations", np.bincount(truth, minlength=len(names)))
    table["se"] = np.sqrt(table["decisive"] * (1 - table["decisive"]) / table["simulations"])
    table["mean_probability"] = pd.DataFrame(probabilities).mean()
    return table.set_axis(pd.Index(names, name="true model", tupleize_cols=False))
