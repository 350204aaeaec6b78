"""Choose the density that best predicts a posterior's draws."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..adapter import Block
from ..target import Particles
from .gaussian import DENSE_LIMIT, Gaussian
from .mixture import FITTING, Mixture, fit_mixture
from .triangular import BentProposal, fit_triangular
from .warp import fit_warped


class Proposal(Protocol):
    """A normalised density that can be drawn from."""

    def log_density(self, points: NDArray) -> NDArray: ...

    def draw(self, count: int, rng: np.random.Generator) -> NDArray: ...


def log_weights(drawn: Particles, proposal: Proposal) -> NDArray:
    """A draw so wild that it overflows has no weight."""
    ratios = drawn.log_density - proposal.log_density(drawn.points)
    return np.where(ratios < np.inf, ratios, -np.inf)


@dataclass(frozen=True)
class Guarded:
    """A proposal with a share of another, so that the blind spots of neither are left bare."""

    main: Proposal
    guard: Proposal

    def log_density(self, points: NDArray) -> NDArray:
        share = FITTING.guard_share
        main = np.fmax(self.main.log_density(points), -np.inf) + np.log1p(-share)
        return np.logaddexp(main, self.guard.log_density(points) + np.log(share))

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        guarded = int(rng.binomial(count, FITTING.guard_share))
        draws = np.vstack([self.guard.draw(guarded, rng), self.main.draw(count - guarded, rng)])
        return draws[rng.permutation(count)]


def best_proposal(
    points: NDArray, effective: float, mixture: Mixture, blocks: Mapping[str, Block]
) -> Proposal:
    """Try each family on three quarters of the points, and fit the one that predicts the rest."""
    # Small and bounded variables come first, since those are the ones that govern others.
    ranked = sorted(blocks.values(), key=lambda b: (math.prod(b.shape), not b.bounded))
    order = np.r_[tuple(block.columns for block in ranked)]
    scalars = sum(math.prod(block.shape) == 1 for block in ranked)
    plain = partial(fit_mixture, em_rounds=FITTING.em_rounds)
    families: list[Callable[[NDArray, float], Proposal | None]] = [
        plain,
        lambda x, worth: fit_warped(x, worth, lambda z: plain(z, worth)),
    ]
    if len(order) <= DENSE_LIMIT:
        families.append(lambda x, worth: _bent(x, worth, order, len(order)))
    if 0 < scalars < len(order) - 1 <= 2 * DENSE_LIMIT:
        families.append(lambda x, worth: _bent(x, worth, order, scalars))
    cut = 3 * len(points) // 4
    trials = [family(points[:cut], 0.75 * effective) for family in families]
    scores = [-np.inf if q is None else q.log_density(points[cut:]).mean() for q in trials]
    best = int(np.nan_to_num(scores, nan=-np.inf).argmax())
    if best == 0:
        return mixture
    return Guarded(families[best](points, effective) or mixture, mixture)


def _bent(points: NDArray, effective: float, order: NDArray, leading: int) -> Proposal | None:
    bending = fit_triangular(points, effective, order, leading)
    if bending is None:
        return None
    z = bending.forward(points)[0]
    if not np.abs(z).max() < 1e100:  # a width has collapsed, and the squares would overflow
        return None

    def fit(rows: NDArray) -> Mixture:
        # Where the map has removed every correlation, fitting them again would only add noise.
        white = Gaussian.diagonal(rows.mean(axis=0), rows.std(axis=0))
        whole = white if leading == len(order) else None
        mixture = fit_mixture(rows, effective, whole=whole, em_rounds=FITTING.em_rounds)
        return _with_long_tails(mixture, bending.governors)

    return BentProposal(bending, fit_warped(z, effective, fit) or fit(z))


def _with_long_tails(mixture: Mixture, axes: NDArray) -> Mixture:
    """Add a component that reaches further along the axes that the others follow."""
    if len(mixture.components) > FITTING.most_widened:
        return mixture
    stretch = np.ones(mixture.dimension)
    stretch[axes] = 1 + 1.5 / np.sqrt(max(1, len(axes) / 2))
    wide = [
        Gaussian(x.mean, x.scale * stretch, x.directions, x.stretch) for x in mixture.components
    ]
    weights = np.r_[0.8 * mixture.weights, 0.2 * mixture.weights]
    return Mixture((*mixture.components, *wide), weights, mixture.freedom)
