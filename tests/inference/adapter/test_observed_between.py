import arviz as az
import numpy as np
import pymc as pm
import pytest
from bayeszoo.declare import observed_between
from bayeszoo.evidence import log_evidence
from bayeszoo.inference import EvidenceError, em, gibbs, optimize, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

GRID = np.linspace(0.01, 60, 200_001)
POSTERIOR = stats.lognorm.pdf(GRID, 1) * stats.binom.pmf(7, 20, -np.expm1(-1 / GRID))


def inspection(one_each):
    with pm.Model(coords={"twice": ["a", "b"]}) as model:
        theta = pm.LogNormal("theta", 0, 1)
        pm.Deterministic("copies", theta * np.ones(2), dims="twice")
        low, high, count = np.array([0, 1]), np.array([1, np.inf]), [7, 13]
        if one_each:
            low, high, count = np.repeat(low, count), np.repeat(high, count), 1
        lifetime = pm.Exponential("lifetime", scale=theta, shape=len(low))
        observed_between(lifetime, low, high, count=count, group=0)
    return model


@pytest.mark.parametrize("one_each", [True, False])
def test_grouped_counts_are_binomial(one_each):
    model = inspection(one_each)
    fit = log_evidence(model, random_seed=1)
    assert abs(fit.log_z - np.log(np.trapezoid(POSTERIOR, GRID))) < 4 * fit.se
    best = optimize(model, "mle", random_seed=1)
    assert best.estimate["theta"] == pytest.approx(-1 / np.log(13 / 20), rel=1e-5)
    assert best.log_likelihood == pytest.approx(stats.binom.logpmf(7, 20, 7 / 20))


@pytest.mark.parametrize("method", ["smc", "gibbs", pytest.param("nuts", marks=pytest.mark.slow)])
def test_samplers_find_the_posterior(method):
    model = inspection(one_each=False)
    if method == "gibbs":
        draws = gibbs(model, 200, tune=50, chains=16, random_seed=1).posterior
    else:
        draws = sample(model, method, chains=2, random_seed=1, progressbar=False).posterior
        assert "lifetime" not in draws
    theta = draws["copies"].sel(twice="b").to_numpy()
    assert abs(theta.mean() - np.average(GRID, weights=POSTERIOR)) < 4.5 * az.mcse(theta)


LAWS = {
    "normal": (lambda: pm.Normal("x", 1.5, 0.3), stats.norm(1.5, 0.3)),
    "weibull": (lambda: pm.Weibull("x", 2.5, 1.2), stats.weibull_min(2.5, scale=1.2)),
    "lognormal": (lambda: pm.LogNormal("x", 0.2, 0.1), stats.lognorm(0.1, scale=np.exp(0.2))),
}


@settings(max_examples=15)
@given(st.sampled_from(list(LAWS)), st.floats(-3, 30), st.sampled_from([3.5, 9, np.inf]))
def test_the_mass_keeps_its_digits_in_both_tails(family, low, width):
    declare, law = LAWS[family]
    with pm.Model() as model:
        observed_between(declare(), low, low + width)
    larger, smaller = law.logsf([low, low + width]) if low > 1 else law.logcdf([low + width, low])
    exact = special.logsumexp([larger, smaller], b=[1, -1])
    assert log_evidence(model).log_z == pytest.approx(exact, rel=1e-9, abs=1e-12)


def test_a_marked_variable_that_is_used_keeps_its_truncated_prior():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("mean", 0, 1), 1, shape=2)
        observed_between(x, [2, -np.inf], [np.inf, np.inf])
        pm.Normal("y", x[0], 1, observed=1.0)
    exact = stats.norm.logpdf(1, 0, 3**0.5) + stats.norm.logsf(2, 2 / 3, (2 / 3) ** 0.5)
    fit = log_evidence(model, random_seed=1)
    assert abs(fit.log_z - exact) < 4 * fit.se
    assert fit.idata.posterior["x"][..., 0].min() > 2


def test_a_discrete_interval_leaves_out_its_lower_end():
    with pm.Model() as model:
        n = pm.Poisson("n", pm.HalfFlat("mean"), shape=2)
        observed_between(n, [-np.inf, 0], [0, np.inf], count=[3, 7])
    assert em(model).estimate["mean"] == pytest.approx(-np.log(0.3))
    assert optimize(model, "mle", random_seed=1).estimate["mean"] == pytest.approx(
        -np.log(0.3), 1e-5
    )


def test_bad_marks_are_refused():
    with pm.Model():
        x = pm.Exponential("x", 1, shape=2)
        for arguments, words in [
            ({"low": 2, "high": 2}, "low < high"),
            ({"high": -1}, "low < high"),
            ({"low": np.nan}, "low < high"),
            ({"low": [1, 2, 3]}, "fit its shape"),
            ({"count": 1.5}, "whole number"),
            ({"low": [0, 1], "high": [2, 3], "group": 0}, "overlap"),
        ]:
            with pytest.raises(ValueError, match=words):
                observed_between(x, **arguments)
        with pytest.raises(TypeError, match="free variable"):
            observed_between(2 * x, 1)
        with pytest.raises(TypeError, match="no CDF"):
            observed_between(pm.SkewNormal("skewed", alpha=1), 1)
        observed_between(x, 1, count=3)
        pm.Normal("y", x, observed=[1, 2])
        with pytest.raises(EvidenceError, match="several units"):
            log_evidence()


def test_replacing_part_of_a_graph_never_splits_a_variable_in_two():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, 2)
        pm.Poisson("n", rate * np.array([0.5, 2.0]), observed=[1, 4])
        pm.Exponential("wait", rate, observed=1.0)
    likelihood = stats.poisson.pmf([[1], [4]], np.outer([0.5, 2], GRID)).prod(axis=0)
    exact = np.trapezoid(
        stats.gamma.pdf(GRID, 3, scale=0.5) * likelihood * GRID * np.exp(-GRID), GRID
    )
    fit = log_evidence(model, random_seed=1)
    assert abs(fit.log_z - np.log(exact)) < 4 * fit.se
