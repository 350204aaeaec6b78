"""A camera's part in an image model: its noise, its blur, and a first look at its frame."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import fft, ndimage

from ..declare import convolve
from .terms import shown_as


@dataclass(frozen=True)
class Detector:
    """Variance = read_noise^2 + (value - zero) / gain, in the units of the data."""

    gain: float
    read_noise: float
    zero: float = 0.0

    def variance(self, value: Any) -> Any:
        return self.read_noise**2 + (value - self.zero) / self.gain


@dataclass(frozen=True)
class Sketch:
    """The frame lightly smoothed, from which the priors take their units and starting points."""

    image: np.ndarray
    """Positive, and with a margin of half the point-spread function."""
    sky: float
    """The faintest level in the frame."""
    sky_noise: float

    @classmethod
    def of(cls, data: np.ndarray, psf: np.ndarray, detector: Detector) -> "Sketch":
        smooth = smoothed(data)
        sky = max(float(smooth.min()), detector.zero)
        # One count is added, so that an empty sky with no read noise still gives a unit.
        noise = float(np.sqrt(detector.variance(sky) + detector.gain**-2))
        light = np.maximum(smooth - detector.zero, noise / 50)
        return cls(np.pad(light, [(n // 2,) for n in psf.shape], "edge"), sky, noise)


def mean_step(field: np.ndarray) -> float:
    """The mean length of a field's gradient, kept above zero."""
    return float(np.mean(np.linalg.norm(np.gradient(field), axis=0))) + 0.01


def plane(corners: Any, shape: tuple[int, ...]) -> Any:
    """The level at each pixel, interpolated between those at the frame's four corners."""
    down, across = (np.linspace([1, 0], [0, 1], n) for n in shape)
    return shown_as("plane", [corners], down @ corners @ across.T)


def blurred(image: Any, psf: Any) -> Any:
    """The part of psf * image that falls within the frame."""
    light = pt.maximum(convolve(image, psf, "valid"), 0)  # rounding can dip below zero
    return shown_as("convolve", [psf, image], light)


def unmasked(expected: Any, data: np.ndarray) -> tuple[Any, np.ndarray]:
    """Both, at only the pixels where ``data`` is not NaN."""
    good = np.isfinite(data)
    if good.all():
        return expected, data
    return shown_as("unmasked", [expected], expected.ravel()[np.flatnonzero(good)]), data[good]


def with_margin(psf: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Pad with zeros, so that the image has a margin and a size that transforms quickly."""
    pads = []
    for frame, width in zip(shape, psf.shape, strict=True):
        size = frame + max(width - 1, 8)
        while fft.next_fast_len(size, real=True) != size and size < 1.15 * (frame + width):
            size += 2
        pads.append(((size - frame - width + 1) // 2,))
    return np.pad(psf, pads)


def smoothed(data: np.ndarray, width: float = 1.5) -> np.ndarray:
    """A local mean, with each masked pixel taken from the nearest that is not."""
    nearest: Any = ndimage.distance_transform_edt(np.isnan(data), None, False, True)
    filled, ring = data[tuple(nearest)], np.arange(9).reshape(3, 3) != 4
    # One dead pixel must not set the faintest level.
    lifted = np.maximum(filled, ndimage.minimum_filter(filled, footprint=ring, mode="mirror"))
    return ndimage.gaussian_filter(lifted, width)
