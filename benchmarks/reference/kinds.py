"""Models of other kinds than the suite's, each with a log evidence from a sum or a quadrature.

Every function takes a seed for its simulated data, and returns ``(model, log_z)``.
"""

import itertools

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

from .suite import log_integral


def _log_integral_2d(log_f, rows, columns):
    return log_integral(np.array([log_integral(row, columns) for row in log_f]), rows)


def _log_normal(y, covariance):
    """Of zero-mean data, for a stack of covariances."""
    solved = np.linalg.solve(covariance, y[:, None])[..., 0]
    return -0.5 * (solved @ y + np.linalg.slogdet(2 * np.pi * covariance)[1])


def _mixture_by_enumeration(y, groups):
    """Unit-variance components with N(0, 25) means and flat Dirichlet weights."""
    labels = np.array(list(itertools.product(range(groups), repeat=len(y))))
    total = special.gammaln(groups) - special.gammaln(groups + len(y)) + stats.norm.logpdf(y).sum()
    for group in range(groups):
        size, added = (labels == group).sum(axis=1), (labels == group) @ y
        total += special.gammaln(1 + size) - 0.5 * np.log(1 + 25 * size)
        total += 0.5 * added**2 / (size + 1 / 25)
    return float(special.logsumexp(total))


def mixture(seed=0, labelled=False):
    """Three Gaussian components, written as a mixture or with a label for each point."""
    rng = np.random.default_rng(seed)
    y = rng.normal(rng.choice([-5.0, 0.0, 4.0], 11))
    with pm.Model() as model:
        weights, means = pm.Dirichlet("weights", np.ones(3)), pm.Normal("means", 0, 5, shape=3)
        if labelled:
            pm.Normal("y", means[pm.Categorical("label", weights, shape=len(y))], observed=y)
        else:
            pm.NormalMixture("y", weights, means, 1.0, observed=y)
    return model, _mixture_by_enumeration(y, 3)


def binary_effects(seed=0, groups=30, trials=12, centred=True):
    """Logistic regression with a random intercept for each group."""
    rng = np.random.default_rng(seed)
    y = rng.binomial(trials, special.expit(rng.normal(0.3, 1.0, groups)))
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 2)
        if centred:
            effect = pm.Normal("effect", mu, tau, shape=groups)
        else:
            effect = mu + tau * pm.Normal("score", shape=groups)
        pm.Binomial("y", trials, logit_p=effect, observed=y)
    mus, taus = np.linspace(-2, 2.6, 231), np.linspace(0, 4, 201)
    nodes, weights = np.polynomial.hermite_e.hermegauss(120)
    chance = special.expit(mus[:, None, None] + taus[:, None] * nodes)
    log_f = stats.norm.logpdf(mus, 0, 2)[:, None] + stats.halfnorm.logpdf(taus, scale=2)
    for count, repeats in zip(*np.unique(y, return_counts=True), strict=True):
        each = special.comb(trials, count) * chance**count * (1 - chance) ** (trials - count)
        log_f = log_f + repeats * np.log(each @ weights / weights.sum())
    return model, _log_integral_2d(log_f, mus, taus)


def ridges(seed=0, pairs=3):
    """Each datum fixes b - a^2 closely, so the posterior is a product of thin parabolas."""
    y = np.random.default_rng(seed).normal(-1, 1, pairs)
    with pm.Model() as model:
        a, b = pm.Normal("a", shape=pairs), pm.Normal("b", 0, 2, shape=pairs)
        pm.Normal("y", b - a**2, 0.1, observed=y)
    grid = np.linspace(-6, 6, 4001)
    terms = [
        stats.norm.logpdf(v, -(grid**2), np.hypot(2, 0.1)) + stats.norm.logpdf(grid) for v in y
    ]
    return model, sum(log_integral(term, grid) for term in terms)


def shells(seed=0, d=5):
    """Two thin spherical shells, far apart in a box."""
    radius, width = np.random.default_rng(seed).uniform(1.5, 2.0), 0.1
    offset = 3.5 * np.eye(d)[0]
    with pm.Model() as model:
        x = pm.Uniform("x", -6, 6, shape=d)
        radii = [pt.sqrt(((x - centre) ** 2).sum()) for centre in (offset, -offset)]
        pm.Potential(
            "shells", pt.logaddexp(*(pm.logp(pm.Normal.dist(radius, width), r) for r in radii))
        )
    r = np.linspace(radius - 1, radius + 1, 2001)
    surface = np.log(2) + d / 2 * np.log(np.pi) - special.gammaln(d / 2) + (d - 1) * np.log(r)
    one = log_integral(surface + stats.norm.logpdf(r, radius, width), r)
    return model, float(np.log(2) + one - d * np.log(12))


def periodic(seed=0, points=50, highest=10.0):
    """A sinusoid at uneven times: one narrow true frequency among a thousand aliases."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 100, points))
    y = 1.6 * np.sin(2 * np.pi * rng.uniform(1, highest) * t + 1.0) + rng.normal(size=points)
    with pm.Model() as model:
        frequency = pm.Uniform("frequency", 0, highest)
        amplitude = pm.Weibull("amplitude", 2, 2 * np.sqrt(2))  # Rayleigh, of scale 2
        phase = pm.Uniform("phase", 0, 2 * np.pi)
        pm.Normal("y", amplitude * pt.sin(2 * np.pi * frequency * t + phase), observed=y)
    grid = np.linspace(0, highest, int(8000 * highest) + 1)
    angle = 2 * np.pi * grid[:, None] * t
    basis = np.stack([np.sin(angle), np.cos(angle)], axis=1)
    precision, projected = basis @ basis.swapaxes(1, 2) + np.eye(2) / 4, basis @ y
    fit = (projected * np.linalg.solve(precision, projected[..., None])[..., 0]).sum(axis=1)
    log_f = 0.5 * (fit - np.linalg.slogdet(4 * precision)[1]) + stats.norm.logpdf(y).sum()
    return model, log_integral(log_f, grid) - float(np.log(highest))


def local_level(seed=0, steps=40):
    """A latent random walk, seen through noise. The answer is a Kalman filter on a grid."""
    rng = np.random.default_rng(seed)
    y = np.cumsum(rng.normal(0, 0.5, steps)) + rng.normal(0, 0.7, steps)
    with pm.Model() as model:
        drift, noise = pm.LogNormal("drift", -1, 0.7), pm.LogNormal("noise", -0.5, 0.5)
        level = pm.GaussianRandomWalk(
            "level", 0, drift, init_dist=pm.Normal.dist(0, 2), shape=steps
        )
        pm.Normal("y", level, noise, observed=y)
    a, b = np.linspace(-5, 2, 281), np.linspace(-4, 2, 241)
    log_f = stats.norm.logpdf(a, -1, 0.7)[:, None] + stats.norm.logpdf(b, -0.5, 0.5)
    mean, variance = 0.0, 4.0
    for value in y:
        total = variance + np.exp(2 * b)
        log_f = log_f + stats.norm.logpdf(value, mean, np.sqrt(total))
        mean = mean + variance / total * (value - mean)
        variance = variance * (1 - variance / total) + np.exp(2 * a)[:, None]
    return model, _log_integral_2d(log_f, a, b)


def moving_average(seed=0, steps=80):
    """An MA(1) series, whose errors come from a ``scan``."""
    shocks = np.random.default_rng(seed).normal(0, 0.8, steps + 1)
    y = shocks[1:] + 0.6 * shocks[:-1]
    with pm.Model() as model:
        theta, sigma = pm.Uniform("theta", -1, 1), pm.HalfNormal("sigma", 2)
        errors = pytensor.scan(
            lambda value, last, weight: value - weight * last,
            sequences=[pt.as_tensor(y)],
            outputs_info=[pt.zeros((), "float64")],
            non_sequences=[theta],
            return_updates=False,
        )
        pm.Normal("y", y - errors, sigma, observed=y)
    thetas, sigmas = np.linspace(-1, 1, 801), np.linspace(0.3, 2, 601)
    error, squares = 0.0, 0.0
    for value in y:
        error = value - thetas * error
        squares = squares + error**2
    log_f = -0.5 * squares[:, None] / sigmas**2 - steps * np.log(np.sqrt(2 * np.pi) * sigmas)
    return model, _log_integral_2d(
        log_f + stats.halfnorm.logpdf(sigmas, scale=2) - np.log(2), thetas, sigmas
    )


def gaussian_process(seed=0, points=20, latent=False):
    """Regression with an unknown length and noise, with the function integrated out or not."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, points))
    y = np.sin(x) + rng.normal(0, 0.3, points)
    with pm.Model() as model:
        length, noise = pm.LogNormal("length", 0, 0.7), pm.LogNormal("noise", -1, 0.5)
        kernel = pm.gp.cov.ExpQuad(1, length)
        if latent:
            pm.Normal("y", pm.gp.Latent(cov_func=kernel).prior("f", x[:, None]), noise, observed=y)
        else:
            pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, noise)
    a, b = np.linspace(-3, 3, 121), np.linspace(-4, 1, 101)
    kernels = np.exp(-0.5 * (np.subtract.outer(x, x) / np.exp(a)[:, None, None, None]) ** 2)
    log_f = _log_normal(y, kernels + (np.exp(2 * b)[:, None, None] + 1e-6) * np.eye(points))
    log_f += stats.norm.logpdf(a, 0, 0.7)[:, None] + stats.norm.logpdf(b, -1, 0.5)
    return model, _log_integral_2d(log_f, a, b)


def change_point(seed=0, years=110):
    """Poisson counts whose rate changes in an unknown year."""
    time = np.arange(years)
    y = np.random.default_rng(seed).poisson(np.where(time < 40, 3.0, 1.2))
    with pm.Model() as model:
        year, rate = pm.DiscreteUniform("year", 0, years), pm.Exponential("rate", 1.0, shape=2)
        pm.Poisson("y", pt.switch(time < year, rate[0], rate[1]), observed=y)
    before, length = np.r_[0, np.cumsum(y)], np.arange(years + 1)
    log_f = -special.gammaln(y + 1).sum() - np.log(years + 1)
    for count, span in ((before, length), (y.sum() - before, years - length)):
        log_f = log_f + special.gammaln(count + 1) - (count + 1) * np.log(span + 1)
    return model, float(special.logsumexp(log_f))


def selection(seed=0, predictors=6, n=40):
    """Regression with an indicator for each predictor, which cannot be summed out one by one."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, predictors))
    y = x[:, :2] @ [1.0, 0.4] + rng.normal(size=n)
    with pm.Model() as model:
        included = pm.Bernoulli("included", 0.5, shape=predictors)
        pm.Normal("y", x @ (included * pm.Normal("beta", shape=predictors)), observed=y)
    masks = np.array(list(itertools.product([0, 1], repeat=predictors)))
    log_f = _log_normal(y, (x * masks[:, None]) @ x.T + np.eye(n))
    return model, float(special.logsumexp(log_f) - predictors * np.log(2))


def horseshoe(seed=0, means=12):
    """Sparse normal means, with a heavy-tailed scale for each."""
    y = np.random.default_rng(seed).normal(np.r_[6.0, -4.0, np.zeros(means - 2)])
    with pm.Model() as model:
        scale = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("local", 1, shape=means)
        pm.Normal("y", pm.Normal("theta", 0, scale, shape=means), observed=y)
    u = np.linspace(-16, 16, 641)
    density = 1 / (np.pi * np.cosh(u))  # of the log of a half-Cauchy variable
    sd = np.sqrt(1 + np.exp(2 * np.add.outer(u, u)))
    each = [np.log(np.trapezoid(stats.norm.pdf(value, 0, sd) * density, u)) for value in y]
    return model, log_integral(np.sum(each, axis=0) + np.log(density), u)


def precise_groups(seed=0, groups=15, centred=False):
    """A hierarchy with very precise data, for which the uncentred form is a thin curved sheet."""
    y = np.random.default_rng(seed).normal(2, 3, groups)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, shape=groups)
        else:
            theta = mu + tau * pm.Normal("score", shape=groups)
        pm.Normal("y", theta, 0.1, observed=y)
    taus = np.linspace(0.01, 25, 2500)
    log_f = _log_normal(y, (taus[:, None, None] ** 2 + 0.01) * np.eye(groups) + 25)
    return model, log_integral(log_f + stats.halfnorm.logpdf(taus, scale=5), taus)


def spare_line(seed=0):
    """Three lines offered to a spectrum that has one, so two wander or share its height."""
    x = np.linspace(0, 20, 60)
    y = 8 * np.exp(-0.5 * (x - 7) ** 2) + np.random.default_rng(seed).normal(size=len(x))
    with pm.Model() as model:
        position, height = (
            pm.Uniform("position", 0, 20, shape=3),
            pm.Normal("height", 0, 5, shape=3),
        )
        pm.Normal("y", height @ pt.exp(-0.5 * (x - position[:, None]) ** 2), observed=y)
    grid = (np.arange(140) + 0.5) / 7
    shapes = np.exp(-0.5 * (x - grid[:, None]) ** 2)
    gram, projected, terms = shapes @ shapes.T, shapes @ y, []
    pairs = np.indices((len(grid),) * 2).reshape(2, -1).T
    for first in range(len(grid)):
        index = np.c_[np.full(len(pairs), first), pairs]
        precision = gram[index[:, :, None], index[:, None, :]] + np.eye(3) / 25
        fit = projected[index] * np.linalg.solve(precision, projected[index][..., None])[..., 0]
        terms.append(0.5 * (fit.sum(axis=1) - np.linalg.slogdet(25 * precision)[1]))
    return model, float(
        special.logsumexp(terms) - 3 * np.log(len(grid)) + stats.norm.logpdf(y).sum()
    )


KINDS = {
    "mixture": mixture,
    "mixture_with_labels": lambda seed=0: mixture(seed, labelled=True),
    "binary_effects": binary_effects,
    "ridges": ridges,
    "shells": shells,
    "periodic": periodic,
    "local_level": local_level,
    "moving_average": moving_average,
    "gaussian_process": gaussian_process,
    "latent_process": lambda seed=0: gaussian_process(seed, latent=True),
    "change_point": change_point,
    "selection": selection,
    "horseshoe": horseshoe,
    "precise_groups": precise_groups,
    "spare_line": spare_line,
}
