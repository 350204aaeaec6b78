import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.evidence import log_evidence
from bayeszoo.evidence.methods.bridge import importance
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.structure.collapsed import CollapsedModel, collapsed, conditional_draw
from reference import kinds, suite
from scipy import special, stats


def compiled(model, **options):
    return compile_graph(read_model(model), **options)


def regression(x, y, width):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope", 0, width) * x, 0.7, observed=y)
    return model


def test_new_data_reuse_the_functions_and_change_the_answer():
    rng = np.random.default_rng(0)
    structures = set()
    for width in (0.3, 3.7):
        x, y = rng.normal(size=(2, 9))
        model = compiled(regression(x, y, width))
        structures.add(model.structure)
        expected = stats.norm.logpdf(y, 0.5 * width * x, 0.7).sum()
        assert model.terms(np.array([[0.5]])).likelihood == pytest.approx(expected)
    assert len(structures) == 1


def test_a_changed_closure_is_not_served_from_the_cache():
    centre = np.array(0.0)
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("x"), logp=lambda y, x: -((y - x - centre) ** 2), observed=1.0)
    first = compiled(model).terms(np.zeros((1, 1))).likelihood
    centre = np.array(4.0)
    assert (first, compiled(model).terms(np.zeros((1, 1))).likelihood) == (-1, -9)


def hierarchy():
    with pm.Model() as model:
        scale, share = pm.InverseGamma("scale", 3, 2), pm.Beta("share", 2, 3)
        mean = pm.LogNormal("mean", pm.Uniform("low", -1, share), scale)
        pair = pm.MvNormal("pair", mean * np.ones(2), scale * np.eye(2) + share)
        weights = pm.Dirichlet("weights", scale * np.ones(3))
        pm.StudentT(
            "y", 4, mu=pm.Normal("effect", pair, scale), sigma=weights[0], observed=[1, 2.0]
        )
    return model


@pytest.mark.filterwarnings("ignore:PyTensor could not link")
@pytest.mark.parametrize("centring", [0.0, 0.5, 1.0])
def test_density_gradient_and_inverse_agree_with_pymc(centring):
    source = hierarchy()
    model, rng = compiled(source).recentred(centring), np.random.default_rng(0)
    points = model.draw(4, rng)
    values = model.free_values(points)
    np.testing.assert_allclose(model.points_of(values, rng), points, atol=1e-9)
    natural = pm.model.transform.conditioning.remove_value_transforms(source)
    logp = natural.compile_logp(mode="FAST_COMPILE")
    expected = [logp({name: x[i] for name, x in values.items()}) for i in range(4)]
    ours = np.sum(model.terms(points), axis=0) - model.log_jacobian(points)
    np.testing.assert_allclose(ours, expected, atol=1e-5)
    direction = 1e-6 * rng.normal(size=points.shape)
    ahead, behind = (np.sum(model.terms(points + s * direction), axis=0) for s in (1, -1))
    slope = (model.gradient(points, (1, 1, 1))[1] * direction).sum(axis=1)
    np.testing.assert_allclose(slope, (ahead - behind) / 2, rtol=1e-5)


def test_only_independent_discrete_variables_are_summed_out():
    assert "label" not in compiled(kinds.mixture(labelled=True)[0]).blocks
    assert "included" in compiled(kinds.selection()[0]).blocks


def test_linear_coefficients_are_found_from_the_graph():
    model = collapsed(compiled(suite.bump()[0]))
    assert isinstance(model, CollapsedModel)
    assert list(model.block.shapes) == ["background", "peak"]
    assert not isinstance(collapsed(compiled(suite.log_gamma()[0])), CollapsedModel)


def test_conditional_draw_reports_its_own_jacobian():
    rng = np.random.default_rng(0)
    root, step = rng.normal(size=(3, 3)), 1e-6
    scores = rng.normal(size=(3, 1)) + step * np.c_[np.zeros(3), np.eye(3)]
    fixed = (
        root @ root.T,
        np.array([3.0, -9.0, 0.5]),
        np.array([0, 0, -np.inf]),
        np.array([2, np.inf, np.inf]),
    )
    drawn, log_density = conditional_draw(*(np.repeat(x[..., None], 4, -1) for x in fixed), scores)
    jacobian = np.linalg.slogdet((drawn[:, 1:] - drawn[:, :1]) / step)[1]
    assert log_density[0] == pytest.approx(
        stats.norm.logpdf(scores[:, 0]).sum() - jacobian, abs=1e-4
    )


PRIORS = {
    "normal": (lambda: pm.Normal("a", 0, 3, shape=2), True),
    "exponential": (lambda: pm.Exponential("a", 0.3, shape=2), True),
    "gamma": (lambda: pm.Gamma("a", 2, 1, shape=2), True),
    "laplace": (lambda: pm.Laplace("a", 0, 1, shape=2), True),
    "gamma with a pole": (lambda: pm.Gamma("a", [2, 0.8], 1, shape=2), False),
    "beta with a pole at one": (lambda: pm.Beta("a", 2, 0.6, shape=2), False),
    "vague log-normal": (lambda: pm.LogNormal("a", 0, 6, shape=2), False),
    "narrow Cauchy": (lambda: pm.Cauchy("a", 0, 1e-3, shape=2), False),
    "half-normal": (lambda: pm.HalfNormal("a", shape=2), True),
    "random scale": (lambda: pm.Laplace("a", 0, pm.HalfCauchy("s", 1e-3), shape=2), False),
    "spike and slab": (lambda: pm.NormalMixture("a", [0.05, 0.95], 0, [1e-4, 3], shape=2), False),
}


@pytest.mark.parametrize("name", PRIORS)
def test_only_coefficients_with_log_concave_priors_are_integrated_out(name):
    prior, concave = PRIORS[name]
    with pm.Model() as model:
        a, x = prior(), np.linspace(0, 3, 12)
        pm.Normal("y", a[0] + a[1] * pt.exp(-pm.HalfNormal("rate") * x), 1, observed=np.ones(12))
    assert isinstance(collapsed(compile_graph(read_model(model))), CollapsedModel) == concave


def test_a_signal_and_a_background_with_poles_in_their_priors():
    rng, x = np.random.default_rng(0), np.linspace(-3, 3, 20)
    y = rng.poisson(3 + 2 * np.exp(-(x**2)))
    with pm.Model() as model:
        a = pm.Gamma("a", 0.2, 0.1, shape=2)
        pm.Poisson("y", a[0] + a[1] * pt.exp(-((x - pm.Normal("centre")) ** 2)), observed=y)
    level, height, centre = *rng.gamma(0.2, 10, (2, 400_000, 1)), rng.normal(size=(400_000, 1))
    mean = level + height * np.exp(-((x - centre) ** 2))
    exact = importance((special.xlogy(y, mean) - mean - special.gammaln(y + 1)).sum(axis=1))
    fit = log_evidence(model, random_seed=1, progressbar=False)
    assert fit.reliable and abs(fit.log_z - exact.log_z) < 4 * np.hypot(fit.se, exact.se)
