"""The check of fit that is read from the model, against distributions worked by hand."""

import numpy as np
import pymc as pm
import pytest
from bayeszoo.declare import likelihood_term
from bayeszoo.evidence import log_evidence
from bayeszoo.evidence.referee.model_check import check_model
from scipy import special, stats

X = np.linspace(-2, 2, 60)


def checked(model, **options):
    fit = log_evidence(model, target_se=0.2, random_seed=1, progressbar=False)
    return check_model(fit, "y", np.random.default_rng(1), **options)


@pytest.mark.parametrize("ordered", [True, False])
def test_gaussian_noise_gives_the_chi_squared_test(ordered):
    y = np.random.default_rng(0).normal(X, 0.55)
    with pm.Model() as model:
        pm.Normal("y", X, 0.5, observed=y)
    check, chi_squared = checked(model, ordered=ordered), ((y - X) ** 2).sum() / 0.25
    assert check.deviance == pytest.approx(chi_squared)
    assert check.p_values["scatter"] == pytest.approx(stats.chi2.sf(chi_squared, 60), abs=0.023)


def test_outliers_are_judged_by_the_likelihood_that_ran():
    y = stats.t(2).rvs(60, random_state=0)
    y[7] = 15
    with pm.Model() as robust:
        pm.StudentT("y", nu=2, observed=y)
    with pm.Model() as gaussian:
        pm.Normal("y", observed=y)
    check, scores = checked(robust), stats.norm.ppf(stats.t(2).cdf(y))
    assert check.residuals == pytest.approx(scores, abs=1e-6)
    largest = 1 - (1 - 2 * stats.t(2).sf(np.abs(y).max())) ** 60
    assert check.p_values["largest residual"] == pytest.approx(largest, abs=0.023)
    assert check.fits
    assert not checked(gaussian).fits


@pytest.mark.parametrize("bend", [0, 1.5])
def test_a_bend_in_binary_data_is_found_whatever_the_order_of_rows(bend):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    y = rng.random(400) < special.expit(x + bend * (x**2 - 1.3))
    order = np.argsort(y)  # sorted by outcome, as files often are
    with pm.Model() as model:
        log_odds = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * x[order]
        pm.Bernoulli("y", logit_p=log_odds, observed=y[order])
    check = checked(model, ordered=False)
    assert check.fits == (bend == 0)
    assert not check.too_good


def censored(rng):
    y = np.maximum(rng.normal(size=200), 0.5)
    pm.Censored("y", pm.Normal.dist(pm.Normal("mean"), 1), lower=0.5, upper=None, observed=y)


def one_effect_for_each_point(rng):
    pm.Normal("y", pm.Normal("effect", shape=100), 1, observed=rng.normal(0, 2**0.5, 100))


def fair_coin(rng):
    pm.Bernoulli("y", 0.5, observed=rng.integers(2, size=50))


def saturated(rng):
    shares = pm.Dirichlet("shares", np.ones(8))
    pm.Multinomial("y", 400, shares, observed=rng.multinomial(400, rng.dirichlet(np.ones(8))))


def correlated(rng, scale=1):
    covariance = 0.9 + 0.1 * np.eye(3)
    y = scale * rng.multivariate_normal(np.zeros(3), covariance, 30)
    pm.MvNormal("y", pm.Normal("mean", shape=3), covariance, observed=y)


def given_other_data(rng):
    x = rng.normal(size=40)
    pm.Normal("y", pm.Normal("slope") * pm.Normal("x", observed=x), observed=rng.normal(x))


@pytest.mark.parametrize(
    "build",
    [censored, one_effect_for_each_point, fair_coin, saturated, correlated, given_other_data],
)
def test_a_true_model_raises_no_alarm(build):
    with pm.Model() as model:
        build(np.random.default_rng(0))
    check = checked(model, ordered=False)
    assert check.fits
    assert not check.too_good


def test_a_distribution_without_a_cdf_can_fail():
    with pm.Model() as model:
        correlated(np.random.default_rng(0), scale=3)
    assert not checked(model, ordered=False).fits


def test_data_in_a_potential_get_no_verdict():
    with pm.Model() as model:
        likelihood_term("y", -0.5 * (pm.Normal("mean") - X) ** 2)
    assert checked(model) is None


def test_scatter_alone_is_not_called_a_trend():
    with pm.Model() as model:
        pm.Normal("y", X, observed=np.random.default_rng(0).normal(X + 3, 5))
    problems = checked(model, ordered=False).problems
    assert problems
    assert not any("shape" in problem for problem in problems)
