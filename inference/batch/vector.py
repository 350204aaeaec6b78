"""Elementary functions without branches or calls, which LLVM turns into vector instructions.

Numba's own ``exp`` calls the C library one number at a time. These reduce the argument to a short
interval and sum a series there, to within a few units in the last place.
"""

import math
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

_inlined = numba.njit(cache=True, error_model="numpy", forceinline=True)

_ROUNDER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_LN2, _LN2_REST = math.log(2), 2.3190468138462996e-17
_PI, _PI_REST = math.pi, 1.2246467991473532e-16
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / k for k in range(21, 0, -2))
_SIN_SERIES = tuple((-1) ** (k // 2) / math.factorial(k) for k in range(21, 0, -2))
_STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _reinterpreting(result: Any) -> Any:
    @intrinsic
    def reinterpret(typing_context: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(result))

        return result(value), emit

    return reinterpret


_bits, _from_bits = _reinterpreting(numba.int64), _reinterpreting(numba.float64)


@intrinsic
def _fma_intrinsic(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return numba.float64(numba.float64, numba.float64, numba.float64), emit


_fma: Any = _fma_intrinsic


@_inlined
def _series(x: float, coefficients: tuple[float, ...]) -> float:
    total = coefficients[0]
    for i in range(1, len(coefficients)):
        total = _fma(total, x, coefficients[i])
    return total


@_inlined
def exp(x: float) -> float:
    """exp(x) = 2^k exp(r). Results under 1e-307 are zero, since subnormals are slow."""
    inside = -707.0 if x < -707.0 else (710.0 if x > 710.0 else x)
    rounded = _fma(inside, 1 / _LN2, _ROUNDER)
    k = rounded - _ROUNDER
    r = _fma(k, -_LN2_REST, _fma(k, -_LN2, inside))
    half_scale = _from_bits((_bits(rounded) + 1022) << 52)
    value = _series(r, _EXP_SERIES) * half_scale * 2.0
    return 0.0 if x < -707.0 else value


@_inlined
def log(x: float) -> float:
    """log(x) = k log 2 + 2 atanh((m - 1) / (m + 1)), with m within a factor root 2 of one."""
    tiny = x < 1e-300
    bits = _bits(x * 2.0**100 if tiny else x)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    m = _from_bits(bits - (exponent << 52))
    k = float(exponent) - (100.0 if tiny else 0.0)
    s = (m - 1.0) / (m + 1.0)
    value = _fma(k, _LN2, s * _series(s * s, _ATANH_SERIES))
    edge = -np.inf if x == 0.0 else (x if x > 0.0 else np.nan)
    return value if (x > 0.0) & (x < np.inf) else edge


@_inlined
def log1p(x: float) -> float:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + (lost if lost == lost else 0.0)


@_inlined
def softplus(x: float) -> float:
    return (x if x > 0.0 else 0.0) + log1p(exp(-abs(x)))


@_inlined
def _shifted_sin(x: float, half_turns: float) -> float:
    """sin(x + half_turns pi)."""
    rounded = _fma(x, 1 / _PI, half_turns) + _ROUNDER
    k = rounded - _ROUNDER - half_turns
    r = _fma(k, -_PI_REST, _fma(k, -_PI, x))
    r = -2.0 if r < -2.0 else (2.0 if r > 2.0 else r)  # past 1e15 no digit of the phase is left
    return _from_bits(_bits(r * _series(r * r, _SIN_SERIES)) ^ (_bits(rounded) << 63))


@_inlined
def sin(x: float) -> float:
    return _shifted_sin(x, 0.0)


@_inlined
def cos(x: float) -> float:
    return _shifted_sin(x, 0.5)


@_inlined
def gammaln(x: float) -> float:
    """Stirling's series at 8 or more, reached by recurrence. The absolute error is near 1e-14."""
    z = 1.0 - x if x < 0.0 else x
    small = z < 8.0
    t = z * (z + 7.0)
    divisor = t * (t + 6.0) * (t + 10.0) * (t + 12.0) if small else 1.0  # z (z + 1) ... (z + 7)
    z = z + 8.0 if small else z
    tail = _series(1.0 / (z * z), _STIRLING_SERIES) / z
    stirling = (z - 0.5) * (log(z) - 1.0) + (tail + (0.5 * math.log(2 * _PI) - 0.5))
    fraction = x - np.rint(x)
    divisor = abs(sin(_PI * fraction)) / (_PI * divisor) if x < 0.0 else divisor
    value = (-stirling if x < 0.0 else stirling) - log(divisor)
    return x if abs(x) == np.inf else value
