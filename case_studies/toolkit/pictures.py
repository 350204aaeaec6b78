"""Images in a report: rivals side by side, where to cut one, and where its fit misses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from .plots import new_figure


def gallery(
    pictures: Mapping[str, np.ndarray], show: Callable[..., Any], label: str, row_height: float
) -> Figure:
    """Two to a row, with one colour bar. ``show(axes, title, image)`` draws and returns each."""
    rows = -(-len(pictures) // 2)
    figure, axes = new_figure(rows, 2, height=rows * row_height)
    drawn = [show(axes.flat[i], *picture) for i, picture in enumerate(pictures.items())]
    for spare in axes.flat[len(drawn) :]:
        spare.remove()
    figure.colorbar(drawn[0], ax=figure.axes, shrink=0.6, aspect=30, label=label)
    return figure


def long_axis(image: np.ndarray) -> np.ndarray:
    """The rows and the columns of a line along the light's long axis, a pixel apart."""
    places = np.indices(image.shape).reshape(2, -1)
    light = np.maximum(image - np.median(image), 0).ravel() ** 2 + 1e-300
    direction = np.linalg.eigh(np.cov(places, aweights=light / light.sum(), ddof=0))[1][:, -1]
    along = np.arange(-sum(image.shape), sum(image.shape))
    line = np.average(places, 1, light) + np.outer(along, direction)
    return line[((line >= 0) & (line <= np.subtract(image.shape, 1))).all(axis=1)].T


def worst_misfit(residuals: np.ndarray, counts: bool) -> tuple[float, int, int] | None:
    """The size, row and column of a patch whose summed residuals chance cannot explain."""
    used, patches = np.isfinite(residuals), []
    # A lone count where few are expected is many deviations out, so counts need larger patches.
    for width in (27, 81) if counts else (3, 9, 27, 81):
        total, count = (
            ndimage.uniform_filter(x, width, mode="constant") * width**2
            for x in (np.nan_to_num(residuals), used.astype(float))
        )
        sizes = np.abs(total) / np.sqrt(np.maximum(count, 1))
        patches.append((float(sizes.max()), *divmod(int(sizes.argmax()), sizes.shape[1])))
    return max(patches) if max(patches)[0] > 6 else None
