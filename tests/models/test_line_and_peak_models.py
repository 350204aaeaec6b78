"""Each model's likelihood against the same formula written with SciPy."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.models import line_shapes, pentaquark_simulator
from bayeszoo.models.pentaquark import default_peak_prior, mass_spectrum
from bayeszoo.models.spectral_lines import spectral_lines
from bayeszoo.models.spectral_lines_simulator import FIVE_LINES, teaching_spectrum
from pytensor.compile.mode import Mode
from scipy import optimize, signal, special, stats
from scipy.interpolate import BPoly

PLAIN = Mode(linker="py", optimizer=None)
X = np.linspace(10, 50, 41)
COUNTS = np.random.default_rng(0).poisson(30, X.size).astype(float)
SIGMA = np.linspace(1, 3, X.size)


def log_likelihood(model, point):
    y = model["y"]
    total = pm.logp(y, model.rvs_to_values[y]).sum()
    inputs = {model[name]: np.asarray(value, float) for name, value in point.items()}
    return total.eval(inputs, mode=PLAIN)


def bernstein(levels, x, low, high):
    return BPoly(np.reshape(levels, (-1, 1)), [low, high])(x)


@pytest.mark.parametrize("share", [0.0, 0.05, 0.3, 0.7, 0.95, 1.0])
def test_voigt_is_the_convolution_with_unit_height_and_width(share):
    def exact(z, sd):
        return special.voigt_profile(z, sd, share / 2) / special.voigt_profile(0, sd, share / 2)

    sd = 0 if share == 1 else optimize.brentq(lambda sd: exact(0.5, sd) - 0.5, 1e-6, 1)
    z = np.linspace(-30, 30, 6001)
    ours = line_shapes.voigt(pt.as_tensor(z), pt.constant(share, dtype="float64")).eval(mode=PLAIN)
    np.testing.assert_allclose(ours, exact(z, sd), atol=3e-4)


@pytest.mark.parametrize(
    ("shape", "profile"),
    [
        ("gaussian", lambda d, w: np.exp(-0.5 * (d / (w / 2.3548200450309493)) ** 2)),
        ("lorentzian", lambda d, w: stats.cauchy.pdf(d, scale=w / 2) * np.pi * w / 2),
    ],
)
@pytest.mark.parametrize(
    ("width", "noise"), [(3.0, "given"), ("shared", "poisson"), ("each", "unknown")]
)
def test_spectral_likelihood(shape, profile, width, noise):
    model = spectral_lines(
        X, COUNTS, 2, shape=shape, width=width, background="quadratic", noise=noise, sigma=SIGMA
    )
    point = {"level": [20, 35, 25], "position": [22, 31], "amplitude": [9, 4]}
    widths = [3.0, 5.0] if width == "each" else [3.0, 3.0]
    if width != 3.0:
        point["log_width"] = np.log(widths if width == "each" else 3.0)
    if noise == "unknown":
        point["log_noise"] = np.log(4.0)
    mean = bernstein(point["level"], X, 10, 50)
    mean += 9 * profile(X - 22, widths[0]) + 4 * profile(X - 31, widths[1])
    expected = {
        "given": stats.norm.logpdf(COUNTS, mean, SIGMA),
        "poisson": stats.poisson.logpmf(COUNTS, mean),
        "unknown": stats.norm.logpdf(COUNTS, mean, 4.0),
    }[noise].sum()
    assert log_likelihood(model, point) == pytest.approx(expected, rel=1e-7)


def test_exponential_background_runs_between_its_two_levels():
    model = spectral_lines(X, COUNTS, 0, background="exponential", noise="poisson")
    expected = stats.poisson.logpmf(COUNTS, np.geomspace(40, 20, X.size)).sum()
    assert log_likelihood(model, {"log_level": np.log([40, 20])}) == pytest.approx(expected)


@pytest.mark.parametrize("background", ["cubic", "power-law"])
def test_the_peak_is_measured_in_units_of_the_background_noise(background):
    point = {"level": [20, 35, 25, 30]} if background == "cubic" else {"log_level": [4, 3.5, 2]}

    def curve(m):
        if background == "cubic":
            return bernstein(point["level"], m, 9.5, 50.5)
        return np.exp(bernstein(point["log_level"], np.log(m), np.log(9.5), np.log(50.5)))

    model = mass_spectrum(X, COUNTS, peak=default_peak_prior(X), background=background)
    mean = curve(X) + 2 * np.sqrt(curve(33.3)) * np.exp(-0.5 * ((X - 33.3) / 1.2) ** 2)
    ours = log_likelihood(model, point | {"mass": 33.3, "width": 1.2, "height": 2})
    assert ours == pytest.approx(stats.poisson.logpmf(COUNTS, mean).sum())


def test_weighted_bins_are_gaussian_with_the_peak_in_units_of_the_error_bar():
    model = mass_spectrum(X, COUNTS, np.full(X.size, 4.0), peak=default_peak_prior(X))
    mean = 30 + 2 * 4.0 * np.exp(-0.5 * ((X - 33.3) / 1.2) ** 2)
    ours = log_likelihood(model, {"level": [30] * 4, "mass": 33.3, "width": 1.2, "height": 2})
    assert ours == pytest.approx(stats.norm.logpdf(COUNTS, mean, 4).sum())


def test_default_peak_prior():
    prior = default_peak_prior(X)
    assert (prior.mass, prior.width, prior.height_scale) == ((9.5, 50.5), (0.5, 41 / 20), 3)


def test_the_eye_sees_four_of_the_five_teaching_lines():
    x, _ = teaching_spectrum()
    assert len(FIVE_LINES.positions) == 5
    assert signal.find_peaks(FIVE_LINES.expected(x))[0].size == 4


def test_the_small_teaching_run_is_tempting_and_the_large_one_is_larger():
    small, large = pentaquark_simulator.teaching_runs()
    background = pentaquark_simulator.true_background(pentaquark_simulator.SMALL_RUN_EVENTS)
    bins = pentaquark_simulator.TEMPTING_BINS
    assert stats.poisson.sf(small[bins].sum() - 1, background[bins].sum()) < stats.norm.sf(3)
    assert large.sum() > 5 * small.sum()


def test_new_whole_counts_are_not_compiled_again():
    first, second = (
        compile_graph(read_model(mass_spectrum(X, COUNTS.astype(int) + more, peak=None)))
        for more in (0, 7)
    )
    assert first.structure is second.structure
