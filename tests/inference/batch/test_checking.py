"""A fit checks its evaluator against PyTensor, and notices a density that is rounding noise."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from bayeszoo.evidence import log_evidence
from bayeszoo.inference import gibbs, optimize, sample
from bayeszoo.inference.adapter import build, compile_graph, examine, read_model
from bayeszoo.inference.batch import Program, checking, elementwise, fusion
from bayeszoo.inference.structure.collapsed import CollapsedModel, collapsed
from checks import assert_right
from scipy import special, stats

pytestmark = pytest.mark.filterwarnings("error:bayeszoo's fast evaluator")
X = np.linspace(0.1, 1, 8)


def on_a_grid(log_f, spacing):
    return special.logsumexp(log_f) + np.log(spacing)


@pytest.mark.parametrize("rows", [60, 400])
def test_a_product_of_conditions_is_a_condition(rows):
    t = np.linspace(0, 20, rows)
    y = np.random.default_rng(0).normal(2.0 * ((t <= 7) | (t >= 11)))
    with pm.Model() as model:
        start = pm.Uniform("start", 0, 16)
        pm.Normal("y", 2.0 * ~((start < t) * (start + 4 > t)), observed=y)
    s = np.linspace(0, 16, 16_001)[:, None]
    each = stats.norm.logpdf(y, 2.0 * ((t <= s) | (t >= s + 4))).sum(axis=1)
    assert_right(log_evidence(model, random_seed=1), on_a_grid(each, 1 / len(s)))


def test_a_stable_sort_keeps_ties_in_order():
    key, y = np.tile([0.0, -1, -2], 20), np.random.default_rng(0).normal(np.arange(60) / 30)
    with pm.Model() as model:
        pm.Normal("y", pt.argsort(pm.HalfNormal("scale") * key, kind="stable") / 30, observed=y)
    exact = stats.norm.logpdf(y, np.argsort(key, kind="stable") / 30).sum()
    assert_right(log_evidence(model, random_seed=1), exact)


def test_a_discrete_index_beside_a_slice():
    table = np.random.default_rng(0).normal(size=(4, 31))
    y = np.random.default_rng(1).normal(table[2, 1:], 3)
    with pm.Model() as model:
        row = pt.as_tensor(table)[pm.Categorical("k", np.ones(4) / 4), 1:]
        pm.Normal("y", row + pm.Normal("offset"), 3, observed=y)
    each = [stats.multivariate_normal(row[1:], 9 * np.eye(30) + 1).logpdf(y) for row in table]
    assert_right(log_evidence(model, random_seed=1), on_a_grid(each, 1 / 4))


K, V = pt.lscalar(), pt.tensor(shape=(3,))
# Where PyTensor's backends differ or raise: what PyMC gives, or NaN, at K = -1, 1 and 3.
CORNERS = {
    "count of conditions": (pt.cumsum(V + K > 0)[-1] * 1.5, [0, 4.5, 4.5]),
    "sum of mixed types": (pt.add(K > 0, K > 0, 0.5), [0.5, 2.5, 2.5]),
    "negative power": (2**K, [0, 2, 8]),
    "floor in 32 bits": (pt.floor(((K * 0.7).astype("float32")) * np.float32(10)), [-7, 7, 21]),
    "whole number out of range": (pt.as_tensor([4, 5, 6])[K] * 1.0, [6, 5, np.nan]),
    "write out of range": (V[K].set(9.0).sum(), [10, 10, np.nan]),
    "vector added twice": (V[np.array([[0, 1], [1, 2]])].inc(V[:2] * K)[2], [0, 1, 2]),
}


@pytest.mark.parametrize("name", CORNERS)
def test_corners(name):
    output, expected = CORNERS[name]
    (found,) = Program([K], [output]).bind({V: np.full(3, 0.5)})(np.array([-1, 1, 3]))
    np.testing.assert_array_equal(found, expected)


def break_rule(patch, name, **parts):
    patch.setitem(elementwise._OPERATIONS, name, replace(elementwise._OPERATIONS[name], **parts))


@pytest.fixture
def uncompiled():
    """The slow path without the seconds that Numba takes, on structures that no other test sees."""
    build._templates.clear()
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield
    build._templates.clear()


def wave(y=1.5):
    with pm.Model() as model:
        pm.Normal("y", 2 * pt.sin(pm.Normal("x", 0, 0.6)), 0.8, observed=y)
    x, spacing = np.linspace(-4, 4, 4001, retstep=True)
    log_f = stats.norm.logpdf(x, 0, 0.6) + stats.norm.logpdf(y, 2 * np.sin(x), 0.8)
    return model, on_a_grid(log_f, spacing), x[log_f.argmax()]


def test_a_fit_that_meets_a_wrong_rule_is_redone(monkeypatch, uncompiled):
    model, exact, _ = wave()
    break_rule(monkeypatch, "Sin", function=np.tanh)
    with pytest.warns(RuntimeWarning, match="disagrees with PyTensor"):
        fit = log_evidence(model, target_se=0.05, random_seed=1)
    assert_right(fit, exact)
    assert "disagrees with PyTensor" in fit.diagnostics["slow_path"]
    monkeypatch.undo()
    assert "slow_path" not in log_evidence(model, random_seed=1).diagnostics


def test_optimize_is_redone_when_only_the_gradient_is_wrong(monkeypatch, uncompiled):
    model, _, mode = wave()
    break_rule(monkeypatch, "Cos", function=lambda x: np.cos(x) + 0.5)
    with pytest.warns(RuntimeWarning, match="disagrees with PyTensor"):
        assert optimize(model, random_seed=1).estimate["x"] == pytest.approx(mode, abs=0.002)


def test_gibbs_leaves_a_wrong_rule_before_it_has_used_it(monkeypatch, uncompiled):
    with pm.Model() as model:
        pm.Normal("y", 2 * pt.sin(3.0 * pm.Bernoulli("k", 0.5)), observed=2.0)
    break_rule(monkeypatch, "Sin", function=np.tanh)
    with pytest.warns(RuntimeWarning, match="disagrees with PyTensor"):
        draws = gibbs(model, draws=400, tune=0, random_seed=1).posterior["k"].values
    odds = stats.norm.pdf(2, 2 * np.sin(3)) / stats.norm.pdf(2)
    assert abs(draws.mean() - odds / (1 + odds)) < 4 * 0.5 / np.sqrt(draws.size)


def refuse_the_slow_path(patch):
    def refuse(error):
        raise error

    patch.setattr(checking, "_announced", refuse)


@pytest.mark.parametrize("method", ["smc", "laplace", "sample"])
def test_a_rule_that_is_wrong_only_at_the_posterior_is_caught(method, monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pt.sin(pm.Normal("x", 0, 0.2)), 0.01, observed=0.7)
    break_rule(monkeypatch, "Sin", function=lambda x: np.sin(x) + 1e-3 * (abs(x - 0.77) < 0.1))
    refuse_the_slow_path(monkeypatch)
    monkeypatch.setattr(checking, "_CHECKED_CALLS", ())
    with pytest.raises(checking.MismatchError):
        if method == "sample":
            sample(model, "smc", random_seed=1)
        else:
            log_evidence(model, method, random_seed=1)


def test_the_collapsed_model_is_checked(monkeypatch):
    with pm.Model() as source:
        a = pm.Normal("a", shape=2)
        pm.Normal("y", a[0] + a[1] * pt.sin(pm.HalfNormal("rate") * X), observed=X)
    model = collapsed(compile_graph(read_model(source)))
    assert isinstance(model, CollapsedModel)
    break_rule(monkeypatch, "Sin", function=np.tanh)
    monkeypatch.setattr(checking, "_CHECKED_CALLS", ())
    points = model.draw(5, np.random.default_rng(0))
    model.terms(points)
    with pytest.raises(checking.MismatchError):
        examine(model, points)


def test_the_kernels_that_ran_are_the_ones_checked(monkeypatch):
    """Here only those for a lone point are wrong, and they first run after a batch has passed."""
    call = fusion._Kernel.__call__
    monkeypatch.setattr(fusion._Kernel, "__call__", lambda k, *x: [y + k.lone for y in call(k, *x)])
    x = pt.tensor(shape=(600,))
    function = Program([x], [(pt.exp(x) * x).sum()]).bind({})
    assert function(np.ones((600, 2)))[0] == pytest.approx(600 * np.e)
    with pytest.raises(checking.MismatchError):
        function(np.ones((600, 1)))


def test_jax_is_checked_and_does_not_clamp_an_index(monkeypatch):
    pytest.importorskip("jax")
    from bayeszoo.inference.batch import jax_backend

    program = Program([K], [V[K] + 1.0])
    function = jax_backend.through_jax(program, program.plan({V: np.arange(3.0)}))
    np.testing.assert_array_equal(function(np.array([-1, 1, 3]))[0], [3, 2, np.nan])
    function._planned._data[0] = np.ones(3)
    with pytest.raises(checking.MismatchError):
        function.check(np.array([0, 2]))


def test_cancellation_and_overflow_raise_no_alarm(monkeypatch):
    monkeypatch.setattr(fusion, "_WORTH_COMPILING", 0)
    a, n = pt.tensor(shape=()), np.arange(1.0, 9)
    single = pt.exp((a * n).astype("float32"))
    outputs = [(pt.gammaln(a + n) - pt.gammaln(a)).sum(), pt.log(pt.exp(-a * n)).sum()]
    outputs += [pt.sin(a * n).sum(), pt.log(single).sum()]
    for output in outputs:
        function = Program([a], [output]).bind({})
        function(np.ones(2))
        for value in [*np.logspace(-3, 300, 25), 20.0, 90.0, 3e9, 7e15]:
            function.check(np.array([value]))
        assert function.extra_evaluations >= 2 * 29


def log_rising(a, n):
    return pt.gammaln(a + n) - pt.gammaln(a)


def hand_written_counts(prior, as_potential):
    y = np.random.default_rng(0).binomial(20, 0.6, 30)

    def logp(y, kappa):
        ways = pt.gammaln(21.0) - pt.gammaln(y + 1.0) - pt.gammaln(21.0 - y)
        rising = log_rising(0.6 * kappa, y) + log_rising(0.4 * kappa, 20 - y)
        return ways + rising - log_rising(kappa, 20)

    with pm.Model() as model:
        kappa = prior()
        if as_potential:
            pm.Potential("likelihood", logp(y, kappa))
        else:
            pm.CustomDist("likelihood", kappa, logp=logp, observed=y)
    return model


@pytest.mark.parametrize("method", ["smc", "laplace"])
@pytest.mark.parametrize("as_potential", [False, True])
def test_a_density_that_is_noise_is_named(as_potential, method):
    model = hand_written_counts(lambda: pm.LogNormal("kappa", np.log(1e100), 0.1), as_potential)
    problems = " ".join(log_evidence(model, method, target_se=0.3, random_seed=1).problems)
    assert "'likelihood' is rounding noise" in problems and "'kappa' is" in problems


@pytest.mark.parametrize("fixed", [False, True])
def test_noise_that_is_the_same_at_every_point_is_noticed(fixed):
    with pm.Model() as model:
        x = pm.Normal("x")
        a = pm.Data("a", 1e100) if fixed else 1e100 * pt.exp(x / 10)
        pm.Potential("likelihood", log_rising(a, np.arange(1.0, 6)).sum() - x**2)
    assert "rounding noise" in " ".join(log_evidence(model, random_seed=1).problems)
    assert "rounding noise" in " ".join(optimize(model, random_seed=1).problems)


@pytest.mark.parametrize(("share", "noticed"), [(0.0, False), (0.002, False), (0.1, True)])
def test_noise_counts_by_the_share_of_the_mass_that_it_touches(share, noticed):
    model = compile_graph(read_model(hand_written_counts(lambda: pm.LogNormal("kappa"), True)))
    points = np.where(np.linspace(0, 1, 1000) > 1 - share, 100.0, 3.0)[:, None]
    assert bool(examine(model, points, 0.02)) == noticed


def walled(kind, outlier):
    """Written so that no logarithm can be taken inwards."""
    y = np.append(np.random.default_rng(0).normal(size=3000), outlier)
    with pm.Model() as model:
        s = pm.LogNormal("s")
        signs = {"underflow": -1, "overflow": 1}
        bells = [pt.exp(signs[kind] * ((y - mean) / s) ** 2 / 2) for mean in (-0.1, 0.1)]
        total = pt.maximum(0.5 * bells[0] + 0.5 * bells[1], 0)
        pm.Potential("likelihood", -signs[kind] * pt.log(total) - pt.log(s))
    return model


@pytest.mark.filterwarnings("error:.*fast evaluator")
@pytest.mark.parametrize("kind", ["underflow", "overflow"])
@pytest.mark.parametrize(("outlier", "cut_off"), [(100, True), (35, False)])
def test_a_posterior_that_is_cut_off_by_the_range_of_numbers_is_named(kind, outlier, cut_off):
    fit = log_evidence(walled(kind, outlier), target_se=0.1, random_seed=2)
    assert ("'likelihood' nearly underflows or overflows" in " ".join(fit.problems)) == cut_off
    assert fit.reliable != cut_off


def test_a_huge_log_density_is_not_noise():
    y = np.random.default_rng(0).normal(0, 1000, 200)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 100), 1, observed=y)
    mean, variance = y.mean(), 100**2 + 1 / 200
    exact = stats.norm.logpdf(y, mean).sum() - stats.norm.logpdf(0, 0, 200**-0.5)
    exact += stats.norm.logpdf(mean, 0, np.sqrt(variance))
    assert exact < -5e7
    assert_right(log_evidence(model, random_seed=1), exact)


def test_an_exact_tie_is_not_noise():
    t = np.arange(12) * 0.1
    y = np.random.default_rng(0).normal(t > 0.55)
    with pm.Model() as model:
        pm.Normal("y", pt.ge(t, pm.DiscreteUniform("k", 0, 11) * 0.1), observed=y)
    fit = log_evidence(model, random_seed=1)
    exact = on_a_grid(stats.norm.logpdf(y, t >= t[:, None]).sum(axis=1), 1 / 12)
    assert fit.reliable and fit.log_z == pytest.approx(exact)


@pytest.mark.parametrize(("dtype", "reliable"), [("int64", False), ("float64", True)])
def test_discrete_data_cannot_have_an_evidence_above_one(dtype, reliable):
    with pm.Model() as model:
        logp = lambda y, x: 3 - (y - x) ** 2  # noqa: E731
        pm.CustomDist("y", pm.Normal("x"), logp=logp, observed=[0, 1], dtype=dtype)
    fit = log_evidence(model, random_seed=1)
    assert fit.log_z > 1 and fit.reliable == reliable
    assert reliable or "cannot exceed 1" in fit.problems[0]


def test_data_that_are_certain_are_not_above_one():
    with pm.Model() as model:
        pm.Bernoulli("y", pt.sigmoid(pm.Normal("x", 60)), observed=[1, 1])
    assert_right(log_evidence(model, random_seed=1), 0.0)


def test_only_a_need_for_constants_makes_the_build_try_again(monkeypatch):
    with pm.Model() as source:
        pm.Interpolated("x", np.linspace(0, 1, 5), np.linspace(0, 2, 5))
    model = compile_graph(read_model(source))
    assert model.dimension == 1
    attempts = []

    def broken(graph, lift):
        attempts.append(lift)
        raise KeyError

    monkeypatch.setattr(build, "fingerprint", broken)
    with pytest.raises(KeyError):
        compile_graph(model.graph)
    assert attempts == [True]
