import numpy as np
from bayeszoo.inference.structure.quadrature import integrate, sum_integers
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats


def integral(log_density):
    with np.errstate(all="ignore"):
        return integrate(log_density, np.zeros(1), np.ones(1))


@given(st.floats(-1e4, 1e4), st.floats(-5, 6), st.sampled_from([3, 30]))
def test_a_density_is_found_wherever_it_lies(centre, log_width, freedom):
    rule = integral(lambda x: stats.t.logpdf(x, freedom, centre, 10**log_width))
    assert rule.accurate
    assert abs(rule.log_integrals[0]) < 1e-6


@given(st.floats(0.05, 500))
def test_the_gamma_function(shape):
    rule = integral(lambda u: shape * u - np.exp(u))
    assert rule.accurate
    assert abs(rule.log_integrals[0] - special.gammaln(shape)) < 1e-8


def test_a_jump_is_not_called_accurate():
    assert not integral(lambda x: np.where(x > 0.3, -x * x, -np.inf)).accurate


def test_a_sum_follows_its_mass():
    rule = sum_integers(lambda n: stats.poisson.logpmf(n, [[3], [9000]]), np.zeros(2))
    np.testing.assert_allclose(rule.moments()[0], [3, 9000])
