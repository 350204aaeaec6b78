import itertools

import numpy as np
import pytensor.tensor as pt
import pytest
from bayeszoo.evidence import EvidenceError, log_evidence
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.adapter.uncompiled import NUMPY_MODE
from bayeszoo.inference.richardson_lucy import richardson_lucy
from bayeszoo.models import lensing
from bayeszoo.models.abell_simulator import SimulatedCluster
from bayeszoo.models.saturn import Detector, blurred_image, with_margin
from bayeszoo.models.saturn_simulator import simulate
from scipy import integrate

LENS = lensing.Lens.at(0.199)


def values(tensors):
    return [pt.as_tensor(x).eval(mode=NUMPY_MODE) for x in tensors]


def test_richardson_lucy_climbs_the_flat_models_own_density():
    made = simulate(32, np.random.default_rng(0))
    counts = np.round(np.maximum(made.data, 0))
    counts[5, 7] = np.nan
    model = blurred_image(counts, made.psf, Detector(1, 0), "flat", "poisson")
    compiled, psf = compile_graph(read_model(model)), with_margin(made.psf, counts.shape)
    final = {}
    for accelerate in (False, True):
        steps = richardson_lucy(counts, psf, 1.0, mode="valid", accelerate=accelerate, double=True)
        steps = list(itertools.islice(steps, 30))
        named = {"image": np.array([x.image for x in steps]), "corners": np.ones((30, 2, 2))}
        density = compiled.terms(compiled.points_of(named, np.random.default_rng(0))).likelihood
        assert (np.diff(density) > 0).all()
        np.testing.assert_allclose(
            np.diff(density), np.diff([x.log_likelihood for x in steps]), atol=1e-5
        )
        final[accelerate] = density
    assert final[True][15] > final[False][-1]
    with pytest.raises(EvidenceError, match="improper"):
        log_evidence(model, progressbar=False)


def test_distances_match_those_published_for_abell_520():
    assert LENS.kpc_per_arcsec == pytest.approx(3.287, abs=0.001)
    assert LENS.critical_density / (1000 * LENS.kpc_per_arcsec) ** 2 == pytest.approx(3253, abs=1)


def test_shear_of_a_point_mass_does_not_wrap_round():
    kappa = np.zeros((40, 40))
    kappa[3, 5] = np.pi  # an Einstein radius of one pixel
    first, second = values(lensing.shear_of(pt.as_tensor(kappa)))
    z = np.arange(40) - 5 + 1j * (np.arange(40)[:, None] - 3)
    far = np.abs(z) > 4
    np.testing.assert_allclose((first + 1j * second)[far], -1 / z[far].conj() ** 2, rtol=2e-3)


@pytest.mark.parametrize(
    "profile",
    [lambda r: lensing.isothermal(r, 1000.0, LENS), lambda r: lensing.nfw(r, 8e14, 4.0, LENS)],
    ids=["isothermal", "nfw"],
)
def test_shear_of_a_map_matches_the_closed_form(profile):
    axis = (np.arange(600) - 299.5) * 2.0
    kappa, *exact = values(lensing.round_halo(axis, axis[:, None], profile))
    radius = np.hypot(axis, axis[:, None])
    # Round mass outside a circle makes no shear within it.
    found = values(lensing.shear_of(pt.as_tensor(kappa * (radius < 598))))
    ring = (radius > 60) & (radius < 300)
    error = np.hypot(*np.subtract(found, exact)) / np.hypot(*exact)
    assert error[ring].max() < 0.02


@pytest.mark.parametrize("radius", [10.0, 136.0, 400.0])
def test_nfw_convergence_is_the_projected_density(radius):
    r200 = (8e14 / (800 * np.pi / 3 * LENS.cosmic_density)) ** (1 / 3)

    def density(r):
        return 1 / (4 * r / r200 * (1 + 4 * r / r200) ** 2)

    mass = integrate.quad(lambda r: 4 * np.pi * r**2 * density(r), 0, r200)[0]
    column = 2 * integrate.quad(lambda z: density(np.hypot(radius, z)), 0, np.inf)[0]
    found = values(lensing.nfw(np.array(radius), np.float64(8e14), np.float64(4), LENS))[0]
    assert found == pytest.approx(8e14 / mass * column / LENS.critical_density, rel=1e-5)


def test_isothermal_mass_is_pi_sigma_squared_r_over_g():
    radius = 150 / LENS.kpc_per_arcsec
    mass = 2 * lensing.isothermal(radius, 1000.0, LENS)[0] * np.pi * radius**2
    assert mass * LENS.critical_density == pytest.approx(np.pi * 1e6 * 150 / 4.3009e-6, rel=1e-4)


def test_mean_ellipticity_flips_inside_a_critical_curve():
    kappa, gamma = np.array([0.3, 0.8, 1.4]), np.array([0.1 + 0.2j, 0.3 - 0.4j, 0.1j])
    first, second = values(lensing.mean_ellipticity(kappa, gamma.real, gamma.imag))
    g = gamma / (1 - kappa)
    np.testing.assert_allclose(first + 1j * second, [g[0], 1 / g[1].conj(), g[2]])


def test_rounding_off_leaves_weak_lensing_alone_and_removes_the_pole():
    def rounded(kappa, gamma):
        return values(lensing.mean_ellipticity(kappa, gamma, 0.0, 0.2 * kappa**2))[0]

    weak = np.linspace(0.01, 0.3, 20)
    np.testing.assert_allclose(rounded(weak, weak), weak / (1 - weak), rtol=2e-3)
    core = np.linspace(0.9, 1.1, 201)
    assert np.abs(np.diff(rounded(core, 0.01))).max() < 1e-3


def test_the_simulated_shear_belongs_to_its_convergence():
    cluster = SimulatedCluster.like("a2218", np.random.default_rng(0))

    def slopes(which, h=1e-3):
        at = [cluster.fields(40 + x, 7 + y)[which] for x, y in ((h, 0), (-h, 0), (0, h), (0, -h))]
        return at[0] - at[1], at[2] - at[3]

    (kappa_x, kappa_y), (gamma_x, gamma_y) = slopes(0), slopes(1)
    assert kappa_x + 1j * kappa_y == pytest.approx(gamma_x - 1j * gamma_y, rel=1e-5)


def test_a_mass_sheet_changes_the_magnification_and_not_the_shapes():
    fields = np.array([0.2, 0.1, -0.15])
    with_sheet = 0.8 * fields + [0.2, 0, 0]
    shapes, sheeted = (values(lensing.mean_ellipticity(*x)) for x in (fields, with_sheet))
    np.testing.assert_allclose(shapes, sheeted)
    mu = values(lensing.magnification(*x) for x in (fields, with_sheet))
    np.testing.assert_allclose(mu, np.array([1, 1 / 0.64]) / (0.64 - 0.0325), rtol=1e-3)
