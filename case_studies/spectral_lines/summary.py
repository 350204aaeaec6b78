"""From the draws of unordered lines to a table of lines, with a flag on any that is doubtful."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
import pymc as pm
from scipy.optimize import linear_sum_assignment
from scipy.stats import median_abs_deviation

from ...data import Series
from ...evidence import Comparison, Evidence, compare
from ..toolkit import evaluate_terms, posterior_draws
from .search import Candidate, LineSearch

QUANTITIES = ("position", "width", "amplitude")
COLUMNS = [*(name + part for name in QUANTITIES for part in ("", " sd")), "flag"]


@dataclass
class WindowResult:
    """All that is known about one window; most spectra are a single window."""

    series: Series
    search: LineSearch
    fits: dict[Candidate, Evidence]
    model: pm.Model
    """The winner."""
    lines: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=COLUMNS, dtype=float))
    components: list[np.ndarray] = field(default_factory=list)
    """The median curve of each line."""

    @property
    def span(self) -> str:
        return f"{self.series.x[0]:.8g} to {self.series.x[-1]:.8g}"

    @property
    def fit(self) -> Evidence:
        return self.fits[self.search.winner]

    @cached_property
    def comparison(self) -> Comparison:
        """Of the counts, with the winner's shape and background."""
        return compare({self.search.name(rung): self.fits[rung] for rung in self.search.ladder()})

    @property
    def ladder(self) -> pd.DataFrame:
        table = self.comparison.table.drop(columns="reliable")
        return table.set_axis([rung.count for rung in self.search.ladder()])

    def describe_lines(self, width_range: tuple[float, float] | None, max_amplitude: float) -> None:
        """Fill in ``lines`` and ``components``. A line at one of these limits is flagged."""
        if not self.search.winner.count:
            return
        draws, x = posterior_draws(self.fit.idata, most=4000), self.series.x
        values = evaluate_terms(self.model, QUANTITIES, draws)
        width = values["width"].reshape(len(values["width"]), -1)
        values["width"] = np.broadcast_to(width, values["position"].shape)
        order = consistent_labels(**values)
        values = {name: np.take_along_axis(value, order, axis=1) for name, value in values.items()}
        self.lines = line_table(values, (x[0], x[-1]), width_range, max_amplitude)
        few = np.linspace(0, len(order) - 1, 100).astype(int)
        draws = {name: value[few] for name, value in draws.items()}
        curves = evaluate_terms(self.model, ["component"], draws)["component"]
        self.components = [*np.median(np.take_along_axis(curves, order[few, :, None], 1), axis=0)]


def consistent_labels(position: np.ndarray, width: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
    """For each draw, the order that lists the same lines from left to right.

    Sorting by position alone would mix a narrow line with a broad one at the same place, and
    would shift every label whenever a weak line wanders past strong ones. So each draw is then
    matched to the typical lines.
    """
    features = np.stack([position, np.log(width), amplitude], axis=-1)
    order = position.argsort(axis=1)
    for _ in range(5):
        lines = np.take_along_axis(features, order[..., None], axis=1)
        centre = np.median(lines, axis=0)
        spread = np.maximum(median_abs_deviation(lines, axis=0), 1e-300)
        distance = np.abs(features[:, None] - centre[:, None]) / spread[:, None]
        order = np.array([linear_sum_assignment(c)[1] for c in np.log1p(distance).sum(axis=-1)])
    return order[:, np.median(np.take_along_axis(position, order, axis=1), axis=0).argsort()]


def line_table(
    draws: dict[str, np.ndarray],
    x_range: tuple[float, float],
    width_range: tuple[float, float] | None,
    max_amplitude: float,
) -> pd.DataFrame:
    """Medians and standard deviations. ``width_range`` is None for a width that was not fitted."""
    columns: dict[str, np.ndarray] = {}
    for name in QUANTITIES:
        columns[name] = np.median(draws[name], axis=0)
        columns[f"{name} sd"] = draws[name].std(axis=0) * (np.ptp(draws[name], axis=0) > 0)
    to_edge = np.minimum(columns["position"] - x_range[0], x_range[1] - columns["position"])
    doubts = {
        "at the edge of the range": to_edge < columns["width"] / 2 + 2 * columns["position sd"],
        "on top of a stronger line": _under_a_stronger_line(columns),
        "poorly located": columns["position sd"] > columns["width"],
        "amplitude at its prior's limit": _piled_up(draws["amplitude"] > 0.97 * max_amplitude),
    }
    if width_range is not None:
        doubts["as narrow as its prior allows"] = _piled_up(draws["width"] < 1.05 * width_range[0])
        doubts["as broad as its prior allows"] = _piled_up(draws["width"] > 0.95 * width_range[1])
    flags = [
        "; ".join(doubt for doubt, applies in doubts.items() if applies[line])
        for line in range(to_edge.size)
    ]
    return pd.DataFrame(columns | {"flag": flags})


def _under_a_stronger_line(lines: dict[str, np.ndarray]) -> np.ndarray:
    """Two lines at one place are more often one line whose shape the model cannot match."""
    position, width, amplitude = (lines[name] for name in QUANTITIES)
    together = np.abs(position[:, None] - position) < np.maximum(width[:, None], width) / 3
    return (together & (amplitude[:, None] < amplitude)).any(axis=1)


def _piled_up(near_limit: np.ndarray) -> np.ndarray:
    return near_limit.mean(axis=0) > 0.1
