"""A blurred, noisy image.

    expected = psf * image + background
    data ~ noise(expected)

The image reaches past the frame by half the width of the point-spread function, since light from
there falls on the detector too. The background is a tilted plane. Noise and prior are separate
choices.
"""

from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..declare import NeighbourField, PoissonGaussian, entropy_field
from .imaging import Detector, Sketch, blurred, mean_step, plane, unmasked, with_margin
from .terms import term

Prior = Literal["adaptive", "edges", "smooth", "maxent", "flat"]
Noise = Literal["gaussian", "poisson", "gaussian-poisson", "poisson-gaussian"]
LEAST_SCALE = 0.1  # a fifth of the noise in one pixel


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
    sketch = Sketch.of(data, psf, detector)
    with pm.Model() as model:
        if prior == "flat":
            image = pm.HalfFlat("image", shape=sketch.image.shape, initval=sketch.image)
        elif prior == "maxent":
            image = maximum_entropy(sketch, alpha, level or float(sketch.image.mean()))
        else:
            image = like_its_neighbours(sketch, prior)
        brightest_sky = sketch.sky + 3 * sketch.sky_noise
        corners = pm.Uniform("corners", detector.zero, brightest_sky, shape=(2, 2))
        background = term("background", plane(corners, data.shape))
        expected = term("expected", blurred(image, pm.Data("psf", psf)) + background)
        observe(*unmasked(expected, data), detector, noise)
    return model


def maximum_entropy(sketch: Sketch, alpha: float | None, level: float) -> Any:
    """p(image) ~ exp(alpha S), where S is the entropy relative to a uniform image at ``level``."""
    strength = alpha or pm.LogNormal("alpha", -np.log(level), 3.0, initval=0.2 / level)
    return entropy_field("image", strength, level, sketch.image.shape)


def like_its_neighbours(sketch: Sketch, prior: Prior) -> Any:
    """p(u) ~ exp(-cost of the steps between neighbours / scale), where image = sky noise * u^2.

    The prior is on the square root because photon noise is the same everywhere on that scale.
    """
    root = np.sqrt(sketch.image / sketch.sky_noise)
    start = root - 1 / (4 * root)  # the u that gives the sketch
    step = mean_step(start)
    if prior == "adaptive":
        # Without a least scale, an empty sky would be taken as perfectly level.
        scale = pm.Pareto("scale", 0.5, LEAST_SCALE, initval=max(step, 1.05 * LEAST_SCALE))
    else:
        scale = pm.LogNormal("scale", np.log(step), 2.0, initval=1.4 * step)
    edges = "adaptive" if prior == "adaptive" else prior == "edges"
    u: Any = NeighbourField(
        "u", scale, 0.0, root.max(), grid=root.shape, edges=edges, initval=start
    )
    # This is u^2 well above the noise, and falls smoothly to zero where u is negative.
    return term("image", sketch.sky_noise / 4 * (u + pt.sqrt(u**2 + 1)) ** 2)


def observe(expected: Any, data: np.ndarray, detector: Detector, noise: Noise) -> None:
    gain, read_noise, zero = detector.gain, detector.read_noise, detector.zero
    if noise == "gaussian":
        pm.Normal("data", expected, read_noise, observed=data)
    elif noise == "gaussian-poisson":
        pm.Normal("data", expected, pt.sqrt(detector.variance(expected)), observed=data)
    elif noise == "poisson":
        pm.Poisson("data", gain * (expected - zero), observed=np.round(gain * (data - zero)))
    else:
        PoissonGaussian("data", expected - zero, gain, read_noise, observed=data - zero)
