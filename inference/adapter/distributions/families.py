"""One row for each of PyMC's families that needs a formula of our own, keyed on its operation.

A formula takes the value and then PyMC's parameters, and need only hold inside the support. A
family with no density here keeps PyMC's, which has no cancellation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from . import special
from .incomplete import beta_tails, gamma_tails
from .special import LOG_2, LOG_2PI, Tails, hazard_tails, log_multiset, log_poisson, times


@dataclass(frozen=True)
class Family:
    distribution: Any
    support: Callable[..., tuple[Any, Any]] = lambda *_: (None, None)  # None where it has no end
    density: Callable[..., Any] | None = None
    tails: Callable[..., Tails] | None = None
    draw: Callable[..., Any] | None = None  # where PyMC's draws can stray from the density
    natural: Callable[..., Any] = lambda *given: given  # from PyMC's parameters to those used here

    @property
    def discrete(self) -> bool:
        return issubclass(self.distribution, pm.Discrete)

    def parameters(self, given: Any) -> list[Any]:
        return [*self.natural(*(x.astype("float64") for x in given))]

    def log_density(self, x: Any, *parameters: Any) -> Any:
        assert self.density is not None
        x, (low, high) = x.astype("float64"), self.support(*parameters)
        result = self.density(x, *parameters)
        result = result if low is None else pt.switch(x < low, -np.inf, result)
        return result if high is None else pt.switch(x > high, -np.inf, result)

    def log_tails(self, x: Any, *parameters: Any) -> Tails:
        assert self.tails is not None
        x, (low, high) = x.astype("float64"), self.support(*parameters)
        if self.discrete:
            x, inside = pt.floor(x), low
            below = x < low
        else:
            below = x <= (-np.inf if low is None else low)
            inside = 0.0 if low is None else 2 * low + 1 if high is None else (low + high) / 2
        above = x >= (np.inf if high is None else high)
        # At an end of the support the formula's slope is infinite, and would spoil the gradient.
        lower, upper = self.tails(pt.switch(below | above, inside, x), *parameters)
        return (
            pt.switch(below, -np.inf, pt.switch(above, 0.0, lower)),
            pt.switch(below, 0.0, pt.switch(above, -np.inf, upper)),
        )


def _positive(*_: Any) -> tuple[Any, Any]:
    return 0.0, None


def _unit(*_: Any) -> tuple[Any, Any]:
    return 0.0, 1.0


def _up_to_first(n: Any, *_: Any) -> tuple[Any, Any]:
    return 0.0, n


def _logit(x: Any) -> Any:
    return pt.log(x) - pt.log1p(-x)


def _log_ratio(x: Any, y: Any) -> Any:
    return pt.log(x) - pt.log(y)


def _at_end(power: Any, factor: Any) -> Any:
    """The limit of log(factor x^power) as x falls to zero."""
    return pt.switch(power < 0, np.inf, pt.switch(power > 0, -np.inf, pt.log(factor)))


def _gamma(x: Any, a: Any, scale: Any) -> Any:
    log_density = log_poisson(a, x / scale, _log_ratio(x, scale)) + _log_ratio(a, x)
    return pt.switch(pt.eq(x, 0), _at_end(a - 1, 1 / scale), log_density)


def _inverse_gamma(x: Any, a: Any, b: Any) -> Any:
    return pt.switch(x > 0, log_poisson(a, b / x, _log_ratio(b, x)) + _log_ratio(a, x), -np.inf)


def _beta(x: Any, a: Any, b: Any) -> Any:
    log_x, log_rest = pt.log(x), pt.log(1 - x)
    inside = special.log_binomial(a, b, log_x, log_rest, b * x - a * (1 - x)) - log_x - log_rest
    power = pt.switch(x < 0.5, a, b) - 1
    return pt.switch((x > 0) & (x < 1), inside - pt.log(1 / a + 1 / b), _at_end(power, a * b))


def _kumaraswamy(x: Any, a: Any, b: Any) -> Any:
    return pt.log(a * b) + times(a - 1, pt.log(x)) + times(b - 1, pt.log1mexp(a * pt.log(x)))


def _log_t(square: Any, nu: Any, dimension: Any = 1.0) -> Any:
    constant = special.log_rising(nu / 2, dimension / 2) - dimension / 2 * pt.log(nu * np.pi)
    return constant - (nu + dimension) / 2 * pt.log1p(square / nu)


def _t(x: Any, nu: Any, mean: Any, scale: Any) -> Any:
    return _log_t(pt.sqr(x - mean) * scale**-2, nu) - pt.log(scale)


def _half_t_tails(x: Any, nu: Any, scale: Any) -> Tails:
    return beta_tails(0.5, nu / 2, 2 * _log_ratio(x, scale) - pt.log(nu))


def _t_tails(x: Any, nu: Any, mean: Any, scale: Any) -> Tails:
    z = (x - mean) / scale
    size = special.magnitude(z)
    central = size < 1e-7 * pt.sqrt(nu / (1 + nu))  # where log |z| would lose the slope
    beyond = _half_t_tails(pt.switch(central, 1.0, size), nu, 1.0)[1]
    linear = -2 * size * pt.exp(_log_t(0.0, nu))
    return special.symmetric_tails(z, pt.switch(central, linear, beyond) - LOG_2)


def _skew_t(x: Any, a: Any, b: Any, mean: Any, scale: Any) -> Any:
    z = (x - mean) / scale
    logit, root = 2 * pt.arcsinh(z / pt.sqrt(a + b)), pt.sqrt(a + b + z * z)
    gap = pt.switch(
        pt.abs(logit) < 1,
        (b - a + (a + b) * z / root) / 2,
        b * pt.sigmoid(logit) - a * pt.sigmoid(-logit),
    )
    return special.log_beta_of_logit(a, b, logit, gap) + pt.log(2 / (root * scale))


def _multivariate_t(x: Any, nu: Any, mean: Any, scale: Any) -> Any:
    square, log_determinant, _ = pm.distributions.multivariate.quaddist_chol(x, mean, scale)
    return _log_t(square, nu, x.shape[-1].astype("float64")) - log_determinant


def _skew_normal(x: Any, mean: Any, sd: Any, slant: Any) -> Any:
    z = (x - mean) / sd
    return special.log_normal_tail(-slant * z) - 0.5 * (z * z + LOG_2PI) + pt.log(2 / sd)


def _ex_gaussian_excess(z: Any, k: Any) -> Any:
    """By how much the exponential part lowers the CDF, as a log."""
    right = k * (k / 2 - z) + special.log_normal_tail(k - z)
    return pt.switch(k > z, special.log_mills(k - z) - z * z / 2, right)


def _ex_gaussian_tails(x: Any, mean: Any, sd: Any, delay: Any) -> Tails:
    z = (x - mean) / sd
    (lower, upper), excess = special.normal_tails(z), _ex_gaussian_excess(z, sd / delay)
    return lower + special.log_complement(excess - lower), upper + pt.softplus(excess - upper)


def _wald_tails(x: Any, mean: Any, shape: Any, shift: Any) -> Tails:
    a, b = (pt.sqrt(shape / (x - shift)) * ((x - shift) / mean + one) for one in (-1, 1))
    (lower, upper), mirrored = special.normal_tails(a), special.log_mills(b)
    return (
        lower + pt.softplus(mirrored - special.log_mills(-a)),
        upper + special.log_complement(mirrored - special.log_mills(a)),
    )


def _rice(x: Any, b: Any, sd: Any) -> Any:
    return pt.log(x / sd**2) + special.log_scaled_bessel(x / sd * b) - pt.sqr(x / sd - b) / 2


def _von_mises(x: Any, mean: Any, kappa: Any) -> Any:
    return -2 * kappa * pt.sqr(pt.sin((x - mean) / 2)) - LOG_2PI - special.log_scaled_bessel(kappa)


def _cauchy_tails(x: Any, centre: Any, scale: Any) -> Tails:
    beyond = pt.log(pt.arctan2(scale, special.magnitude(x - centre)) / np.pi)
    return special.symmetric_tails(x - centre, beyond)


def _half_cauchy_tails(x: Any, scale: Any) -> Tails:
    lower, upper = (pt.log(2 / np.pi * pt.arctan2(*pair)) for pair in ((x, scale), (scale, x)))
    return lower, upper


def _triangular_tails(x: Any, low: Any, peak: Any, high: Any) -> Tails:
    left = x < peak
    near, rise = pt.switch(left, x - low, high - x), pt.switch(left, peak - low, high - peak)
    return special.symmetric_tails(x - peak, 2 * pt.log(near) - pt.log(rise * (high - low)))


def _binomial(k: Any, n: Any, p: Any) -> Any:
    return special.log_binomial(k, n - k, pt.log(p), pt.log(1 - p), n * p - k)


def _negative_binomial(k: Any, n: Any, logit: Any) -> Any:
    return log_multiset(n, k) - n * pt.softplus(-logit) - times(k, pt.softplus(logit))


def _negative_binomial_draws(n: Any, logit: Any, size: Any) -> Any:
    return pm.Poisson.dist(pm.Gamma.dist(n, 1.0, size=size) * pt.exp(-logit))


def _beta_binomial(k: Any, n: Any, a: Any, b: Any) -> Any:
    return log_multiset(a, k) + log_multiset(b, n - k) - log_multiset(a + b, n)


def _hypergeometric(k: Any, good: Any, bad: Any, n: Any) -> Any:
    """Any p cancels from this ratio of binomials, and the share drawn keeps each near its mode."""
    p = pt.clip(n / (good + bad), 1e-300, 1 - 1e-16)
    return _binomial(k, good, p) + _binomial(n - k, bad, p) - _binomial(n, good + bad, p)


def _discrete_weibull(k: Any, q: Any, shape: Any) -> Any:
    """The hazard's step from k to k + 1 is a share of its later value."""
    share = pt.switch(k > 0, pt.log1mexp(-shape * pt.log1p(1 / pt.maximum(k, 1))), 0.0)
    step = pt.log(-pt.log(q)) + shape * pt.log1p(k) + share
    before = pt.switch(k > 0, pt.log(q) * pt.maximum(k, 1) ** shape, 0.0)
    return before + hazard_tails(step)[0]


def _masked_tails(k: Any, values: Any, log_masses: Any) -> Tails:
    below = values <= k[..., None]
    lower, upper = (pt.logsumexp(pt.switch(x, log_masses, -1e300), -1) for x in (below, ~below))
    return lower, upper


def _finite(distribution: Any, support: Any, density: Any) -> Family:
    """A family whose tails are sums over all its values."""

    def tails(k: Any, *parameters: Any) -> Tails:
        columns = [x[..., None] for x in parameters]
        low, high = (pt.as_tensor(end) for end in support(*columns))
        values = low + pt.arange((high - low).max() + 1)
        log_masses = pt.switch(values > high, -1e300, density(pt.minimum(values, high), *columns))
        return _masked_tails(k, values, log_masses)

    return Family(distribution, support, density, tails)


def _unless_counts(k: Any, n: Any, log_mass: Any) -> Any:
    return pt.switch((k < 0).any(axis=-1) | pt.neq(k.sum(axis=-1), n), -np.inf, log_mass)


def _multinomial(k: Any, n: Any, p: Any) -> Any:
    each = log_poisson(k, n[..., None] * p, pt.log(n[..., None]) + pt.log(p))
    return _unless_counts(k, n, each.sum(axis=-1) - special.log_poisson_peak(n))


def _dirichlet_multinomial(k: Any, n: Any, a: Any) -> Any:
    return _unless_counts(k, n, log_multiset(a, k).sum(axis=-1) - log_multiset(a.sum(axis=-1), n))


def _dirichlet(x: Any, a: Any) -> Any:
    inside = special.log_dirichlet_of_logs(a, x, pt.log(x)) - pt.log(x).sum(axis=-1)
    on_edge: Any = pm.Dirichlet.logp(x, a)
    return pt.switch(((x > 0) & (x <= 1)).all(axis=-1), inside, on_edge)


def _stick_breaking(x: Any, alpha: Any, breaks: Any) -> Any:
    flat: Any = pm.StickBreakingWeights.logp(x, pt.ones(()), breaks)
    rest = pt.minimum(x[..., :-1].sum(axis=-1), 0.5)
    log_last = pt.switch(rest < 0.5, pt.log1p(-rest), pt.log(x[..., -1]))
    return flat + breaks * pt.log(alpha) + (alpha - 1) * log_last


def _wishart(x: Any, nu: Any, root: Any) -> Any:
    """Bartlett's factor has chi variables on its diagonal, and standard normals below."""
    size = x.shape[-1]
    factor = pt.linalg.solve_triangular(root, pt.linalg.cholesky(x), lower=True)
    own, scales = (pt.diagonal(matrix, axis1=-2, axis2=-1) for matrix in (factor, root))
    each = _gamma(own**2, (nu[..., None] - pt.arange(size)) / 2, 2.0) - (size + 1) * pt.log(scales)
    each -= (size - 1 - pt.arange(size)) * (pt.log(own) + LOG_2PI / 2)
    return each.sum(axis=-1) - pt.sqr(pt.tril(factor, -1)).sum(axis=(-2, -1)) / 2


_ROWS = [
    Family(pm.Normal, tails=lambda x, mean, sd: special.normal_tails((x - mean) / sd)),
    Family(
        pm.LogNormal,
        _positive,
        tails=lambda x, mean, sd: special.normal_tails((pt.log(x) - mean) / sd),
    ),
    Family(
        pm.HalfNormal,
        lambda origin, sd: (origin, None),
        tails=lambda x, origin, sd: special.half_normal_tails(_log_ratio(x - origin, sd)),
    ),
    Family(pm.Moyal, tails=lambda x, at, s: special.half_normal_tails((at - x) / s / 2)[::-1]),
    Family(pm.SkewNormal, density=_skew_normal),
    Family(
        pm.ExGaussian,
        density=lambda x, at, sd, nu: _ex_gaussian_excess((x - at) / sd, sd / nu) - pt.log(nu),
        tails=_ex_gaussian_tails,
    ),
    Family(pm.Wald, lambda mean, shape, shift: (shift, None), tails=_wald_tails),
    Family(pm.Rice, _positive, _rice),
    Family(pm.VonMises, lambda *_: (-np.pi, np.pi), _von_mises),
    Family(pm.StudentT, density=_t, tails=_t_tails),
    Family(pm.HalfStudentT, _positive, lambda x, nu, s: LOG_2 + _t(x, nu, 0.0, s), _half_t_tails),
    Family(
        pm.SkewStudentT,
        density=_skew_t,
        tails=lambda x, a, b, at, s: beta_tails(
            a, b, 2 * pt.arcsinh((x - at) / s / pt.sqrt(a + b))
        ),
    ),
    Family(pm.Cauchy, tails=_cauchy_tails),
    Family(pm.HalfCauchy, _positive, tails=_half_cauchy_tails),
    Family(
        pm.Laplace,
        tails=lambda x, at, s: special.symmetric_tails(
            x - at, -special.magnitude(x - at) / s - LOG_2
        ),
    ),
    Family(
        pm.Logistic,
        tails=lambda x, at, s: (-pt.softplus((at - x) / s), -pt.softplus((x - at) / s)),
    ),
    Family(pm.Gumbel, tails=lambda x, at, s: hazard_tails((at - x) / s)[::-1]),
    Family(
        pm.Exponential,
        _positive,
        tails=lambda x, mean: (hazard_tails(_log_ratio(x, mean))[0], -x / mean),
    ),
    Family(pm.Weibull, _positive, tails=lambda x, k, s: hazard_tails(k * _log_ratio(x, s))),
    Family(
        pm.Pareto,
        lambda a, least: (least, None),
        lambda x, a, least: _log_ratio(a, x) - a * pt.log1p((x - least) / least),
        lambda x, a, least: hazard_tails(pt.log(a * pt.log1p((x - least) / least))),
    ),
    Family(pm.Gamma, _positive, _gamma, lambda x, a, s: gamma_tails(a, _log_ratio(x, s))),
    Family(
        pm.InverseGamma,
        _positive,
        _inverse_gamma,
        lambda x, a, b: gamma_tails(a, _log_ratio(b, x))[::-1],
    ),
    Family(pm.Beta, _unit, _beta, lambda x, a, b: beta_tails(a, b, _logit(x))),
    Family(
        pm.Kumaraswamy,
        _unit,
        _kumaraswamy,
        lambda x, a, b: hazard_tails(pt.log(b) + special.log_hazard_of(a * pt.log(x))),
    ),
    Family(
        pm.Uniform,
        lambda low, high: (low, high),
        tails=lambda x, a, b: (_log_ratio(x - a, b - a), _log_ratio(b - x, b - a)),
    ),
    Family(pm.Triangular, lambda low, peak, high: (low, high), tails=_triangular_tails),
    Family(pm.Bernoulli, _unit, tails=lambda k, p: (pt.log(1 - p), pt.log(p))),
    Family(
        pm.Binomial,
        _up_to_first,
        _binomial,
        lambda k, n, p: beta_tails(k + 1, pt.maximum(n - k, 1), special.log_odds(p))[::-1],
    ),
    Family(
        pm.Poisson,
        _positive,
        lambda k, mean: log_poisson(k, mean, pt.log(mean)),
        lambda k, mean: gamma_tails(k + 1, pt.log(mean))[::-1],
    ),
    Family(
        pm.NegativeBinomial,
        _positive,
        _negative_binomial,
        lambda k, n, logit: beta_tails(n, k + 1, logit),
        _negative_binomial_draws,
        natural=lambda n, p: (n, special.log_odds(p)),
    ),
    Family(
        pm.Geometric,
        lambda p: (1.0, None),
        tails=lambda k, p: hazard_tails(pt.log(-k * pt.log1p(-p))),
    ),
    Family(
        pm.DiscreteWeibull,
        _positive,
        _discrete_weibull,
        lambda k, q, shape: hazard_tails(pt.log(-pt.log(q)) + shape * pt.log1p(k)),
    ),
    Family(
        pm.DiscreteUniform,
        lambda low, high: (low, high),
        tails=lambda k, a, b: (_log_ratio(k - a + 1, b - a + 1), _log_ratio(b - k, b - a + 1)),
    ),
    Family(
        pm.Categorical,
        lambda p: (0.0, p.shape[-1] - 1),
        tails=lambda k, p: _masked_tails(k, pt.arange(p.shape[-1]), pt.log(p)),
    ),
    _finite(pm.BetaBinomial, _up_to_first, _beta_binomial),
    _finite(
        pm.HyperGeometric,
        lambda good, bad, n: (pt.maximum(n - bad, 0), pt.minimum(good, n)),
        _hypergeometric,
    ),
    Family(pm.Multinomial, density=_multinomial),
    Family(pm.DirichletMultinomial, density=_dirichlet_multinomial),
    Family(pm.Dirichlet, density=_dirichlet),
    Family(pm.StickBreakingWeights, density=_stick_breaking),
    Family(pm.MvStudentT, density=_multivariate_t),
    Family(pm.Wishart, density=_wishart),
]
FAMILIES: dict[type, Family] = {row.distribution.rv_type: row for row in _ROWS}
