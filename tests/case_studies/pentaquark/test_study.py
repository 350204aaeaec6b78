import json

import numpy as np
import pytest
from bayeszoo.cli import main
from scipy import special, stats


def run_command(out, *words):
    assert main(["run", "pentaquark", "--quiet", "--out", str(out), *map(str, words)]) == 0
    return json.loads((out / "results.json").read_text())


def test_three_methods_agree_with_direct_integration(tmp_path):
    m = np.arange(0.5, 30)
    counts = np.random.default_rng(0).poisson(20 + 18 * np.exp(-0.5 * (m - 11) ** 2))
    np.savetxt(tmp_path / "counts.txt", np.c_[m, counts])
    answer = run_command(
        tmp_path / "run", "--data", tmp_path / "counts.txt", "--background", "constant"
    )["answer"]

    # Quasi-Monte Carlo over the priors as the manual states them. Only levels near 20 matter.
    u = stats.qmc.Sobol(4, rng=0).random_base2(18).T[:, :, None]
    level, mass, width, height = 12 + 18 * u[0], 30 * u[1], 0.5 + u[2], 3 * np.tan(np.pi / 2 * u[3])
    peak = height * np.sqrt(level) * np.exp(-0.5 * ((m - mass) / width) ** 2)
    log_prior = stats.halfnorm.logpdf(level[:, 0], scale=2 * counts.max())
    with_peak, without = (
        (counts * np.log(mean) - mean).sum(axis=1) for mean in (level + peak, level + 0 * m)
    )
    exact = special.logsumexp(with_peak + log_prior) - special.logsumexp(without + log_prior)

    assert answer["methods"]["SMC"]["reliable"]
    assert answer["methods"]["Savage-Dickey"]["reliable"]
    for method in answer["methods"].values():
        assert not method["reliable"] or abs(method["log_bf"] - exact) < 4 * method["se"] + 0.01
    searched = np.sqrt(2 * (with_peak.max() - without.max()))
    assert searched - 1e-3 < answer["local_sigma"] < searched + 0.1


@pytest.mark.slow
def test_the_tempting_bump_fades_in_the_larger_run(tmp_path):
    results = run_command(tmp_path / "run")
    small, large = results["answer"], results["answer"]["large_run"]
    assert small["local_sigma"] > 3
    assert small["log_bf"] < small["local_sigma"] ** 2 / 2 - 3
    assert large["log_bf"] < 0
    assert large["claim_log_bf"] < -5
    assert results["data"]["description"] == "Simulated data"


@pytest.mark.slow
def test_lhcb_pc4312(tmp_path, data_file):
    file = data_file("lhcb_pc2019_t2_mKp_cut.csv")
    words = ["--data", file, "--columns", "1,4", "--range", 4250, 4380]
    answer = run_command(tmp_path / "run", *words)["answer"]
    assert abs(answer["mass"] - 4311.9) < answer["mass_sd"]
    assert answer["log_bf"] == pytest.approx(27, abs=1)
    assert answer["fits_data"]


@pytest.mark.slowest
@pytest.mark.slow
def test_one_peak_does_not_describe_the_whole_lhcb_spectrum(tmp_path, data_file):
    file = data_file("lhcb_pc2019_t2_mKp_cut.csv")
    results = run_command(tmp_path / "run", "--data", file, "--columns", "1,4")
    assert results["answer"]["fits_data"] is False
    assert results["warnings"][0].startswith("No model describes the data")


@pytest.mark.slow
def test_atlas_excess_is_significant_locally_but_weak_as_evidence(tmp_path, data_file):
    data_file("atlas_diphoton750_digitised.txt")
    answer = run_command(tmp_path / "run", "--data", "atlas")["answer"]
    assert 2.9 < answer["local_sigma"] < 3.9
    assert answer["log_bf"] == pytest.approx(2, abs=1)
    assert abs(answer["mass"] - 750) < 2 * answer["mass_sd"]
    assert answer["fits_data"]


@pytest.mark.slow
def test_the_false_peak_on_a_wrong_background_is_not_passed_as_a_fit(tmp_path, data_file):
    data_file("atlas_diphoton750_digitised.txt")
    answer = run_command(tmp_path / "run", "--data", "atlas", "--background", "exponential")[
        "answer"
    ]
    assert answer["local_sigma"] > 10
    assert answer["fits_data"] is False
