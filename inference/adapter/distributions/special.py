"""Expressions that keep their digits where the terms of the usual formula cancel or underflow.

Both sides of a switch are evaluated and differentiated, so each is kept finite where it is unused.
"""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import i0e, normal_lccdf
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle

type Tails = tuple[Any, Any]  # log P(X <= x) and log P(X > x)

LOG_2, LOG_2PI = float(np.log(2)), float(np.log(2 * np.pi))
LARGE = 1e5  # up to here, log-gamma is good to 2e-10; beyond, Stirling's series to 1e-17
_NEGLIGIBLE_LOG = -37.0  # one plus its exponential is one


def times(weight: Any, log: Any) -> Any:
    """Their product, where zero times minus infinity is zero."""
    return pt.switch(pt.eq(weight, 0), 0.0, weight * log)


def _sealed(slopes: Callable[..., list[Any]]) -> Callable[[Callable[..., Any]], Any]:
    """Make a formula of scalars one operation, with these slopes, until the evaluator opens it.

    PyTensor then neither reorders its terms nor spends time simplifying and differentiating them.
    """

    def pullback(inputs: Any, _: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * slope for slope in slopes(*inputs)]

    def seal(formula: Callable[..., Any]) -> Callable[..., Any]:
        @cache
        def operation(count: int) -> Blockwise:
            inputs: Any = [pt.dscalar() for _ in range(count)]
            core = OpFromGraph(inputs, [formula(*inputs)], pullback=pullback, name=formula.__name__)
            return Blockwise(core, signature=",".join(["()"] * count) + "->()")

        return wraps(formula)(
            lambda *inputs: operation(len(inputs))(*(pt.cast(x, "float64") for x in inputs))
        )

    return seal


def _near_mode(k: Any, gap: Any, near: Any, plain: Any) -> Any:
    # Where k is data, the outer choice is made once and the unused side is never evaluated.
    return pt.switch(k > LARGE, pt.switch(pt.abs(gap) < 1e-3 * k, near, plain), plain)


def _poisson_slopes(k: Any, mean: Any, log_mean: Any) -> list[Any]:
    gap = mean - k
    near = [2 * gap / (2 * k + gap) - 0.5 / k, 0.0, -gap]
    plain = [log_mean - pt.psi(k + 1), -1.0, k]
    in_k, in_mean, in_log = (_near_mode(k, gap, *pair) for pair in zip(near, plain, strict=True))
    return [in_k, in_mean, pt.switch(pt.eq(k, 0), 0.0, in_log)]


@_sealed(_poisson_slopes)
def log_poisson(k: Any, mean: Any, log_mean: Any) -> Any:
    """log(mean^k exp(-mean) / k!) for real k. Gamma and multinomial densities are made of these.

    Near the mode of a large k this is the saddle-point form of Loader (2000), with a Padé
    approximant for the deviance.
    """
    plain = times(k, log_mean) - (mean + pt.gammaln(k + 1))
    return _near_mode(k, mean - k, _log_peak(k) - _deviance(k, mean - k), plain)


def _deviance(k: Any, gap: Any) -> Any:
    return gap * gap / (2 * k + 4 / 3 * gap)


def _log_peak(k: Any) -> Any:
    return -0.5 * (LOG_2PI + pt.log(k)) - 1 / (12 * k)


def log_poisson_peak(k: Any) -> Any:
    """``log_poisson`` with a mean of k."""
    plain = times(k, pt.log(k)) - k - pt.gammaln(k + 1)
    return pt.switch(k > LARGE, _log_peak(pt.maximum(k, LARGE)), plain)


def _binomial_slopes(k: Any, rest: Any, log_p: Any, log_q: Any, gap: Any) -> list[Any]:
    least, half = pt.minimum(k, rest), 0.5 / (k + rest)
    near = [_deviance(n, g) / (n + 2 / 3 * g) - 0.5 / n + half for n, g in ((k, gap), (rest, -gap))]
    near += [0.0, 0.0, -gap * (k + rest) / (k + gap) / (rest - gap)]
    in_k, in_rest = (_digamma_step(n + 1, m, k + rest + 1) for n, m in ((k, rest), (rest, k)))
    plain = [in_k + log_p, in_rest + log_q, k, rest, 0.0]
    return [_near_mode(least, gap, *pair) for pair in zip(near, plain, strict=True)]


@_sealed(_binomial_slopes)
def log_binomial(k: Any, rest: Any, log_p: Any, log_q: Any, gap: Any) -> Any:
    """The chance of k successes and ``rest`` failures. ``gap`` is rest p - k q."""
    plain = log_multiset(rest + 1, k) + times(k, log_p) + times(rest, log_q)
    near = _log_peak(1 / (1 / k + 1 / rest)) + 1 / (12 * (k + rest))
    return _near_mode(
        pt.minimum(k, rest), gap, near - _deviance(k, gap) - _deviance(rest, -gap), plain
    )


def log_beta_of_logit(a: Any, b: Any, logit: Any, gap: Any = None) -> Any:
    """The density of the logit of a beta variable."""
    gap = b * pt.sigmoid(logit) - a * pt.sigmoid(-logit) if gap is None else gap
    log_density = log_binomial(a, b, -pt.softplus(-logit), -pt.softplus(logit), gap)
    return log_density - pt.log(1 / a + 1 / b)


def log_dirichlet_of_logs(a: Any, x: Any, log_x: Any) -> Any:
    """A Dirichlet density, times the product of the shares."""
    total = a.sum(axis=-1, keepdims=True)
    each = log_poisson(a, total * x, pt.log(total) + log_x) + pt.log(a)
    return each.sum(axis=-1) - (log_poisson_peak(total) + pt.log(total))[..., 0]


def _digamma_step(z: Any, step: Any, end: Any) -> Any:
    """psi(end) - psi(z), where the end is z + step."""
    series = pt.log1p(step / z) + step / end / (2 * z)
    return pt.switch(z > LARGE, series, pt.psi(end) - pt.psi(z))


@_sealed(lambda a, k: [_digamma_step(a, k, a + k), _digamma_step(k + 1, a - 1, a + k)])
def log_multiset(a: Any, k: Any) -> Any:
    """log(Gamma(a + k) / (Gamma(a) k!)). The rounding error grows only with the smaller one.

    Each argument is raised by six, for Stirling's series, whose leading terms cancel on paper.
    """
    x, y, both = a + 6, k + 7, a + k + 6
    leading = (a - 0.5) * pt.log1p(k / x) + (k + 0.5) * pt.log1p((a - 1) / y)
    raising = pt.log(_raising(a) * _raising(k + 1) / (_raising(a + k) * pt.sqrt(both)))
    return leading + raising + _stirling(both) - _stirling(x) + (7 - LOG_2PI / 2 - _stirling(y))


def _raising(z: Any) -> Any:
    """z (z + 1) ... (z + 5) / (z + 6)^6."""
    z = pt.minimum(z, 1e20)
    ends = z * (z + 5)
    return ends * (ends + 4) * (ends + 6) / (z + 6) ** 6


def _stirling(z: Any) -> Any:
    """The remainder of Stirling's formula, good to 1e-11 from six on."""
    r = 1 / z
    s = r * r
    return r * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188)))))


def log_rising(a: Any, k: Any) -> Any:
    """log(Gamma(a + k) / Gamma(a)), for a moderate k."""
    large = pt.maximum(a, LARGE)
    stirling = (large + k - 0.5) * pt.log1p(k / large)
    stirling += k * (pt.log(large) - 1 - 1 / (12 * large * (large + k)))
    return pt.switch(a > LARGE, stirling, pt.gammaln(a + k) - pt.gammaln(a))


def unpadded(x: Any) -> Any:
    """Without the leading axes that broadcasting added."""
    while x.owner and isinstance(x.owner.op, DimShuffle) and x.owner.op.is_left_expand_dims:
        x = x.owner.inputs[0]
    return x


def log_odds(p: Any) -> Any:
    """Read from how p was made, where that holds digits that p has lost by rounding to one."""
    node = unpadded(p).owner
    if node and node.op == pt.sigmoid:
        return pt.atleast_Nd(node.inputs[0], n=p.ndim)
    if node and node.op == pt.true_div:
        part, whole = map(unpadded, node.inputs)
        terms = [*map(unpadded, whole.owner.inputs)] if whole.owner_op == pt.add else []
        if len(terms) == 2 and part in terms:
            return pt.atleast_Nd(pt.log(part / terms[terms[0] is part]), n=p.ndim)
    return pt.log(p) - pt.log1p(-p)


def log_complement(log: Any) -> Any:
    """log(1 - exp(log)), where rounding may have taken ``log`` to zero or beyond."""
    return pt.log1mexp(pt.minimum(log, -1e-300))


def hazard_tails(log_hazard: Any) -> Tails:
    """Of a survival function exp(-H), from log H."""
    lower = pt.log1mexp(-pt.exp(pt.clip(log_hazard, _NEGLIGIBLE_LOG, 6.5)))
    upper = -pt.exp(pt.minimum(log_hazard, 700.0))
    return pt.switch(log_hazard < _NEGLIGIBLE_LOG, log_hazard, lower), upper


def log_hazard_of(log_cdf: Any) -> Any:
    """log(-log(1 - F)), the inverse of the first of ``hazard_tails``."""
    inside = pt.maximum(log_cdf, _NEGLIGIBLE_LOG)
    return pt.switch(log_cdf < _NEGLIGIBLE_LOG, log_cdf, pt.log(-pt.log1mexp(inside)))


def symmetric_tails(z: Any, beyond: Any) -> Tails:
    """``beyond`` is the log of the smaller tail at z."""
    within = pt.log1mexp(beyond)
    return pt.switch(z < 0, beyond, within), pt.switch(z < 0, within, beyond)


def magnitude(z: Any) -> Any:
    """|z| with a slope of one at zero, where PyTensor's has none."""
    return pt.switch(z < 0, -z, z)


def log_normal_tail(z: Any) -> Any:
    return normal_lccdf(0.0, 1.0, z)


def normal_tails(z: Any) -> Tails:
    return log_normal_tail(-z), log_normal_tail(z)


def half_normal_tails(log_z: Any) -> Tails:
    z = pt.exp(pt.maximum(log_z, _NEGLIGIBLE_LOG))
    half, beyond = pt.minimum(z, 1.0) / np.sqrt(2), LOG_2 + log_normal_tail(pt.maximum(z, 1.0))
    small = pt.log(pt.erf(half)) + pt.minimum(log_z - _NEGLIGIBLE_LOG, 0.0)
    return (
        pt.switch(z <= 1, small, pt.log1mexp(beyond)),
        pt.switch(z <= 1, pt.log1mexp(small), beyond),
    )


def log_mills(z: Any) -> Any:
    """The log of a normal's upper tail, plus z^2 / 2."""
    size = magnitude(z)
    far = pt.maximum(size, 1e3)  # where PyTensor's slope of erfcx starts to cancel
    series = -pt.log(far) - LOG_2PI / 2 - 1 / pt.sqr(far)
    positive = pt.switch(size > 1e3, series, pt.log(pt.erfcx(size / np.sqrt(2)) / 2))
    return pt.switch(z < 0, pt.log1mexp(positive - z * z / 2) + z * z / 2, positive)


def log_scaled_bessel(x: Any) -> Any:
    """log(I_0(x)) - x, whose slope cancels for large x unless it comes from the series."""
    large = pt.maximum(x, LARGE)
    return pt.switch(x > LARGE, 1 / (8 * large) - (LOG_2PI + pt.log(large)) / 2, pt.log(i0e(x)))
