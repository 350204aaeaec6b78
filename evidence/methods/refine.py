"""From one run's particles to its evidence: bridge in rounds, until the error is small enough.

Each round lengthens the chains, and may refit the proposals to the round before. Only the last
round's draws are used, and never with a proposal that was fitted to their own half. A round
that is precise enough is kept only if a search finds no tail that it lacks.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...inference.monitor import Monitor
from ...inference.smc.population import Population, Weighing
from ...inference.smc.settings import TAILS
from ..result import Estimate
from .annealing import annealed_importance
from .bridge import Bridge, bridge, importance


@dataclass(frozen=True)
class _Bridging:
    # Below the optimum of 1, the bridge leans on the proposal's draws, which are exact, and not on
    # the chains, which fill the tails last.
    trust: float = 0.15
    draw_work: float = 1.5  # as a multiple of the chains' work in the round
    growth: tuple = (1.5, 4)  # of the chains in a round: a refit may save most of what is short
    refit_overlap: float = 0.9  # above this, a better proposal would save less than its fit costs
    good_overlap: float = 0.68  # below this, the posterior has narrow parts that fill slowly
    poor_overlap: float = 0.08  # below this, annealing costs less than enough plain draws
    stuck_share: float = 0.002  # of the chains: fewer bias log Z by a tenth of the usual error
    fewest_crossings: int = 50  # with fewer, the error of the error is too large to judge by
    most_stored: int = 8_000_000  # numbers in the chains' history, which is 64 MB
    most_draws: int = 2_000_000  # in a round, for the same reason


BRIDGING = _Bridging()


@dataclass(frozen=True)
class Refined:
    population: Population
    bridge: Bridge
    importance: Estimate
    undefined_share: float  # of the proposal's draws, at which the model gave NaN
    stuck: NDArray  # the chains that stayed where the proposal never came
    drift: float  # between early and late states of the chains, in standard errors

    @property
    def missed(self) -> bool:
        """Importance sampling needs no particles. Well above the bridge, it has found more mass."""
        excess = self.importance.log_z - self.bridge.log_z
        return excess > min(1.5, 0.05 + 4 * float(np.hypot(self.importance.se, self.bridge.se)))

    @property
    def sound(self) -> bool:
        enough = self.bridge.crossings >= BRIDGING.fewest_crossings
        return enough and self.drift < 4 and not self.missed


def refine(population: Population, wanted: float, budget: float, monitor: Monitor) -> Refined:
    """Work towards a standard error of ``wanted``, spending at most about ``budget``."""
    target, meter = population.target, population.target.meter
    count, limit = len(population.particles), meter.work + budget
    longest = max(4, BRIDGING.most_stored // (count * target.dimension))
    states, rounds, can_anneal = 2, 0, target.dimension > 2
    population.settle(monitor)
    while True:
        before = meter.work
        thinning = -(-states // longest)
        population.advance(states // thinning, monitor, thinning)
        # Proposal draws cost one evaluation each, where a state may cost a whole trajectory.
        draws = BRIDGING.draw_work * (meter.work - before) / target.cost
        weighed = population.weigh(int(min(draws, BRIDGING.most_draws)))
        result = _bridged(population, weighed)
        affordable = (limit - meter.work) / (meter.work - before)  # as a multiple of this round
        shortfall = (result.bridge.se / wanted) ** 2
        monitor.report("Bridging", min(1.0, 1 / max(shortfall, 1e-9)))
        rounds += 1
        if monitor.expired or (rounds > 3 and result.bridge.crossings < 10):
            return result
        if (shortfall <= 1 and result.sound) or not affordable >= 1:
            tail = population.missing_tail(weighed, result.bridge.log_z, result.bridge.se)
            if tail is None:
                return result
            if len(population.tails) == TAILS.most or not affordable >= 1 or monitor.expired:
                # Averaging two runs divides the error by root 2, but both may lack this tail.
                widened = result.bridge.widened("unfilled tail", np.sqrt(2) * tail.mass)
                return replace(result, bridge=widened)
            population.fill(tail, monitor)
            continue
        awkward = result.bridge.overlap < BRIDGING.good_overlap and not target.model.calls_python
        if awkward:
            population.explore_harder()
        poor = result.bridge.overlap < BRIDGING.poor_overlap and shortfall > 10
        if poor and rounds > 1 and can_anneal and target.model.has_gradient:
            annealed = _annealed(result, wanted, (limit - meter.work) / 2, monitor)
            if annealed.bridge.se < 2 * wanted and annealed.sound:
                return annealed
            can_anneal, affordable = False, max(1.0, affordable / 2)
        growth = np.clip(1.2 * shortfall, *BRIDGING.growth)
        states = int(np.ceil(states * min(growth, affordable)))
        strays = result.stuck.mean() > BRIDGING.stuck_share
        if strays:
            population.review(result.stuck, result.bridge.log_z)
        if result.bridge.overlap < BRIDGING.refit_overlap or strays or not result.sound:
            population.refit(thorough=shortfall > 2 or awkward)
            population.settle(monitor, states // 8)


def _bridged(population: Population, weighed: Weighing) -> Refined:
    posterior, proposal = weighed.at_chains, weighed.at_draws
    result = bridge(posterior, proposal, trust=BRIDGING.trust)
    # A chain whose weight always exceeds nearly every draw's is where the proposal never goes. That
    # may be a minor mode, in which tempering left chains out of all proportion to its mass.
    stuck = posterior.min(axis=1) > np.partition(proposal, -3)[-3]
    # If they have no mass at all, the bias is two standard errors of the mean of two such runs.
    result = result.widened("stuck chains", -np.log1p(-min(stuck.mean(), 0.99)) / np.sqrt(2))
    drift = _drift(posterior, result.log_z)
    return Refined(population, result, importance(proposal), weighed.undefined_share, stuck, drift)


def _drift(ratios: NDArray, log_z: float) -> float:
    """Chains that have reached the posterior give the same terms early and late."""
    if ratios.shape[1] < 2:
        return 0.0
    terms = 1 / (1 + np.exp(ratios - log_z))
    middle = ratios.shape[1] // 2
    change = terms[:, middle:].mean(axis=1) - terms[:, :middle].mean(axis=1)
    return float(abs(change.mean()) / (change.std() / np.sqrt(len(change)) + 1e-4 * terms.mean()))


def _annealed(plain: Refined, wanted: float, budget: float, monitor: Monitor) -> Refined:
    run = plain.population
    result, forward = annealed_importance(
        run.target, run.gaussians(), run.particles.points, wanted, budget, run.rng, monitor
    )
    return replace(plain, bridge=result, importance=importance(forward), drift=0.0)
