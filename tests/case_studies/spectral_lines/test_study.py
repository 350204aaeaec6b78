import json
from functools import cache

import numpy as np
import pytest
from bayeszoo.case_studies.toolkit import run_study
from bayeszoo.cli import main
from bayeszoo.evidence import log_evidence
from bayeszoo.models.spectral_lines import spectral_lines
from bayeszoo.models.spectral_lines_simulator import FIVE_LINES, SimulatedSpectrum
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

X = np.linspace(0, 30, 31)
WEAK_LINE = SimulatedSpectrum((12.0,), (3.0,), width=3.0, background=20.0, noise=1.0)
Y = WEAK_LINE.draw(X, np.random.default_rng(0))


def run_command(out, *words):
    assert main(["run", "spectral-lines", "--quiet", "--out", str(out), *map(str, words)]) == 0
    return json.loads((out / "results.json").read_text())


def save(path, *columns):
    np.savetxt(path, np.column_stack(columns))
    return path


def assert_lines_near(answer, positions):
    assert answer["count"] == len(positions)
    errors = (np.array(answer["positions"]) - positions) / answer["position_sds"]
    assert np.abs(errors).max() < 4


def test_evidence_agrees_with_quadrature(tmp_path):
    data = save(tmp_path / "weak.txt", X, Y, np.ones(X.size))
    options = {"shape": "gaussian", "known_width": 3.0, "background": "constant", "max_lines": 1}
    outcome = run_study(
        "spectral-lines", out=tmp_path / "run", data=data, columns="1,2,3", **options
    )

    # The background is Gaussian, so it integrates into the covariance of the noise.
    noise = stats.multivariate_normal(np.full(X.size, Y.min()), np.eye(X.size) + np.ptp(Y) ** 2)

    def factor_under(limit):
        position, amplitude = np.linspace(0, 30, 151), np.linspace(0, limit, 301)
        line = amplitude[:, None, None] * 0.5 ** (4 * ((X - position[:, None]) / 3) ** 2)
        ratio = np.exp(noise.logpdf(Y - line) - noise.logpdf(Y))
        return integrate.simpson(integrate.simpson(ratio, position), amplitude) / (30 * limit)

    factor = factor_under(2 * np.ptp(Y))
    for name, exact in {"0 lines": 0.0, "1 line": np.log(factor)}.items():
        fit = outcome.results["models"][name]
        assert abs(fit["log_z"] - noise.logpdf(Y) - exact) < 4 * fit["se"] + 1e-3
    (curve,) = outcome.results["answer"]["sensitivity"]
    assert curve["comparison"] == "0 lines over 1"
    for stretch, log_bf, se in zip(curve["factor"], curve["log_bf"], curve["se"], strict=True):
        assert abs(log_bf + np.log(factor_under(stretch * 2 * np.ptp(Y)))) < 4 * se + 1e-3
    assert any("not clearly turned down" in warning for warning in outcome.results["warnings"])


def log_bayes_factor(x, y, background):
    one, none = (
        log_evidence(
            spectral_lines(x, y, count, background=background), target_se=0.05, random_seed=1
        )
        for count in (1, 0)
    )
    return one.log_z - none.log_z, np.hypot(one.se, none.se)


@settings(max_examples=4)
@given(
    x_unit=st.sampled_from([1e-9, 1e6]),
    y_unit=st.sampled_from([1e-15, 0.3, 1e8]),
    background=st.sampled_from(["linear", "exponential"]),
)
def test_a_change_of_units_leaves_the_bayes_factor_alone(x_unit, y_unit, background):
    plain, plain_se = log_bayes_factor(X, Y, background)
    scaled, scaled_se = log_bayes_factor(x_unit * X, y_unit * Y, background)
    assert abs(plain - scaled) < 4 * np.hypot(plain_se, scaled_se)


@cache
def ladder(x_unit, y_unit):
    x, y, sigma = x_unit * X, y_unit * (Y + 4 * 0.5 ** ((X - 12) ** 2 / 2.25)), y_unit + 0 * X
    models = [spectral_lines(x, y, count, noise="given", sigma=sigma) for count in range(3)]
    fits = [log_evidence(model, target_se=0.2, random_seed=1) for model in models]
    log_z, se = np.array([(fit.log_z, fit.se) for fit in fits]).T
    return log_z - log_z[0], np.hypot(se, se[0])


@settings(max_examples=3)
@given(x_power=st.floats(-9, 9), y_power=st.floats(-12, 12))
def test_a_change_of_units_leaves_the_count_alone(x_power, y_power):
    """With error bars, and with the widths left to their default prior."""
    (plain, plain_se), (scaled, se) = ladder(1.0, 1.0), ladder(10**x_power, 10**y_power)
    assert plain.argmax() == scaled.argmax() == 1
    assert (np.abs(plain - scaled) <= 4 * np.hypot(plain_se, se)).all()


def test_noise_alone_gives_no_lines(tmp_path):
    data = save(tmp_path / "flat.txt", X, np.random.default_rng(0).poisson(40, X.size))
    options = ["--noise", "poisson", "--shape", "lorentzian", "--background", "constant"]
    answer = run_command(tmp_path / "run", "--data", data, "--widths", "shared", *options)["answer"]
    assert (answer["count"], answer["positions"], answer["fits_data"]) == (0, [], True)


@pytest.mark.slow
def test_the_built_in_spectrum_has_five_lines(tmp_path):
    results = run_command(tmp_path / "run")
    assert_lines_near(results["answer"], FIVE_LINES.positions)
    assert results["answer"]["fits_data"]
    assert results["warnings"] == []


@pytest.mark.slowest
@pytest.mark.slow
def test_a_long_spectrum_is_counted_in_windows(tmp_path):
    rng, x = np.random.default_rng(0), np.arange(400.0)
    positions = np.sort(np.r_[25 + 50 * np.arange(8), 80, 280].astype(float))
    truth = SimulatedSpectrum(tuple(positions), tuple(rng.uniform(20, 50, 10)), 4.0, 5.0, 1.0)
    data = save(tmp_path / "long.txt", x, truth.draw(x, rng))
    options = ["--known-width", 4, "--shape", "gaussian", "--background", "constant"]
    answer = run_command(tmp_path / "run", "--data", data, *options)["answer"]
    assert len(answer["windows"]) == 8
    assert_lines_near(answer, positions)


@pytest.mark.slowest
@pytest.mark.slow
def test_nist_gauss3_gives_the_certified_values(tmp_path, data_file):
    results = run_command(
        tmp_path / "run", "--data", data_file("nist_Gauss3.dat"), "--columns", "2,1"
    )
    answer, to_fwhm = results["answer"], 2 * np.sqrt(np.log(2))
    assert (answer["count"], answer["fits_data"]) == (2, True)
    assert answer["windows"][0]["background"] == "exponential"
    for name, certified, sd in [
        ("position", np.array([111.63619, 147.76164]), np.array([0.35318, 0.40488])),
        ("width", to_fwhm * np.array([23.30050, 19.66822]), to_fwhm * np.array([0.36585, 0.37807])),
    ]:
        assert (np.abs(answer[f"{name}s"] - certified) < 0.25 * sd).all()
        np.testing.assert_allclose(answer[f"{name}_sds"], sd, rtol=0.1)


@pytest.mark.slowest
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("polystyrene", "raman_polystyrene_horiba785.txt"),
        ("polystyrene-bwtek", "raman_polystyrene_bwtek532.txt"),
    ],
)
def test_polystyrene_shows_its_reference_lines(tmp_path, data_file, name, file):
    data_file(file)
    positions = np.array(run_command(tmp_path / "run", "--data", name)["answer"]["positions"])
    assert all(np.abs(positions - reference).min() < 3 for reference in (1583.1, 1602.3))
