from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from bayeszoo.case_studies.abell import shear_tools
from bayeszoo.case_studies.abell.mass_map import MassMap
from bayeszoo.case_studies.saturn.frames import estimate_detector, find_outliers, suitable_noise
from bayeszoo.case_studies.saturn.restoration import worst_misfit
from bayeszoo.case_studies.toolkit import run_study
from bayeszoo.data import InputError
from bayeszoo.data.catalogues import read_catalogue
from bayeszoo.data.images import read_image
from bayeszoo.evidence import log_evidence
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.adapter.large import starting_point
from bayeszoo.inference.scans import Scans
from bayeszoo.models.abell import Grid, Shapes, free_form
from bayeszoo.models.abell_simulator import REDSHIFT, SimulatedCluster
from bayeszoo.models.lensing import Lens
from bayeszoo.models.saturn import Detector
from bayeszoo.models.saturn_simulator import aberrated_psf, observe, simulate
from scipy import ndimage, signal


def test_noise_is_estimated_and_recognised():
    rng = np.random.default_rng(0)
    scene = np.outer(np.ones(200), np.geomspace(2, 900, 200))
    ccd = estimate_detector(data := observe(scene, rng))
    assert (ccd.gain, ccd.read_noise) == pytest.approx((8, 2), rel=0.15)
    assert suitable_noise(data, ccd) == "gaussian-poisson"
    for data, name in ((rng.poisson(scene) * 1.0, "poisson"), (rng.normal(scene, 3), "gaussian")):
        assert suitable_noise(data, estimate_detector(data)) == name


@pytest.mark.parametrize("offset", [2000, -2000])
def test_a_bias_left_in_or_a_sky_taken_out_does_not_change_the_noise(offset):
    rng, scene = np.random.default_rng(0), np.outer(np.ones(200), np.geomspace(10, 900, 200))
    scene += max(-offset, 0)
    found = estimate_detector(rng.normal(rng.poisson(scene), 3) + offset, 1.0, 3.0)
    np.testing.assert_allclose(found.variance(scene + offset), scene + 9, rtol=0.25)


def test_the_noise_of_the_real_frame(data_file):
    found = estimate_detector(read_image(data_file("saturn.fits")).pixels)
    assert (found.gain, found.read_noise) == pytest.approx((8, 2), rel=0.15)


def test_cosmic_rays_are_masked_and_stars_are_not():
    scene, psf = np.zeros((64, 64)), aberrated_psf(21)
    scene[20, 20], scene[45, 30] = 2e5, 2e3
    data = observe(signal.fftconvolve(scene, psf, "same"), np.random.default_rng(0))
    data[10, 50] += 300
    data[55, 8:10] += 2000
    data[33, 55] = -400
    found = np.argwhere(find_outliers(data, psf, Detector(8, 2)))
    assert found.tolist() == [[10, 50], [33, 55], [55, 8], [55, 9]]


def test_weak_cosmic_rays_are_masked_and_stars_as_bright_are_not():
    scene, psf = np.zeros((96, 96)), aberrated_psf(25)
    scene[10:40:12, 10::12] = 40 / psf.max()
    data = observe(signal.fftconvolve(scene, psf, "same"), np.random.default_rng(0))
    data[60::12, 10::12] += 40
    found = find_outliers(data, psf, Detector(8, 2))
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
    assert worst_misfit(residuals, "gaussian") is None
    residuals[60:69, 100:109] += 1.2
    assert worst_misfit(residuals, "gaussian")[1:] == pytest.approx((64, 104), abs=2)


def test_the_peak_may_lie_in_a_hole_and_wide_fields_get_more_pixels():
    x, y = np.random.default_rng(0).uniform(-270, 270, (2, 4000))
    x, y = x[np.hypot(x, y) > 70], y[np.hypot(x, y) > 70]
    shapes = Shapes(x, y, 0j * x, np.ones(x.size))
    grid = Grid.over(shapes, 64)
    kappa = np.exp(-np.hypot(grid.axis, grid.axis[:, None]) / 50)
    found = MassMap(shapes, grid, Lens.at(REDSHIFT), {"kappa": kappa[None]})
    assert np.hypot(*found.peak) < grid.pixel and found.unobserved_share(*found.peak) > 0.5
    assert shear_tools.pixels_for(shapes, 50) == 64
    assert Grid.over(shapes, shear_tools.pixels_for(shapes, 15)).pixel < 15 / 2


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


@pytest.mark.parametrize("name", ["cat_A520_c12.fits", "cat_A520_j14.fits"])
def test_each_wrong_sign_is_stopped_and_the_right_one_named(data_file, name, tmp_path):
    for wrong in ("e1", "e2", "both"):
        with pytest.raises(InputError, match="--negate none"):
            run_study("abell", data=data_file(name), redshift=0.2, negate=wrong, out=tmp_path / "x")
    shapes = shear_tools.with_errors(read_catalogue(data_file(name)))
    scores = shear_tools.sign_scores(shear_tools.in_cells(shapes, shear_tools.cells_of(shapes)))
    assert max(scores, key=scores.get) == "none"


@pytest.mark.slow
def test_the_simulated_planet(tmp_path):
    answer = run_study("saturn", out=tmp_path / "run").results["answer"]
    assert answer["rmse"] < 0.8 * answer["rmse_richardson_lucy"]
    assert 0.85 < answer["coverage_90"] < 0.95
    assert answer["log_bf"] > 3 * answer["se"]


@pytest.mark.slow
def test_the_simulated_cluster(tmp_path):
    answer = run_study("abell", out=tmp_path / "run", max_haloes=1).results["answer"]
    assert answer["rmse"] < 0.7 * answer["rmse_kaiser_squires"]
    assert abs(answer["mass"] - answer["true_mass"]) < 3 * answer["mass_sd"]


def test_a_map_never_starts_from_its_supercritical_mirror_image():
    rng = np.random.default_rng(699777)  # a cluster on which the scan of alpha favours it
    shapes = SimulatedCluster.like("a586", rng).observe(rng)
    model = compile_graph(read_model(free_form(shapes, Grid.over(shapes, 64), "maxent")))
    for _ in range(3):
        start = starting_point(model, rng)
        np.testing.assert_array_equal(Scans.of(model, rng).improved(start), start)


@pytest.mark.slow
def test_magnifications_break_the_mass_sheet_degeneracy():
    rng = np.random.default_rng(0)
    cluster = SimulatedCluster.like("a586", rng)
    measured, found = cluster.observe(rng, magnification_sd=0.5), []
    for shapes in (replace(measured, magnification=None), measured):
        grid = Grid.over(shapes, 64)
        model = free_form(shapes, grid, "lognormal")
        fit = log_evidence(model, "bridge", target_se=5, random_seed=0, progressbar=False)
        found.append(MassMap.of(model, fit, shapes, grid, Lens.at(REDSHIFT)))
    without, held = (each.kappa.mean(axis=(1, 2)).std() for each in found)
    assert held < without / 4
    mass = found[1].mass(*found[1].peak)
    assert abs(mass.mean() - found[1].score(cluster)["true_mass"]) < 3 * mass.std()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("a520-jee", {"P2": (4.05, 0.28), "P4": (4.23, 0.28)}),
        ("a520-clowe", {"P2": (4.16, 0.67), "P4": (5.59, 0.68)}),
    ],
)
def test_abell_520_masses(data_file, name, published, tmp_path):
    data_file("cat_A520_j14.fits")
    options = {"data": name, "max_haloes": 0, "claims": "", "prior": "lognormal"}
    masses = run_study("abell", out=tmp_path / "run", **options).results["answer"]["masses"]
    for peak, (mass, sd) in published.items():
        assert abs(masses[peak]["mass"] / 1e13 - mass) < 3 * np.hypot(sd, masses[peak]["sd"] / 1e13)
