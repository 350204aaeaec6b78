import numpy as np
import pymc as pm
import pytest
from bayeszoo.evidence import EvidenceError, log_evidence, savage_dickey
from checks import assert_right
from reference import published, suite
from scipy import stats

X = np.random.default_rng(0).normal(size=(15, 3))
Y = X @ [1.0, 0.2, 0.0] + np.random.default_rng(1).normal(size=15)
CORRELATED = 0.4 * np.eye(3) + 0.6


def log_z(prior, kept):
    design = X * kept
    return stats.multivariate_normal(cov=design @ prior @ design.T + np.eye(15)).logpdf(Y)


def regression(correlated=False):
    with pm.Model(coords={"predictor": ["dose", "age", "weight"]}) as model:
        if correlated:
            beta = pm.MvNormal("beta", np.zeros(3), CORRELATED, dims="predictor")
        else:
            beta = pm.Normal("beta", dims="predictor")
        pm.Normal("y", X @ beta, observed=Y)
    return model


@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize(
    ("null", "kept"),
    [({"beta[age]": 0.0}, [1, 0, 1]), ({"beta[1]": 0, "beta[-1]": 0}, [1, 0, 0]), ({"beta": 0}, 0)],
)
def test_elements_of_a_vector(null, kept, correlated):
    prior = CORRELATED if correlated else np.eye(3)
    result = savage_dickey(regression(correlated), null, random_seed=0)
    assert_right(result, log_z(prior, 1) - log_z(prior, kept))


def test_averaging_serves_where_the_null_is_near():
    result = savage_dickey(regression(), {"beta[weight]": 0.0}, random_seed=0)
    assert result.method == "savage-dickey, averaged"
    assert_right(result, log_z(np.eye(3), 1) - log_z(np.eye(3), [1, 1, 0]))


def test_a_null_far_from_the_posterior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x") + pm.Normal("n"), 0.1, observed=10.0)
    result = savage_dickey(model, {"x": 0.0}, random_seed=0)
    assert_right(result, 24.285, slack=5e-4)
    assert result.method == "savage-dickey, bridged"


def test_a_peak_at_the_edge_of_its_prior():
    model, truth = suite.bump()
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, 60), 3)
    y = model.rvs_to_values[model["y"]].data
    null = stats.multivariate_normal(cov=np.eye(60) + 400 * basis @ basis.T).logpdf(y)
    assert_right(savage_dickey(model, {"peak": 0.0}, random_seed=0), truth - null)


def test_a_prior_with_no_density_at_the_null():
    with pm.Model() as model:
        pm.Poisson("y", 2 + pm.Gamma("extra", 2, 1), observed=0)
    assert_right(savage_dickey(model, {"extra": 0.0}, random_seed=0), np.log(1 / 4))


def test_a_hierarchy_collapses_onto_its_mean():
    model, truth = suite.schools()
    y, sigma = model.rvs_to_values[model["y"]].data, np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
    null = stats.multivariate_normal(cov=np.diag(sigma**2) + 25).logpdf(y)
    assert_right(savage_dickey(model, {"tau": 0.0}, random_seed=0), truth - null)


def test_a_null_model_with_its_own_prior():
    models = []
    for width, effect in ((1.0, True), (3.0, False)):
        with pm.Model() as model:
            mean = pm.Normal("n", 0, width) + (pm.Normal("x") if effect else 0)
            pm.Normal("y", mean, observed=1.0)
        models.append(model)
    result = savage_dickey(models[0], {"x": 0.0}, null_model=models[1], random_seed=0)
    assert_right(result, stats.norm.logpdf(1, 0, np.sqrt(3)) - stats.norm.logpdf(1, 0, np.sqrt(10)))


def test_a_fit_made_before_the_predictors_changed_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("slope") * pm.Data("x", X[:, 0]), observed=Y)
        fit = log_evidence(random_seed=0)
        pm.set_data({"x": X[:, 2]})
    with pytest.raises(EvidenceError, match="another model"):
        savage_dickey(model, {"slope": 0.0}, fit=fit)


def test_a_discrete_null_outside_its_prior_is_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.DiscreteUniform("k", 0, 9), observed=3.0)
    with pytest.raises(EvidenceError, match="outside its prior"):
        savage_dickey(model, {"k": 20})


def test_radiata_with_its_dependent_priors(data_file):
    model = published.radiata(data_file("radiata_friel_wyse.txt"))[0]
    assert_right(savage_dickey(model, {"beta": 0.0}, random_seed=0), 43.81, slack=0.005)


def test_pima_age(data_file):
    model = published.pima([data_file(f"pima_{part}.csv") for part in ("tr", "te")], age=True)[0]
    assert_right(savage_dickey(model, {"beta[age]": 0.0}, random_seed=0), -2.625, slack=0.006)


@pytest.mark.parametrize(
    ("null", "message"),
    [({"slope": 0}, "free variables"), ({"background[7]": 0}, "0 to 3"), ({"peak": -1}, "outside")],
)
def test_a_bad_null_is_explained(null, message):
    with pytest.raises(EvidenceError, match=message):
        savage_dickey(suite.bump()[0], null)


def test_every_estimate_of_a_distant_null_owns_up_to_its_error():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean") + pm.Normal("offset", 0, 0.1), 0.03, observed=0.9)
    noise = np.hypot(0.1, 0.03)
    exact = stats.norm.logpdf(0.9, 0, np.hypot(1, noise)) - stats.norm.logpdf(0.9, 0, noise)
    found = savage_dickey(model, {"mean": 0.0}, random_seed=1, progressbar=False)
    for name in ("path", "bridged", "separate fits"):
        assert abs(found.estimates[name].log_z - exact) < 4 * found.estimates[name].se
