"""The shared sections on priors, against closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from bayeszoo.case_studies.toolkit import Report, add_scale_evidence, add_sensitivity
from bayeszoo.evidence import Sensitivity, log_evidence
from scipy import stats

FACTORS = [0.1, 0.5, 1.0, 2.0, 10.0]


@pytest.mark.parametrize(
    ("log_bf", "winner_only", "holds", "fragile"),
    [
        ([6, 5, 4, 3, -2], False, (0.1, 2), False),
        ([3, 2, 1.5, 0.5, -2], False, (0.1, 1), True),
        ([3, 2, 1.5, 0.5, -2], True, (0.1, 2), False),
        ([-3, -0.2, 0.5, 0.8, 2], True, (1, 10), True),
    ],
)
def test_the_warning_follows_the_curve(log_bf, winner_only, holds, fragile):
    columns = {"log_bf": np.array(log_bf, float), "se": 0.01, "refitted": True, "reliable": True}
    curve = Sensitivity("b", pd.DataFrame(columns, pd.Index(FACTORS, name="factor")), [], 5)
    report = Report("", {})
    add_sensitivity(report, {"a over b": curve, "untested": None}, "it", winner_only=winner_only)
    (summary,) = report.answer["sensitivity"]
    assert (summary["holds"], report.answer["fragile"]) == (holds, fragile)
    assert [x.startswith("The conclusion turns on a default") for x in report.warnings] == [
        True
    ] * fragile


@pytest.mark.parametrize(("noise", "fragile"), [(0.1, False), (1.0, True)])
def test_the_evidence_against_a_scale_has_its_prior_divided_out(noise, fragile):
    with pm.Model() as model:
        pm.Normal("y", pm.math.log(pm.LogNormal("scale", 0, 1)), noise, observed=3.0)
    variance = 1 / (1 + noise**-2)
    posterior = stats.norm(3 * variance / noise**2, np.sqrt(variance))
    draws = np.exp(posterior.ppf((np.arange(20_000) + 0.5) / 20_000))
    fit = log_evidence(model, "laplace", random_seed=0)
    chain = np.random.default_rng(0).permutation(draws)[None]  # free of sampling error
    fit.idata = {"posterior": {"scale": xr.DataArray(chain)}}
    report = Report("", {})
    add_scale_evidence(report, {"a prior": (fit, "scale")})
    curve = report.sections[0][1][-1].content
    exact = stats.norm.logpdf(3.0, np.log(curve["value"]), noise)
    np.testing.assert_allclose(curve["log_z"], exact - exact.max(), atol=0.01)
    assert bool(report.warnings) == fragile

    fit.idata, report = {"posterior": {"scale": xr.DataArray(draws[None])}}, Report("", {})
    report.section("A chain that only rises shows no curve")
    add_scale_evidence(report, {"a prior": (fit, "scale")})
    assert "scales" not in report.answer


@pytest.mark.parametrize("winner_only", [False, True])
def test_a_point_that_could_not_be_computed_is_no_change_of_verdict(winner_only):
    columns = {"log_bf": [-9, -8, -7, np.nan, np.nan], "se": 0.1, "refitted": True}
    curve = Sensitivity("b", pd.DataFrame(columns, pd.Index(FACTORS, name="factor")), ["zero"], 5)
    report = Report("", {})
    add_sensitivity(report, {"a over b": curve}, "it", winner_only=winner_only)
    assert report.answer["sensitivity"][0]["holds"] == (0.1, 1)
    assert "the whole range that could be computed" in report.sections[0][1][0].content
    (warning,) = report.warnings
    assert "could not be computed" in warning
