import json
import pickle

import h5netcdf
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from bayeszoo.evidence import EvidenceError, bayes_factor, compare, load, log_evidence
from scipy import special, stats

X = np.linspace(-1, 1, 20)
Y = 1 + 0.9 * X + np.random.default_rng(0).normal(0, 0.5, 20)


def polynomial(degree, y=Y):
    with pm.Model() as model:
        mean = np.vander(X, degree + 1) @ pm.Normal("c", 0, 3, shape=degree + 1)
        pm.Normal("y", mean, 0.5, observed=y)
    return model


def test_table_matches_the_closed_forms():
    prior = {0: 1, 1: 1, 2: 8}
    result = compare({k: polynomial(k) for k in prior}, prior, random_seed=0)
    log_z = []
    for degree, row in result.table.iterrows():
        design = np.vander(X, degree + 1)
        log_z.append(
            stats.multivariate_normal(cov=9 * design @ design.T + np.eye(20) / 4).logpdf(Y)
        )
        top = stats.norm.logpdf(Y, design @ np.linalg.lstsq(design, Y)[0], 0.5).sum()
        k = degree + 1
        assert (row.k, row.n) == (k, 20)
        assert (row.aic, row.bic) == pytest.approx((2 * k - 2 * top, k * np.log(20) - 2 * top))
        assert row.log_occam == pytest.approx(log_z[-1] - top, abs=4 * row.se)
    expected = special.softmax(np.array(log_z) + np.log([1, 1, 8]))
    assert (abs(result.table.probability - expected) <= 4 * result.table.probability_se).all()
    assert result.best == expected.argmax() and result.reliable
    assert len(result.plot().get_yticklabels()) == 3


@pytest.mark.parametrize("seed", range(4))
def test_an_unbounded_likelihood_has_no_criteria(seed):
    y = np.random.default_rng(0).normal(np.repeat([-2.0, 2.0], 15))
    with pm.Model() as model:
        means, scales = pm.Normal("mean", 0, 3, shape=2), pm.HalfNormal("scale", 2, shape=2)
        pm.NormalMixture("y", [0.5, 0.5], means, scales, observed=y)
    result = compare({"mixture": model}, target_se=0.1, random_seed=seed)
    assert result.table[["aic", "bic", "log_occam"]].isna().all(axis=None)
    assert "without bound as 'scale[" in result.notes[0]


def test_criteria_maximise_over_a_discrete_parameter():
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 0, 100), 0.5, observed=30)
    row = compare({"a": model}, random_seed=0).table.loc["a"]
    assert (row.k, row.log_l_max) == (1, pytest.approx(stats.binom.logpmf(30, 60, 0.5)))


def test_redundant_variables_are_not_counted_as_parameters():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b", shape=3)[0] * (1 + 0 * X), observed=Y)
    assert compare({"a": model}, random_seed=0).table.k["a"] == 1


def test_outcomes_with_equal_counts_in_another_order_are_flagged():
    models = []
    for y in ([1, 1, 0, 0], [0, 1, 0, 1]):
        with pm.Model() as model:
            pm.Bernoulli("y", logit_p=pm.Normal("slope") * X[:4], observed=y)
        models.append(model)
    assert "different orders" in bayes_factor(*models, random_seed=0).problems[0]


@pytest.mark.parametrize(
    "labels", [pd.date_range("2020", periods=20), pd.period_range("2020", periods=20, freq="M")]
)
def test_fits_with_date_coordinates_can_be_saved(labels, tmp_path):
    with pm.Model(coords={"day": labels}) as model:
        pm.Normal("y", pm.Normal("x"), observed=Y, dims="day")
    fit = log_evidence(model, random_seed=0)
    fit.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc", model).idata.equals(fit.idata)


def test_different_data_are_refused_before_any_fit():
    with pytest.raises(EvidenceError, match="different data"):
        compare({"a": polynomial(1), "b": polynomial(1, Y + 1e-9)})


def test_a_huge_bayes_factor_prints_and_names_stay_text():
    models = {}
    for name, mean in (("<b>", 0.0), ("far", 100.0)):
        with pm.Model() as models[name]:
            pm.Normal("y", mean, observed=0.0)
    factor = bayes_factor(*models.values(), prior_odds=0.5)
    assert factor.log_bf == pytest.approx(5000) and factor.probability == 1
    assert "BF = 2.97e+2171" in repr(factor) and "strong evidence for the first" in repr(factor)
    assert "<b>" not in compare(models)._repr_html_()


def test_a_saved_fit_opens_whole(tmp_path):
    fit = log_evidence(polynomial(1), "laplace", random_seed=0)
    fit.save(tmp_path / "fit.nc")
    for copy in (load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        for name in ("log_z", "se", "method", "problems", "estimates", "basis", "split"):
            assert getattr(copy, name) == getattr(fit, name)
        assert copy.idata.equals(fit.idata)
        assert compare({"a": copy}).table.equals(compare({"a": fit}).table)


def test_a_newer_format_is_refused(tmp_path):
    log_evidence(polynomial(0), random_seed=0).save(tmp_path / "fit.nc")
    with h5netcdf.File(tmp_path / "fit.nc", "a") as file:
        file.attrs["bayeszoo"] = json.dumps({"format_version": 99})
    with pytest.raises(ValueError, match="Upgrade bayeszoo"):
        load(tmp_path / "fit.nc")
