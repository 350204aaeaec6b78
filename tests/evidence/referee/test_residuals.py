import numpy as np
import pytest
from bayeszoo.evidence.referee.residuals import check_counts, check_measurements
from scipy import stats


def test_scatter_p_value_is_the_chi_squared_tail_when_nothing_is_fitted():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 1.1, 40)
    check = check_measurements(y, np.zeros((5, 40)), np.array(1.0), rng)
    exact = stats.chi2.sf(y @ y, 40)
    assert check.deviance == pytest.approx(y @ y)
    assert abs(check.p_values["scatter"] - exact) < 4 * np.sqrt(exact * (1 - exact) / 8000)


def test_sparse_counts_from_the_model_pass():
    rng = np.random.default_rng(0)
    mean = np.geomspace(50, 0.02, 40)
    assert all(check_counts(rng.poisson(mean), mean[None], rng).fits for _ in range(10))


@pytest.mark.parametrize(
    ("flaw", "complaint"),
    [(np.sin(np.arange(200) / 5), "move together"), (7.0 * (np.arange(200) == 9), "too far")],
)
def test_a_flaw_is_caught_even_when_the_noise_level_absorbs_it(flaw, complaint):
    rng = np.random.default_rng(0)
    y = rng.normal(size=200) + flaw
    (problem,) = check_measurements(y, np.zeros((1, 200)), y.std(), rng).problems
    assert complaint in problem


def test_error_bars_that_are_too_large_are_noticed():
    rng = np.random.default_rng(0)
    assert check_measurements(rng.normal(size=50), np.zeros((1, 50)), np.array(3.0), rng).too_good
