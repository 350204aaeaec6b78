"""Every PyMC family against mpmath, at extreme parameters and far in both tails.

The references are the textbook formulas, with enough digits that no cancellation matters.
"""

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.adapter.distributions.densities import _checks_as_nan
from bayeszoo.inference.adapter.distributions.incomplete import beta_tails, gamma_tails
from bayeszoo.inference.adapter.distributions.stable import stable_forms
from bayeszoo.inference.batch import Program, simplify
from mpmath import binomial, exp, gamma, log, ncdf, npdf, pi, rf, sqrt

DIGITS = 150


def beta(a, b):
    return gamma(a) * gamma(b) / gamma(a + b)


def gamma_cdf(a, x):
    if x > a + 1:
        upper = mp.gammainc(a, x, mp.inf, regularized=True)
        return 1 - upper, upper
    lower = x**a * exp(-x) / gamma(a + 1) * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
    return lower, 1 - lower


def beta_cdf(a, b, x, y):
    if y < x:
        return beta_cdf(b, a, y, x)[::-1]
    with mp.workdps(900 if x * b > a + 100 else DIGITS):  # the upper tail is a difference
        lower = x**a * (1 - x) ** b / a / beta(a, b) * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
        return lower, 1 - lower


def hazard(h):
    return -mp.expm1(-h), exp(-h)


def normal(z):
    return ncdf(z), ncdf(-z)


def t_pdf(z, nu):
    return (1 + z * z / nu) ** (-(nu + 1) / 2) / sqrt(nu) / beta(nu / 2, mp.mpf(0.5))


def t_cdf(z, nu):
    beyond = beta_cdf(nu / 2, mp.mpf(0.5), nu / (nu + z * z), z * z / (nu + z * z))[0] / 2
    return (beyond, 1 - beyond) if z < 0 else (1 - beyond, beyond)


def skew_shares(x, a, b):
    return [(1 + sign * x / sqrt(a + b + x * x)) / 2 for sign in (1, -1)]


def skew_t(x, a, b):
    y, rest = skew_shares(x, a, b)
    return 4 * y ** (a + 0.5) * rest ** (b + 0.5) / beta(a, b) / sqrt(a + b)


def ex_gaussian(x, sigma, nu):
    return exp((sigma / nu) ** 2 / 2 - x / nu) * ncdf(x / sigma - sigma / nu) / nu


def wald_cdf(x, mu, lam):
    a, b = (sqrt(lam / x) * (x / mu + one) for one in (-1, 1))
    return ncdf(a) + exp(2 * lam / mu) * ncdf(-b), ncdf(-a) - exp(2 * lam / mu) * ncdf(-b)


def binomial_pmf(k, n, p):
    return binomial(n, k) * p**k * (1 - p) ** (n - k)


def poisson(k, mu):
    return exp(-mu) * mu**k / gamma(k + 1)


def negative_binomial(k, mu, alpha):
    return rf(alpha, k) / gamma(k + 1) * (1 + mu / alpha) ** -alpha * (mu / (mu + alpha)) ** k


def negative_binomial_cdf(k, mu, alpha):
    return beta_cdf(alpha, k + 1, alpha / (mu + alpha), mu / (mu + alpha))


def gamma_pdf(x, a, b):
    return b**a * x ** (a - 1) * exp(-b * x) / gamma(a)


def beta_binomial(k, a, b, n=20):
    return binomial(n, k) * rf(a, k) * rf(b, n - k) / rf(a + b, n)


def hypergeometric(k, total=10**14, good=10**11, n=70):
    return binomial(good, k) * binomial(total - good, n - k) / binomial(total, n)


def summed(pmf, last):
    def cdf(k, *given):
        masses = [pmf(mp.mpf(i), *given) for i in range(last + 1)]
        return sum(masses[: int(k) + 1]), sum(masses[int(k) + 1 :])

    return cdf


def window(pdf, cdf, low, high):
    """The density and tails of a distribution cut to (low, high]."""

    def mass(a, b, *given):
        (below_a, above_a), (below_b, above_b) = (
            (mp.mpf(1), mp.mpf(0)) if x is None else cdf(mp.mpf(x), *given) for x in (a, b)
        )
        return below_b - below_a if below_a < 0.5 else above_a - above_b

    return (
        lambda x, *given: pdf(x, *given) / mass(low, high, *given),
        lambda x, *g: [mass(*ends, *g) / mass(low, high, *g) for ends in ((low, x), (x, high))],
    )


def inflated(pmf):
    return lambda k, *given: (k == 0) / mp.mpf(4) + pmf(k, *given) * 3 / 4


def hurdle(pmf, at_zero=None):
    at_zero = at_zero or (lambda *given: pmf(mp.mpf(0), *given))
    return lambda k, *g: mp.mpf(0.25) if k == 0 else pmf(k, *g) / (1 - at_zero(*g)) * 3 / 4


def log_normal(x, mu, sigma):
    return npdf(log(x), mu, sigma) / x


def cases(values, *parameters):
    return [(x, *given) for given in parameters for x in values]


def real(*parameters):
    return cases([-1e5, -45.0, -2.0, 0.0, 0.7, 9.0, 45.0, 1e5], *parameters)


def positive(*parameters):
    return cases([1e-200, 1e-9, 0.7, 9.0, 60.0, 2000.0, 1e9], *parameters)


def unit(*parameters):
    return cases([1e-200, 1e-9, 0.3, 0.5, 0.8, 1 - 1e-12], *parameters)


def counts(*parameters):
    return cases([0, 1, 7, 60, 399], *parameters)


PLACED = real((0.0, 1.0), (0.3, 1e-3), (-2.0, 1e20))
SCALED = positive((1.0,), (1e-8,), (1e20,))
SHAPED = positive((3.0, 1.0), (1e-30, 2.0), (1e-3, 1e-3), (500.0, 50.0))
DISPERSED = counts((3.0, 2.0), (3.0, 1e9), (40.0, 1e30), (3.0, 1e100), (1e-9, 2.0), (5.0, 1e-20))
RATES = counts((3.0,), (1e-30,), (1e4,))
T_SHAPES = (3.0,), (1e-9,), (200.0,), (1e9,), (1e30,), (1e100,)


def scalar(make, density, tails, points, density_only=()):
    """``make`` takes the parameters. A point is a value and then the parameters."""
    return make, density, tails, points, density_only


def named(family, names, **fixed):
    return lambda *given: family.dist(**dict(zip(names.split(), given, strict=True)), **fixed)


SCALARS = {
    "AsymmetricLaplace": scalar(
        named(pm.AsymmetricLaplace, "kappa b", mu=0.1),
        lambda x, k, b: b / (k + 1 / k) * exp(-b * max((x - 0.1) * k, (0.1 - x) / k)),
        None,
        real((1.5, 2.0), (1e-20, 1e20)),
    ),
    "Bernoulli": scalar(
        lambda t: pm.Bernoulli.dist(logit_p=t),
        lambda k, t: 1 / (1 + exp(t - 2 * k * t)),
        lambda k, t: (1 / (1 + exp(t)), 1 / (1 + exp(-t))),
        cases([0], (0.0,), (-900.0,), (900.0,)),
        cases([1], (-900.0,), (900.0,)),
    ),
    "Beta": scalar(
        pm.Beta.dist,
        lambda x, a, b: x ** (a - 1) * (1 - x) ** (b - 1) / beta(a, b),
        lambda x, a, b: beta_cdf(a, b, x, 1 - x),
        [*unit((0.7, 3.0), (1e-20, 1e-20), (300.0, 40.0), (1e-3, 30.0)), (2e-30, 3.0, 1e30)],
        [(0.6, 6e15, 4e15), (0.6 + 1e-8, 6e15, 4e15), (0.5, 1e30, 1e30), (0.3, 6e15, 4e15)],
    ),
    "BetaBinomial": scalar(
        named(pm.BetaBinomial, "alpha beta", n=20),
        beta_binomial,
        summed(beta_binomial, 20),
        cases([0, 13, 19], (2.0, 3.0), (6e99, 4e99), (1e-20, 1e-20), (3.0, 1e14)),
    ),
    "Binomial": scalar(
        lambda n, t: pm.Binomial.dist(n, logit_p=t),
        lambda k, n, t: binomial(n, k) / (1 + exp(-t)) ** k / (1 + exp(t)) ** (n - k),
        lambda k, n, t: beta_cdf(n - k, k + 1, 1 / (1 + exp(t)), 1 / (1 + exp(-t))),
        counts((400, 0.0), (400, -800.0), (400, 50.0), (10**15, -32.0)),
        [(5 * 10**14 + 10**7, 10**15, 0.0), (10**15 - 3, 10**15, 33.0), (0, 0, 1.0)],
    ),
    "Categorical": scalar(
        lambda p: pm.Categorical.dist(pt.stack([p, 1 - 2 * p, p])),
        lambda k, p: [p, 1 - 2 * p, p][int(k)],
        summed(lambda k, p: [p, 1 - 2 * p, p][int(k)], 2),
        cases([0, 1], (0.2,), (1e-100,)),
    ),
    "Cauchy": scalar(
        pm.Cauchy.dist,
        lambda x, at, s: t_pdf((x - at) / s, mp.mpf(1)) / s,
        lambda x, at, s: t_cdf((x - at) / s, mp.mpf(1)),
        PLACED + real((0.1, 1e-30)),
    ),
    "Censored": scalar(
        lambda a, b: pm.Censored.dist(pm.Gamma.dist(a, b), 1e-200, 2000.0),
        lambda x, a, b: gamma_pdf(x, a, b) if 1 < x < 99 else gamma_cdf(a, b * x)[int(x > 1)],
        None,
        cases([1e-200, 9.0, 2000.0], (3.0, 1.0), (1e-30, 2.0), (500.0, 50.0)),
    ),
    "ChiSquared": scalar(
        pm.ChiSquared.dist,
        lambda x, nu: gamma_pdf(x, nu / 2, mp.mpf(0.5)),
        lambda x, nu: gamma_cdf(nu / 2, x / 2),
        positive((3.0,)),
        [(1e15, 1e15)],
    ),
    "DiscreteUniform": scalar(
        lambda n: pm.DiscreteUniform.dist(0, n),
        lambda k, n: 1 / (n + 1),
        lambda k, n: ((k + 1) / (n + 1), (n - k) / (n + 1)),
        cases([0, 10**15 - 1], (10**15,)),
    ),
    "DiscreteWeibull": scalar(
        pm.DiscreteWeibull.dist,
        lambda k, q, b: q ** (k**b) - q ** ((k + 1) ** b),
        lambda k, q, b: hazard(-log(q) * (k + 1) ** b),
        counts((0.6, 1.3), (1e-100, 3.0), (1 - 1e-12, 1e-9)),
    ),
    "ExGaussian": scalar(
        named(pm.ExGaussian, "sigma nu", mu=0.0),
        ex_gaussian,
        lambda x, s, nu: [ncdf(i * x / s) - i * nu * ex_gaussian(x, s, nu) for i in (1, -1)],
        cases([-45.0, -2.0, 0.0, 9.0, 1e5], (1.1, 0.8), (1.0, 0.04), (1.0, 1e-12), (1.0, 1e4)),
    ),
    "Exponential": scalar(
        pm.Exponential.dist, lambda x, b: b * exp(-b * x), lambda x, b: hazard(b * x), SCALED
    ),
    "Gamma": scalar(
        pm.Gamma.dist,
        gamma_pdf,
        lambda x, a, b: gamma_cdf(a, b * x),
        SHAPED,
        [(1.0, 1e15, 1e15), (1 + 3e-8, 1e15, 1e15), (1.1, 1e15, 1e15), (2.0**100, 2.0**100, 1.0)],
    ),
    "Geometric": scalar(
        pm.Geometric.dist,
        lambda k, p: p * (1 - p) ** (k - 1),
        lambda k, p: hazard(-k * mp.log1p(-p)),
        cases([1, 7, 10**6], (0.3,), (1e-30,), (1 - 1e-12,)),
    ),
    "Gumbel": scalar(
        pm.Gumbel.dist,
        lambda x, at, s: exp((at - x) / s - exp((at - x) / s)) / s,
        lambda x, at, s: hazard(exp((at - x) / s))[::-1],
        cases([-20.0, 0.0, 45.0, 1e5], (0.0, 1.0), (-2.0, 1e20)),
    ),
    "HalfCauchy": scalar(
        pm.HalfCauchy.dist,
        lambda x, s: 2 / pi / s / (1 + (x / s) ** 2),
        lambda x, s: (2 / pi * mp.atan(x / s), 2 / pi * mp.atan(s / x)),
        SCALED,
    ),
    "HalfNormal": scalar(
        pm.HalfNormal.dist,
        lambda x, s: 2 * npdf(x, 0, s),
        lambda x, s: (mp.erf(x / s / sqrt(2)), 2 * ncdf(-x / s)),
        SCALED,
    ),
    "HalfStudentT": scalar(
        named(pm.HalfStudentT, "nu", sigma=2.0),
        lambda x, nu: t_pdf(x / 2, nu),
        None,
        positive(*T_SHAPES),
    ),
    "HurdleGamma": scalar(
        named(pm.HurdleGamma, "alpha beta", psi=0.75),
        hurdle(gamma_pdf, lambda *_: 0),
        None,
        cases([0.0, 1.0, 60.0], (3.0, 1.0)),
        [(1.0, 1e15, 1e15)],
    ),
    "HurdleLogNormal": scalar(
        named(pm.HurdleLogNormal, "mu sigma", psi=0.75),
        hurdle(log_normal, lambda *_: 0),
        None,
        cases([0.0, 1e-200, 60.0], (3.0, 1.0), (0.0, 1e20)),
    ),
    "HurdleNegativeBinomial": scalar(
        named(pm.HurdleNegativeBinomial, "mu alpha", psi=0.75),
        hurdle(negative_binomial),
        None,
        DISPERSED,
    ),
    "HurdlePoisson": scalar(named(pm.HurdlePoisson, "mu", psi=0.75), hurdle(poisson), None, RATES),
    "HyperGeometric": scalar(
        lambda: pm.HyperGeometric.dist(10**14, 10**11, 70),
        hypergeometric,
        summed(hypergeometric, 70),
        cases([0, 7, 69], ()),
    ),
    "InverseGamma": scalar(
        pm.InverseGamma.dist,
        lambda x, a, b: gamma_pdf(1 / x, a, b) / x**2,
        lambda x, a, b: gamma_cdf(a, b / x)[::-1],
        [point for point in SHAPED if point[0] > 1e-100],
        [(1 + 3e-8, 1e15, 1e15)],
    ),
    "Kumaraswamy": scalar(
        pm.Kumaraswamy.dist,
        lambda x, a, b: a * b * x ** (a - 1) * exp((b - 1) * mp.log1p(-(x**a))),
        lambda x, a, b: hazard(-b * mp.log1p(-(x**a))),
        unit((2.0, 3.0), (1e-20, 2.0), (60.0, 1e18)),
    ),
    "Laplace": scalar(
        pm.Laplace.dist,
        lambda x, at, s: exp(-abs(x - at) / s) / 2 / s,
        lambda x, at, s: [
            (exp(z) / 2 if z < 0 else 1 - exp(-z) / 2) for z in ((x - at) / s, (at - x) / s)
        ],
        PLACED,
    ),
    "LogNormal": scalar(
        pm.LogNormal.dist,
        log_normal,
        lambda x, mu, s: normal((log(x) - mu) / s),
        positive((0.0, 1.0), (0.3, 1e-3)),
    ),
    "Logistic": scalar(
        pm.Logistic.dist,
        lambda x, at, s: mp.sech((x - at) / s / 2) ** 2 / 4 / s,
        lambda x, at, s: (1 / (1 + exp((at - x) / s)), 1 / (1 + exp((x - at) / s))),
        PLACED,
    ),
    "LogitNormal": scalar(
        pm.LogitNormal.dist,
        lambda x, mu, s: npdf(log(x / (1 - x)), mu, s) / x / (1 - x),
        lambda x, mu, s: normal((log(x / (1 - x)) - mu) / s),
        cases([1e-100, 0.3, 1 - 1e-6], (0.0, 1.0), (0.3, 1e-2)),
    ),
    "Mixture": scalar(
        lambda nu: pm.Mixture.dist([0.25, 0.75], [pm.StudentT.dist(nu), pm.Normal.dist()]),
        lambda x, nu: (t_pdf(x, nu) + 3 * npdf(x)) / 4,
        lambda x, nu: [(t + 3 * z) / 4 for t, z in zip(t_cdf(x, nu), normal(x), strict=True)],
        cases([-45.0, 0.7, 45.0], (3.0,), (1e30,)),
    ),
    "Moyal": scalar(
        pm.Moyal.dist,
        lambda x, at, s: exp(((at - x) / s - exp((at - x) / s)) / 2) / s / sqrt(2 * pi),
        lambda x, at, s: gamma_cdf(mp.mpf(0.5), exp((at - x) / s) / 2)[::-1],
        cases([-20.0, 0.0, 2.0, 45.0, 1e5], (0.0, 1.0), (-2.0, 1e20)),
    ),
    "NegativeBinomial": scalar(
        pm.NegativeBinomial.dist,
        negative_binomial,
        negative_binomial_cdf,
        DISPERSED,
        [(10**15, 1e15, 3.0), (10**7, 1e7, 1e30)],
    ),
    "Normal": scalar(pm.Normal.dist, npdf, lambda x, mu, s: normal((x - mu) / s), PLACED),
    "NormalMixture": scalar(
        lambda mu: pm.NormalMixture.dist([0.25, 0.75], pt.stack([mu, 0.0]), 1.0),
        lambda x, mu: (npdf(x - mu) + 3 * npdf(x)) / 4,
        lambda x, mu: [(ncdf(i * (x - mu)) + 3 * ncdf(i * x)) / 4 for i in (1, -1)],
        real((2.0,)),
    ),
    "OrderedLogistic": scalar(
        named(pm.OrderedLogistic, "eta", cutpoints=[-1.0, 1.0]),
        lambda k, eta: np.diff([0, 1 / (1 + exp(eta + 1)), 1 / (1 + exp(eta - 1)), 1])[int(k)],
        None,
        cases([0, 1, 2], (0.3,), (-18.0,), (100.0,)),
    ),
    "OrderedProbit": scalar(
        named(pm.OrderedProbit, "eta", cutpoints=[-1.0, 1.0]),
        lambda k, t: [ncdf(-1 - t), ncdf(1 - abs(t)) - ncdf(-1 - abs(t)), ncdf(t - 1)][int(k)],
        None,
        cases([0, 1, 2], (0.3,), (-30.0,), (30.0,)),
    ),
    "Pareto": scalar(
        pm.Pareto.dist,
        lambda x, a, m: a / x * (m / x) ** a,
        lambda x, a, m: hazard(a * log(x / m)),
        cases([3 + 2.0**-40, 9.0, 1e100], (2.5, 3.0), (1e-20, 3.0), (1e13, 3.0)),
    ),
    "Poisson": scalar(
        pm.Poisson.dist,
        poisson,
        lambda k, mu: gamma_cdf(k + 1, mu)[::-1],
        RATES,
        [*cases([10**15, 10**15 + 10**8, 2 * 10**15], (1e15,)), (200_150, 2e5)],
    ),
    "Rice": scalar(
        named(pm.Rice, "b sigma"),
        lambda x, b, s: x / s**2 * exp(-((x / s) ** 2 + b * b) / 2) * mp.besseli(0, x * b / s),
        None,
        cases([1e-9, 0.7, 60.0, 2000.0], (1.5, 0.8), (2000.0, 1.0)),
    ),
    "SkewNormal": scalar(
        named(pm.SkewNormal, "alpha"),
        lambda x, a: 2 * npdf(x) * ncdf(a * x),
        None,
        real((3.0,), (-1e3,)),
    ),
    "SkewStudentT": scalar(
        pm.SkewStudentT.dist,
        skew_t,
        lambda x, a, b: beta_cdf(a, b, *skew_shares(x, a, b)),
        real((2.0, 3.0), (1e-9, 1e-9), (100.0, 80.0)) + cases([-1e12, 1e12], (2.0, 3.0)),
        cases([-2.0, 45.0], (1e30, 1e30), (1e12, 1e12 + 1e6)),
    ),
    "StudentT": scalar(
        pm.StudentT.dist, t_pdf, t_cdf, cases([-50.0, -2.0, 0.0, 1e-9, 0.7, 9.0, 45.0], *T_SHAPES)
    ),
    "Triangular": scalar(
        lambda c: pm.Triangular.dist(0.0, 1.0, c),
        lambda x, c: 2 * min(x / c, (1 - x) / (1 - c)),
        lambda x, c: (
            (x * x / c, 1 - x * x / c)
            if x < c
            else (1 - (1 - x) ** 2 / (1 - c), (1 - x) ** 2 / (1 - c))
        ),
        unit((0.4,)),
    ),
    "Truncated": scalar(
        lambda a, b: pm.Truncated.dist(pm.Gamma.dist(a, b), 1000.0, 1001.0),
        *window(gamma_pdf, lambda x, a, b: gamma_cdf(a, b * x), 1000, 1001),
        cases([1000.25], (3.0, 1.0), (1000.0, 1.0), (900.0, 1e-3), (1e-3, 1e-9)),
    ),
    "TruncatedNormal": scalar(
        named(pm.TruncatedNormal, "mu sigma", lower=1.0, upper=2.0),
        *window(npdf, lambda x, mu, s: normal((x - mu) / s), 1, 2),
        cases([1.25], (0.0, 1.0), (-900.0, 1.0), (900.0, 1.0), (0.0, 1e20), (1e20, 1e20)),
    ),
    "Uniform": scalar(
        lambda high: pm.Uniform.dist(0.0, high),
        lambda x, high: 1 / high,
        lambda x, high: (x / high, 1 - x / high),
        unit((1.0,), (1e30,)),
    ),
    "VonMises": scalar(
        named(pm.VonMises, "kappa"),
        lambda x, k: exp(k * mp.cos(x)) / 2 / pi / mp.besseli(0, k),
        None,
        cases([-3.0, 1e-9, 0.7], (1e-20,), (1.5,), (1e18,)),
    ),
    "Wald": scalar(
        pm.Wald.dist,
        lambda x, mu, lam: sqrt(lam / x**3) * npdf(sqrt(lam / x) * (x / mu - 1)),
        wald_cdf,
        cases([1e-6, 0.7, 1.5, 60.0, 1e5], (1.5, 2.5), (1.5, 1e9), (1e20, 1.0)),
    ),
    "Weibull": scalar(
        pm.Weibull.dist,
        lambda x, k, s: k / x * (x / s) ** k * exp(-((x / s) ** k)),
        lambda x, k, s: hazard((x / s) ** k),
        positive((1.5, 2.5), (1e-20, 1.0), (8.0, 1e20)),
    ),
    "ZeroInflatedBinomial": scalar(
        named(pm.ZeroInflatedBinomial, "n p", psi=0.75),
        inflated(binomial_pmf),
        None,
        counts((400, 0.3), (10**15, 1e-14)),
    ),
    "ZeroInflatedNegativeBinomial": scalar(
        named(pm.ZeroInflatedNegativeBinomial, "mu alpha", psi=0.75),
        inflated(negative_binomial),
        lambda *at: np.array(negative_binomial_cdf(*at)) * 0.75 + [0.25, 0],
        DISPERSED,
    ),
    "ZeroInflatedPoisson": scalar(
        named(pm.ZeroInflatedPoisson, "mu", psi=0.75),
        inflated(poisson),
        None,
        RATES,
        [(10**15, 1e15)],
    ),
}

SHARES = [0.125, 0.25, 0.625]
HUGE = [1e-9, 2.5, 1e9, 2.0**50, 2.0**100]
TINY = 2.0**-30


def dirichlet(x, a):
    return gamma(sum(a)) * mp.fprod(y ** (b - 1) / gamma(b) for y, b in zip(x, a, strict=True))


def multinomial(counts, each):
    return gamma(sum(counts) + 1) * mp.fprod(
        each(k, mp.mpf(p)) / gamma(k + 1) for k, p in zip(counts, SHARES, strict=True)
    )


def lkj(r, eta):
    return (1 - r * r) ** (eta - 1) / beta(mp.mpf(0.5), eta)


def bivariate_t(nu):
    return (1 + 2 / nu) ** (-nu / 2 - 1) / 2 / pi


def wishart(nu):
    """At nu [[1, TINY], [TINY, 1]], with the identity for its scale."""
    normaliser = 2**nu * sqrt(pi) * gamma(nu / 2) * gamma((nu - 1) / 2)
    return (nu * nu * (1 - mp.mpf(TINY) ** 2)) ** ((nu - 3) / 2) * exp(-nu) / normaliser


def vector(log_density, density, parameters):
    """Both take one parameter."""
    return log_density, density, parameters


VECTORS = {
    "Dirichlet": vector(
        lambda c: pm.logp(pm.Dirichlet.dist(c * np.array(SHARES)), SHARES),
        lambda c: dirichlet([*map(mp.mpf, SHARES)], [c * p for p in SHARES]),
        HUGE,
    ),
    "DirichletMultinomial": vector(
        lambda c: pm.logp(pm.DirichletMultinomial.dist(9, c * np.array(SHARES)), [0, 4, 5]),
        lambda c: multinomial([0, 4, 5], lambda k, p: rf(c * p, k)) / rf(c, 9),
        HUGE,
    ),
    "LKJCholeskyCov": vector(
        lambda eta: pm.logp(
            pm.LKJCholeskyCov.dist(eta, 2, pm.Exponential.dist(1.0), compute_corr=False),
            [1.0, TINY, 1.0],
        ),
        lambda eta: lkj(TINY / mp.hypot(1, TINY), eta) * exp(-2),
        HUGE,
    ),
    "LKJCorr": vector(
        lambda eta: pm.logp(pm.LKJCorr.dist(2, eta), [[1.0, 0.0], [TINY, 1.0]]),
        lambda eta: lkj(TINY / mp.hypot(1, TINY), eta),
        HUGE,
    ),
    "Multinomial": vector(
        lambda n: pm.logp(pm.Multinomial.dist(n, SHARES), n * np.array(SHARES)),
        lambda n: multinomial([n * p for p in SHARES], lambda k, p: p**k),
        [8.0, 2.0**20, 2.0**50],
    ),
    "MvStudentT": vector(
        lambda nu: pm.logp(pm.MvStudentT.dist(nu, scale=np.eye(2)), np.ones(2)), bivariate_t, HUGE
    ),
    "MvStudentTRandomWalk": vector(
        lambda nu: pm.logp(
            pm.MvStudentTRandomWalk.dist(
                nu=nu,
                mu=np.zeros(2),
                scale=np.eye(2),
                init_dist=pm.MvNormal.dist(np.zeros(2), np.eye(2)),
                steps=1,
            ),
            [[0.0, 0.0], [1.0, 1.0]],
        ),
        lambda nu: bivariate_t(nu) / 2 / pi,
        HUGE,
    ),
    "RandomWalk": vector(
        lambda nu: pm.logp(
            pm.RandomWalk.dist(pm.Normal.dist(), pm.StudentT.dist(nu), steps=1), [0.0, 3.0]
        ),
        lambda nu: npdf(0) * t_pdf(3, nu),
        HUGE,
    ),
    "StickBreakingWeights": vector(
        lambda a: pm.logp(pm.StickBreakingWeights.dist(a, 1), [2.0**-52, 1 - 2.0**-52]),
        lambda a: a * (1 - mp.mpf(2) ** -52) ** (a - 1),
        HUGE,
    ),
    "Wishart": vector(
        lambda nu: pm.logp(
            pm.Wishart.dist(nu.astype("int64"), np.eye(2)), nu * np.array([[1, TINY], [TINY, 1]])
        ),
        wishart,
        [3.0, 2.0**20, 2.0**50],
    ),
}
# Their densities are a normal's, or constant, or interpolated: there is nothing to cancel.
GAUSSIAN = {"AR", "CAR", "EulerMaruyama", "GARCH11", "GaussianRandomWalk", "ICAR", "MvNormal"}
GAUSSIAN |= {"KroneckerNormal", "MatrixNormal", "MvGaussianRandomWalk", "ZeroSumNormal"}
NO_FORMULA = {"CustomDist", "DiracDelta", "Flat", "HalfFlat", "Interpolated", "Simulator"}
NO_FORMULA |= {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable", "PolyaGamma"}
SAME_AS_OTHERS = {"DensityDist", "Lognormal", "WishartBartlett", "OrderedMultinomial"}
# In a potential these are trees of PyMC's formulas, of which only the leaves are recognised.
COMPOSITE = {"Mixture", "NormalMixture", "Truncated", "TruncatedNormal"}
COMPOSITE |= {"ZeroInflatedNegativeBinomial", "Categorical", "Censored", "LogitNormal"}
QUICK_SLOPES = {"BetaBinomial", "Gamma", "NegativeBinomial", "StudentT"}


def test_no_family_is_left_out():
    listed = {*SCALARS, *VECTORS, *GAUSSIAN, *NO_FORMULA, *SAME_AS_OTHERS}
    assert listed == set(pm.distributions.__all__)


def evaluated(inputs, outputs, points):
    columns = [np.array(x, y.dtype) for x, y in zip(zip(*points, strict=True), inputs, strict=True)]
    return np.array(Program(inputs, simplify(outputs)).bind({}, columns)(*columns)).T


def symbols_for(point):
    return [pt.lscalar() if isinstance(x, int) else pt.dscalar() for x in point]


def formulas(name, x, *given):
    """The log density, and the logs of both tails if there are any."""
    make, _, tails, *_ = SCALARS[name]
    functions = [pm.logp, pm.logcdf, pm.logccdf] if tails else [pm.logp]
    return [function(make(*given), x) for function in functions]


def exact(name, point, with_tails=True):
    _, density, tails, *_ = SCALARS[name]
    point = [*map(mp.mpf, point)]
    return [log(y) for y in (density(*point), *(tails(*point) if tails and with_tails else ()))]


def assert_matches(name, evaluate):
    *_, points, density_only = SCALARS[name]
    everywhere, wrong = [*points, *density_only], []
    for point, found in zip(everywhere, evaluate(everywhere), strict=True):
        with mp.workdps(DIGITS):
            truth = np.array(exact(name, point, point in points), float)
        if not np.allclose(found[: len(truth)], truth, rtol=1e-8, atol=1e-7):
            wrong.append((point, found, truth))
    assert not wrong


@pytest.mark.parametrize("name", SCALARS)
def test_density_and_tails(name):
    inputs = symbols_for(SCALARS[name][3][0])
    with stable_forms():
        outputs = _checks_as_nan(formulas(name, *inputs))
    assert_matches(name, lambda points: evaluated(inputs, outputs, points))


def slow_unless_common(names):
    return [x if x in QUICK_SLOPES else pytest.param(x, marks=pytest.mark.slow) for x in names]


@pytest.mark.parametrize("name", slow_unless_common(x for x in SCALARS if x not in COMPOSITE))
def test_formulas_in_a_potential(name):
    example = SCALARS[name][3][0]
    with pm.Model() as model:
        flat = pm.Flat("flat", shape=len(example))
        given = [flat[i].astype(x.dtype) for i, x in enumerate(symbols_for(example))]
        for i, term in enumerate(formulas(name, *given)):
            pm.Potential(f"term {i}", term)
    compiled = compile_graph(read_model(model, roles_matter=False))

    def evaluate(points):
        _, *terms = compiled.pointwise(np.array(points, float), []).values()
        return np.transpose(terms)

    assert_matches(name, evaluate)


@pytest.mark.parametrize("name", slow_unless_common(SCALARS))
def test_slopes(name):
    """In the log of each parameter, as a sampler sees it."""
    points = SCALARS[name][3]
    inputs = symbols_for(points[0])
    moved = [i for i, x in enumerate(inputs) if i and x.dtype == "float64"]
    with stable_forms():
        outputs = simplify(_checks_as_nan(formulas(name, *inputs)))
    wrong = []
    for i in moved:
        slopes = [pytensor.grad(y, inputs[i], disconnected_inputs="ignore") for y in outputs]
        for point, found in zip(points, evaluated(inputs, slopes, points), strict=True):
            unit = point[i] or 1.0
            with mp.workdps(DIGITS):
                step = mp.mpf(10) ** -25
                up, down = (
                    np.array(exact(name, (*point[:i], point[i] + h * unit, *point[i + 1 :])))
                    for h in (step, -step)
                )
                truth, height = ((up - down) / 2 / step).astype(float), up.astype(float)
            if not (abs(found * unit - truth) <= 1e-5 + 1e-6 * (abs(truth) + abs(height))).all():
                wrong.append((i, point, found * unit, truth))
    assert not wrong


@pytest.mark.parametrize("name", VECTORS)
def test_multivariate_density(name):
    (log_density, density, parameters), symbol = VECTORS[name], pt.dscalar()
    with stable_forms():
        outputs = _checks_as_nan([log_density(symbol)])
    found = evaluated([symbol], outputs, [(x,) for x in parameters])[:, 0]
    with mp.workdps(DIGITS):
        truth = [float(log(density(mp.mpf(x)))) for x in parameters]
    np.testing.assert_allclose(found, truth, rtol=1e-8, atol=1e-7)


@pytest.mark.parametrize("a", [30.0, 9e4, 3e6, 9e8, 2e9, 1e14])
@pytest.mark.parametrize("b", [None, 3.0, 1e30])
def test_incomplete_functions_of_large_shapes(a, b):
    """Against quadrature of the density of the log, or of the logit. b is a multiple of a."""
    shapes = (a,) if b is None else (a, a * b)
    centre, sd = np.log(a if b is None else 1 / b), np.sqrt(sum(1 / x for x in shapes))
    scores = np.array([-30, -5.2, -4.8, -3.9, -0.3, 0.4, 3.9, 4.8, 5.2, 12])
    at = pt.dscalar()
    tails = (gamma_tails if b is None else beta_tails)(*shapes, at)
    found = evaluated([at], [*tails], [(centre + sd * z,) for z in scores])
    nodes, weights = np.polynomial.legendre.leggauss(48)
    with mp.workdps(90):
        p, q = mp.mpf(shapes[0]), mp.mpf(shapes[-1])
        constant = gamma(p) if b is None else beta(p, q)
        for z, both in zip(scores, found, strict=True):
            reach = np.sign(z) * sd * min(14, 150 / abs(z)) / 2
            grid = [mp.mpf(centre + sd * z) + reach * (1 + x) for x in nodes]
            rest = [exp(t) if b is None else (p + q) * mp.log1p(exp(t)) for t in grid]
            mass = sum(w * exp(p * t - r) for w, t, r in zip(weights, grid, rest, strict=True))
            truth = float(log(mass * abs(reach) / constant))
            assert both[int(z > 0)] == pytest.approx(truth, rel=1e-7, abs=1e-7), z
