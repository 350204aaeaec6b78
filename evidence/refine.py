"""From one run's particles to its evidence: bridge in rounds, until the error is small enough.

Each round lengthens the chains, and may refit the proposals to the round before. Only the last
round's draws are used, and never with a proposal that was fitted to their own half.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..inference.monitor import Monitor
from ..inference.moves import halves
from ..inference.population import Population
from .annealing import Crossing, annealed_bridge
from .bridge import Bridge, bridge, importance, log_weights, pareto_shape
from .result import Estimate

_MOST_STORED_NUMBERS = 8_000_000
_MOST_DRAWN_NUMBERS = 500_000  # at one time
_MOST_DRAWS = 2_000_000
_TRUST = 0.15
# Where no proposal fits well, the posterior has narrow parts that chains take long to fill.
_GOOD_OVERLAP, _LONG_CHAINS = 0.68, 32
_POOR_OVERLAP = 0.08
_FEWEST_CROSSINGS = 50


@dataclass(frozen=True)
class Refined:
    population: Population
    bridge: Bridge
    importance: Estimate
    pareto_shape: float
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
        return self.bridge.crossings >= _FEWEST_CROSSINGS and self.drift < 4 and not self.missed


def refine(population: Population, wanted: float, budget: float, monitor: Monitor) -> Refined:
    """Work towards a standard error of ``wanted``, spending at most about ``budget``."""
    target, meter = population.target, population.target.meter
    count, limit = len(population.particles), meter.work + budget
    longest = max(4, _MOST_STORED_NUMBERS // (count * target.dimension))
    states, rounds, previous, can_anneal = 2, 0, np.inf, target.dimension > 2
    population.settle(monitor)
    while True:
        before = meter.work
        thinning = -(-states // longest)
        population.advance(states // thinning, monitor, thinning)
        # Proposal draws cost one evaluation each, where a state may cost a whole trajectory.
        draws = int(np.clip(1.5 * (meter.work - before) / target.cost, 0, _MOST_DRAWS))
        result = _bridge_round(population, draws)
        awkward = result.bridge.overlap < _GOOD_OVERLAP and not target.model.calls_python
        # As chains fill the narrow parts the estimate creeps up. Its last rise hints at the rest.
        rise, previous = max(0.0, result.bridge.log_z - previous), result.bridge.log_z
        result = replace(result, bridge=result.bridge.widened(awkward * rise / np.sqrt(2)))
        shortfall = (result.bridge.se / wanted) ** 2
        monitor.report("Bridging", min(1.0, 1 / max(shortfall, 1e-9)))
        if (
            shortfall <= 1 and result.sound and (states >= _LONG_CHAINS or not awkward)
        ) or monitor.expired:
            return result
        if awkward and target.dimension > 2:
            population.mover.gradients = target.model.has_gradient
            population.mover.tuning.exploration = 0.6
        rounds += 1
        poor = result.bridge.overlap < _POOR_OVERLAP and shortfall > 10
        if poor and rounds > 1 and can_anneal and target.model.has_gradient:
            annealed = _annealed(result, wanted, (limit - meter.work) / 2, monitor)
            if annealed.bridge.se < 2 * wanted and annealed.sound:
                return annealed
            can_anneal = False
        growth = min(
            4 if awkward and states < _LONG_CHAINS else np.clip(1.2 * shortfall, 1.5, 4),
            (limit - meter.work) / (meter.work - before),
        )
        hopeless = rounds > 3 and result.bridge.crossings < 10
        if hopeless or not growth >= 1:
            return result
        states = int(np.ceil(states * growth))
        strays = result.stuck.mean() > 0.002
        if strays:
            population.review(result.stuck, result.bridge.log_z)
        if result.bridge.overlap < 0.9 or strays or not result.sound:
            population.refit(thorough=shortfall > 2 or awkward)
            population.settle(monitor, states // 8)


def _bridge_round(population: Population, draws: int) -> Refined:
    target, rng = population.target, population.mover.rng
    at_posterior, at_proposal = [], []
    undefined = target.meter.undefined
    for half, guide in zip(halves(len(population.particles)), population.mover.guides, strict=True):
        states = [state[half] for state in population.history]
        points = np.vstack([state.points for state in states])
        ratios = np.concatenate([state.log_density for state in states])
        at_posterior.append(
            (ratios - guide.proposal.log_density(points)).reshape(len(states), -1).T
        )
        batches = -(-draws * target.dimension // _MOST_DRAWN_NUMBERS)
        for _ in range(batches):
            drawn = target.evaluate(guide.proposal.draw(-(-draws // batches), rng))
            at_proposal.append(log_weights(drawn, guide.proposal))
    posterior, proposal = np.vstack(at_posterior), np.concatenate(at_proposal)
    # Chains fill the posterior's tails last, which biases the optimal bridge downwards. Leaning on
    # the proposal's draws removes most of that, and the change shows how much may be left.
    result = bridge(posterior, proposal, trust=_TRUST)
    lean = result.log_z - bridge(posterior, proposal).log_z
    shape = pareto_shape(proposal)
    unseen = _unseen_mass(posterior - result.log_z, proposal - result.log_z, shape)
    # Both runs lack the same tail, so this part is counted twice to survive their averaging.
    result = result.widened(lean / 2).widened(np.sqrt(2) * unseen)
    # Such chains may hold their share of the mass, or none at all.
    stuck = posterior.min(axis=1) > np.partition(proposal, -3)[-3]
    result = result.widened(-np.sqrt(2) * np.log1p(-min(stuck.mean(), 0.99)))
    share = (target.meter.undefined - undefined) / len(proposal)
    drift = _drift(posterior, result.log_z)
    return Refined(population, result, importance(proposal), shape, share, stuck, drift)


def _unseen_mass(posterior: NDArray, proposal: NDArray, shape: float) -> float:
    """The mass past the largest weight, judged by the weights' tail, that no chain holds."""
    shape = min(max(shape, 0.0), 0.75)
    fifth = np.partition(proposal, -5)[-5]
    beyond = np.exp(min(fifth + shape * np.log(5), 50.0)) / len(proposal) / (1 - shape)
    # Chains that hold such weights show the tail as it is, with no need to extrapolate.
    witnesses = (posterior > fifth).any(axis=1).sum()
    return float(min(beyond / (1 + witnesses / 5), 1.0))


def _drift(ratios: NDArray, log_z: float) -> float:
    """Chains that have reached the posterior give the same terms early and late."""
    if ratios.shape[1] < 2:
        return 0.0
    terms = 1 / (1 + np.exp(ratios - log_z))
    middle = ratios.shape[1] // 2
    change = terms[:, middle:].mean(axis=1) - terms[:, :middle].mean(axis=1)
    return float(abs(change.mean()) / (change.std() / np.sqrt(len(change)) + 1e-4 * terms.mean()))


def _annealed(plain: Refined, wanted: float, budget: float, monitor: Monitor) -> Refined:
    population = plain.population
    mover, points = population.mover, population.particles.points
    if not mover.gradients:
        mover.gradients = True
        population.refit()
    references = [guide.metric for guide in mover.guides]
    crossing = Crossing.tuned(population.target, references, points, mover.rng)
    sides = [points[half] for half in halves(len(points))]
    result, forward = annealed_bridge(crossing, sides, wanted, budget, mover.rng, monitor)
    shape = pareto_shape(forward)
    return Refined(
        population, result, importance(forward), shape, plain.undefined_share, plain.stuck, 0.0
    )
