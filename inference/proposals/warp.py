"""A proposal whose axes are first bent to look Gaussian.

A mixture needs 2^d components for d skewed, bounded or two-humped axes. Mapping each axis through
its own quantiles leaves one Gaussian to fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from .mixture import FITTING, Mixture


@dataclass(frozen=True)
class _Axis:
    """A piecewise linear map that takes ``knots`` to ``scores``, and goes on straight past them."""

    column: int
    knots: NDArray
    scores: NDArray

    def forward(self, x: NDArray) -> tuple[NDArray, NDArray]:
        return _piecewise(x, self.knots, self.scores)

    def backward(self, z: NDArray) -> NDArray:
        return _piecewise(z, self.scores, self.knots)[0]


def _piecewise(x: NDArray, knots: NDArray, values: NDArray) -> tuple[NDArray, NDArray]:
    piece = np.searchsorted(knots[1:-1], x)
    slopes = np.diff(values) / np.diff(knots)
    return values[piece] + slopes[piece] * (x - knots[piece]), np.log(slopes)[piece]


@dataclass(frozen=True)
class WarpedMixture:
    axes: tuple[_Axis, ...]
    mixture: Mixture

    def log_density(self, points: NDArray) -> NDArray:
        warped, log_slope = _warp(self.axes, points)
        return self.mixture.log_density(warped) + log_slope

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        points = self.mixture.draw(count, rng)
        for axis in self.axes:
            points[:, axis.column] = axis.backward(points[:, axis.column])
        return points


def _warp(axes: tuple[_Axis, ...], points: NDArray) -> tuple[NDArray, NDArray]:
    warped, total = points.copy(), np.zeros(len(points))
    for axis in axes:
        warped[:, axis.column], log_slope = axis.forward(points[:, axis.column])
        total += log_slope
    return warped, total


def fit_warped(
    points: NDArray, effective: float, fit: Callable[[NDArray], Mixture]
) -> WarpedMixture | None:
    """None if no axis is far enough from Gaussian to pay for its knots."""
    pieces = int(np.clip(effective ** (1 / 3) * 1.5, 5, 40))
    reach = -ndtri(min(0.05, 4 / effective))
    scores = np.linspace(-reach, reach, pieces + 1)
    axes = []
    for column, x in enumerate(np.sort(np.ascontiguousarray(points.T), axis=1)):
        axis = _Axis(column, x[(ndtr(scores) * len(x)).astype(int)], scores)
        if np.all(np.diff(axis.knots) > 0):
            z, log_slope = axis.forward(x)
            gain = log_slope.mean() + np.log(x.std() / z.std())
            if gain > FITTING.warp_penalty * pieces / effective:
                axes.append(axis)
    if not axes:
        return None
    warped = _warp(tuple(axes), points)[0]
    return WarpedMixture(tuple(axes), fit(warped))
