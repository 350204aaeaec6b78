import numpy as np
import pytest
from bayeszoo.case_studies.polynomial_order.exact import exact_ladder, overfitting_rates, projection
from bayeszoo.case_studies.toolkit import run_study
from bayeszoo.data import InputError
from bayeszoo.models.polynomial import legendre_basis
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats


def by_covariance(x, y, sigma, degree, width):
    basis = legendre_basis(x, degree)
    covariance = np.diag(sigma**2) + width**2 * basis @ basis.T
    return stats.multivariate_normal.logpdf(y - y.mean(), cov=covariance)


def points(seed, size=12):
    rng = np.random.default_rng(seed)
    x, sigma = np.sort(rng.uniform(0, 5, size)), rng.uniform(0.2, 1, size)
    return x, rng.normal(1 + 2 * x, sigma), sigma


def run_on(tmp_path, *columns, **options):
    header = ",".join(["x", "y", "sigma"][: len(columns)])
    np.savetxt(tmp_path / "d.csv", np.transpose(columns), delimiter=",", header=header, comments="")
    return run_study("polynomial-order", out=tmp_path / "run", data=tmp_path / "d.csv", **options)


@given(st.integers(0, 1000), st.integers(0, 8), st.floats(0.1, 30), st.floats(0.3, 3))
def test_the_closed_form_is_the_gaussian_density_of_the_data(seed, degree, width, factor):
    x, y, sigma = points(seed)
    log_z = projection(x, y, sigma, degree).log_z(width, factor)
    assert log_z == pytest.approx(by_covariance(x, y, factor * sigma, degree, width), rel=1e-7)


@given(st.integers(0, 1000), st.floats(-1e6, 1e6), st.floats(1e-6, 1e6))
def test_the_odds_ignore_origins_and_units(seed, shift, unit):
    x, y, sigma = points(seed)
    moved = exact_ladder(unit * (x + shift), unit * (y - shift), unit * sigma, 4, unit * 3)
    assert np.diff(moved) == pytest.approx(np.diff(exact_ladder(x, y, sigma, 4, 3)), abs=1e-4)


def test_the_unknown_factor_matches_adaptive_quadrature():
    x, y, sigma = points(1)
    total = integrate.quad(
        lambda t: np.exp(by_covariance(x, y, np.exp(t) * sigma, 2, 3)), -3, 3, epsabs=0
    )[0]
    ladder = exact_ladder(x, y, sigma, 2, 3, (np.exp(-3), np.exp(3)))
    assert ladder[2] == pytest.approx(np.log(total / 6), abs=1e-6)


def test_aic_overfits_at_its_asymptotic_rate_and_the_others_stop():
    rng = np.random.default_rng(0)
    rates = overfitting_rates([20, 2000], 2000, rng).set_index("points")
    # Each of four spare terms gains a chi-squared of one degree of freedom, and costs 2.
    limit = ((rng.chisquare(1, (200_000, 4)) - 2).cumsum(axis=1).max(axis=1) > 0).mean()
    assert np.abs(rates["AIC"] - limit).max() < 4 * np.sqrt(limit * (1 - limit) / 2000)
    for name in ("BIC", "evidence"):
        assert rates[name][2000] < min(rates[name][20] / 2, 0.02)


def test_a_line_without_error_bars_is_found_and_matches_the_closed_form(tmp_path):
    x, y, _ = points(2, 30)
    results = run_on(tmp_path, 1e9 + x, 1e-6 * y, max_degree=2).results
    answer = results["answer"]
    assert answer["order"] == answer["order_bic"] == 1
    for degree, exact in enumerate(answer["log_z_exact"]):
        fit = results["models"][f"degree {degree}"]
        assert abs(fit["log_z"] - exact) < 4 * fit["se"] < 0.1


def test_a_ladder_that_is_too_short_says_so(tmp_path):
    x = np.linspace(-1, 1, 30)
    y = np.random.default_rng(0).normal(np.sin(5 * x) + 2 * x**2, 0.02)
    results = run_on(tmp_path, x, y, max_degree=2).results
    assert not results["answer"]["fits_data"]
    assert any("highest tried" in each for each in results["warnings"])


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([1, 2, 3], [1, 4, 2], {}, "needs 4"),
        ([1, 2, 3, 4], [5, 5, 5, 5], {}, "the same"),
        ([1, 2, 3, 4, 5], [1, 4, 9, 16, 25], {}, "degree 2 to a millionth"),
        ([1, 2, 3, 4], [1, 4, 2, 3], {"max_degree": 3}, "at most 2"),
    ],
)
def test_bad_input_is_refused(tmp_path, x, y, options, message):
    with pytest.raises(InputError, match=message):
        run_on(tmp_path, x, y, **options)


@pytest.mark.slow
def test_the_built_in_verdict_rises_as_the_error_bars_shrink(tmp_path):
    results = run_study("polynomial-order", out=tmp_path / "run").results
    answer = results["answer"]
    assert 2 == answer["order"] < answer["order_by_divisor"]["2"] < answer["order_by_divisor"]["3"]
    assert answer["order_unknown_factor"] == 2
    assert abs(answer["factor"] - 1) < 3 * answer["factor_sd"]
    assert not results["warnings"]


@pytest.mark.slow
def test_radiata_is_a_straight_line(tmp_path, data_file):
    data_file("radiata_friel_wyse.txt")
    answer = run_study("polynomial-order", out=tmp_path / "run", data="radiata").results["answer"]
    assert answer["order"] == np.argmax(answer["log_z_exact"]) == 1
