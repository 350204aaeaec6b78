"""Make PyMC derive its densities and CDFs from the formulas of ``families``.

PyMC builds the density of a mixture, a transform or a ``CustomDist`` from those of its parts, by
dispatch on their operations. Ours take part in that dispatch inside ``stable_forms`` only, so
``pm.sample`` is unchanged.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.continuous import TruncatedNormalRV
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.multivariate import CARRV, ICARRV, LKJCorrRV, _LKJCholeskyCovRV
from pymc.distributions.shape_utils import maybe_resize
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import _logccdf, _logccdf_helper, _logcdf, _logcdf_helper, _logprob
from pymc.logprob.censoring import MeasurableClip, MeasurableRound
from pymc.logprob.transforms import MeasurableTransform
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Constant, ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Add, Ceil, Floor, Mul, Pow, Trunc
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type_other import NoneConst

from ....declare.intervals import log_mass_between
from ...errors import EvidenceError
from .families import FAMILIES, Family, family_of
from .special import LOG_2PI, log_rising, unpadded

_active = ContextVar("stable_forms", default=False)


@contextmanager
def stable_forms() -> Iterator[None]:
    token = _active.set(True)
    try:
        yield
    finally:
        _active.reset(token)


def _override(dispatcher: Any, kind: type, ours: Callable[..., Any]) -> None:
    """``ours`` takes PyMC's own function, and then the operation, the value and its inputs."""
    theirs = dispatcher.dispatch(kind)

    def chosen(op: Any, value: Any, *inputs: Any, **options: Any) -> Any:
        if not _active.get():
            return theirs(op, value, *inputs, **options)
        if dispatcher is not _logprob:
            return ours(partial(theirs, op), op, value, *inputs)
        return ours(lambda x, *given: theirs(op, (x,), *given, **options), op, *value, *inputs)

    dispatcher.register(kind, chosen)


def _by_formula(family: Family, formula: Any, _: Any, op: Any, x: Any, *inputs: Any) -> Any:
    node = op.make_node(*inputs)
    given = op.dist_params(node)
    result = formula(x, *family.parameters(given))
    # Which parameters are valid is still for PyMC to say.
    theirs = ancestors([family.distribution.logp(x, *given)], blockers=[x, *given])
    check = next(y.owner for y in theirs if isinstance(y.owner_op, CheckParameterValue))
    return maybe_resize(check.op(result, *check.inputs[1:]), op.size_param(node))


def _tail(family: Family, side: int) -> Callable[..., Any]:
    return lambda *arguments: family.log_tails(*arguments)[side]


for _kind, _family in FAMILIES.items():
    if _family.density:
        _override(_logprob, _kind, partial(_by_formula, _family, _family.log_density))
    for _side, _dispatcher in enumerate([_logcdf, _logccdf] if _family.tails else []):
        _override(_dispatcher, _kind, partial(_by_formula, _family, _tail(_family, _side)))


def _bound(end: Any, whole: Any, x: Any) -> Any:
    """Our formulas broadcast. Others may need a bound of the value's own shape."""
    end = end.astype("float64")
    family = family_of(whole)
    return end if family.density or family.tails else pt.broadcast_arrays(end, x)[0]


def _window(op: Any, x: Any, inputs: Any) -> tuple[Any, Any, Any]:
    """The whole distribution, and the ends of (low, high]. An absent end is None."""
    *given, lower, upper = inputs
    base = (op.base_rv_op if isinstance(op, TruncatedRV) else pt.random.normal).make_node(*given)
    whole = base.default_output()
    low, high = (None if _is_infinite(end) else _bound(end, whole, x) for end in (lower, upper))
    return whole, pt.ceil(low) - 1 if low is not None and _is_whole(whole) else low, high


def _is_whole(variable: Any) -> bool:
    return not variable.type.dtype.startswith("float")


def _is_infinite(end: Any) -> bool:
    end = unpadded(end)
    return isinstance(end, Constant) and bool(np.isinf(end.data).all())


def _log_divisor(whole: Any, low: Any, high: Any) -> Any:
    """The window's log mass, raised by its rounding error, so that noise never adds density.

    A huge one cancels against the density's own terms, and leaves few digits or none.
    """
    log_mass = log_mass_between(whole, low, high)
    return pt.switch(log_mass < -1e9, (1 - 1e-12) * log_mass, log_mass)


def _truncated(_: Any, op: Any, x: Any, *inputs: Any) -> Any:
    (whole, low, high), (lower, upper) = _window(op, x, inputs), inputs[-2:]
    result = pm.logp(whole, x, warn_rvs=False) - _log_divisor(whole, low, high)
    return check_parameters(pt.switch((x < lower) | (x > upper), -np.inf, result), lower <= upper)


def _truncated_tail(side: int, _: Any, op: Any, x: Any, *inputs: Any) -> Any:
    whole, low, high = _window(op, x, inputs)
    first, last = -np.inf if low is None else low, np.inf if high is None else high
    x = pt.floor(x) if _is_whole(whole) else x
    empty, full = (x >= last, x <= first) if side else (x <= first, x >= last)
    x = pt.switch(empty | full, first if side else last, x)
    part = log_mass_between(whole, *((x, high) if side else (low, x)))
    share = pt.minimum(part - _log_divisor(whole, low, high), 0.0)
    return pt.switch(empty, -np.inf, share)


def _censored(_: Any, op: Any, x: Any, whole: Any, lower: Any, upper: Any) -> Any:
    """Each tail is taken at its bound, which many observations share."""
    result = pm.logp(whole, x, warn_rvs=False)
    if upper is not whole:
        beyond = log_mass_between(whole, _bound(upper, whole, x) - int(_is_whole(whole)), None)
        result = pt.switch(x < upper, result, pt.switch(x > upper, -np.inf, beyond))
    if lower is not whole:
        up_to = log_mass_between(whole, None, _bound(lower, whole, x))
        result = pt.switch(x > lower, result, pt.switch(x < lower, -np.inf, up_to))
    return result if whole in (lower, upper) else check_parameters(result, lower <= upper)


def _rounded(theirs: Any, op: Any, x: Any, whole: Any) -> Any:
    if isinstance(op.scalar_op, Trunc):
        return theirs(x, whole)
    rounded: Any = Elemwise(op.scalar_op)(x.astype("float64"))
    low = rounded - {Floor: 0.0, Ceil: 1.0}.get(type(op.scalar_op), 0.5)
    return log_mass_between(whole, low, low + 1)


def _mixture_survival(_: Any, op: Any, x: Any, rng: Any, weights: Any, *parts: Any) -> Any:
    at = x[..., None] if len(parts) == 1 else x
    each = [pm.logccdf(part, at, warn_rvs=False) for part in parts]
    stacked = each[0] if len(parts) == 1 else pt.stack(pt.broadcast_arrays(*each), axis=-1)
    return pt.logsumexp(pt.log(weights) + stacked, axis=-1)


def _transformed_survival(_: Any, op: Any, x: Any, *inputs: Any) -> Any:
    """Of a monotonic function of a variable, or of a negative power of it."""
    others = list(inputs)
    inner = others.pop(op.measurable_input_idx)
    at, kind = op.transform_elemwise.backward(x, *others), op.scalar_op
    if isinstance(at, tuple) or _is_whole(inner):
        raise NotImplementedError
    below, above = _logcdf_helper(inner, at), _logccdf_helper(inner, at)
    if isinstance(kind, Mul):
        above = pt.switch(others[0] >= 0, above, below)
    elif isinstance(kind, Pow) and op.transform_elemwise.power < 0:
        zero = pt.zeros(())
        around = pt.logaddexp(below, _logccdf_helper(inner, zero))
        above = pt.switch(at < 0, around, pm.math.logdiffexp(below, _logcdf_helper(inner, zero)))
    elif not (isinstance(kind, Add | Pow) or getattr(kind, "monotonic_increasing", False)):
        raise NotImplementedError  # PyMC then takes it from the CDF
    return pt.switch(pt.isnan(op.transform_elemwise.log_jac_det(x, *others)), 0.0, above)


def _lkj_tilt(root: Any, eta: Any) -> Any:
    """An LKJ density over the uniform one, at a Cholesky factor whose rows have any length."""
    size, eta = root.shape[-1], eta.astype("float64")
    diagonal = pt.diagonal(root, axis1=-2, axis2=-1)
    log_determinant = -pt.log1p(pt.sqr(pt.tril(root, -1)).sum(axis=-1) / diagonal**2).sum(axis=-1)
    k = pt.arange(1, size) / 2
    constants = [log_rising(x + ((size - 1) / 2 - k), k).sum(axis=-1) for x in (eta[..., None], 1)]
    return check_parameters((eta - 1) * log_determinant + constants[0] - constants[1], eta > 0)


def _lkj_correlation(theirs: Any, op: Any, x: Any, rng: Any, size: Any, n: Any, eta: Any) -> Any:
    return theirs(x, rng, size, n, pt.ones(())) + _lkj_tilt(x, eta)


def _lkj_covariance(theirs: Any, op: Any, x: Any, rng: Any, n: Any, eta: Any, sd: Any) -> Any:
    rows = pt.arange(n)
    root = x[pt.minimum((rows * (rows + 1) // 2)[:, None] + rows, x.shape[0] - 1)]
    return theirs(x, rng, n, pt.ones(()), sd) + _lkj_tilt(root, eta)


def _neighbours(adjacency: Any) -> tuple[Any, Any, Any]:
    adjacency = adjacency.toarray() if hasattr(adjacency, "toarray") else adjacency
    adjacency = adjacency[(0,) * (adjacency.ndim - 2)].astype("float64")
    return adjacency, adjacency.sum(axis=0), adjacency.shape[0]


def _car(theirs: Any, op: Any, x: Any, *inputs: Any) -> Any:
    """Whatever constant PyMC leaves out is measured, at a point where the density is known."""
    rng, _, _, adjacency, alpha, tau, valid = inputs
    _, neighbours, sites = _neighbours(adjacency)
    zero = pt.zeros(sites)
    plain = [pt.constant(np.full((1,) * y.ndim, at)) for y, at in ((alpha, 0.0), (tau, 1.0))]
    given = theirs(zero, rng, NoneConst, zero, adjacency, *plain, valid).sum()
    return theirs(x, *inputs) + (0.5 * (pt.log(neighbours).sum() - sites * LOG_2PI) - given)


def _icar(theirs: Any, op: Any, x: Any, *inputs: Any) -> Any:
    """The same, at the mode. PyMC's narrow prior on the sum is kept, to make it proper."""
    (adjacency, neighbours, sites), (sd, sum_sd) = _neighbours(inputs[2]), inputs[3:]
    eigenvalues = pt.linalg.eigvalsh(pt.diag(neighbours) - adjacency, pt.eye(sites))[1:]
    connected = CheckAndRaise(
        EvidenceError,
        f"The neighbour graph of '{x.name}' is in several pieces, so its ICAR prior is improper. "
        "Give each piece an ICAR of its own.",
    )
    log_determinant = connected(pt.log(eigenvalues).sum(), eigenvalues[0] > 1e-9)
    at_mode = 0.5 * (log_determinant - pt.log(sites) - sites * LOG_2PI)
    at_mode -= (sites - 1) * pt.log(sd.astype("float64")) + pt.log(sum_sd.astype("float64"))
    return theirs(x, *inputs) + (at_mode - theirs(pt.zeros(sites), *inputs))


for _kind in (TruncatedRV, TruncatedNormalRV):
    _override(_logprob, _kind, _truncated)
    _override(_logcdf, _kind, partial(_truncated_tail, 0))
    _override(_logccdf, _kind, partial(_truncated_tail, 1))
_override(_logprob, MeasurableClip, _censored)
_override(_logprob, MeasurableRound, _rounded)
_override(_logccdf, _BaseMixtureRV, _mixture_survival)
_override(_logccdf, MeasurableTransform, _transformed_survival)
_override(_logprob, LKJCorrRV, _lkj_correlation)
_override(_logprob, _LKJCholeskyCovRV, _lkj_covariance)
_override(_logprob, CARRV, _car)
_override(_logprob, ICARRV, _icar)
