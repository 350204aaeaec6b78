"""Posteriors with heavy tails, funnels and bends, whose far parts a sampler reaches last.

Every function takes a seed for its simulated data, and returns a ``Tailed``: the model, and its log
evidence and one marginal distribution by quadrature. Those with fixed data ignore the seed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
from bayeszoo.declare import shared_improper
from scipy import special, stats

# Odontoblast lengths (Crampton 1947; R's ToothGrowth), by supplement, dose and animal.
TOOTH_GROWTH = np.array(
    [
        [4.2, 11.5, 7.3, 5.8, 6.4, 10.0, 11.2, 11.2, 5.2, 7.0],
        [16.5, 16.5, 15.2, 17.3, 22.5, 17.3, 13.6, 14.5, 18.8, 15.5],
        [23.6, 18.5, 33.9, 25.5, 26.4, 32.5, 26.7, 21.5, 23.3, 29.5],
        [15.2, 21.5, 17.6, 9.7, 14.5, 10.0, 8.2, 9.4, 16.5, 9.7],
        [19.7, 23.3, 23.6, 26.4, 20.0, 25.2, 25.8, 21.2, 14.5, 27.3],
        [25.5, 26.4, 22.4, 24.5, 24.8, 30.9, 26.4, 27.3, 29.4, 23.0],
    ]
).reshape(2, 3, 10)


class Tailed(NamedTuple):
    model: pm.Model
    log_z: float
    variable: str  # for a vector, its last element is meant
    cdf: Callable  # of that variable's posterior


def shares_beyond(problem, idata):
    """The shares of the draws below the true 2.5% point, and above the true 97.5% point."""
    x = idata.posterior[problem.variable].values
    ranks = problem.cdf(x[..., -1] if x.ndim > 2 else x)
    return np.array([(ranks < 0.025).mean(), (ranks > 0.975).mean()])


def _tailed(model, variable, values, log_mass):
    """From the evidence that lies in each cell of a grid, whose first axis runs over ``values``."""
    log_z = float(special.logsumexp(log_mass))
    mass = np.exp(log_mass - log_z).reshape(len(values), -1).sum(axis=1)
    cdf = partial(np.interp, xp=values, fp=mass.cumsum() - mass / 2)
    return Tailed(model, log_z, variable, cdf)


def _log_half_cauchy(t, scale):
    """The density of the logarithm of a half-Cauchy variable."""
    return stats.halfcauchy.logpdf(np.exp(t), scale=scale) + t


def few_groups(seed=0, means=(-1.3, 0.3, 1.0), n=50, noise=0.25):
    """A centred one-way layout. With three groups, their scale has a long upper tail."""
    k = len(means)
    y = np.random.default_rng(seed).normal(means, noise, (n, k))
    with pm.Model() as model:
        own = pm.Normal("own", 0, pm.HalfCauchy("spread", 2.5), shape=k)
        pm.Normal("y", pm.Normal("level", 0, 10) + own, pm.HalfCauchy("noise", 2.5), observed=y)
    t, s = np.arange(-9, 12, 0.02)[:, None], np.arange(-4, 1.5, 0.01)
    between, mean = np.exp(2 * t) + np.exp(2 * s) / n, y.mean(axis=0)
    within = -k * (n - 1) * (s + np.log(2 * np.pi) / 2) - k * np.log(n) / 2
    within -= ((y - mean) ** 2).sum() / 2 / np.exp(2 * s)
    misfit = (mean @ mean - 100 * mean.sum() ** 2 / (between + 100 * k)) / between
    across = -(k * np.log(2 * np.pi * between) + np.log1p(100 * k / between) + misfit) / 2
    prior = _log_half_cauchy(s, 2.5) + _log_half_cauchy(t, 2.5)
    return _tailed(model, "spread", np.exp(t[:, 0]), within + across + prior + np.log(0.02 * 0.01))


def default_anova(seed=0, centred=True):
    """Rouder et al. (2012) on ToothGrowth: each factor's effects have a Cauchy prior."""
    y = TOOTH_GROWTH.ravel()
    supplement, dose, _ = np.indices(TOOTH_GROWTH.shape).reshape(3, -1)
    a, b = (np.linalg.eigh(np.eye(k) - 1 / k)[1][:, 1:] for k in (2, 3))
    designs = {"supplement": a[supplement], "dose": b[dose], "both": a[supplement] * b[dose]}
    with pm.Model() as model:
        mean = shared_improper(pm.Flat("mean"))
        sd = pm.math.exp(shared_improper(pm.Flat("log_sd")))
        for name, x in designs.items():
            g = pm.InverseGamma(f"g_{name}", 0.5, 0.125)
            unit, outside = (g**0.5, 1.0) if centred else (1.0, g**0.5)
            mean = mean + sd * outside * (x @ pm.Normal(name, 0, unit, shape=x.shape[1]))
        pm.Normal("y", mean, sd, observed=y)
    # The design is balanced, so each term takes its own share of the sum of squares.
    fine, coarse, n = np.arange(-7, 20, 0.05), np.arange(-7, 24, 0.4), len(y)
    grids = dict(zip(["dose", "supplement", "both"], np.ix_(fine, coarse, coarse), strict=True))
    squares, log_mass = n * y.var(), np.log(0.05 * 0.4**2)
    for name, t in grids.items():
        x, g = designs[name], np.exp(t)
        size = x[:, 0] @ x[:, 0]
        squares = squares - ((y @ x) ** 2).sum() * g / (1 + size * g)
        log_mass = log_mass + stats.invgamma.logpdf(g, 0.5, scale=0.125) + t
        log_mass -= x.shape[1] * np.log1p(size * g) / 2
    log_mass += special.gammaln((n - 1) / 2) - (n - 1) / 2 * np.log(np.pi * squares)
    return _tailed(model, "g_dose", np.exp(fine), log_mass - np.log(2 * np.sqrt(n)))


def _chain(model, grid, own, link, length):
    """A Markov chain on a grid: ``own`` is each state's weight, and link[new, old] each step's."""
    mass = own = own * (grid[1] - grid[0])
    for _ in range(length - 1):
        mass = own * (link @ mass)
    return _tailed(model, "x", grid, np.log(mass + 1e-300))


def bent_chain(seed=0, d=6, bend=1.0, width=0.05, freedom=None):
    """Each variable lies near a parabola in the one before, with normal or Student-t errors."""
    with pm.Model() as model:
        x = pm.Normal("x", shape=d)
        gap, y = x[1:] - bend * (x[:-1] ** 2 - 1), np.zeros(d - 1)
        if freedom is None:
            pm.Normal("y", gap, width, observed=y)
        else:
            pm.StudentT("y", nu=freedom, mu=gap, sigma=width, observed=y)
    grid = np.linspace(-6, 6, 2001)
    error = stats.norm(0, width) if freedom is None else stats.t(freedom, 0, width)
    link = error.pdf(grid[:, None] - bend * (grid**2 - 1))
    return _chain(model, grid, stats.norm.pdf(grid), link, d)


def ridge(seed=0, d=12):
    """Rosenbrock's valley in a box."""
    with pm.Model() as model:
        x = pm.Uniform("x", -4, 6, shape=d)
        pm.Potential("fit", -(80 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())
    grid = np.arange(-3.998, 6, 0.004)
    link = np.exp(-80 * (grid[:, None] - grid**2) ** 2 - (1 - grid) ** 2)
    return _chain(model, grid, np.full(len(grid), 0.1), link, d)


def few_counts(seed=0, groups=3, exposure=60.0):
    """Poisson counts with a centred effect for each of a few well measured groups."""
    rng = np.random.default_rng(seed)
    y = rng.poisson(exposure * np.exp(np.linspace(-1, 1, groups) + rng.normal(0, 0.2, groups)))
    with pm.Model() as model:
        own = pm.Normal("own", 0, pm.HalfCauchy("spread", 1), shape=groups)
        pm.Poisson("y", exposure * pm.math.exp(pm.Normal("level", 0, 10) + own), observed=y)
    # The level is on a grid that widens with the spread, as its posterior does.
    t, z = np.arange(-3.5, 7, 0.04)[:, None], np.arange(-12, 12, 0.15)
    unit = np.minimum(np.hypot(np.exp(t), 0.2) / np.sqrt(groups), 10)
    level = np.log(y / exposure).mean() + unit * z
    log_mass = _log_half_cauchy(t, 1) + stats.norm.logpdf(level, 0, 10) + np.log(unit * 0.04 * 0.15)
    for count in y:
        eta, step = np.linspace(-8, 7, 241, retstep=True)
        eta, step = np.log(count / exposure) + eta / np.sqrt(count), step / np.sqrt(count)
        seen = stats.poisson.pmf(count, exposure * np.exp(eta)) * step
        prior = stats.norm.pdf(eta, level[..., None], np.exp(t)[..., None])
        log_mass += np.log(prior @ seen + 1e-300)
    return _tailed(model, "spread", np.exp(t[:, 0]), log_mass)


def pooled_rates(seed=0, groups=8, trials=30):
    """Beta-binomial rates that may all be equal: a funnel that no centring removes."""
    rng = np.random.default_rng(seed)
    y = rng.binomial(trials, rng.beta(8, 12, groups))
    with pm.Model() as model:
        mean, size = pm.Uniform("mean"), pm.LogNormal("size", 3, 2)
        pm.Binomial(
            "y", trials, pm.Beta("p", mean * size, (1 - mean) * size, shape=groups), observed=y
        )
    t, mean = np.arange(-5, 15, 0.04)[:, None], np.arange(0.002, 1, 0.004)
    a, b = mean * np.exp(t), (1 - mean) * np.exp(t)
    log_mass = sum(stats.betabinom.logpmf(count, trials, a, b) for count in y)
    log_mass += stats.norm.logpdf(t, 3, 2) + np.log(0.04 * 0.004)
    return _tailed(model, "size", np.exp(t[:, 0]), log_mass)


def laplace_funnel(seed=0, groups=8):
    """Weakly measured effects under a Laplace prior of unknown scale, written centred."""
    y = np.random.default_rng(seed).normal(0, 1.3, groups)
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("effect", 0, pm.HalfCauchy("scale", 1), shape=groups), observed=y)
    t = np.arange(-14, 6, 0.01)
    rate = np.exp(-t)[:, None]
    sides = sum(special.erfcx((rate + sign * y) / np.sqrt(2)) for sign in (-1, 1))
    log_mass = (np.log(rate * sides / 4) - y**2 / 2).sum(axis=1) + _log_half_cauchy(t, 1)
    return _tailed(model, "scale", np.exp(t), log_mass + np.log(0.01))


def separation(seed=0, n=30):
    """Logistic regression of perfectly separated classes, under Cauchy priors."""
    x = np.random.default_rng(seed).normal(size=n)
    y = 1 * (x > 0.3)
    with pm.Model() as model:
        intercept, slope = pm.Cauchy("intercept", 0, 10), pm.Cauchy("slope", 0, 2.5)
        pm.Bernoulli("y", logit_p=intercept + slope * x, observed=y)
    # The grid is over the log slope, and the point at which the odds are even.
    t, even = np.arange(-1, 16, 0.04)[:, None], np.arange(-1.5, 2.5, 0.001)
    slope = np.exp(t)
    log_mass = stats.cauchy.logpdf(slope, 0, 2.5) + stats.cauchy.logpdf(slope * even, 0, 10) + 2 * t
    log_mass += sum(
        special.log_expit((2 * b - 1) * slope * (a - even)) for a, b in zip(x, y, strict=True)
    )
    return _tailed(model, "slope", slope[:, 0], log_mass + np.log(0.04 * 0.001))


def cauchy_means(seed=0, d=6):
    """One Cauchy observation of each of several means, under wide Cauchy priors."""
    y = np.random.default_rng(seed).normal(0, 3, d)
    with pm.Model() as model:
        pm.Cauchy("y", pm.Cauchy("x", 0, 20, shape=d), 1, observed=y)
    u, step = np.linspace(-12, 12, 4001, retstep=True)
    x = y[-1] + np.sinh(u)
    log_mass = (
        stats.cauchy.logpdf(x, 0, 20) + stats.cauchy.logpdf(y[-1], x) + np.log(np.cosh(u) * step)
    )
    return _tailed(model, "x", x, log_mass + stats.cauchy.logpdf(y[:-1], 0, 21).sum())


def saturation(seed=0, points=12):
    """Counts along a saturating curve, seen only where it is nearly straight."""
    dose = np.linspace(0.2, 2, points)
    y = np.random.default_rng(seed).poisson(300 * dose / (8 + dose))
    with pm.Model() as model:
        top, half = pm.HalfCauchy("top", 100), pm.HalfCauchy("halfway", 5)
        pm.Poisson("y", top * dose / (half + dose), observed=y)
    t, r = np.arange(-3, 14, 0.02)[:, None], np.arange(2.5, 4.5, 0.005)
    half = np.exp(t)
    log_top = r + np.log1p(half)  # r is the log of the mean count at a dose of one
    log_mass = _log_half_cauchy(t, 5) + _log_half_cauchy(log_top, 100) + np.log(0.02 * 0.005)
    for x, count in zip(dose, y, strict=True):
        log_mass += stats.poisson.logpmf(count, np.exp(log_top) * x / (half + x))
    return _tailed(model, "halfway", half[:, 0], log_mass)


TAILED = {
    "few_groups": few_groups,
    "default_anova": default_anova,
    "uncentred_anova": partial(default_anova, centred=False),
    "few_counts": few_counts,
    "pooled_rates": pooled_rates,
    "laplace_funnel": laplace_funnel,
    "separation": separation,
    "cauchy_means": cauchy_means,
    "saturation": saturation,
    "bent_chain": bent_chain,
    "long_bent_chain": partial(bent_chain, d=12, bend=0.6, width=0.1),
    "robust_bent_chain": partial(bent_chain, freedom=4),
    "ridge": ridge,
}
