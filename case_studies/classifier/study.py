"""Which predictors matter, and which kind of classifier predicts better? (Ng and Jordan 2002)"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pymc as pm
from scipy import stats

from ...data import InputError
from ...evidence import Evidence, bayes_factor, log_evidence
from ...inference import gibbs
from ...models import classifiers_simulator as simulator
from ...models.classifiers import Attribute, logistic, naive_bayes
from ..toolkit import Report, Run, SeriesOptions, TableOptions, option, posterior_draws
from . import scores
from .report import Findings, classifier_report
from .rows import Rows, choose_columns, read_rows

type Subset = tuple[int, ...]

PREDICTIVE_DRAWS = 400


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
    attributes, y = rows.attributes, rows.y
    everything = tuple(range(len(attributes)))

    def model_of(subset: Subset) -> pm.Model:
        return logistic([attributes[i] for i in subset], y, options.weight_sd)

    @cache
    def fit(subset: Subset) -> Evidence:
        left_out = ", ".join(attributes[i].name for i in everything if i not in subset)
        return run.fit(f"without {left_out}" if left_out else "all predictors", model_of(subset))

    full, without = fit(everything), [fit(_less(everything, i)) for i in everything]
    factors = [bayes_factor(full, each) for each in without]
    path = _eliminate(attributes, fit, options.weight_sd)
    # A third of the width wins each weight at most log 3, and keeps about a ninth of any support
    # or more. So only the close calls can turn on it.
    close = [
        i
        for i in everything
        if i == everything[-1] or -1.5 - 1.1 * len(attributes[i].labels) < factors[i].log_bf < 10
    ]
    # Narrow priors move this posterior far, and a looser error would rest on its thinnest tails.
    sensitivities = {
        attributes[i].name: run.sensitivity(full, without[i], "weight_sd", target_se=0.05)
        for i in close
    }

    generative = naive_bayes(attributes, y)
    trace = _conjugate_draws(generative, run.seed_for("naive Bayes"))
    run.keep_draws("naive Bayes", trace)
    draws = posterior_draws(full.idata)
    p = scores.class_probabilities(
        model_of(everything), posterior_draws(full.idata, PREDICTIVE_DRAWS)
    )
    return classifier_report(
        Findings(
            rows=rows,
            models=(model_of(everything), generative),
            factors=factors,
            path=[([attributes[i].name for i in subset], fit(subset)) for subset in path],
            sensitivities=sensitivities,
            width_given=options.weight_sd != Options.weight_sd,
            weights=draws["weight"],
            implied_weights=scores.naive_bayes_weights(attributes, posterior_draws(trace)),
            least_squares=scores.grouped_least_squares(attributes, y),
            held_out=_held_out(rows, options.weight_sd, run),
            check=scores.check_logistic(attributes, y, p, run.rng("goodness of fit")),
        )
    )


def _rows(options: Options, run: Run) -> Rows:
    if options.data is None:
        if options.columns or options.target or options.categorical:
            raise InputError("Columns are chosen from a file: give one with --data.")
        run.simulated(
            f"{simulator.ROWS} invented patients, whose attributes are independent given the "
            "class. Height has no effect. The draw was not selected."
        )
        frame, notes = simulator.patients(np.random.default_rng(0)), []
    else:
        columns, categorical = (
            SeriesOptions(columns=each).column_list()
            for each in (options.columns, options.categorical)
        )
        frame, notes = choose_columns(
            run.table(options), columns, options.target, categorical or []
        )
    rows = read_rows(frame, options.positive)
    run.data_notes += rows.notes + notes
    return rows


def _less(subset: Subset, dropped: int) -> Subset:
    return tuple(i for i in subset if i != dropped)


def _eliminate(
    attributes: Sequence[Attribute], fit: Callable[[Subset], Evidence], weight_sd: float
) -> list[Subset]:
    """Drop the weakest predictor for as long as that raises the evidence.

    The weakest is found from the posterior in hand, by Savage and Dickey's ratio with a Gaussian
    for the posterior. So each step needs one new fit, and not one for every predictor.
    """
    path = [tuple(range(len(attributes)))]
    while subset := path[-1]:
        weights = posterior_draws(fit(subset).idata)["weight"] / weight_sd
        edges = np.cumsum([len(attributes[i].labels) for i in subset])[:-1]
        for_zero = []
        for own in np.split(weights, edges, axis=1):
            zero = np.zeros(own.shape[1])
            posterior = stats.multivariate_normal.logpdf(zero, own.mean(axis=0), np.cov(own.T))  # pyright: ignore[reportArgumentType]
            for_zero.append(posterior - stats.norm.logpdf(zero).sum())
        smaller = _less(subset, subset[int(np.argmax(for_zero))])
        if fit(smaller).log_z <= fit(subset).log_z:
            break
        path.append(smaller)
    return path


def _conjugate_draws(model: pm.Model, seed: int) -> object:
    """Every conditional of naive Bayes is conjugate and all but independent, so few sweeps do."""
    return gibbs(model, draws=25, tune=10, chains=16, random_seed=seed, quiet=True)


def _held_out(rows: Rows, weight_sd: float, run: Run) -> dict[str, np.ndarray]:
    """Each classifier's log odds for every row, from a fit that never saw that row's class."""
    variants = {"naive Bayes": True}
    if any(not each.levels for each in rows.attributes):
        variants = {"naive Bayes, shared variances": True, "naive Bayes, own variances": False}
    log_odds = {name: np.empty(rows.y.size) for name in ["logistic", *variants]}
    for fold, (training, held_out) in enumerate(scores.folds(rows.y, run.rng("folds")), 1):
        run.say(f"Predicting held-out fold {fold} of {scores.FOLDS}")
        seen, unseen = ([x.rows(kept) for x in rows.attributes] for kept in (training, held_out))
        y, seed = rows.y[training], run.seed_for(f"fold {fold}")
        model = logistic(seen, y, weight_sd)
        fit = log_evidence(model, target_se=0.2, random_seed=seed, progressbar=False)
        draws = posterior_draws(fit.idata, PREDICTIVE_DRAWS)
        p = scores.class_probabilities(logistic(unseen, rows.y[held_out], weight_sd), draws)
        log_odds["logistic"][held_out] = np.log(p.mean(axis=0)) - np.log((1 - p).mean(axis=0))
        for name, shared in variants.items():
            trace = _conjugate_draws(naive_bayes(seen, y, shared_variance=shared), seed)
            log_odds[name][held_out] = scores.naive_bayes_prediction(
                partial(naive_bayes, unseen, shared_variance=shared),
                held_out.size,
                posterior_draws(trace),
            )
    return log_odds
