"""Each scalar operation as a NumPy function and, where it can be fused, as kernel source."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special


@dataclass(frozen=True)
class Operation:
    function: Callable[..., NDArray]
    source: str | None = None  # a format string over the operands
    cost: int = 1  # roughly, in passes over an array


def _sigmoid(x: NDArray) -> NDArray:
    return 1.0 / (1.0 + np.exp(-x))


def _softplus(x: NDArray) -> NDArray:
    return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: NDArray) -> NDArray:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _second(shape_of: NDArray, value: NDArray) -> NDArray:
    return np.broadcast_to(value, np.broadcast_shapes(shape_of.shape, value.shape))


def _whole_power(base: NDArray, power: NDArray) -> NDArray:
    """NumPy refuses a negative power of an integer, where compiled PyTensor rounds it to zero."""
    return np.where((power < 0) & (abs(base) != 1), 0, np.power(base, abs(power)))


def _chained(function: Callable[[NDArray, NDArray], NDArray]) -> Callable[..., NDArray]:
    # Small operands first, so that the large ones are passed over once.
    return lambda *values: reduce(function, sorted(values, key=operator.attrgetter("size")))


_OPERATIONS = {
    "Sub": Operation(np.subtract, "{0} - {1}"),
    "TrueDiv": Operation(np.divide, "{0} / {1}", 2),
    "Neg": Operation(np.negative, "-{0}"),
    "Abs": Operation(np.abs, "abs({0})"),
    "Sqr": Operation(np.square, "{0} * {0}"),
    "Sqrt": Operation(np.sqrt, "np.sqrt({0})", 2),
    "Reciprocal": Operation(np.reciprocal, "1.0 / {0}", 2),
    "Exp": Operation(np.exp, "vector.exp({0})", 4),
    "Log": Operation(np.log, "vector.log({0})", 4),
    "Log1p": Operation(np.log1p, "vector.log1p({0})", 4),
    "Sin": Operation(np.sin, "vector.sin({0})", 30),
    "Cos": Operation(np.cos, "vector.cos({0})", 30),
    "Sigmoid": Operation(_sigmoid, "1.0 / (1.0 + vector.exp(-{0}))", 8),
    "Softplus": Operation(_softplus, "vector.softplus({0})", 12),
    "Log1mexp": Operation(_log1mexp, cost=12),
    "GammaLn": Operation(special.gammaln, "vector.gammaln({0})", 30),
    "TriGamma": Operation(lambda x: special.polygamma(1, x), cost=100),
    "Switch": Operation(np.where, "{1} if {0} else {2}", 3),
    "Maximum": Operation(np.maximum, "{0} if ({0} > {1}) | ({0} != {0}) else {1}"),
    "Minimum": Operation(np.minimum, "{0} if ({0} < {1}) | ({0} != {0}) else {1}"),
    "Clip": Operation(
        # Not np.clip: the lower limit wins, which one-sided censoring relies on.
        lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
        "{1} if {0} < {1} else ({2} if {0} > {2} else {0})",
    ),
    "LT": Operation(np.less, "{0} < {1}"),
    "GT": Operation(np.greater, "{0} > {1}"),
    "LE": Operation(np.less_equal, "{0} <= {1}"),
    "GE": Operation(np.greater_equal, "{0} >= {1}"),
    "EQ": Operation(np.equal, "{0} == {1}"),
    "NEQ": Operation(np.not_equal, "{0} != {1}"),
    "AND": Operation(np.bitwise_and, "{0} & {1}"),
    "OR": Operation(np.bitwise_or, "{0} | {1}"),
    "Invert": Operation(np.invert, "~{0}"),
    "IsNan": Operation(np.isnan, "{0} != {0}"),
    "IsInf": Operation(np.isinf, "abs({0}) == np.inf"),
    "Second": Operation(_second, "{1}", 0),
    "Identity": Operation(np.asarray, "{0}", 0),
    "Cast": Operation(np.asarray, "{0}", 0),  # every result is converted to its declared type
}
_STEPPED = {"Floor", "Ceil", "Trunc", "RoundHalfToEven", "RoundHalfAwayFromZero", "Sign"}
_STEPPED |= {"IntDiv", "Mod"}


def scalar_name(op: Any) -> str:
    return type(getattr(op, "scalar_op", None)).__name__


def decides(node: Any) -> bool:
    """Whether the result moves in jumps, so that an operand's last digit can change it a lot."""
    real = any(getattr(y.type, "dtype", "").startswith(("float", "complex")) for y in node.outputs)
    return not real or scalar_name(node.op) in _STEPPED


def operation_of(node: Any, fixed: list[NDArray | None]) -> Operation | None:
    """How to evaluate an elementwise node, given those of its operands that are known."""
    name, count = scalar_name(node.op), len(fixed)
    if name in ("Add", "Mul"):
        function, symbol = (np.add, " + ") if name == "Add" else (np.multiply, " * ")
        source = symbol.join(f"{{{i}}}" for i in range(count))
        return Operation(function if count == 2 else _chained(function), source, count - 1)
    if name == "Pow" and decides(node):
        return Operation(_whole_power, cost=12)
    if name == "Pow" and fixed[1] is not None and fixed[1].size == 1 and np.isrealobj(fixed[1]):
        power = float(fixed[1].item())
        if power == 2:
            return Operation(lambda x, _: x * x, "{0} * {0}")
        if power in (-2, -1, 1, 3, 4, 5, 6):
            source = " * ".join(["{0}"] * int(abs(power)))
            source = source if power > 0 else f"1.0 / ({source})"
            return Operation(np.power, source, 4)
    if name in _OPERATIONS:
        return _OPERATIONS[name]
    specification = getattr(node.op.scalar_op, "nfunc_spec", None)
    if specification is None or specification[1] != count:
        return None
    module, _, function_name = specification[0].rpartition(".")
    function = getattr(special if module == "scipy.special" else np, function_name, None)
    return function and Operation(function, cost=50 if module else 6)


@cache
def widest(dtype: Any) -> np.dtype:
    """Values are held in 64 bits: PyTensor would take the log of a small integer in 32."""
    dtype = np.dtype(dtype)
    wide = {"f": np.float64, "i": np.int64, "u": np.int64}.get(dtype.kind, dtype)
    return dtype if dtype == np.uint64 else np.dtype(wide)


def result_type(variable: Any) -> np.dtype:
    """What a result passes through on its way to 64 bits, since a small integer overflows."""
    dtype = np.dtype(variable.type.dtype)
    return widest(dtype) if dtype.kind == "f" else dtype


def operand_types(node: Any) -> list[np.dtype]:
    """The type in which each operand of an elementwise node enters it."""
    declared, name = [x.type.dtype for x in (*node.inputs, node.outputs[0])], scalar_name(node.op)
    # floor(10 * float32(0.7)) is 7 in 32 bits, and 6 in 64.
    *own, result = (
        np.dtype(x) if x in ("float16", "float32") and decides(node) else widest(x)
        for x in declared
    )
    if name == "Switch":
        return [own[0], result, result]
    if name in ("Cast", "Second") or result.kind == "b" or any(x.kind == "c" for x in own):
        return own
    return [result] * len(own)
