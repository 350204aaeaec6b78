"""Gibbs and EM say so where their answer would be wrong."""

import numpy as np
import pymc as pm
import pytest
from bayeszoo.inference import Gibbs, em, gibbs
from scipy import special, stats

QUIET = {"random_seed": 0, "progressbar": False, "quiet": True}


def test_gibbs_reports_a_trapped_indicator():
    x = np.linspace(-1, 1, 30)
    with pm.Model() as model:
        slope = pm.Bernoulli("included", 0.01) * pm.Normal("size", 0, 1e7)
        pm.Normal("y", slope * x, observed=4 * x)
    with pytest.warns(Warning, match="'included' never changed"):
        gibbs(model, 300, **QUIET)


def beta_at_both_ends(shape):
    pm.Binomial("y", 10, pm.Beta("p", shape, shape, shape=2), observed=[10, 0])
    return lambda a: 2 * stats.betabinom.logpmf(10, 10, a, a)


def gamma_at_zero(shape):
    pm.Poisson("y", pm.Gamma("p", shape, 1, shape=2), observed=[0, 3])
    return lambda a: stats.nbinom.logpmf([[0], [3]], a, 0.5).sum(axis=0)


def dirichlet_in_a_corner(shape):
    pm.Multinomial("y", 6, pm.Dirichlet("p", shape * np.ones(3)), observed=[6, 0, 0])
    return lambda a: stats.betabinom.logpmf(6, 6, a, 2 * a)


def childless(shape):
    pm.Beta("p", shape, 2 * shape)
    pm.InverseGamma("v", shape, 1)
    return np.zeros_like


@pytest.mark.filterwarnings("error::bayeszoo.inference.ConvergenceWarning")
@pytest.mark.parametrize(
    "build", [beta_at_both_ends, gamma_at_zero, dirichlet_in_a_corner, childless]
)
def test_draws_that_round_to_a_bound_leave_their_parent_right(build):
    with pm.Model() as model:
        log_likelihood = build(pm.LogNormal("shape", -7, 0.7))
    log_shape, chains = np.linspace(-13, -1, 4001), 1500
    weights = special.softmax(
        stats.norm.logpdf(log_shape, -7, 0.7) + log_likelihood(np.exp(log_shape))
    )
    sampler = Gibbs(model)
    trace = sampler.sample(1, tune=40, chains=chains, random_seed=0)
    p, drawn = (trace["posterior"][name].to_numpy() for name in ("p", "shape"))
    assert np.mean(p < 1e-290) > 0.05
    assert abs(np.log(drawn).mean() - weights @ log_shape) < 4 * 0.7 / np.sqrt(chains)
    # The averaged conditional, set against the exact density at the posterior's mode.
    top = np.exp(log_shape[weights.argmax()])
    exact = weights.max() / (log_shape[1] - log_shape[0]) / top
    assert sampler.marginal("shape", [top], trace)[0] == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("harmed", ["deterministic", "whatever their prior"])
def test_gibbs_reports_the_rounding_that_it_cannot_put_right(harmed):
    with pm.Model() as model:
        p = pm.Beta("p", 0.05, 0.05)
        if harmed == "deterministic":
            pm.Deterministic("log_odds", pm.math.logit(p))
        else:
            pm.Normal("y", p, 0.1, observed=1.0)
    with pytest.warns(Warning, match=f"'p' round to 0 or 1.*{harmed}"):
        gibbs(model, 50, tune=50, chains=40, **QUIET)


def test_em_does_not_trust_simulated_draws_that_round_to_a_bound():
    with pm.Model() as model:
        shape = pm.LogNormal("shape", -3, 0.3)
        pm.Binomial("y", 10, pm.Beta("p", shape, shape, shape=4), observed=[10, 0, 10, 0])
    result = em(model, "p", objective="map", e_step="monte-carlo")
    assert "round to 0 or 1" in " ".join(result.problems)


@pytest.mark.parametrize(("y", "exists"), [([0, 0, 1, 1], False), ([1, 0, 0, 1], True)])
def test_em_gives_no_estimate_for_separated_data(y, exists):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("slope") * np.array([-2, -1, 1, 2.0]), observed=y)
    assert ("runs off to infinity" in " ".join(em(model, []).problems)) != exists
