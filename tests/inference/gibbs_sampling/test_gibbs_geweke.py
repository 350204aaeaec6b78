"""Geweke's (2004) joint-distribution test.

With the data left unobserved, a sweep draws data given parameters and parameters given data. Chains
that start from the joint distribution must still follow it afterwards.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.inference import Gibbs
from pytensor.compile.mode import Mode
from scipy import stats

CHAINS, SWEEPS = 1500, 12
DESIGN = np.array([[1, -1.0], [1, 0.5], [1, 2.0]])


def counts():
    p = pm.Beta("p", 2, 3, shape=2)
    pm.Binomial("k", [5, 8, 3], p[[0, 1, 0]])
    pm.Bernoulli("miss", 1 - p[1])
    rate = pm.Gamma("rate", 3, 2)
    pm.Poisson("n", rate * np.array([0.5, 2.0]))
    pm.Exponential("wait", rate)
    return {"p": "Beta", "rate": "Gamma"}


def regression():
    variance = pm.InverseGamma("variance", 4, 3)
    slopes = pm.Normal("slopes", 1, 2 * pt.sqrt(variance), shape=2)
    pm.Normal("y", DESIGN @ slopes, pt.sqrt(variance))
    return {"variance": "InverseGamma", "slopes": "MultivariateNormal"}


def mixture():
    weights = pm.Dirichlet("weights", [2.0, 1.0, 3.0])
    mean, precision = pm.Normal("mean", [-1, 0, 2], 1), pm.Gamma("precision", 3, 3, shape=3)
    label = pm.Categorical("label", weights, shape=4)
    pm.Normal("y", mean[label], tau=precision[label])
    return {"weights": "Dirichlet", "mean": "Normal", "precision": "Gamma", "label": "at once"}


def nothing_conjugate():
    spread = pm.HalfCauchy("spread", 0.1)
    effect = pm.StudentT("effect", 5, mu=0, sigma=spread, shape=3)
    n = pm.Poisson("n", 6)
    pm.Binomial("k", n, 0.1 + 0.8 * pm.math.sigmoid(effect))
    shares = pm.Dirichlet("shares", [2.0, 2.0, 1.0])
    pm.Normal("y", shares[0] - shares[1], 0.3)
    return dict.fromkeys(["spread", "effect", "n", "shares"], "slice")


def coupled_labels():
    on = pm.Bernoulli("on", 0.4, shape=4)
    pm.Normal("steps", 2 * on[1:] * on[:-1], 0.7)
    used = pm.Bernoulli("used", 0.5, shape=3)
    pm.Normal("total", used.sum(), 0.5)
    return {"on": "alternate", "used": "one element at a time"}


def forward(model, seed):
    drawn = pm.draw(model.free_RVs, CHAINS, seed, mode=Mode(linker="py", optimizer=None))
    return {x.name: np.moveaxis(y, 0, -1) for x, y in zip(model.free_RVs, drawn, strict=True)}


def smallest_p_value(sampler, model):
    """Over bounded moments of every element and pair of elements, with Bonferroni's correction."""
    start = state = forward(model, 1)
    rng = np.random.default_rng(2)
    for _ in range(SWEEPS):
        state = sampler.sweep(state, rng)
    assert all((state[name] != start[name]).mean() > 0.2 for name in state)
    fresh = forward(model, 3)
    rows = np.vstack([np.hstack([x[n].reshape(-1, CHAINS) for x in (state, fresh)]) for n in state])
    ranks = stats.rankdata(rows, axis=1) / (2 * CHAINS) - 0.5
    pairs = itertools.combinations_with_replacement(ranks, 2)
    moments = np.array([*ranks, *(a * b for a, b in pairs)])
    return len(moments) * stats.ttest_ind(*np.split(moments, 2, axis=1), axis=1).pvalue.min()


@pytest.mark.parametrize("build", [counts, regression, mixture, nothing_conjugate, coupled_labels])
def test_sweeps_keep_the_joint_distribution(build):
    with pm.Model() as model:
        expected = build()
    sampler = Gibbs(model)
    for name, words in expected.items():
        assert words in sampler.conditionals[name]
    assert smallest_p_value(sampler, model) > 1e-3


def test_the_test_catches_a_conditional_that_is_off_by_one():
    with pm.Model() as model:
        counts()
    sampler = Gibbs(model)
    right = sampler.updates["rate"].parameters
    sampler.updates["rate"].parameters = lambda state: (right(state)[0] + 1, right(state)[1])
    assert smallest_p_value(sampler, model) < 1e-6
