"""Models and traces that are right, though oddly made; and mistakes that get a plain message."""

import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr
from bayeszoo.declare import likelihood_term, observed_between, prior_constraint, shared_improper
from bayeszoo.evidence import EvidenceError, compare, log_evidence, savage_dickey
from bayeszoo.inference import gibbs, optimize, sample
from bayeszoo.inference.adapter import read_model
from bayeszoo.inference.adapter.pickling import pickled
from checks import assert_right
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.model.transform.optimization import freeze_dims_and_data
from scipy import special, stats

X = np.linspace(0, 1, 6)
Y = np.array([0.3, 1.9, 1.1, 0.6, 1.4, 0.9])
SEED = {"random_seed": 0}


def through_python(function):
    op = pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])(function)
    with pm.Model() as model:
        pm.Normal("y", op(pm.Normal("b")), observed=Y)
    return model, stats.multivariate_normal(cov=np.eye(6) + np.outer(X, X)).logpdf(Y)


def test_a_local_python_op_runs_on_an_executor():
    model, truth = through_python(lambda b: b * X)
    with ThreadPoolExecutor(1) as pool:
        assert_right(compare({"m": model}, executor=pool, **SEED).fits["m"], truth)


def test_an_op_that_cannot_be_pickled_runs_in_threads_and_is_explained_elsewhere():
    lock = threading.Lock()

    def guarded(b):
        with lock:
            return b * X

    model, truth = through_python(guarded)
    with ThreadPoolExecutor(1) as pool:
        assert_right(compare({"m": model}, executor=pool, **SEED).fits["m"], truth)
    with ProcessPoolExecutor(1) as pool, pytest.raises(TypeError, match="another process"):
        compare({"m": model}, executor=pool)


def test_an_op_of_a_notebook_reaches_a_process_that_cannot_import_it(monkeypatch):
    notebook = {"__name__": "__main__", "X": X}
    exec("def line(b): return b * X", notebook)
    op = pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dvector])(notebook["line"])
    monkeypatch.setattr(sys.modules["__main__"], "line", op, raising=False)
    code = (
        "import pickle, sys; op, out = pickle.load(sys.stdin.buffer), [[None]];"
        "op.perform(None, [2.0], out); print(out[0][0].sum())"
    )
    assert float(subprocess.check_output([sys.executable, "-c", code], input=pickled(op))) == 6


def trace_of(stats=None, **arrays):
    groups = {"posterior": arrays} | ({"sample_stats": stats} if stats else {})
    return xr.DataTree.from_dict(
        {
            group: xr.Dataset(
                {k: (["chain", "draw", *["side"] * (x.ndim - 2)], x) for k, x in own.items()}
            )
            for group, own in groups.items()
        }
    )


def coin(a=1.0, heads=9):
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", a, a), observed=heads)
    draws = np.random.default_rng(0).beta(a + heads, a + 10 - heads, (2, 1000))
    return model, draws, stats.betabinom.logpmf(heads, 10, a, a)


@pytest.mark.parametrize("bound", [0.0, 1.0])
def test_one_draw_on_a_bound(bound):
    model, p, truth = coin()
    lp = stats.beta.logpdf(p, 11, 3)
    p[0, 0] = bound
    fit = log_evidence(model, idata=trace_of({"lp": lp}, p=p), **SEED)
    assert fit.method == "bridge"
    assert_right(fit, truth)
    ratio = savage_dickey(model, {"p": 0.7}, fit=fit, **SEED)
    assert_right(ratio, truth - stats.binom.logpmf(9, 10, 0.7))


def test_a_draw_on_the_edge_of_a_simplex():
    with pm.Model() as model:
        pm.Multinomial("y", 5, pm.Dirichlet("p", np.ones(3)), observed=[0, 2, 3])
    p = np.random.default_rng(0).dirichlet([1, 3, 4], (2, 1000))
    p[1, 7] = 0, 0.4, 0.6
    assert_right(log_evidence(model, idata=trace_of(p=p), **SEED), -np.log(special.comb(7, 2)))


def test_a_trace_that_rounding_has_piled_on_a_bound_is_replaced():
    model, p, truth = coin(0.2, 10)
    p = p.astype(np.float32)
    assert np.mean(p == 1) > 0.02
    assert_right(log_evidence(model, idata=trace_of(p=p), **SEED), truth)


def test_a_draw_beyond_a_bound_is_another_models():
    model, p, _ = coin()
    p[0, 5] = 1.01
    with pytest.raises(EvidenceError, match="1 of the trace's 2,000 draws are impossible"):
        log_evidence(model, idata=trace_of(p=p))


def line(centre=0.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b", centre) * X, observed=Y)
    return model


LINE = stats.multivariate_normal(cov=np.eye(6) + 1 + np.outer(X, X)).logpdf(Y)


@pytest.mark.parametrize("other", [pm.Metropolis, pytest.param(pm.Slice, marks=pytest.mark.slow)])
def test_a_trace_from_a_compound_step(other):
    with line() as model:
        quick = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
        steps = [pm.NUTS([model["a"]], **quick), other([model["b"]], **quick)]
        options = {"tune": 200, "chains": 2, "cores": 1, "compute_convergence_checks": False}
        trace = pm.sample(1500, step=steps, progressbar=False, **options, **quick, **SEED)
    assert_right(log_evidence(model, idata=trace, **SEED), LINE)
    with pytest.raises(EvidenceError, match="another model"):
        log_evidence(line(centre=4.0), idata=trace)


def test_a_gibbs_step_that_records_nothing_and_a_near_miss_of_the_same_mean():
    design, rng = np.c_[np.ones(6), X], np.random.default_rng(0)
    precision, pull = np.eye(2) + design.T @ design, design.T @ Y
    states, point = [], np.linalg.solve(precision, pull)
    for k in [0, 1] * 2000:
        point[k] += (pull - precision @ point)[k] / precision[k, k]
        point[k] += rng.normal() / np.sqrt(precision[k, k])
        states.append(point.copy())
    states = np.reshape(states, (2, 1000, 2, 2))
    lp = stats.norm.logpdf(states).sum(-1) + stats.norm.logpdf(Y, states @ design.T).sum(-1)
    draws = {"a": states[:, :, 1, 0], "b": states[:, :, 1, 1]}
    assert_right(log_evidence(line(), idata=trace_of({"lp": lp[..., 0]}, **draws), **SEED), LINE)
    tilted = lp[..., 1] + 0.1 * (draws["b"] - draws["b"].mean())
    with pytest.raises(EvidenceError, match="not this model's"):
        log_evidence(line(), idata=trace_of({"lp": tilted}, **draws))


TRANSFORMS = {
    "freeze": freeze_dims_and_data,
    "copy": lambda model: model.copy(),
    "do": lambda model: pm.do(model, {"spare": 1.0}),
    "observe": lambda model: pm.observe(model, {"spare": 1.0}),
    "untransformed": remove_value_transforms,
    "in turn": lambda model: freeze_dims_and_data(
        pm.do(freeze_dims_and_data(model), {"spare": 1.0})
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_marks_survive_pymcs_model_transforms(transform):
    with pm.Model(coords={"row": range(6)}) as model:
        level = shared_improper(pm.Flat("level", dims="row"))
        slope, spare = pm.Normal("slope"), pm.Normal("spare")
        prior_constraint("rising", slope * pm.Data("sign", 1.0) > spare)
        likelihood_term("fit", -((pm.Data("y", Y) - level) ** 2))
        observed_between(pm.Exponential("life", pm.Data("rate", 1.0) + spare**2), low=2.0)
    graph = read_model(transform(model), integrate=False)
    assert graph.shared_improper == {"level"} and list(graph.prior_terms) == ["rising"]
    assert set(graph.likelihood_terms) == {"fit", "life_interval"}
    assert list(graph.intervals) == ["life_interval"]


def test_a_frozen_model_with_a_shared_improper_prior_has_its_evidence():
    with pm.Model(coords={"one": [0]}) as model:
        pm.Normal("y", shared_improper(pm.Flat("level", dims="one")).sum(), observed=Y)
    truth = stats.norm.logpdf(Y, Y.mean()).sum() + np.log(2 * np.pi / 6) / 2
    assert_right(log_evidence(freeze_dims_and_data(model), **SEED), truth)


COLUMN = Y[:, None]
GAPPED = np.where(X[2] == X, np.nan, Y)[:, None]
STRETCHED = {
    "column": lambda b: pm.Normal("y", b * X, observed=COLUMN),
    "row": lambda b: pm.Normal("y", b * X[:, None], observed=Y[None]),
    "data": lambda b: pm.Normal("y", b * pm.Data("x", X), observed=pm.Data("seen", COLUMN)),
    "scale": lambda b: pm.Normal("y", b, 1 + X, observed=COLUMN),
    "missing": lambda b: pm.Normal("y", b * X, observed=GAPPED),
    "missing, data": lambda b: pm.Normal("y", b * pm.Data("x", X), observed=GAPPED),
    "missing, row": lambda b: pm.Normal("y", b, 1 + X[:, None], observed=GAPPED.T),
    "dims": lambda b: pm.Normal("y", b, dims="row", observed=[1.0]),
    "classes": lambda b: pm.Bernoulli("y", logit_p=b * X, observed=COLUMN > 1),
    "censored": lambda b: pm.Censored("y", pm.Normal.dist(b * X), 0, 3, observed=COLUMN),
    "weibull": lambda b: pm.Weibull("y", 2, pt.exp(b * X), observed=COLUMN),
    "custom": lambda b: pm.CustomDist("y", b * X, logp=lambda y, m: -abs(y - m), observed=COLUMN),
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("likelihood", STRETCHED.values(), ids=STRETCHED)
def test_data_that_broadcasting_would_count_again_are_refused(likelihood):
    with pm.Model(coords={"row": range(6)}) as model:
        likelihood(pm.Normal("b"))
    with pytest.raises(EvidenceError, match=r"'y' have shape .* count each value 6 times"):
        log_evidence(model)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_column_with_a_missing_value_has_its_evidence():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * X[:, None], observed=GAPPED)
    x, y = np.delete(X, 2), np.delete(Y, 2)
    truth = stats.multivariate_normal(cov=np.eye(5) + np.outer(x, x)).logpdf(y)
    assert_right(log_evidence(model, **SEED), truth)


MISFITS = {
    "short": lambda b: pm.Normal("y", b[0] * X, observed=Y[:5]),
    "short data": lambda b: pm.Normal("y", b[0] * pm.Data("x", X), observed=pm.Data("z", Y[:5])),
    "censored": lambda b: pm.Censored("y", pm.Normal.dist(b[0] * X), 0, 3, observed=Y[:5]),
    "two lengths": lambda b: pm.Normal("y", b[0] * pm.Data("x", X[:5]) + X, observed=Y),
    "missing": lambda b: pm.Normal("y", b[0] * pm.Data("x", X), observed=GAPPED[:5, 0]),
    "missing table": lambda b: pm.Normal("y", b, observed=GAPPED.reshape(3, 2)),
    "index": lambda b: pm.Normal("y", b[np.arange(6) % 3 + 1], observed=Y),
    "product": lambda b: pm.Normal("y", pm.Data("x", np.ones((6, 2))) @ b, observed=Y),
    "prior": lambda b: pm.Normal("z", pm.Normal("y", b[np.arange(6) % 3 + 1]), observed=Y),
    "term": lambda b: likelihood_term("y", -((b - pm.Data("x", X)) ** 2)),
    "summed": lambda b: pm.Normal(
        "y", b[pm.Bernoulli("z", 0.5, shape=6)] * pm.Data("x", X[:5]), observed=Y
    ),
    "custom": lambda b: pm.CustomDist("y", b[0] * X[:5], logp=lambda y, m: -abs(y - m), observed=Y),
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("likelihood", MISFITS.values(), ids=MISFITS)
@pytest.mark.parametrize("fit", [log_evidence, sample, gibbs, optimize])
def test_arrays_that_do_not_fit_together_are_named(likelihood, fit):
    with pm.Model() as model:
        likelihood(pm.Normal("b", shape=3))
    with pytest.raises(EvidenceError, match=r"'y(_unobserved)?' (have shape|do not fit)"):
        fit(model)


def test_a_column_is_fine_where_it_is_counted_once():
    def logp(y, means):
        return pm.logp(pm.Normal.dist(means), y).mean(axis=1)

    with pm.Model() as model:
        b = pm.Normal("b", shape=3)
        pm.Normal("y", b[0] * pm.Data("x", X[:, None]), observed=COLUMN)
        pm.CustomDist("z", b, logp=logp, observed=COLUMN)
    assert list(read_model(model).observed) == ["y", "z"]


@pytest.mark.parametrize("total", [{}, {"total_size": 6}])
def test_minibatches_are_refused(total):
    with pm.Model() as model:
        x, y = pm.Minibatch(X, Y, batch_size=3)
        pm.Normal("y", pm.Normal("b") * x, observed=y, **total)
    with pytest.raises(EvidenceError, match="'y' is fitted to minibatches"):
        log_evidence(model)
