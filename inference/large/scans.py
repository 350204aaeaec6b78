"""Look for other peaks of a large model, along each of its few small variables.

A climb stays on the hill where it starts, and so do Hamiltonian chains. The many unknowns of a
large model seldom make separate hills, but a frequency, a position or a sign does. Each of those is
moved across its whole prior, with the rest held.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from ..adapter import CompiledModel
from ..batch import in_parallel
from ..monitor import until_expired

_WORK = 1e9  # passes over elements, for all the variables together
_SMALL, _FEWEST_POINTS, _MOST_POINTS = 32, 16, 1000
_VALLEY = 2.0  # in log density


@dataclass(frozen=True)
class Rival:
    """The highest point that lies beyond a valley from the start, and how much higher it is."""

    column: int
    coordinate: float
    rise: float
    hills: int  # along that variable, in all


@dataclass(frozen=True)
class Scans:
    model: CompiledModel
    grids: dict[int, NDArray]

    @classmethod
    def of(cls, model: CompiledModel, rng: np.random.Generator) -> "Scans":
        small = [x.columns for x in model.blocks.values() if math.prod(x.shape) <= _SMALL]
        columns = [column for each in small for column in range(each.start, each.stop)]
        points = _WORK / (model.cost + 10 * model.dimension) / max(len(columns), 1)
        if not columns or points < _FEWEST_POINTS:
            return cls(model, {})
        draws = model.draw(int(np.clip(2e6 // model.dimension, 8, 200)), rng)[:, columns]
        low, middle, high = np.quantile(draws, [0.12, 0.5, 0.88], axis=0)
        shares = np.linspace(0, 1, int(min(points, _MOST_POINTS)) + 2)[1:-1]
        grids = middle + np.outer(logit(shares), (high - low) / 3)
        return cls(model, dict(zip(columns, grids.T, strict=True)))

    def rivals(self, point: NDArray) -> list[Rival]:
        """One for each variable that has another hill, the highest first."""
        found = (self._along(column, point) for column in until_expired(self.grids))
        return sorted((x for x in found if x.rise > -np.inf), key=lambda x: -x.rise)

    def _along(self, column: int, point: NDArray) -> Rival:
        grid = np.sort(np.r_[self.grids[column], point[column]])

        def density(coordinates: NDArray) -> NDArray:
            points = np.tile(point, (len(coordinates), 1))
            points[:, column] = coordinates
            return np.sum(self.model.terms(points), axis=0)

        parts = np.array_split(grid, min(len(grid), 1 + grid.size * point.size // 2**17))
        heights = np.fmax(np.concatenate(in_parallel(density, parts)), -np.inf)
        here, beyond = int(np.searchsorted(grid, point[column])), np.zeros(len(grid), bool)
        for outward in (np.arange(here, len(grid)), np.arange(here, -1, -1)):
            path = heights[outward]
            fallen = np.minimum.accumulate(
                np.where(path < np.maximum.accumulate(path) - _VALLEY, path, np.inf)
            )
            beyond[outward] |= path > fallen + _VALLEY
        best = int(np.argmax(np.where(beyond, heights, -np.inf)))
        rise = heights[best] - heights[~beyond].max() if beyond.any() else -np.inf
        padded = np.r_[-np.inf, heights, -np.inf]
        summits = (heights > padded[:-2]) & (heights >= padded[2:]) & beyond
        return Rival(column, float(grid[best]), float(rise), 1 + int(summits.sum()))

    def improved(self, point: NDArray) -> NDArray:
        """A start moved to the highest hill of each variable that has many, as a frequency does.

        Before the rest is fitted, a scale can show a second hill that the posterior does not have.
        """
        point = point.copy()
        for column in until_expired(self.grids):
            rival = self._along(column, point)
            if rival.rise > 0 and rival.hills > 4:
                point[column] = rival.coordinate
        return point
