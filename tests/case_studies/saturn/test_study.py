import numpy as np
import pytest
from astropy.io import fits
from bayeszoo.case_studies.saturn.frames import estimate_detector, suitable_noise
from bayeszoo.case_studies.saturn.richardson_lucy import find_outliers
from bayeszoo.case_studies.toolkit import run_study, worst_misfit
from bayeszoo.data.images import read_image
from bayeszoo.models.saturn import Detector
from bayeszoo.models.saturn_simulator import aberrated_psf, observe, simulate
from scipy import ndimage, signal


def test_noise_is_estimated_and_recognised():
    rng = np.random.default_rng(0)
    scene = np.outer(np.ones(200), np.geomspace(2, 900, 200))
    ccd, _ = estimate_detector(data := observe(scene, rng))
    assert (ccd.gain, ccd.read_noise) == pytest.approx((8, 2), rel=0.15)
    assert suitable_noise(data, ccd) == "gaussian-poisson"
    for data, name in ((rng.poisson(scene) * 1.0, "poisson"), (rng.normal(scene, 3), "gaussian")):
        assert suitable_noise(data, estimate_detector(data)[0]) == name


@pytest.mark.parametrize("offset", [2000, -2000])
def test_a_bias_left_in_or_a_sky_taken_out_does_not_change_the_noise(offset):
    rng, scene = np.random.default_rng(0), np.outer(np.ones(200), np.geomspace(10, 900, 200))
    scene += max(-offset, 0)
    found, _ = estimate_detector(rng.normal(rng.poisson(scene), 3) + offset, 1.0, 3.0)
    np.testing.assert_allclose(found.variance(scene + offset), scene + 9, rtol=0.25)


def test_the_noise_of_the_real_frame(data_file):
    found, _ = estimate_detector(read_image(data_file("saturn.fits")).pixels)
    assert (found.gain, found.read_noise) == pytest.approx((8, 2), rel=0.15)


def test_cosmic_rays_are_masked_and_stars_are_not():
    scene, psf = np.zeros((64, 64)), aberrated_psf(21)
    scene[20, 20], scene[45, 30] = 2e5, 2e3
    data = observe(signal.fftconvolve(scene, psf, "same"), np.random.default_rng(0))
    data[10, 50] += 300
    data[55, 8:10] += 2000
    data[33, 55] = -400
    found = np.argwhere(find_outliers(data, psf, Detector(8, 2))[0])
    assert found.tolist() == [[10, 50], [33, 55], [55, 8], [55, 9]]


def test_weak_cosmic_rays_are_masked_and_stars_as_bright_are_not():
    scene, psf = np.zeros((96, 96)), aberrated_psf(25)
    scene[10:40:12, 10::12] = 40 / psf.max()
    data = observe(signal.fftconvolve(scene, psf, "same"), np.random.default_rng(0))
    data[60::12, 10::12] += 40
    found, _ = find_outliers(data, psf, Detector(8, 2))
    assert not found[:50].any() and found[60::12, 10::12].mean() > 0.9


def test_an_awkward_file_is_restored_in_place(tmp_path):
    made = simulate(40, np.random.default_rng(1))
    data = made.data.copy()
    data[3, 4], data[35, 30] = np.nan, 5000
    fits.writeto(tmp_path / "frame.fits", data, fits.Header({"CRPIX1": 17.0}))
    np.save(tmp_path / "psf.npy", 40 * np.pad(made.psf, ((3, 0), (0, 1))))
    files = {"data": tmp_path / "frame.fits", "psf": tmp_path / "psf.npy"}
    outcome = run_study("saturn", out=tmp_path / "run", gain=8.0, read_noise=2.0, **files)
    restored, sd = (read_image(outcome.folder / f"{x}.fits") for x in ("restored", "uncertainty"))
    assert restored.header["CRPIX1"] == 17 and (sd.pixels > 0).all()
    assert np.std(restored.pixels - made.truth) < 0.6 * np.std(made.data - made.truth)
    assert outcome.results["answer"]["masked"] == 2


def test_a_patch_of_residuals_is_found_and_noise_is_not():
    residuals = np.random.default_rng(0).normal(size=(200, 200))
    assert worst_misfit(residuals, counts=False) is None
    residuals[60:69, 100:109] += 1.2
    assert worst_misfit(residuals, counts=False)[1:] == pytest.approx((64, 104), abs=2)


@pytest.mark.slow
@pytest.mark.parametrize("counts", [True, False], ids=["sparse counts", "faint star"])
def test_flux_is_kept_on_an_almost_empty_sky(counts, tmp_path):
    rng, offsets = np.random.default_rng(7), np.arange(-6, 7)
    psf = np.exp(-np.add.outer(offsets**2, offsets**2) / 3.25)
    truth = np.full((48, 48), 0.05 if counts else 100.0)
    truth[20, 20] += 300 if counts else 500
    data = rng.poisson(ndimage.convolve(truth, psf / psf.sum()))
    files = {"data": tmp_path / "frame.npy", "psf": tmp_path / "psf.npy"}
    np.save(files["data"], data), np.save(files["psf"], psf)
    folder = run_study("saturn", out=tmp_path / "run", **files).folder
    restored = read_image(folder / "restored.fits").pixels
    for part in (np.s_[:], np.s_[16:25, 16:25]):
        assert abs(restored[part].sum() - truth[part].sum()) < 3 * np.sqrt(truth[part].sum())


@pytest.mark.slow
def test_the_simulated_planet(tmp_path):
    answer = run_study("saturn", out=tmp_path / "run").results["answer"]
    assert answer["rmse"] < 0.8 * answer["rmse_richardson_lucy"]
    assert 0.85 < answer["coverage_90"] < 0.95
    assert answer["log_bf"] > 3 * answer["se"]
    # Laplace's method misses by about 0.3 for each pixel of a maximum-entropy image.
    assert answer["se"] < 0.4 * 128**2
