"""Coordinates for each free variable: unbounded real numbers, with a density and a way to draw.

Most variables use PyMC's own transform. The exceptions earn their place:

- Gaussian variables are measured from their prior mean, in prior standard deviations, which removes
  the funnel of a hierarchy. ``centring`` slides from that form (0) to the centred one (1), which is
  better once the data dominate (Gorinova, Moore and Hoffman 2020).
- Gamma, beta and Dirichlet densities and draws are worked out in the coordinates, since vague ones
  put much of their mass on numbers that round to zero. Under a parent, their coordinates are
  stretched as the concentration grows, for the same reason as a Gaussian's and by the same dial.
- A discrete variable is the nearest integer to its coordinate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import multivariate, transforms
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.logprob.transforms import CircularTransform, IntervalTransform
from pytensor.tensor.random import basic
from pytensor.tensor.special import log_softmax, xlogy

from ....declare.intervals import log_mass_between
from ....declare.neighbours import NeighbourFieldRV
from ..graph import default_transform, is_same_transform
from .densities import nan_unless
from .simulation import drawable
from .special import LOG_2PI, log_beta_of_logit, log_dirichlet_of_logs, log_poisson, magnitude
from .stable import stable_forms

_LARGEST_LOG = 300.0  # the square of its exponential is still a float
_STRETCH_FROM = 10.0  # the concentration at which coordinates stop narrowing
_AS_GOOD_AS_NORMAL = 1e14  # the concentration at which skewness and rounding are both 1e-7
_MULTINOMIALS = basic.MultinomialRV | multivariate.DirichletMultinomialRV
# PyMC's CAR draws do not follow its density.
_CANNOT_DRAW = FlatRV | HalfFlatRV | multivariate.ICARRV | multivariate.CARRV | PartialObservedRV
_CANNOT_DRAW |= NeighbourFieldRV


@dataclass(frozen=True)
class Variable:
    """A free variable, with its parents' values standing in its parameters."""

    random: Any
    value: Any  # stands for its own value
    log_density: Any  # at that value
    shape: tuple[int, ...]
    transform: Any  # the author's, if any
    centring: Any  # None where it has no parent, and 0.0 where it is never to be centred

    @property
    def slides(self) -> bool:
        return isinstance(self.centring, pt.TensorVariable)

    @property
    def parameters(self) -> list[Any]:
        given = self.random.owner.op.dist_params(self.random.owner)
        return [parameter.astype("float64") for parameter in given]


@dataclass(frozen=True)
class Chart:
    value: Any  # of the coordinates
    coordinates: Any  # of the value
    log_density: Any  # of the coordinates, elementwise
    log_jacobian: Any
    draw: Any  # coordinates from the prior, or None
    normalised: bool = True
    log_mass: Any = None  # what a narrowing transform keeps, where a formula gives it


def is_discrete(variable: Any) -> bool:
    return not variable.type.dtype.startswith("float")


def transform_of(variable: Any, chosen: Any) -> Any:
    transform = chosen or default_transform(variable)
    # A circular transform repeats the density without end.
    return transforms.Interval(-np.pi, np.pi) if type(transform) is CircularTransform else transform


def coordinate_shape(variable: Any, chosen: Any) -> Any:
    if isinstance(variable.owner.op, _MULTINOMIALS):
        return variable[..., 1:].shape
    transform = None if is_discrete(variable) else transform_of(variable, chosen)
    if transform is None or transform.ndim_supp == 0:
        return variable.shape
    return transform.forward(variable, *variable.owner.inputs).shape


def chart_of(variable: Variable, u: Any) -> Chart:
    if is_discrete(variable.random):
        return _rounded(variable, u)
    special = _SPECIAL.get(type(variable.random.owner.op))
    return (
        special(variable, u) if special and not variable.transform else _by_transform(variable, u)
    )


def _bounded_exp(x: Any) -> Any:
    return pt.exp(pt.clip(x, -_LARGEST_LOG, _LARGEST_LOG))


def _noise(shape: tuple[int, ...]) -> Any:
    return pm.Normal.dist(size=shape)


def _log_gamma_draws(alpha: Any, shape: tuple[int, ...]) -> Any:
    """G(a) = G(a + 1) U^(1/a), which cannot underflow once its logarithm is taken."""
    boosted = pm.Gamma.dist(alpha + 1, 1.0, size=shape)
    return pt.log(boosted) - pm.Exponential.dist(1.0, size=shape) / alpha


def _normal(variable: Variable, u: Any, value: Any = None) -> Chart:
    mean, sd = variable.parameters
    value = variable.value if value is None else value
    c = variable.centring
    origin, unit, log_unit = (c * mean, sd**c, xlogy(c, sd)) if variable.slides else (0.0, 1.0, 0.0)
    score = (u - origin) / unit
    valid = nan_unless(sd >= 0) + nan_unless(pt.eq(mean, mean))
    return Chart(
        value=mean + sd * score,
        coordinates=origin + unit * (value - mean) / sd,
        log_density=-0.5 * score**2 + (valid - 0.5 * LOG_2PI - log_unit),
        log_jacobian=pt.broadcast_to(pt.log(sd) - log_unit, variable.shape),
        draw=origin + unit * _noise(variable.shape),
    )


def _log_normal(variable: Variable, u: Any) -> Chart:
    log = _normal(variable, u, pt.log(variable.value))
    jacobian = log.log_jacobian + log.value
    return Chart(_bounded_exp(log.value), log.coordinates, log.log_density, jacobian, log.draw)


def _multivariate_normal(variable: Variable, u: Any) -> Chart:
    mean, covariance = variable.parameters
    root = pt.linalg.cholesky(covariance)

    def solve(matrix: Any, vector: Any) -> Any:
        return pt.linalg.solve_triangular(matrix, vector, lower=True, b_ndim=1)

    def log_determinant(matrix: Any) -> Any:
        total = pt.log(pt.diagonal(matrix, axis1=-2, axis2=-1)).sum(axis=-1)
        return pt.broadcast_to(total, variable.shape[:-1])

    def standard(score: Any) -> Any:
        return -0.5 * (score**2 + LOG_2PI).sum(axis=-1)

    if not variable.slides:
        value, coordinates = mean + pt.matvec(root, u), solve(root, variable.value - mean)
        log_density = standard(u) + nan_unless(pt.eq(root, root))
        return Chart(value, coordinates, log_density, log_determinant(root), _noise(variable.shape))
    c = variable.centring
    mixed = (1 - c) * root + c * pt.eye(variable.shape[-1])
    offset = pt.matvec(mixed, u - c * mean)
    log_jacobian = log_determinant(mixed)
    log_density = standard(solve(root, offset)) - log_determinant(root)
    return Chart(
        value=mean + offset,
        coordinates=c * mean + solve(mixed, variable.value - mean),
        log_density=log_density + log_jacobian,
        log_jacobian=log_jacobian,
        draw=c * mean + solve(mixed, pt.matvec(root, _noise(variable.shape))),
    )


def _uniform(variable: Variable, u: Any) -> Chart:
    lower, upper = variable.parameters
    log_density = -pt.softplus(u) - pt.softplus(-u)
    valid = nan_unless((lower <= upper) & (upper - lower < np.inf))
    # Measured from the nearer end, where a float can still resolve the distance.
    near = (upper - lower) * pt.sigmoid(-magnitude(u))
    return Chart(
        value=pt.switch(u < 0, lower + near, upper - near),
        coordinates=pt.log(variable.value - lower) - pt.log(upper - variable.value),
        log_density=log_density + valid,
        log_jacobian=log_density + pt.log(upper - lower),
        draw=pm.Logistic.dist(size=variable.shape),
    )


def _stretched(
    variable: Variable, u: Any, centre: Any, concentration: Any, chart: Callable[[Any, Any], Chart]
) -> Chart:
    """A chart whose spread about ``centre`` goes as 1 / sqrt(concentration), made wider.

    ``chart`` takes its own coordinates, and a factor for its concentration. Beyond some point
    floats cannot resolve that spread, so density and draws come from a less concentrated copy.
    """
    if variable.centring is None:
        return chart(u, 1.0)
    log_unit = (variable.centring - 1) / 2 * pt.log1p(concentration / _STRETCH_FROM)
    log_excess = pt.maximum(pt.log(concentration / _AS_GOOD_AS_NORMAL), 0.0)
    log_copy_unit = log_unit + log_excess / 2
    own = chart(centre + pt.exp(log_unit) * (u - centre), 1.0)
    copy = chart(centre + pt.exp(log_copy_unit) * (u - centre), pt.exp(-log_excess))

    def in_all(log: Any) -> Any:
        return log if own.log_jacobian.ndim == u.ndim else log[..., 0] * u.type.shape[-1]

    return Chart(
        value=own.value,
        coordinates=centre + (own.coordinates - centre) * pt.exp(-log_unit),
        log_density=copy.log_density + in_all(log_copy_unit),
        log_jacobian=own.log_jacobian + in_all(log_unit),
        draw=centre + (copy.draw - centre) * pt.exp(-log_copy_unit),
    )


def _gamma(variable: Variable, u: Any) -> Chart:
    alpha, scale = variable.parameters
    sign = -1 if isinstance(variable.random.owner.op, basic.InvGammaRV) else 1

    def chart(v: Any, factor: Any) -> Chart:
        a, origin = alpha * factor, pt.log(scale) - sign * pt.log(np.float64(1) * factor)
        log_x = sign * (v - origin)
        return Chart(
            value=_bounded_exp(v),
            coordinates=pt.log(variable.value),
            log_density=log_poisson(a, pt.exp(log_x), log_x) + (pt.log(a) + nan_unless(a > 0)),
            log_jacobian=v,
            draw=origin + sign * _log_gamma_draws(a, variable.shape),
        )

    return _stretched(variable, u, pt.log(scale) + sign * pt.log(alpha), alpha, chart)


def _beta(variable: Variable, u: Any) -> Chart:
    alpha, beta = variable.parameters

    def chart(v: Any, factor: Any) -> Chart:
        a, b = alpha * factor, beta * factor
        return Chart(
            value=pt.sigmoid(pt.clip(v, -_LARGEST_LOG, _LARGEST_LOG)),
            coordinates=pt.log(variable.value) - pt.log1p(-variable.value),
            log_density=log_beta_of_logit(a, b, v) + nan_unless((a > 0) & (b > 0)),
            log_jacobian=-pt.softplus(-v) - pt.softplus(v),
            draw=_log_gamma_draws(a, variable.shape) - _log_gamma_draws(b, variable.shape),
        )

    return _stretched(variable, u, pt.log(alpha) - pt.log(beta), 1 / (1 / alpha + 1 / beta), chart)


def _dirichlet(variable: Variable, u: Any) -> Chart:
    """The coordinates are the log shares less their mean, without the last."""
    (alpha,) = variable.parameters
    log_size = np.log(variable.shape[-1])

    def centred(logs: Any) -> Any:
        return (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]

    def chart(v: Any, factor: Any) -> Chart:
        a, logs = alpha * factor, pt.concatenate([v, -v.sum(axis=-1, keepdims=True)], axis=-1)
        log_x: Any = log_softmax(logs, axis=-1)
        log_density = log_dirichlet_of_logs(a, pt.exp(log_x), log_x)
        return Chart(
            value=_bounded_exp(log_x),
            coordinates=centred(pt.log(variable.value)),
            log_density=log_density + (log_size + nan_unless(a > 0)),
            log_jacobian=log_x.sum(axis=-1) + log_size,
            draw=centred(_log_gamma_draws(a, variable.shape)),
        )

    concentration = 1 / (1 / alpha).mean(axis=-1, keepdims=True)
    return _stretched(variable, u, centred(pt.log(alpha)), concentration, chart)


_BY_CONCENTRATION = {
    basic.GammaRV: _gamma,
    basic.InvGammaRV: _gamma,
    basic.BetaRV: _beta,
    basic.DirichletRV: _dirichlet,
}
_SPECIAL: dict[type, Callable[[Variable, Any], Chart]] = {
    basic.NormalRV: _normal,
    basic.LogNormalRV: _log_normal,
    basic.MvNormalRV: _multivariate_normal,
    basic.UniformRV: _uniform,
    **_BY_CONCENTRATION,
}


def has_centring(variable: Any) -> bool:
    return type(variable.owner.op) in _SPECIAL.keys() - {basic.UniformRV}


def _is_custom(variable: Variable) -> bool:
    return isinstance(variable.random.owner.op, pm.distributions.custom.CustomDistRV)


def _own_draws(variable: Variable) -> Any:
    unable = _is_custom(variable) or isinstance(variable.random.owner.op, _CANNOT_DRAW)
    return None if unable else drawable([variable.random])[0]


def _rounded(variable: Variable, u: Any) -> Chart:
    value = pt.floor(pt.clip(u, -1e15, 1e15) + 0.5).astype(variable.random.type.dtype)
    kept: Any = Ellipsis
    if isinstance(variable.random.owner.op, _MULTINOMIALS):
        total = variable.parameters[0].astype(value.type.dtype)[..., None]
        value = pt.concatenate([value, total - value.sum(axis=-1, keepdims=True)], axis=-1)
        kept = (..., slice(-1))
    spread = pm.Uniform.dist(-0.5, 0.5, size=u.type.shape)
    draws = _own_draws(variable)
    return Chart(
        value=value,
        coordinates=variable.value[kept] + spread,
        log_density=variable.log_density,
        log_jacobian=pt.zeros(()),
        draw=None if draws is None else draws[kept] + spread,
        normalised=not _is_custom(variable),
    )


def transformed(variable: Variable, u: Any) -> Chart:
    """Coordinates whose meaning no parent changes."""
    if type(variable.random.owner.op) in _BY_CONCENTRATION and not variable.transform:
        return chart_of(replace(variable, centring=None), u)
    return _by_transform(variable, u)


def _by_transform(variable: Variable, u: Any) -> Chart:
    """PyMC's transform. One that the author chose may leave out part of the prior."""
    transform = transform_of(variable.random, variable.transform)
    draws, own = _own_draws(variable), not _is_custom(variable)
    if transform is None:
        return Chart(u, variable.value, variable.log_density, pt.zeros(()), draws, own)
    inputs = variable.random.owner.inputs
    log_density, log_jacobian = variable.log_density, transform.log_jac_det(u, *inputs)
    while log_density.ndim > log_jacobian.ndim:
        log_density = log_density.sum(axis=-1)
    while log_jacobian.ndim > log_density.ndim:
        log_jacobian = log_jacobian.sum(axis=-1)
    draw, log_mass = None if draws is None else transform.forward(draws, *inputs), None
    if variable.transform is not None:
        draw = None if draws is None else _sorted_draws(variable, draws, transform)
        if draw is None:
            own, log_mass = False, _interval_log_mass(variable, transform) if own else None
        else:
            log_density = log_density + pt.gammaln(np.float64(variable.shape[-1] + 1))
    return Chart(
        value=transform.backward(u, *inputs),
        coordinates=transform.forward(variable.value, *inputs),
        log_density=log_density + log_jacobian,
        log_jacobian=log_jacobian,
        draw=draw,
        normalised=own,
        log_mass=log_mass,
    )


def _sorted_draws(variable: Variable, draws: Any, transform: Any) -> Any:
    """Ordering k independent draws from one distribution keeps 1/k! of the mass."""
    *before, last = getattr(transform, "transform_list", [transform])
    node = variable.random.owner
    default = default_transform(variable.random)
    if not isinstance(last, transforms.Ordered) or last.positive or node.op.ndim_supp:
        return None
    if [is_same_transform(step, default) for step in before] != [True] * (default is not None):
        return None
    if not all(x.ndim == 0 or x.type.broadcastable[-1] for x in node.op.dist_params(node)):
        return None
    free = before[0].forward(draws, *node.inputs) if before else draws
    ascending = pt.sort(free, axis=-1)
    return last.forward(ascending if last.ascending else ascending[..., ::-1])


def _interval_log_mass(variable: Variable, transform: Any) -> Any:
    node = variable.random.owner
    if not isinstance(transform, IntervalTransform) or node.op.ndim_supp:
        return None
    if variable.centring is not None:
        return None
    lower, upper = (
        pt.broadcast_to(pt.as_tensor(bound).astype("float64"), variable.shape)
        for bound in transform.get_a_and_b(node.inputs)[:2]
    )
    if isinstance(node.op, FlatRV | HalfFlatRV):
        return pt.log(upper - (lower if type(node.op) is FlatRV else pt.maximum(lower, 0.0))).sum()
    try:
        with stable_forms():
            log_mass = log_mass_between(variable.random, lower, upper).sum()
    except NotImplementedError:
        return None
    return log_mass + nan_unless(log_mass > -np.inf)  # NaN leaves the constant to simulation
