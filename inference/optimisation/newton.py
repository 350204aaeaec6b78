"""Newton's method to full precision, for a smooth function of a few variables."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

type Smooth = Callable[[NDArray], tuple[float, NDArray]]  # a point to the value and the gradient

_LONGEST_STEP = 3.0  # along a coordinate that is the logarithm of something


def scale_of(information: NDArray) -> NDArray:
    """How far each coordinate can move, the others held, before the function falls by a half."""
    return np.maximum(np.abs(np.diag(information)), 1e-280) ** -0.5


def curvature(slope: Callable[[NDArray], NDArray], point: NDArray, scale: NDArray) -> NDArray:
    """Minus the Hessian, by central differences of the gradient over a fraction of ``scale``."""
    size = np.abs(point)
    steps = np.clip(1e-3 * scale, 1e-13 * size, 1e-4 * np.maximum(size, 1.0))
    steps = (point + steps) - point  # what a float can really move by
    rows = np.array([slope(point - step) - slope(point + step) for step in np.diag(steps)])
    rows /= 2 * steps[:, None]
    return (rows + rows.T) / 2


def newton_step(information: NDArray, gradient: NDArray) -> NDArray:
    """Newton's step, with upward curvature taken as downward so that it always climbs."""
    scale = scale_of(information)
    values, vectors = np.linalg.eigh(information * scale * scale[:, None])
    return scale * (vectors @ (vectors.T @ (scale * gradient) / np.maximum(np.abs(values), 1e-10)))


def newton(
    f: Smooth, point: NDArray, information: NDArray | None, logarithmic: NDArray
) -> tuple[NDArray, NDArray, bool]:
    """The top, the curvature near it, and whether it was reached.

    ``information`` is the curvature from a similar problem. It is kept for as long as it works.
    """
    value, gradient = f(point)
    stale, fresh, last = information is None, False, np.inf
    information = np.eye(len(point)) if information is None else information
    for _ in range(200):
        if stale:
            information, fresh = curvature(lambda x: f(x)[1], point, scale_of(information)), True
        if not np.isfinite(value + gradient.sum() + information.sum()):
            break
        step = newton_step(information, gradient)
        promise = float(step @ gradient)
        if promise < 1e-16 or last / 4 < promise < 1e-9:  # the second: only rounding is left
            return point, information, True
        step /= max(1.0, np.abs(step[logarithmic]).max(initial=0) / _LONGEST_STEP)
        rounding = 1e-13 * abs(value) + (1e-6 if promise < 1e-6 else 0.0)
        for _ in range(60 if fresh else 1):
            height, slope = f(point + step)
            if height >= value - rounding and np.isfinite(height + slope.sum()):
                point, value, gradient = point + step, height, slope
                stale, fresh, last = promise > 1e-3 * last, False, promise
                break
            step /= 4
        else:
            if fresh:
                break
            stale = True
    return point, information, False
