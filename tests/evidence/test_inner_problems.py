"""What an inner fit doubts, and any estimate that contradicts the answer, reaches the caller."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from bayeszoo import evidence
from bayeszoo.evidence import Checks, Estimate, log_evidence
from bayeszoo.evidence.methods import choice, nested, sandwich, trace
from bayeszoo.evidence.methods.refine import Refined
from bayeszoo.evidence.referee import calibration, density_ratio, sensitivity

Y = np.array([0.3, 1.9, 1.1, 0.6])
SEED = {"random_seed": 0}


def normal_mean(width=2.0):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, width), observed=Y)
    return model


def spoil(monkeypatch, module, name, change):
    """Pass each result of one of the module's functions through ``change``."""
    real = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *x, **more: change(real(*x, **more)))


def doubted(fit):
    return replace(fit, checks=["A doubt."])


def said(result):
    return " ".join(result.problems)


def exact_trace():
    x = Y.sum() / 4.25 + np.random.default_rng(0).normal(size=(2, 200)) / np.sqrt(4.25)
    return xr.DataTree.from_dict({"posterior": xr.Dataset({"x": (["chain", "draw"], x)})})


def test_nested_sampling_passes_on_the_doubts_of_its_check(monkeypatch):
    spoil(monkeypatch, nested, "by_tempering", lambda x: replace(x, inner=Checks(["A doubt."])))
    assert "A doubt." in said(log_evidence(normal_mean(), "nested", target_se=0.1, **SEED))


def test_a_trace_whose_further_sampling_is_unsound_is_flagged(monkeypatch):
    monkeypatch.setattr(Refined, "sound", False)
    monkeypatch.setattr(trace, "MOST_WORK", 1e8)
    fit = log_evidence(normal_mean(), idata=exact_trace(), target_se=1e-3, **SEED)
    assert "has not settled" in said(fit)


def test_a_trace_that_importance_sampling_contradicts_is_flagged(monkeypatch):
    spoil(monkeypatch, trace, "importance", lambda x: Estimate(x.log_z + 1, x.se))
    assert "Importance sampling" in said(log_evidence(normal_mean(), idata=exact_trace(), **SEED))


def counts(second_peak=False):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 5, 1, shape=510), observed=np.arange(510) % 4 + 3)
        if second_peak:
            x = pm.Normal("x", shape=40, initval=np.full(40, 0.4))
            pm.Normal("square", x.mean() ** 2, 0.005, observed=0.2)
    return model


@pytest.mark.parametrize("method", [pytest.param("auto", marks=pytest.mark.slow), "bridge"])
def test_a_large_model_with_a_peak_that_no_chain_visits_is_flagged(method, monkeypatch):
    monkeypatch.setattr(choice, "MOST_FOR_TEMPERING", 500)
    monkeypatch.setattr(sandwich, "_WORK", 4e8)
    assert "another peak" in said(log_evidence(counts(True), method, target_se=3, **SEED))


@pytest.mark.parametrize(
    ("shifts", "message"), [((-99, -99), "at least"), ((50, -50), "above the")]
)
def test_bounds_that_contradict_the_sandwich_are_reported(shifts, message, monkeypatch):
    monkeypatch.setattr(choice, "MOST_FOR_TEMPERING", 500)
    monkeypatch.setattr(sandwich, "_WORK", 4e8)
    spoil(monkeypatch, sandwich, "_cross", lambda x: (x[0] + shifts[0], x[1] + shifts[1]))
    assert message in said(log_evidence(counts(), target_se=10, **SEED))


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_density_ratio_that_contradicts_the_separate_fits_is_reported(shift):
    fit = log_evidence(normal_mean(), **SEED)
    wrong = replace(fit, log_z=fit.log_z + shift)
    assert evidence.savage_dickey(normal_mean(), {"x": 0.5}, fit=fit, **SEED).reliable
    result = evidence.savage_dickey(normal_mean(), {"x": 0.5}, fit=wrong, **SEED)
    assert "density ratio gives" in said(result)


def test_an_imprecise_ratio_counts_only_where_it_finds_more_evidence_for_the_null():
    for log_bf, count in ((-5, 1), (5, 0)):
        found = {"separate fits": Estimate(0, 0.02), "averaged": Estimate(log_bf, 0.8)}
        assert len(density_ratio._against_separate_fits(found, [], 0.005).problems) == count


def test_a_width_whose_fit_the_other_draws_contradict_is_reported(monkeypatch):
    spoil(monkeypatch, sensitivity, "refit", lambda fit: replace(fit, log_z=fit.log_z - 2))
    curve = evidence.prior_sensitivity(normal_mean(), normal_mean(3), "x", [2], **SEED)
    assert "missed a mode" in said(curve)


def test_a_width_whose_prior_mass_is_in_doubt_is_fitted(monkeypatch):
    spoil(monkeypatch, sensitivity, "prior_mass", lambda x: (x[0], Checks(["A doubt."])))
    curve = evidence.prior_sensitivity(normal_mean(), normal_mean(3), "x", [0.8, 2], **SEED)
    assert curve.table["refitted"].all()


def test_accumulation_checks_its_last_point_against_the_whole_fit():
    first, second = (log_evidence(normal_mean(width), **SEED) for width in (2, 3))
    assert evidence.accumulate(first, second, [4], **SEED).reliable
    wrong = replace(first, log_z=first.log_z + 1)
    assert "Two fits of the first model" in said(evidence.accumulate(wrong, second, [4], **SEED))


def test_calibration_gives_the_doubts_of_its_prior_draws_and_of_its_fits(monkeypatch):
    with normal_mean() as cut:
        pm.Potential("positive", pm.math.switch(cut["x"] > 0, 0, -np.inf))
    spoil(monkeypatch, calibration, "refit", doubted)
    models, roles = {"cut": cut, "whole": normal_mean()}, {"positive": "prior"}
    problems = said(evidence.calibrate(models, 10, potentials=roles, target_se=0.3, **SEED))
    assert "prior of 'cut': A doubt." in problems and "In the first: A doubt." in problems


def test_averaged_draws_carry_the_problems_of_their_weights():
    fits = {width: doubted(log_evidence(normal_mean(width), **SEED)) for width in (2, 3)}
    with pytest.warns(UserWarning, match="not reliable"):
        averaged = evidence.average_parameters(evidence.compare(fits), **SEED)
    assert averaged["posterior"].attrs["problems"].count("A doubt.") == 2
