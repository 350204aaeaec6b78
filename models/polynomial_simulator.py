"""Points scattered about a parabola, with honest error bars."""

import numpy as np

DEGREE, NOISE, POINTS = 2, 0.25, 16


def true_curve(x: np.ndarray) -> np.ndarray:
    return 2 + 1.8 * x - 0.13 * x**2


def measurements(
    rng: np.random.Generator, points: int = POINTS, repeats: tuple[int, ...] = ()
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """x, y and the error bars. ``repeats`` gives y leading axes of independent data sets."""
    x = np.linspace(0, 10, points)
    return x, rng.normal(true_curve(x), NOISE, (*repeats, points)), np.full(points, NOISE)
