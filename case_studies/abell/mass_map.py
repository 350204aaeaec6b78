"""The free-form map of a cluster, its aperture masses, and its score where the truth is known."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
from scipy import ndimage

from ...evidence import Evidence
from ...models.abell_simulator import SimulatedCluster
from ...models.lens_fields import Grid, Shapes
from ...models.lensing import Lens
from ..toolkit import evaluate_terms, posterior_draws, variables_of
from .shear_tools import kaiser_squires, observed_field

APERTURE = 150.0  # kpc
_FINE = 5  # samples across a pixel


@dataclass(frozen=True)
class MassMap:
    model: pm.Model
    fit: Evidence
    shapes: Shapes
    grid: Grid
    lens: Lens
    draws: dict[str, np.ndarray]
    """Of the scalars, of kappa, and of the reduced shear g1 and g2 at each galaxy."""

    @classmethod
    def of(
        cls, model: pm.Model, fit: Evidence, shapes: Shapes, grid: Grid, lens: Lens
    ) -> "MassMap":
        draws = posterior_draws(fit.idata, min(600, 20_000_000 // shapes.x.size))
        terms = {name: draws[name] for name in variables_of(fit, 0)}
        terms |= evaluate_terms(model, ["kappa", "g1", "g2"], draws)
        with suppress(LookupError):  # an added prior need not have a correlation length
            terms |= evaluate_terms(model, ["length"], draws)
        return cls(model, fit, shapes, grid, lens, terms)

    @property
    def kappa(self) -> np.ndarray:
        """The draws over the inner grid."""
        return self.draws["kappa"][:, self.grid.inner, self.grid.inner]

    @cached_property
    def field(self) -> np.ndarray:
        return observed_field(self.shapes, self.grid)

    @cached_property
    def enclosed(self) -> np.ndarray:
        """The field and the holes in it, such as a masked core."""
        return np.asarray(ndimage.binary_fill_holes(self.field))

    @property
    def peak(self) -> tuple[float, float]:
        mean, axis = self.kappa.mean(axis=0), self.grid.axis[self.grid.inner]
        row, column = np.unravel_index(np.argmax(mean * self.enclosed), mean.shape)
        return float(axis[column]), float(axis[row])

    def _fine_axis(self) -> np.ndarray:
        within = (np.arange(_FINE) - _FINE // 2) / _FINE * self.grid.pixel
        return np.add.outer(self.grid.axis, within).ravel()

    def _by_pixel(self, fine: np.ndarray) -> np.ndarray:
        return fine.reshape(self.grid.size, _FINE, self.grid.size, _FINE).mean(axis=(1, 3))

    def mass(
        self, x: float, y: float, kpc: float = APERTURE, of: np.ndarray | None = None
    ) -> np.ndarray:
        """The draws of the mass within a circle, or the mass there in the map ``of``."""
        axis = self._fine_axis()
        inside = np.hypot(axis - x, axis[:, None] - y) < kpc / self.lens.kpc_per_arcsec
        weights = self._by_pixel(inside) * self.grid.pixel**2 * self.lens.critical_density
        return np.tensordot(self.draws["kappa"] if of is None else of, weights, 2)

    def unobserved_share(self, x: float, y: float) -> float:
        """How much of the aperture has no galaxies about it."""
        seen = np.pad(self.field, self.grid.margin).astype(float)
        return float(1 - self.mass(x, y, of=seen) / self.mass(x, y, of=np.ones(seen.shape)))

    def true_map(self, cluster: SimulatedCluster) -> np.ndarray:
        axis = self._fine_axis()
        return self._by_pixel(cluster.fields(axis, axis[:, None])[0])

    def score(self, cluster: SimulatedCluster) -> dict[str, float]:
        """Against the truth over the observed field, with each map's mean removed."""
        whole = self.true_map(cluster)
        truth = whole[self.grid.inner, self.grid.inner]

        def centred(maps: np.ndarray) -> np.ndarray:
            return maps[..., self.field] - maps[..., self.field].mean(axis=-1, keepdims=True)

        def rmse(estimate: np.ndarray) -> float:
            return float(np.sqrt(np.mean(centred(estimate - truth) ** 2)))

        widths = self.grid.pixel * np.geomspace(0.5, 8, 25)
        errors = [rmse(kaiser_squires(self.shapes, self.grid, width).real) for width in widths]
        low, high = np.quantile(centred(self.kappa), [0.05, 0.95], axis=0)
        covered = (low <= centred(truth)) & (centred(truth) <= high)
        return {
            "rmse": rmse(self.kappa.mean(axis=0)),
            "rmse_kaiser_squires": min(errors),
            "kaiser_squires_smoothing": float(widths[np.argmin(errors)]),
            "coverage_90": float(covered[truth[self.field] > 0.05 * truth.max()].mean()),
            "true_mass": float(self.mass(*self.peak, of=whole)),
        }
