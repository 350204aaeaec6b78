"""One look for every report's figures, and the plot of data, fit and residuals."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

from ...data import Series

# Okabe and Ito's colours, which stay distinct with colour-blindness.
COLOURS = {
    "fit": "#0072b2",
    "rival": "#d55e00",
    "part": "#009e73",
    "accent": "#e69f00",
    "extra": "#cc79a7",
    "data": "#22272e",
    "guide": "#8a939e",
}

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=list(COLOURS.values())),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#57606a",
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.formatter.useoffset": False,
    "font.size": 9.5,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "pdf.fonttype": 42,
    "savefig.dpi": 170,
    "xtick.color": "#57606a",
    "ytick.color": "#57606a",
}


def new_figure(
    rows: int = 1, columns: int = 1, *, height: float = 3.4, **layout: Any
) -> tuple[Figure, Any]:
    """A figure as wide as the report, and its axes. It needs no display and no pyplot."""
    figure = Figure(figsize=(8.6, height), layout="constrained")
    return figure, figure.subplots(rows, columns, **layout)


def legend_above(axis: Any) -> None:
    axis.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0.2)


def axis_label(text: str) -> str:
    """A user's text, made safe for Matplotlib: only valid TeX, as HEPData writes, is typeset."""
    if re.search(r"\$[^$]*[\\_^][^$]*\$", text):
        try:
            MathTextParser("path").parse(text)
        except ValueError:
            pass
        else:
            return text
    return text.replace("$", r"\$")


def fit_figure(
    series: Series,
    expected: np.ndarray,
    residuals: np.ndarray,
    *,
    label: str = "fit",
    error_bars: np.ndarray | None = None,
    curves: Mapping[str, np.ndarray] | None = None,
) -> tuple[Figure, Any]:
    """The data with the median and 95% band of ``expected`` (draws, points), over the residuals.

    ``curves`` are drawn dashed for comparison. The upper axes are returned to add to.
    """
    figure, (top, bottom) = new_figure(2, 1, height=5.0, sharex=True, height_ratios=[3, 1])
    x, size = series.x, 3.2 if series.x.size < 150 else 2.2
    low, middle, high = np.quantile(expected, [0.025, 0.5, 0.975], axis=0)
    marks = {"color": COLOURS["data"], "markersize": size, "elinewidth": 0.6, "ecolor": "#aab1ba"}
    top.errorbar(x, series.y, error_bars, fmt="o", label="data", zorder=2, **marks)
    top.fill_between(x, low, high, color=COLOURS["fit"], alpha=0.25, linewidth=0, zorder=3)
    top.plot(x, middle, color=COLOURS["fit"], label=f"{label}, with 95% band", zorder=4)
    for (name, curve), colour in zip((curves or {}).items(), ("rival", "guide"), strict=False):
        top.plot(x, curve, "--", color=COLOURS[colour], linewidth=1.2, label=name, zorder=3)
    top.set_ylabel(axis_label(series.y_label))
    legend_above(top)

    bottom.axhspan(-2, 2, color=COLOURS["guide"], alpha=0.15, linewidth=0)
    bottom.axhline(0, color=COLOURS["guide"], linewidth=0.8)
    bottom.plot(x, residuals, "o", color=COLOURS["data"], markersize=size)
    reach = max(3.5, 1.15 * float(np.abs(residuals).max()))
    bottom.set(xlabel=axis_label(series.x_label), ylabel="residual (sd)", ylim=(-reach, reach))
    figure.align_ylabels()
    return figure, top
