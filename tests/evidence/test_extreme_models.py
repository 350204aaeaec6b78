"""Evidence, draws and slopes where PyMC's own formulas are rounding noise or underflow."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.declare import observed_between
from bayeszoo.evidence import log_evidence, prior_sensitivity
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.adapter.distributions import stable
from checks import assert_right
from scipy import special, stats

GRID = np.linspace(-40, 80, 6001)  # of a log concentration
TRIALS = np.random.default_rng(0).binomial(20, np.random.default_rng(1).beta(30, 20, 12))
COUNTS = np.random.default_rng(2).poisson(4, 12)
RING = np.roll(np.eye(4, dtype=int), 1, axis=0) + np.roll(np.eye(4, dtype=int), -1, axis=0)


def integral(log_likelihood, prior, grid=GRID):
    return special.logsumexp(log_likelihood + prior.logpdf(grid)) + np.log(grid[1] - grid[0])


def log_rising(a, counts):
    return np.pad(np.log(a[:, None] + np.arange(30)).cumsum(1), [(0, 0), (1, 0)])[:, counts]


def beta_binomial(y=TRIALS):
    c = np.exp(GRID)
    rows = log_rising(0.6 * c, y) + log_rising(0.4 * c, 20 - y) - log_rising(c, [20])
    return (rows + np.log(special.comb(20, y))).sum(1)


def negative_binomial(y=COUNTS):
    a = np.exp(GRID)[:, None]
    rows = log_rising(a[:, 0], y) + y * np.log(4 / (4 + a)) - a * np.log1p(4 / a)
    return (rows - special.gammaln(y + 1)).sum(1)


def pairs(c):
    return pt.stack([0.6 * c, 0.4 * c])


def by_ratio(c):
    return pm.NegativeBinomial.dist(n=c, p=c / (c + 4))


BOTH = np.stack([TRIALS, 20 - TRIALS], axis=1)
WRITINGS = {
    "beta-binomial": lambda c: pm.BetaBinomial("y", 0.6 * c, 0.4 * c, 20, observed=TRIALS),
    "beta-binomial potential": lambda c: pm.Potential(
        "y", pm.logp(pm.BetaBinomial.dist(0.6 * c, 0.4 * c, 20), TRIALS)
    ),
    "beta-binomial as a Dirichlet-multinomial potential": lambda c: pm.Potential(
        "y", pm.logp(pm.DirichletMultinomial.dist(20, pairs(c)), BOTH)
    ),
    "beta hierarchy": lambda c: pm.Binomial(
        "y", 20, pm.Beta("p", 0.6 * c, 0.4 * c, shape=12), observed=TRIALS
    ),
    "beta hierarchy as a Dirichlet": lambda c: pm.Multinomial(
        "y", 20, pm.Dirichlet("p", pairs(c), shape=(12, 2)), observed=BOTH
    ),
    "negative binomial": lambda c: pm.NegativeBinomial("y", 4.0, c, observed=COUNTS),
    "negative binomial by a ratio": lambda c: pm.CustomDist(
        "y", c, logp=lambda y, c: pm.logp(by_ratio(c), y), observed=COUNTS
    ),
    "gamma hierarchy": lambda c: pm.Poisson(
        "y", pm.Gamma("m", c, c / 4, shape=12), observed=COUNTS
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * ("hierarchy" in x)) for x in WRITINGS]
)
def test_vague_concentration(name):
    with pm.Model() as model:
        WRITINGS[name](pm.LogNormal("c", 0, 15))
    likelihood = beta_binomial() if name.startswith("beta") else negative_binomial()
    assert_right(log_evidence(model, random_seed=1), integral(likelihood, stats.norm(0, 15)), 0.06)


def test_degrees_of_freedom_through_the_sensitivity_sweep():
    y = np.random.default_rng(0).normal(size=30)
    with pm.Model() as model:
        pm.StudentT("y", pm.LogNormal("nu", 2, 1), observed=y)
    likelihood = stats.t.logpdf(y, np.exp(GRID)[:, None]).sum(1)
    with pm.Model() as normal:
        pm.Normal("y", observed=y)
    likelihood -= stats.norm.logpdf(y).sum()
    table = prior_sensitivity(model, normal, "nu", random_seed=1).table
    assert table.index.max() >= 10
    for factor, row in table.iterrows():
        assert abs(row.log_bf - integral(likelihood, stats.norm(2, factor))) < 4 * row.se + 1e-3


@pytest.mark.parametrize("way", ["censored", "between", "potential"])
def test_survivor_far_in_the_tail(way):
    y = np.random.default_rng(5).gamma(3, 1, 5000)
    with pm.Model() as model:
        rate = 1 / pm.LogNormal("scale", 0, 1)
        if way == "censored":
            pm.Censored("y", pm.Gamma.dist(3, rate), None, 1000, observed=np.append(y, 1000))
        else:
            pm.Gamma("y", 3, rate, observed=y)
        if way == "between":
            observed_between(pm.Gamma("last", 3, rate), 1000)
        if way == "potential":
            pm.Potential("last", pm.logccdf(pm.Gamma.dist(3, rate, size=1), 1000))
    t = np.linspace(-0.2, 0.3, 501)
    x = 1000 / np.exp(t)
    seen = stats.gamma.logpdf(y, 3, scale=np.exp(t)[:, None]).sum(1)
    roles = {"last": "likelihood"} if way == "potential" else None
    fit = log_evidence(model, potentials=roles, random_seed=1)
    assert_right(fit, integral(seen - x + np.log1p(x + x**2 / 2), stats.norm(), t))


def test_prior_cut_to_its_far_tail():
    with pm.Model() as model:
        pm.Binomial("y", pm.Truncated("n", pm.Poisson.dist(1), lower=7), 0.5, observed=4)
    n = np.arange(7, 60)
    truth = np.log(stats.poisson.pmf(n, 1) @ stats.binom.pmf(4, n, 0.5) / stats.poisson.sf(6, 1))
    assert_right(log_evidence(model, random_seed=1), truth)


def test_counts_with_a_ceiling_under_a_vague_rate():
    with pm.Model() as model:
        pm.Truncated(
            "y", pm.Poisson.dist(pm.LogNormal("rate", 0, 30)), upper=9, observed=COUNTS % 10
        )
    grid, k = np.linspace(-3, 5, 2001), np.arange(10)
    each = special.log_softmax(grid[:, None] * k - special.gammaln(k + 1), axis=1)
    truth = integral(each[:, COUNTS % 10].sum(1), stats.norm(0, 30), grid)
    assert_right(log_evidence(model, random_seed=1), truth)


def test_rounded_value_far_in_the_tail():
    with pm.Model() as model:
        pm.CustomDist("y", dist=lambda size: pm.Normal.dist(size=size).round(), observed=[60.0])
    assert log_evidence(model).log_z == pytest.approx(stats.norm.logsf(59.5))


def test_interval_transform_far_in_a_tail_has_an_exact_mass():
    window = pm.distributions.transforms.Interval(1000.0, 1001.0)
    with pm.Model() as model:
        pm.Exponential("x", 1.0, default_transform=window, initval=1000.5)
    masses = compile_graph(read_model(model)).interval_log_masses
    assert masses == {"x": pytest.approx(-1000 + np.log1p(-np.exp(-1)))}


WINDOWS = {
    "gamma above": (pm.Gamma.dist(3.0, 1.0), stats.gamma(3), 900, None),
    "gamma below": (pm.Gamma.dist(400.0, 1.0), stats.gamma(400), 0, 20),
    "laplace": (pm.Laplace.dist(0.0, 1.0), stats.laplace(), None, -50),
    "t between": (pm.StudentT.dist(500.0), stats.t(500), 60, 61),
    "weibull, mostly by rejection": (pm.Weibull.dist(2.0, 1.0), stats.weibull_min(2), 1.7, None),
    "poisson": (pm.Poisson.dist(300.0), stats.poisson(300), 1200, None),
    "binomial": (pm.Binomial.dist(2000, 0.5), stats.binom(2000, 0.5), 150, 200),
    "negative binomial": (pm.NegativeBinomial.dist(30.0, 1e30), stats.poisson(30), 100, None),
}


@pytest.mark.parametrize("name", WINDOWS)
def test_draws_in_a_far_window(name):
    whole, law, lower, upper = WINDOWS[name]
    with pm.Model() as model:
        pm.Truncated("x", whole, lower, upper, shape=2)
    compiled = compile_graph(read_model(model))
    rng = np.random.default_rng(0)
    draws = compiled.free_values(compiled.draw(1500, rng))["x"].ravel()
    ends = upper - 30 if lower is None else lower, lower + 30 if upper is None else upper
    if compiled.blocks["x"].discrete:
        grid = np.arange(ends[0], ends[1] + 1)
        masses = special.softmax(law.logpmf(grid))
        at = draws - lower
        shares = masses.cumsum()[at] - rng.random(len(at)) * masses[at]
    else:
        grid = np.linspace(*ends, 100_001)
        shares = np.interp(draws, grid, special.softmax(law.logpdf(grid)).cumsum())
    assert stats.kstest(shares, "uniform").pvalue > 1e-3


HIERARCHIES = {
    "beta": lambda c: pm.Beta("x", 0.6 * c, 0.4 * c),
    "dirichlet": lambda c: pm.Dirichlet("x", pairs(c)),
    "gamma": lambda c: pm.Gamma("x", c, c / 4),
    "inverse gamma": lambda c: pm.InverseGamma("x", c, 4 * c),
}


@pytest.mark.parametrize("name", HIERARCHIES)
def test_hierarchy_is_a_density_with_matching_draws_at_any_concentration(name):
    for log_c in (1.0, 12.0, 69.0, 250.0):
        with pm.Model() as model:
            HIERARCHIES[name](pm.LogNormal("c", pm.Data("at", log_c), 1e-9))
        compiled = compile_graph(read_model(model))
        grid = np.linspace(-14, 14, 5601)
        points = np.stack([np.zeros_like(grid), grid], axis=1)
        terms, slopes = compiled.gradient(points, [1, 1, 1])
        masses = np.exp(terms.prior - stats.norm.logpdf(0)) * 0.005
        assert masses.sum() == pytest.approx(1, abs=1e-5)
        central = masses > 1e-5
        differences = np.gradient(terms.prior, grid)
        np.testing.assert_allclose(slopes[central, 1], differences[central], atol=2e-3)
        draws = compiled.draw(2000, np.random.default_rng(0))[:, 1]
        shares = np.interp(draws, grid, masses.cumsum() - masses / 2)
        assert stats.kstest(shares, "uniform").pvalue > 1e-3


def test_slope_at_the_middle_of_a_uniform():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("x", -1, 3), observed=2.0)
    _, slope = compile_graph(read_model(model)).gradient(np.zeros((1, 1)), [1, 1, 1])
    assert slope[0, 0] == pytest.approx(1.0)


@pytest.mark.parametrize("added", [0.0, 2.5])
def test_neighbour_constants_are_right_whatever_pymc_adds(added):
    x, structure = np.array([1.0, -0.5, 2.0, -2.4]), np.diag(RING.sum(axis=0)) - RING
    for ours, law, precision in (
        (stable._car, pm.CAR.dist(np.zeros(4), RING, 0.6, 0.7), 0.7 * (structure + 0.4 * RING)),
        (stable._icar, pm.ICAR.dist(RING, 1.7, 0.2), structure / 1.7**2 + 1 / 0.8**2),
    ):

        def theirs(value, *inputs, op=law.owner.op):
            return pm.logp(op.make_node(*inputs).default_output(), value) + added

        found = ours(theirs, law.owner.op, pt.as_tensor(x), *law.owner.inputs)
        truth = stats.multivariate_normal(cov=np.linalg.inv(precision)).logpdf(x)
        assert found.eval(mode="FAST_COMPILE") == pytest.approx(truth)


def test_plain_pymc_is_unchanged():
    density = pm.logp(pm.ExGaussian.dist(0.0, 1.0, nu=0.04), 1.0).eval(mode="FAST_COMPILE")
    theirs = pm.ExGaussian.logp(*map(pt.as_tensor, (1.0, 0.0, 1.0, 0.04)))
    assert density == pytest.approx(theirs.eval(mode="FAST_COMPILE"))
