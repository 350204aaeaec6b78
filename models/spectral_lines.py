"""M lines on a background (Sivia and Skilling, Data Analysis, section 4.2).

    expected(x) = background(x) + sum_j amplitude_j shape((x - position_j) / width_j)

Amplitudes and positions are uniform. Unknown widths, and an unknown noise level, are uniform in
their logs. The lines are not ordered: all M! labellings count towards the evidence.
"""

from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .backgrounds import Background, background_curve
from .line_shapes import gaussian, lorentzian, voigt
from .terms import term

Shape = Literal["gaussian", "lorentzian", "voigt"]
Noise = Literal["given", "poisson", "unknown"]


def spectral_lines(
    x: np.ndarray,
    y: np.ndarray,
    count: int,
    *,
    shape: Shape = "gaussian",
    width: float | Literal["shared", "each"] = "each",
    background: Background = "constant",
    noise: Noise = "unknown",
    sigma: np.ndarray | None = None,
    max_amplitude: float | None = None,
    width_range: tuple[float, float] | None = None,
) -> pm.Model:
    """``width`` is a known FWHM or says how to fit it; ``sigma`` goes with ``noise="given"``."""
    low, high, span = float(x.min()), float(x.max()), float(np.ptp(y))
    coords = {"point": range(x.size)} | ({"line": range(1, count + 1)} if count else {})
    with pm.Model(coords=coords) as model:
        x_data: Any = pm.Data("x", x, dims="point")
        curve = background_curve(background, y, (low, high), positive=noise == "poisson")
        expected = term("background", curve(x_data))

        if count:
            position = pm.Uniform("position", low, high, dims="line")
            amplitude = pm.Uniform("amplitude", 0, max_amplitude or amplitude_limit(y), dims="line")
            fwhm = _width(width, width_range or width_limits(x))
            z = (x_data - position[:, None]) / (fwhm[:, None] if width == "each" else fwhm)
            if shape == "voigt":
                profile = voigt(z, pm.Uniform("lorentz_share", 0, 1))
            else:
                profile = {"gaussian": gaussian, "lorentzian": lorentzian}[shape](z)
            expected = expected + term("component", amplitude[:, None] * profile).sum(axis=0)
        expected = term("expected", expected)

        if noise == "poisson":
            pm.Poisson("y", expected, observed=y, dims="point")
        elif noise == "given":
            pm.Normal(
                "y", expected, pm.Data("noise", sigma, dims="point"), observed=y, dims="point"
            )
        else:
            log_noise = pm.Uniform("log_noise", np.log(1e-5 * span), np.log(span))
            pm.Normal("y", expected, term("noise", pt.exp(log_noise)), observed=y, dims="point")
    return model


def amplitude_limit(y: np.ndarray) -> float:
    """Twice the span of the data: a narrow line's top can fall between two points."""
    return 2 * float(np.ptp(y))


def width_limits(x: np.ndarray) -> tuple[float, float]:
    """From the spacing of the points to half the range, beyond which a line is background."""
    return float(np.median(np.diff(np.unique(x)))), float(np.ptp(x)) / 2


def _width(width: float | str, limits: tuple[float, float]) -> Any:
    if not isinstance(width, str):
        return pm.Data("width", float(width))
    log_width = pm.Uniform("log_width", *np.log(limits), dims="line" if width == "each" else None)
    return term("width", pt.exp(log_width))
