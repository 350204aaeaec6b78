"""A cluster's mass from the shapes of galaxies behind it: as a free-form map, or as haloes.

    ellipticity ~ Normal(reduced shear at the galaxy, sd)

One map is a hidden image with the maximum-entropy prior, blurred by a Gaussian whose width is the
intrinsic correlation length, as in LensEnt (Bridle et al. 1998; Marshall et al. 2002). The other is
log-normal, which lets it be sharp where it is high and smooth where it is low. Either lies on a
uniform sheet, which makes no shear, so that the errors allow for what shapes cannot see.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from ..declare.entropy import entropy_field
from . import lensing
from .terms import shown_as, term

Profile = Literal["isothermal", "nfw"]
MapPrior = Literal["maxent", "lognormal"]
DEFAULT_LEVEL = 0.02  # of the convergence
LOG_SPREAD = 2.0  # of its logarithm, so that a critical core lies two deviations out
SHEET_SD = 0.04  # of the convergence that an isothermal cluster still has at a field's edge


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


def free_form(shapes: Shapes, grid: Grid, prior: MapPrior = "maxent") -> pm.Model:
    with pm.Model() as model:
        drawn = _maximum_entropy(grid) if prior == "maxent" else _log_normal(grid)
        clumps = term("clumps", pt.specify_shape(drawn, (grid.size, grid.size)))
        kappa = term("kappa", clumps + pm.Normal("sheet", DEFAULT_LEVEL, SHEET_SD))
        gamma = lensing.shear_of(clumps, grid.margin)
        _observe(shapes, (kappa[grid.inner, grid.inner], *gamma), [kappa], grid.index(shapes))
    return model


def _maximum_entropy(grid: Grid) -> Any:
    hidden_axis = grid.axis[: grid.size // 2 * 2].reshape(-1, 2).mean(axis=1)
    spacing = 2 * grid.pixel
    alpha = pm.LogNormal("alpha", np.log(2.0), 2.0, initval=2.0)
    # The blur is never so narrow that the hidden pixels show through.
    extra = pm.LogNormal("extra_length", np.log(spacing / 2), 1.0, initval=spacing / 2)
    length = term("length", spacing / 2 + extra)
    hidden = entropy_field("hidden", alpha, DEFAULT_LEVEL, (hidden_axis.size,) * 2)
    distance = np.subtract.outer(grid.axis, hidden_axis)
    blur = pt.exp(-((distance / length) ** 2) / 2) * spacing / (np.sqrt(2 * np.pi) * length)
    return shown_as("blur", [hidden, length], blur @ hidden @ blur.T)


def _log_normal(grid: Grid) -> Any:
    """log kappa is a Matern field, blurred over the correlation length: a sum of cosine waves."""
    width, orders = grid.size * grid.pixel, np.arange(grid.size // 2)
    length = pm.LogNormal("length", np.log(grid.pixel), 0.7, initval=grid.pixel)
    waves = pm.Normal("waves", shape=(orders.size,) * 2)
    k = np.pi * orders / width
    cosines = np.cos(np.outer(grid.axis + width / 2, k)) * np.sqrt(np.where(orders, 2, 1))
    squared = np.add.outer(k**2, k**2)
    matern = 1 / (squared + (6 / width) ** 2)
    gains = LOG_SPREAD * matern / np.linalg.norm(matern) * pt.exp(-squared * length**2 / 2)
    field = cosines @ (waves * gains) @ cosines.T
    return DEFAULT_LEVEL * pt.exp(shown_as("Matern", [waves, length], field))


def haloes(
    shapes: Shapes,
    lens: lensing.Lens,
    profile: Profile,
    free: int = 1,
    placed: Sequence[tuple[float, float, float]] = (),
) -> pm.Model:
    """Round haloes: ``free`` anywhere in the field, and one at each (x, y, sd) in ``placed``."""
    fields = []
    with pm.Model() as model:
        if placed:
            x, y, sd = np.transpose(placed)
            centre = pm.Normal("placed_x", x, sd), pm.Normal("placed_y", y, sd)
            fields.append(_haloes_at("placed_", *centre, len(placed), shapes, lens, profile))
        if free:
            x = pm.Uniform("x", shapes.x.min(), shapes.x.max(), shape=free)
            y = pm.Uniform("y", shapes.y.min(), shapes.y.max(), shape=free)
            fields.append(_haloes_at("", x, y, free, shapes, lens, profile))
        totals = [sum(parts[1:], parts[0]) for parts in zip(*fields, strict=True)]
        _observe(shapes, totals, model.free_RVs)
    return model


def _haloes_at(
    prefix: str, x: Any, y: Any, count: int, shapes: Shapes, lens: lensing.Lens, profile: Profile
) -> list[Any]:
    if profile == "isothermal":
        dispersion = pm.LogNormal(f"{prefix}dispersion", np.log(700), 0.5, shape=count)
        formula, parameters = lensing.isothermal, [dispersion]
    else:
        mass = pm.LogNormal(f"{prefix}mass", np.log(3e14), 1.5, shape=count)
        concentration = pm.LogNormal(f"{prefix}concentration", np.log(4), 0.4, shape=count)
        formula, parameters = lensing.nfw, [mass, concentration]
    each = lensing.round_halo(
        shapes.x - x[:, None],
        shapes.y - y[:, None],
        lambda radius: formula(radius, *(p[:, None] for p in parameters), lens),  # pyright: ignore
        shapes.extent,
    )
    return [field.sum(axis=0) for field in each]


def _observe(shapes: Shapes, fields: Sequence[Any], of: list[Any], index: Any = None) -> None:
    """``fields`` are kappa and the shears: at the galaxies, or on a map with their ``index``."""

    def at_galaxies(name: str, field: Any) -> Any:
        return term(name, shown_as(name, of, field if index is None else field.ravel()[index]))

    # Galaxies in one pixel differ in place and distance, and most of all in a steep core.
    spread = 0.2 * fields[0] ** 2
    g1, g2 = lensing.mean_ellipticity(*fields, spread=spread)
    pm.Normal("e1", at_galaxies("g1", g1), shapes.sd, observed=shapes.e.real)
    pm.Normal("e2", at_galaxies("g2", g2), shapes.sd, observed=shapes.e.imag)
    if shapes.magnification is not None:
        known = np.flatnonzero(np.isfinite(shapes.magnification).all(axis=0))
        measured, sd = shapes.magnification[:, known]
        mu = at_galaxies("mu", lensing.magnification(*fields, spread=spread))
        # Near a critical curve mu changes greatly within a pixel, so allow for large misses.
        pm.StudentT("magnification", nu=4, mu=mu[known], sigma=sd, observed=measured)
