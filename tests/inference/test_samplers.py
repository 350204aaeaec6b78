import numpy as np
import pymc as pm
import pytest
from bayeszoo.inference import EvidenceError, optimize, sample
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.proposals.choice import best_proposal
from bayeszoo.inference.proposals.mixture import fit_mixture
from bayeszoo.inference.smc import tempering
from bayeszoo.inference.target import Meter
from reference import kinds, suite
from scipy import stats

Y = np.array([[1.0, 4.0], [2.0, 3.5], [0.0, 6.0]])


def conjugate():
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        mean = pm.Normal("mean", 0, 2, dims="site")
        pm.Deterministic("gap", mean[1] - mean[0])
        pm.Normal("y", mean, observed=Y)
    return model


@pytest.mark.parametrize("method", ["nuts", "smc"])
def test_sample_gives_the_conjugate_posterior_with_coordinates(method):
    posterior = sample(conjugate(), method, chains=2, random_seed=0, progressbar=False).posterior
    south, sd = posterior["mean"].sel(site="south").values, 3.25**-0.5
    assert south.shape == (2, 1000)
    assert abs(south.mean() - Y[:, 1].sum() / 3.25) < 4 * sd / np.sqrt(800)
    assert south.std() == pytest.approx(sd, rel=4 / np.sqrt(1600))
    np.testing.assert_allclose(posterior["gap"], posterior["mean"].diff("site").squeeze("site"))


def test_smc_weighs_a_mode_that_tempering_misses():
    x = sample(suite.spike_and_slab()[0], "smc", chains=2, random_seed=0).posterior["x"].values
    assert (np.linalg.norm(x, axis=-1) < 0.08).mean() == pytest.approx(100 / 101, abs=0.012)


def test_summed_variables_come_back_with_their_posterior():
    with pm.Model() as model:
        pm.Normal("y", 3 * pm.Bernoulli("z", 0.5) + pm.Normal("x"), observed=1.0)
    near, far = stats.norm.pdf(1, [0, 3], np.sqrt(2))
    z = sample(model, "smc", random_seed=0).posterior["z"].values
    assert z.mean() == pytest.approx(far / (near + far), abs=4 * 0.47 / np.sqrt(2000))
    with pytest.raises(EvidenceError, match="'z' is discrete"):
        sample(model)


def test_a_step_depends_on_its_state_alone():
    model = compile_graph(read_model(kinds.mixture()[0]))
    state = tempering.step(
        model, tempering.start(model, tempering.Settings.for_model(model), [1], Meter()), Meter()
    )
    first, again = (tempering.step(model, state, Meter()) for _ in range(2))
    assert state.beta < 1 and first.log_z == again.log_z
    np.testing.assert_array_equal(first.particles.points, again.particles.points)


def test_proposals_draw_from_the_density_that_they_report():
    rng = np.random.default_rng(0)
    model = compile_graph(read_model(kinds.ridges(pairs=1)[0]))
    a = rng.normal(size=4000)
    points = np.c_[a, a**2 + np.exp(a / 2) * rng.normal(0, 0.2, 4000)]
    mixture = fit_mixture(points, 4000)
    for proposal in (mixture, best_proposal(points, 4000, mixture, model.blocks)):
        x = proposal.draw(40_000, rng)
        truth = stats.norm.logpdf(x[:, 0]) + stats.norm.logpdf(
            x[:, 1], x[:, 0] ** 2, 0.2 * np.exp(x[:, 0] / 2)
        )
        weights = np.exp(truth - proposal.log_density(x))
        assert weights.std() < 2 and abs(weights.mean() - 1) < 4 * weights.std() / 200


def test_map_and_mle_have_no_jacobian():
    counts = np.array([3, 0, 4, 2])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 3, 2), observed=counts)
    assert optimize(model, "mle", random_seed=0).estimate["rate"] == pytest.approx(9 / 4, rel=1e-6)
    assert optimize(model, "map", random_seed=0).estimate["rate"] == pytest.approx(11 / 6, rel=1e-6)


def test_optimum_has_the_models_coordinates():
    found = optimize(conjugate(), "mle", random_seed=0)
    assert found.idata.posterior["mean"].sel(site="south").item() == pytest.approx(4.5, abs=1e-5)


def test_optimize_finds_the_global_maximum():
    found = optimize(suite.eggbox()[0], "mle", random_seed=0)
    assert found.log_likelihood == pytest.approx(243, abs=1e-4)
