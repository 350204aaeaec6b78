"""Mixtures of Student-t densities fitted to points, as proposals for moves and for the bridge.

The points are split in two again and again, wherever two Gaussians would predict new points better
than one. That finds separated modes and follows curved ridges with no choice of their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from .gaussian import Gaussian, fit_gaussian, squared_norms

_FEW_AXES = 24  # up to which all components are best handled in one array


@dataclass(frozen=True)
class _Fitting:
    depth: int = 8  # of the tree of cuts, so at most 256 components
    most_axes: int = 64  # past this, no leaf has points enough for a covariance of its own
    cuts_tried: int = 4  # of the views, those whose own best cut looks best
    least_gain: float = -0.11  # cutting a Gaussian loses 0.19 for each point, a plateau nothing
    least_weight: float = 0.02  # shared by all components, so that none stops being proposed
    tails_tried: int = 4  # degrees of freedom, each a third as far above 3 as the last
    em_rounds: int = 3  # in a thorough fit. They smooth the cuts, and later ones gain little
    guard_share: float = 0.15  # given to a second proposal, which costs a sixth of the draws
    warp_penalty: float = 1.5  # in nats for each knot, a little over Akaike's 1
    bend_significance: float = 4.0  # in standard errors, since every pair of axes is tried
    most_widened: int = 4  # components. A larger mixture already follows the tails


FITTING = _Fitting()


def log_sum_exp(terms: NDArray) -> NDArray:
    """Over the first axis. SciPy's version takes ten times as long on arrays of our size."""
    if len(terms) == 1:
        return terms[0]
    top = np.nan_to_num(terms.max(axis=0), neginf=0.0)
    return top + np.log(np.exp(terms - top).sum(axis=0))


@dataclass(frozen=True)
class Mixture:
    """Student-t components with the moments of ``components``, and tails of ``freedom`` > 2."""

    components: tuple[Gaussian, ...]
    weights: NDArray
    freedom: float

    @property
    def dimension(self) -> int:
        return len(self.components[0].mean)

    @cached_property
    def _constants(self) -> NDArray:
        nu, d = self.freedom, self.dimension
        volumes = np.array([component.log_volume for component in self.components])
        shared = gammaln((nu + d) / 2) - gammaln(nu / 2) - d / 2 * np.log((nu - 2) * np.pi)
        return (np.log(self.weights) - volumes + shared)[:, None]

    @cached_property
    def _stacked(self) -> tuple[NDArray, NDArray, NDArray]:
        """Every component's whitening matrix, its mean so whitened, and its colouring matrix."""
        eye, origin = np.eye(self.dimension), self.components[0].mean
        white = np.vstack([x.whiten(eye).T for x in self.components])
        means = np.hstack([x.whiten(x.mean - origin) for x in self.components])
        return white, means[:, None], np.array([x.colour(eye) for x in self.components])

    def distances(self, points: NDArray) -> NDArray:
        if len(self.components) < 3 or self.dimension > _FEW_AXES:
            return np.array([component.distances(points) for component in self.components])
        white, means, _ = self._stacked
        z = white @ (points - self.components[0].mean).T
        z -= means
        z = z.reshape(len(self.components), self.dimension, -1)
        return np.einsum("kdn,kdn->kn", z, z)

    def log_joint(self, distances: NDArray) -> NDArray:
        """The log density of each component and point together."""
        nu = self.freedom
        return self._constants - (nu + self.dimension) / 2 * np.log1p(distances / (nu - 2))

    def log_density(self, points: NDArray) -> NDArray:
        return log_sum_exp(self.log_joint(self.distances(points)))

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        chosen = np.searchsorted(np.cumsum(self.weights[:-1]), rng.random(count))
        radius = np.sqrt((self.freedom - 2) / rng.chisquare(self.freedom, count))
        return self._around(chosen, radius, rng, None, 0.0)

    def step_from(
        self, points: NDArray, step: NDArray, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """A Crank-Nicolson step that leaves this density unchanged, and the log density before it.

        A point picks its component and its radius given where it is, and then takes an
        autoregressive Gaussian step. A step of 1 forgets the point.
        """
        count, distances = len(points), self.distances(points)
        joint = self.log_joint(distances)
        log_density = log_sum_exp(joint)
        below = np.cumsum(np.exp(joint[:-1] - log_density), axis=0)
        chosen = (below < rng.random(count)).sum(axis=0)
        spread = self.freedom - 2 + distances[chosen, np.arange(count)]
        radius = np.sqrt(spread / rng.chisquare(self.freedom + self.dimension, count))
        memory = np.sqrt(1 - step**2)[:, None]
        return self._around(chosen, radius * step, rng, points, memory), log_density

    def _around(
        self,
        chosen: NDArray,
        radius: NDArray,
        rng: np.random.Generator,
        points: NDArray | None,
        memory: NDArray | float,
    ) -> NDArray:
        steps = rng.standard_normal((len(chosen), self.dimension)) * radius[:, None]
        if len(self.components) == 1:
            steps, centres = self.components[0].colour(steps), self.components[0].mean
        else:
            if self.dimension <= 4:
                steps = np.einsum("ni,nij->nj", steps, self._stacked[2].take(chosen, axis=0))
            else:
                for k, component in enumerate(self.components):
                    rows = np.flatnonzero(chosen == k)
                    steps[rows] = component.colour(steps[rows])
            centres = np.array([component.mean for component in self.components])[chosen]
        return centres + (steps if points is None else steps + memory * (points - centres))


def student(components: Sequence[Gaussian], weights: NDArray | None = None) -> Mixture:
    """A mixture whose tails are only a little heavier than Gaussian."""
    weights = np.ones(len(components)) if weights is None else weights
    return Mixture(tuple(components), weights / weights.sum(), 10.0 + 3 * len(components[0].mean))


def blended(mixtures: Sequence[Mixture]) -> Mixture:
    """All of them in equal shares, with the heaviest of their tails."""
    components = tuple(component for mixture in mixtures for component in mixture.components)
    weights = np.concatenate([mixture.weights for mixture in mixtures]) / len(mixtures)
    return Mixture(components, weights, min(mixture.freedom for mixture in mixtures))


def with_best_tails(mixture: Mixture, points: NDArray) -> Mixture:
    distances = mixture.distances(points[:: max(1, len(points) // 500)])
    freedoms = (3 + (mixture.freedom - 3) / 3**k for k in range(FITTING.tails_tried))
    options = (replace(mixture, freedom=freedom) for freedom in freedoms)
    return max(options, key=lambda m: log_sum_exp(m.log_joint(distances)).sum())


def fit_mixture(
    points: NDArray,
    effective: float,
    missed_modes: Sequence[Gaussian] = (),
    whole: Gaussian | None = None,
    em_rounds: int = 0,
) -> Mixture:
    """Fit points worth ``effective`` independent ones, with ``em_rounds`` of EM.

    ``missed_modes`` are known in advance, such as a spike inside a broader mode, which no straight
    cut would isolate. ``whole`` is the Gaussian to use if the points need no splitting.
    """
    worth = min(1.0, effective / len(points))
    rest = points
    if missed_modes:
        broad = student([*missed_modes, fit_gaussian(points, effective)])
        unexplained = broad.log_joint(broad.distances(points)).argmax(axis=0) == len(missed_modes)
        rest, whole = points[unexplained], None
    leaves = []
    if len(rest) * worth >= _smallest_leaf(points) or not missed_modes:
        splits = points.shape[1] <= FITTING.most_axes
        leaves = _split(rest, worth, depth=FITTING.depth if splits else 0)[0]
    if len(leaves) == 1 and not missed_modes:
        return with_best_tails(student([whole or fit_gaussian(points, effective)]), points)
    components = [fit_gaussian(leaf, len(leaf) * worth) for leaf in leaves]
    sizes = [len(leaf) for leaf in leaves] + [
        1 + (len(points) - len(rest)) / len(missed_modes) for _ in missed_modes
    ]
    mixture = student([*components, *missed_modes], np.array(sizes, float))
    for _ in range(max(em_rounds, bool(missed_modes))):
        mixture = _em_step(mixture, points, worth, len(components))
    least = FITTING.least_weight
    weights = (1 - least) * mixture.weights + least / len(mixture.weights)
    return with_best_tails(replace(mixture, weights=weights), points)


def _smallest_leaf(points: NDArray) -> int:
    return 2 * points.shape[1] + 4


def _split(points: NDArray, worth: float, depth: int) -> tuple[list[NDArray], float]:
    """The best pruned tree's leaves, and its gain in predictive log density over one Gaussian."""
    count, dimension = points.shape
    least = int(np.ceil(_smallest_leaf(points) / worth))
    if depth == 0 or count < 2 * least + 2:
        return [points], 0.0
    whole = fit_gaussian(points, np.inf)
    centred = points - whole.mean
    white = whole.whiten(centred)
    views = np.hstack([centred / whole.scale, white @ whole.directions])
    sides = _best_cuts(views, least)
    # Copies of a point lie side by side, and must not pass for a tight cluster.
    fresh = np.r_[True, views[1:, 0] != views[:-1, 0]]
    fewest = np.minimum((sides & fresh).sum(axis=1), (~sides & fresh).sum(axis=1))
    sides = sides[fewest >= _smallest_leaf(points)]
    if not len(sides):
        return [points], 0.0
    gains = _gains(white, sides)
    side = sides[gains.argmax()]

    def overfit(rows: NDArray) -> float:
        independent = min(rows.sum() * worth, (rows & fresh).sum())
        return rows.sum() * dimension * (dimension + 3) / 2 / (independent - dimension - 2)

    gain = gains.max() - overfit(side) - overfit(~side) + overfit(side | ~side)
    # A cut that loses a little may still open the way to others that gain.
    if not gain > FITTING.least_gain * count:
        return [points], 0.0
    left, left_gain = _split(points[side], worth, depth - 1)
    right, right_gain = _split(points[~side], worth, depth - 1)
    gain += left_gain + right_gain
    return (left + right, gain) if gain > 0 else ([points], 0.0)


def _best_cuts(views: NDArray, least: int) -> NDArray:
    """One side of the most promising cut along each of the most promising unit-variance views."""
    count = len(views)
    ordered = np.sort(np.ascontiguousarray(views.T), axis=1)
    sizes = np.arange(least, count - least + 1)
    sums, squares = np.cumsum(ordered, axis=1), np.cumsum(ordered**2, axis=1)
    inside, score = slice(least - 1, count - least), 0.0
    for n, total, square in (
        (sizes, sums[:, inside], squares[:, inside]),
        (count - sizes, sums[:, -1:] - sums[:, inside], squares[:, -1:] - squares[:, inside]),
    ):
        # Each side's variance over its squared share. In single precision the log is much faster.
        spread = (np.abs(square - total * total / n) + 1e-12 * n) * (count**2 / n**3.0)
        score = score - np.log(spread, dtype=np.float32) * n.astype(np.float32)
    best = np.argsort(-score.max(axis=1))[: FITTING.cuts_tried]
    cuts = views.T[best] <= ordered[best, sizes[score[best].argmax(axis=1)] - 1][:, None]
    # A bent ridge has no gap or step along any axis, so also try halving the longest one.
    cuts = np.vstack([cuts, views[:, -1] < 0])
    return cuts[(cuts.sum(axis=1) >= least) & (cuts.sum(axis=1) <= count - least)]


def _gains(white: NDArray, cuts: NDArray) -> NDArray:
    """The log density that each cut gains by giving either side a Gaussian of its own."""
    weights = np.vstack([cuts, ~cuts]).astype(float)
    sizes = weights.sum(axis=1)
    means = weights @ white / sizes[:, None]
    second = (np.ascontiguousarray(white.T) * weights[:, None, :]) @ white / sizes[:, None, None]
    covariance = second - means[:, :, None] * means[:, None, :] + 1e-12 * np.eye(white.shape[1])
    gains = sizes * (np.log(sizes / len(white)) - 0.5 * np.linalg.slogdet(covariance)[1])
    return gains.reshape(2, -1).sum(axis=0)


def _em_step(mixture: Mixture, points: NDArray, worth: float, movable: int) -> Mixture:
    joint = mixture.log_joint(mixture.distances(points))
    shares = np.exp(joint - log_sum_exp(joint))
    components = list(mixture.components)
    for k, share in enumerate(shares[:movable]):
        total = share.sum()
        if total * worth >= 2 * _smallest_leaf(points):
            mean = share @ points / total
            weighted = (points - mean) * np.sqrt(share)[:, None]
            if squared_norms(weighted.T).all():
                components[k] = Gaussian.from_covariance(mean, weighted.T @ weighted / total)
    return student(components, shares.sum(axis=1) + 1)
