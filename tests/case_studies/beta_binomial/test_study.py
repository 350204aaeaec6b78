import numpy as np
import pytest
import xarray as xr
from bayeszoo.case_studies.toolkit import run_study
from bayeszoo.data import InputError
from scipy import special, stats

SUCCESSES, TRIALS = np.array([1, 9, 4, 15, 0, 7]), np.array([20, 22, 25, 30, 12, 18])


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    table = np.c_[TRIALS, SUCCESSES]
    np.savetxt(folder / "groups.csv", table, "%d", ",", header="trials,successes", comments="")
    return run_study("beta-binomial", out=folder / "run", data=folder / "groups.csv")


def test_the_answer_is_the_distance_of_the_averaged_conditional(outcome):
    (path,) = (outcome.folder / "draws").glob("final*")
    y = xr.load_dataset(path, group="posterior", engine="h5netcdf")["y"].to_numpy().ravel()
    x = np.arange(17)
    averaged = stats.binom.pmf(x[:, None], 16, y).mean(axis=1)
    distance = np.abs(averaged - stats.betabinom.pmf(x, 16, 2, 4)).sum() / 2
    assert y.size == 500
    assert outcome.results["answer"]["total_variation"] == pytest.approx(distance)
    assert stats.kstest(y, stats.beta(2, 4).cdf).pvalue > 1e-3


def test_the_chains_forget_their_start_at_the_exact_rate(outcome):
    answer = outcome.results["answer"]
    exact = np.array(answer["exact_distance_by_step"])
    assert exact[-1] / exact[-2] == pytest.approx(16 / 22, abs=1e-3)
    # A histogram's mean distance from its own law is below sqrt(bins / draws) / 2.
    assert np.abs(answer["distance_by_step"] - exact).max() < np.sqrt(17 / 20_000)
    assert answer["total_variation_three_variables"] < np.sqrt(20 / 500) / 2
    np.testing.assert_allclose(answer["two_by_two"]["fixed_point"], [0.6, 0.4])


def test_the_bayes_factor_and_the_rates_match_quadrature(outcome):
    quantiles = (np.arange(400) + 0.5) / 400
    mean, size = quantiles[:, None, None], stats.lognorm.ppf(quantiles, 1.5, scale=20)[:, None]
    likelihood = stats.betabinom.pmf(SUCCESSES, TRIALS, mean * size, (1 - mean) * size).prod(-1)
    shared = special.comb(TRIALS, SUCCESSES).prod()
    shared *= special.beta(SUCCESSES.sum() + 1, (TRIALS - SUCCESSES).sum() + 1)
    rates = np.tensordot(likelihood / likelihood.sum(), (mean * size + SUCCESSES) / (size + TRIALS))
    answer = outcome.results["answer"]
    assert abs(answer["log_bf"] - np.log(likelihood.mean() / shared)) < 4 * answer["se"] + 0.002
    np.testing.assert_allclose(answer["rates"], rates, atol=0.01)
    assert answer["fits_data"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n5,3\n1,4\n", "line 2: 'a' exceeds 'b'"),
        ("a,b\n1,3\n0.5,4\n", "line 3: 'a' must be a whole number"),
        ("a,b\n1,3\n0,0\n", "at least two groups"),
        ("a,b,c\n1,3,4\n1,4,5\n", "--columns"),
    ],
)
def test_bad_groups_are_refused(tmp_path, text, words):
    (tmp_path / "groups.csv").write_text(text)
    with pytest.raises(InputError, match=words):
        run_study("beta-binomial", out=tmp_path / "run", data=tmp_path / "groups.csv")


def test_a_blank_count_of_successes_is_not_dropped(tmp_path):
    (tmp_path / "groups.csv").write_text("successes,trials\n3,10\n,12\n5,9\n4,11\n")
    with pytest.raises(InputError, match=r"line 3: .* would bias the rates"):
        run_study("beta-binomial", out=tmp_path / "run", data=tmp_path / "groups.csv")
