"""A simulated ringed planet, seen through a mirror with spherical aberration.

The levels follow Hubble's 1990 frame: a peak near 1,000 detector units, a gain of 8 and read noise
of 2 units. The seed sets the planet's attitude, its belts and its moons, as well as the noise.
"""

from dataclasses import dataclass

import numpy as np
from scipy import signal

PEAK, SKY, GAIN, READ_NOISE = 1000.0, 5.0, 8.0, 2.0
# Inner radius, outer radius and brightness of each ring, in radii of the planet.
_RINGS = ((1.24, 1.53, 0.2), (1.53, 1.95, 0.95), (2.03, 2.27, 0.6))
_FINE = 4  # samples across a pixel


@dataclass(frozen=True)
class Simulation:
    truth: np.ndarray
    psf: np.ndarray
    data: np.ndarray


def simulate(size: int, rng: np.random.Generator) -> Simulation:
    """The planet on ``size`` by ``size`` pixels."""
    truth = ringed_planet(size, rng)
    psf = aberrated_psf(min(53, size // 10 * 2 + 1))
    return Simulation(truth, psf, observe(signal.fftconvolve(truth, psf, "same"), rng))


def observe(blurred: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Add the sky, count the electrons, and read them out."""
    counts = rng.poisson(GAIN * (np.maximum(blurred, 0) + SKY))
    return counts / GAIN + rng.normal(0, READ_NOISE, blurred.shape)


def ringed_planet(size: int, rng: np.random.Generator) -> np.ndarray:
    axis = np.linspace(-2.7, 2.7, size * _FINE)
    roll, opening = rng.uniform(0.2, 0.6), rng.uniform(0.38, 0.48)
    along = axis * np.cos(roll) + axis[:, None] * np.sin(roll)
    up = axis[:, None] * np.cos(roll) - axis * np.sin(roll)

    depth = np.sqrt(np.maximum(1 - along**2 - (up / 0.9) ** 2, 0))
    latitude = up * np.sqrt(1 - opening**2) + depth * opening
    belts = sum(0.06 * np.sin(k * latitude + rng.uniform(0, 2 * np.pi)) for k in (5, 9, 16))
    scene = 0.85 * depth**0.5 * (1 + belts)

    radius, in_view = np.hypot(along, up / opening), (depth == 0) | (up < 0)
    for inner, outer, brightness in _RINGS:
        ring = (inner < radius) & (radius < outer) & in_view
        scene[ring] = brightness * (0.9 + 0.1 * np.cos(9 * radius[ring]))
    for side in (-1, 1):
        moon = np.hypot(along - rng.uniform(-1.2, 1.2), up - side * rng.uniform(1.4, 1.8))
        scene[moon < 0.05] = rng.uniform(0.3, 0.6)
    image = scene.reshape(size, _FINE, size, _FINE).mean(axis=(1, 3))
    return PEAK * image / image.max()


def aberrated_psf(width: int) -> np.ndarray:
    """The diffraction pattern of a ring-shaped pupil, over a band of wavelengths.

    Spherical aberration leaves a sharp core with a small share of the light, in a wide halo.
    """
    fine, half = 3, width // 2
    frequency = np.fft.fftfreq(fine * (2 * width + 1))
    waves = width / 17  # at the rim, which makes the halo fill the frame
    total = np.zeros((frequency.size,) * 2)
    for wavelength in np.linspace(0.85, 1.15, 5):
        rho = np.hypot(frequency, frequency[:, None]) * wavelength * fine / 0.45
        phase = 2 * np.pi * waves / wavelength * (rho**4 - 0.45 * rho**2)
        pattern = np.abs(np.fft.fft2(((rho > 0.33) & (rho < 1)) * np.exp(1j * phase))) ** 2
        total += np.fft.fftshift(pattern) / pattern.sum()
    pixels = total.reshape(2 * width + 1, fine, 2 * width + 1, fine).sum(axis=(1, 3))
    psf = pixels[width - half : width + half + 1, width - half : width + half + 1]
    return psf / psf.sum()
