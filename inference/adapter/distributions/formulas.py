"""Log densities and log tails that keep their digits where PyMC's cancel or underflow.

Each takes the value and then the family's parameters, and need only hold inside the support.
``families.py`` says which family each belongs to.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from . import special
from .incomplete import beta_tails
from .special import LOG_2, LOG_2PI, Tails, hazard_tails, log_multiset, log_poisson, times


def logit_of(x: Any) -> Any:
    return pt.log(x) - pt.log1p(-x)


def log_ratio(x: Any, y: Any) -> Any:
    return pt.log(x) - pt.log(y)


def _at_end(power: Any, factor: Any) -> Any:
    """The limit of log(factor x^power) as x falls to zero."""
    return pt.switch(power < 0, np.inf, pt.switch(power > 0, -np.inf, pt.log(factor)))


def gamma(x: Any, a: Any, scale: Any) -> Any:
    log_density = log_poisson(a, x / scale, log_ratio(x, scale)) + log_ratio(a, x)
    return pt.switch(pt.eq(x, 0), _at_end(a - 1, 1 / scale), log_density)


def inverse_gamma(x: Any, a: Any, b: Any) -> Any:
    return pt.switch(x > 0, log_poisson(a, b / x, log_ratio(b, x)) + log_ratio(a, x), -np.inf)


def beta(x: Any, a: Any, b: Any) -> Any:
    log_x, log_rest = pt.log(x), pt.log(1 - x)
    inside = special.log_binomial(a, b, log_x, log_rest, b * x - a * (1 - x)) - log_x - log_rest
    power = pt.switch(x < 0.5, a, b) - 1
    return pt.switch((x > 0) & (x < 1), inside - pt.log(1 / a + 1 / b), _at_end(power, a * b))


def kumaraswamy(x: Any, a: Any, b: Any) -> Any:
    return pt.log(a * b) + times(a - 1, pt.log(x)) + times(b - 1, pt.log1mexp(a * pt.log(x)))


def _log_t(square: Any, nu: Any, dimension: Any = 1.0) -> Any:
    constant = special.log_rising(nu / 2, dimension / 2) - dimension / 2 * pt.log(nu * np.pi)
    return constant - (nu + dimension) / 2 * pt.log1p(square / nu)


def student_t(x: Any, nu: Any, mean: Any, scale: Any) -> Any:
    return _log_t(pt.sqr(x - mean) * scale**-2, nu) - pt.log(scale)


def half_t_tails(x: Any, nu: Any, scale: Any) -> Tails:
    return beta_tails(0.5, nu / 2, 2 * log_ratio(x, scale) - pt.log(nu))


def student_t_tails(x: Any, nu: Any, mean: Any, scale: Any) -> Tails:
    z = (x - mean) / scale
    size = special.magnitude(z)
    central = size < 1e-7 * pt.sqrt(nu / (1 + nu))  # where log |z| would lose the slope
    beyond = half_t_tails(pt.switch(central, 1.0, size), nu, 1.0)[1]
    linear = -2 * size * pt.exp(_log_t(0.0, nu))
    return special.symmetric_tails(z, pt.switch(central, linear, beyond) - LOG_2)


def skew_t(x: Any, a: Any, b: Any, mean: Any, scale: Any) -> Any:
    z = (x - mean) / scale
    logit, root = 2 * pt.arcsinh(z / pt.sqrt(a + b)), pt.sqrt(a + b + z * z)
    gap = pt.switch(
        pt.abs(logit) < 1,
        (b - a + (a + b) * z / root) / 2,
        b * pt.sigmoid(logit) - a * pt.sigmoid(-logit),
    )
    return special.log_beta_of_logit(a, b, logit, gap) + pt.log(2 / (root * scale))


def multivariate_t(x: Any, nu: Any, mean: Any, scale: Any) -> Any:
    square, log_determinant, _ = pm.distributions.multivariate.quaddist_chol(x, mean, scale)
    return _log_t(square, nu, x.shape[-1].astype("float64")) - log_determinant


def skew_normal(x: Any, mean: Any, sd: Any, slant: Any) -> Any:
    z = (x - mean) / sd
    return special.log_normal_tail(-slant * z) - 0.5 * (z * z + LOG_2PI) + pt.log(2 / sd)


def ex_gaussian_excess(z: Any, k: Any) -> Any:
    """By how much the exponential part lowers the CDF, as a log."""
    right = k * (k / 2 - z) + special.log_normal_tail(k - z)
    return pt.switch(k > z, special.log_mills(k - z) - z * z / 2, right)


def ex_gaussian_tails(x: Any, mean: Any, sd: Any, delay: Any) -> Tails:
    z = (x - mean) / sd
    (lower, upper), excess = special.normal_tails(z), ex_gaussian_excess(z, sd / delay)
    return lower + special.log_complement(excess - lower), upper + pt.softplus(excess - upper)


def wald_tails(x: Any, mean: Any, shape: Any, shift: Any) -> Tails:
    a, b = (pt.sqrt(shape / (x - shift)) * ((x - shift) / mean + one) for one in (-1, 1))
    (lower, upper), mirrored = special.normal_tails(a), special.log_mills(b)
    return (
        lower + pt.softplus(mirrored - special.log_mills(-a)),
        upper + special.log_complement(mirrored - special.log_mills(a)),
    )


def rice(x: Any, b: Any, sd: Any) -> Any:
    return pt.log(x / sd**2) + special.log_scaled_bessel(x / sd * b) - pt.sqr(x / sd - b) / 2


def von_mises(x: Any, mean: Any, kappa: Any) -> Any:
    return -2 * kappa * pt.sqr(pt.sin((x - mean) / 2)) - LOG_2PI - special.log_scaled_bessel(kappa)


def cauchy_tails(x: Any, centre: Any, scale: Any) -> Tails:
    beyond = pt.log(pt.arctan2(scale, special.magnitude(x - centre)) / np.pi)
    return special.symmetric_tails(x - centre, beyond)


def half_cauchy_tails(x: Any, scale: Any) -> Tails:
    lower, upper = (pt.log(2 / np.pi * pt.arctan2(*pair)) for pair in ((x, scale), (scale, x)))
    return lower, upper


def triangular_tails(x: Any, low: Any, peak: Any, high: Any) -> Tails:
    left = x < peak
    near, rise = pt.switch(left, x - low, high - x), pt.switch(left, peak - low, high - peak)
    return special.symmetric_tails(x - peak, 2 * pt.log(near) - pt.log(rise * (high - low)))


def binomial(k: Any, n: Any, p: Any) -> Any:
    return special.log_binomial(k, n - k, pt.log(p), pt.log(1 - p), n * p - k)


def negative_binomial(k: Any, n: Any, logit: Any) -> Any:
    return log_multiset(n, k) - n * pt.softplus(-logit) - times(k, pt.softplus(logit))


def negative_binomial_draws(n: Any, logit: Any, size: Any) -> Any:
    return pm.Poisson.dist(pm.Gamma.dist(n, 1.0, size=size) * pt.exp(-logit))


def beta_binomial(k: Any, n: Any, a: Any, b: Any) -> Any:
    return log_multiset(a, k) + log_multiset(b, n - k) - log_multiset(a + b, n)


def hypergeometric(k: Any, good: Any, bad: Any, n: Any) -> Any:
    """Any p cancels from this ratio of binomials, and the share drawn keeps each near its mode."""
    p = pt.clip(n / (good + bad), 1e-300, 1 - 1e-16)
    return binomial(k, good, p) + binomial(n - k, bad, p) - binomial(n, good + bad, p)


def discrete_weibull(k: Any, q: Any, shape: Any) -> Any:
    """The hazard's step from k to k + 1 is a share of its later value."""
    share = pt.switch(k > 0, pt.log1mexp(-shape * pt.log1p(1 / pt.maximum(k, 1))), 0.0)
    step = pt.log(-pt.log(q)) + shape * pt.log1p(k) + share
    before = pt.switch(k > 0, pt.log(q) * pt.maximum(k, 1) ** shape, 0.0)
    return before + hazard_tails(step)[0]


def masked_tails(k: Any, values: Any, log_masses: Any) -> Tails:
    below = values <= k[..., None]
    lower, upper = (pt.logsumexp(pt.switch(x, log_masses, -1e300), -1) for x in (below, ~below))
    return lower, upper


def _unless_counts(k: Any, n: Any, log_mass: Any) -> Any:
    return pt.switch((k < 0).any(axis=-1) | pt.neq(k.sum(axis=-1), n), -np.inf, log_mass)


def multinomial(k: Any, n: Any, p: Any) -> Any:
    each = log_poisson(k, n[..., None] * p, pt.log(n[..., None]) + pt.log(p))
    return _unless_counts(k, n, each.sum(axis=-1) - special.log_poisson_peak(n))


def dirichlet_multinomial(k: Any, n: Any, a: Any) -> Any:
    return _unless_counts(k, n, log_multiset(a, k).sum(axis=-1) - log_multiset(a.sum(axis=-1), n))


def dirichlet(x: Any, a: Any) -> Any:
    inside = special.log_dirichlet_of_logs(a, x, pt.log(x)) - pt.log(x).sum(axis=-1)
    on_edge: Any = pm.Dirichlet.logp(x, a)
    return pt.switch(((x > 0) & (x <= 1)).all(axis=-1), inside, on_edge)


def stick_breaking(x: Any, alpha: Any, breaks: Any) -> Any:
    flat: Any = pm.StickBreakingWeights.logp(x, pt.ones(()), breaks)
    rest = pt.minimum(x[..., :-1].sum(axis=-1), 0.5)
    log_last = pt.switch(rest < 0.5, pt.log1p(-rest), pt.log(x[..., -1]))
    return flat + breaks * pt.log(alpha) + (alpha - 1) * log_last


def wishart(x: Any, nu: Any, root: Any) -> Any:
    """Bartlett's factor has chi variables on its diagonal, and standard normals below."""
    size = x.shape[-1]
    factor = pt.linalg.solve_triangular(root, pt.linalg.cholesky(x), lower=True)
    own, scales = (pt.diagonal(matrix, axis1=-2, axis2=-1) for matrix in (factor, root))
    each = gamma(own**2, (nu[..., None] - pt.arange(size)) / 2, 2.0) - (size + 1) * pt.log(scales)
    each -= (size - 1 - pt.arange(size)) * (pt.log(own) + LOG_2PI / 2)
    return each.sum(axis=-1) - pt.sqr(pt.tril(factor, -1)).sum(axis=(-2, -1)) / 2
