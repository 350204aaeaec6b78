"""Which predictors matter, and which kind of classifier predicts better? (Ng and Jordan 2002)"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pymc as pm
from scipy import stats

from ...data import InputError
from ...data.classes import Rows, choose_columns, read_rows
from ...evidence import Evidence, bayes_factor, log_evidence
from ...evidence.referee.class_scores import FOLDS, folds
from ...inference import gibbs
from ...models.classifiers import Attribute, logistic, naive_bayes
from ...models.classifiers_simulator import ROWS, patients
from ..toolkit import (
    Report,
    Run,
    TableOptions,
    add_sensitivity,
    check_classes,
    comma_separated,
    option,
    posterior_draws,
    row_log_likelihoods,
)
from .report import add_predictions, add_weights, predictor_report
from .scores import grouped_least_squares, naive_bayes_weights, predicted_log_odds

PREDICTIVE_DRAWS = 400

type Subset = tuple[str, ...]


@dataclass(frozen=True)
class Options(TableOptions):
    columns: str | None = option(
        None, "The predictors, then the class. Default: every column.", "X1,X2,...,CLASS"
    )
    target: str | None = option(None, "The class, if it is not the last column.", "COLUMN")
    positive: str | None = option(None, "The value of the class to predict.", "VALUE")
    categorical: str | None = option(None, "Numeric columns that are category codes.", "X1,X2")
    weight_sd: float = option(
        2.5,
        "Prior standard deviation of each weight: log odds for one sd of a measurement.",
        "SD",
        positive=True,
    )


def analyse(options: Options, run: Run) -> Report:
    rows = _rows(options, run)
    attributes, y = [Attribute(*each) for each in rows.predictors], rows.y
    labels = {each.name: each.labels for each in attributes}
    regression = partial(logistic, weight_sd=options.weight_sd)

    # Each predictor's Bayes factor, given all the others; then elimination.
    @cache
    def fit(subset: Subset) -> Evidence:
        left_out = ", ".join(name for name in labels if name not in subset)
        model = regression([each for each in attributes if each.name in subset], y)
        return run.fit(f"without {left_out}" if left_out else "all predictors", model)

    full = fit(tuple(labels))
    without = {name: fit(tuple(x for x in labels if x != name)) for name in labels}
    factors = {name: bayes_factor(full, each) for name, each in without.items()}
    path = eliminate(labels, fit, options.weight_sd)

    some = posterior_draws(full.idata, PREDICTIVE_DRAWS)
    p = np.exp(row_log_likelihoods(regression(attributes, np.ones_like(y)), some))
    measurements = [each.values for each in attributes if not each.levels]
    check = check_classes(y, p, measurements, run.rng("goodness of fit"))
    report = predictor_report(rows.outcome, regression(attributes, y), factors, path, check)

    # Narrowing the prior to a third raises a log Bayes factor by at most log 3 for each weight, and
    # leaves about a ninth or more of a positive one. So only close calls need a sensitivity curve.
    curves = {}
    for name, factor in factors.items():
        if name == attributes[-1].name or -1.5 - 1.1 * len(labels[name]) < factor.log_bf < 10:
            # A narrow prior moves this posterior far, and a looser error would rest on its tails.
            curve = run.sensitivity(full, without[name], "weight_sd", target_se=0.05)
            curves[f"keeping {name}"] = curve
    add_sensitivity(report, curves, "--weight-sd", chosen=options.weight_sd != Options.weight_sd)

    # The same weights, three ways.
    generative = naive_bayes(attributes, y)
    run.keep_draws("naive Bayes", trace := by_gibbs(generative, run.seed_for("naive Bayes")))
    fitted = posterior_draws(full.idata)["weight"]
    implied = naive_bayes_weights(attributes, posterior_draws(trace))
    estimates = {
        "logistic": (fitted.mean(axis=0), fitted.std(axis=0)),
        "naive Bayes": (implied.mean(axis=0), implied.std(axis=0)),
        "grouped least squares": grouped_least_squares(attributes, y),
    }
    add_weights(report, [x for each in labels.values() for x in each], estimates, generative)

    # To score another classifier, add its model and its sampler here.
    classifiers: dict[str, Any] = {"logistic": (regression, by_evidence)}
    if measurements:
        own = partial(naive_bayes, shared_variance=False)
        classifiers["naive Bayes, shared variances"] = naive_bayes, by_gibbs
        classifiers["naive Bayes, own variances"] = own, by_gibbs
    else:
        classifiers["naive Bayes"] = naive_bayes, by_gibbs
    add_predictions(report, held_out(classifiers, attributes, y, run), y)
    return report


def _rows(options: Options, run: Run) -> Rows:
    if options.data is None:
        if options.columns or options.target or options.categorical:
            raise InputError("Columns are chosen from a file: give one with --data.")
        run.simulated(
            f"{ROWS} invented patients, whose attributes are independent given the class. Height "
            "has no effect. The draw was not selected."
        )
        frame, notes = patients(np.random.default_rng(0)), []
    else:
        columns, codes = (comma_separated(x or "") for x in (options.columns, options.categorical))
        frame, notes = choose_columns(run.table(options), columns, options.target, codes)
    rows = read_rows(frame, options.positive)
    run.data_notes += rows.notes + notes
    return rows


def eliminate(
    labels: dict[str, list[str]], fit: Callable[[Subset], Evidence], weight_sd: float
) -> dict[Subset, Evidence]:
    """Drop the weakest predictor for as long as that raises the evidence.

    The weakest is found from the posterior in hand, by Savage and Dickey's ratio with a Gaussian
    for the posterior. So each step needs one new fit, and not one for every predictor.
    """
    path = [tuple(labels)]
    while subset := path[-1]:
        weights = posterior_draws(fit(subset).idata)["weight"] / weight_sd
        edges, for_zero = np.cumsum([len(labels[name]) for name in subset])[:-1], []
        for own in np.split(weights, edges, axis=1):
            zero = np.zeros(own.shape[1])
            posterior = stats.multivariate_normal.logpdf(zero, own.mean(axis=0), np.cov(own.T))  # pyright: ignore[reportArgumentType]
            for_zero.append(posterior - stats.norm.logpdf(zero).sum())
        smaller = tuple(name for name in subset if name != subset[np.argmax(for_zero)])
        if fit(smaller).log_z <= fit(subset).log_z:
            break
        path.append(smaller)
    return {subset: fit(subset) for subset in path}


def by_evidence(model: pm.Model, seed: int) -> Any:
    return log_evidence(model, target_se=0.2, random_seed=seed, progressbar=False).idata


def by_gibbs(model: pm.Model, seed: int) -> Any:
    """Every conditional of naive Bayes is conjugate and all but independent, so few sweeps do."""
    return gibbs(model, draws=25, tune=10, chains=16, random_seed=seed, quiet=True)


def held_out(
    classifiers: dict[str, Any], attributes: list[Attribute], y: np.ndarray, run: Run
) -> dict[str, np.ndarray]:
    """Each classifier's log odds for every row, from a fit that never saw that row's class."""
    log_odds = {name: np.empty(y.size) for name in classifiers}
    for fold, (training, test) in enumerate(folds(y, run.rng("folds")), 1):
        run.say(f"Predicting held-out fold {fold} of {FOLDS}")
        seen, unseen = ([x.rows(kept) for x in attributes] for kept in (training, test))
        for name, (model_of, sample) in classifiers.items():
            trace = sample(model_of(seen, y[training]), run.seed_for(f"fold {fold}"))
            draws = posterior_draws(trace, PREDICTIVE_DRAWS)
            log_odds[name][test] = predicted_log_odds(partial(model_of, unseen), test.size, draws)
    return log_odds
