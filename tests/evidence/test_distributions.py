"""Every density that PyMC ships must integrate to one as we evaluate it, or be refused.

The prior's density is integrated by importance sampling or quadrature over our coordinates. The
sampler's own answer for a model without data would be zero whatever the density was.
"""

import numpy as np
import pymc as pm
import pytest
from bayeszoo.evidence import EvidenceError, log_evidence
from bayeszoo.inference.adapter import compile_graph, read_model
from scipy import special, stats

RING = np.roll(np.eye(4, dtype=int), 1, axis=0) + np.roll(np.eye(4, dtype=int), -1, axis=0)
COV = np.array([[1.0, 0.4], [0.4, 2.0]])
START = pm.Normal.dist(0.5, 1.5)
PAIR = pm.MvNormal.dist(np.zeros(2), COV)

SCALARS = {
    "AsymmetricLaplace": {"kappa": 1.5, "mu": 0.3, "b": 2.0},
    "Bernoulli": {"p": 0.3},
    "Beta": {"alpha": 0.7, "beta": 3.0},
    "BetaBinomial": {"alpha": 2.0, "beta": 3.0, "n": 7},
    "Binomial": {"n": 9, "p": 0.3},
    "Categorical": {"p": [0.2, 0.5, 0.3]},
    "Cauchy": {"alpha": 1.0, "beta": 0.7},
    "ChiSquared": {"nu": 3.0},
    "DiscreteUniform": {"lower": -2, "upper": 5},
    "DiscreteWeibull": {"q": 0.6, "beta": 1.3},
    "ExGaussian": {"mu": 0.2, "sigma": 1.1, "nu": 0.8},
    "Exponential": {"lam": 1.7},
    "Gamma": {"alpha": 2.5, "beta": 1.5},
    "Geometric": {"p": 0.3},
    "Gumbel": {"mu": 0.4, "beta": 1.3},
    "HalfCauchy": {"beta": 2.5},
    "HalfNormal": {"sigma": 1.7},
    "HalfStudentT": {"nu": 4.0, "sigma": 1.5},
    "HurdleNegativeBinomial": {"psi": 0.6, "mu": 3.0, "alpha": 2.0},
    "HurdlePoisson": {"psi": 0.6, "mu": 3.0},
    "HyperGeometric": {"N": 20, "k": 8, "n": 6},
    "Interpolated": {"x_points": np.linspace(0, 3, 7), "pdf_points": np.arange(1.0, 8)},
    "InverseGamma": {"alpha": 2.5, "beta": 1.5},
    "Kumaraswamy": {"a": 2.0, "b": 3.0},
    "Laplace": {"mu": 0.3, "b": 1.2},
    "LogNormal": {"mu": 0.3, "sigma": 0.8},
    "Logistic": {"mu": 0.3, "s": 1.2},
    "LogitNormal": {"mu": 0.3, "sigma": 1.2},
    "Mixture": {"w": [0.3, 0.7], "comp_dists": [pm.Laplace.dist(0, 1), pm.Normal.dist(2, 1)]},
    "Moyal": {"mu": 0.3, "sigma": 1.2},
    "NegativeBinomial": {"mu": 3.0, "alpha": 2.0},
    "Normal": {"mu": 0.3, "sigma": 1.2},
    "NormalMixture": {"w": [0.3, 0.7], "mu": [-1.0, 2.0], "sigma": 0.8},
    "OrderedLogistic": {"eta": 0.3, "cutpoints": [-1.0, 0.7]},
    "OrderedProbit": {"eta": 0.3, "cutpoints": [-1.0, 0.7]},
    "Pareto": {"alpha": 2.5, "m": 1.5},
    "Poisson": {"mu": 3.5},
    "Rice": {"nu": 1.5, "sigma": 0.8},
    "SkewNormal": {"mu": 0.3, "sigma": 1.2, "alpha": 3.0},
    "SkewStudentT": {"a": 2.0, "b": 3.0, "mu": 0.3, "sigma": 1.2},
    "StudentT": {"nu": 3.0, "mu": 0.3, "sigma": 1.2},
    "Triangular": {"lower": -1.0, "upper": 3.0, "c": 0.4},
    "Truncated": {"dist": pm.Gumbel.dist(0.3, 1.2), "lower": -0.4, "upper": 3.0},
    "TruncatedNormal": {"mu": 0.3, "sigma": 1.2, "lower": -0.4},
    "Uniform": {"lower": -1.5, "upper": 3.0},
    "VonMises": {"mu": 2.5, "kappa": 1.5},
    "Wald": {"mu": 1.5, "lam": 2.5},
    "Weibull": {"alpha": 1.5, "beta": 2.5},
    "ZeroInflatedBinomial": {"psi": 0.6, "n": 7, "p": 0.4},
    "ZeroInflatedNegativeBinomial": {"psi": 0.6, "mu": 3.0, "alpha": 2.0},
    "ZeroInflatedPoisson": {"psi": 0.6, "mu": 3.0},
}
VECTORS = {
    "AR": {"rho": [0.6], "sigma": 1.3, "init_dist": START, "shape": 3},
    "CAR": {"mu": np.zeros(4), "W": RING, "alpha": 0.6, "tau": 0.7},
    "Dirichlet": {"a": [0.8, 2.0, 3.0]},
    "DirichletMultinomial": {"n": 5, "a": [0.8, 2.0, 3.0]},
    "EulerMaruyama": {"dt": 0.5, "sde_fn": lambda x, a: (-a * x, 1.3), "sde_pars": (0.4,)}
    | {"init_dist": START, "shape": 3},
    "GARCH11": {"omega": 0.6, "alpha_1": 0.2, "beta_1": 0.3, "initial_vol": 1.2, "shape": 3},
    "GaussianRandomWalk": {"mu": 0.2, "sigma": 1.3, "init_dist": START, "shape": 3},
    "ICAR": {"W": RING, "sigma": 1.7, "zero_sum_stdev": 0.2},
    "KroneckerNormal": {"mu": np.zeros(4), "covs": [COV, COV], "sigma": 0.6},
    "LKJCholeskyCov": {"n": 3, "eta": 2.5, "sd_dist": pm.LogNormal.dist(0, 0.4)},
    "LKJCorr": {"n": 3, "eta": 2.5},
    "MatrixNormal": {"mu": np.zeros((2, 2)), "rowcov": COV, "colcov": COV},
    "Multinomial": {"n": 5, "p": [0.2, 0.5, 0.3]},
    "MvGaussianRandomWalk": {"mu": np.zeros(2), "cov": COV, "init_dist": PAIR, "shape": (2, 2)},
    "MvNormal": {"mu": [0.3, -1.0], "cov": COV},
    "MvStudentT": {"nu": 5.0, "mu": [0.3, -1.0], "scale": COV},
    "MvStudentTRandomWalk": {"nu": 6.0, "mu": np.zeros(2), "scale": COV}
    | {"init_dist": PAIR, "shape": (2, 2)},
    "OrderedMultinomial": {"eta": 0.3, "cutpoints": [-1.0, 0.7], "n": 5},
    "RandomWalk": {"innovation_dist": pm.Laplace.dist(0, 1), "init_dist": START, "steps": 2},
    "StickBreakingWeights": {"alpha": 2.0, "K": 2},
    "Wishart": {"nu": 5, "V": COV},
    "ZeroSumNormal": {"sigma": 1.7, "shape": 4},
}
REFUSED = {
    "Censored": {"dist": pm.Normal.dist(), "lower": 0.0, "upper": None},
    "Flat": {},
    "HalfFlat": {},
    "HurdleGamma": {"psi": 0.6, "alpha": 2.0, "beta": 1.5},
    "HurdleLogNormal": {"psi": 0.6, "mu": 0.2, "sigma": 0.7},
    "Simulator": {"fn": lambda rng, size: rng.normal(size=size)},
}
OWN_TESTS = {"CustomDist", "DiracDelta"}
ALIASES = {"DensityDist", "Lognormal", "WishartBartlett"}
BASE_CLASSES = {"Continuous", "Discrete", "Distribution", "SymbolicRandomVariable"}
NEEDS_AN_EXTRA_PACKAGE = {"PolyaGamma"}


def prior_of(name, arguments):
    with pm.Model() as model:
        getattr(pm, name)("x", **arguments)
    return model


def log_prior(compiled, points):
    return np.nan_to_num(compiled.terms(points).prior, nan=-np.inf, neginf=-np.inf)


def test_no_distribution_is_left_out():
    covered = {*SCALARS, *VECTORS, *REFUSED, *OWN_TESTS, *ALIASES, *BASE_CLASSES}
    assert set(pm.distributions.__all__) == covered | NEEDS_AN_EXTRA_PACKAGE


@pytest.mark.parametrize("name", SCALARS)
def test_scalar_density_integrates_to_one_and_matches_its_draws(name):
    compiled = compile_graph(read_model(prior_of(name, SCALARS[name])), sum_out=False)
    if compiled.blocks["x"].discrete:
        grid = np.arange(-10.45, 300, 0.1)
        masses = np.exp(log_prior(compiled, grid[:, None])) * 0.1
    else:
        steps = np.linspace(-18, 18, 36_001)
        grid = np.sinh(steps)
        masses = np.exp(log_prior(compiled, grid[:, None])) * np.cosh(steps) * 1e-3
    assert masses.sum() == pytest.approx(1, abs=1e-5)
    draws = compiled.draw(2000, np.random.default_rng(0))[:, 0]
    cdf = np.interp(draws, grid, np.cumsum(masses) - masses / 2)
    assert stats.kstest(cdf, "uniform").pvalue > 1e-4


@pytest.mark.parametrize("name", VECTORS)
def test_multivariate_density_integrates_to_one(name):
    compiled = compile_graph(read_model(prior_of(name, VECTORS[name])))
    rng = np.random.default_rng(0)
    proposal = stats.multivariate_t(np.zeros(compiled.dimension), 2.0, df=4, seed=rng)
    for _ in range(3):
        points = proposal.rvs(60_000).reshape(60_000, -1)
        log_weights = log_prior(compiled, points) - proposal.logpdf(points)
        weights = special.softmax(log_weights)
        spread = np.atleast_2d(np.cov(points.T, aweights=weights))
        proposal = stats.multivariate_t(weights @ points, spread, df=4, seed=rng)
    se = np.sqrt((weights**2).sum() - 1 / len(weights))
    assert se < 0.02
    assert abs(special.logsumexp(log_weights) - np.log(len(weights))) < 4 * se


@pytest.mark.parametrize("name", REFUSED)
def test_prior_without_a_density_is_refused_by_name(name):
    with pytest.raises(EvidenceError, match="'x'"):
        log_evidence(prior_of(name, REFUSED[name]))


def test_point_mass_is_a_constant():
    with pm.Model() as model:
        pm.Normal("y", pm.DiracDelta("x", 1.5), observed=0.2)
    assert log_evidence(model).log_z == pytest.approx(stats.norm.logpdf(0.2, 1.5))


def test_hand_written_prior_is_normalised():
    with pm.Model() as model:
        pm.Normal("y", pm.CustomDist("x", logp=lambda x: -(x**2) / 8), observed=1.0)
    fit = log_evidence(model, random_seed=0)
    assert abs(fit.log_z - stats.norm.logpdf(1, 0, np.sqrt(5))) < 4 * fit.se < 0.1


def test_icar_constant_follows_its_scale():
    y = np.array([1.0, -0.5, 2.0, -2.5])
    with pm.Model() as model:
        scale = pm.LogNormal("scale", 0, 0.5)
        pm.Normal("y", pm.ICAR("field", RING, sigma=scale), observed=y)
    structure = np.linalg.pinv(np.diag(RING.sum(axis=0)) - RING)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    each = [stats.multivariate_normal(cov=np.exp(u) * structure + np.eye(4)).pdf(y) for u in nodes]
    fit = log_evidence(model, random_seed=0)
    assert fit.reliable
    assert abs(fit.log_z - np.log(weights @ each / weights.sum())) < 4 * fit.se


def test_icar_on_islands_is_refused():
    with pytest.raises(EvidenceError, match="'x' is in several pieces"):
        log_evidence(prior_of("ICAR", {"W": np.kron(np.eye(2, dtype=int), [[0, 1], [1, 0]])}))
