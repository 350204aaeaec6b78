from dataclasses import replace

import numpy as np
import pytest
from bayeszoo.case_studies.abell import shear_tools
from bayeszoo.case_studies.abell.mass_map import MassMap
from bayeszoo.case_studies.toolkit import run_study
from bayeszoo.data import InputError
from bayeszoo.data.catalogues import read_catalogue
from bayeszoo.evidence import log_evidence
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.adapter.large import starting_point
from bayeszoo.inference.large.scans import Scans
from bayeszoo.models.abell import Grid, Shapes, free_form
from bayeszoo.models.abell_simulator import REDSHIFT, SimulatedCluster
from bayeszoo.models.lensing import Lens


def test_the_peak_may_lie_in_a_hole_and_wide_fields_get_more_pixels():
    x, y = np.random.default_rng(0).uniform(-270, 270, (2, 4000))
    x, y = x[np.hypot(x, y) > 70], y[np.hypot(x, y) > 70]
    shapes = Shapes(x, y, 0j * x, np.ones(x.size))
    grid = Grid.over(shapes, 64)
    kappa = np.exp(-np.hypot(grid.axis, grid.axis[:, None]) / 50)
    found = MassMap(None, None, shapes, grid, Lens.at(REDSHIFT), {"kappa": kappa[None]})
    assert np.hypot(*found.peak) < grid.pixel and found.unobserved_share(*found.peak) > 0.5
    assert shear_tools.pixels_for(shapes, 50) == 64
    assert Grid.over(shapes, shear_tools.pixels_for(shapes, 15)).pixel < 15 / 2


@pytest.mark.parametrize("name", ["cat_A520_c12.fits", "cat_A520_j14.fits"])
def test_each_wrong_sign_is_stopped_and_the_right_one_named(data_file, name, tmp_path):
    for wrong in ("e1", "e2", "both"):
        with pytest.raises(InputError, match="--negate none"):
            run_study("abell", data=data_file(name), redshift=0.2, negate=wrong, out=tmp_path / "x")
    found = read_catalogue(data_file(name))
    shapes = Shapes(found.x, found.y, found.e, found.errors())
    scores = shear_tools.sign_scores(shear_tools.in_cells(shapes, shear_tools.cells_of(shapes)))
    assert max(scores, key=scores.get) == "none"


@pytest.mark.slow
def test_the_simulated_cluster(tmp_path):
    answer = run_study("abell", out=tmp_path / "run", max_haloes=1).results["answer"]
    assert answer["rmse"] < 0.7 * answer["rmse_kaiser_squires"]
    assert (
        abs(answer["mass"] - answer["true_mass"])
        < 3 * answer["mass_sd"]
        < 0.2 * answer["true_mass"]
    )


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
    assert (
        abs(mass.mean() - found[1].score(cluster)["true_mass"]) < 3 * mass.std() < 0.2 * mass.mean()
    )


@pytest.mark.slowest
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
        assert masses[peak]["sd"] < 1.3e13
