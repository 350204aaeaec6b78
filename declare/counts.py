"""Poisson counts read out with Gaussian noise, as in a CCD (Snyder, Hammoud and White 1993).

    p(y) = sum over n of Poisson(n | gain mu) Normal(y | n / gain, read_noise)

Where few counts matter, the sum is done term by term. Where many do, the saddle-point expansion
takes its place (Daniels 1954), and is good to about 1e-5 in the log. The derivatives need no new
sums: raising the rate moves probability up by one count, and the read noise spreads it as heat
spreads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pytensor.graph import Apply
from pytensor.tensor.random.op import RandomVariable
from scipy.special import wrightomega

from .batch_op import BatchOp

_LEAST_SD, _LEAST_VARIANCE = 2.0, 100.0  # in counts, for the expansion


def log_density_of_counts(value: NDArray, rate: NDArray, sd: NDArray) -> NDArray:
    """Of a Poisson count plus Gaussian noise, with everything in counts."""
    from .kernels import sum_over_counts

    value, rate, sd = np.broadcast_arrays(value, rate, sd)
    variance = sd**2
    with np.errstate(all="ignore"):
        # The saddle point t solves n + variance t = value, where n = rate exp(t).
        n = variance * wrightomega(np.log(rate / variance) + value / variance)
        spread, t = n + variance, (value - n) / variance
        skew = n / spread**2 * (1 / 8 - 5 / 24 * n / spread)
        # In this form the exponent is stationary in t, so the rounding of t does not reach it.
        exponent = rate * np.expm1(t) + t * (variance * t / 2 - value)
        result = np.array(exponent - 0.5 * np.log(2 * np.pi * spread) + skew)
    # The choice does not depend on the rate, so the density is smooth in that.
    few = (sd < _LEAST_SD) | (variance + np.maximum(value, 0) < _LEAST_VARIANCE) | (rate == 0)
    result[few] = sum_over_counts(value[few], rate[few], sd[few], n[few])
    return result


class CountDensity(BatchOp):
    """``log_density_of_counts``, for three arrays of one shape."""

    __props__ = ()
    passes = 300

    def make_node(self, *inputs: Any) -> Apply:
        arrays = pt.broadcast_arrays(*(pt.as_tensor(x).astype("float64") for x in inputs))
        return Apply(self, list(arrays), [arrays[0].type()])

    def on_batch(self, fixed: list[Any]) -> Callable[..., Any]:
        return log_density_of_counts

    def infer_shape(self, node: Any, shapes: Any) -> list[Any]:
        return [shapes[0]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        value, rate, sd = inputs
        once, twice = (pt.exp(self(value - k, rate, sd) - outputs[0]) for k in (1, 2))
        # The first two factorial moments of the count, given the value.
        count, pairs = rate * once, rate**2 * twice
        squared_error = (value - count) ** 2 + pairs + count - count**2
        slopes = (count - value) / sd**2, once - 1, (squared_error / sd**2 - 1) / sd
        return [cotangents[0] * slope for slope in slopes]


class PoissonGaussianRV(RandomVariable):
    name = "poisson_gaussian"
    signature = "(),(),()->()"
    dtype = "floatX"
    _print_name = ("PoissonGaussian", "\\operatorname{PoissonGaussian}")

    @classmethod
    def rng_fn(cls, rng: Any, mu: Any, gain: Any, read_noise: Any, size: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        size = np.broadcast(mu, gain, read_noise).shape if size is None else size
        return rng.normal(rng.poisson(gain * mu, size) / gain, read_noise)


class PoissonGaussian(Continuous):
    """Mean ``mu`` and variance ``mu / gain + read_noise**2``, all in the detector's units."""

    rv_op = PoissonGaussianRV()

    @classmethod
    def dist(cls, mu: Any, gain: Any, read_noise: Any, **kwargs: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return super().dist([pt.as_tensor(x) for x in (mu, gain, read_noise)], **kwargs)

    @staticmethod
    def support_point(rv: Any, size: Any, mu: Any, *_: Any) -> Any:
        return pt.zeros_like(rv) + mu

    @staticmethod
    def logp(value: Any, mu: Any, gain: Any, read_noise: Any) -> Any:
        log_density = CountDensity()(gain * value, gain * mu, gain * read_noise) + pt.log(gain)
        conditions = mu >= 0, gain > 0, read_noise > 0
        return check_parameters(log_density, *conditions, msg="mu >= 0, gain > 0, read_noise > 0")
