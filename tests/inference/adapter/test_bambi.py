"""Bambi's models and traces, against linear algebra and quadrature. All data are simulated."""

import subprocess
import sys
import threading
from concurrent.futures import Executor, Future

import numpy as np
import pandas as pd
import pytest
from bayeszoo import evidence
from bayeszoo.evidence import EvidenceError, log_evidence
from bayeszoo.inference import gibbs, optimize, sample
from bayeszoo.inference.adapter import as_pymc, compile_graph, read_model
from bayeszoo.inference.draws import points_of_trace, to_datatree
from checks import assert_right
from scipy import special, stats

bmb = pytest.importorskip("bambi")
pytestmark = pytest.mark.filterwarnings("error:Bambi chose", "error:Bambi may have")

QUIET = {"random_seed": 1, "progressbar": False}
RNG, N = np.random.default_rng(5), 48
DATA = pd.DataFrame(
    {
        "x": RNG.normal(4, 1, N),  # far from zero, so that the two intercepts differ
        "k": np.tile(["a", "b", "c"], N // 3),
        "g": np.repeat([f"g{i}" for i in range(4)], N // 4),
    }
)
DATA["y"] = RNG.normal(0.4 * DATA["x"] - 0.5 + np.repeat(RNG.normal(0, 0.7, 4), N // 4))
DATA["count"] = RNG.poisson(np.exp(0.3 * DATA["x"] - 0.5))
DATA["pick"] = RNG.choice(["p", "q", "r"], N)
X, Y, ONES = DATA["x"].to_numpy(), DATA["y"].to_numpy(), np.ones(N)
LEVELS = pd.get_dummies(DATA["k"]).to_numpy(float)[:, 1:]
GROUPS = pd.get_dummies(DATA["g"]).to_numpy(float)


def normal(sigma):
    return bmb.Prior("Normal", mu=0, sigma=sigma)


def linear(formula, priors=None, **options):
    effects = normal(bmb.Prior("HalfNormal", sigma=0.5))
    own = {"Intercept": normal(2), "common": normal(1), "group_specific": effects, "sigma": 1}
    if "~ 0" in str(formula):
        del own["Intercept"]
    return bmb.Model(formula, DATA, priors=own | (priors or {}), **options)


def design(*columns, centre=True):
    """Scaled so that every coefficient has a standard normal prior."""
    slopes = np.column_stack(columns)
    return np.column_stack([2 * ONES, slopes - centre * slopes.mean(axis=0)])


def exact(columns, rows=N):
    kept = columns[:rows]
    return stats.multivariate_normal(cov=np.eye(rows) + kept @ kept.T).logpdf(Y[:rows])


def intercept_at_zero(*columns):
    """Its prior and its posterior."""
    matrix, weights = design(*columns), np.r_[2, -np.column_stack(columns).mean(axis=0)]
    covariance = np.linalg.inv(np.eye(len(weights)) + matrix.T @ matrix)
    mean, variance = weights @ covariance @ matrix.T @ Y, weights @ covariance @ weights
    return stats.norm(0, np.linalg.norm(weights)), stats.norm(mean, np.sqrt(variance))


def on_grid(log_density, *axes):
    cell = np.prod([axis[1] - axis[0] for axis in axes])
    values = log_density(*(x[..., None] for x in np.meshgrid(*axes, indexing="ij")))
    return special.logsumexp(values) + np.log(cell)


def assert_mean(draws, truth):
    """The draws are taken to be worth 400 independent ones."""
    assert abs(float(draws.mean()) - truth.mean()) < 4 * truth.std() / 20


@pytest.fixture(scope="module")
def slopes_log_z():
    def log_density(a, b):
        extra = (GROUPS * X[:, None]) @ (GROUPS * X[:, None]).T
        fixed = np.eye(N) + design(X) @ design(X).T
        covariance = fixed + a[..., None] ** 2 * GROUPS @ GROUPS.T + b[..., None] ** 2 * extra
        misfit = np.linalg.solve(covariance, Y) @ Y + np.linalg.slogdet(2 * np.pi * covariance)[1]
        return stats.halfnorm(0, 0.5).logpdf([a, b]).sum(axis=0)[..., 0] - misfit / 2

    return on_grid(log_density, np.arange(0.04, 2.6, 0.08), np.arange(0.0125, 2, 0.025))


@pytest.mark.parametrize("centre", [True, False])
def test_a_categorical_predictor_and_an_interaction(centre):
    model, columns = linear("y ~ x * k", center_predictors=centre), (X, LEVELS, LEVELS * X[:, None])
    fit = log_evidence(model, **QUIET)
    assert_right(fit, exact(design(*columns, centre=centre)))
    assert set(fit.idata["posterior"].data_vars) == {"Intercept", "x", "k", "x:k"}
    if centre:
        assert_mean(fit.idata["posterior"]["Intercept"], intercept_at_zero(*columns)[1])


def test_a_count_model():
    def log_density(a, b):
        rows = stats.poisson.logpmf(DATA["count"], np.exp(a + b * (X - X.mean())))
        return rows.sum(axis=-1) + (stats.norm.logpdf(a, 0, 2) + stats.norm.logpdf(b))[..., 0]

    priors = {"Intercept": normal(2), "x": normal(1)}
    model = bmb.Model("count ~ x", DATA, family="poisson", priors=priors)
    assert_right(log_evidence(model, **QUIET), on_grid(log_density, *[np.arange(-1, 2, 0.04)] * 2))


def test_a_distributional_model():
    def log_density(mean, a, b):
        rows = stats.norm.logpdf(Y, mean, np.exp(a + b * (X - X.mean()))).sum(axis=-1)
        return rows + (stats.norm.logpdf(mean, 0, 2) + stats.norm.logpdf([a, b]).sum(0))[..., 0]

    priors = {"Intercept": normal(2), "sigma": {"Intercept": normal(1), "x": normal(1)}}
    model = bmb.Model(bmb.Formula("y ~ 1", "sigma ~ x"), DATA, priors=priors)
    axis = np.arange(-1, 1.2, 0.07)
    assert_right(log_evidence(model, **QUIET), on_grid(log_density, axis + Y.mean(), axis, axis))


@pytest.mark.parametrize("noncentered", [True, False])
def test_random_slopes(noncentered, slopes_log_z):
    model = linear("y ~ x + (x | g)", noncentered=noncentered)
    assert_right(log_evidence(model, **QUIET), slopes_log_z)


def test_the_trace_of_its_own_fit(slopes_log_z):
    model = linear("y ~ x + (x | g)")
    trace = model.fit(chains=2, cores=1, inference_method="nutpie", target_accept=0.95, **QUIET)
    fit = log_evidence(model, idata=trace, **QUIET)
    assert fit.method == "bridge" and fit.idata is trace
    assert_right(fit, slopes_log_z)
    with pytest.raises(EvidenceError, match="another model"):
        log_evidence(linear("y ~ x + (x | g)", center_predictors=False), idata=trace, **QUIET)


def aliased():
    model = linear("y ~ x + (1 | g)")
    model.set_alias({"Intercept": "a", "x": "b", "1|g": "u", "sigma": "tau", "mu": "m"})
    return model


def categorical(formula, **options):
    priors = {"common": normal(1), "group_specific": normal(bmb.Prior("HalfNormal", sigma=1))}
    return bmb.Model(formula, DATA, "categorical", priors, **options)


AWKWARD = {
    "levels within groups": lambda: linear("y ~ k + (k | g)"),
    "centred levels": lambda: linear("y ~ k + (k | g)", noncentered=False),
    "aliases": aliased,
    "t intercept": lambda: linear("y ~ x", {"Intercept": bmb.Prior("StudentT", nu=3, sigma=2)}),
    "bounded intercept": lambda: linear("y ~ x + k", {"Intercept": bmb.Prior("HalfNormal")}),
    "horseshoe": lambda: linear("y ~ x + k", {"k": bmb.Prior("Horseshoe")}),
    "two formulae": lambda: linear(
        bmb.Formula("y ~ x", "sigma ~ k + (1 | g)"), {"sigma": {"common": normal(0.1)}}
    ),
    "categorical response": lambda: categorical("pick ~ x + k + (1 | g)"),
    "centred categorical": lambda: categorical("pick ~ x + (1 | g)", noncentered=False),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_draws_mean_what_bambi_takes_them_to(name):
    """At points from the prior, Bambi's own reporting and predictions are the reference."""
    model, rng = AWKWARD[name](), np.random.default_rng(0)
    ours = compile_graph(read_model(as_pymc(model)))
    own = compile_graph(read_model(model.backend.model))
    points = own.draw(6, rng)
    values = own.values(points, rng)
    sampled = {
        x: draws for x, draws in values.items() if "__obs__" not in own.graph.dims.get(x, ())
    }
    reported = model.backend._clean_results(to_datatree(own, [sampled]), True, False)

    same = points_of_trace(ours, reported, rng)[0]
    np.testing.assert_allclose(np.sum(ours.terms(same), 0), np.sum(own.terms(points), 0), 1e-9)
    returned = to_datatree(ours, [ours.values(same, rng)])
    for variable, theirs in reported["posterior"].data_vars.items():
        assert returned["posterior"][variable].dims == theirs.dims
        np.testing.assert_allclose(returned["posterior"][variable], theirs, 1e-9)
    model.predict(returned)
    for variable in values.keys() - sampled.keys():
        np.testing.assert_allclose(returned["posterior"][variable], [values[variable]], 1e-7)


def test_nulls_and_hypotheses_are_about_the_reported_intercept():
    model, whole = linear("y ~ x"), exact(design(X))
    assert_right(evidence.savage_dickey(model, {"x": 0}, **QUIET), whole - exact(2 * ONES[:, None]))
    through_zero = evidence.savage_dickey(model, {"Intercept": 0}, **QUIET)
    assert_right(through_zero, whole - exact(X[:, None]))
    before, after = (x.logsf(0) - x.logcdf(0) for x in intercept_at_zero(X))
    assert_right(evidence.hypothesis(model, "Intercept > 0", random_seed=1), after - before)


def test_a_null_on_an_intercept_whose_prior_is_bounded_is_refused():
    with pytest.raises(EvidenceError, match="Intercept_centered"):
        evidence.savage_dickey(AWKWARD["bounded intercept"](), {"Intercept": 0}, **QUIET)


class Worker(Executor):
    """Unlike a thread, it must be sent each job as bytes."""

    def submit(self, function, /, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def test_every_comparison_takes_them(tmp_path):
    # A Bambi model keeps its author's namespace, which may hold what cannot be sent to a worker.
    line, flat = linear("y ~ x"), linear("y ~ 1", extra_namespace={"lock": threading.Lock()})

    def truth(rows=N, width=1):
        return exact(design(X) * [1, width], rows) - exact(2 * ONES[:, None], rows)

    assert_right(evidence.bayes_factor(line, flat, **QUIET), truth())
    comparison = evidence.compare({"line": line, "flat": flat}, executor=Worker(), **QUIET)
    assert_right(comparison.bayes_factor("line", "flat"), truth())
    curve = evidence.prior_sensitivity(line, flat, "x", [3], **QUIET).table.loc[3]
    growth = evidence.accumulate(line, flat, [20], **QUIET).table.loc[20]
    for row, expected in ((curve, truth(width=3)), (growth, truth(rows=20))):
        assert abs(row["log_bf"] - expected) < 4 * row["se"] + 1e-6 < 0.3
    assert evidence.calibrate({"line": line, "flat": flat}, 10, **QUIET).calibrated
    comparison.fits["line"].save(tmp_path / "line.nc")
    assert evidence.load(tmp_path / "line.nc", linear("y ~ x")).model is not None
    with pytest.raises(ValueError, match="another model"):
        evidence.load(tmp_path / "line.nc", flat)


def test_every_sampler_reports_the_same_intercept():
    model, truth = linear("y ~ x"), intercept_at_zero(X)[1]
    for trace in (
        sample(model, chains=2, cores=1, **QUIET),
        sample(model, "smc", **QUIET),
        gibbs(model, 4000, tune=100, chains=16, **QUIET),
    ):
        assert_mean(trace["posterior"]["Intercept"], truth)
    assert optimize(model, **QUIET).estimate["Intercept"] == pytest.approx(truth.mean(), abs=1e-4)


def test_default_priors_are_warned_of_where_they_matter():
    model = bmb.Model("y ~ x", DATA)
    with pytest.warns(UserWarning, match="Bambi chose some priors of 'y ~ x'") as caught:
        fit = log_evidence(model, target_se=0.2, **QUIET)
    assert "Bambi chose" in repr(fit) and len(caught) == 1
    assert optimize(model, "mle", **QUIET).converged
    model.set_priors({"x": normal(1)})
    with pytest.warns(UserWarning, match="Bambi may have chosen"):
        read_model(model)
    model.set_priors({"Intercept": normal(2), "sigma": 1}, common=normal(1))
    assert not read_model(model).notes


def test_bambi_is_not_imported_unasked():
    code = "import sys, bayeszoo.evidence, bayeszoo.case_studies.own_models; print(*sys.modules)"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "pymc" in found.stdout.split() and "bambi" not in found.stdout.split()
