"""A narrow peak on a smooth background, or the background alone (Ireland et al. 2008).

    expected(m) = background(m) + height noise(mass) exp(-(m - mass)^2 / (2 width^2))

The height is measured in units of the background's noise at the peak's mass, so that one prior
suits both the top and the tail of a falling spectrum. Counts are Poisson; weighted bins, which
come with error bars, are Gaussian. With a height of zero the two models are the same.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .backgrounds import Background, background_curve
from .terms import term


@dataclass(frozen=True)
class PeakPrior:
    mass: tuple[float, float]
    width: tuple[float, float]
    """Limits on the Gaussian's standard deviation."""
    height_scale: float = 3.0


def bin_range(m: np.ndarray) -> tuple[float, float]:
    """The outer edges of the bins whose centres are ``m``, in increasing order."""
    centres = np.unique(m)
    return float(1.5 * centres[0] - centres[1] / 2), float(1.5 * centres[-1] - centres[-2] / 2)


def default_peak_prior(m: np.ndarray) -> PeakPrior:
    """Anywhere in the range, and from half a bin to a twentieth of the range in width."""
    low, high = bin_range(m)
    return PeakPrior((low, high), (float(np.median(np.diff(np.unique(m)))) / 2, (high - low) / 20))


def mass_spectrum(
    m: np.ndarray,
    y: np.ndarray,
    sigma: np.ndarray | None = None,
    *,
    peak: PeakPrior | None,
    background: Background = "cubic",
) -> pm.Model:
    """Counts ``y`` in bins centred on ``m``, or weighted sums with error bars ``sigma``."""
    with pm.Model(coords={"bin": range(m.size)}) as model:
        m_data: Any = pm.Data("m", m, dims="bin")
        error_bar: Any = None if sigma is None else pm.Data("error_bar", sigma, dims="bin")
        positive = sigma is None or bool((y >= 0).all())  # subtraction can leave negative bins
        curve = background_curve(background, y, bin_range(m), positive=positive)
        expected = term("background", curve(m_data))

        if peak is not None:
            mass = pm.Uniform("mass", *peak.mass)
            width = pm.Uniform("width", *peak.width)
            height = pm.HalfCauchy("height", peak.height_scale)
            shape = term("shape", pt.exp(-0.5 * ((m_data - mass) / width) ** 2))
            if sigma is None:
                variance = curve(mass)
            else:
                nearness = term("nearness", 1 / (1 + ((m_data - mass) / width) ** 2) ** 2)
                variance = (nearness * error_bar**2).sum() / nearness.sum()
            expected = expected + term("peak", height * term("noise", pt.sqrt(variance)) * shape)
        expected = term("expected", expected)

        if sigma is None:
            pm.Poisson("y", expected, observed=y, dims="bin")
        else:
            pm.Normal("y", expected, error_bar, observed=y, dims="bin")
    return model
