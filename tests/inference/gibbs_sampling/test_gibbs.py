import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from bayeszoo.declare import observed_between, prior_constraint
from bayeszoo.inference import ConvergenceWarning, EvidenceError, Gibbs, gibbs
from bayeszoo.models.beta_binomial import beta_binomial, random_trials
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats


def assert_mean(draws, expected):
    draws = np.asarray(draws, float)
    assert abs(draws.mean() - expected) < 4.5 * az.mcse(draws)


def run(model, **options):
    options = {"draws": 150, "tune": 40, "chains": 32, "random_seed": 1} | options
    return gibbs(model, quiet=True, **options).posterior


def test_it_prints_what_it_derived_and_finds_the_marginal(capsys):
    model = beta_binomial()
    trace = gibbs(model, draws=500, chains=8, random_seed=1)
    assert capsys.readouterr().out == "x | y ~ Binomial(16, y)\ny | x ~ Beta(x + 2, 20 - x)\n"
    assert_mean(trace.posterior["x"], 16 / 3)
    assert trace.posterior["x"].equals(gibbs(model, 500, chains=8, random_seed=1).posterior["x"])
    y = trace.posterior["y"].to_numpy().ravel()
    by_hand = stats.binom.pmf(np.arange(17)[:, None], 16, y).mean(axis=1)
    np.testing.assert_allclose(Gibbs(model).marginal("x", range(17), trace), by_hand)


@settings(max_examples=10)
@given(
    st.floats(0.05, 50), st.floats(0.05, 50), st.lists(st.integers(0, 99), min_size=6, max_size=6)
)
def test_gamma_poisson_is_the_closed_form(shape, rate, counts):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("mean", shape, rate), observed=counts)
    exact = stats.gamma(shape + sum(counts), scale=1 / (rate + 6))
    sampler, points = Gibbs(model), exact.ppf([0.2, 0.5, 0.9])
    assert "Gamma(" in repr(sampler)
    found = sampler.conditional("mean", points, {"mean": np.ones(1)})[:, 0]
    np.testing.assert_allclose(found, exact.pdf(points), rtol=1e-8)


@pytest.mark.parametrize("unit", [1e-8, 1.0, 1e9])
def test_normal_with_unknown_mean_and_deviation_in_any_unit(unit):
    y = unit * np.random.default_rng(0).normal(1000, 1, 12)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), pm.HalfFlat("sd"), observed=y)
    draws = run(model)
    assert "sd² | mean ~ InverseGamma" in draws.attrs["conditionals"]
    assert "mean | sd ~ Normal" in draws.attrs["conditionals"]
    assert_mean(draws["mean"] / unit, y.mean() / unit)
    assert_mean((draws["sd"] / unit) ** 2, np.var(y / unit) * 12 / (12 - 4))


@pytest.mark.parametrize(
    "link",
    [lambda x: x + 0.01 * x**2, lambda x: abs(x + 3), lambda x: (x + 1) * (x > -1) - 1],
    ids=["nearly linear", "folded", "cut off"],
)
def test_a_near_miss_is_not_taken_as_conjugate(link):
    with pm.Model() as model:
        pm.Normal("y", link(pm.Normal("x", 0, 1)), 1.5, observed=0.5)
    grid = np.linspace(-9, 9, 20_001)
    weights = stats.norm.pdf(grid) * stats.norm.pdf(0.5, link(grid), 1.5)
    draws = run(model)
    assert "slice" in draws.attrs["conditionals"]
    assert_mean(draws["x"], np.average(grid, weights=weights))


def test_a_conditional_that_fails_only_in_the_posterior_is_replaced():
    with pm.Model() as model:
        far, x = pm.Normal("far", 0, 1), pm.Normal("x", 0, 1)
        pm.Normal("pull", far, 0.1, observed=20)
        pm.Normal("y", x + pt.maximum(far - 15, 0) / 20 * x**2, 1, observed=1.0)
    sampler = Gibbs(model)
    assert "Normal" in sampler.conditionals["x"]
    draws = sampler.sample(100, tune=60, chains=32, random_seed=1).posterior
    assert "slice" in sampler.conditionals["x"]
    grid = np.linspace(-8, 8, 4001)
    weights = stats.norm.pdf(grid) * stats.norm.pdf(1, grid + (20 / 1.01 - 15) / 20 * grid**2)
    assert_mean(draws["x"], np.average(grid, weights=weights))


def test_constraints_orderings_and_intervals_are_kept():
    with pm.Model() as model:
        bounded = pm.Normal("bounded", 0, 1, shape=3)
        prior_constraint("floor", bounded > np.array([-3, 0, 1]))
        order = pm.distributions.transforms.ordered
        pm.Normal("pair", 0, 1, shape=2, transform=order, initval=np.array([-1.0, 1.0]))
        pm.Binomial("k", 3, pm.Uniform("p", 0, 0.5), observed=3)
        observed_between(pm.Exponential("life", scale=2, shape=2), [0, 30], [1, np.inf])
    draws = run(model)
    for i, floor in enumerate([-3, 0, 1]):
        assert_mean(draws["bounded"][..., i], stats.truncnorm.mean(floor, np.inf))
    assert_mean(draws["pair"][..., 1], 1 / np.sqrt(np.pi))
    assert_mean(draws["p"], 0.4)
    assert_mean(draws["life"][..., 0], stats.truncexpon.mean(0.5, scale=2))
    assert_mean(draws["life"][..., 1], 32)


def test_a_change_point_is_enumerated():
    y, time = np.array([1, 0, 2, 1, 5, 3, 6, 4]), np.arange(8)
    with pm.Model(coords={"era": ["early", "late"]}) as model:
        change, rate = pm.DiscreteUniform("change", 1, 7), pm.Exponential("rate", 1, dims="era")
        pm.Deterministic("ratio", rate[1] / rate[0])
        pm.Poisson("y", pt.where(time < change, rate[0], rate[1]), observed=y)

    def evidence(part):
        return np.prod(np.arange(1.0, part.sum() + 1)) / (len(part) + 1.0) ** (part.sum() + 1)

    weights = [evidence(y[:k]) * evidence(y[k:]) for k in range(1, 8)]
    draws = run(model)
    assert "Gamma" in draws.attrs["conditionals"]
    assert_mean(draws["change"], np.average(range(1, 8), weights=weights))
    rates = draws["rate"]
    np.testing.assert_allclose(draws["ratio"], rates.sel(era="late") / rates.sel(era="early"))


def test_a_sliced_conditional_has_a_normalised_density():
    state = {"n": np.array([9]), "y": np.array([0.25]), "x": np.array([4])}
    found = Gibbs(random_trials()).conditional("n", range(40), state)[:, 0]
    np.testing.assert_allclose(found, stats.poisson.pmf(np.arange(40) - 4, 12), atol=1e-12)
    with pm.Model() as model:
        pm.Normal("y", pt.log(pm.LogNormal("s", 0, 1, shape=2)), 1, observed=[0, 2.0])
    found = Gibbs(model).conditional("s", [1.0, 3.0], {"s": np.array([[5.0], [0.2]])}, index=1)
    np.testing.assert_allclose(found[:, 0], stats.lognorm.pdf([1, 3], 0.5**0.5, scale=np.e))


def test_starting_values_set_the_first_draw():
    starts = np.repeat([1e-9, 1 - 1e-9], 3)
    draws = run(beta_binomial(), draws=1, tune=0, chains=6, initvals={"y": starts})
    assert draws["x"].to_numpy().ravel().tolist() == [0, 0, 0, 16, 16, 16]
    draws = run(beta_binomial(), draws=1, tune=0, chains=500, initvals={"x": 16})
    assert_mean(draws["x"].T, 16 * 18 / 22)


def test_chains_that_cannot_mix_are_reported():
    with pm.Model() as model:
        pm.Normal("b", pm.Normal("a", 0, 1), 1e-4)
    with pytest.warns(ConvergenceWarning, match="'a'"):
        run(model, chains=4)


def test_bad_input_names_its_cause():
    with pytest.raises(ValueError, match="initvals names 'z'"):
        run(beta_binomial(), initvals={"z": 1})
    with pytest.raises(EvidenceError, match="positive density"):
        run(beta_binomial(), initvals={"y": 1.5})
    with pytest.raises(ValueError, match="Ask for fewer"):
        run(beta_binomial(), draws=10**9)
    with pm.Model():
        pm.Poisson("y", pm.Multinomial("split", 9, [0.5, 0.5]) + 1, observed=[2, 3])
        with pytest.raises(EvidenceError, match="fixed total"):
            gibbs()
    with pm.Model():
        pm.Flat("lost")
        with pytest.raises(EvidenceError, match="improper"):
            gibbs()
    with pm.Model():
        pm.Normal("y", pm.Censored("clipped", pm.Normal.dist(), 0, None), observed=1)
        with pytest.raises(EvidenceError, match="point mass"):
            gibbs()


def test_the_less_common_conjugate_pairs():
    with pm.Model() as model:
        p, shares = pm.Uniform("p"), pm.Dirichlet("shares", [1.0, 2.0])
        pm.NegativeBinomial("failures", n=3, p=p, observed=5)
        pm.Geometric("tries", p, observed=4)
        pm.Multinomial("tally", 7, shares, observed=[3, 4])
        scale, rate = pm.InverseGamma("scale", 2, 1), pm.Exponential("rate", 2)
        pm.Laplace("error", 0, scale, observed=[-1.5, 2.0])
        pm.Weibull("life", 2, rate**-0.5, observed=[1.0, 3.0])
        pm.LogNormal("size", pm.Flat("log_size"), 2, observed=np.exp(1.5))
    assert set(Gibbs(model).conditionals.values()) == {
        "p ~ Beta(5, 9)",
        "shares ~ Dirichlet([4, 6])",
        "scale ~ InverseGamma(4, 4.5)",
        "rate ~ Gamma(3, 12)",
        "log_size ~ Normal(1.5, 2)",
    }
