"""Sensitivity, calibration, averaging, hypotheses and LOO, against closed forms."""

import numpy as np
import pymc as pm
import pytest
from bayeszoo.evidence import (
    EvidenceError,
    accumulate,
    average_parameters,
    average_predictions,
    calibrate,
    compare,
    hypothesis,
    inclusion_factors,
    leave_one_out,
    log_evidence,
    prior_sensitivity,
)
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.adapter.edits import widened
from checks import assert_right
from scipy import special, stats

RNG = np.random.default_rng(3)
COLUMNS = dict(zip(["dose", "age"], RNG.normal(size=(2, 24)), strict=True))
Y = 1 + 0.9 * COLUMNS["dose"] + 0.45 * COLUMNS["age"] + RNG.normal(size=24)


def design(names):
    return np.column_stack([np.ones(24), *(COLUMNS[name] for name in names)])


def regression(*names):
    with pm.Model(coords={"term": ["intercept", *names]}) as model:
        pm.Normal("y", design(names) @ pm.Normal("beta", dims="term"), observed=Y)
    return model


def log_z(*names, widths=1.0, rows=24):
    x = (design(names) * widths)[:rows]
    return stats.multivariate_normal(cov=x @ x.T + np.eye(rows)).logpdf(Y[:rows])


def posterior(*names):
    x = design(names)
    covariance = np.linalg.inv(x.T @ x + np.eye(x.shape[1]))
    return covariance @ x.T @ Y, covariance


def assert_curve(result, expected):
    assert result.reliable, result.problems
    assert (result.table["se"] <= 0.075).all()
    assert (abs(result.table["log_bf"] - expected) <= 4 * result.table["se"]).all()
    assert result.plot().get_ylabel() == "log Bayes factor"


def test_sensitivity_to_one_element_costs_three_fits():
    result = prior_sensitivity(
        regression("dose", "age"), regression("dose"), "beta[age]", random_seed=0
    )
    factors = result.table.index.to_numpy()
    expected = np.array([log_z("dose", "age", widths=[1, 1, x]) - log_z("dose") for x in factors])
    assert_curve(result, expected)
    assert len(factors) == 21 and result.n_fits <= 3
    side = np.sign(expected) * (abs(expected) >= 1)
    low, high = result.holds
    assert low <= 1 <= high and len(set(side[(low < factors) & (factors < high)])) <= 1


def test_a_shared_prior_is_widened_in_both_models():
    result = prior_sensitivity(
        regression("dose"), regression(), "beta", [0.03, 0.3, 30], random_seed=0
    )
    assert_curve(result, [log_z("dose", widths=x) - log_z(widths=x) for x in result.table.index])


@pytest.mark.parametrize("name", ["amplitude", "limit"])
def test_a_wider_uniform_prior_reaches_data_that_the_first_excluded(name):
    with pm.Model() as full:
        pm.Normal("y", pm.Uniform("amplitude", 0, pm.Data("limit", 2.0)), 0.5, observed=4.0)
    with pm.Model() as null:
        pm.Normal("y", 0, 0.5, observed=4.0)
    fit = log_evidence(full, random_seed=0)
    pm.set_data({"limit": 50.0}, model=full)
    result = prior_sensitivity(fit, null, name, random_seed=0)
    limits, datum = 2 * result.table.index.to_numpy(), stats.norm(4, 0.5)
    assert_curve(result, np.log((datum.cdf(limits) - datum.cdf(0)) / limits) - datum.logpdf(0))


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("HalfCauchy", [2.0]), ("HalfNormal", [2.0]), ("Exponential", [2.0]), ("Gamma", [2.0, 3.0]),
        ("InverseGamma", [2.0, 3.0]), ("Weibull", [2.0, 3.0]), ("Cauchy", [1.0, 3.0]),
        ("HalfStudentT", [3.0, 2.0]), ("StudentT", [3.0]), ("Uniform", [1.0, 3.0]),
    ],
)  # fmt: skip
def test_widening_multiplies_the_spread(family, arguments):
    with pm.Model() as model:
        getattr(pm, family)("x", *arguments)
    spreads = []
    for factor in (1.0, 3.0):
        wide = compile_graph(widened(read_model(model), "x", factor))
        spreads.append(stats.iqr(wide.free_values(wide.draw(500, np.random.default_rng(0)))["x"]))
    assert spreads[1] == pytest.approx(3 * spreads[0], rel=1e-6)


def coin(fair, offset=0.0):
    def logp(value, p):
        return pm.logp(pm.Binomial.dist(12, p), value) + offset

    def random(p, rng, size):
        return rng.binomial(12, p, size)

    with pm.Model() as model:
        if fair:
            pm.CustomDist("heads", 0.5, logp=logp, random=random, dtype="int64", observed=9)
        else:
            pm.Binomial("heads", 12, pm.Uniform("p"), observed=9)
    return model


def test_calibration_passes_right_models_and_measures_the_design():
    result = calibrate({"fair": coin(True), "bent": coin(False)}, 120, random_seed=0)
    assert result.calibrated and result.reliable
    decisive = np.mean(stats.binom.pmf(range(13), 12, 0.5) * 13 <= 0.1)
    row = result.table.loc["bent"]
    assert abs(row.decisive - decisive) < 4 * np.sqrt(decisive * (1 - decisive) / row.simulations)
    assert result.plot().get_xlabel() == "probability given to a model"


def test_calibration_catches_a_wrong_constant():
    result = calibrate({"fair": coin(True, np.log(6)), "bent": coin(False)}, 120, random_seed=0)
    assert not result.calibrated and "normalised" in result.problems[0]


@pytest.fixture(scope="module")
def subsets():
    names = [(), ("dose",), ("age",), ("dose", "age")]
    comparison = compare({"+".join(x): regression(*x) for x in names}, random_seed=0)
    return names, special.softmax([log_z(*x) for x in names]), comparison


def test_inclusion_factors(subsets):
    _, weights, comparison = subsets
    row = inclusion_factors(comparison).table.loc["beta[age]"]
    assert abs(row.log_bf - special.logit(weights[2:].sum())) < 4 * row.se


def test_averaged_parameters_and_predictions(subsets):
    names, weights, comparison = subsets
    with pytest.raises(ValueError, match="absent="):
        average_parameters(comparison, ["beta"])
    age = average_parameters(comparison, ["beta"], absent=0, random_seed=0).posterior.beta.sel(
        term="age"
    )
    expected = weights @ [posterior(*x)[0][-1] * ("age" in x) for x in names]
    assert abs(age.mean() - expected) < 4 * age.std() / np.sqrt(1000)
    y = average_predictions(comparison, random_seed=0).posterior_predictive["y"].values[0]
    expected = weights @ [design(x) @ posterior(*x)[0] for x in names]
    assert (abs(y.mean(axis=0) - expected) < 4.5 * y.std(axis=0) / np.sqrt(1000)).all()


def test_loo_matches_the_exact_leave_one_out(subsets):
    names, _, comparison = subsets
    result = leave_one_out(comparison)
    for x, score in zip(names, result.table["elpd_loo"], strict=True):
        precision = np.linalg.inv(design(x) @ design(x).T + np.eye(24))
        sd = np.diag(precision) ** -0.5
        assert score == pytest.approx(
            stats.norm.logpdf(precision @ Y * sd**2, 0, sd).sum(), abs=0.4
        )
    assert "wide prior" in repr(result)


@pytest.mark.parametrize(
    ("statement", "contrast", "low", "high"),
    [
        ("beta[dose] > beta[age]", [0, 1, -1], 0, np.inf),
        ("|beta[age]| < 0.1", [0, 0, 1], -0.1, 0.1),
        (lambda v: v["beta"][0] < -1, [1, 0, 0], -np.inf, -1),
    ],
)
def test_hypotheses(statement, contrast, low, high):
    mean, covariance = posterior("dose", "age")

    def log_odds(centre, variance):
        return special.logit(np.diff(stats.norm.cdf([low, high], centre, np.sqrt(variance)))[0])

    truth = log_odds(mean @ contrast, contrast @ covariance @ contrast) - log_odds(
        0, np.sum(np.square(contrast))
    )
    assert_right(hypothesis(regression("dose", "age"), statement, random_seed=0), truth)


@pytest.mark.parametrize(
    "text", ["gamma > 0", "beta[height] > 0", "__import__('os')", "beta +", "beta"]
)
def test_a_bad_hypothesis_is_explained(text):
    with pytest.raises(EvidenceError):
        hypothesis(regression("dose"), text)


def test_the_factor_as_data_accumulate():
    result = accumulate(regression("dose"), regression(), [1, 8, 24], random_seed=0)
    assert_curve(result, [log_z("dose", rows=n) - log_z(rows=n) for n in (1, 8, 24)])


def test_sensitivity_to_a_lower_bound_looks_below_it():
    with pm.Model() as full:
        pm.Normal("y", pm.Uniform("mean", pm.Data("least", 0.8), 5), 0.1, observed=0.4)
    with pm.Model() as null:
        pm.Normal("y", 0, 0.1, observed=0.4)
    result = prior_sensitivity(full, null, "least", [0.1, 0.3, 0.5], random_seed=0)
    bounds, datum = 0.8 * result.table.index.to_numpy(), stats.norm(0.4, 0.1)
    assert_curve(result, datum.logsf(bounds) - np.log(5 - bounds) - datum.logpdf(0))


def test_widths_that_break_the_model_are_left_out():
    result = prior_sensitivity(coin(False), coin(True), "p", [0.5, 2], random_seed=0)
    assert list(result.table.index) == [0.5, 1] and "2" in result.notes[0]


def test_numbered_labels_are_never_read_as_positions():
    with pm.Model(coords={"group": [1, 2]}) as model:
        pm.Normal("y", pm.Normal("mean", dims="group"), observed=[0.0, 1.0])
    with pytest.raises(EvidenceError, match="no element '0'"):
        hypothesis(model, "mean[1] > mean[0]")


def test_loo_is_withheld_where_a_parameter_bounds_the_data():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("limit", 10), observed=[0.2, 0.5, 0.9, 4.0])
    assert "range of its data" in leave_one_out(compare({"a": model}, random_seed=0)).problems[0]


def test_averaging_keeps_a_variable_named_model():
    y, models = np.array([0.3, 1.9, 1.1, 0.6]), {}
    for width in (1, 3):
        with pm.Model() as models[width]:
            pm.Normal("y", pm.Normal("model", 0, width), observed=y)
    comparison = compare(models, random_seed=0)
    posterior = average_parameters(comparison, random_seed=0).posterior
    expected = comparison.table["probability"] @ (y.sum() / (4 + np.array([1, 1 / 9])))
    assert abs(posterior["model"].mean() - expected) < 4 * 0.5 / np.sqrt(1000)
    assert set(posterior["model_"].values) == {"1", "3"}
