"""Probabilities of several models, beside the information criteria and the Occam factor."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from ...inference import EvidenceError
from ...inference.adapter import AnyModel
from ...inference.monitor import RandomSeed, in_time, time_limited
from ..checks import Checks
from ..ratio import BayesFactor, checks_of, fit_all, from_log, ratio_of
from ..remote import run_sharing_time
from ..result import Evidence, Tabled

type Prior = Mapping[Any, float] | Sequence[float] | None


@dataclass(repr=False, eq=False)
class Comparison(Tabled):
    """``table`` has a row for each model, in the order given. ``notes`` explain its blanks."""

    table: pd.DataFrame
    fits: dict[Any, Evidence]
    checks: Checks
    notes: Sequence[str] = ()

    @property
    def best(self) -> Any:
        """The name of the most probable model."""
        return self.table["probability"].idxmax()

    def bayes_factor(self, a: Any, b: Any) -> BayesFactor:
        priors = dict(zip(self.fits, self.table["prior"], strict=True))
        odds = float(priors[a] / priors[b]) if priors[a] and priors[b] else 1.0
        return ratio_of({f"'{a}'": self.fits[a], f"'{b}'" + " " * bool(a == b): self.fits[b]}, odds)

    def plot(self, ax: Any = None) -> Any:
        """Each model's log evidence relative to the best, with its error."""
        from ..plots import plot_comparison

        return plot_comparison(self.table, ax)

    def _headline(self) -> str:
        probability = self.table["probability"][self.best]
        headline = f"Most probable: '{self.best}', with probability {probability:.4g}"
        if len(self.fits) == 1:
            return headline
        second = self.table["log_posterior"].drop(self.best).idxmax()
        factor = self.bayes_factor(self.best, second)
        return f"{headline} (BF {from_log(factor.log_bf)} over '{second}', {factor.strength})"

    def _shown(self) -> pd.DataFrame:
        return self.table.drop(columns=["prior", "log_posterior", "log_l_max"])


def prior_probabilities(names: list[Any], prior: Prior) -> NDArray:
    if isinstance(prior, Mapping):
        if set(prior) != set(names):
            raise ValueError(f"prior must name exactly the models {names}, not {list(prior)}.")
        prior = [prior[name] for name in names]
    weights = np.ones(len(names)) if prior is None else np.asarray(prior, float)
    if weights.shape != (len(names),) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise ValueError(f"prior needs a non-negative weight for each of the {len(names)} models.")
    return weights / weights.sum()


def _probability_errors(log_posterior: NDArray, errors: NDArray) -> NDArray:
    """Shift each evidence by its error either way, which stays right where the errors are large."""
    shifts = np.diag(np.minimum(errors, 1e6))
    up, down = (softmax(log_posterior + sign * shifts, axis=1) for sign in (1, -1))
    return np.sqrt((((up - down) / 2) ** 2).sum(axis=0))


def _criteria(name: Any, fit: Evidence) -> tuple[dict[str, float], list[str]]:
    """AIC = 2k - 2 log L and BIC = k log N - 2 log L, at the maximum of the likelihood."""
    row = dict.fromkeys(["aic", "bic", "k", "n", "log_l_max", "log_occam"], np.nan)
    if "maximum" not in vars(fit) and not in_time(lambda: [fit.maximum]):
        return row, [f"'{name}' has no AIC, BIC or Occam factor, since the time limit came first."]
    maximum, basis = fit.maximum, fit.basis
    if maximum is None:
        cause = "its likelihood is zero" if fit.log_z == -np.inf else "it has too many unknowns"
        return row, [f"'{name}' has no AIC or BIC, since {cause}."]
    row["k"] = maximum.parameters
    row["n"] = np.nan if basis.hidden_data or not basis.observations else basis.observations
    if maximum.problems:
        return row, [f"'{name}' has no AIC, BIC or Occam factor. {maximum.problems[0]}"]
    top = maximum.log_likelihood
    row |= {"log_l_max": top, "log_occam": fit.log_z - top}
    row |= {"aic": 2 * row["k"] - 2 * top, "bic": row["k"] * np.log(row["n"]) - 2 * top}
    unknown = f"'{name}' has no BIC, since a likelihood term hides the number of observations."
    return row, [unknown] if np.isnan(row["n"]) else []


@time_limited
def compare(
    models: Mapping[Any, AnyModel | Evidence],
    prior: Prior = None,
    *,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    **options: Any,
) -> Comparison:
    """Compare named models, or finished fits, of the same data.

    ``prior`` holds their prior probabilities, equal by default. An ``executor``, such as a Dask
    client, fits the models side by side. The other ``options`` are those of ``log_evidence``, but
    ``time_limit`` is for the whole call.
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("compare takes a dict of one or more named models or fits.")
    names = list(models)
    weights = prior_probabilities(names, prior)
    quoted = fit_all(
        {f"'{name}'": model for name, model in models.items()}, random_seed, executor, **options
    )
    fits = dict(zip(names, quoted.values(), strict=True))
    log_z, errors = np.array([(fit.log_z, fit.se) for fit in fits.values()]).T
    with np.errstate(divide="ignore"):
        log_posterior = log_z + np.log(weights)
    if not np.isfinite(log_posterior).any():
        raise EvidenceError("The data are impossible under every model.")
    log_posterior -= np.logaddexp.reduce(log_posterior)
    criteria = run_sharing_time([partial(_criteria, *item) for item in fits.items()], None)
    rows, notes = zip(*criteria, strict=True)
    table = pd.DataFrame(
        {
            "log_z": log_z,
            "se": errors,
            "probability": np.exp(log_posterior),
            "probability_se": _probability_errors(log_posterior, errors),
            "reliable": [fit.reliable for fit in fits.values()],
            **{column: [row[column] for row in rows] for column in rows[0]},
            "prior": weights,
            "log_posterior": log_posterior,
        },
        index=pd.Index(names, name="model", tupleize_cols=False),
    ).astype({"k": "Int64", "n": "Int64"})
    return Comparison(table, fits, checks_of(quoted), [note for own in notes for note in own])
