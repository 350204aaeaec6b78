"""The inner loops of this package's operations. Imported late, since Numba is slow to load."""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})


@_compiled
def _cubic_weights(t: float) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The four B-splines that cover an interval, and their slopes, at the fraction t of it."""
    s = 1 - t
    values = (s**3 / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t**3 / 6)
    return values, (-s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2)


@_compiled
def spline_surface(table: NDArray, rows: NDArray, columns: NDArray) -> NDArray:
    """A bicubic spline and its two slopes at (rows[b], columns[i, b]).

    A row outside the table gives NaN. The surface is level beyond its first and last columns.
    """
    result = np.full((3, *columns.shape), np.nan)
    for b in range(len(rows)):
        if not 1 <= rows[b] < table.shape[0] - 2:
            continue
        row = int(rows[b])
        weights, slopes = _cubic_weights(rows[b] - row)
        curve, tilt = np.zeros(table.shape[1]), np.zeros(table.shape[1])
        for k in range(4):
            for j in range(table.shape[1]):
                curve[j] += weights[k] * table[row - 1 + k, j]
                tilt[j] += slopes[k] * table[row - 1 + k, j]
        for i in range(len(columns)):
            if math.isnan(columns[i, b]):
                continue
            place = min(max(columns[i, b], 1.0), table.shape[1] - 3.0)
            column = int(place)
            across, rises = _cubic_weights(place - column)
            value = by_row = by_column = 0.0
            for k in range(4):
                value += across[k] * curve[column - 1 + k]
                by_row += across[k] * tilt[column - 1 + k]
                by_column += rises[k] * curve[column - 1 + k]
            result[0, i, b], result[1, i, b] = value, by_row
            result[2, i, b] = by_column if place == columns[i, b] else 0.0
    return result


@_compiled
def roughness(field: NDArray, bend: float) -> tuple[float, NDArray]:
    """The energy of a field that has been wrapped by one pixel all round, and its gradient.

    Each square of four pixels holds four gradients, one at each corner. Each gradient g costs a
    quarter of g^2 / (1 + sqrt(1 + bend g^2)).
    """
    height, width = field.shape[0] - 1, field.shape[1] - 1
    gradient = np.zeros((height - 1, width - 1))
    top, bottom, left, right = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    costs, total = np.empty(width), 0.0
    for i in range(height):
        upper, lower = field[i], field[i + 1]
        for j in range(width):
            t, b = upper[j + 1] - upper[j], lower[j + 1] - lower[j]
            p, q = lower[j] - upper[j], lower[j + 1] - upper[j + 1]
            tp, tq, bp, bq = t * t + p * p, t * t + q * q, b * b + p * p, b * b + q * q
            r1, r2 = math.sqrt(1 + bend * tp), math.sqrt(1 + bend * tq)
            r3, r4 = math.sqrt(1 + bend * bp), math.sqrt(1 + bend * bq)
            costs[j] = tp / (1 + r1) + tq / (1 + r2) + bp / (1 + r3) + bq / (1 + r4)
            w1, w2, w3, w4 = 0.25 / r1, 0.25 / r2, 0.25 / r3, 0.25 / r4
            top[j], bottom[j] = t * (w1 + w2), b * (w3 + w4)
            left[j], right[j] = p * (w1 + w3), q * (w2 + w4)
        if i > 0:
            total += costs[1:].sum() / 4
            for j in range(width - 1):
                gradient[i - 1, j] += top[j] - top[j + 1] - left[j + 1] - right[j]
        if i < height - 1:
            for j in range(width - 1):
                gradient[i, j] += bottom[j] - bottom[j + 1] + left[j + 1] + right[j]
    return total, gradient


@_compiled
def local_volumes(field: NDArray, curvature: float) -> tuple[NDArray, NDArray]:
    """det(I + T) (1 + trace T + curvature S)^4 at each pixel, and the slope of their summed logs.

    The field has been wrapped by one pixel all round. T is the mean outer product of the gradients
    in the four squares that meet at a pixel, and S the sum of its squared second derivatives.
    """
    height, width = field.shape[0] - 2, field.shape[1] - 2
    volumes, gradient = np.empty((height, width)), np.zeros(field.shape)
    # The pulls on each pixel's neighbours. As rows of one array they would not be vectorised.
    nw, n, ne = np.empty(width), np.empty(width), np.empty(width)
    w, own, e = np.empty(width), np.empty(width), np.empty(width)
    sw, s, se = np.empty(width), np.empty(width), np.empty(width)
    volume = np.empty(width)
    for i in range(height):
        up, level, down = field[i], field[i + 1], field[i + 2]
        for j in range(width):
            middle, north, south = level[j + 1], up[j + 1], down[j + 1]
            west, east = level[j], level[j + 2]
            # Each square's two diagonal differences are its gradient, on axes turned by 45 degrees.
            p1, q1 = middle - up[j], north - west
            p2, q2 = east - north, up[j + 2] - middle
            p3, q3 = south - west, middle - down[j]
            p4, q4 = down[j + 2] - middle, east - south
            t1, t2 = up[j] + middle - north - west, up[j + 2] + middle - north - east
            t3, t4 = down[j] + middle - south - west, down[j + 2] + middle - south - east
            xx, yy = east + west - 2 * middle, north + south - 2 * middle
            pp = 1 + (p1 * p1 + p2 * p2 + p3 * p3 + p4 * p4) / 8
            qq = 1 + (q1 * q1 + q2 * q2 + q3 * q3 + q4 * q4) / 8
            pq = (p1 * q1 + p2 * q2 + p3 * q3 + p4 * q4) / 8
            bends = xx * xx + yy * yy + (t1 * t1 + t2 * t2 + t3 * t3 + t4 * t4) / 2
            area, rest = pp * qq - pq * pq, pp + qq - 1 + curvature * bends
            volume[j] = area * rest**4
            share = 0.25 / (area * rest)
            by_p, by_q = share * (qq * rest + 4 * area), share * (pp * rest + 4 * area)
            cross, by_twist = share * pq * rest, 16 * share * area * curvature
            p1, q1 = by_p * p1 - cross * q1, by_q * q1 - cross * p1
            p2, q2 = by_p * p2 - cross * q2, by_q * q2 - cross * p2
            p3, q3 = by_p * p3 - cross * q3, by_q * q3 - cross * p3
            p4, q4 = by_p * p4 - cross * q4, by_q * q4 - cross * p4
            t1, t2, t3, t4 = by_twist * t1, by_twist * t2, by_twist * t3, by_twist * t4
            xx, yy = 2 * by_twist * xx, 2 * by_twist * yy
            nw[j], n[j], ne[j] = t1 - p1, q1 - p2 + yy - t1 - t2, t2 + q2
            w[j], e[j] = xx - q1 - p3 - t1 - t3, xx + p2 + q4 - t2 - t4
            sw[j], s[j], se[j] = t3 - q3, p3 - q4 + yy - t3 - t4, t4 + p4
            own[j] = p1 - q2 + q3 - p4 + t1 + t2 + t3 + t4 - 2 * (xx + yy)
        for j in range(width):
            volumes[i, j] = volume[j]
        for k, part in enumerate((nw, n, ne, w, own, e, sw, s, se)):
            row = gradient[i + k // 3, k % 3 :]
            for j in range(width):
                row[j] += part[j]
    gradient[1] += gradient[-1]
    gradient[-2] += gradient[0]
    gradient[:, 1] += gradient[:, -1]
    gradient[:, -2] += gradient[:, 0]
    return volumes, gradient[1:-1, 1:-1]


@_compiled
def sum_over_counts(value: NDArray, rate: NDArray, sd: NDArray, guess: NDArray) -> NDArray:
    """log of the sum over n of Poisson(n | rate) Normal(value | n, sd), outward from ``guess``.

    Each term follows from the last by a ratio, so the loops hold no exponential.
    """
    result = np.empty(len(value))
    for i in range(len(value)):
        y, mean, precision = value[i], rate[i], 1 / sd[i] ** 2
        if not (mean >= 0 and sd[i] > 0 and abs(guess[i]) < 1e15):
            result[i] = np.nan
            continue
        peak = max(round(guess[i]), 0) if mean > 0 else 0
        while math.log(mean / (peak + 1)) + (y - peak - 0.5) * precision > 0:
            peak += 1
        while peak > 0 and math.log(mean / peak) + (y - peak + 0.5) * precision < 0:
            peak -= 1
        total, shrink = 1.0, math.exp(-precision)
        n, term = peak, 1.0
        factor = math.exp(math.log(mean) + (y - peak - 0.5) * precision)
        while term > 1e-17:
            n += 1
            term *= factor / n
            total, factor = total + term, factor * shrink
        n, term = peak, 1.0
        factor = math.exp(-math.log(mean) - (y - peak + 0.5) * precision)
        while term > 1e-17 and n > 0:
            term *= factor * n
            n, total, factor = n - 1, total + term, factor * shrink
        counted = (peak * math.log(mean) if peak else 0.0) - mean - math.lgamma(peak + 1.0)
        read = -0.5 * ((y - peak) ** 2 * precision + math.log(2 * math.pi / precision))
        result[i] = counted + read + math.log(total)
    return result
