"""Problems that each defeat a plain sampler in one way. Each returns ``(model, log_z)``."""

import numpy as np
import pymc as pm
from pytensor.tensor import gammaln
from scipy import stats

from .suite import log_integral


def defiant_data(seed=0):
    """Heavy-tailed data that the prior can pass off as outliers. The main mode is 20 sd out."""
    y = np.random.default_rng(seed).normal(20, 0.05, 12)
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Normal("x"), sigma=0.05, observed=y)
    x = np.linspace(-10, 25, 70_001)
    log_f = stats.norm.logpdf(x) + stats.t.logpdf(y[:, None], 3, x, 0.05).sum(axis=0)
    return model, log_integral(log_f, x)


def written_out_counts(seed=0):
    """A negative binomial written by hand, whose log-gammas cancel to noise at a huge size."""
    y = np.random.default_rng(seed).negative_binomial(8, 8 / 13, 60)

    def logp(value, size):
        ways = gammaln(value + size) - gammaln(size) - gammaln(value + 1)
        return ways + size * pm.math.log(size / (size + 5)) + value * pm.math.log(5 / (size + 5))

    with pm.Model() as model:
        pm.CustomDist("y", pm.LogNormal("size", 0, 3), logp=logp, observed=y)
    t = np.linspace(-8, 16, 4801)
    log_f = stats.nbinom.logpmf(y[:, None], np.exp(t), 1 / (1 + 5 * np.exp(-t))).sum(axis=0)
    return model, log_integral(log_f + stats.norm.logpdf(t, 0, 3), t)


def rotated_counts(seed=0, d=80):
    """Many skewed directions, none of them along an axis, so that no fitted proposal overlaps."""
    rng = np.random.default_rng(seed)
    rotation, y = np.linalg.qr(rng.normal(size=(d, d))).Q, rng.poisson(0.5, d)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(rotation @ pm.Normal("x", 0, 4, shape=d)), observed=y)
    u = np.linspace(-30, 10, 4001)
    terms = (stats.poisson.logpmf(count, np.exp(u)) + stats.norm.logpdf(u, 0, 4) for count in y)
    return model, sum(log_integral(term, u) for term in terms)


HARD = {
    "defiant_data": defiant_data,
    "written_out_counts": written_out_counts,
    "rotated_counts": rotated_counts,
}
