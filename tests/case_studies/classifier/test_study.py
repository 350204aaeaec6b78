from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from bayeszoo.case_studies.classifier import scores
from bayeszoo.case_studies.classifier.report import add_predictions
from bayeszoo.case_studies.toolkit import Report, check_classes, posterior_draws, run_study
from bayeszoo.data import InputError, read_table
from bayeszoo.data.classes import choose_columns, read_rows
from bayeszoo.evidence.referee import class_scores
from bayeszoo.inference import gibbs
from bayeszoo.models.classifiers import Attribute, design, naive_bayes
from bayeszoo.models.classifiers_simulator import patients
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from sklearn.naive_bayes import CategoricalNB, GaussianNB


def rows_of(tmp_path, text, columns=None, target=None, categorical=(), positive=None):
    (tmp_path / "rows.csv").write_text(text)
    frame, _ = choose_columns(read_table(tmp_path / "rows.csv"), columns, target, [*categorical])
    return read_rows(frame, positive)


def attributes_of(rows):
    return [Attribute(*each) for each in rows.predictors]


def test_blanks_that_go_with_one_class_or_stand_for_a_value_are_refused(tmp_path):
    def with_blanks(is_blank):
        rows = (f"{'' if is_blank(n) else n},{n % 2}\n" for n in range(80))
        return rows_of(tmp_path, "dose,ill\n" + "".join(rows))

    assert with_blanks(lambda n: n % 5 == 0).y.size == 64
    with pytest.raises(InputError, match="'dose' is blank in 50% and 0% of the two classes"):
        with_blanks(lambda n: n % 4 == 0)
    with pytest.raises(InputError, match="'ill' has one value and is otherwise blank"):
        rows_of(tmp_path, "dose,ill\n" + "1,yes\n2,\n" * 9)


def fitted(attributes, y, **options):
    model = naive_bayes(attributes, y, **options)
    return posterior_draws(gibbs(model, draws=50, tune=10, chains=16, random_seed=1, quiet=True))


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 1000))
def test_shared_variances_give_the_logistic_form(seed):
    rng = np.random.default_rng(seed)
    attributes = attributes_of(read_rows(patients(rng, 60)))[:3]
    draw = {
        "prevalence": rng.uniform(size=1),
        "mean_1": rng.normal(size=(1, 2)),
        "variance_1": rng.uniform(0.2, 2, 1),
        "rate_2": rng.uniform(size=(1, 2)),
        "shares_3": rng.dirichlet(np.ones(3), (1, 2)),
    }
    line = design(attributes) @ scores.naive_bayes_weights(attributes, draw)[0]
    assert (
        np.ptp(scores.predicted_log_odds(partial(naive_bayes, attributes), 60, draw) - line) < 1e-9
    )


def test_naive_bayes_predicts_as_scikit_learn_does():
    rows = read_rows(patients(np.random.default_rng(1), 2000))
    x, y = np.transpose([each.values for each in attributes_of(rows)]), rows.y
    peers = (GaussianNB(), x[:, [0, 3]]), (CategoricalNB(), x[:, [1, 2]].astype(int))
    expected = sum(np.diff(peer.fit(own, y).predict_log_proba(own))[:, 0] for peer, own in peers)
    draws = fitted(attributes_of(rows), y, shared_variance=False)
    model_for = partial(naive_bayes, attributes_of(rows), shared_variance=False)
    found = scores.predicted_log_odds(model_for, y.size, draws)
    # Averaging over the posterior differs from plugging in at order 1 / rows, a few thousandths.
    assert special.expit(found) == pytest.approx(
        special.expit(expected - special.logit(y.mean())), abs=0.01
    )


def test_grouped_least_squares_recovers_true_weights_or_declines():
    rng = np.random.default_rng(0)
    attributes = [
        Attribute("a", rng.normal(size=20_000)),
        Attribute("b", rng.integers(3, size=20_000), ("p", "q", "r")),
    ]
    truth = np.array([0.7, -0.5, 0.4])
    y = rng.binomial(1, special.expit(design(attributes) @ truth))
    weights, errors = scores.grouped_least_squares(attributes, y)
    assert (np.abs(weights - truth) < 4 * errors).all()
    assert scores.grouped_least_squares([x.rows(np.arange(20)) for x in attributes], y[:20]) is None


@given(st.integers(5, 40), st.integers(5, 40))
def test_each_row_is_held_out_once_and_never_trained_on(zeros, ones):
    y = np.repeat([0, 1], [zeros, ones])
    folds = list(class_scores.folds(y, np.random.default_rng(0)))
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(y.size))
    assert len({training.size for training, _ in folds}) == 1
    for training, held_out in folds:
        assert not set(training) & set(held_out)
        assert set(y[training]) == {0, 1}


def test_the_area_under_the_curve_counts_ties_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    log_odds = rng.normal(y).round()
    assert class_scores.area_under_curve(log_odds, y) == pytest.approx(roc_auc_score(y, log_odds))


@pytest.mark.parametrize("bend", [0, 1])
def test_the_fit_check_sees_a_bend(bend):
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = rng.binomial(1, special.expit(x + bend * (x**2 - 1)))
    p = np.tile(special.expit(x), (50, 1))
    assert check_classes(y, p, [x], rng).fits == (bend == 0)


def test_predictions_follow_an_edited_link_and_a_new_term():
    x, slope = np.linspace(-2, 2, 9), np.array([0.5, 1.0, 2.0])

    def probit(y):
        with pm.Model() as model:
            score = pm.Normal("slope") * x + pm.Normal("bend") * x**2
            pm.Bernoulli("class", pm.math.invprobit(score), observed=y)
        return model

    found = scores.predicted_log_odds(probit, x.size, {"slope": slope, "bend": -slope / 4})
    exact = stats.norm.cdf(np.outer(slope, x - x**2 / 4)).mean(axis=0)
    assert special.expit(found) == pytest.approx(exact)


def test_the_headline_names_the_classifiers_that_ran():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 2, 500)
    y = rng.binomial(1, special.expit(truth))
    log_odds = {"logistic": truth / 4, "coin": 0 * truth, "probit, a": truth, "probit, b": truth}
    add_predictions(report := Report("", {}), log_odds, y)
    assert report.headline == " On held-out rows, probit predicts better than logistic regression."
    for name, found in report.answer["held_out"].items():
        p = special.expit(log_odds[name])
        assert found["log_score"] == pytest.approx(-log_loss(y, p, normalize=False))
        assert found["brier"] == pytest.approx(brier_score_loss(y, p))


def test_a_run_matches_quadrature_and_warns_of_a_fragile_verdict(tmp_path):
    counts = np.array([[36, 24], [22, 38]])  # by group, then by class
    cells = np.repeat(["a,control", "a,case", "b,control", "b,case"], counts.ravel())
    (tmp_path / "d.csv").write_text("\n".join(["group,status", *cells]))
    results = run_study("classifier", out=tmp_path / "run", data=tmp_path / "d.csv").results

    def log_likelihood(log_odds, group):
        absent, present = counts[group]
        return absent * special.log_expit(-log_odds) + present * special.log_expit(log_odds)

    grid = np.linspace(-4, 4, 801)
    first = stats.norm.logpdf(grid, 0, 10) + log_likelihood(grid, 0)
    both = (
        first + stats.norm.logpdf(grid[:, None], 0, 2.5) + log_likelihood(grid + grid[:, None], 1)
    )
    exact = special.logsumexp(both, b=0.01) - special.logsumexp(first + log_likelihood(grid, 1))
    answer = results["answer"]
    assert abs(answer["log_bf"] - exact) < 4 * answer["se"] < 0.1
    assert answer["weights"]["logistic"]["group = b"] > 0
    assert answer["fragile"]
    assert any("default prior" in each for each in results["warnings"])


TABLE = "id,sick,dose,site,same\n" + "".join(f"{i},{i % 2},{i * i},{i % 3},7\n" for i in range(12))


def test_the_class_and_the_categories_can_be_named(tmp_path):
    rows = rows_of(tmp_path, TABLE, ["dose", "site"], "sick", ["site"], positive="0")
    assert [each.labels for each in attributes_of(rows)] == [["dose"], ["site = 1", "site = 2"]]
    assert (rows.outcome, list(rows.y[:2])) == ("sick = 0", [1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["sick", "site"]}, "must have two values, and has 3"),
        ({"target": "sick"}, "'same' is the same in every row"),
        ({"columns": ["sick"]}, "at least one predictor"),
        ({"columns": ["dose", "sick"], "positive": "yes"}, "--positive is '0' or '1'"),
    ],
)
def test_bad_tables_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path, TABLE, **options)


def test_a_rare_class_and_a_column_of_names_are_refused():
    with pytest.raises(InputError, match="Only 2 rows"):
        read_rows(pd.DataFrame({"x": np.arange(20.0), "y": [1, 1] + [0] * 18}))
    with pytest.raises(InputError, match="20 categories"):
        read_rows(pd.DataFrame({"x": [f"n{i}" for i in range(20)], "y": [1, 0] * 10}))


@pytest.mark.slow
def test_pima_gives_the_published_bayes_factor(tmp_path, data_file):
    data_file("pima_tr.csv"), data_file("pima_te.csv")
    answer = run_study("classifier", out=tmp_path / "run", data="pima").results["answer"]
    assert abs(answer["log_bf"] + 2.625) < 4 * np.hypot(answer["se"], 0.003) < 0.1
    assert answer["chosen"] == ["npreg", "glu", "bmi", "ped"]


@pytest.mark.slow
def test_the_built_in_run_recovers_the_simulated_weights(tmp_path):
    outcome = run_study("classifier", out=tmp_path / "run")
    assert outcome.results["answer"]["chosen"] == ["marker", "smoker", "exercise"]
    weights = pd.read_csv(outcome.folder / "tables" / "weights.csv", index_col="weight")
    truths = {"marker": 1.2 * np.sqrt(1 + 0.24 * 1.2**2), "smoker = yes": np.log(4), "height": 0}
    for label, truth in truths.items():
        for method in ("logistic", "naive Bayes"):
            assert abs(weights[method][label] - truth) < 4 * weights[f"{method} sd"][label]


@pytest.mark.slow
def test_the_default_sensitivity_curve_agrees_with_importance_sampling(tmp_path):
    rows = read_rows(patients(np.random.default_rng(0)))
    x, y = np.c_[np.ones(rows.y.size), design(attributes_of(rows))], rows.y

    def log_z(x, width):
        sd, mode = np.r_[10, np.full(x.shape[1] - 1, width)], np.zeros(x.shape[1])
        for _ in range(20):  # Newton's method
            p = special.expit(x @ mode)
            covariance = np.linalg.inv(x.T * (p * (1 - p)) @ x + np.diag(sd**-2.0))
            mode += covariance @ (x.T @ (y - p) - mode / sd**2)
        guide = stats.multivariate_normal(mode, covariance, seed=0)
        draws = guide.rvs(5000)
        joint = special.log_expit(draws @ x.T * (2 * y - 1)).sum(axis=1)
        joint += stats.norm.logpdf(draws, 0, sd).sum(axis=1)
        return special.logsumexp(joint - guide.logpdf(draws)) - np.log(len(draws))

    (curve,) = run_study("classifier", out=tmp_path / "run").results["answer"]["sensitivity"]
    truth = [log_z(x, 2.5 * each) - log_z(x[:, :-1], 2.5 * each) for each in curve["factor"]]
    assert (np.abs(np.subtract(curve["log_bf"], truth)) < 4 * np.hypot(curve["se"], 0.003)).all()
