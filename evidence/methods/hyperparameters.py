"""Integrate over the few variables that set the scales of a large model.

A joint maximum would shrink every scale towards zero. So the many unknowns are integrated out
first, by Laplace's method at each value of the few, and the result is then maximised and summed
over the few (MacKay 1992; Rue, Martino and Chopin 2009). Within a set of neighbouring values the
log determinant uses the same random probes, so that its noise cancels in their differences.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...inference.adapter import Block
from ...inference.batch import in_parallel
from ...inference.large.ascent import lbfgs_from, rebalanced
from ...inference.large.curvature import Expansion, lanczos
from ...inference.monitor import Monitor

_MOST_ROUNDS = 14
_LONGEST_STEP = 1.5  # in coordinates, which for a scale are logarithms
_SKEW = 0.25  # a mean this many standard deviations from the mode marks a skewed posterior
_NARROW = 0.04  # a posterior narrower than this in such coordinates is taken to be Gaussian


@dataclass(frozen=True)
class Profile:
    """The log evidence near ``centre`` along the ``hyper`` coordinates, less a constant."""

    centre: Expansion
    hyper: NDArray
    probes: NDArray
    steps: int
    height: float
    scatter: float  # of the log evidence, from the choice of probes

    @classmethod
    def about(cls, centre: Expansion, hyper: NDArray, probes: NDArray) -> "Profile":
        spectrum = lanczos(centre.times, probes, len(centre.point) - len(hyper))
        height = centre.value - spectrum.log_determinants.mean() / 2
        scatter = spectrum.scatter / 2 / np.sqrt(len(probes))
        return cls(centre, hyper, probes, spectrum.nodes.shape[1], height, scatter)

    @property
    def tolerance(self) -> float:
        return 1e-5 * (1 + self.scatter)

    def top_at(self, offset: NDArray, drift: NDArray | None = None) -> Expansion:
        """The maximum over the rest. ``drift`` is how that is expected to move."""
        starts = [self.centre.point + (0 if drift is None else offset @ drift)]
        starts += [] if drift is None else [self.centre.point.copy()]
        for start in starts:
            start[self.hyper] = self.centre.point[self.hyper] + offset
        tried = (Expansion.at(self.centre.objective, x, self.centre.metric) for x in starts)
        best = max(tried, key=lambda x: np.nan_to_num(x.value, nan=-np.inf))
        return lbfgs_from(best, self.tolerance)[0]

    def rise(self, top: Expansion) -> float:
        spectrum = lanczos(top.times, self.probes, len(top.point) - len(self.hyper), self.steps)
        rise = top.value - spectrum.log_determinants.mean() / 2 - self.height
        return float(rise) if np.isfinite(rise) else -np.inf


@dataclass(frozen=True)
class Marginal:
    """The best values of the hyperparameters, and the posterior about them."""

    top: Expansion
    root: NDArray  # standard normal rows times this are draws of the hyperparameters' offsets
    drift: NDArray  # such offsets times this say how far the maximum over all unknowns moves
    log_volume: float  # the integral over the hyperparameters, relative to its peak
    error: float
    found: bool
    skewed: bool = False  # so much that Gaussian draws of the hyperparameters would mislead


def marginalise(
    here: Expansion,
    hyper: NDArray,
    blocks: Sequence[Block],
    rng: np.random.Generator,
    monitor: Monitor,
) -> Marginal:
    """Newton's method on a stencil, which narrows to the width of the peak."""
    count, dimension = len(hyper), len(here.point)
    if not count:
        return Marginal(here, np.zeros((0, 0)), np.zeros((0, dimension)), 0.0, 0.0, True)
    probes = here.metric.signs(int(np.clip(40_000 // dimension, 1, 16)), rng)
    widths, reach, found, drift = np.full(count, 0.25), _LONGEST_STEP, False, None
    step, done = np.zeros(count), 0
    while True:
        done += 1
        monitor.report("Choosing scales", 1 - 0.6**done)
        profile = Profile.about(rebalanced(here, blocks, rng), hyper, probes)
        slope, curvature, drift = _stencil(profile, widths, drift)
        values, axes = np.linalg.eigh(curvature)
        root = (axes / np.sqrt(np.maximum(np.abs(values), 1e-2))).T
        before, step = step, root.T @ root @ slope
        reach *= 0.6 if step @ before < 0 else 1.0
        length = np.abs(step).max()
        step *= min(1.0, reach / max(length, 1e-300))
        here = profile.top_at(step, drift)
        # Shared probes cancel most of the log determinant's noise, but not all. So the stencil is
        # kept wide enough for the log evidence to fall across it by more than that noise.
        wanted = np.sqrt((2 + 3 * profile.scatter) / np.maximum(np.abs(np.diag(curvature)), 1.0))
        inside = length <= reach and (np.abs(step) < widths).all()
        found = bool(values[0] > 1e-2 and inside and (widths < 2 * wanted).all())
        if found or done == _MOST_ROUNDS or monitor.expired:
            break
        widths = np.maximum(wanted, np.minimum(np.abs(step) / 3, 0.25))
    log_volume = count / 2 * np.log(2 * np.pi) + np.linalg.slogdet(root)[1]
    # Two errors add: the probes' noise leaves each hyperparameter a little off its peak, and even
    # a narrow peak departs from a Gaussian, by about its variance.
    error = min(profile.scatter, count / len(probes)) + 4 * np.minimum(root**2, _NARROW**2).sum()
    # Where the probes leave little noise, a narrow peak's shape is worth measuring too.
    broad = [axis for axis in root if np.abs(axis).max() > _NARROW or profile.scatter < 0.1]
    skewed = False
    if broad and found:
        profile = Profile.about(here, hyper, probes)
        for axis in broad:
            ahead, behind = _tails(profile, axis, drift)
            weights = np.exp(np.r_[behind[::-1], 0.0, ahead])
            excess = np.log(weights.sum()) - 0.5 * np.log(2 * np.pi)
            mean = np.average(np.arange(-len(behind), len(ahead) + 1), weights=weights)
            skewed |= bool(abs(mean) > _SKEW)
            log_volume, error = log_volume + excess, np.hypot(error, excess * (count - 0.8) / count)
    return Marginal(here, root, drift, float(log_volume), float(error), found, skewed)


def _stencil(
    profile: Profile, widths: NDArray, drift: NDArray | None
) -> tuple[NDArray, NDArray, NDArray]:
    """The slope, minus the Hessian, and the drift of the maximum, by finite differences."""
    count, axes = len(widths), np.diag(widths)
    pairs = list(itertools.combinations(range(count), 2))
    corners = [sign * (axes[i] + axes[j]) for i, j in pairs for sign in (1, -1)]

    def visit(offset: NDArray) -> tuple[float, NDArray]:
        top = profile.top_at(offset, drift)
        return profile.rise(top), top.point

    rises, tops = map(np.array, zip(*in_parallel(visit, [*axes, *-axes, *corners]), strict=True))
    finite = np.isfinite(rises)
    rises[~finite] = -10 * (1 + np.abs(rises[finite]).max(initial=0))
    ahead, behind, diagonal = np.split(rises, [count, 2 * count])
    falls = np.diag(-ahead - behind)
    for (i, j), both in zip(pairs, diagonal.reshape(-1, 2).sum(axis=1), strict=True):
        falls[i, j] = falls[j, i] = -(both + falls[i, i] + falls[j, j]) / 2
    drift = (tops[:count] - tops[count : 2 * count]) / (2 * widths[:, None])
    return (ahead - behind) / (2 * widths), falls / np.outer(widths, widths), drift


def _tails(profile: Profile, axis: NDArray, drift: NDArray) -> list[list[float]]:
    """The log evidence less the centre's, in steps of one standard deviation each way."""

    def tail(sign: int) -> list[float]:
        rises, near = [], profile
        for _ in range(16):
            top = near.top_at(sign * axis, drift)
            rises.append(profile.rise(top))
            near = replace(profile, centre=top)
            if rises[-1] < -4:
                break
        return rises

    return in_parallel(tail, [1, -1])
