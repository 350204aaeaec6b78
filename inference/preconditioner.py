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
from scipy import fft, linalg, ndimage

from .adapter import Block
from .batch import in_parallel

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


def balanced(
    times: Curvature,
    metric: Preconditioner,
    blocks: Sequence[Block],
    rng: np.random.Generator,
) -> Preconditioner:
    """Improve the scales of ``metric``: first each coordinate's, and then each frequency's."""
    metric = Preconditioner(metric.scale, metric.spectra)
    grids = [block for block in blocks if math.prod(block.shape) >= _SMALLEST_GRID]
    return _filtered(times, _rescaled(times, metric, grids, rng), grids, rng)


def _row_sizes(
    times: Curvature, metric: Preconditioner, turned: Sequence[Block], rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """The squared length of each row of the whitened matrix, and the relative error of that.

    A filtered grid's white coordinates are frequencies, and any other's are pixels. Those in
    ``turned`` are measured in the other of the two.
    """
    filtered = [columns for columns, _ in metric.spectra]

    def turn(rows: NDArray, inward: bool) -> NDArray:
        for block in turned:
            transform = fft.dctn if (block.columns in filtered) == inward else fft.idctn
            grids = rows[:, block.columns].reshape(-1, *block.shape)
            rows[:, block.columns] = _transformed(transform, grids)
        return rows

    def squares(rows: NDArray) -> NDArray:
        return turn(times(metric, turn(rows, True)), False) ** 2

    found = np.vstack(in_batches(squares, metric.signs(_PROBES, rng)))
    sizes = found.mean(axis=0)
    # Where the density is flat, or cannot be evaluated, the scale stays as it is.
    usable = (sizes > 0) & (sizes < np.inf)
    errors = np.where(usable, found.std(axis=0) / sizes / np.sqrt(_PROBES), 0.0)
    return np.where(usable, np.maximum(sizes, 1e-12), 1.0), errors


def _smoothed(sizes: NDArray, errors: NDArray, shape: tuple[int, ...]) -> NDArray:
    """Neighbours pool their estimates, except where they differ by more than chance."""
    logs = np.log(sizes).reshape(shape) + (errors**2).reshape(shape) / 2
    pooled = ndimage.gaussian_filter(logs, 1.2 if len(shape) > 1 else 6.0).ravel()
    stands_out = np.abs(logs.ravel() - pooled) > 5 * errors
    return np.where(stands_out, sizes, np.exp(pooled))


def _rescaled(
    times: Curvature, metric: Preconditioner, grids: Sequence[Block], rng: np.random.Generator
) -> Preconditioner:
    filtered = [columns for columns, _ in metric.spectra]
    sizes, errors = _row_sizes(times, metric, [x for x in grids if x.columns in filtered], rng)
    for block in grids:
        sizes[block.columns] = _smoothed(sizes[block.columns], errors[block.columns], block.shape)
    return replace(metric, scale=metric.scale * sizes**-0.25)


def _filtered(
    times: Curvature, metric: Preconditioner, grids: Sequence[Block], rng: np.random.Generator
) -> Preconditioner:
    if not grids:
        return metric
    known = {columns.start: gains for columns, gains in metric.spectra}
    plain = [block for block in grids if block.columns.start not in known]
    sizes, errors = _row_sizes(times, metric, plain, rng)
    spectra = []
    for block in grids:
        change = _smoothed(sizes[block.columns], errors[block.columns], block.shape) ** -0.25
        gains = known.get(block.columns.start, 1.0) * change.reshape(block.shape)
        # A filter that changes little is not worth its two transforms.
        if block not in plain or np.log(gains).std() > 0.12:
            spectra.append((block.columns, gains))
    return replace(metric, spectra=tuple(spectra))


def deflated(
    times: Curvature, metric: Preconditioner, rank: int, rng: np.random.Generator
) -> Preconditioner:
    """Add the ``rank`` directions in which the whitened matrix is furthest from the identity."""

    def excess(rows: NDArray) -> NDArray:
        return np.vstack(in_batches(lambda some: times(metric, some) - some, rows))

    basis: Any = metric.signs(rank, rng)
    for _ in range(2):
        basis = linalg.qr(excess(basis).T, mode="economic", check_finite=False)[0].T * metric.moving
    projected = excess(basis) @ basis.T
    values, turn = np.linalg.eigh((projected + projected.T) / 2)
    kept = (values > -1) & (np.abs(values) > 1e-4)
    return replace(metric, directions=turn.T[kept] @ basis, stretch=(1 + values[kept]) ** -0.5)
