"""One independent run: temper to the posterior, look for missed modes, then go on sampling it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ..adapter import CompiledModel
from ..batch import in_parallel
from ..monitor import Monitor, expired, stream, until_expired
from ..proposals.choice import Guarded, best_proposal, log_weights
from ..proposals.gaussian import Gaussian
from ..proposals.mixture import FITTING, Mixture, blended, fit_mixture
from ..target import Meter, Particles, Target
from . import tempering
from .modes import admit, far_points, unexplained_modes, weigh_strays, with_a_component_redrawn
from .moves import Guide, Level, Mover, best_of, halves
from .settings import MODES, MOVES, TAILS, TEMPERING
from .tails import Tail, farness, find_tail

# These bound the memory in use, and the time between looks at the time limit.
_MOST_FITTED_NUMBERS, _MOST_DRAWN_NUMBERS, _MOST_DRAWN_WORK = 400_000, 500_000, 2e8
_OFFERS_AT_ONCE = 8
_LEAST_SPACING = 4  # moves between states that are handed out as draws
_AFTER_TEMPERING = 10**6  # the address of the random stream, past those of any stage


@dataclass(frozen=True)
class Weighing:
    """The log of the unnormalised posterior over the proposal, at two sets of points."""

    at_chains: NDArray  # (chains, states)
    at_draws: NDArray  # from the proposal
    heaviest: Particles  # of both sets
    undefined_share: float  # of the draws, at which the model gave NaN


@dataclass
class Population:
    """Particles at the posterior. Each is a Markov chain, whose last states are in ``history``."""

    state: tempering.State
    mover: Mover
    particles: Particles
    finished: bool  # whether tempering reached the posterior unhurried
    tempering_work: float
    missed_modes: list[Gaussian] = field(default_factory=list)  # at the modes that tempering missed
    admitted: float = 0.0  # the share of the particles that moved to them
    tails: list[Mixture] = field(default_factory=list)  # over those that tempering lost
    history: list[Particles] = field(default_factory=list)
    worth: float = 1.0  # the independent draws in one chain's history

    @classmethod
    def at(
        cls, model: CompiledModel, state: tempering.State, meter: Meter, rng: np.random.Generator
    ) -> "Population":
        mover = state.mover(state.target(model, meter), Level(), [], rng)
        population = cls(state, mover, state.particles, False, meter.work)
        population.history = [state.particles]
        population.refit()
        return population

    @property
    def target(self) -> Target:
        return self.mover.target

    @property
    def rng(self) -> np.random.Generator:
        return self.mover.rng

    @property
    def distinct(self) -> float:
        """The share of the particles that are not copies."""
        return len(np.unique(self.particles.points.sum(axis=1))) / len(self.particles)

    def advance(self, states: int, monitor: Monitor, thinning: int = 1) -> None:
        """Replace the history with this many new states of every chain."""
        self.history = []
        while len(self.history) < states and not (self.history and monitor.expired):
            for _ in range(thinning):
                self.particles = self.mover.move(self.particles)[0]
            self.history.append(self.particles)
        self.worth = _independent_draws(self.history)

    def settle(self, monitor: Monitor, moves: int = 0) -> None:
        """Let the chains forget the guides that they had before."""
        names = ["hamiltonian"] * (2 * self.mover.gradients) + [None] * max(1, moves)
        for name in names:
            if not monitor.expired:
                self.particles = self.mover.move(self.particles, name)[0]

    def decorrelate(self, memory: float) -> None:
        """Move until the chains keep only this correlation with where they were."""
        moves = self.state.settings.most_moves
        self.particles = self.mover.decorrelate(self.particles, memory, moves)[0]

    def review(self, stuck: NDArray, log_z: float) -> None:
        """Restart stuck chains whose mode has no weight, and give the others' modes a component."""
        sources = np.arange(len(stuck))
        for half, guide in zip(halves(len(stuck)), self.mover.guides, strict=True):
            rows, free = sources[half][stuck[half]], sources[half][~stuck[half]]
            if len(rows) and len(free):
                strays = self.particles[rows]
                weightless, modes = weigh_strays(self.target, strays.points, guide.mixture, log_z)
                # The base integrates to 1, so all points this low hold under e^-7 of the mass.
                weightless |= strays.tilt < log_z - 7
                sources[rows[weightless]] = self.rng.choice(free, weightless.sum())
                self.missed_modes = [*self.missed_modes, *modes]
        self.history, self.particles = [x[sources] for x in self.history], self.particles[sources]

    def refit(self, thorough: bool = False) -> None:
        """Fit each half's guide to the other half's history."""
        count, dimension = self.particles.points.shape
        most = max(1, min(_MOST_FITTED_NUMBERS // dimension, 20_000) // (count // 2))
        states = self.history[:: -max(1, round(len(self.history) / min(most, 2 * self.worth)))]
        sides = [
            # Ordered by chain, so that any split of the rows separates whole chains.
            np.stack([state.points[half] for state in states], axis=1).reshape(-1, dimension)
            for half in halves(count)
        ]
        effective = 0.8 * min(self.worth, len(states)) * count / 2
        options = effective, self.missed_modes, self.mover.gradients, thorough
        self.mover.guides = [fit_guide(self.target, side, *options) for side in sides[::-1]]
        self.mover.tuning.rewards.pop("independent", None)
        if self.tails:
            self._guard(blended(self.tails))

    def _guard(self, tail: Mixture) -> None:
        guides = self.mover.guides
        self.mover.guides = [replace(x, proposal=Guarded(x.proposal, tail)) for x in guides]

    def explore_harder(self) -> None:
        """Bring in gradients, and share the work more evenly among the moves."""
        if self.target.dimension > 2:
            self.mover.gradients = self.target.model.has_gradient
            self.mover.tuning.even_share = MOVES.harder_share

    def gaussians(self) -> list[Gaussian]:
        """One for each half, fitted to the other half's points and gradients."""
        if not self.mover.gradients:
            self.mover.gradients = True
            self.refit()
        return [guide.metric for guide in self.mover.guides]

    def weigh(self, draws: int) -> Weighing:
        """Set each half's history, and this many new draws, against that half's proposal."""
        target, rng, kept = self.target, self.rng, len(self.particles) // 4 * 2
        proposals = [guide.proposal for guide in self.mover.guides]
        at_chains, at_draws, heavy, undefined = [], [], [], target.meter.undefined
        for half, proposal in zip(halves(len(self.particles)), proposals, strict=True):
            states = Particles.joined([state[half] for state in self.history])
            ratios = states.log_density - proposal.log_density(states.points)
            at_chains.append(ratios.reshape(len(self.history), -1).T)
            heavy.append((self.history[-1][half], at_chains[-1][:, -1]))
        largest = min(_MOST_DRAWN_NUMBERS / target.dimension, _MOST_DRAWN_WORK / target.cost)
        batches = int(np.ceil(draws / max(kept, largest)))
        for _ in range(batches):
            for proposal in proposals:
                drawn = target.evaluate(proposal.draw(-(-draws // batches), rng))
                at_draws.append(log_weights(drawn, proposal))
                top = np.argsort(-at_draws[-1])[:kept]
                heavy.append((drawn[top], at_draws[-1][top]))
            if expired():
                break
        candidates, weights = zip(*heavy, strict=True)
        top = rng.permutation(np.argsort(-np.concatenate(weights))[:kept])
        ratios = np.concatenate(at_draws)
        share = (target.meter.undefined - undefined) / len(ratios)
        return Weighing(np.vstack(at_chains), ratios, Particles.joined(candidates)[top], share)

    def missing_tail(self, weighed: Weighing, log_z: float, se: float) -> Tail | None:
        """A tail that the chains lack, if its mass matters beside the error of ``log_z``."""
        tolerance = max(TAILS.least_share, se / (8 if self.tails else 4))
        if not self.tails and weighed.at_draws.max() < log_z + TAILS.even_weights:
            return None
        sampled = farness(weighed.at_chains - log_z).mean(axis=1)
        explained = float(sampled.mean() + sampled.std() / np.sqrt(len(sampled)))
        starts, patience = weighed.heaviest, 1
        if self.tails:
            # A ridge often has more ends than one, whose near parts only many draws will meet.
            draws = min(
                TAILS.scouting * len(self.particles), TAILS.scouting_work / self.target.cost
            )
            starts, patience = self.weigh(1 + int(draws)).heaviest, TAILS.patience
        tail = find_tail(self.mover, starts, log_z, explained + tolerance / 3, patience)
        # Where many chains lie beyond the proposal, their share is too uncertain to explain a tail.
        missing = tail.mass > (explained if self.tails else 0) + tolerance
        return tail._replace(mass=tail.mass - float(sampled.mean())) if missing else None

    def fill(self, tail: Tail, monitor: Monitor) -> None:
        """Give a tail its share of the chains, and fit the proposals to it too."""
        self.tails.append(tail.mixture)
        self._guard(tail.mixture)
        self._offer(2 * TAILS.offers)
        self.advance(4, monitor)
        self.refit(thorough=True)
        self._offer(TAILS.offers)
        self.settle(monitor, 2)

    def _offer(self, each: int) -> None:
        """Let each chain choose among its point and ``each`` draws from its proposal."""
        parts, rng = [self.particles[half] for half in halves(len(self.particles))], self.rng
        for _ in until_expired(range(each // _OFFERS_AT_ONCE)):
            for h, (own, guide) in enumerate(zip(parts, self.mover.guides, strict=True)):
                drawn = self.target.evaluate(guide.proposal.draw(_OFFERS_AT_ONCE * len(own), rng))
                options = Particles.joined([own, drawn])
                parts[h] = best_of(options, log_weights(options, guide.proposal), len(own), rng)
        self.particles = Particles.joined(parts)

    def draws(self, count: int) -> NDArray:
        """At least ``count`` points. Any further moves are made on a copy of the chains."""
        mover = replace(self.mover, tuning=copy.deepcopy(self.mover.tuning))
        mover.rng = stream(self.state.seed, _AFTER_TEMPERING + 2)
        spacing = len(self.history) * len(self.particles) // count
        # Neighbouring states repeat each other, and the first still remember the tempering.
        states = self.history[::-spacing] if spacing >= _LEAST_SPACING else []
        while len(states) * len(self.particles) < count:
            last = states[-1] if states else self.particles
            moves = self.state.settings.most_moves
            states.append(last if expired() else mover.decorrelate(last, 0.3, moves)[0])
        return np.vstack([state.points for state in states])


def _independent_draws(history: Sequence[Particles]) -> float:
    """From the variance of the chains' means, on the axes that mix least."""
    states = np.stack([state.points[:200, :64] for state in history[:: max(1, len(history) // 32)]])
    between = states.mean(axis=0).var(axis=0) / (states.var(axis=(0, 1)) + 1e-300)
    return float(np.clip(1 / (np.quantile(between, 0.75) + 1e-9), 1, len(history)))


def fit_guide(
    target: Target,
    points: NDArray,
    effective: float,
    missed_modes: Sequence[Gaussian] = (),
    gradients: bool = False,
    thorough: bool = False,
) -> Guide:
    """A ``thorough`` fit also tries proposals that are not plain mixtures."""
    few = points[:: max(1, len(points) // (500 + 4 * points.shape[1]))] if gradients else points
    metric = tempering.fit_metric(target, few, 1.0, gradients)
    whole = metric if gradients and effective < 3 * points.shape[1] ** 2 else None
    rounds = FITTING.em_rounds if thorough else 1
    proposal = mixture = fit_mixture(points, effective, missed_modes, whole, rounds)
    if thorough:
        proposal = best_proposal(points, effective, mixture, target.model.blocks)
    return Guide(points, metric, mixture, proposal)


def temper(
    model: CompiledModel,
    settings: tempering.Settings,
    seed: list[int],
    meter: Meter,
    monitor: Monitor,
    labelled: bool = True,
) -> tuple[tempering.State, bool]:
    """The final state, and whether it was reached without being cut short."""
    settings = settings.hurried(Target(model).cost) if monitor.expired else settings
    state, hurried = tempering.start(model, settings, seed, meter, labelled), False
    first = None
    while state.beta < 1:
        hurried = monitor.expired or state.stage >= TEMPERING.most_stages
        state = tempering.step(model, state, meter, finish=hurried)
        first = first or state.beta
        monitor.report("Tempering", 1 - np.log(state.beta) / np.log(min(first, 0.5)))
    if tempering.labels_hold(state.target(model, meter), state.particles, stream(seed, 0, 1)):
        return state, not hurried
    return temper(model, settings, seed, meter, monitor, labelled=False)


def explore(
    model: CompiledModel,
    settings: tempering.Settings,
    seed: list[int],
    monitor: Monitor,
    earlier: Sequence[Population] = (),
    look_far: bool = True,
) -> Population:
    """Run to the posterior. No region that an ``earlier`` run found is left out of this one."""
    meter = Meter()
    state, finished = temper(model, settings, seed, meter, monitor)
    population = Population.at(model, state, meter, stream(seed, _AFTER_TEMPERING))
    target, mover, rng = population.target, population.mover, population.rng
    if monitor.expired:
        return population
    monitor.report("Looking for modes", 1.0)
    fitted = mover.guides[0].mixture
    most = int(np.clip(MODES.scout_work / target.cost, 12, settings.particles / 16))
    most = 6 if model.calls_python else most
    scouts = state.scouts[np.unique(np.linspace(0, len(state.scouts) - 1, most).astype(int))]
    redrawn = with_a_component_redrawn(target, state.particles, MODES.redrawn_starts * most, rng)
    scouts = np.vstack([scouts, redrawn])
    outposts = far_points(target, mover.broad, rng) if look_far else None
    candidates = unexplained_modes(target, state.particles, fitted, scouts, outposts)
    for other in earlier:
        known = target.adopt(other.target, other.particles.points, rng)
        candidates += fit_mixture(known, len(known) / 2).components
        if (other.state.centring, other.state.keys) == (state.centring, state.keys):
            candidates += other.missed_modes
    moved, population.missed_modes = admit(target, state.particles, fitted, candidates, rng)
    population.particles = moved
    population.admitted = float(np.mean(moved.tilt != state.particles.tilt))
    population.finished = finished
    if population.missed_modes:
        for _ in range(2):
            population.history = [*population.history[1:], population.particles]
            population.refit()
            population.decorrelate(0.3)
            population.advance(2, monitor)
        population.refit()
    return population


def independent_runs[R](
    model: CompiledModel, settings: tempering.Settings, run: Callable[[int], R], count: int
) -> list[R]:
    heavy = (
        settings.particles * Target(model).cost > TEMPERING.thread_work and not model.calls_python
    )
    return in_parallel(run, range(count)) if heavy else [run(index) for index in range(count)]


def chains_of(populations: Sequence[Population], draws: int) -> list[dict[str, NDArray]]:
    """Each run's draws by name, with the labels of all runs in one order."""
    first = max((population.target for population in populations), key=lambda t: t.log_copies)
    chains = []
    for population in populations:
        rng = stream(population.state.seed, _AFTER_TEMPERING + 1)
        points = first.adopt(population.target, population.draws(draws), rng)
        chains.append(first.model.values(points[rng.permutation(len(points))[:draws]], rng))
    return chains
