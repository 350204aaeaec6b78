"""The peaks of a reduced model, in few evaluations, or the news that it has too many."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..optimisation.lbfgs import by_differences, lbfgs
from ..proposals.gaussian import Gaussian

type LogDensity = Callable[[NDArray], NDArray]  # NaN where an integral has failed

MOST_PEAKS = 2  # a search that meets more, or twice as many low ones, has probably not met them all
_NEGLIGIBLE = 14.0  # in log height below the highest
_VALLEY = 0.3  # the least depth that parts two peaks


def climbed(f: LogDensity, starts: NDArray, metric: Gaussian) -> tuple[NDArray, NDArray]:
    """The tops and their heights, highest first. A low climb that has not ended is left out."""
    objective = by_differences(lambda x: np.fmax(f(x), -np.inf), metric.scale, central=False)
    tops, heights, ended = lbfgs(objective, starts, metric, 30 + 3 * starts.shape[1], 0.003)
    kept = np.isfinite(heights) & (ended | (heights > heights.max() - _NEGLIGIBLE))
    order = np.flatnonzero(kept)[np.argsort(-heights[kept])]
    return tops[order], heights[order]


def _softened(heights: NDArray, top: float) -> NDArray:
    """Far below the top an integral is rough, so there a valley must be a tenth of its depth.

    Where it has failed altogether, it is left out.
    """
    return (
        -10
        * _VALLEY
        * np.log1p(np.clip(top - heights[~np.isnan(heights)], 0, 1e300) / (10 * _VALLEY))
    )


def peaks_of(
    f: LogDensity,
    lead: Callable[[NDArray], NDArray],
    starts: NDArray,
    scan: NDArray,
    metric: Gaussian,
) -> list[tuple[float, Gaussian]] | None:
    """The log mass and the Gaussian of each peak that matters. None if there are too many.

    Climbs begin at ``starts``. Then each coordinate in turn leaves the highest top for its values
    in ``scan``, which shows the ripples of a frequency or a position that few climbs would.
    One more climb starts where ``lead`` takes that top.
    """
    tops, heights = climbed(f, starts, metric)
    if not len(tops):
        return None
    axes = np.eye(len(metric.scale), dtype=bool)
    along = np.sort(np.vstack([scan, tops[:1]]), axis=0)
    lines = np.where(axes[:, None], along, tops[0])
    profiles = f(lines.reshape(-1, len(axes))).reshape(len(axes), -1)
    more = [x for x in [lead(tops[0])] if (x != tops[0]).any()]
    for line, profile in zip(lines, profiles, strict=True):
        ripples = line[~np.isnan(profile)][_maxima(_softened(profile, np.nanmax(profiles)))]
        if len(ripples) > MOST_PEAKS:
            return None
        more += [x for x in ripples if len(ripples) > 1 and (x != tops[0]).any()]
    if more:
        tops, heights = map(
            np.concatenate, zip((tops, heights), climbed(f, np.array(more), metric), strict=True)
        )
    distinct: list[int] = []
    for i in np.argsort(-heights):
        if not any(_are_joined(f, tops[i], tops[j], heights.max()) for j in distinct):
            distinct.append(i)
    high = [i for i in distinct if heights[i] > heights.max() - _NEGLIGIBLE]
    if len(high) > MOST_PEAKS or len(distinct) > 2 * MOST_PEAKS:
        return None
    return [_peak(f, tops[i], heights[i], metric) for i in high]


def led_by_the_data(
    likelihood: LogDensity, point: NDArray, scale: NDArray, logs: NDArray
) -> NDArray:
    """A start for a peak far outside the prior, where the data conflict with a long tail of it.

    At the peak within the prior, a scale has then grown to absorb the conflict. The likelihood
    alone still rises along some axis, too slowly for a climb to notice, so steps of every length
    are tried along each axis. Those marked as ``logs`` need only short ones.
    """
    lengths = np.outer(2.5 ** np.arange(30), [-1, 1]).ravel()
    steps = np.vstack(
        [
            np.outer(lengths[: 4 if log else None], axis)
            for axis, log in zip(np.diag(scale), logs, strict=True)
        ]
    )
    for _ in range(80):
        heights = np.fmax(likelihood(np.vstack([point, point + steps])), -np.inf)
        if not heights.max() > heights[0] + _VALLEY:
            break
        point = point + steps[heights.argmax() - 1]
    return point


def _peak(f: LogDensity, top: NDArray, height: float, metric: Gaussian) -> tuple[float, Gaussian]:
    """A climb in the prior's units stalls on a narrow ridge, so it goes on in the peak's own."""
    for _ in range(4):
        metric = _gaussian_at(f, top, metric.scale)
        tops, heights = climbed(f, top[None], metric)
        if not heights.max(initial=-np.inf) > height + 0.1:
            break
        top, height = tops[0], heights[0]
    return height - metric.log_normaliser, metric


def _gaussian_at(f: LogDensity, top: NDArray, scale: NDArray) -> Gaussian:
    """From differences over about one standard deviation, which a rough density cannot upset."""
    height, axes = f(top[None])[0], np.eye(len(top))

    def bends(steps: NDArray) -> NDArray:
        around = np.fmax(f(np.vstack([top + steps, top - steps])), -np.inf)
        return 2 * height - np.add(*np.split(around, 2))

    for _ in range(8):
        own = bends(axes * scale)
        if (np.abs(np.log(np.maximum(own, 1e-9))) < 1.5).all():
            break
        scale = scale / np.sqrt(np.clip(np.nan_to_num(own, posinf=100), 0.1, 1e4))
    else:
        return Gaussian.diagonal(top, scale)
    first, second = np.triu_indices(len(top), 1)
    matrix = np.diag(own)
    if len(first):
        cross = (bends((axes[first] + axes[second]) * scale) - own[first] - own[second]) / 2
        matrix[first, second] = matrix[second, first] = np.nan_to_num(cross, posinf=0)
    values, vectors = np.linalg.eigh(matrix)
    root = scale[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-3))
    return Gaussian.from_covariance(top, root @ root.T)


def _maxima(profile: NDArray) -> list[int]:
    """The highest point of each stretch between valleys."""
    if not len(profile):
        return []
    before, after = np.maximum.accumulate(profile), np.maximum.accumulate(profile[::-1])[::-1]
    depth = np.minimum(before, after) - profile
    if not depth.max() > _VALLEY:
        return [int(profile.argmax())]
    cut = int(depth.argmax())
    return [*_maxima(profile[:cut]), *(cut + i for i in _maxima(profile[cut:]))]


def _are_joined(f: LogDensity, first: NDArray, second: NDArray, top: float) -> bool:
    """Whether the straight way from one top to the other has no valley."""
    if np.abs(first - second).max() < 0.02:
        return True
    return len(_maxima(_softened(f(np.linspace(first, second, 7)), top))) <= 1
