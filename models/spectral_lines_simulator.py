"""Simulated spectra, made with NumPy alone so that they are a check on the model."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class SimulatedSpectrum:
    """Gaussian lines of one FWHM on a constant background, with Gaussian noise."""

    positions: tuple[float, ...]
    amplitudes: tuple[float, ...]
    width: float
    background: float
    noise: float

    def expected(self, x: np.ndarray) -> np.ndarray:
        z = (x - np.reshape(self.positions, (-1, 1))) / self.width
        return self.background + np.asarray(self.amplitudes) @ 0.5 ** (4 * z**2)

    def draw(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.expected(x), self.noise)


FIVE_LINES = SimulatedSpectrum(
    positions=(14.0, 33.0, 55.0, 56.8, 82.0),
    amplitudes=(16.0, 8.0, 40.0, 28.0, 11.0),
    width=2.5,
    background=5.0,
    noise=0.2,
)
"""The third and fourth lines are closer than their width, so the eye sees four."""


def teaching_spectrum() -> tuple[np.ndarray, np.ndarray]:
    """x and y for one fixed draw from ``FIVE_LINES``."""
    x = np.linspace(0, 100, 201)
    return x, FIVE_LINES.draw(x, np.random.default_rng(0))
