"""Every check fires on a case made for it, is quiet on a healthy one, and reaches the caller.

Where a real fit fails a check only by rare chance, one of its measurements is spoilt on purpose.
"""

import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from bayeszoo import evidence
from bayeszoo.evidence import Budget, Checks, Estimate, compare, load, log_evidence
from bayeszoo.evidence.api import evidence_of
from bayeszoo.evidence.checks import RULES, judge
from bayeszoo.evidence.methods import choice, nested, refine, sandwich, tempered, trace
from bayeszoo.evidence.methods.refine import Refined
from bayeszoo.evidence.referee import calibration, density_ratio, sensitivity
from bayeszoo.evidence.result import Finding
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.monitor import Monitor
from bayeszoo.inference.smc.population import Population
from bayeszoo.inference.smc.tempering import Settings
from reference import suite
from reference.tails import few_groups

Y = np.array([0.3, 1.9, 1.1, 0.6])
SEED = {"random_seed": 0}
pytestmark = pytest.mark.usefixtures("whole_model")
DOUBT = Checks(["A doubt."])
ROLES = {"potentials": {"cut": "prior"}}


def model_of(write):
    with pm.Model() as model:
        write()
    return model


def fit_of(write, method="auto", **options):
    return log_evidence(model_of(write), method, **SEED, **options)


def normal_mean(width=2.0):
    return model_of(lambda: pm.Normal("y", pm.Normal("x", 0, width), observed=Y))


def cut_mean():
    with normal_mean() as model:
        pm.Potential("cut", pt.switch(model["x"] > 0, 0, -np.inf))
    return model


def coin(y=(1, 1, 0, 0), p=None, extra=0.0):
    with pm.Model() as model:
        pm.CustomDist(
            "y",
            pm.Beta("p", 1, 1) if p is None else p,
            logp=lambda y, p: pm.logp(pm.Bernoulli.dist(p), y) + extra,
            random=lambda p, rng, size: rng.binomial(1, p, size),
            observed=y,
            dtype="int64",
        )
    return model


def counts(second_peak=False):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 5, 1, shape=510), observed=np.arange(510) % 4 + 3)
        if second_peak:
            x = pm.Normal("x", shape=40, initval=np.full(40, 0.4))
            pm.Normal("square", x.mean() ** 2, 0.005, observed=0.2)
    return model


def field(scale=1.0):
    y = np.random.default_rng(0).normal(0, 2, 510)
    pm.Normal("y", pm.Normal("x", 0, scale, shape=510), observed=y)


def scaled_field():
    field(pm.LogNormal("scale"))


def trace_fit(spread=1.0, apart=0.0, diverging=0.0, **options):
    """From independent draws of ``normal_mean``'s posterior."""
    noise = np.random.default_rng(0).normal(size=(2, 500))
    x = Y.sum() / 4.25 + spread * noise / np.sqrt(4.25) + [[0], [apart]]
    groups = {"posterior": {"x": x}, "sample_stats": {"diverging": noise < diverging - 4}}
    return log_evidence(normal_mean(), idata=trace_of(groups), **SEED, **options)


def trace_of(groups):
    return xr.DataTree.from_dict(
        {
            group: xr.Dataset({name: (["chain", "draw"], x) for name, x in arrays.items()})
            for group, arrays in groups.items()
        }
    )


def spoil(patch, module, name, change):
    """Pass each result of one of the module's functions through ``change``."""
    real = getattr(module, name)
    patch.setattr(module, name, lambda *x, **more: change(real(*x, **more)))


def shifted(result, by):
    return replace(result, log_z=result.log_z + by)


def doubted(fit):
    return replace(fit, checks=DOUBT)


@cache
def mean_fit(width=2.0):
    return log_evidence(normal_mean(width), **SEED)


def large_default(patch):
    patch.setattr(choice, "MOST_FOR_TEMPERING", 500)
    patch.setattr(sandwich, "_WORK", 4e8)
    return log_evidence(counts(), target_se=10, **SEED)


def annealed(patch, model, target_se=3):
    patch.setattr(sandwich, "_WORK", 4e8)
    return log_evidence(model, "bridge", target_se=target_se, **SEED)


def one_pair(model=None):
    """Tempering with no larger runs to follow."""

    def estimator(*arguments):
        return tempered.by_tempering(*arguments, Settings.for_model(arguments[0]), 1e8)

    return evidence_of(read_model(model or normal_mean()), estimator, 0.02, [0], Monitor())


HEALTHY = {
    "exact": lambda _: log_evidence(coin(p=0.5), **SEED),
    "smc": lambda _: mean_fit(),
    "cut prior": lambda _: log_evidence(cut_mean(), **ROLES, **SEED),
    "nested": lambda _: log_evidence(normal_mean(), "nested", target_se=0.1, **SEED),
    "trace": lambda _: trace_fit(target_se=1e-3),
    "laplace": lambda _: log_evidence(normal_mean(), "laplace", **SEED),
    "matrix-free": lambda _: fit_of(scaled_field, "laplace", target_se=0.3),
    "annealing": lambda patch: annealed(patch, model_of(scaled_field)),
    "large default": large_default,
    "savage_dickey": lambda _: evidence.savage_dickey(normal_mean(), {"x": 0.5}, **SEED),
    "sensitivity": lambda _: evidence.prior_sensitivity(mean_fit(), mean_fit(3), "x", [2], **SEED),
    "accumulate": lambda _: evidence.accumulate(mean_fit(), mean_fit(3), [4], **SEED),
    "calibrate": lambda _: evidence.calibrate({k: coin(p=k) for k in (0.3, 0.7)}, 40, **SEED),
    "loo": lambda _: evidence.leave_one_out(compare({"a": mean_fit(0.3)})),
}


@cache
def healthy(name):
    with pytest.MonkeyPatch.context() as patch:
        return HEALTHY[name](patch)


FIRES = {}


def fires(*names):
    def register(case):
        FIRES.update(dict.fromkeys(names, cache(lambda: _patched(case))))

    return register


def _patched(case):
    with pytest.MonkeyPatch.context() as patch:
        return case(patch)


@fires("support")
def _(_):
    return fit_of(lambda: pm.Exponential("y", pm.HalfNormal("rate"), observed=-1.0))


@fires("explored", "time limit")
def _(_):
    return log_evidence(suite.schools()[0], time_limit=1e-6, **SEED)


@fires("rounding noise")
def _(_):
    def write():
        huge = 1e100 * pt.exp(pm.Normal("x") / 10)
        pm.Potential("likelihood", pt.gammaln(huge + 3) - pt.gammaln(huge))

    return fit_of(write, target_se=0.3)


@fires("undefined density")
def _(_):
    def write():  # the data lead to where no draw from the prior goes
        x = pm.Normal("x")
        pm.Normal("y", x + pt.sqrt(6 - x) / 100, 0.3, observed=6.5)

    return fit_of(write, target_se=0.1)


@fires("probability")
def _(_):
    return log_evidence(coin(extra=3.0), **SEED)


@fires("agreement", "scatter")
def _(patch):
    shifts = iter([0, -1])
    spoil(patch, tempered, "refine", lambda x: replace(x, bridge=shifted(x.bridge, next(shifts))))
    return one_pair()


@fires("earlier run")
def _(patch):
    shifts = iter([0, 1, 0, 0, 0, 0, 0, 0])
    spoil(patch, tempered, "refine", lambda x: replace(x, bridge=shifted(x.bridge, next(shifts))))
    return log_evidence(normal_mean(), **SEED)


@fires("lost mode", "settled")
def _(patch):
    spoil(patch, tempered, "refine", lambda x: replace(x, bridge=shifted(x.bridge, -4)))
    return one_pair()


@fires("distinct particles")
def _(patch):
    patch.setattr(Population, "distinct", 0.1)
    return one_pair()


@fires("new modes")
def _(patch):
    def crowded(run):
        run.population.admitted, run.population.missed_modes = 0.5, [None] * 9
        return run

    spoil(patch, tempered, "refine", crowded)
    return one_pair()


@fires("second opinion")
def _(patch):
    spoil(patch, nested, "by_tempering", lambda x: shifted(x, 1))
    return log_evidence(normal_mean(), "nested", target_se=0.1, **SEED)


@fires("R-hat", "divergences")
def _(_):
    return trace_fit(apart=0.6, diverging=3)


@fires("stationary")
def _(_):
    return trace_fit(spread=0.6)


@fires("further sampling")
def _(patch):
    spoil(patch, trace, "refine", lambda x: replace(x, bridge=shifted(x.bridge, 1)))
    return trace_fit(target_se=1e-3)


@fires("importance sampling")
def _(patch):
    spoil(patch, trace, "importance", lambda x: Estimate(x.log_z + 1, x.se))
    return trace_fit()


@fires("missed mode")
def _(_):
    one_side = trace_of({"posterior": {"x": np.random.default_rng(0).normal(4, 0.1, (2, 500))}})
    return fit_of(
        lambda: pm.Normal("y", abs(pm.Normal("x", 0, 5)), 0.1, observed=4.0), idata=one_side
    )


@fires("smooth peak", "Gaussian support")
def _(_):
    def write():
        x = pm.Normal("x", shape=510)
        pm.Potential("likelihood", pt.switch(x < 0.5, x, -np.inf).sum())

    return fit_of(write, "laplace", target_se=1)


@fires("edge of the prior")
def _(_):
    return fit_of(lambda: pm.Normal("y", pm.HalfNormal("x"), observed=-1.0), "laplace")


@fires("Gaussian error", "Gaussian overlap")
def _(_):
    return log_evidence(suite.schools()[0], "laplace", **SEED)


@fires("peak in the scales")
def _(_):
    def write():
        field()
        pm.Beta("scale", 1e-9, 1e-9)

    return fit_of(write, "laplace", target_se=1)


@fires("next term")
def _(_):
    return log_evidence(counts(), "laplace", target_se=1, **SEED)


@fires("mixing")
def _(patch):
    spoil(patch, sandwich, "_as_scales", lambda x: x + np.arange(len(x))[:, None, None])
    return annealed(patch, model_of(scaled_field))


@fires("annealing gap", "lower bound")
def _(patch):
    spoil(patch, sandwich, "both_ways", lambda x: (x[0] - 9000, x[1] - 8000))
    return large_default(patch)


@fires("crossed bounds")
def _(patch):
    spoil(patch, sandwich, "both_ways", lambda x: (x[0] + 50, x[1] - 50))
    return large_default(patch)


@fires("peak along an axis")
def _(_):
    def write():
        field()
        pm.Normal("square", pm.Normal("root") ** 2, 0.02, observed=1.0)

    return fit_of(write, "laplace", target_se=1)


@fires("second climb")
def _(patch):
    return annealed(patch, counts(second_peak=True))


@fires("precision")
def _(patch):
    patch.setattr(trace, "MOST_WORK", 1e6)
    return trace_fit(target_se=1e-5)


@fires("finite error")
def _(_):
    def unmeasured(*_):
        return Finding("a new method", -5.0, {"sampling": np.inf})

    return evidence_of(read_model(normal_mean()), unmeasured, 0.02, [0], Monitor())


@fires("same order")
def _(_):
    return evidence.bayes_factor(coin(p=0.3), coin((0, 1, 0, 1), 0.5))


@fires("same data", "LOO applies")
def _(_):
    hidden = model_of(lambda: pm.Potential("likelihood", -((pm.Normal("x") - Y) ** 2).sum()))
    return evidence.leave_one_out(compare({"a": mean_fit(), "b": hidden}, **SEED))


@fires("density ratio")
def _(_):
    return evidence.savage_dickey(normal_mean(), {"x": 0.5}, fit=shifted(mean_fit(), 1), **SEED)


@fires("other widths")
def _(patch):
    spoil(patch, sensitivity, "refit", lambda fit: shifted(fit, -2))
    return evidence.prior_sensitivity(mean_fit(), mean_fit(3), "x", [2], **SEED)


@fires("repeated fit")
def _(_):
    return evidence.accumulate(shifted(mean_fit(), 1), mean_fit(3), [4], **SEED)


@fires("calibration", "simulated fits")
def _(_):
    return evidence.calibrate({"wrong": coin(p=0.3, extra=1.0), "right": coin(p=0.7)}, 40, **SEED)


@fires("LOO tail")
def _(_):
    outlier = model_of(lambda: pm.Normal("y", 0, pm.HalfNormal("s", 10), observed=[*Y, 40]))
    return evidence.leave_one_out(compare({"a": outlier}, **SEED))


def test_every_rule_has_a_case_that_fires_it():
    assert FIRES.keys() == RULES.keys(), "write a case under @fires(NAME)"


@pytest.mark.parametrize("name", FIRES)
def test_a_check_fires(name):
    result = FIRES[name]()
    assert any(x.name == name and not x.passed for x in result.checks), result.checks
    assert not result.reliable and RULES[name].remedy in " ".join(result.problems)
    assert "FAILED" in repr(result.checks) and "NOT reliable" in repr(result)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_result_passes_every_check(name):
    assert healthy(name).reliable and healthy(name).problems == [], healthy(name).checks


def test_every_rule_runs_on_some_healthy_result():
    assert {check.name for name in HEALTHY for check in healthy(name).checks} == RULES.keys()


def test_nan_fails_whichever_way_a_rule_points():
    assert not any(check.passed for check in judge({"mixing": (np.nan, {"name": "x"})}))
    assert not judge({"calibration": np.nan}).passed


def test_a_measurement_without_a_rule_is_named():
    with pytest.raises(LookupError, match="'mixng' was measured"):
        judge({"mixng": 0})


def test_the_manual_lists_the_rules():
    docs = Path(__file__).parents[2] / "docs"
    page = (docs / "trust.md").read_text(encoding="utf-8")
    assert runpy.run_path(str(docs / "hooks.py"))["with_checks"](page) == page, "run docs/hooks.py"
    assert all(f"| {name} |" in page for name in RULES)


BUILT_ON_FITS = {
    "bayes_factor": lambda a, b: evidence.bayes_factor(b, a),
    "compare": lambda a, b: compare({"a": a, "b": b}),
    "a comparison's factor": lambda a, b: compare({"a": a, "b": b}).bayes_factor("a", "b"),
    "inclusion": lambda a, b: evidence.inclusion_factors(compare({"a": a, "b": b}), {"x": ["a"]}),
    "loo": lambda a, b: evidence.leave_one_out(compare({"a": a, "b": b})),
    "savage_dickey": lambda a, _: evidence.savage_dickey(normal_mean(), {"x": 0.5}, fit=a, **SEED),
    "sensitivity": lambda a, b: evidence.prior_sensitivity(a, b, "x", [0.8], **SEED),
    "accumulate": lambda a, b: evidence.accumulate(a, b, [2], **SEED),
}


@pytest.mark.parametrize("name", BUILT_ON_FITS)
def test_a_result_keeps_the_doubts_of_the_fits_that_it_is_given(name):
    result = BUILT_ON_FITS[name](doubted(mean_fit()), mean_fit(3))
    assert not result.reliable and "A doubt." in " ".join(result.problems)


WITH_INNER_FITS = {
    "In normalising the prior": lambda: log_evidence(cut_mean(), **ROLES, **SEED),
    "In the tempered run": lambda: log_evidence(normal_mean(), "nested", target_se=0.1, **SEED),
    "For 'x > 0'": lambda: evidence.hypothesis(normal_mean(), "x > 0", target_se=0.1, **SEED),
    "For the null": lambda: evidence.savage_dickey(
        model_of(lambda: pm.Normal("y", pm.Normal("x") + pm.Normal("b"), observed=Y)),
        {"b": 0},
        **SEED,
    ),
    "at 2 times the width": lambda: evidence.prior_sensitivity(
        normal_mean(), normal_mean(3), "x", [2], **SEED
    ),
    "After 2 rows": lambda: evidence.accumulate(normal_mean(), normal_mean(3), [2], **SEED),
}


@pytest.mark.parametrize("where", WITH_INNER_FITS)
def test_a_result_keeps_the_doubts_of_the_fits_that_it_makes(where, monkeypatch):
    spoil(monkeypatch, tempered, "_finding", lambda x: replace(x, inner=DOUBT))
    problems = WITH_INNER_FITS[where]().problems
    assert any(where in problem and problem.endswith("A doubt.") for problem in problems)


def test_calibration_gives_the_doubts_of_its_prior_draws_and_of_its_fits(monkeypatch):
    spoil(monkeypatch, calibration, "refit", doubted)
    models = {"cut": cut_mean(), "whole": normal_mean()}
    problems = " ".join(evidence.calibrate(models, 10, target_se=0.3, **ROLES, **SEED).problems)
    assert "prior of 'cut': A doubt." in problems and "In the first: A doubt." in problems


def test_averaged_draws_carry_the_problems_of_their_weights():
    with pytest.warns(UserWarning, match="not reliable"):
        averaged = evidence.average_parameters(compare({k: doubted(mean_fit(k)) for k in (2, 3)}))
    assert averaged["posterior"].attrs["problems"].count("A doubt.") == 2


def test_a_width_whose_prior_mass_is_in_doubt_is_fitted(monkeypatch):
    spoil(monkeypatch, sensitivity, "prior_mass", lambda x: (x[0], DOUBT))
    curve = evidence.prior_sensitivity(mean_fit(), mean_fit(3), "x", [0.8, 2], **SEED)
    assert curve.table["refitted"].all()


def test_a_trace_whose_further_sampling_is_unsound_is_flagged(monkeypatch):
    monkeypatch.setattr(Refined, "sound", False)
    monkeypatch.setattr(trace, "MOST_WORK", 1e8)
    assert "has not settled" in " ".join(trace_fit(target_se=1e-3).problems)


@pytest.mark.slow
def test_the_default_for_large_models_reports_a_peak_that_no_chain_visits(monkeypatch):
    monkeypatch.setattr(choice, "MOST_FOR_TEMPERING", 500)
    monkeypatch.setattr(sandwich, "_WORK", 4e8)
    assert "another peak" in " ".join(log_evidence(counts(True), target_se=3, **SEED).problems)


def test_a_density_ratio_far_above_the_separate_fits_is_reported_too():
    wrong = shifted(mean_fit(), -1)
    result = evidence.savage_dickey(normal_mean(), {"x": 0.5}, fit=wrong, **SEED)
    assert "the full model may have missed" in " ".join(result.problems)


def test_an_imprecise_ratio_counts_only_where_it_finds_more_evidence_for_the_null():
    for log_bf, count in ((-5, 1), (5, 0)):
        found = {"separate fits": Estimate(0, 0.02), "averaged": Estimate(log_bf, 0.8)}
        assert len(density_ratio._against_separate_fits(found, [], 0.005).problems) == count


TERMS_AND_REASONS = {
    "exact": (set(), "exact sum"),
    "smc": ({"sampling"}, "1 unknown, few enough"),
    "cut prior": ({"sampling", "prior's mass"}, "Tempering"),
    "nested": ({"sampling"}, "method='nested'"),
    "trace": ({"sampling"}, "a trace was given"),
    "laplace": ({"sampling", "approximation"}, "method='laplace'"),
    "matrix-free": ({"sampling"}, "511 unknowns"),
    "annealing": ({"annealing"}, "Annealing in both"),
    "large default": (set(), "not Gaussian, since the model has 510"),
}


@pytest.mark.parametrize("name", TERMS_AND_REASONS)
def test_the_budget_adds_up_and_the_method_has_its_reason(name):
    fit, (terms, reason) = healthy(name), TERMS_AND_REASONS[name]
    assert terms <= fit.budget.keys() and reason in fit.reason
    assert sum(term**2 for term in fit.budget.values()) == pytest.approx(fit.se**2, rel=1e-12)


def test_scatter_between_runs_is_a_term_of_its_own():
    fit = FIRES["scatter"]()
    runs = [fit.estimates[f"run {i}"].log_z for i in (1, 2)]
    assert fit.se == pytest.approx(abs(runs[0] - runs[1]) / 2) == fit.budget.se
    assert fit.budget["scatter between runs"] > 0.99 * fit.se


def test_a_term_that_both_runs_have_survives_their_mean():
    budgets = [Budget({"sampling": 0.03, "unfilled tail": 0.04}), Budget({"sampling": 0.04})]
    mean = tempered.mean_of([Estimate(0.0, budget.se) for budget in budgets])
    found = tempered.budget_of_mean(budgets, mean)
    assert found == pytest.approx({"sampling": 0.025, "unfilled tail": 0.02})
    assert found.se == pytest.approx(mean.se)


def test_a_tail_that_cannot_be_filled_is_a_term_of_its_own(monkeypatch):
    monkeypatch.setattr(refine, "TAILS", replace(refine.TAILS, most=0))
    fit = log_evidence(few_groups().model, **SEED)
    assert fit.budget["unfilled tail"] > 0 and fit.budget.se == pytest.approx(fit.se)


def test_a_large_model_without_a_gradient_is_tempered(monkeypatch):
    monkeypatch.setattr(choice, "MOST_FOR_TEMPERING", 2)
    model = model_of(lambda: pm.Normal("y", pm.Poisson("k", 3, shape=4).cumsum(), observed=Y))
    estimator, reason = choice.choose(compile_graph(read_model(model)), "auto")
    assert estimator is tempered.by_tempering and "gradient" in reason


def test_checks_budget_reason_and_notes_are_saved(tmp_path):
    fit = replace(FIRES["edge of the prior"](), notes=["A note."])
    fit.save(tmp_path / "fit.nc")
    copy = load(tmp_path / "fit.nc")
    for name in ("checks", "budget", "reason", "notes", "problems"):
        assert getattr(copy, name) == getattr(fit, name)
    assert repr(copy) == repr(fit) and repr(copy).endswith("\nA note.")
    assert repr(copy.checks) == repr(fit.checks) and repr(copy.budget) == repr(fit.budget)
