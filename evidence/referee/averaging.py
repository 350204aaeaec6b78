"""Average over the models of a comparison, each weighted by its probability."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit, logsumexp, softmax

from ...inference.adapter.edits import simulated_observations
from ...inference.draws import labelled, pooled_values
from ...inference.monitor import RandomSeed, seed_of, stream
from ..checks import Checks
from ..families.comparison import Comparison
from ..result import Tabled


def _mixed(
    comparison: Comparison,
    draws_of: Callable[[Any], xr.Dataset],
    draws: int,
    rng: np.random.Generator,
    **join: Any,
) -> xr.Dataset:
    """Each draw comes from a model chosen by its probability, which ``model`` records.

    If a variable or a dimension has that name, the record is ``model_``.
    """
    if not comparison.reliable:
        warnings.warn(f"The weights are not reliable. {comparison.problems[0]}", stacklevel=3)
    counts = rng.multinomial(draws, comparison.table["probability"].to_numpy())
    parts, sources = [], []
    for name, count in zip(comparison.fits, counts, strict=True):
        if count:
            own = draws_of(name)
            if parts and not join and set(own) != set(parts[0]):
                raise ValueError(
                    f"The models predict {list(parts[0])} and {list(own)}. Use the same names."
                )
            size = own.sizes.get("draw", 1)
            own = own if "draw" in own.dims else own.expand_dims("draw")
            own = own.isel(draw=rng.choice(size, count, replace=count > size))
            parts.append(own)
            sources += [str(name)] * count
    pooled = xr.concat(parts, "draw", data_vars="all", join="outer", **join)
    label = "model"
    while label in pooled.variables or label in pooled.dims:
        label += "_"
    pooled = pooled.assign_coords({label: ("draw", sources)})
    pooled = pooled.isel(draw=rng.permutation(draws)).assign_coords(draw=np.arange(draws))
    return pooled.expand_dims(chain=[0]).assign_attrs(problems="\n".join(comparison.problems))


def _end_to_end(group: Any) -> xr.Dataset:
    dataset = group.to_dataset() if isinstance(group, xr.DataTree) else group
    if "chain" not in dataset.dims:
        return dataset
    chains = [dataset.isel(chain=i, drop=True) for i in range(dataset.sizes["chain"])]
    return xr.concat(chains, "draw", data_vars="all").drop_vars("draw", errors="ignore")


def average_parameters(
    comparison: Comparison,
    names: Sequence[str] | None = None,
    *,
    absent: float | None = None,
    draws: int = 4000,
    random_seed: RandomSeed = None,
) -> xr.DataTree:
    """The posterior of the named variables, averaged over the models.

    By default these are the variables that every model has. ``absent`` is the value that a
    variable, or an element of one, takes in a model without it, such as 0 for a slope.
    """
    posteriors = {
        name: _end_to_end(fit.idata["posterior"]) for name, fit in comparison.fits.items()
    }
    everywhere = [
        variable
        for variable, x in next(iter(posteriors.values())).items()
        if all(
            variable in p and _labels(p, variable) == _labels(x.to_dataset(), variable)
            for p in posteriors.values()
        )
    ]
    chosen = everywhere if names is None else [names] if isinstance(names, str) else list(names)
    for variable in chosen:
        if not any(variable in posterior for posterior in posteriors.values()):
            raise ValueError(f"No model has a variable '{variable}'.")
        if len({p[variable].dims for p in posteriors.values() if variable in p}) > 1:
            raise ValueError(
                f"'{variable}' must have the same dimensions in each model that has it."
            )
        if variable not in everywhere and absent is None:
            raise ValueError(
                f"Not every model has all of '{variable}'. Give its value there as absent=."
            )
    if not chosen:
        raise ValueError("The models share no variable. Name some, and give absent=.")

    def draws_of(name: Any) -> xr.Dataset:
        own = posteriors[name]
        own = own[[variable for variable in chosen if variable in own]]
        for variable in (variable for variable in chosen if variable not in own):
            like = next(p[variable] for p in posteriors.values() if variable in p).isel(draw=0)
            own = xr.merge(
                [own, xr.full_like(like, absent, float)], join="outer", fill_value=absent
            )
        return own

    fill = {} if absent is None else {"fill_value": absent}
    mixed = _mixed(comparison, draws_of, draws, stream(seed_of(random_seed), 0), **fill)
    return xr.DataTree.from_dict({"posterior": mixed})


def _labels(posterior: xr.Dataset, variable: Any) -> list[Any]:
    return [
        (dim, set(posterior[dim].values.tolist()))
        for dim in posterior[variable].dims
        if dim != "draw"
    ]


def average_predictions(
    comparison: Comparison,
    predictions: Mapping[Any, xr.DataTree] | None = None,
    *,
    draws: int = 4000,
    random_seed: RandomSeed = None,
) -> xr.DataTree:
    """Posterior predictive draws, averaged over the models.

    These are of new data at the observed inputs. For other inputs, pass as ``predictions`` what
    ``pm.sample_posterior_predictive`` gives for each model and its ``fit.idata``.
    """
    rng = stream(seed_of(random_seed), 0)

    def draws_of(name: Any) -> xr.Dataset:
        if predictions is not None:
            tree = predictions[name]
            return _end_to_end(
                tree["predictions" if "predictions" in tree else "posterior_predictive"]
            )
        fit = comparison.fits[name]
        model = fit.compiled()
        if not model.graph.observed:
            raise ValueError(f"'{name}' has no observed variable to predict.")
        values, count = pooled_values(model, fit.idata)
        data = simulated_observations(model, values, count if values else draws, rng)
        return labelled(model.graph, data, ["draw"]).drop_vars("draw")

    return xr.DataTree.from_dict({"posterior_predictive": _mixed(comparison, draws_of, draws, rng)})


@dataclass(repr=False, eq=False)
class Inclusion(Tabled):
    """For each feature, the Bayes factor of the models that have it over those that do not."""

    table: pd.DataFrame
    checks: Checks

    def plot(self, ax: Any = None) -> Any:
        from ..plots import plot_estimates

        return plot_estimates(self.table, "log_bf", "log Bayes factor for inclusion", ax)

    def _headline(self) -> str:
        return "Inclusion Bayes factors"


def _features(comparison: Comparison) -> dict[str, list[Any]]:
    """Each variable, and each labelled element, with the models that have it."""
    having: dict[str, list[Any]] = {}
    for name, fit in comparison.fits.items():
        graph = fit.compiled().graph
        for variable in graph.free:
            dims = graph.dims.get(variable, [])
            labels = graph.coords.get(dims[0], ()) if len(dims) == 1 else ()
            for feature in [variable, *(f"{variable}[{label}]" for label in labels)]:
                having.setdefault(feature, []).append(name)
    return {
        feature: names for feature, names in having.items() if len(names) < len(comparison.fits)
    }


def inclusion_factors(
    comparison: Comparison, features: Mapping[str, Iterable[Any]] | None = None
) -> Inclusion:
    """``features`` names the models that have each. By default they are read from the variables."""
    table, rows = comparison.table, {}
    log_posterior, errors, prior = (table[x].to_numpy() for x in ("log_posterior", "se", "prior"))
    for feature, having in (_features(comparison) if features is None else features).items():
        having = list(having)
        inside = np.array([name in having for name in comparison.fits])
        if inside.sum() != len(having) or not prior[inside].any() or not prior[~inside].any():
            raise ValueError(
                f"'{feature}' must name some, and not all, of {list(comparison.fits)}."
            )
        log_odds = logsumexp(log_posterior[inside]) - logsumexp(log_posterior[~inside])  # pyright: ignore[reportOperatorIssue]
        variance = sum(
            np.nansum((softmax(log_posterior[x]) * errors[x]) ** 2) for x in (inside, ~inside)
        )
        rows[feature] = {
            "log_bf": log_odds - np.log(prior[inside].sum() / prior[~inside].sum()),
            "se": np.sqrt(variance),
            "prior": prior[inside].sum(),
            "probability": expit(log_odds),
        }
    if not rows:
        raise ValueError("The models have the same variables. Name the features and their models.")
    return Inclusion(pd.DataFrame(rows).T.rename_axis("feature"), comparison.checks)
