"""The report of ``bayeszoo compare``."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from ...evidence import (
    Comparison,
    Evidence,
    accumulate,
    average_parameters,
    average_predictions,
    calibrate,
    inclusion_factors,
)
from ...evidence.ratio import comparability
from ..toolkit import (
    COLOURS,
    Report,
    Run,
    as_odds,
    as_probability,
    legend_above,
    new_figure,
    strength_of,
    with_error,
)
from ..toolkit.goodness_of_fit import check_observed

_MOST_ROWS, _MOST_PREDICTED = 60, 5000


def ranking_report(comparison: Comparison, failed: list[str]) -> Report:
    table, best = comparison.table, comparison.best
    answer = {
        "best": best,
        "probability": table["probability"][best],
        "probabilities": table["probability"].to_dict() | dict.fromkeys(failed),
    }
    if len(table) == 1:
        fit, subject = comparison.fits[best], "The only model" + " that was fitted" * bool(failed)
        headline = f"{subject}, {best!r}, has log Z = {with_error(fit.log_z, fit.se)}."
    else:
        second = table["log_posterior"].drop(best).idxmax()
        factor = comparison.bayes_factor(best, second)
        answer |= {"runner_up": second, "log_bf": factor.log_bf, "se": factor.se}
        headline = (
            f"The most probable model is {best!r} ({as_probability(answer['probability'])}). The "
            f"evidence {'for it over' if factor.log_bf >= 0 else 'against it and for'} {second!r} "
            f"is {as_odds(factor.log_bf)}, which is {strength_of(factor.log_bf, factor.se)} (log "
            f"Bayes factor {with_error(factor.log_bf, factor.se)})."
        )
    report = Report(headline, answer)
    report.warnings += comparability(
        {repr(name): fit.basis for name, fit in comparison.fits.items()}
    ).problems
    report.section("The evidence")
    _plot(report, "evidence", comparison, "Each log evidence, with its standard error.", len(table))
    columns = {"log_z": "log Z", "se": "se", "prior": "prior", "probability": "probability"}
    columns |= {"log_occam": "log Occam factor", "aic": "AIC", "bic": "BIC"}
    report.table(
        "comparison",
        table.loc[:, [*columns, "reliable"]].rename(columns=columns).reset_index(),
        "The probabilities suppose that one of these models is right, which the evidence cannot "
        "check. " + " ".join(comparison.notes),
        dict.fromkeys(["log Occam factor", "AIC", "BIC"], ".1f")
        | {"log Z": "±se", "prior": ".3g", "probability": "probability"},
    )
    return report


def add_checks(report: Report, comparison: Comparison, run: Run) -> None:
    """Check the winner's fit. The rows of a user's file may be in any order, even that of y."""
    report.checks, unchecked = check_observed(
        comparison.fits[comparison.best], run.rng, ordered=False
    )
    report.checked_model = str(comparison.best)
    if unchecked:
        report.text(unchecked)


def _plot(report: Report, name: str, result: Any, caption: str, rows: int | None = None) -> None:
    figure, axis = new_figure(height=3.0 if rows is None else 0.9 + 0.3 * rows)
    result.plot(axis)
    report.figure(name, figure, caption)


def add_averages(report: Report, comparison: Comparison, run: Run) -> None:
    report.section("Averaged over the models")
    report.text("Each model is weighted by its probability, so nothing here rests on one winner.")
    parts = {
        "inclusion Bayes factors": _add_inclusion,
        "averaged parameters": _add_parameters,
        "averaged predictions": _add_predictions,
    }
    for subject, add in parts.items():
        try:
            with warnings.catch_warnings():  # unreliable weights are announced at the top
                warnings.filterwarnings("ignore", "The weights are not reliable")
                add(report, comparison, run)
        except (ValueError, NotImplementedError) as error:
            report.text(f"There are no {subject}. {str(error).partition('. ')[0].rstrip('.')}.")


def _add_inclusion(report: Report, comparison: Comparison, run: Run) -> None:
    inclusion = inclusion_factors(comparison)
    table = inclusion.table
    if len(table) <= _MOST_ROWS:
        caption = "Above zero, the data favour the models that have the variable."
        _plot(report, "inclusion", inclusion, caption, len(table))
    report.answer["inclusion"] = table.to_dict("index")
    report.table(
        "inclusion",
        table.reset_index().rename(columns={"feature": "variable", "log_bf": "log Bayes factor"}),
        "The models that have each variable over those that do not, with the prior and posterior "
        "probabilities that it is needed.",
        {"log Bayes factor": "±se", "prior": ".3g", "probability": "probability"},
    )


def _add_parameters(report: Report, comparison: Comparison, run: Run) -> None:
    seed = run.seed_for("averaged parameters")
    posterior = average_parameters(comparison, random_seed=seed)["posterior"].to_dataset()
    rows = []
    for name, variable in posterior.data_vars.items():
        values = variable.isel(chain=0).transpose(..., "draw")
        if values.size <= _MOST_ROWS * posterior.sizes["draw"]:
            for index in np.ndindex(values.shape[:-1]):
                labels = [
                    str(values[d].values[i]) for d, i in zip(values.dims, index, strict=False)
                ]
                draws = values.to_numpy()[index].astype(float)
                label = f"{name}[{', '.join(labels)}]" if labels else name
                rows.append((label, draws.mean(), draws.std(), *np.quantile(draws, [0.025, 0.975])))
    if rows:
        report.table(
            "averaged-parameters",
            pd.DataFrame(rows, columns=["variable", "mean", "sd", "2.5%", "97.5%"]),
            f"The mean ± standard deviation of the variables that every model has, apart from any "
            f"with over {_MOST_ROWS} elements. An average has a meaning only if the variable means "
            "the same in each model.",
            {"mean": "±sd", "2.5%": "~sd", "97.5%": "~sd"},
        )


def _add_predictions(report: Report, comparison: Comparison, run: Run) -> None:
    compiled = [fit.compiled() for fit in comparison.fits.values()]
    observed = compiled[0].observations
    alike = all(
        x.observations.keys() == observed.keys()
        and all(np.array_equal(x.observations[name], y) for name, y in observed.items())
        for x in compiled
    )
    if not alike or not observed or any(x.graph.likelihood_terms for x in compiled):
        raise ValueError("The models do not hold their data in the same observed variables")
    if sum(y.size for y in observed.values()) > _MOST_PREDICTED:
        raise ValueError(f"They are shown for up to {_MOST_PREDICTED:,} observations")
    seed = run.seed_for("averaged predictions")
    predicted = average_predictions(comparison, draws=2000, random_seed=seed)
    for name, y in observed.items():
        draws = predicted["posterior_predictive"][name].to_numpy().reshape(2000, -1).astype(float)
        if draws.shape[1] != y.size:
            raise ValueError(f"The models give the elements of {name!r} different labels")
        low, middle, high = np.quantile(draws, [0.025, 0.5, 0.975], axis=0)
        frame = pd.DataFrame({"observed": y.ravel(), "median": middle, "2.5%": low, "97.5%": high})
        inside = int(((low <= y.ravel()) & (y.ravel() <= high)).sum())
        figure, axis = new_figure(height=3.0)
        order, x = np.argsort(draws.mean(axis=0), kind="stable"), np.arange(1, y.size + 1)
        band = {"color": COLOURS["fit"], "alpha": 0.2, "linewidth": 0, "step": "mid"}
        axis.fill_between(x, low[order], high[order], label="95% interval", **band)
        axis.plot(x, middle[order], color=COLOURS["fit"], label="median prediction")
        axis.plot(x, y.ravel()[order], "o", color=COLOURS["data"], markersize=3, label="data")
        axis.set_xlabel("observations, in order of their mean prediction")
        axis.set_ylabel(name, parse_math=False)
        legend_above(axis)
        caption = f"Averaged predictions. The 95% intervals hold {inside} of {y.size} observations."
        report.figure(f"predictions-{name}", figure, caption)
        report.export(f"predictions-{name}", frame)


def add_accumulation(report: Report, pair: dict[str, Evidence], run: Run) -> None:
    run.say("Refitting as the rows accumulate")
    (first, second), label = pair.values(), " over ".join(pair)
    growth = accumulate(first, second, **run.resumable("accumulation", pair.values()))
    report.section("As the data accumulate")
    _plot(report, "accumulation", growth, f"{label}, on the first rows in their stored order.")
    report.export("accumulation", growth.table.reset_index(), {"log_bf": "±se"})
    report.answer["accumulation"] = growth.table.reset_index().to_dict("list")
    if growth.problems:
        report.text(f"The points marked with a cross are not reliable. {growth.problems[0]}")


def add_calibration(
    report: Report, fits: dict[str, Evidence], size: int, weights: list[float] | None, run: Run
) -> None:
    run.say(f"Calibrating on {size} simulated data sets")
    settings = run.resumable("calibration", fits.values(), size, weights)
    calibration = calibrate(fits, size, weights, progressbar=run.progressbar, **settings)
    report.section("Calibration")
    verdict = "show no sign of miscalibration" if calibration.calibrated else "are miscalibrated"
    report.text(
        "Data sets like this one were simulated from each model, and the probabilities computed "
        f"again for each. In {len(calibration.truth)} simulations they {verdict} "
        f"(p = {calibration.p_value:.2g})."
    )
    _plot(report, "calibration", calibration, "Calibrated probabilities lie on the diagonal.")
    report.table(
        "calibration",
        calibration.table.reset_index().rename(columns={"mean_probability": "mean probability"}),
        "How often this design gives a Bayes factor of 10 or more for the true model (decisive), "
        "for another (misleading), or for none. Each model's mean probability should match its "
        "prior one. The standard error is that of the decisive share.",
        dict.fromkeys(["decisive", "inconclusive", "misleading", "se", "mean probability"], ".2f"),
    )
    report.warnings += [f"Calibration: {problem}" for problem in calibration.problems]
    report.answer["calibration"] = {
        "calibrated": calibration.calibrated,
        "p_value": calibration.p_value,
        "design": calibration.table.to_dict("index"),
    }
