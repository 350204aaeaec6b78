import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.declare import observed_between
from bayeszoo.inference import EvidenceError, em
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import differentiate, optimize, special, stats
from sklearn.mixture import GaussianMixture


def assert_matches_direct(result, log_likelihood):
    """The value, the place and the curvature of the maximum of an independent likelihood."""
    top, errors = (np.hstack(list(x.values())) for x in (result.estimate, result.standard_errors))
    assert result.exact
    assert np.diff(result.log_likelihood).min() > -1e-9
    assert result.log_likelihood[-1] == pytest.approx(log_likelihood(*top), abs=1e-6)

    def scaled(z):
        return np.apply_along_axis(lambda x: -log_likelihood(*(top + errors * x)), 0, z)

    assert np.abs(optimize.minimize(scaled, 0.3 + 0 * top).x).max() < 1e-3
    hessian = differentiate.hessian(scaled, 0 * top, order=2, initial_step=0.01, maxiter=1).ddf
    np.testing.assert_allclose(np.diag(np.linalg.inv(hessian)), 1, rtol=5e-3)


def mixture(y):
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.ones(2))
        mean, sd = pm.Normal("mean", 0, 10, shape=2), pm.HalfNormal("sd", 3, shape=2)
        label = pm.Categorical("label", weights, shape=len(y))
        pm.Normal("y", mean[label], sd[label], observed=y)
    return model


@pytest.mark.filterwarnings("ignore:Best performing")
def test_a_mixture_matches_scikit_learn_step_for_step():
    rng = np.random.default_rng(0)
    y = np.r_[rng.normal(-1, 0.7, 25), rng.normal(2, 1.2, 35)]
    start = {"weights": [0.5, 0.5], "mean": [-0.5, 0.5], "sd": [1.0, 1.0]}

    def peer(steps):
        begin = {"weights_init": [0.5, 0.5], "means_init": [[-0.5], [0.5]]}
        begin["precisions_init"] = np.ones((2, 1, 1))
        return GaussianMixture(2, reg_covar=0, tol=0, max_iter=steps, **begin).fit(y[:, None])

    plain = em(mixture(y), ["label"], initvals=start, accelerate=False)
    np.testing.assert_allclose(plain.path["mean"][5], peer(5).means_.ravel(), rtol=1e-7)
    fast, limit = em(mixture(y), ["label"], initvals=start), peer(500)
    assert fast.m_steps < plain.m_steps / 2
    for result in (plain, fast, em(mixture(y))):
        order = np.argsort(result.estimate["mean"])
        np.testing.assert_allclose(result.estimate["weights"][order], limit.weights_, rtol=1e-5)
        np.testing.assert_allclose(
            result.estimate["sd"][order] ** 2, limit.covariances_.ravel(), rtol=1e-5
        )
        assert result.log_likelihood[-1] == pytest.approx(60 * limit.score(y[:, None]))
        assert np.diff(result.log_likelihood).min() > -1e-9
    distance = np.abs(plain.path["mean"][:, 0] - fast.estimate["mean"][0])
    assert distance[41] / distance[40] == pytest.approx(fast.missing_information, abs=0.01)


@pytest.mark.parametrize("outliers", [[9.0], [9.1, 9.1, 9.1]])
def test_a_collapsing_component_is_not_an_estimate(outliers):
    y = np.r_[np.random.default_rng(0).normal(size=60 - len(outliers)), outliers]
    result = em(mixture(y), initvals={"weights": [0.9, 0.1], "mean": [0, 8.5], "sd": [1, 1]})
    assert not result.converged
    with pytest.raises(EvidenceError, match="'sd' is collapsing"):
        _ = result.estimate


def test_a_saddle_is_not_an_estimate():
    y = np.random.default_rng(0).normal([-3, 3] * 30)
    result = em(mixture(y), initvals={"weights": [0.5, 0.5], "mean": [0, 0], "sd": [1, 1]})
    assert "no peak" in result.problems[0]


GROUP = np.repeat(np.arange(8), [2, 3, 4, 5, 2, 3, 4, 7])
SAME_GROUP = GROUP[:, None] == GROUP
GROUPED = np.random.default_rng(1).multivariate_normal(np.full(30, 3), 2 * SAME_GROUP + np.eye(30))


def random_effects(y, unit=1.0):
    with pm.Model() as model:
        mean = pm.Normal("mean", 0, 10 * unit)
        between, within = pm.HalfNormal("between", 3 * unit), pm.HalfNormal("within", 3 * unit)
        pm.Normal("y", pm.Normal("effect", mean, between, shape=8)[GROUP], within, observed=y)
    return model


@pytest.mark.parametrize("unit", [1e-7, 1.0, 1e7])
def test_random_effects_in_any_unit(unit):
    def log_likelihood(mean, between, within):
        covariance = between**2 * SAME_GROUP + within**2 * np.eye(30)
        return stats.multivariate_normal.logpdf(unit * GROUPED - mean, cov=covariance)

    result = em(random_effects(unit * GROUPED, unit), ["effect"])
    assert "Gaussian" in result.e_step["effect"]
    assert_matches_direct(result, log_likelihood)


def test_a_monte_carlo_e_step_says_so_and_knows_its_error():
    model = random_effects(GROUPED)
    exact, scores = em(model, ["effect"]), []
    for seed in range(4):
        result = em(model, ["effect"], e_step="monte-carlo", random_seed=seed)
        assert not result.exact
        assert "Monte Carlo error" in repr(result)
        for name, error in result.monte_carlo_errors.items():
            scores.append((result.estimate[name] - exact.estimate[name]) / error)
            assert result.standard_errors[name] == pytest.approx(exact.standard_errors[name], 0.05)
    assert 0.001 < stats.chi2.cdf(np.sum(np.square(scores)), len(scores)) < 0.999


def test_a_variance_of_zero_and_too_few_iterations_are_reported():
    alike = GROUPED - 0.9 * (np.bincount(GROUP, GROUPED) / np.bincount(GROUP))[GROUP]
    assert "'between'" in em(random_effects(alike), ["effect"], starts=1).problems[0]
    short = em(random_effects(GROUPED), ["effect"], accelerate=False, max_iterations=2)
    assert len(short.log_likelihood) == 3
    with pytest.raises(EvidenceError, match="not converged"):
        _ = short.estimate


def test_crossed_effects_are_one_gaussian():
    column = np.arange(30) % 5
    y = GROUPED - 3 + np.array([2, -1, 0, 1, -2.0])[column]
    with pm.Model() as model:
        sd = pm.HalfNormal("sd", 2, shape=3)
        rows, columns = (
            pm.Normal("rows", 0, sd[0], shape=8),
            pm.Normal("columns", 0, sd[1], shape=5),
        )
        pm.Normal("y", rows[GROUP] + columns[column], sd[2], observed=y)

    def log_likelihood(a, b, c):
        covariance = a**2 * SAME_GROUP + b**2 * (column[:, None] == column) + c**2 * np.eye(30)
        return stats.multivariate_normal.logpdf(y, cov=covariance)

    assert_matches_direct(em(model, ["rows", "columns"]), log_likelihood)


def test_censored_normal_data():
    y = np.random.default_rng(2).normal(10, 2, 50)
    seen, below, above = y[(y > 8) & (y <= 11)], int((y <= 8).sum()), (y > 11).sum()
    with pm.Model() as model:
        mean, sd = pm.Flat("mean"), pm.HalfFlat("sd")
        pm.Normal("seen", mean, sd, observed=seen)
        observed_between(pm.Normal("low", mean, sd, shape=below), high=8)
        observed_between(pm.Normal("high", mean, sd), low=11, count=above)

    def log_likelihood(mean, sd):
        law = stats.norm(mean, sd)
        return law.logpdf(seen).sum() + below * law.logcdf(8) + above * law.logsf(11)

    assert_matches_direct(em(model, ["low", "high"], starts=1), log_likelihood)
    assert_matches_direct(em(model, ["low"], starts=1), log_likelihood)


def test_quadrature_recovers_the_negative_binomial_and_the_map_has_no_jacobian():
    y = np.random.default_rng(3).negative_binomial(2, 0.2, 25)
    with pm.Model() as model:
        shape, rate = pm.LogNormal("shape", 0, 1), pm.Exponential("rate", 5)
        pm.Poisson("y", pm.Gamma("mean", shape, rate, shape=25), observed=y)

    def log_likelihood(shape, rate):
        return stats.nbinom.logpmf(y, shape, rate / (1 + rate)).sum()

    def loss(x):
        return -log_likelihood(*x) - stats.lognorm.logpdf(x[0], 1) + 5 * x[1]

    assert_matches_direct(em(model, ["mean"], starts=1), log_likelihood)
    mode = optimize.minimize(loss, [2, 0.3], method="Nelder-Mead", tol=1e-10).x
    found = em(model, ["mean"], objective="map", starts=1).estimate
    np.testing.assert_allclose([found["shape"], found["rate"]], mode, rtol=1e-5)


def test_labels_that_depend_on_each_other_are_enumerated_together():
    y = np.array([0.2, 2.9, 3.3, 1.1])
    with pm.Model() as model:
        on = pm.Bernoulli("on", 0.5, shape=5)
        pm.Normal("y", pm.Flat("size") * (on[1:] + on[:-1]), 0.5, observed=y)
    every = (np.arange(32)[:, None] >> np.arange(5)) % 2

    def log_likelihood(size):
        terms = stats.norm.logpdf(y, size * (every[:, 1:] + every[:, :-1]), 0.5)
        return special.logsumexp(terms.sum(axis=1), b=1 / 32)

    assert_matches_direct(em(model, initvals={"size": 1.0}), log_likelihood)


@settings(max_examples=8)
@given(st.integers(1, 39), st.floats(0.1, 4), st.floats(0.05, 20))
def test_plain_steps_are_those_of_flury_and_zoppe(r, t, theta):
    u, m = np.random.default_rng(0).exponential(2, 30), 40
    with pm.Model() as model:
        mean = pm.HalfFlat("theta")
        pm.Exponential("times", scale=mean, observed=u)
        failed = np.arange(m) < r
        lifetime = pm.Exponential("lifetime", scale=mean, shape=m)
        observed_between(lifetime, np.where(failed, 0, t), np.where(failed, t, np.inf), group=0)

    def log_likelihood(x):
        return stats.expon.logpdf(u, scale=x).sum() + stats.binom.logpmf(r, m, -np.expm1(-t / x))

    result = em(model, ["lifetime"], initvals={"theta": theta}, accelerate=False)
    path = result.path["theta"]
    x, e = path[:-1], np.exp(-t / path[:-1])
    closed = (u.sum() + r * (x - t * e / (1 - e)) + (m - r) * (x + t)) / (30 + m)
    assert path[0] == pytest.approx(theta)
    np.testing.assert_allclose(path[1:], closed, rtol=1e-8)
    assert_matches_direct(result, log_likelihood)
    grid = path[1] * np.array([0.5, 0.9, 1, 1.1, 2])
    gap = [log_likelihood(x) for x in grid] - result.lower_bound({"theta": grid}, 1)
    assert abs(gap[2]) < 1e-7
    assert (np.delete(gap, 2) > 0).all()


def test_a_latent_with_two_distant_peaks_is_not_integrated_as_one():
    y = np.array([4.0, 9.0, 1.0, 2.0, 6.0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", 0.3, pm.HalfFlat("sd"), shape=5) ** 2, 0.01, observed=y)
    assert "second, distant peak" in em(model, ["z"], initvals={"sd": 2.0}).problems[0]


def test_bad_input_names_its_cause():
    model = random_effects(GROUPED)
    with pytest.raises(ValueError, match="latent names 'z'"):
        em(model, ["z"])
    with pytest.raises(EvidenceError, match="which variables are latent"):
        em(model)
    with pytest.raises(EvidenceError, match="'effect' depends on a latent"):
        em(model, ["mean"])
    with pytest.raises(EvidenceError, match="'label' is discrete"):
        em(mixture(np.arange(60.0)), [])
    with pm.Model():
        pm.Normal("y", pm.Uniform("z", 0, pm.HalfFlat("top"), shape=2), observed=[1, 2])
        with pytest.raises(EvidenceError, match="range of 'z'"):
            em(latent=["z"])
    with pm.Model():
        z = pm.Normal("z", pt.add(pm.Flat("a"), pm.Flat("b")), shape=2)
        pm.Normal("y", z, observed=[1, 2])
        assert not em(latent=["z"]).converged


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_imputed_values_are_latent_and_hold_their_share_of_the_information():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), pm.HalfFlat("sd"), observed=np.r_[1, 2, np.nan, 4, np.nan])
    result = em(model)
    assert result.estimate == pytest.approx({"mean": 7 / 3, "sd": np.std([1, 2, 4])})
    assert result.missing_information == pytest.approx(2 / 5, abs=1e-4)
