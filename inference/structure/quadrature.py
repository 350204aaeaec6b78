"""Many one-dimensional integrals at once, each of a density known by its logarithm.

On the whole line the trapezoid rule converges geometrically for a smooth integrand (Trefethen and
Weideman 2014). The nodes are centre + width sinh(t) for evenly spaced t: close where the mass is,
and reaching far into the tails. The centre and width follow the integrand's own mean and standard
deviation, and dropping every other node shows the error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

type LogDensity = Callable[[NDArray], NDArray]  # (integrals, nodes) to the same

_REACH, _NODES, _MOST_NODES = 4.2, 129, 4097
_COARSE_ERROR = 1e-5  # of the rule with half the nodes; the full rule's is about its square
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Rule:
    """Each row's nodes, its weights, which sum to one, and the log of its integral."""

    nodes: NDArray
    weights: NDArray
    log_integrals: NDArray
    accurate: bool = True

    @classmethod
    def of(cls, nodes: NDArray, log_weights: NDArray) -> "Rule":
        totals = np.asarray(logsumexp(log_weights, axis=1))
        return cls(nodes, np.nan_to_num(np.exp(log_weights - totals[:, None])), totals)

    def moments(self) -> tuple[NDArray, NDArray]:
        mean = np.vecdot(self.weights, self.nodes)
        return mean, np.sqrt(np.vecdot(self.weights, (self.nodes - mean[:, None]) ** 2))


def _trapezoid(f: LogDensity, centre: NDArray, width: NDArray, reach: float, count: int) -> Rule:
    t, step = np.linspace(-reach, reach, count, retstep=True)
    nodes = centre[:, None] + width[:, None] * np.sinh(t)
    return Rule.of(nodes, f(nodes) + np.log(step * width[:, None] * np.cosh(t)))


def integrate(f: LogDensity, centre: NDArray, width: NDArray) -> Rule:
    """Integrate over the real line, from a guess at where each integrand lies."""
    rows = np.arange(len(centre))
    for _ in range(60):
        rule = _trapezoid(f, centre, width, _REACH, _NODES)
        mean, sd = rule.moments()
        best = rule.weights.argmax(axis=1)
        spacing = np.gradient(rule.nodes, axis=1)[rows, best]
        beyond = (best == 0) | (best == _NODES - 1)
        wanted = np.where(beyond, 8 * width, np.maximum(sd, spacing / 2))
        # Moments can chase a heavy tail outwards for ever, so the peak must stay resolved.
        settled = (np.abs(np.log(wanted / width)) < 0.4) & (np.abs(mean - centre) < 0.4 * width)
        if settled.all():
            break
        lost = np.isinf(rule.log_integrals)
        centre, width = np.where(settled | lost, centre, mean), np.where(settled, width, wanted)
    else:
        return replace(rule, accurate=False)  # pyright: ignore[reportPossiblyUnboundVariable]
    reach, count = _REACH, _NODES
    while True:
        coarse = np.abs(2 * rule.weights[:, ::2].sum(axis=1) - 1).max() > _COARSE_ERROR
        short = rule.weights[:, [0, -1]].max() > _NEGLIGIBLE
        if not (coarse or short) or count >= _MOST_NODES:
            return replace(rule, accurate=not (coarse or short))
        reach, count = reach * (2 if short else 1), 2 * count - 1
        rule = _trapezoid(f, centre, width, reach, count)


def sum_integers(f: LogDensity, centre: NDArray) -> Rule:
    """Sum over the integers, in a window that follows the mass and grows until it holds it all."""
    half = 16
    for _ in range(60):
        nodes = np.round(centre).astype(int)[:, None] + np.arange(-half, half + 1)
        rule = Rule.of(nodes, f(nodes))
        found = np.isfinite(rule.log_integrals)
        if found.all() and rule.weights[:, [0, -1]].max() < 1e-3 * _NEGLIGIBLE:
            return rule
        centre, half = np.where(found, rule.moments()[0], centre), min(2 * half, _MOST_NODES // 2)
    return replace(rule, accurate=False)  # pyright: ignore[reportPossiblyUnboundVariable]


def misses_a_peak(f: LogDensity, rule: Rule) -> bool:
    """Whether a wide scan finds a second peak that lies beyond the rule's nodes.

    However narrow a peak is, its logarithm has long flanks, which a coarse scan sees.
    """
    mean, sd = rule.moments()
    nodes = mean[:, None] + sd[:, None] * np.sinh(np.linspace(-14, 14, 281))
    heights = f(nodes)
    left, middle, right = heights[:, :-2], heights[:, 1:-1], heights[:, 2:]
    peaks = (middle > left + 1e-3) & (middle > right + 1e-3) & np.isfinite(left + right)
    # The parabola through three points in a row estimates the height between them.
    top = middle + (left - right) ** 2 / (8 * (2 * middle - left - right))
    margin = 0.05 * (2 * middle - left - right) + 20
    outside = (nodes < rule.nodes[:, :1]) | (nodes > rule.nodes[:, -1:])
    high = top + margin > heights.max(axis=1, keepdims=True)
    return bool((peaks & high & outside[:, 1:-1]).any())
