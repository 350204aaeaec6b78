"""Draws that follow the density where PyMC's do not, as in a window far out in a tail."""

from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.multivariate import LKJCorrRV, _LKJCholeskyCovRV
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from ...batch import Program, simplify
from ..graph import replaced
from .families import FAMILIES, Family

_MOST_ROUNDS = 30  # of rejection, after which inversion is cheaper for those that are left


def _drawn(family: Family, parameters: list[Any], size: Any) -> Any:
    op = family.draw or family.distribution.rv_op
    if isinstance(op, RandomVariable):
        return op.make_node(pt.random.shared_rng(seed=None), size, *parameters).outputs[1]
    return op(*parameters, size=size)


@cache
def _programs(family: Family, dtypes: tuple[str, ...]) -> tuple[Program, Program]:
    """A draw of the whole distribution, and its tails. Each element is a point of the batch."""
    x, parameters = pt.dscalar(), [pt.scalar(dtype=dtype) for dtype in dtypes]
    formulas = family.log_tails(x, *(y.astype("float64") for y in parameters))
    tails = Program([x, *parameters], simplify(formulas))
    return Program(parameters, [_drawn(family, parameters, None)]), tails


def _ordered(bits: NDArray) -> NDArray:
    """From a float's bits to an integer in the same order as the floats, and back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


def _inverted(tails: Any, low: NDArray, high: NDArray, rng: np.random.Generator) -> NDArray:
    """Inverse transform sampling on (low, high], by bisection in whichever tail has the digits."""
    at_low, at_high, share = tails(low), tails(high), rng.random(len(low))
    lower, upper = np.logaddexp(np.log1p(-share) + at_low, np.log(share) + at_high)
    left, right = (_ordered(np.array(end, float).view(np.int64)) for end in (low, high))
    for _ in range(64):
        middle = (left >> 1) + (right >> 1) + ((left | right) & 1)
        below, above = tails(_ordered(middle).view(float))
        reached = np.where(lower < upper, below >= lower, above <= upper)
        left, right = np.where(reached, left, middle), np.where(reached, middle, right)
    return np.where(np.isnan(lower), np.nan, _ordered(right).view(float))


class WindowRV(RandomVariable):
    """A family of scalars, between two bounds that are its first parameters."""

    __props__ = (*RandomVariable.__props__, "family")

    def __init__(self, family: Family, **options: Any) -> None:
        self.family = family
        super().__init__(**options)

    def rng_fn(self, rng: np.random.Generator, *arguments: Any) -> NDArray:  # pyright: ignore[reportIncompatibleMethodOverride]
        *given, size = arguments
        size = np.broadcast(*given).shape if size is None else size
        low, high, *parameters = (np.broadcast_to(x, size).ravel() for x in given)
        low, high = np.ceil(low) - 1.0 if self.family.discrete else low * 1.0, high * 1.0
        draw, tails = _programs(self.family, tuple(x.dtype.name for x in parameters))
        result, left = np.empty(len(low)), np.arange(len(low))

        def run(program: Program, *first: NDArray) -> list[NDArray]:
            inputs = [*first, *(x[left] for x in parameters)]
            return program.bind({}, inputs)(*inputs, rng=rng)

        with suppress(ValueError):  # NumPy refuses some parameters that inversion can take
            for _ in range(_MOST_ROUNDS if len(left) else 0):
                result[left] = run(draw)[0]
                left = left[~((low[left] < result[left]) & (result[left] <= high[left]))]
                if not len(left):
                    break
        if len(left):
            with np.errstate(all="ignore"):
                result[left] = _inverted(lambda x: run(tails, x), low[left], high[left], rng)
        if np.isnan(result).any():
            raise ValueError("a truncated distribution has an invalid parameter")
        return (result.clip(-(2.0**62), 2.0**62) if self.family.discrete else result).reshape(size)


def _lkj_root(n: Any, eta: Any, size: Any) -> Any:
    """Bartlett's factor of a Wishart matrix, with unit rows. PyMC's loop cannot take a batch."""
    rows = pt.arange(n)
    squares = pm.ChiSquared.dist(2 * eta + (n - 1 - rows), size=(*size, n))
    below = (rows[:, None] > rows) * pm.Normal.dist(size=(*size, n, n))
    root = below + pt.eq(rows[:, None], rows) * pt.sqrt(squares)[..., None]
    return root / pt.sqrt((root**2).sum(axis=-1, keepdims=True))


def _replacement(node: Any) -> Any:
    if isinstance(node.op, LKJCorrRV):
        _, size, n, eta = node.inputs
        return _lkj_root(n.squeeze(), eta.squeeze(), () if rv_size_is_none(size) else tuple(size))
    if isinstance(node.op, _LKJCholeskyCovRV):
        _, n, eta, sds = node.inputs
        root = sds[..., None] * _lkj_root(n, eta, tuple(sds.shape)[:-1])
        return root[..., *pt.tril_indices(n)]
    if isinstance(node.op, TruncatedRV):
        *inputs, lower, upper = node.inputs
        base = node.op.base_rv_op.make_node(*inputs)
        family = FAMILIES.get(type(base.op))
        if family is None or family.tails is None or any(base.op.ndims_params):
            return None
        parameters = family.natural(*base.op.dist_params(base))
        signature = ",".join(["()"] * (len(parameters) + 2)) + "->()"
        dtype = node.default_output().dtype
        op = WindowRV(family, name="window", signature=signature, dtype=dtype)
        stream, size = pt.random.shared_rng(seed=None), base.op.size_param(base)
        return op.make_node(stream, size, lower, upper, *parameters).outputs[1]
    if (family := FAMILIES.get(type(node.op))) and family.draw:
        return _drawn(
            family, family.parameters(node.op.dist_params(node)), node.op.size_param(node)
        )
    return None


def drawable(outputs: list[Any]) -> list[Any]:
    """The same random expressions, with our own samplers where PyMC's can fail or are slow."""
    for node in toposort(outputs):
        if (new := _replacement(node)) is not None:
            return drawable(replaced(outputs, {node.default_output(): new}))
    return outputs
