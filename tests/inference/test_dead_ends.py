"""Gibbs and EM say so where their answer would be wrong."""

import numpy as np
import pymc as pm
import pytest
from bayeszoo.inference import em, gibbs

QUIET = {"random_seed": 0, "progressbar": False, "quiet": True}


def test_gibbs_reports_a_trapped_indicator():
    x = np.linspace(-1, 1, 30)
    with pm.Model() as model:
        slope = pm.Bernoulli("included", 0.01) * pm.Normal("size", 0, 1e7)
        pm.Normal("y", slope * x, observed=4 * x)
    with pytest.warns(Warning, match="'included' never changed"):
        gibbs(model, 300, **QUIET)


def test_gibbs_reports_draws_that_round_to_a_bound():
    with pm.Model() as model:
        shape = pm.LogNormal("shape", -3, 0.3)
        pm.Binomial("y", 10, pm.Beta("p", shape, shape), observed=10)
    with pytest.warns(Warning, match="'p' round to 0 or 1"):
        gibbs(model, 300, tune=50, **QUIET)


@pytest.mark.parametrize(("y", "exists"), [([0, 0, 1, 1], False), ([1, 0, 0, 1], True)])
def test_em_gives_no_estimate_for_separated_data(y, exists):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("slope") * np.array([-2, -1, 1, 2.0]), observed=y)
    assert ("runs off to infinity" in " ".join(em(model, []).problems)) != exists
