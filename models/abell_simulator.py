"""Simulated clusters, and the shapes of galaxies behind them.

Each clump is a softened, elliptical isothermal potential, psi = b sqrt(core^2 + r^2), whose
derivatives are known exactly. None of the fitted models has this form.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .lens_fields import Shapes
from .lensing import Lens, isothermal

Cluster = Literal["a586", "a2218"]
REDSHIFT = 0.17
HALF_WIDTH, DENSITY, SHAPE_NOISE = 270.0, 40, 0.25  # arcsec; galaxies a square arcmin; each of e
CORE, FLATTENING = 15.0, 0.05
# Each clump's offset in arcseconds, and its velocity dispersion in km/s.
_CLUMPS = {"a586": [(0, 0, 1100)], "a2218": [(30, 35, 1050), (-55, -60, 750)]}


@dataclass(frozen=True)
class SimulatedCluster:
    clumps: list[tuple[complex, float, float]]
    """Each one's centre, Einstein radius and position angle."""

    @classmethod
    def like(cls, name: Cluster, rng: np.random.Generator) -> "SimulatedCluster":
        lens, shift = Lens.at(REDSHIFT), complex(*rng.uniform(-30, 30, 2))
        return cls(
            [
                (shift + complex(x, y), 2 * isothermal(1.0, speed, lens)[0], rng.uniform(0, np.pi))
                for x, y, speed in _CLUMPS[name]
            ]
        )

    def fields(self, x: Any, y: Any) -> tuple[Any, Any]:
        """The convergence, and the complex shear."""
        kappa, gamma = 0.0, 0j
        a, b = 1 - FLATTENING, 1 + FLATTENING
        for centre, strength, angle in self.clumps:
            z = (x + 1j * y - centre) * np.exp(-1j * angle)
            u, v = a * z.real, b * z.imag
            squared = CORE**2 + u * z.real + v * z.imag
            factor = strength / 2 / squared**1.5
            kappa += factor * ((a + b) * squared - u**2 - v**2)
            gamma += factor * ((a - b) * squared - (u + 1j * v) ** 2) * np.exp(2j * angle)
        return kappa, gamma

    def observe(self, rng: np.random.Generator, magnification_sd: float | None = None) -> Shapes:
        count = round(DENSITY * (HALF_WIDTH / 30) ** 2)
        x, y = rng.uniform(-HALF_WIDTH, HALF_WIDTH, (2, count))
        kappa, gamma = self.fields(x, y)
        g = gamma / (1 - kappa)
        g = np.where(np.abs(g) > 1, 1 / g.conj(), g)
        source = SHAPE_NOISE * (rng.standard_normal(count) + 1j * rng.standard_normal(count))
        source /= np.maximum(1, np.abs(source) / 0.95)
        measured = None
        if magnification_sd is not None:
            mu = 1 / np.abs((1 - kappa) ** 2 - np.abs(gamma) ** 2)
            # Near a critical curve no magnification is measured.
            noisy = np.where(mu < 3, rng.normal(mu, magnification_sd), np.nan)
            measured = np.array([noisy, np.full(count, magnification_sd)])
        e = (source + g) / (1 + g.conj() * source)
        return Shapes(x, y, e, np.full(count, SHAPE_NOISE), measured)
