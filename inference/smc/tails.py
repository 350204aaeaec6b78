"""Find the tails of a posterior that neither the chains nor their proposal have reached.

Tempering loses the far end of a funnel or of a thin bent ridge, and a proposal fitted to what is
left never draws there. Such a tail shows at its near end, as a rise in the weight w = posterior /
proposal. So scouts start from the heaviest draws, and sample the posterior times a power of w,
which pushes them outwards (umbrella sampling; Torrie and Valleau 1977). A mixture fitted to the
scouts then weighs the tail by importance sampling, and can serve as a proposal for it.
"""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ..monitor import expired
from ..proposals.choice import Proposal
from ..proposals.mixture import Mixture, fit_mixture
from ..target import Particles
from .moves import Guide, Level, Mover, best_of
from .settings import TAILS
from .tempering import fit_metric, resample


class Tail(NamedTuple):
    mixture: Mixture
    mass: float  # the share of the posterior that is far from the proposal
    se: float


def farness(log_weights: NDArray) -> NDArray:
    """From 0 where a normalised weight is moderate, to 1 where the proposal hardly ever draws."""
    return expit(2 * (log_weights - TAILS.far))


@dataclass(frozen=True, kw_only=True)
class _Umbrella(Level):
    proposal: Proposal
    log_z: float

    def log_weights(self, particles: Particles) -> NDArray:
        return particles.log_density - self.proposal.log_density(particles.points) - self.log_z

    def lifted(self, particles: Particles, log_weights: NDArray) -> NDArray:
        return particles.log_density + TAILS.power * np.minimum(log_weights, TAILS.cap)

    def log_density(self, particles: Particles) -> NDArray:
        return self.lifted(particles, self.log_weights(particles))


def find_tail(
    mover: Mover, scouts: Particles, log_z: float, negligible: float, patience: int
) -> Tail:
    """Move the scouts until the mass that they find stops growing, or proves ``negligible``.

    Along a thin ridge they may find nothing for a while, so ``patience`` stages are always run.
    """
    target, rng, count = mover.target, mover.rng, len(scouts)
    umbrella = _Umbrella(proposal=mover.guides[0].proposal, log_z=log_z)
    gradients = target.model.has_gradient and target.dimension > 1
    mover = replace(mover, level=umbrella, tuning=copy.deepcopy(mover.tuning), gradients=gradients)
    found, visited = [Tail(mover.guides[0].mixture, 0.0, 0.0)], []
    heaviness = np.nan_to_num(umbrella.log_weights(scouts)).clip(max=TAILS.far)
    scouts = scouts[resample(heaviness, count, rng)]
    while True:
        scouts, states = _moved(mover, scouts, found[-1].mixture)
        visited = [*visited[-1:], *states]
        points = np.stack(visited, axis=1).reshape(-1, target.dimension)
        mixture = fit_mixture(points, 0.7 * len(points))
        mixture = replace(mixture, freedom=min(mixture.freedom, 4 + target.dimension / 4))
        drawn = target.evaluate(mixture.draw(TAILS.draws * count, rng))
        options = Particles.joined([scouts, drawn])
        own, weights = mixture.log_density(options.points), umbrella.log_weights(options)
        terms = np.nan_to_num(np.exp(options.log_density - log_z - own) * farness(weights))[count:]
        enough = max(TAILS.growth * max(tail.mass - tail.se for tail in found), negligible)
        found.append(Tail(mixture, float(terms.mean()), float(terms.std() / np.sqrt(len(terms)))))
        stalled = found[-1].mass < enough and len(found) > patience
        if stalled or len(found) > TAILS.most_stages or expired():
            return max(found[-2:], key=lambda tail: tail.mass - tail.se)
        scouts = best_of(options, umbrella.lifted(options, weights) - own, count, rng)


def _moved(mover: Mover, scouts: Particles, mixture: Mixture) -> tuple[Particles, list[NDArray]]:
    """Two rounds of moves, and the points after each."""
    metric = fit_metric(mover.target, scouts.points, 1.0, mover.gradients)
    mover.guides = [Guide(scouts.points, metric, mixture, mixture)] * 2
    # A trajectory as long as the scouts are spread follows a thin ridge round its bends.
    extent = np.nan_to_num(metric.whiten(scouts.points - metric.mean).std(axis=0).max())
    states = []
    for _ in range(2):
        for name in ("local", "differential"):
            scouts = mover.move(scouts, name)[0]
        if mover.gradients:
            # The gradient lacks the push, and no shorter step would mend that. So the step size is
            # tuned on the posterior alone, and the push has a Metropolis test of its own.
            ends = replace(mover, level=Level(), duration=extent).move(scouts, "hamiltonian")[0]
            old, new = (mover.level.log_density(x) - x.log_density for x in (scouts, ends))
            scouts = scouts.updated(old - new < mover.rng.standard_exponential(len(ends)), ends)
        states.append(scouts.points)
    return scouts, states
