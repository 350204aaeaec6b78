"""Gaussians fitted to points, held as a scale for each axis and a stretch along some directions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

DENSE_LIMIT = 160  # past this dimension, only the most stretched directions are kept
_MOST_DIRECTIONS = 24
_FLOOR = 1e-13  # of a correlation matrix's eigenvalues, below which they are rounding


@dataclass(frozen=True)
class Gaussian:
    """x = mean + scale * (z S), where S stretches ``directions`` by ``stretch`` and z is white."""

    mean: NDArray
    scale: NDArray
    directions: NDArray
    stretch: NDArray

    @classmethod
    def diagonal(cls, mean: NDArray, scale: NDArray) -> "Gaussian":
        return cls(mean, scale, np.zeros((len(mean), 0)), np.zeros(0))

    @classmethod
    def from_covariance(cls, mean: NDArray, covariance: NDArray) -> "Gaussian":
        scale = _positive(np.sqrt(np.diag(covariance)), mean)
        variances, directions = np.linalg.eigh(covariance / scale / scale[:, None])
        return cls(mean, scale, directions, np.sqrt(np.maximum(variances, _FLOOR)))

    @cached_property
    def log_volume(self) -> float:
        """Half the log determinant of the covariance."""
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    @property
    def log_normaliser(self) -> float:
        return -self.log_volume - 0.5 * len(self.mean) * float(np.log(2 * np.pi))

    @cached_property
    def _matrices(self) -> tuple[NDArray, NDArray] | None:
        dimension = len(self.mean)
        if dimension > DENSE_LIMIT and 2 * len(self.stretch) < dimension:
            return None
        eye = np.eye(dimension)
        root, inverse = self._stretched(eye, 1), self._stretched(eye, -1)
        return root * self.scale, inverse / self.scale[:, None]

    def _stretched(self, x: NDArray, power: int) -> NDArray:
        if not len(self.stretch):
            return x
        return x + ((x @ self.directions) * (self.stretch**power - 1)) @ self.directions.T

    def colour(self, z: NDArray) -> NDArray:
        """White steps as steps in x."""
        return z @ m[0] if (m := self._matrices) else self._stretched(z, 1) * self.scale

    def whiten(self, step: NDArray) -> NDArray:
        return step @ m[1] if (m := self._matrices) else self._stretched(step / self.scale, -1)

    def whiten_gradient(self, gradient: NDArray) -> NDArray:
        """A gradient in x as one in z."""
        if m := self._matrices:
            return gradient @ m[0].T
        return self._stretched(gradient * self.scale, 1)

    def distances(self, points: NDArray) -> NDArray:
        """Squared Mahalanobis distances from the mean."""
        return squared_norms(self.whiten(points - self.mean))

    def log_density(self, points: NDArray) -> NDArray:
        return self.log_normaliser - 0.5 * self.distances(points)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        return self.mean + self.colour(rng.standard_normal((count, len(self.mean))))


def squared_norms(rows: NDArray) -> NDArray:
    return np.einsum("ij,ij->i", rows, rows)


def _positive(scale: NDArray, mean: NDArray) -> NDArray:
    """Identical points have no spread, and a proposal needs some."""
    return np.where(scale > 1e-15 * np.abs(mean), scale, 1e-9 * (1 + np.abs(mean)))


def fit_gaussian(points: NDArray, effective: float | None = None) -> Gaussian:
    """Match the moments of points worth ``effective`` independent ones.

    With few points for the dimension, sample eigenvalues are too spread out. The directions then
    come from one part of the points and their variances from the rest (Lam 2016).
    """
    count, dimension = points.shape
    mean = points.mean(axis=0)
    centred = points - mean
    if (effective or count) >= 15 * dimension and dimension <= DENSE_LIMIT:
        return Gaussian.from_covariance(mean, centred.T @ centred / max(count - 1, 1))
    scale = _positive(np.sqrt(squared_norms(centred.T) / count), mean)
    standard, cut = centred / scale, 2 * count // 3
    if dimension <= DENSE_LIMIT:
        directions = np.linalg.eigh(standard[:cut].T @ standard[:cut])[1]
    else:
        directions = _leading_directions(standard[:cut])
    variances = np.maximum(np.mean((standard[cut:] @ directions) ** 2, axis=0), _FLOOR)
    return _truncated(mean, scale, directions, variances)


def fit_gaussian_with_scores(points: NDArray, scores: NDArray) -> Gaussian:
    """Match the points and the gradients of the log density there.

    The covariance S solves S Cov(scores) S = Cov(points). For a Gaussian target that is exact from
    barely more points than dimensions.
    """
    finite = np.isfinite(scores).all(axis=1)
    if finite.sum() < max(8, len(points) // 2):
        return fit_gaussian(points)
    points, scores = points[finite], scores[finite]
    count, dimension = points.shape
    mean = points.mean(axis=0)
    x, g = points - mean, scores - scores.mean(axis=0)
    spread = _positive(np.sqrt(squared_norms(x.T) / count), mean)
    # Cramer-Rao bounds the scores' spread from below, which covers a flat or a stepped axis.
    steepness = np.sqrt(squared_norms(g.T) / count)
    flat = steepness * spread < 0.3
    g[:, flat], steepness[flat] = -x[:, flat] / spread[flat] ** 2, 1 / spread[flat]
    scale = np.sqrt(spread / steepness)
    x, g = x / scale, g * scale
    basis = np.eye(dimension)
    if dimension > DENSE_LIMIT:
        basis = np.linalg.qr(np.hstack([_leading_directions(x), _leading_directions(g)]))[0]
        x, g = x @ basis, g @ basis
    ridge = np.eye(x.shape[1]) * (1e-9 if count > 2 * x.shape[1] else 0.01)
    values, vectors = np.linalg.eigh(g.T @ g / count + ridge)
    root = vectors * np.sqrt(np.maximum(values, _FLOOR))
    inner, turn = np.linalg.eigh(root.T @ (x.T @ x / count + ridge) @ root)
    factor = (vectors / np.sqrt(np.maximum(values, _FLOOR))) @ turn * np.abs(inner) ** 0.25
    variances, directions = np.linalg.eigh(factor @ factor.T)
    return _truncated(mean, scale, basis @ directions, np.maximum(variances, _FLOOR))


def _leading_directions(rows: NDArray) -> NDArray:
    """The directions of greatest variance, by a few rounds of subspace iteration."""
    basis = rows[:: max(1, len(rows) // _MOST_DIRECTIONS)][:_MOST_DIRECTIONS].T
    for _ in range(4):
        basis = linalg.qr(rows.T @ (rows @ basis), mode="economic", check_finite=False)[0]
    return np.asarray(basis)


def _truncated(mean: NDArray, scale: NDArray, directions: NDArray, variances: NDArray) -> Gaussian:
    kept = np.abs(np.log(variances)) > (0.5 if len(mean) > DENSE_LIMIT else -1)
    return Gaussian(mean, scale, directions[:, kept], np.sqrt(variances[kept]))
