"""The logs of both tails of the incomplete gamma and beta functions, which never underflow.

SciPy serves within a few standard deviations of the mean. Further out, the density times a
continued fraction converges in a few terms (DiDonato and Morris 1992). Huge shapes use the signed
root of the deviance, with its first correction (Temme 1979).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply
from pytensor.graph.replace import _vectorize_node, _vectorize_not_needed
from scipy import special

from ....declare.batch_op import BatchOp
from .special import LARGE, LOG_2PI, Tails, log_beta_of_logit, log_poisson

_FAR, _TERMS = 5.0, 16  # beyond so many standard deviations, so many terms give 1e-13
_HUGE = 1e9  # Temme's error is about the reciprocal of the shape


def _deviance(k: NDArray, gap: NDArray, log_ratio: NDArray) -> NDArray:
    """k log(k / m) + m - k, for m = k + gap."""
    return np.where(np.abs(gap) < 1e-4 * k, gap / (2 * k / gap + 4 / 3), gap - k * log_ratio)


def _log_peak(k: NDArray) -> NDArray:
    """log(k^k exp(-k) / Gamma(k))."""
    stirling = 0.5 * (np.log(k) - LOG_2PI) - 1 / (12 * k)
    return np.where(k > LARGE, stirling, k * np.log(k) - k - special.gammaln(k))


def _lower_fraction(a: NDArray, b_x: NDArray, x: NDArray, gap: NDArray) -> NDArray:
    """The density of the logit over the lower tail. With x = 0 it serves the gamma function."""
    rest = np.zeros_like(gap)
    for m in range(_TERMS, 0, -1):
        before = a + (2 * m - 1)
        shared = m * (b_x - m * x) / before
        own = m + shared + (a + m) / (before + 2) * (1 - gap + m * (2 - x))
        rest = shared * (a + (m - 1)) / before * ((a + (m - 1)) * x + b_x) / (own + rest)
    return a / (a + 1) * (1 - gap) + rest


def _upper_fraction(a: NDArray, gap: NDArray) -> NDArray:
    """The same for the gamma function's upper tail, by Legendre's fraction."""
    rest = np.zeros_like(gap)
    for m in range(_TERMS, 0, -1):
        rest = m * (a - m) / (gap + (2 * m + 1) + rest)
    return gap + 1 + rest


def _both(log_tail: NDArray, is_lower: NDArray) -> list[NDArray]:
    log_tail = np.minimum(log_tail, -1e-300)
    other = np.where(log_tail < -1, np.log1p(-np.exp(log_tail)), np.log(-np.expm1(log_tail)))
    return [np.where(is_lower, log_tail, other), np.where(is_lower, other, log_tail)]


def _central(lower: Any, upper: Any, *arguments: NDArray) -> list[NDArray]:
    tail = lower(*arguments)
    is_lower = tail < 0.999
    tail[~is_lower] = upper(*(x[~is_lower] for x in arguments))
    return _both(np.log(tail), is_lower)


def _temme(deviance: NDArray, gap: NDArray, shift: NDArray) -> list[NDArray]:
    root = np.sign(gap) * np.sqrt(2 * deviance) + shift
    return [special.log_ndtr(root), special.log_ndtr(-root)]


def _piecewise(arguments: list[NDArray], *pieces: tuple[Any, Callable[..., Any]]) -> list[NDArray]:
    """Each element goes to the first piece whose condition it meets."""
    shape = np.broadcast_shapes(*(x.shape for x in arguments))
    arguments = [np.broadcast_to(x, shape) for x in arguments]
    result, left = np.empty((2, *shape)), np.ones(shape, bool)
    for condition, function in pieces:
        if (chosen := left & condition).any():
            result[0][chosen], result[1][chosen] = function(*(x[chosen] for x in arguments))
            left &= ~chosen
    return [result[0], result[1]]


def _gamma_tails(a: NDArray, log_x: NDArray) -> list[NDArray]:
    x = np.exp(np.minimum(log_x, 700))

    def deviance(a: NDArray, log_x: NDArray, x: NDArray) -> NDArray:
        return _deviance(a, x - a, np.where(log_x < -400, log_x - np.log(a), np.log(x / a)))

    def far(a: NDArray, log_x: NDArray, x: NDArray) -> list[NDArray]:
        is_lower, fraction = (x < a) | (x < 1), np.empty_like(x)
        low, at = a[is_lower], x[is_lower]
        fraction[is_lower] = _lower_fraction(low, at, np.zeros(()), at - low)
        fraction[~is_lower] = _upper_fraction(a[~is_lower], (x - a)[~is_lower])
        return _both(_log_peak(a) - deviance(a, log_x, x) - np.log(fraction), is_lower)

    return _piecewise(
        [a, log_x, x],
        ((np.abs(x - a) > np.where(a > LARGE, 4, _FAR) * np.sqrt(a + 1)) | (log_x < -700), far),
        (a > _HUGE, lambda a, t, x: _temme(deviance(a, t, x), x - a, 1 / (3 * np.sqrt(a)))),
        (a * (log_x - np.log1p(a) + 1) < -600, far),
        (True, lambda a, _, x: _central(special.gammainc, special.gammaincc, a, x)),
    )


def _beta_tails(a: NDArray, b: NDArray, logit: NDArray) -> list[NDArray]:
    # Swapped where need be, so that x is at most a half and has all its digits.
    swapped = logit > 0
    a, b, logit = np.where(swapped, b, a), np.where(swapped, a, b), -np.abs(logit)
    x, least = special.expit(logit), np.minimum(a, b)
    gap = np.where(logit < -1, b * x - a * (1 - x), (b - a + (a + b) * np.tanh(logit / 2)) / 2)

    def deviance(a: NDArray, b: NDArray, logit: NDArray, x: NDArray, gap: NDArray) -> NDArray:
        log_ratio = special.log_expit(logit) + np.log1p(b / a)
        first = _deviance(a, gap, np.where(gap > -a / 2, np.log1p(gap / a), log_ratio))
        return first + _deviance(b, -gap, np.log1p(-gap / b))

    def far(a: NDArray, b: NDArray, logit: NDArray, x: NDArray, gap: NDArray) -> list[NDArray]:
        is_lower = (gap < 0) | (logit < -700)
        own, other, at = (np.where(is_lower, *pair) for pair in ((a, b), (b, a), (x, 1 - x)))
        fraction = _lower_fraction(own, other * at, at, np.where(is_lower, gap, -gap))
        peak = _log_peak(a) + _log_peak(b) - _log_peak(a + b)
        return _both(peak - deviance(a, b, logit, x, gap) - np.log(fraction), is_lower)

    def huge(a: NDArray, b: NDArray, logit: NDArray, x: NDArray, gap: NDArray) -> list[NDArray]:
        shift = (b - a) / (a + b) * np.sqrt(1 / a + 1 / b) / 3
        return _temme(deviance(a, b, logit, x, gap), gap, shift)

    lower, upper = _piecewise(
        [a, b, logit, x, gap],
        ((np.abs(gap) > _FAR * np.sqrt(1 + 1 / (1 / a + 1 / b))) | (logit < -700), far),
        (least > _HUGE, huge),
        (a * (logit + np.log1p(b / (1 + a)) + 1) < -600, far),
        (True, lambda a, b, _, x, __: _central(special.betainc, special.betaincc, a, b, x)),
    )
    return [np.where(swapped, upper, lower), np.where(swapped, lower, upper)]


class LogTails(BatchOp):
    """Of a gamma variable at (shape, log x), or of a beta variable at (a, b, logit x)."""

    __props__ = ()
    passes = 200
    elementwise = True

    def make_node(self, *inputs: Any) -> Apply:
        arrays = [pt.as_tensor(x).astype("float64") for x in inputs]
        arrays = [pt.atleast_Nd(x, n=max(y.ndim for y in arrays)) for x in arrays]
        result = pt.add(*arrays).type
        return Apply(self, arrays, [result(), result()])

    def on_batch(self, fixed: list[Any]) -> Callable[..., Any]:
        return np.errstate(all="ignore")(_gamma_tails if len(fixed) == 2 else _beta_tails)

    def infer_shape(self, node: Any, shapes: Any) -> list[Any]:
        return [pt.broadcast_shape(*shapes, arrays_are_shapes=True)] * 2

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        *shapes, at = inputs
        used = [i for i, x in enumerate(cotangents) if not isinstance(x.type, DisconnectedType)]
        if len(shapes) == 1:
            log_density = log_poisson(shapes[0], pt.exp(at), at) + pt.log(shapes[0])
            gap = pt.exp(at) - shapes[0]
        else:
            log_density = log_beta_of_logit(shapes[0], shapes[1], at)
            gap = shapes[1] * pt.sigmoid(at) - shapes[0] * pt.sigmoid(-at)
        # The slopes in the shapes have no closed form. A central difference is good to 1e-8.
        step = pt.maximum(1e-4 / pt.sqrt(1 + 1 / sum(1 / x for x in shapes)), 1e-13)
        slopes: list[Any] = []
        for k, shape in enumerate(shapes):
            ends = [shape + sign * step * shape for sign in (1, -1)]
            up, down = (self.make_node(*inputs[:k], x, *inputs[k + 1 :]).outputs for x in ends)
            slopes += [sum(cotangents[i] * (up[i] - down[i]) for i in used) / (2 * step * shape)]
        # Very far out the two logs cancel, and a tail falls as fast as the density does.
        ratios = [pt.switch(y < -1e8, pt.abs(gap), pt.exp(log_density - y)) for y in outputs]
        slopes += [sum((1 - 2 * i) * cotangents[i] * ratios[i] for i in used)]
        return [
            slope.sum([k for k, flat in enumerate(x.type.broadcastable) if flat], keepdims=True)
            for x, slope in zip(inputs, slopes, strict=True)
        ]


_vectorize_node.register(LogTails, _vectorize_not_needed)


def gamma_tails(a: Any, log_x: Any) -> Tails:
    lower, upper = LogTails().make_node(a, log_x).outputs
    return lower, upper


def beta_tails(a: Any, b: Any, logit: Any) -> Tails:
    lower, upper = LogTails().make_node(a, b, logit).outputs
    return lower, upper
