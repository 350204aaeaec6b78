"""A blurred, noisy image: data = noise(psf * image + background).

The image reaches past the frame by half the width of the point-spread function, since light from
there falls on the detector too. The background is a tilted plane. Noise and prior are separate
choices.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import fft, ndimage

from ..declare.convolution import convolve
from ..declare.counts import PoissonGaussian
from ..declare.entropy import entropy_field
from ..declare.neighbours import NeighbourField
from .terms import shown_as, term

Prior = Literal["adaptive", "edges", "smooth", "maxent", "flat"]
Noise = Literal["gaussian", "poisson", "gaussian-poisson", "poisson-gaussian"]
LEAST_SCALE = 0.1  # a fifth of the noise in one pixel


@dataclass(frozen=True)
class Detector:
    """Variance = read_noise^2 + (value - zero) / gain, in the units of the data."""

    gain: float
    read_noise: float
    zero: float = 0.0

    def variance(self, value: Any) -> Any:
        return self.read_noise**2 + (value - self.zero) / self.gain


def blurred_image(
    data: np.ndarray,
    psf: np.ndarray,
    detector: Detector,
    prior: Prior = "adaptive",
    noise: Noise = "gaussian-poisson",
    *,
    alpha: float | None = None,
    level: float | None = None,
) -> pm.Model:
    """``data`` is NaN where masked. ``psf`` is centred, odd in size, and sums to one.

    For maximum entropy, ``level`` is the default image m, the data's mean unless given, and
    ``alpha`` is chosen by the evidence unless given.
    """
    psf = with_margin(psf, data.shape)
    good, sketch = np.isfinite(data), smoothed(data)
    faintest = max(float(sketch.min()), detector.zero)
    unit = float(np.sqrt(detector.variance(faintest) + detector.gain**-2))
    guess = np.pad(
        np.maximum(sketch - detector.zero, unit / 50), [(n // 2,) for n in psf.shape], "edge"
    )
    with pm.Model() as model:
        if prior == "flat":
            image = pm.HalfFlat("image", shape=guess.shape, initval=guess)
        elif prior == "maxent":
            image = _maximum_entropy(guess, alpha, level or float(guess.mean()))
        else:
            image = _neighbours(
                guess, unit, "adaptive" if prior == "adaptive" else prior == "edges"
            )
        corners = pm.Uniform("corners", detector.zero, faintest + 3 * unit, shape=(2, 2))
        down, across = (np.linspace([1, 0], [0, 1], n) for n in data.shape)
        background = term("background", shown_as("plane", [corners], down @ corners @ across.T))
        kernel = pm.Data("psf", psf)
        blurred = pt.maximum(convolve(image, kernel, "valid"), 0)  # rounding can dip below zero
        blurred = shown_as("convolve", [kernel, image], blurred)
        expected = term("expected", blurred + background)
        if not good.all():
            expected = shown_as("unmasked", [expected], expected.ravel()[np.flatnonzero(good)])
        _observe(expected, data if good.all() else data[good], detector, noise)
    return model


def _maximum_entropy(guess: np.ndarray, alpha: float | None, level: float) -> Any:
    strength = alpha or pm.LogNormal("alpha", -np.log(level), 3.0, initval=0.2 / level)
    return entropy_field("image", strength, level, guess.shape)


def _neighbours(guess: np.ndarray, unit: float, edges: bool | Literal["adaptive"]) -> Any:
    """The prior is on the image's square root, on which photon noise is the same everywhere."""
    root = np.sqrt(guess / unit)
    start = root - 1 / (4 * root)
    steps = float(np.mean(np.linalg.norm(np.gradient(start), axis=0))) + 0.01
    if edges == "adaptive":
        # Without a least scale, an empty sky would be taken as perfectly level.
        scale = pm.Pareto("scale", 0.5, LEAST_SCALE, initval=max(steps, 1.05 * LEAST_SCALE))
    else:
        scale = pm.LogNormal("scale", np.log(steps), 2.0, initval=1.4 * steps)
    u: Any = NeighbourField(
        "u", scale, 0.0, root.max(), grid=guess.shape, edges=edges, initval=start
    )
    # This is u^2 well above the noise, and falls smoothly to zero where u is negative.
    return term("image", unit / 4 * (u + pt.sqrt(u**2 + 1)) ** 2)


def _observe(expected: Any, data: np.ndarray, detector: Detector, noise: Noise) -> None:
    gain, read_noise, zero = detector.gain, detector.read_noise, detector.zero
    if noise == "gaussian":
        pm.Normal("data", expected, read_noise, observed=data)
    elif noise == "gaussian-poisson":
        pm.Normal("data", expected, pt.sqrt(detector.variance(expected)), observed=data)
    elif noise == "poisson":
        pm.Poisson("data", gain * (expected - zero), observed=np.round(gain * (data - zero)))
    else:
        PoissonGaussian("data", expected - zero, gain, read_noise, observed=data - zero)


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
