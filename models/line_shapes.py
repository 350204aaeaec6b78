"""Line profiles of unit height. Every width is a full width at half maximum (FWHM)."""

from math import log, sqrt
from typing import Any

import pytensor.tensor as pt

from .terms import shown_as

# The Voigt function as a sum of generalised Lorentzians, far quicker than the Faddeeva function.
# Each row (a, b, c, d) stands for itself and its mirror image. The rows are a minimax fit to the
# real part of scipy.special.wofz, and are good to 2e-6 of the peak.
_VOIGT_TERMS = (
    (-1.5486882, 0.3726387, 0.8963887, -2.1013647),
    (-1.5277906, 1.1433695, -0.6605043, 0.2736258),
    (-1.4790933, 2.0198909, 0.0462095, 0.0112195),
)


def gaussian(z: Any) -> Any:
    """``z`` is the distance from the centre in widths, here and below."""
    return shown_as("Gaussian", [z], pt.exp(-4 * log(2) * z**2))


def lorentzian(z: Any) -> Any:
    return shown_as("Lorentzian", [z], 1 / (1 + 4 * z**2))


def voigt(z: Any, lorentz_share: Any) -> Any:
    """A Lorentzian whose width is ``lorentz_share`` of the whole, blurred by a Gaussian."""
    # Olivero and Longbothum's (1977) relation between the widths, solved for the Gaussian's.
    gauss_share: Any = pt.sqrt((1 - lorentz_share) * (1 - 0.0692 * lorentz_share))
    scale, damping = gauss_share / (2 * sqrt(log(2))), lorentz_share / 2

    profile: Any = 0
    top: Any = 0
    for a, b, c, d in _VOIGT_TERMS:
        # c u + d (z - v) over u^2 + (z - v)^2, plus its mirror image, on one denominator.
        u, v = damping - a * scale, b * scale
        radius = u**2 + v**2
        numerator = (c * u - d * v) * radius + (c * u + d * v) * z**2
        profile += numerator / (radius**2 + (2 * (u**2 - v**2) + z**2) * z**2)
        top += (c * u - d * v) / radius
    # The approximation dips a hair below zero in a Gaussian's wings, which counts cannot follow.
    return shown_as("Voigt", [z, lorentz_share], pt.maximum(profile / top, 0.0))
