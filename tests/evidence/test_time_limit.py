"""A time limit bounds the whole call. The clock here counts evaluations of a density."""

from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from bayeszoo import evidence
from bayeszoo.evidence import compare, log_evidence, remote
from bayeszoo.inference import monitor
from bayeszoo.inference.adapter import CompiledModel
from bayeszoo.inference.batch import in_parallel
from bayeszoo.inference.monitor import expired, in_time, limited, seconds_left, until_expired
from checks import assert_right
from reference import suite
from scipy import stats

Y = np.array([0.3, 1.9, 1.1, 0.6])
SEED = {"random_seed": 0}
ONE_STAGE = 100_000  # evaluations. Without a limit, each call below takes millions.


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = clock.time = lambda: clock.now

    def ticking(method):
        def call(model, points, *more):
            clock.now += len(points)
            return method(model, points, *more)

        return call

    for name in ("terms", "gradient"):
        monkeypatch.setattr(CompiledModel, name, ticking(getattr(CompiledModel, name)))
    for module in (monitor, remote):
        monkeypatch.setattr(module, "time", clock)
    return clock


def student(width):
    with pm.Model() as model:
        pm.StudentT("y", 3, mu=pm.Normal("x", 0, width), sigma=pm.HalfNormal("s"), observed=Y)
    return model


def spent(clock, call):
    before, result = clock.now, call()
    return clock.now - before, result


def test_a_deadline_reaches_inner_calls_and_their_threads(clock, monkeypatch):
    monkeypatch.setenv("BAYESZOO_THREADS", "3")
    with limited(5), limited(50):
        assert in_parallel(lambda _: seconds_left(), range(3)) == [5, 5, 5]
        clock.now = 6
        assert in_parallel(lambda _: expired(), range(3)) == [True] * 3
    assert in_parallel(lambda _: expired(), range(3)) == [False] * 3


def test_work_that_is_of_no_use_half_done_is_dropped(clock):
    def work(steps):
        for _ in until_expired(range(steps)):
            clock.now += 1
        return "done"

    with limited(5):
        assert in_time(lambda: work(3)) == "done"
        assert in_time(lambda: work(100)) is None and clock.now == 6


def trace():
    rng = np.random.default_rng(0)
    posterior = log_evidence(student(2), **SEED).idata["posterior"].to_dataset()
    return xr.DataTree.from_dict({"posterior": posterior.isel(draw=rng.permutation(1000))})


CALLS = {
    "smc": lambda **x: log_evidence(student(2), target_se=1e-3, **x),
    "nested": lambda **x: log_evidence(student(2), "nested", target_se=2e-3, **x),
    "bayes_factor": lambda **x: evidence.bayes_factor(student(2), student(3), target_se=1e-3, **x),
    "compare": lambda **x: compare({k: student(k) for k in (2, 3, 4)}, target_se=1e-3, **x),
    "savage_dickey": lambda **x: evidence.savage_dickey(student(2), {"x": 0}, target_se=1e-3, **x),
    "hypothesis": lambda **x: evidence.hypothesis(student(2), "x > 0", target_se=1e-3, **x),
    "sensitivity": lambda **x: evidence.prior_sensitivity(
        student(2), student(3), "x", target_se=0.005, **x
    ),
    "accumulate": lambda **x: evidence.accumulate(student(2), student(3), **x),
    "calibrate": lambda **x: evidence.calibrate({k: student(k) for k in (2, 3)}, **x),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_call_stops_at_its_limit_and_says_so(clock, call):
    least, hurried = spent(clock, lambda: call(time_limit=1, **SEED))
    used, result = spent(clock, lambda: call(time_limit=200_000, **SEED))
    assert used < 200_000 + least + ONE_STAGE and least < 200_000
    for found in (hurried, result):
        assert not found.reliable and "more time" in repr(found)
    with pytest.raises(ValueError, match="time_limit"):
        call(time_limit=0)


def test_little_is_spent_on_a_dear_density_once_the_time_is_up(clock):
    x = np.linspace(-1, 1, 30_000)
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("b") * x)
        pm.NegativeBinomial("y", mean, pm.Exponential("a"), observed=np.arange(30_000) % 4)
    used, fit = spent(clock, lambda: log_evidence(model, time_limit=1, **SEED))
    assert used < 200 and "more time" in fit.problems[0]


@pytest.mark.parametrize("method", ["laplace", "bridge"])
def test_a_large_model_stops_at_its_limit(clock, method):
    with pm.Model() as model:
        x = pm.Normal("x", 0, pm.HalfNormal("s"), shape=600)
        pm.Poisson("y", pm.math.exp(x), observed=np.arange(600) % 5)
    least, _ = spent(clock, lambda: log_evidence(model, method, time_limit=1, **SEED))
    used, fit = spent(clock, lambda: log_evidence(model, method, time_limit=least + 100, **SEED))
    assert used < 2 * least + 100 and fit.se == np.inf and "more time" in fit.problems[0]


@pytest.mark.parametrize(("limit", "method"), [(1, "smc"), (15_000, "bridge")])
def test_a_trace_is_used_if_there_is_time_and_its_checks_are_never_skipped(clock, limit, method):
    fit = log_evidence(student(2), idata=trace(), target_se=0.1, time_limit=limit, **SEED)
    assert fit.method == method and not fit.reliable and "more time" in repr(fit)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_first_model_leaves_time_for_the_next(clock, workers):
    with pm.Model() as slow:
        x = pm.Normal("x", 0, 30, shape=6)
        pm.Normal("y", (x[2:] - x[1:-1] ** 2) * x[0], 0.01, observed=Y)
    with pm.Model() as quick:
        pm.Normal("y", pm.Normal("x"), observed=Y)
    with ThreadPoolExecutor(1) as pool:
        models, executor = {"slow": slow, "quick": quick}, pool if workers else None
        result = compare(models, time_limit=200_000, executor=executor, **SEED)
    assert_right(result.fits["quick"], stats.multivariate_normal(cov=np.eye(4) + 1).logpdf(Y))
    assert not result.fits["slow"].reliable and clock.now < 200_000 + ONE_STAGE


def test_time_that_the_others_leave_goes_back_to_a_job_that_was_cut_short(clock):
    def job(steps):
        for _ in until_expired(range(steps)):
            clock.now += 1
        return not expired()

    with limited(100):
        assert all(remote.run_sharing_time([lambda: job(40), *[lambda: job(1)] * 9], None))


def test_a_limit_that_is_not_reached_changes_nothing(clock):
    models = {k: student(k) for k in (2, 3)}
    tables = [compare(models, time_limit=limit, **SEED).table for limit in (None, 1e9)]
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_lazy_work_that_was_cut_short_is_not_kept(clock):
    fits = {k: log_evidence(student(k), **SEED) for k in (2, 3)}
    hurried = compare(fits, time_limit=1)
    assert hurried.table["aic"].isna().any() and "time limit" in hurried.notes[-1]
    assert "time limit" in evidence.leave_one_out(hurried, time_limit=1).problems[-1]
    assert compare(fits).table["aic"].notna().all()


def test_the_widths_that_were_reached_are_kept(clock):
    model, _ = suite.schools()
    fit = log_evidence(model, **SEED)
    curve = evidence.prior_sensitivity(fit, log_evidence(model, **SEED), "tau", time_limit=1)
    assert list(curve.table["log_bf"].dropna().index) == [1] and not curve.reliable


def test_a_checkpoint_keeps_only_whole_jobs(clock):
    models, kept = (student(2), student(3)), {}
    fits = [log_evidence(model, target_se=0.1, **SEED) for model in models]
    options = {"sizes": [1, 2, 3], "target_se": 0.2, **SEED}
    whole = evidence.accumulate(*fits, **options)
    used, _ = spent(clock, lambda: evidence.accumulate(*fits, **options | {"sizes": [1, 2]}))
    part = evidence.accumulate(*fits, checkpoint=kept, time_limit=used, **options)
    assert 0 < len(kept) < 6 and part.table["reliable"].tolist()[::2] == [True, False]
    resumed = evidence.accumulate(*fits, checkpoint=kept, **options)
    pd.testing.assert_frame_equal(resumed.table, whole.table)


def test_an_executor_that_never_answers_does_not_hold_the_call(clock):
    class Unanswered(Future):
        def result(self, timeout=None):
            clock.now += timeout
            raise TimeoutError

    busy = SimpleNamespace(submit=lambda *_: Unanswered())
    result = compare({k: student(k) for k in (2, 3)}, executor=busy, time_limit=1e6, **SEED)
    assert clock.now < 1.1e6 and not result.reliable
