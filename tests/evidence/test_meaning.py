"""The number is the probability of the data under the prior that the author meant."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from bayeszoo.declare import likelihood_term, prior_constraint, prior_term, shared_improper
from bayeszoo.evidence import EvidenceError, bayes_factor, log_evidence
from bayeszoo.inference import gibbs, optimize
from checks import assert_right
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.distributions import transforms
from pytensor.compile.ops import wrap_py
from reference import traps
from scipy import integrate, special, stats


@pytest.mark.parametrize(("role", "truth"), [("prior", -1.09647), ("likelihood", -1.78962)])
def test_a_potential_means_what_it_is_declared_to(role, truth):
    fit = log_evidence(traps.undeclared_potential(), potentials={"positive": role}, random_seed=0)
    assert_right(fit, truth)


def test_marks_and_the_model_context():
    with pm.Model():
        x = pm.Normal("x")
        prior_constraint("positive", x > 0)
        likelihood_term("y", pm.logp(pm.Normal.dist(x), 1.0))
        assert_right(log_evidence(random_seed=0), -1.09647)


def test_ordering_unlike_priors_is_renormalised_by_simulation():
    with pm.Model() as model:
        x = pm.Normal("x", [1.0, -2.0], transform=transforms.ordered, initval=[0.0, 1.0])
        pm.Normal("y", x, observed=[0.0, 0.0])
    kept = stats.norm.logcdf(-1.5) - stats.norm.logcdf(-3 / np.sqrt(2))
    fit = log_evidence(model, random_seed=0)
    assert_right(fit, stats.norm.logpdf([1, -2], 0, np.sqrt(2)).sum() + kept)


def test_one_constant_renormalises_a_hierarchy():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("mean", -1), default_transform=transforms.log)
        pm.Normal("y", x, observed=1.0)
    kept = integrate.quad(lambda x: stats.norm.pdf(x, -1, np.sqrt(2)) * stats.norm.pdf(x, 1), 0, 20)
    assert_right(
        log_evidence(model, random_seed=0), np.log(kept[0] / stats.norm.cdf(-np.sqrt(0.5)))
    )


def test_flat_prior_made_proper_by_a_term():
    with pm.Model() as model:
        x = pm.Flat("x")
        prior_term("shape", -0.5 * x**2)
        pm.Normal("y", x, observed=1.0)
    assert_right(log_evidence(model, random_seed=0), stats.norm.logpdf(1, 0, np.sqrt(2)))


@pytest.mark.parametrize(
    "term", [lambda x: -pt.log(x), lambda x: pt.switch(x > 1, 0.0, -np.inf), lambda x: -pt.log1p(x)]
)
def test_flat_prior_left_improper_by_a_term(term):
    with pm.Model() as model:
        x = pm.HalfFlat("x")
        prior_term("shape", term(x))
        pm.Normal("y", 0, x, observed=[1.0, 2.0, 3.0])
    with pytest.raises(EvidenceError, match="'x' has an improper prior"):
        log_evidence(model)


def test_an_improper_prior_must_be_shared_by_both():
    models = []
    for prior in (lambda: shared_improper(pm.Flat("x")), lambda: pm.Normal("x")):
        with pm.Model() as model:
            pm.Normal("y", prior(), observed=1.0)
        models.append(model)
    with pytest.raises(EvidenceError, match="does not cancel"):
        bayes_factor(*models)


@pytest.mark.parametrize("child", ["observed", "Normal", "Gamma", "Weibull"])
def test_an_invalid_parameter_over_real_mass_is_refused(child):
    with pm.Model() as model:
        rate = pm.Normal("rate", 1.5)
        if child == "observed":
            pm.Poisson("child", rate, observed=2)
        else:
            pm.Normal("y", getattr(pm, child)("child", 1.0, rate), observed=1.0)
    with pytest.raises(EvidenceError, match="'child'"):
        log_evidence(model)


def test_overflow_in_a_vague_prior_is_no_fault():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("log_rate", 0, 1000)), observed=7)
    assert_right(log_evidence(model, random_seed=0), stats.norm.logpdf(2, 0, 1000) - np.log(7))


def test_impossible_data_have_zero_evidence():
    with pm.Model() as model:
        pm.Exponential("y", pm.HalfNormal("rate"), observed=-1.0)
    fit = log_evidence(model)
    assert fit.log_z == -np.inf and "impossible" in fit.problems[0]


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_partly_observed_vector_integrates_out():
    cov = np.array([[1.0, 0.6], [0.6, 2.0]])
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("x", shape=2), cov, observed=np.array([np.nan, 1.5]))
    assert_right(log_evidence(model, random_seed=0), stats.norm.logpdf(1.5, 0, np.sqrt(3)))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_missing_count_is_drawn_afterwards():
    with pm.Model() as model:
        counts = np.ma.masked_invalid([3, np.nan])
        pm.NegativeBinomial("y", 4.0, pm.LogNormal("shape", 1, 1e-6), observed=counts)
    fit = log_evidence(model, random_seed=0)
    assert_right(fit, stats.nbinom.logpmf(3, np.e, np.e / (np.e + 4)))
    assert fit.idata.posterior["y_unobserved"].mean() == pytest.approx(
        4, abs=4 * np.sqrt(10 / 2000)
    )


def test_an_unbounded_discrete_variable():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 30), 0.2, observed=9)
    assert_right(log_evidence(model, random_seed=0), stats.poisson.logpmf(9, 6))


@pytest.mark.parametrize("any_of", [lambda z: z.sum() > 0, pt.any, lambda z: 1 - (1 - z).prod()])
def test_discrete_elements_that_interact_only_in_a_corner(any_of):
    with pm.Model() as model:
        infected = pm.Bernoulli("infected", 0.05, shape=12)
        pm.Bernoulli("pool", pt.switch(any_of(infected), 0.95, 0.02), observed=1)
    truth = np.log(0.95 - 0.93 * 0.95**12)
    assert_right(log_evidence(model, random_seed=0), truth)
    drawn = gibbs(model, draws=400, chains=8, random_seed=0, progressbar=False).posterior[
        "infected"
    ]
    assert np.abs(drawn.mean(["chain", "draw"]) - 0.05 * 0.95 / np.exp(truth)).max() < 0.05


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_the_main_mode_may_lie_beyond_every_prior_draw(method):
    y, grid = np.linspace(19.9, 20.1, 10), np.linspace(-5, 25, 30_001)
    with pm.Model() as model:
        pm.StudentT("y", 4, mu=pm.Normal("mean"), sigma=0.1, observed=y)
    log_f = stats.norm.logpdf(grid) + stats.t.logpdf(y[:, None], 4, grid, 0.1).sum(axis=0)
    fit = log_evidence(model, method, random_seed=0)
    assert_right(fit, special.logsumexp(log_f) + np.log(1e-3), largest_se=0.2)
    assert optimize(model, random_seed=0).estimate["mean"] == pytest.approx(
        grid[log_f.argmax()], abs=1e-3
    )


def test_a_model_written_with_named_dimensions():
    import pymc.dims as pmd

    y = np.array([[0.3, 1.2, -0.4], [2.0, 1.1, 2.6]])
    with pm.Model(coords={"group": ["a", "b"], "row": range(3)}) as model:
        mean = pmd.Normal("mean", dims="group") * pmd.LogNormal("scale", 0, 1e-6)
        pmd.Normal(
            "y", mean, observed=pmd.as_xtensor(y, dims=("group", "row")), dims=("group", "row")
        )
    truth = stats.multivariate_normal(cov=np.eye(3) + 1).logpdf(y).sum()
    assert_right(log_evidence(model, random_seed=0), truth)


def test_rounding_error_far_outside_the_prior_is_not_a_mode():
    events, trials = np.array([132, 144, 129, 41, 202, 151, 74, 166]), 10**6
    with pm.Model() as model:
        mean, size = pm.Beta("mean", 1, 1), pm.LogNormal("size", 3, 1.5)
        pm.BetaBinomial("y", n=trials, alpha=mean * size, beta=(1 - mean) * size, observed=events)
    a, b = np.meshgrid(np.exp(np.arange(-11, -0.1, 0.02)), np.exp(np.arange(-2, 14, 0.05)))
    log_f = stats.betabinom.logpmf(events[:, None, None], trials, a * b, (1 - a) * b).sum(axis=0)
    log_f += np.log(a * 0.02 * 0.05) + stats.norm.logpdf(np.log(b), 3, 1.5)
    fit = log_evidence(model, random_seed=1)
    assert_right(fit, special.logsumexp(log_f))
    assert -60 < fit.maximum.log_likelihood < -30


def test_single_precision_models():
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=1.0)
    assert_right(log_evidence(model, random_seed=0), stats.norm.logpdf(1, 0, np.sqrt(2)))


def test_labels_with_numbered_names_count_their_orders():
    x, centres = np.linspace(0, 10, 80), np.array([1.5, 4.0, 6.0, 8.5])
    y = 9 * np.exp(-((x - centres[:, None]) ** 2) / 0.08).sum(axis=0)
    with pm.Model() as model:
        lines = [pt.exp(-((x - pm.Uniform(f"centre_{i}", 0, 10)) ** 2) / 0.08) for i in range(4)]
        pm.Normal("y", 9 * sum(lines), observed=y)
    grid, truth = np.linspace(-0.3, 0.3, 601), stats.norm.logpdf(0) * 80 + special.gammaln(5)
    for centre in centres:
        shapes = 9 * np.exp(-((x - centre - grid[:, None]) ** 2) / 0.08)
        truth += np.log(np.exp(-0.5 * ((shapes - shapes[300]) ** 2).sum(axis=1)).sum() * 1e-3 / 10)
    fit = log_evidence(model, random_seed=0)
    assert_right(fit, truth)
    assert fit.diagnostics["label_orders"] == 24


def test_python_likelihood_without_a_gradient_is_counted():
    calls = []

    @wrap_py(itypes=[pt.dvector], otypes=[pt.dscalar])
    def black_box(x):
        calls.append(1)
        return np.array(-0.5 * np.sum((x - 1) ** 2) - np.log(2 * np.pi))

    with pm.Model() as model:
        pm.Potential("likelihood", black_box(pm.Normal("x", shape=2)))
    fit = log_evidence(model, random_seed=0)
    assert_right(fit, 2 * stats.norm.logpdf(1, 0, np.sqrt(2)))
    assert abs(len(calls) - fit.n_evaluations) <= 4  # planning and the signature call it too


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(-15, 15), st.floats(-4, 2), st.floats(-6, 6))
def test_normal_mean_in_any_units(log_unit, log_noise, score):
    unit, noise = 10.0**log_unit, 10.0 ** (log_unit + log_noise)
    spread = np.hypot(unit, noise)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, unit), noise, observed=score * spread)
    assert_right(log_evidence(model, random_seed=0), stats.norm.logpdf(score * spread, 0, spread))
