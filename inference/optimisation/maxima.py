"""What a smooth climb cannot tell about a maximum: integer steps, runaways and flat directions."""

import numpy as np
from numpy.typing import NDArray

from ..adapter import CompiledModel
from ..monitor import expired, until_expired
from ..proposals.gaussian import Gaussian
from ..target import Target
from .lbfgs import Objective, lbfgs


def over_integers(
    objective: Objective, tops: NDArray, heights: NDArray, metric: Gaussian, discrete: NDArray
) -> tuple[NDArray, NDArray]:
    """From the best top, try strides along each discrete axis and climb again, while that gains."""
    strides = np.outer([1, -1], 2.0 ** np.arange(8)).ravel()
    steps = np.kron(np.eye(len(discrete))[discrete], strides[:, None])
    for _ in until_expired(range(100 if len(steps) else 0)):
        best = np.nanargmax(heights)
        more, reached, _ = lbfgs(objective, tops[best] + steps, metric, 40, 1e-3)
        if not np.nanmax(reached) > heights[best] + 1e-6:
            break
        tops, heights = more, reached
    return tops, heights


def identified(model: CompiledModel, point: NDArray, metric: Gaussian) -> int:
    """The number of directions that change some observation's likelihood, where that can be told.

    Counting variables would give a hierarchy more parameters in one form than in another.
    """
    graph, size = model.graph, sum(y.size for y in model.observations.values())
    rows = all(y.owner.op.ndim_supp == 0 for y in graph.observed.values())
    smooth = all(map(model.is_continuous, graph.free)) and not graph.likelihood_terms
    if not (rows and smooth) or size * model.dimension > 5e6 or model.structure.imputed:
        return model.dimension
    steps = 1e-3 * metric.colour(np.eye(model.dimension))
    terms = model.pointwise(np.vstack([point + steps, point - steps]), [])
    ahead, behind = np.split(
        np.vstack([terms[x].reshape(-1, 2 * len(steps)) for x in graph.observed]), 2, axis=1
    )
    slopes = (ahead - behind) / 2e-3
    if not slopes.size or not np.isfinite(slopes).all():
        return model.dimension
    return int((np.linalg.svdvals(slopes) > 1e-5).sum())


def collapsing_scale(
    target: Target,
    objective: Objective,
    top: NDArray,
    height: float,
    points: NDArray,
    metric: Gaussian,
) -> str | None:
    """The coordinate, if any, along which the objective rises for ever.

    It does so where a scale can shrink onto data that are fitted exactly, as a mixture component
    can onto one point. No climb need find that, so push each bounded coordinate to each of its
    limits in stages, and let the others follow.
    """
    model = target.model
    axes = [
        column
        for block in model.blocks.values()
        if block.bounded
        for column in block.columns.start + np.argsort(top[block.columns])[:12]
    ]
    if not axes or model.calls_python:
        return None
    # A shrinking component may slip between the data and level off, so it gets several starts.
    starts = np.vstack([top, points[:: -(-len(points) // 3)]])
    columns = np.tile(axes, 2 * len(starts))
    signs = np.tile(np.repeat([-1.0, 1.0], len(axes)), len(starts))
    rows, origin = np.arange(len(columns)), np.median(points, axis=0)
    for column in (x for x in axes if abs(top[x] - origin[x]) > 12):
        # The climb itself has run far out. It is a runaway if the last stretch still gained.
        back = top + 3 * np.sign(origin - top) * (np.arange(len(top)) == column)
        if objective(back[None])[0][0] < height - 1:
            return model.name_of(column)
    current, heights = starts.repeat(2 * len(axes), axis=0), np.full(len(rows), height)
    fixed = np.eye(model.dimension, dtype=bool)[columns]
    for distance in range(1, 13):
        current[fixed] = origin[columns[rows]] + signs[rows] * distance
        before = heights
        current, heights = _profile(objective, current, fixed, metric.scale)
        # A row that has fallen far below the top, or has levelled off, will not overtake it.
        rising = (signs[rows] * objective(current)[1][fixed] > 0.3) & (heights > before + 0.5)
        alive = (heights > height - 60) & (rising | (distance < 9))
        if not alive.any() or expired():
            return None
        rows, current, heights, fixed = rows[alive], current[alive], heights[alive], fixed[alive]
    return model.name_of(int(columns[rows[heights.argmax()]]))


def _profile(
    objective: Objective, points: NDArray, fixed: NDArray, scale: NDArray
) -> tuple[NDArray, NDArray]:
    """Maximise each row over its other coordinates. A tag column tells the rows apart."""

    def tagged(rows: NDArray) -> tuple[NDArray, NDArray]:
        values, gradient = objective(rows[:, :-1])
        return values, np.c_[np.where(fixed[rows[:, -1].astype(int)], 0, gradient), 0 * rows[:, -1]]

    metric = Gaussian.diagonal(np.zeros(len(scale) + 1), np.r_[scale, 1.0])
    tops, heights, _ = lbfgs(tagged, np.c_[points, np.arange(len(points))], metric, 25, 1e-3)
    return tops[:, :-1], heights
