"""A cheap change of coordinates that makes a large Hessian nearly the identity.

It is learnt from products of the Hessian with random vectors, so it needs no knowledge of the
model. It has three parts, each with a known determinant:

- a scale for each coordinate, which evens out the sizes of the matrix's rows (Bradley and Murray
  2011);
- for each variable that is a grid, a scale for each spatial frequency, found in the same way after
  a cosine transform. That undoes a blur or a smoothness prior;
- a stretch along the few directions that still stand out, found by subspace iteration.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..adapter import Block
from ..batch import in_parallel
from ..proposals.gaussian import fit_gaussian_with_scores

_PROBES = 8
_SMALLEST_GRID = 64
_BATCH_NUMBERS = 65_536


def in_batches[R](work: Callable[[NDArray], R], rows: NDArray) -> list[R]:
    """``work`` on groups of rows that fit in a core's cache, on as many threads as there are."""
    size = max(1, _BATCH_NUMBERS // rows.shape[1])
    return in_parallel(work, [rows[start : start + size] for start in range(0, len(rows), size)])


@dataclass(frozen=True)
class Preconditioner:
    """Turns white rows into steps. A coordinate whose ``scale`` is zero is held still."""

    scale: NDArray
    spectra: tuple[tuple[slice, NDArray], ...] = ()  # each grid's columns, and its gains
    directions: NDArray = field(default_factory=lambda: np.zeros((0, 0)))
    stretch: NDArray = field(default_factory=lambda: np.zeros(0))

    @property
    def moving(self) -> NDArray:
        return self.scale > 0

    @property
    def log_volume(self) -> float:
        parts = [self.scale[self.moving], self.stretch, *(gains for _, gains in self.spectra)]
        return float(sum(np.log(part).sum() for part in parts))

    def colour(self, rows: NDArray) -> NDArray:
        """White steps as steps in the model's coordinates."""
        rows = self._stretched(rows).copy()
        for columns, gains in self.spectra:
            grids = rows[:, columns].reshape(-1, *gains.shape)
            grids *= gains
            rows[:, columns] = _transformed(fft.idctn, grids)
        rows *= self.scale
        return rows

    def whiten_gradient(self, rows: NDArray) -> NDArray:
        """The transpose of ``colour``."""
        rows = rows * self.scale
        for columns, gains in self.spectra:
            grids = rows[:, columns].reshape(-1, *gains.shape)
            np.multiply(_transformed(fft.dctn, grids), gains.ravel(), out=rows[:, columns])
        return self._stretched(rows)

    def whiten(self, steps: NDArray) -> NDArray:
        """The inverse of ``colour``, where no coordinate is held."""
        spectra = tuple((columns, 1 / gains) for columns, gains in self.spectra)
        inverse = Preconditioner(1 / self.scale, spectra, self.directions, 1 / self.stretch)
        return inverse.whiten_gradient(steps)

    def _stretched(self, rows: NDArray) -> NDArray:
        if not len(self.stretch):
            return rows
        return rows + ((rows @ self.directions.T) * (self.stretch - 1)) @ self.directions

    def signs(self, count: int, rng: np.random.Generator) -> NDArray:
        return (2.0 * rng.integers(0, 2, (count, len(self.scale)), np.int8) - 1) * self.moving


def _transformed(transform: Any, grids: NDArray) -> NDArray:
    axes = range(1, grids.ndim)
    return transform(grids, axes=axes, norm="ortho", overwrite_x=True).reshape(len(grids), -1)


type Curvature = Callable[[Preconditioner, NDArray], NDArray]  # the whitened matrix times rows
type Turn = Callable[[NDArray, bool], NDArray]  # rows into white coordinates, or out of them
type Sizes = Callable[[Preconditioner, Turn], tuple[NDArray, NDArray]]


def balanced(
    times: Curvature, metric: Preconditioner, blocks: Sequence[Block], rng: np.random.Generator
) -> Preconditioner:
    """Improve the scales of ``metric``, from the lengths of the whitened matrix's rows."""

    def row_sizes(trial: Preconditioner, turn: Turn) -> tuple[NDArray, NDArray]:
        def squares(rows: NDArray) -> NDArray:
            return turn(times(trial, turn(rows, True)), False) ** 2

        found = np.vstack(in_batches(squares, trial.signs(_PROBES, rng)))
        sizes = found.mean(axis=0)
        return sizes, found.std(axis=0) / sizes / np.sqrt(_PROBES)

    return _improved(row_sizes, metric, blocks)


def matched(
    points: NDArray, scores: NDArray, metric: Preconditioner, blocks: Sequence[Block]
) -> Preconditioner:
    """Improve it from posterior draws, so that they and their gradients spread alike.

    That suits a posterior whose curvature varies, as no one point's Hessian does.
    """
    steps = points - points.mean(axis=0)

    def ratios(trial: Preconditioner, turn: Turn) -> tuple[NDArray, NDArray]:
        steep = turn(trial.whiten_gradient(scores), False).var(axis=0)
        spread = turn(trial.whiten(steps), False).var(axis=0)
        return steep / spread, np.full(len(steep), 3 / np.sqrt(len(points)))

    metric = _improved(ratios, metric, blocks)
    if 16 * len(points) < points.shape[1]:
        return metric
    rest = fit_gaussian_with_scores(metric.whiten(steps), metric.whiten_gradient(scores))
    scale, spectra = metric.scale * rest.scale, []
    for columns, gains in metric.spectra:
        scale[columns] = metric.scale[columns]
        spectra.append((columns, gains * rest.scale[columns].reshape(gains.shape)))
    return Preconditioner(scale, tuple(spectra), rest.directions.T.copy(), rest.stretch)


def _improved(sizes_of: Sizes, metric: Preconditioner, blocks: Sequence[Block]) -> Preconditioner:
    """First each coordinate's scale, and then each frequency's, by a size to the power -1/4."""
    metric = Preconditioner(metric.scale, metric.spectra)
    grids = [block for block in blocks if math.prod(block.shape) >= _SMALLEST_GRID]
    known = {columns.start: gains for columns, gains in metric.spectra}

    def changes(trial: Preconditioner, as_waves: bool) -> NDArray:
        def turn(rows: NDArray, inward: bool) -> NDArray:
            # A filtered grid's white coordinates are frequencies, and any other's are pixels.
            for block in (x for x in grids if (x.columns.start in known) != as_waves):
                transform = fft.idctn if as_waves == inward else fft.dctn
                own = rows[:, block.columns].reshape(-1, *block.shape)
                rows[:, block.columns] = _transformed(transform, own)
            return rows

        sizes, errors = sizes_of(trial, turn)
        # Where the density is flat, or cannot be evaluated, the scale stays as it is.
        usable = (sizes > 0) & (sizes < np.inf)
        sizes, errors = np.where(usable, np.maximum(sizes, 1e-12), 1), np.where(usable, errors, 0)
        for x in grids:
            sizes[x.columns] = _smoothed(sizes[x.columns], errors[x.columns], x.shape)
        return sizes**-0.25

    metric = replace(metric, scale=metric.scale * changes(metric, False))
    if not grids:
        return metric
    change, spectra = changes(metric, True), []
    for block in grids:
        gains = known.get(block.columns.start, 1.0) * change[block.columns].reshape(block.shape)
        # A filter that changes little is not worth its two transforms.
        if block.columns.start in known or np.log(gains).std() > 0.12:
            spectra.append((block.columns, gains))
    return replace(metric, spectra=tuple(spectra))


def _smoothed(sizes: NDArray, errors: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Neighbours pool their estimates, except where they differ by more than chance."""
    logs = np.log(sizes).reshape(shape)
    pooled = ndimage.gaussian_filter(logs, 1.2 if len(shape) > 1 else 6.0).ravel()
    stands_out = np.abs(logs.ravel() - pooled) > 5 * errors
    return np.where(stands_out, sizes, np.exp(pooled))


def deflated(
    times: Curvature, metric: Preconditioner, rank: int, rng: np.random.Generator
) -> Preconditioner:
    """Add the ``rank`` directions in which the whitened matrix is furthest from the identity."""

    def excess(rows: NDArray) -> NDArray:
        return np.vstack(in_batches(lambda some: times(metric, some) - some, rows))

    basis: Any = metric.signs(rank, rng)
    for _ in range(2):
        basis = np.linalg.qr(excess(basis).T).Q.T * metric.moving
    projected = excess(basis) @ basis.T
    values, turn = np.linalg.eigh((projected + projected.T) / 2)
    kept = (values > -1) & (np.abs(values) > 1e-4)
    return replace(metric, directions=turn.T[kept] @ basis, stretch=(1 + values[kept]) ** -0.5)
