"""What is done to a shear catalogue without any sampling: cells, signs, Kaiser-Squires."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, optimize, spatial

from ...models.lens_fields import Grid, Shapes

_NEGATIONS = {"none": (1, 1), "e1": (-1, 1), "e2": (1, -1), "both": (-1, -1)}


def negated(shapes: Shapes, which: str) -> Shapes:
    first, second = _NEGATIONS[which]
    return replace(shapes, e=first * shapes.e.real + 1j * second * shapes.e.imag)


def cells_of(shapes: Shapes, halvings: int = 8) -> np.ndarray:
    """Each galaxy's cell, where the field is halved again and again into equal numbers."""
    groups = [np.arange(shapes.x.size)]
    for _ in range(min(halvings, int(np.log2(shapes.x.size / 3)))):
        ordered = [x[np.argsort(max(shapes.x[x], shapes.y[x], key=np.ptp))] for x in groups]
        groups = [half for members in ordered for half in np.array_split(members, 2)]
    labels = np.empty(shapes.x.size, int)
    for label, members in enumerate(groups):
        labels[members] = label
    return labels


def cell_means(values: np.ndarray, sd: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.bincount(cells, values / sd**2) / np.bincount(cells, sd**-2.0)


def in_cells(shapes: Shapes, cells: np.ndarray) -> Shapes:
    """The weighted mean shape of each cell. Magnifications vary too fast to be averaged."""
    x, y, e1, e2 = (
        cell_means(values, shapes.sd, cells)
        for values in (shapes.x, shapes.y, shapes.e.real, shapes.e.imag)
    )
    squared = (shapes.x - x[cells]) ** 2 + (shapes.y - y[cells]) ** 2
    extent = np.sqrt(cell_means(squared, shapes.sd, cells)) + 1e-3
    return Shapes(x, y, e1 + 1j * e2, np.bincount(cells, shapes.sd**-2.0) ** -0.5, None, extent)


def sign_scores(cells: Shapes) -> dict[str, float]:
    """For each negation, the fall in chi-squared from the three best clumps of positive mass."""
    axis = np.linspace(-1, 1, 33) * cells.half_width
    z = cells.x + 1j * cells.y - (axis + 1j * axis[:, None]).reshape(-1, 1)
    # The shear of a softened isothermal clump at each point of a grid. Clumps are added greedily.
    shears = -(z**2) / (np.abs(z) ** 2 + (axis[1] - axis[0]) ** 2) ** 1.5 / cells.sd
    templates = np.hstack([shears.real, shears.imag])
    templates /= np.linalg.norm(templates, axis=1, keepdims=True)
    scores = {}
    for which in _NEGATIONS:
        e = negated(cells, which).e / cells.sd
        data = left = np.r_[e.real, e.imag]
        chosen = []
        for _ in range(3):
            chosen.append(np.argmax(templates @ left))
            left = data - optimize.nnls(templates[chosen].T, data)[0] @ templates[chosen]
        scores[which] = float(data @ data - left @ left)
    return scores


def kaiser_squires(shapes: Shapes, grid: Grid, smoothing: float) -> NDArray[np.complex128]:
    """The direct inversion on the inner grid: the E mode plus i times the B mode."""
    width, index, weight = grid.size - 2 * grid.margin, grid.index(shapes), shapes.sd**-2.0

    def smoothed(values: Any) -> np.ndarray:
        binned = np.bincount(index, weight * values, width**2).reshape(width, width)
        return ndimage.gaussian_filter(binned, smoothing / grid.pixel, mode="constant")

    total = smoothed(1.0)
    shear = smoothed(shapes.e.real) + 1j * smoothed(shapes.e.imag)
    shear /= np.maximum(total, 0.2 * np.median(total[total > 0]))
    k = fft.fftfreq(2 * width) + 1j * fft.fftfreq(2 * width)[:, None]
    kernel = k.conj() ** 2 / np.maximum(np.abs(k) ** 2, 1e-30)
    return np.asarray(fft.ifft2(kernel * np.asarray(fft.fft2(shear, k.shape))))[:width, :width]


def observed_field(shapes: Shapes, grid: Grid) -> np.ndarray:
    """The inner pixels that have galaxies about them."""
    axis, tree = grid.axis[grid.inner], spatial.KDTree(np.c_[shapes.x, shapes.y])
    usual = np.quantile(np.asarray(tree.query(tree.data, 4)[0])[:, -1], 0.9)
    nearest = tree.query(np.stack(np.meshgrid(axis, axis), axis=-1))[0]
    return np.asarray(nearest < max(1.5 * usual, grid.pixel))


def pixels_for(shapes: Shapes, aperture: float) -> int:
    """A map's width that puts about five pixels across the aperture, as far as is affordable."""
    wanted = shapes.half_width / aperture * 5 * 4 / 3  # a quarter of the width is margin
    return int(np.clip(np.ceil(wanted / 16) * 16, 64, 160))


def b_mode_ratio(shapes: Shapes, grid: Grid, smoothing: float, rng: np.random.Generator) -> float:
    """The B mode's mean square, over that with every galaxy turned at random."""
    field = observed_field(shapes, grid)
    turns = [1.0, *np.exp(2j * np.pi * rng.random((40, shapes.e.size)))]
    maps = (kaiser_squires(replace(shapes, e=shapes.e * turn), grid, smoothing) for turn in turns)
    real, *random = (each.imag[field].var() for each in maps)
    return float(real / np.mean(random))
