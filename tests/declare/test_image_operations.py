import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from bayeszoo.declare.convolution import convolve
from bayeszoo.declare.counts import PoissonGaussian, log_density_of_counts
from bayeszoo.declare.entropy import EntropyQuantile, _on_nodes
from bayeszoo.declare.neighbours import (
    LOG_VOLUMES,
    NeighbourField,
    Roughness,
    cost_of,
    wave_precisions,
)
from bayeszoo.inference.adapter.uncompiled import NUMPY_MODE
from bayeszoo.inference.batch import Program
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, signal, special, stats


def check_gradient(function, *point):
    rng = np.random.default_rng(0)
    pytensor.gradient.verify_grad(function, list(point), rng=rng, mode=NUMPY_MODE, n_tests=1)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 7)), min_size=1, max_size=3),
    st.sampled_from(["same", "valid", "full"]),
)
def test_convolution_is_the_direct_sum_at_every_point_of_a_batch(sizes, mode):
    rng = np.random.default_rng(0)
    kernel = rng.normal(size=[k for k, _ in sizes])
    images = rng.normal(size=[k + more for k, more in sizes] + [3])
    image = pt.tensor(shape=images.shape[:-1])
    program = Program([image], [convolve(image, kernel, mode)])
    expected = signal.convolve(images[..., 2], kernel, mode, "direct")
    np.testing.assert_allclose(program.bind({})(images)[0][..., 2], expected, atol=1e-11)
    assert not program.calls_python


@pytest.mark.parametrize("mode", ["same", "valid", "full"])
def test_convolution_has_gradients_in_both_arguments(mode):
    rng = np.random.default_rng(1)
    check_gradient(lambda a, b: convolve(a, b, mode), rng.random((6, 5)), rng.random((4, 3)))


def brute_force(value, rate, sd):
    n = np.arange(int(rate + 12 * np.sqrt(rate + sd**2) + 20))
    return special.logsumexp(stats.poisson.logpmf(n, rate) + stats.norm.logpdf(value, n, sd))


@given(st.floats(-4, 9), st.floats(-2.5, 4), st.floats(-5, 5))
def test_counts_with_read_noise_match_the_sum_over_counts(log_rate, log_sd, score):
    rate, sd = np.exp([log_rate, log_sd])
    value = rate + score * np.sqrt(rate + sd**2)
    found = log_density_of_counts(np.array([value]), rate, sd)[0]
    assert found == pytest.approx(brute_force(value, rate, sd), abs=2e-5)


def test_counts_with_read_noise_in_detector_units():
    def log_density(*x):
        return pm.logp(PoissonGaussian.dist(*x[1:]), x[0])

    point = np.array([-0.4, 3.0]), np.array([0.2, 2.5]), np.array(3.0), np.array(0.5)
    check_gradient(log_density, *point)
    found = log_density(3.0, 2.5, 3.0, 0.5).eval(mode=NUMPY_MODE)
    assert found == pytest.approx(brute_force(9.0, 7.5, 1.5) + np.log(3), abs=1e-6)


def entropy_log_density(image, alpha, level):
    """The normalised log density of each pixel."""
    entropy = image - level - special.xlogy(image, image / level)
    return alpha * entropy - 0.5 * np.log(image) - entropy_log_normaliser(alpha, level)


def entropy_log_normaliser(alpha, level):
    """log Z(alpha) for one pixel."""
    logs, log_density = _on_nodes(alpha * level)
    return float(np.log(np.trapezoid(np.exp(log_density), logs)) + 0.5 * np.log(level))


@pytest.mark.parametrize(("alpha", "level"), [(1e-6, 0.1), (0.3, 2.0), (50.0, 4.0)])
def test_entropy_prior_is_normalised_and_its_field_has_its_quantiles(alpha, level):
    def mass_below(root):
        def density(r):
            return 2 * r * np.exp(entropy_log_density(r * r, alpha, level))

        return integrate.quad(density, 0, root, points=[min(root, np.sqrt(level))], limit=200)[0]

    scores = np.array([-2.5, -0.3, 1.0, 7.0])
    roots = EntropyQuantile()(scores, np.log(alpha * level))[0].eval(mode=NUMPY_MODE)
    found = [mass_below(root * np.sqrt(level)) for root in roots]
    np.testing.assert_allclose(found, stats.norm.cdf(scores), atol=5e-5)


def test_the_gaussian_formula_for_the_entropy_constant_holds_only_for_large_alpha_m():
    def ratio(alpha):
        return np.exp(entropy_log_normaliser(alpha, 1.0)) / np.sqrt(2 * np.pi / alpha)

    assert ratio(1e4) == pytest.approx(1, abs=1e-3)
    assert ratio(1e-8) < 0.25


def test_gradients_of_the_priors():
    rng = np.random.default_rng(2)
    check_gradient(lambda z, s: EntropyQuantile()(z, s)[0], rng.normal(size=(2, 3)), np.array(-1.1))
    for cost in range(len(LOG_VOLUMES)):
        check_gradient(lambda u, cost=cost: Roughness()(u, cost)[0], rng.normal(size=(4, 5)))


@pytest.mark.parametrize("cost", LOG_VOLUMES)
def test_a_cost_is_its_quadratic_part_for_small_waves_and_favours_no_direction(cost):
    u = np.random.default_rng(4).normal(size=(6, 7))
    power = np.abs(np.fft.fft2(u, norm="ortho")) ** 2
    quadratic = np.sum(wave_precisions(cost, u.shape) * power) / 2
    assert cost_of(cost, 1e-4 * u)[0] == pytest.approx(1e-8 * quadratic, rel=1e-4)
    for turned in (u.T, u[::-1], np.roll(u, 2, axis=1)):
        assert cost_of(cost, turned.copy())[0] == pytest.approx(cost_of(cost, u)[0])


def test_the_smooth_field_is_the_gaussian_with_the_grid_laplacian():
    def ring(n):
        return 2 * np.eye(n) - np.roll(np.eye(n), 1, 0) - np.roll(np.eye(n), -1, 0)

    laplacian = np.kron(ring(3), np.eye(4)) + np.kron(np.eye(3), ring(4))
    covariance = 0.5**2 * np.linalg.pinv(laplacian) + 2.0**2
    u = np.random.default_rng(3).normal(size=(3, 4))
    found = pm.logp(NeighbourField.dist(0.5, 1.0, 2.0, grid=(3, 4), edges=False), u)
    expected = stats.multivariate_normal.logpdf(u.ravel(), np.ones(12), covariance)
    assert found.eval(mode=NUMPY_MODE) == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("cost", ["edges", "adaptive"])
def test_the_constants_of_the_fields_are_reproduced(cost):
    from field_constants import measure

    found, se = measure(cost, size=40, trajectories=400, seed=1)
    assert abs(found - LOG_VOLUMES[cost]) < 4 * np.hypot(se, 0.001)
