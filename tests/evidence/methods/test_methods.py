"""Laplace, nested sampling, and the bridge from a user's own trace."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from bayeszoo.evidence import EvidenceError, bayes_factor, log_evidence
from bayeszoo.inference import sample
from checks import assert_right
from reference import kinds, suite, traps
from scipy import stats

Y = np.array([0.3, 1.9, 1.1, 0.6])


def normal_mean(width=2.0, y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, width) if width else 0.0, observed=y)
    return model, stats.multivariate_normal(cov=np.eye(len(y)) + width**2).logpdf(y)


def test_laplace_is_exact_for_a_gaussian_and_splits_as_trotta_does():
    (full, log_z), (null, null_log_z) = normal_mean(), normal_mean(0.0)
    factor = bayes_factor(full, null, "laplace", random_seed=0)
    assert factor.reliable and factor.log_bf == pytest.approx(log_z - null_log_z, abs=1e-6)
    mode = Y.sum() / 4.25
    fit = stats.norm.logpdf(Y, mode).sum() - null_log_z
    expected = fit, 0.5 * np.log(2 * np.pi / 4.25), stats.norm.logpdf(mode, 0, 2)
    assert factor.split == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("problem", [suite.lines, suite.spike_and_slab])
def test_laplace_sums_over_modes(problem):
    model, truth = problem()
    assert_right(log_evidence(model, "laplace", random_seed=0), truth)


def test_laplace_flags_a_boundary_and_its_error_covers_the_truth():
    with pm.Model() as model:
        pm.Normal("y", pm.HalfNormal("amplitude"), observed=-1.0)
    fit = log_evidence(model, "laplace", random_seed=0)
    truth = stats.norm.logpdf(-1, 0, np.sqrt(2)) + np.log(2 * stats.norm.cdf(-np.sqrt(0.5)))
    assert "'amplitude' at the edge" in fit.problems[0]
    assert abs(fit.log_z - truth) < 2 * fit.se


def test_laplace_flags_a_funnel():
    assert not log_evidence(suite.schools()[0], "laplace", random_seed=0).reliable


@pytest.mark.parametrize("problem", [traps.plateau, traps.mostly_impossible, suite.light_bulbs])
def test_nested_sampling(problem):
    model, truth = problem()
    fit = log_evidence(model, "nested", target_se=0.04, random_seed=0)
    assert_right(fit, truth, largest_se=0.06)
    assert fit.plot().get_xlabel() == "log prior volume X"


def test_nested_draws_follow_the_posterior():
    x = log_evidence(normal_mean()[0], "nested", random_seed=0).idata.posterior["x"].values
    assert abs(x.mean() - Y.sum() / 4.25) < 4 * 4.25**-0.5 / np.sqrt(1000)


def trace_of(**arrays):
    variables = {
        name: (["chain", "draw", *[f"{name}_0"] * (x.ndim - 2)], x) for name, x in arrays.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def exact_draws(memory=0.0, seed=0):
    noise = np.random.default_rng(seed).normal(size=(4, 1000))
    for t in range(1, 1000):
        noise[:, t] = memory * noise[:, t - 1] + np.sqrt(1 - memory**2) * noise[:, t]
    return Y.sum() / 4.25 + noise / np.sqrt(4.25)


@pytest.mark.parametrize("sampler", ["nutpie", "pymc", "numpyro"])
def test_bridge_from_a_nuts_trace_and_refusal_of_a_near_miss(sampler):
    pytest.importorskip(sampler, reason="needs the peers group")
    model, truth = suite.light_bulbs()
    options = {"chains": 2, "cores": 1, "random_seed": 0, "progressbar": False}
    trace = pm.sample(500, tune=300, nuts_sampler=sampler, model=model, **options)
    assert_right(log_evidence(model, idata=trace, random_seed=0), truth)
    with pytest.raises(EvidenceError, match="other data for 'times'"):
        log_evidence(suite.light_bulbs(seed=1)[0], idata=trace)
    with model.copy() as tilted:
        pm.Potential("tilt", tilted["theta"] / 2)
    with pytest.raises(EvidenceError, match="not this model's"):
        log_evidence(tilted, idata=trace, potentials={"tilt": "likelihood"})


def test_bridge_from_correlated_draws():
    model, truth = normal_mean()
    assert_right(log_evidence(model, idata=trace_of(x=exact_draws(0.8)), random_seed=0), truth)


def test_bare_draws_of_another_model_are_refused():
    with pytest.raises(EvidenceError, match="another model"):
        log_evidence(normal_mean(0.3)[0], idata=trace_of(x=exact_draws()))
    with pytest.raises(ValueError, match="no draws of 'x'"):
        log_evidence(normal_mean()[0], idata=trace_of(z=exact_draws()))


def test_chains_that_disagree_are_flagged():
    draws = exact_draws() + np.array([[0.0], [0.0], [0.0], [0.6]])
    assert "R-hat" in log_evidence(normal_mean()[0], idata=trace_of(x=draws)).problems[0]


def test_a_trace_that_missed_a_mode_is_flagged():
    with pm.Model() as model:
        pm.Normal("y", pt.abs(pm.Normal("x", 0, 5)), 0.1, observed=4.0)
    draws = np.random.default_rng(0).normal(4 / 1.0004, 0.1 / np.sqrt(1.0004), (4, 500))
    assert (
        "missed a mode" in log_evidence(model, idata=trace_of(x=draws), random_seed=0).problems[0]
    )


def test_a_trace_in_one_labelling_stands_for_all():
    model, truth = suite.lines()
    trace = sample(model, "smc", chains=2, random_seed=0)
    assert_right(log_evidence(model, idata=trace, random_seed=0), truth)


def test_annealing_carries_a_trace_too_short_for_its_dimension():
    model, truth = kinds.binary_effects(groups=150)
    trace = sample(model, "smc", chains=2, draws=250, random_seed=0)
    fit = log_evidence(model, idata=trace, target_se=0.015, random_seed=0)
    assert fit.estimates["trace"].se > fit.se
    assert_right(fit, truth)
