"""A referee's questions about a mixed model: right, and without tempering it."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from bayeszoo import evidence
from bayeszoo.evidence.checks import Checks
from bayeszoo.evidence.methods import choice
from bayeszoo.evidence.referee import density_ratio
from bayeszoo.inference import sample, sampling
from checks import assert_right
from scipy import special, stats

RNG = np.random.default_rng(0)  # the data are simulated
N, K = 24, 6
GROUP, X = np.arange(N) % K, RNG.normal(size=N)
Y = 0.3 * X + RNG.normal(size=K)[GROUP] + RNG.normal(0, 0.5, N)
DESIGN, SCALES = np.c_[X, np.eye(K)[GROUP]], np.exp(np.linspace(-12, 2.5, 291))
SEED = {"random_seed": 0}
QUIET = SEED | {"progressbar": False}


def mixed(width=1.0):
    with pm.Model() as model:
        effects = pm.Normal("a", 0, pm.HalfNormal("s"), shape=K)
        pm.Normal("y", pm.Normal("slope", 0, width) * X + effects[GROUP], 0.5, observed=Y)
    return model


def given_scale(s, width=1.0, rows=N):
    """The log likelihood, and the posterior mean and sd of the slope and the effects."""
    prior, x = np.diag([width**2] + [s**2] * K), DESIGN[:rows]
    covariance = x @ prior @ x.T + 0.25 * np.eye(rows)
    gain = prior @ x.T @ np.linalg.inv(covariance)
    sds = np.sqrt(np.diag(prior - gain @ x @ prior))
    return stats.multivariate_normal(cov=covariance).logpdf(Y[:rows]), gain @ Y[:rows], sds


def exact(**options):
    """Log Z, the weights on SCALES, and the means and sds at each."""
    heights, means, sds = map(
        np.array, zip(*(given_scale(s, **options) for s in SCALES), strict=True)
    )
    masses = heights + stats.halfnorm.logpdf(SCALES) + np.log(SCALES * 0.05)
    return special.logsumexp(masses), special.softmax(masses), means, sds


LOG_Z, WEIGHTS, MEANS, SDS = exact()


def above(column, cut):
    return WEIGHTS @ stats.norm.sf(cut, MEANS[:, column], SDS[:, column])


@pytest.fixture
def no_tempering(monkeypatch):
    for place in (choice, "by_tempering"), (density_ratio, "_bridged"), (sampling, "_populations"):
        monkeypatch.setattr(*place, lambda *_: pytest.fail("The whole model was tempered."))


@pytest.fixture(scope="module")
def fit():
    return evidence.log_evidence(mixed(), **QUIET)


def test_savage_dickey_starts_from_a_fit(fit, no_tempering):
    slope = evidence.savage_dickey(fit, {"slope": 0.0}, **QUIET)
    assert_right(slope, LOG_Z - exact(width=0.0)[0])
    assert slope.fits[0] is fit
    assert_right(evidence.savage_dickey(fit, {"s": 0.0}, **QUIET), LOG_Z - given_scale(0.0)[0])


def test_a_hypothesis_about_one_effect(no_tempering):
    cut = round(float(WEIGHTS @ MEANS[:, 1]), 1)
    before = stats.norm.sf(cut / SCALES) @ (stats.halfnorm.pdf(SCALES) * SCALES * 0.05)
    result = evidence.hypothesis(mixed(), f"a[0] > {cut}", **SEED)
    assert_right(result, special.logit(above(1, cut)) - special.logit(before), 0.02)
    inside, outside = result.fits
    assert_right(inside, LOG_Z + np.log(above(1, cut) / before))
    assert (
        inside.idata.posterior["a"][..., 0].min() > cut > outside.idata.posterior["a"][..., 0].max()
    )


@pytest.mark.parametrize("against", ["unrestricted", "slope < 0.4"])
def test_a_hypothesis_against_another_rival(fit, no_tempering, against):
    truth = np.log(above(0, 0.3) / stats.norm.sf(0.3))
    truth -= 0 if against == "unrestricted" else np.log((1 - above(0, 0.4)) / stats.norm.cdf(0.4))
    assert_right(evidence.hypothesis(fit, "slope > 0.3", against, **SEED), truth, 0.02)


def test_the_error_of_the_odds_matches_their_scatter(fit, no_tempering):
    truth = special.logit(above(0, 0.3)) - special.logit(stats.norm.sf(0.3))
    found = [evidence.hypothesis(fit, "slope > 0.3", random_seed=i) for i in range(20)]
    squares = sum(((x.log_bf - truth) / x.se) ** 2 for x in found)
    assert 1e-3 < stats.chi2(20).cdf(squares) < 1 - 1e-3


def test_a_side_that_no_draw_reaches_is_fitted(fit):
    truth = np.log(above(0, 1.1) / (1 - above(0, 1.1))) - special.logit(stats.norm.sf(1.1))
    result = evidence.hypothesis(fit, "slope > 1.1", **SEED)
    assert truth < -12 and result.method != "posterior odds"
    assert_right(result, truth)


def test_a_saved_fit_gives_its_own_draws_where_they_are_enough(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "fit.nc")
    saved = evidence.load(tmp_path / "fit.nc", mixed())
    cut = round(float(WEIGHTS @ MEANS[:, 0]), 2)
    truth = special.logit(above(0, cut)) - special.logit(stats.norm.sf(cut))
    assert_right(evidence.hypothesis(saved, f"slope > {cut}", **SEED), truth, 0.02)
    monkeypatch.setattr(choice, "estimate", lambda *_, **__: pytest.fail("It was fitted again."))
    assert_right(evidence.hypothesis(saved, f"slope > {cut}", target_se=0.2, **SEED), truth, 0.2)


def test_a_prior_with_a_constraint_of_its_own():
    with mixed() as model:
        pm.Potential("cut", pm.math.switch(model["slope"] > 0, 0, -np.inf))
    result = evidence.hypothesis(model, "slope > 0.3", potentials={"cut": "prior"}, **SEED)
    after, before = above(0, 0.3) / above(0, 0), 2 * stats.norm.sf(0.3)
    assert_right(result, special.logit(after) - special.logit(before))


def test_sensitivity_and_accumulation(fit, no_tempering):
    null = evidence.log_evidence(pm.do(mixed(), {"slope": 0.0}), **QUIET)
    curve = evidence.prior_sensitivity(fit, null, "slope", **SEED)
    assert len(curve.table) == 21 and curve.n_fits <= 5
    growth = evidence.accumulate(fit, null, [3, 12, N], **SEED)
    for result, option in (curve, "width"), (growth, "rows"):
        assert result.reliable
        for at, (log_bf, se) in result.table[["log_bf", "se"]].iloc[::2].iterrows():
            truth = exact(**{option: at})[0] - exact(**{option: at} | {"width": 0.0})[0]
            assert abs(log_bf - truth) < 4 * se + 1e-4 and se < 0.05


@pytest.mark.parametrize(
    "ask",
    [
        lambda x, _: evidence.savage_dickey(x, {"slope": 0.0}, **QUIET),
        lambda x, _: evidence.hypothesis(x, "slope > 0.3", **SEED),
        lambda x, _: evidence.hypothesis(x, "slope > 1.1", target_se=0.2, **SEED),
        lambda x, y: evidence.accumulate(x, y, [N], **SEED),
        lambda x, y: evidence.calibrate({"a": x, "b": y}, 10, **QUIET),
    ],
)
def test_a_fit_brings_its_doubts(fit, ask):
    problems = ask(replace(fit, checks=Checks(["A doubt."])), mixed(3.0)).problems
    assert any(problem.endswith("A doubt.") for problem in problems)


def test_draws_of_the_whole_model(no_tempering):
    drawn = sample(mixed(), "smc", draws=700, chains=3, **QUIET).posterior
    assert drawn["a"].shape == (3, 700, K)
    for values, column in (drawn["slope"], 0), (drawn["a"][..., 2], 3):
        cdf = np.vectorize(lambda x, column=column: 1 - above(column, x))
        assert stats.kstest(np.ravel(values), cdf).pvalue > 1e-3
    assert abs(drawn["s"].mean() - WEIGHTS @ SCALES) < 4 * drawn["s"].std() / np.sqrt(1400)
