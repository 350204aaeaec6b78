"""Rival images of one scene, side by side."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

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
