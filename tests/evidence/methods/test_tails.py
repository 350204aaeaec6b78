"""Posteriors whose far parts tempering loses: the evidence and the draws must still hold them."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from bayeszoo.evidence import log_evidence
from bayeszoo.inference import sample
from bayeszoo.inference.adapter import compile_graph, read_model
from bayeszoo.inference.monitor import stream
from bayeszoo.inference.smc import tempering
from bayeszoo.inference.smc.moves import Guide, best_of
from bayeszoo.inference.smc.population import Population
from bayeszoo.inference.target import Meter, Particles
from checks import assert_right
from reference.tails import TAILED, few_groups, shares_beyond
from scipy import stats

pytestmark = pytest.mark.usefixtures("whole_model")
QUICK = ["few_groups", "default_anova", "few_counts", "separation", "bent_chain"]


def assert_tails_are_right(shares, draws):
    # A chain's draws are counted as worth half as many independent ones.
    assert np.abs(shares - 0.025).max() < 4 * np.sqrt(0.025 * 0.975 / (draws / 2)), shares


def assert_unbiased(name, seeds):
    problem = TAILED[name]()
    fits = [log_evidence(problem.model, random_seed=seed) for seed in range(seeds)]
    for fit in fits:
        assert_right(fit, problem.log_z, largest_se=0.02, slack=0.002)
    z = [(fit.log_z - problem.log_z) / fit.se for fit in fits]
    assert abs(np.mean(z)) < 3.5 / np.sqrt(seeds), z
    assert_tails_are_right(
        np.mean([shares_beyond(problem, x.idata) for x in fits], 0), 2000 * seeds
    )


@pytest.mark.parametrize("name", QUICK)
def test_the_evidence_and_the_draws_hold_the_tails(name):
    assert_unbiased(name, seeds=4)


@pytest.mark.slowest
@pytest.mark.slow
@pytest.mark.parametrize("name", TAILED)
def test_no_kind_is_biased(name):
    assert_unbiased(name, seeds=2 if name == "ridge" else 12)


def test_draws_by_smc_hold_the_tails():
    problem = few_groups()
    idata = sample(problem.model, "smc", draws=2000, random_seed=1)
    assert_tails_are_right(shares_beyond(problem, idata), 8000)


def test_a_trace_that_lacks_a_tail_gives_the_right_evidence_or_says_so():
    problem = few_groups()
    draws = sample(problem.model, "smc", draws=5000, chains=2, random_seed=2).posterior
    kept = np.flatnonzero(problem.cdf(draws["spread"].values.ravel()) < 0.96)[:8000]
    arrays = {
        name: (x.dims, x.values.reshape(-1, *x.shape[2:])[kept].reshape(4, -1, *x.shape[2:]))
        for name, x in draws.items()
    }
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})
    fit = log_evidence(problem.model, idata=trace, random_seed=1)
    assert abs(fit.log_z - problem.log_z) < 4 * fit.se < 0.08
    assert abs(fit.log_z - problem.log_z) < abs(fit.estimates["trace"].log_z - problem.log_z)


def test_a_proposal_whose_own_density_overflows_is_never_accepted():
    class Wild:
        def draw(self, count, rng):
            return np.full((count, 2), 1e200)

        def log_density(self, points):
            return -(points**2).sum(axis=1)

    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("x", shape=2), observed=[0.3, 0.6])
    compiled, meter = compile_graph(read_model(model)), Meter()
    state = tempering.step(
        compiled,
        tempering.start(compiled, tempering.Settings.for_model(compiled), [1], meter),
        meter,
    )
    population = Population.at(compiled, state, meter, stream([1], 0))
    mover = population.mover
    mover.guides = [Guide(x.points, x.metric, x.mixture, Wild()) for x in mover.guides]
    with np.errstate(all="ignore"):
        moved = mover.move(population.particles, "independent")[0]
    np.testing.assert_array_equal(moved.points, population.particles.points)


def test_choosing_among_draws_keeps_the_distribution():
    rng, count = np.random.default_rng(0), 20_000
    x = np.r_[rng.normal(size=count), rng.normal(1, 2, 3 * count)]
    weights = stats.norm.logpdf(x) - stats.norm.logpdf(x, 1, 2)
    chosen = best_of(Particles(x[:, None], x, x), weights, count, rng).base
    assert 0.3 < np.mean(chosen != x[:count]) < 0.9
    assert stats.kstest(chosen, "norm").pvalue > 0.001
