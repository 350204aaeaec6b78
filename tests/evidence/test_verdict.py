"""Wrong results are flagged, and right ones can be reproduced."""

import numpy as np
import pymc as pm
import pytest
from bayeszoo.evidence import log_evidence
from bayeszoo.evidence.api import evidence_of
from bayeszoo.evidence.methods.bridge import bridge, pareto_shape
from bayeszoo.evidence.methods.tempered import by_tempering
from bayeszoo.inference.adapter import read_model
from bayeszoo.inference.monitor import monitored
from bayeszoo.inference.smc.tempering import Settings
from checks import assert_right
from reference import kinds, suite
from scipy import stats

HARD = [lambda: suite.lines(5), suite.log_gamma, lambda: suite.schools(100), kinds.horseshoe]


def starved(model, target_se, seed, monitor):
    settings = Settings(particles=60, first_draws=60, memory=0.9, most_moves=1, gradients=False)
    return by_tempering(model, target_se, seed, monitor, settings, most_work=2e7)


def test_a_starved_sampler_is_flagged_whenever_it_is_wrong():
    wrong = 0
    for problem in HARD:
        model, truth = problem()
        for seed in range(3):
            with monitored(False) as monitor:
                fit = evidence_of(read_model(model), starved, 0.02, [seed], monitor)
            if abs(fit.log_z - truth) > 0.2:
                wrong += 1
                assert not fit.reliable
    assert wrong >= 6


@pytest.mark.parametrize("seed", [100, 101, 103])
def test_particles_left_behind_in_aliases_do_not_inflate_the_evidence(seed):
    model, truth = kinds.periodic(seed)
    assert_right(log_evidence(model, random_seed=seed), truth)


def test_a_very_narrow_spike_on_top_of_the_mode_is_found():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, shape=2)
        slab, spike = (pm.logp(pm.Normal.dist([1.0, 0.5], sd), x).sum() for sd in (1.0, 1e-4))
        pm.Potential("likelihood", pm.math.logaddexp(np.log(0.1) + slab, np.log(0.9) + spike))
    parts = [stats.norm.pdf([1.0, 0.5], 0, sd).prod() for sd in (np.sqrt(10), 3)]
    assert_right(log_evidence(model, random_seed=0), np.log(np.dot([0.1, 0.9], parts)))


def test_a_time_limit_says_what_was_reached():
    fit = log_evidence(suite.lines(5)[0], time_limit=1e-6, random_seed=0)
    assert not fit.reliable and "more time" in fit.problems[0]


def test_a_smaller_target_is_met():
    model, truth = suite.schools()
    fit = log_evidence(model, target_se=0.003, random_seed=0)
    assert fit.se < 0.0035 and abs(fit.log_z - truth) < 4 * fit.se


def test_the_seed_alone_fixes_the_numbers(monkeypatch):
    results = []
    for threads, seed in (("1", 3), ("5", 3), ("5", 4)):
        monkeypatch.setenv("BAYESZOO_THREADS", threads)
        fit = log_evidence(suite.bump()[0], random_seed=seed)
        results.append((fit.log_z, fit.se, fit.idata.posterior["mass"].sum().item()))
    assert results[0] == results[1] != results[2]


def test_the_bridge_error_matches_its_scatter_for_correlated_chains():
    rng, scores = np.random.default_rng(0), []

    def ratio(x):
        return 2.0 + stats.norm.logpdf(x) - stats.norm.logpdf(x, 1.0, 1.3)

    for _ in range(150):
        chains = 0.8 * rng.normal(size=(100, 1)) + 0.6 * rng.normal(size=(100, 10))
        result = bridge(ratio(chains), ratio(rng.normal(1.0, 1.3, 500)))
        scores.append((result.log_z - 2.0) / result.se)
    assert abs(np.mean(scores)) < 4 / np.sqrt(150)
    assert np.std(scores) == pytest.approx(1, abs=4 / np.sqrt(300))


@pytest.mark.parametrize("shape", [0.3, 0.9])
def test_pareto_shape_recovers_a_known_tail(shape):
    log_weights = shape * np.random.default_rng(0).exponential(size=100_000)
    assert pareto_shape(log_weights) == pytest.approx(shape, abs=4 * (1 + shape) / np.sqrt(950))


@pytest.mark.parametrize("option", [{"method": "harmonic"}, {"target_se": 0}, {"time_limit": -1}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        log_evidence(suite.schools()[0], **option)
