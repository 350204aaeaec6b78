import numpy as np
import pymc as pm
import pytest
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.collapsed import CollapsedModel, collapsed, conditional_draw
from reference import kinds, suite
from scipy import stats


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
