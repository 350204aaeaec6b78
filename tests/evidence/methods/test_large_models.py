import numpy as np
import pymc as pm
import pytest
from bayeszoo.declare.convolution import convolve
from bayeszoo.evidence import load, log_evidence
from bayeszoo.evidence.methods import choice
from bayeszoo.inference import optimize
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.draws import points_of_trace
from bayeszoo.models.saturn import Detector, blurred_image
from bayeszoo.models.saturn_simulator import simulate
from scipy import signal, special, stats

QUIET = {"random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.usefixtures("whole_model")


@pytest.fixture(scope="module")
def linear():
    """A blurred Gaussian image, with its exact evidence, posterior mean and covariance."""
    rng, kernel = np.random.default_rng(0), np.outer([1, 3, 2], [1, 2, 2, 1]) / 36
    rows = [signal.convolve(e.reshape(26, 26), kernel, "valid").ravel() for e in np.eye(676)]
    blur = np.transpose(rows)
    y = blur @ rng.normal(0, 3, 676) + rng.normal(0, 0.3, len(blur))
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=(26, 26))
        pm.Normal("y", convolve(x, kernel, "valid"), 0.3, observed=y.reshape(24, 23))
    log_z = stats.multivariate_normal.logpdf(y, cov=9 * blur @ blur.T + 0.09 * np.eye(len(y)))
    covariance = np.linalg.inv(blur.T @ blur / 0.09 + np.eye(676) / 9)
    return model, log_z, covariance @ blur.T @ y / 0.09, covariance


def test_linear_gaussian_evidence_and_draws(linear, tmp_path):
    model, log_z, mean, covariance = linear
    fit = log_evidence(model, "laplace", target_se=0.3, **QUIET)
    assert fit.reliable and fit.diagnostics["matrix_free"]
    assert abs(fit.log_z - log_z) < 4 * fit.se < 2
    draws = fit.idata["posterior"]["x"].to_numpy().reshape(-1, 676)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert white.var() == pytest.approx(1, abs=4 * np.sqrt(2 / white.size))
    fit.save(tmp_path / "fit.nc")
    mode = load(tmp_path / "fit.nc").idata["mode"]["x"].to_numpy()
    np.testing.assert_allclose(mode.ravel(), mean, atol=0.02)


def test_large_map_is_the_linear_solution(linear):
    found = optimize(linear[0], random_seed=1)
    assert found.converged
    np.testing.assert_allclose(found.estimate["x"].ravel(), linear[2], atol=0.01)


@pytest.mark.parametrize("through_exp", [False, True])
def test_a_scale_is_integrated_out_and_not_maximised_jointly(through_exp):
    n = 2500
    y = np.random.default_rng(0).normal(0, 1.5, n)
    with pm.Model() as model:
        tau = pm.math.exp(pm.Normal("log_tau")) if through_exp else pm.LogNormal("tau")
        pm.Normal("y", pm.Normal("x", 0, tau, shape=n), 1, observed=y)
    logs = np.linspace(-0.5, 0.5, 2001)
    heights = stats.norm.logpdf(y[:, None], 0, np.sqrt(1 + np.exp(2 * logs))).sum(axis=0)
    heights += stats.norm.logpdf(logs)
    exact = heights.max() + np.log(np.trapezoid(np.exp(heights - heights.max()), logs))
    fit = log_evidence(model, **QUIET)
    assert fit.method == "laplace" and fit.reliable
    assert abs(fit.log_z - exact) < 4 * fit.se < 1


def test_the_error_of_a_skewed_posterior_is_measured_and_sampling_removes_it():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(2, 1, 600))
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("x", 2, 1, shape=600), observed=counts)
    exact = stats.nbinom.logpmf(counts, 2, 0.5).sum()
    laplace = log_evidence(model, "laplace", **QUIET)
    assert "not Gaussian" in laplace.problems[0]
    assert (exact - laplace.log_z) / laplace.se == pytest.approx(1, abs=0.25)
    assert laplace.estimates["lower bound"].log_z < exact
    sampled = log_evidence(model, "bridge", target_se=1.0, **QUIET)
    assert abs(sampled.log_z - exact) < 4 * sampled.se < 4 < laplace.se < 20
    draws = sampled.idata["posterior"]["x"].to_numpy()
    assert draws.mean() == pytest.approx((2 + counts.mean()) / 2, rel=0.01)


def test_a_second_peak_is_reported():
    y = np.random.default_rng(0).normal(3, 1, 600)
    with pm.Model() as model:
        x, root = pm.Normal("x", shape=600), pm.Normal("root", shape=4)
        pm.Normal("y", x, 1, observed=y)
        pm.Normal("square", root**2, 0.02, observed=np.ones(4))
    assert "another peak" in " ".join(log_evidence(model, "laplace", **QUIET).problems)


def test_a_frequency_beside_many_unknowns_finds_its_highest_peak():
    rng, t = np.random.default_rng(3), np.linspace(0, 10, 60)
    y, wave = rng.normal(0, 2**0.5, 2500), np.sin(8.1 * t) + 0.5 * rng.normal(size=60)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=2500), 1, observed=y)
        pm.Normal("wave", pm.math.sin(pm.Uniform("f", 0, 10) * t), 0.5, observed=wave)
    heights = stats.norm.logpdf(wave, np.sin(np.outer(np.linspace(0, 10, 5001), t)), 0.5)
    exact = special.logsumexp(heights.sum(axis=1), b=1 / 5000)
    exact += stats.norm.logpdf(y, 0, 2**0.5).sum()
    fit = log_evidence(model, **QUIET)
    assert fit.reliable and abs(fit.log_z - exact) < 4 * fit.se < 0.1


def test_the_draws_of_a_scale_that_may_be_zero_reach_zero():
    y, taus = np.random.default_rng(4).normal(size=2500), np.linspace(0, 0.5, 501)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, pm.HalfNormal("tau"), shape=2500), 1, observed=y)
    heights = stats.norm.logpdf(y[:, None], 0, np.hypot(1, taus)).sum(axis=0) - taus**2 / 2
    exact = np.average(taus, weights=special.softmax(heights))
    tau = log_evidence(model, target_se=1, **QUIET).idata["posterior"]["tau"].to_numpy()
    assert abs(tau.mean() - exact) < 4 * tau.mean(axis=1).std(ddof=1) / np.sqrt(len(tau)) < 0.04


def test_chains_do_not_start_beyond_a_wall():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(0.1, 1, 600))
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.1, 1, shape=600), observed=counts)
    fit = log_evidence(model, "bridge", target_se=1, **QUIET)
    rates = fit.idata["posterior"]["rate"].to_numpy()
    assert rates.mean() == pytest.approx((0.1 + counts.mean()) / 2, rel=0.03)
    error = fit.log_z - stats.nbinom.logpmf(counts, 0.1, 0.5).sum()
    # Two errors reach the lower and the upper bound, which lie far apart for so skewed a prior.
    assert abs(error) < 2 * fit.se < 50 and fit.reliable == (fit.se <= 5)


def test_matrix_free_laplace_is_dense_laplace_on_a_maximum_entropy_image():
    made = simulate(20, np.random.default_rng(0))
    model = blurred_image(made.data, made.psf, Detector(8, 2), "maxent", alpha=0.003)
    fit = log_evidence(model, "laplace", target_se=1.0, **QUIET)
    compiled = compile_graph(read_model(model))
    mode = fit.idata["mode"].to_dataset().expand_dims(["chain", "draw"])
    top = points_of_trace(compiled, mode, np.random.default_rng(0))[0]
    steps = 1e-5 * np.eye(compiled.dimension)
    ahead, behind = (compiled.gradient(top + x, (1, 1, 1))[1] for x in (steps, -steps))
    volume = -np.linalg.slogdet((behind - ahead) / 2e-5 / (2 * np.pi))[1] / 2
    dense = np.sum(compiled.terms(top)) + volume
    assert abs(fit.log_z - dense) < 4 * fit.diagnostics["log_determinant_se"] / 2 < 8
    assert not fit.reliable


@pytest.mark.slow
@pytest.mark.parametrize(("method", "largest_se"), [("laplace", 1.5), ("bridge", 0.05)])
def test_large_methods_agree_with_smc_where_it_can_run(method, largest_se, monkeypatch):
    from bayeszoo.declare.entropy import entropy_field

    rng, kernel = np.random.default_rng(0), np.ones((2, 2)) / 4
    y = rng.poisson(signal.convolve(rng.gamma(1, 20, (5, 5)), kernel, "same"))
    with pm.Model() as model:
        image = entropy_field("image", 0.05, 20.0, (5, 5))
        pm.Poisson("y", convolve(image, kernel) + 1, observed=y)
    exact = log_evidence(model, "smc", target_se=0.05, **QUIET)
    monkeypatch.setattr(choice, "is_large", lambda *_: True)
    fit = log_evidence(model, method, **QUIET)
    assert abs(fit.log_z - exact.log_z) < 3 * np.hypot(fit.se, exact.se) < 3 * largest_se
