"""Keep the digits of probabilities that a model builds by hand, before it takes their logarithm.

An expression that holds exponentials is carried as ``factor * exp(exponent)``. Products add the
exponents, and sums take out the largest, as log-sum-exp does. Its log is then
``log(factor) + exponent``. No weight is put in a log of its own, so one may be zero or negative.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.gradient import disconnected_grad
from pytensor.graph import FunctionGraph
from pytensor.graph.basic import equal_computations
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Prod, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from ...batch.elementwise import scalar_name
from .special import times

_CERTAIN = 1e100  # stands for an infinite logit, and gives no NaN in a difference or a slope
_LARGEST = 300.0  # of an exponent, reached only where the factor is zero


class _Scaled(NamedTuple):
    factor: Any
    exponent: Any


def _name(x: Any) -> str:
    return scalar_name(x.owner_op)


def _constant(x: Any) -> float | None:
    value = pt.get_underlying_scalar_constant_value(x, raise_not_constant=False)
    return None if hasattr(value, "owner") else float(value)


def _only_moves(x: Any) -> bool:
    """Whether its elements are some of those of its first operand."""
    op, moves = x.owner_op, DimShuffle | Subtensor | AdvancedSubtensor | Alloc | SpecifyShape
    same = _name(x) in ("Identity", "Cast") and x.dtype == "float64"
    return same or isinstance(op, moves | ViewOp | Reshape)


def _moved(x: Any, other: Any) -> Any:
    """What becomes of ``other`` in the place of the first operand of x."""
    source, *where = x.owner.inputs
    if isinstance(x.owner.op, Elemwise | ViewOp):
        return other
    if isinstance(x.owner.op, DimShuffle | Alloc):
        return x.owner.op(other, *where)
    return x.owner.op(pt.broadcast_arrays(other, source)[0], *where)


def _argument(x: Any, read: Callable[[Any], Any]) -> Any:
    """``read`` gives the z of an elementwise x = f(z), or None. This sees through indexing."""
    if not _only_moves(x):
        return read(x)
    inner = _argument(x.owner.inputs[0], read)
    return None if inner is None else _moved(x, inner)


def _exponent(x: Any) -> Any:
    return x.owner.inputs[0] if _name(x) == "Exp" else None


def _beside(value: float, x: Any, operation: str) -> Any:
    """The other operand, if x is this operation on this constant and one other."""
    if _name(x) == operation and len(x.owner.inputs) == 2:
        for one, other in (x.owner.inputs, x.owner.inputs[::-1]):
            if _constant(one) == value and other.type.broadcastable == x.type.broadcastable:
                return other
    return None


def _logit(x: Any) -> Any:
    if not isinstance(x.owner_op, Join):
        return x.owner.inputs[0] if _name(x) == "Sigmoid" else None
    # An ordinal model's cumulative probabilities run from a column of zeros to one of ones.
    ends, parts = {0.0: -_CERTAIN, 1.0: _CERTAIN}, x.owner.inputs
    logits = [
        pt.full_like(part, ends[end])
        if (end := _constant(part)) in ends
        else _argument(part, _logit)
        for part in parts
    ]
    return None if any(z is None for z in logits) else x.owner.op(*logits)


def _erfc_argument(x: Any) -> Any:
    tail = _beside(0.5, x, "Mul")
    return tail.owner.inputs[0] if tail is not None and _name(tail) == "Erfc" else None


def _in_place_of(x: Any, new: Any) -> list[Any] | None:
    fits = new.type.broadcastable == x.type.broadcastable
    return [x.type.filter_variable(new.astype(x.dtype))] if fits else None


@node_rewriter([pt.true_div, pt.reciprocal, pt.pow])
def logistic_function(graph: FunctionGraph, node: Any) -> list[Any] | None:
    """1 / (1 + exp(z)) and exp(z) / (1 + exp(z)) as sigmoids."""
    if node.op == pt.pow and _constant(node.inputs[1]) != -1:
        return None
    top, bottom = node.inputs if node.op == pt.true_div else (pt.ones(()), node.inputs[0])
    odds = _beside(1.0, bottom, "Add")
    if odds is None or (z := _argument(odds, _exponent)) is None:
        return None
    if _constant(top) == 1:
        return _in_place_of(node.outputs[0], pt.sigmoid(-z))
    same = equal_computations([top], [odds])
    return _in_place_of(node.outputs[0], pt.sigmoid(z)) if same else None


@node_rewriter([pt.sub])
def complement(graph: FunctionGraph, node: Any) -> list[Any] | None:
    """1 - F(z) as F(-z), for the logistic and the normal CDF."""
    if _constant(node.inputs[0]) != 1:
        return None
    for read, function in ((_logit, pt.sigmoid), (_erfc_argument, lambda z: 0.5 * pt.erfc(z))):
        if (z := _argument(node.inputs[1], read)) is not None:
            return _in_place_of(node.outputs[0], function(-z))
    return None


def log_inwards() -> Any:
    """A rewriter for one graph."""
    scaling = _Scaling()

    @node_rewriter([pt.log])
    def inwards(graph: FunctionGraph, node: Any) -> list[Any] | None:
        # A Poisson density needs its mean as well as the log, and would work it out twice.
        (x,), users = node.inputs, graph.clients[node.outputs[0]]
        found = None if all(_reads_both(user, x) for user, _ in users) else scaling.of(x)
        return found and _in_place_of(node.outputs[0], pt.log(found.factor) + found.exponent)

    return inwards


def _reads_both(user: Any, x: Any) -> bool:
    return isinstance(user.op, Blockwise) and x in user.inputs


def _may_vanish(x: Any) -> bool:
    """Whether it has an indicator for a factor, as the zeros of a zero-inflated model do."""
    if _only_moves(x) or _name(x) == "Mul":
        return any(map(_may_vanish, x.owner.inputs[: 1 if _only_moves(x) else None]))
    return x.dtype == "bool" or _name(x) == "Switch" or (x.owner is None and _constant(x) == 0)


def _counted(term: _Scaled) -> Any:
    """Its exponent, as a candidate for the largest."""
    return pt.switch(pt.eq(term.factor, 0), -np.inf, term.exponent)


def _level(largest: Any) -> Any:
    """Any level gives the same value, so none of the slope passes through it."""
    return disconnected_grad(pt.switch(pt.isinf(largest), 0.0, largest))


def _relative(term: _Scaled, level: Any) -> Any:
    return term.factor * pt.exp(pt.minimum(term.exponent - level, _LARGEST))


def _added(terms: list[_Scaled]) -> _Scaled:
    level = _level(reduce(pt.maximum, map(_counted, terms)))
    return _Scaled(pt.add(*(_relative(term, level) for term in terms)), level)


def _summed(terms: _Scaled, axis: Any) -> _Scaled:
    level = _level(_counted(terms).max(axis=axis, keepdims=True, initial=-np.inf))
    return _Scaled(_relative(terms, level).sum(axis=axis), level.sum(axis=axis))


def _multiplied(terms: _Scaled, axis: Any) -> _Scaled:
    factor, exponent = pt.broadcast_arrays(*terms)
    sign = (1.0 - 2 * ((factor < 0).sum(axis=axis) % 2)) * pt.neq(factor, 0).all(axis=axis)
    size = pt.switch(pt.eq(factor, 0), 1.0, pt.abs(factor))
    return _Scaled(sign, (exponent + pt.log(size)).sum(axis=axis))


class _Scaling:
    """Scales each part of a graph once, however many paths lead to it."""

    def __init__(self) -> None:
        self._found: dict[Any, _Scaled | None] = {}

    def of(self, x: Any) -> _Scaled | None:
        """None if it is left as written."""
        if x not in self._found:
            real = x.owner and getattr(x, "dtype", "").startswith("float")
            self._found[x] = self._scaled(x) if real else None
        return self._found[x]

    def _always(self, x: Any) -> _Scaled:
        return self.of(x) or _Scaled(x.astype("float64"), pt.zeros((1,) * x.ndim))

    def _scaled(self, x: Any) -> _Scaled | None:
        op, name, inputs = x.owner.op, _name(x), x.owner.inputs
        if name == "Exp":
            return _Scaled(pt.ones((1,) * x.ndim), inputs[0])
        if (between := _between_logits(x)) is not None:
            return between
        if isinstance(op, Prod):
            return _multiplied(self._always(inputs[0]), op.axis)
        if _only_moves(x):
            return (inner := self.of(inputs[0])) and _Scaled(*(_moved(x, part) for part in inner))
        is_dot = isinstance(getattr(op, "core_op", op), Dot)
        known = is_dot or name in _ELEMENTWISE or isinstance(op, Sum | Join | MakeVector)
        if not known or not any(map(self.of, inputs[:1] if name == "Pow" else inputs)):
            return None
        # Beside a plain term, such as a background, an exponential can underflow without harm.
        if name in ("Add", "Sub") and not all(self.of(y) or _may_vanish(y) for y in inputs):
            return None
        parts = [self._always(y) for y in inputs]
        if isinstance(op, Sum):
            return _summed(parts[0], op.axis)
        if isinstance(op, Join | MakeVector):
            whole = [pt.broadcast_arrays(*part) for part in parts]
            return _Scaled(*(op(*column) for column in zip(*whole, strict=True)))
        return self._dot(op, *inputs) if is_dot else _ELEMENTWISE[name](inputs, *parts)

    def _dot(self, op: Any, left: Any, right: Any) -> _Scaled:
        """Each row of the left and each column of the right has one level."""
        factors, levels = [], []
        for x, other, axis in ((left, right, -1), (right, left, -2)):
            if (terms := self.of(x)) is None:
                factors.append(x)
                continue
            counted = _counted(terms)
            if other.type.broadcastable[axis]:  # a vector of weights
                counted = pt.switch(pt.eq(self._always(other).factor.mT, 0), -np.inf, counted)
            levels.append(_level(counted.max(axis=axis, keepdims=True, initial=-np.inf)))
            factors.append(_relative(terms, levels[-1]))
        return _Scaled(op(*factors), reduce(pt.add, levels))


def _between_logits(x: Any) -> _Scaled | None:
    """sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a)), only where it is read."""

    def side(i: int) -> Callable[[Any], Any]:
        return lambda y: _argument(y.owner.inputs[i], _logit) if _name(y) == "Sub" else None

    high, low = (_argument(x, side(i)) for i in (0, 1))
    if high is None or low is None:
        return None
    return _Scaled(-pt.expm1(low - high), -pt.softplus(-high) - pt.softplus(low))


def _power(base: _Scaled, power: Any) -> _Scaled:
    return _Scaled(base.factor**power, times(power, base.exponent))


def _negative(term: _Scaled) -> _Scaled:
    return _Scaled(-term.factor, term.exponent)


_ELEMENTWISE: dict[str, Callable[..., _Scaled]] = {
    "Add": lambda _, *terms: _added([*terms]),
    "Sub": lambda _, a, b: _added([a, _negative(b)]),
    "Neg": lambda _, a: _negative(a),
    "Mul": lambda _, *terms: _Scaled(
        pt.mul(*(x.factor for x in terms)), pt.add(*(x.exponent for x in terms))
    ),
    "TrueDiv": lambda _, a, b: _Scaled(a.factor / b.factor, a.exponent - b.exponent),
    "Pow": lambda inputs, a, _: _power(a, inputs[1]),
    "Sqr": lambda _, a: _power(a, 2.0),
    "Sqrt": lambda _, a: _power(a, 0.5),
    "Switch": lambda inputs, _, a, b: _Scaled(
        pt.switch(inputs[0], a.factor, b.factor), pt.switch(inputs[0], a.exponent, b.exponent)
    ),
}
