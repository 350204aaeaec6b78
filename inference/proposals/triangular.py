"""A proposal in which each axis has a mean and a width that follow a few earlier axes.

Funnels and curved ridges are of this kind: given its scale, a group's effects are nearly Gaussian.
A mixture can only tile the part that the points have reached. This map carries the trend on into
the tails, where the points are too few.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from .mixture import FITTING, Mixture
from .warp import WarpedMixture

_MOST_PARENTS = 3  # the products of more would be too many terms to fit
_REACH = 6.0  # in standard deviations, past which a trend is not carried
_FURTHEST = 100.0  # the same for a parabola


@dataclass(frozen=True)
class _Bend:
    """How one axis departs from its linear regression on those before it."""

    parents: NDArray
    shift: NDArray
    log_width: NDArray


def _features(x: NDArray, parents: NDArray, linear: NDArray) -> tuple[NDArray, NDArray]:
    """The rows from which the shift is made, and those for the log width."""
    u = _REACH * np.tanh(x[parents] / _REACH)
    # Along a chain of bends, unbounded squares of squares would leave a draw no digits.
    near = x[parents].clip(-_FURTHEST, _FURTHEST)
    products = [a * b for a, b in combinations_with_replacement(near, 2)]
    one = np.ones(len(linear))
    shift = np.vstack([one, x[parents], *products, u**3, linear, linear * u])
    return shift, np.vstack([one, u, np.sqrt(1 + u**2)])


@dataclass(frozen=True)
class TriangularMap:
    """Works on axes as rows, in ``order``. ``slopes`` is strictly lower triangular."""

    order: NDArray
    mean: NDArray
    scale: NDArray
    slopes: NDArray
    widths: NDArray
    bends: dict[int, _Bend]

    @property
    def governors(self) -> NDArray:
        """The axes that others follow."""
        return np.unique(np.concatenate([bend.parents for bend in self.bends.values()]))

    def _moments(self, axis: int, x: NDArray, linear: NDArray) -> tuple[NDArray, NDArray]:
        bend = self.bends[axis]
        shift, log_width = _features(x, bend.parents, linear)
        return bend.shift @ shift, bend.log_width @ log_width

    def forward(self, points: NDArray) -> tuple[NDArray, NDArray]:
        """The residuals, and the log determinant of the map to them."""
        x = np.ascontiguousarray(((points - self.mean) / self.scale).T[self.order])
        linear = self.slopes @ x
        z = (x - linear) / self.widths[:, None]
        log_slope = np.full(len(points), -np.log(self.widths * self.scale).sum())
        for axis in self.bends:
            shift, log_width = self._moments(axis, x, linear[axis])
            z[axis] = (z[axis] - shift) * np.exp(-log_width)
            log_slope -= log_width
        return np.ascontiguousarray(z.T), log_slope

    def backward(self, residuals: NDArray) -> NDArray:
        x = np.ascontiguousarray(residuals.T)
        for axis, width in enumerate(self.widths):
            linear = self.slopes[axis, :axis] @ x[:axis]
            if axis in self.bends:
                shift, log_width = self._moments(axis, x, linear)
                x[axis] = shift + np.exp(log_width) * x[axis]
            x[axis] = linear + width * x[axis]
        return np.ascontiguousarray(x[np.argsort(self.order)].T) * self.scale + self.mean


def fit_triangular(
    points: NDArray, effective: float, order: NDArray, leading: int
) -> TriangularMap | None:
    """None if no axis bends or narrows with any of the ``leading`` axes in ``order``."""
    mean, scale = points.mean(axis=0), points.std(axis=0)
    if not scale.all() or effective < 4 * len(order) or len(order) < 2:
        return None
    x = np.ascontiguousarray(((points - mean) / scale).T[order])
    root = np.linalg.cholesky(x @ x.T / len(points) + 1e-12 * np.eye(len(x)))
    widths = np.diag(root)
    slopes = np.eye(len(x)) - widths[:, None] * linalg.solve_triangular(
        root, np.eye(len(x)), lower=True
    )
    # Regressing on every earlier axis would cost more in noise than it gains.
    errors = widths[:, None] * np.sqrt(np.cumsum(np.linalg.inv(root) ** 2, axis=0) / effective)
    acts = np.tril(np.ones(slopes.shape, bool), -1) & (np.arange(len(x)) < leading)
    slopes = 1.0 * (acts & ((np.abs(slopes) > 2.5 * errors) | (leading < len(x))))
    for axis in range(1, len(x)):
        if len(kept := np.flatnonzero(slopes[axis])):
            slopes[axis, kept] = np.linalg.solve(root[kept] @ root[kept].T, root[kept] @ root[axis])
    linear = slopes @ x
    widths = (x - linear).std(axis=1) + 1e-300
    z = (x - linear) / widths[:, None]
    size, bent = _unit(np.abs(z)), _unit(x**2)
    strength = sum((a @ b.T / len(points)) ** 2 for a, b in ((z, bent), (size, x), (size, bent)))
    strength = acts * strength * effective
    bends = {}
    for axis, row in enumerate(strength):
        parents = np.argsort(-row)[:_MOST_PARENTS]
        if len(parents := parents[row[parents] > FITTING.bend_significance**2]):
            # A product of two axes shows in neither alone, so a few leading axes all take part.
            parents = np.arange(min(axis, leading)) if leading <= _MOST_PARENTS + 1 else parents
            bends[axis] = _Bend(parents, *_fit_bend(z[axis], *_features(x, parents, linear[axis])))
    return TriangularMap(order, mean, scale, slopes, widths, bends) if bends else None


def _unit(rows: NDArray) -> NDArray:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return centred / (centred.std(axis=1, keepdims=True) + 1e-300)


def _fit_bend(z: NDArray, for_shift: NDArray, for_width: NDArray) -> tuple[NDArray, NDArray]:
    """Maximum likelihood, by turns: weighted least squares, and a scoring step on the log width."""

    def solve(rows: NDArray, weighted: NDArray, values: NDArray) -> NDArray:
        gram = weighted @ rows.T
        return np.linalg.solve(gram + np.diag(1e-8 * np.diag(gram) + 1e-9), weighted @ values)

    log_width, precision = np.zeros(len(for_width)), np.ones(len(z))
    shift = np.zeros(len(for_shift))
    for _ in range(5):
        shift = solve(for_shift, for_shift * precision, z)
        # On absolute values, which a few wild points disturb less than they do squares.
        sizes = np.abs(z - shift @ for_shift) * np.sqrt(precision)
        log_width += solve(for_width, for_width, np.minimum(sizes / sizes.mean() - 1, 5))
        log_width[0] += np.log(sizes.mean() * 1.25 + 1e-300)
        precision = np.exp(-2 * log_width @ for_width)
    return shift, log_width


@dataclass(frozen=True)
class BentProposal:
    bending: TriangularMap
    residuals: Mixture | WarpedMixture

    def log_density(self, points: NDArray) -> NDArray:
        z, log_slope = self.bending.forward(points)
        return self.residuals.log_density(z) + log_slope

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        return self.bending.backward(self.residuals.draw(count, rng))
