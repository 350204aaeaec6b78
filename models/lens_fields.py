"""Galaxies, the grid of a mass map, and how a map or some haloes become fields at the galaxies.

A lens's fields are the convergence kappa and the two shears. Angles are in arcseconds.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray

from .lensing import Lens, round_halo, shear_of
from .terms import shown_as, term


@dataclass(frozen=True)
class Shapes:
    """Ellipticities e1 + i e2 at (x, y), each component with the error ``sd``."""

    x: np.ndarray
    y: np.ndarray
    e: NDArray[np.complex128]
    sd: np.ndarray
    magnification: np.ndarray | None = None
    """Values and errors as two rows, with NaN where there is none."""
    extent: np.ndarray | float = 0.0
    """Where each entry is the mean of several galaxies, their distance from its centre."""

    @property
    def half_width(self) -> float:
        return float(np.abs([self.x, self.y]).max())


@dataclass(frozen=True)
class Grid:
    """A square map about the origin. A ``margin`` of its pixels lies outside the galaxies."""

    size: int
    margin: int
    pixel: float

    @classmethod
    def over(cls, shapes: Shapes, size: int) -> "Grid":
        margin = size // 8
        return cls(size, margin, 2.0001 * shapes.half_width / (size - 2 * margin))

    @property
    def axis(self) -> np.ndarray:
        return (np.arange(self.size) - (self.size - 1) / 2) * self.pixel

    @property
    def inner(self) -> slice:
        return slice(self.margin, self.size - self.margin)

    def index(self, shapes: Shapes) -> np.ndarray:
        """Each galaxy's pixel, in the flattened inner part."""
        width = self.size - 2 * self.margin
        row, column = np.floor(np.array([shapes.y, shapes.x]) / self.pixel + width / 2).astype(int)
        return row * width + column

    def blurred(self, hidden: Any, length: Any) -> Any:
        """The map that a Gaussian of width ``length`` makes of pixels twice as wide as its own."""
        hidden_axis = self.axis[: self.size // 2 * 2].reshape(-1, 2).mean(axis=1)
        distance, spacing = np.subtract.outer(self.axis, hidden_axis), 2 * self.pixel
        blur = pt.exp(-((distance / length) ** 2) / 2) * spacing / (np.sqrt(2 * np.pi) * length)
        return shown_as("blur", [hidden, length], blur @ hidden @ blur.T)

    def matern(self, waves: Any, length: Any, sd: float) -> Any:
        """A Matern field of deviation ``sd``, then blurred by a Gaussian of width ``length``.

        It is a sum of cosines, for which ``waves`` holds a standard normal each.
        """
        width, orders = self.size * self.pixel, np.arange(self.size // 2)
        k = np.pi * orders / width
        cosines = np.cos(np.outer(self.axis + width / 2, k)) * np.sqrt(np.where(orders, 2, 1))
        squared = np.add.outer(k**2, k**2)
        spectrum = 1 / (squared + (6 / width) ** 2)
        gains = sd * spectrum / np.linalg.norm(spectrum) * pt.exp(-squared * length**2 / 2)
        return shown_as("Matern", [waves, length], cosines @ (waves * gains) @ cosines.T)


@dataclass(frozen=True)
class Fields:
    """A lens's fields: at each galaxy, or on a map in which each galaxy has its ``index``."""

    kappa: Any
    gamma1: Any
    gamma2: Any
    causes: list[Any]
    """What a report's equations show them as functions of."""
    index: np.ndarray | None = None

    @classmethod
    def of_map(cls, clumps: Any, kappa: Any, grid: Grid, shapes: Shapes) -> "Fields":
        """``kappa`` is ``clumps`` plus a uniform sheet, which makes no shear."""
        gamma = shear_of(pt.specify_shape(clumps, (grid.size, grid.size)), grid.margin)
        return cls(kappa[grid.inner, grid.inner], *gamma, [kappa], grid.index(shapes))

    @classmethod
    def of_haloes(
        cls, x: Any, y: Any, law: Callable[..., Any], sizes: Sequence[Any], lens: Lens, at: Shapes
    ) -> "Fields":
        """The sum over haloes at (x, y), each with the profile ``law(radius, *sizes, lens)``."""
        by_halo: list[Any] = [each[:, None] for each in sizes]
        offsets = at.x - x[:, None], at.y - y[:, None]
        fields = round_halo(*offsets, lambda radius: law(radius, *by_halo, lens), at.extent)
        kappa, gamma1, gamma2 = (each.sum(axis=0) for each in fields)
        return cls(kappa, gamma1, gamma2, [x, y, *sizes])

    def __add__(self, other: "Fields") -> "Fields":
        gamma = self.gamma1 + other.gamma1, self.gamma2 + other.gamma2
        return Fields(self.kappa + other.kappa, *gamma, self.causes + other.causes)

    def at_galaxies(self, name: str, value: Any) -> Any:
        """A function of these fields, as a named term with one entry for each galaxy."""
        each = value if self.index is None else value.ravel()[self.index]
        return term(name, shown_as(name, self.causes, each))
