"""Draws of LKJ priors against the known distribution of each correlation."""

import numpy as np
import pymc as pm
import pytest
from bayeszoo.inference.adapter import compile_graph, read_model
from scipy import stats


@pytest.mark.parametrize(("n", "eta"), [(2, 1.0), (4, 0.7), (3, 5.0)])
@pytest.mark.parametrize("with_scales", [False, True])
def test_each_correlation_is_a_stretched_beta(n, eta, with_scales):
    with pm.Model() as model:
        if with_scales:
            root = pm.LKJCholeskyCov("x", n=n, eta=eta, sd_dist=pm.HalfNormal.dist(3))[0]
        else:
            root = pm.LKJCorr("x", n=n, eta=eta)
        pm.Deterministic("covariance", root @ root.T)
    compiled, rng = compile_graph(read_model(model)), np.random.default_rng(0)
    covariance = compiled.values(compiled.draw(4000, rng), rng)["covariance"]
    sds, shape = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2)), eta - 1 + n / 2
    for i, j in zip(*np.tril_indices(n, -1), strict=True):
        correlations = covariance[:, i, j] / sds[:, i] / sds[:, j]
        assert stats.kstest(correlations, stats.beta(shape, shape, -1, 2).cdf).pvalue > 1e-4
    if with_scales:
        assert stats.kstest(sds.ravel(), stats.halfnorm(scale=3).cdf).pvalue > 1e-4
    else:
        np.testing.assert_allclose(sds, 1)
