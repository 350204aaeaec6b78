"""The maximum-entropy prior on an image (Skilling 1989), with its normalising constant.

    p(f) df = exp(alpha S(f)) df / (sqrt(f) Z),    S = sum(f - m - f log(f / m))

The pixels are independent, so Z is a product of one-dimensional integrals, which depend on alpha m
alone once f is measured in units of m. They are done by quadrature. The usual Gaussian formula,
sqrt(2 pi / alpha), holds only for large alpha m, and is over four times too large at 1e-8.

In a model, each pixel is the quantile of this density at a standard normal score. That is the same
prior, in coordinates where a pixel that the data leave alone is exactly Gaussian, as both the
Laplace approximation and Hamiltonian sampling would like.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.graph import Apply
from scipy import ndimage, special

from .batch_op import BatchOp

# The table of quantiles runs over log(alpha m) and asinh(score / 3): first value, step, count.
_STRENGTHS, _SCORES = (-22.0, 0.25, 177), (-4.0, 0.03, 400)
_NODES = 3000


def entropy_field(name: str, alpha: Any, level: Any, shape: tuple[int, ...]) -> Any:
    """An image with the maximum-entropy prior, for a scalar ``alpha`` and default ``level`` m.

    The model's free variable is its normal score, ``NAME_score``. The product alpha m must lie
    between 1e-9 and 1e9.
    """
    strength = pt.log(pt.as_tensor(alpha * level).astype("float64"))
    if strength.ndim:
        raise ValueError("alpha and the default level must be scalars.")
    score = pm.Normal(f"{name}_score", shape=shape)
    root: Any = EntropyQuantile()(score, strength)
    image = (level * root[0] ** 2).copy(name=name)
    image.tag.shown_as = ("MaxEnt quantile", [score, pt.as_tensor(alpha), pt.as_tensor(level)])
    return image


def _on_nodes(strength: float) -> tuple[NDArray, NDArray]:
    """Values of log(f / m), crowded where the mass is, and their unnormalised log density."""
    middle, width = np.log1p(0.1 / strength), 1 / np.sqrt(1 + strength)
    ends = np.array([-8000.0, np.log1p(3e7 / strength + np.sqrt(6e7 / strength))])
    first, last = np.arcsinh((ends - middle) / width)
    logs = middle + width * np.sinh(np.linspace(first, last, _NODES))
    return logs, strength * (np.expm1(logs) - logs * np.exp(logs)) + logs / 2


def _quantile_roots(strength: float, scores: NDArray) -> NDArray:
    logs, log_density = _on_nodes(strength)
    # Between nodes the density is taken as exponential, which holds far into the tails.
    higher, fall = np.maximum(log_density[1:], log_density[:-1]), np.abs(np.diff(log_density))
    masses = higher + np.log(np.diff(logs) * special.exprel(-fall))
    masses -= special.logsumexp(masses)
    below, above = np.logaddexp.accumulate(masses)[:-1], np.logaddexp.accumulate(masses[::-1])
    above = above[-2::-1]
    reached = np.sign(above - below) * special.ndtri_exp(np.minimum(below, above))
    return np.interp(scores, reached, np.exp(logs[1:-1] / 2))


@cache
def _spline() -> NDArray:
    """Cubic B-spline coefficients of sqrt(f / m)."""
    strengths, scores = (first + step * np.arange(n) for first, step, n in (_STRENGTHS, _SCORES))
    table = [_quantile_roots(np.exp(each), 3 * np.sinh(scores)) for each in strengths]
    return ndimage.spline_filter(np.array(table), mode="nearest")


class EntropyQuantile(BatchOp):
    """From scores and log(alpha m) to sqrt(f / m), and its derivative by each."""

    __props__ = ()
    passes = 10

    def make_node(self, *inputs: Any) -> Apply:
        score, strength = (pt.as_tensor(x).astype("float64") for x in inputs)
        return Apply(self, [score, strength], [score.type() for _ in range(3)])

    def on_batch(self, fixed: list[Any]) -> Callable[..., Any]:
        from .kernels import spline_surface

        def quantile(score: NDArray, strength: NDArray) -> list[NDArray]:
            batch = max(score.shape[-1], len(strength))
            rows = (np.broadcast_to(strength, batch) - _STRENGTHS[0]) / _STRENGTHS[1]
            score = np.broadcast_to(score, (*score.shape[:-1], batch))
            columns = (np.arcsinh(score / 3) - _SCORES[0]) / _SCORES[1]
            results = spline_surface(_spline(), rows, columns.reshape(-1, batch))
            root, by_row, by_column = results.reshape(3, *score.shape)
            by_column /= _SCORES[1] * np.sqrt(9 + score * score)
            by_row /= _STRENGTHS[1]
            return [root, by_column, by_row]

        return quantile

    def infer_shape(self, node: Any, shapes: Any) -> list[Any]:
        return [shapes[0]] * 3

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        self.require_first_derivative(cotangents)
        return [cotangents[0] * outputs[1], (cotangents[0] * outputs[2]).sum()]
