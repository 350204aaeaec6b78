"""Maximise a function from many starts at once, and measure its curvature at the tops."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..monitor import until_expired
from ..proposals.gaussian import Gaussian, squared_norms

type Objective = Callable[[NDArray], tuple[NDArray, NDArray]]  # points to values and gradients

_MEMORY = 8


def by_differences(value: Callable[[NDArray], NDArray], scale: NDArray, central: bool) -> Objective:
    """An objective for a function with no gradient. Axes whose ``scale`` is zero are left out."""
    axes = np.flatnonzero(scale)
    sizes = (1e-4 if central else 1e-6) * scale[axes]
    steps = np.zeros((len(axes), len(scale)))
    steps[np.arange(len(axes)), axes] = sizes
    offsets = np.vstack([np.zeros(len(scale)), steps, *([-steps] if central else [])])

    def objective(points: NDArray) -> tuple[NDArray, NDArray]:
        values = value((points[:, None] + offsets).reshape(-1, len(scale))).reshape(len(points), -1)
        behind = values[:, 1 + len(axes) :] if central else values[:, :1]
        gradient = np.zeros(points.shape)
        gradient[:, axes] = (values[:, 1 : 1 + len(axes)] - behind) / (sizes * (1 + central))
        return values[:, 0], gradient

    return objective


def lbfgs(
    objective: Objective, starts: NDArray, metric: Gaussian, iterations: int, tolerance: float
) -> tuple[NDArray, NDArray, NDArray]:
    """L-BFGS in the coordinates that whiten ``metric``: the tops, their heights, and convergence.

    Every start has its own memory and line search, and all share one evaluation an iteration. A
    start has converged when its next step promises to gain less than ``tolerance``.
    """
    points = starts.copy()
    values, gradients = objective(points)
    values, gradients = np.array(values), metric.whiten_gradient(gradients)
    converged = np.zeros(len(points), bool)
    active = np.flatnonzero(np.isfinite(values) & np.isfinite(gradients).all(axis=1))
    gradients = gradients[active]
    count, dimension = gradients.shape
    steps, changes = np.zeros((2, _MEMORY, count, dimension))
    inverses, stretch = np.zeros((_MEMORY, count)), np.ones(count)
    length = 1 / np.maximum(1.0, np.sqrt(squared_norms(gradients) / dimension) / 3)
    for iteration in until_expired(range(iterations)):
        used = min(iteration, _MEMORY)
        direction = _two_loop(gradients, steps[:used], changes[:used], inverses[:used], stretch)
        promise = np.einsum("ij,ij->i", direction, gradients)
        going = (promise > 2 * tolerance) & (length * promise > 1e-3 * tolerance)
        if not going.all():
            converged[active[~going]] = True
            active, gradients, direction = active[going], gradients[going], direction[going]
            steps, changes, inverses = steps[:, going], changes[:, going], inverses[:, going]
            stretch, length, promise = stretch[going], length[going], promise[going]
        if not len(active):
            break
        step = length[:, None] * direction
        trial = points[active] + metric.colour(step)
        new_values, new_gradients = objective(trial)
        new_gradients = metric.whiten_gradient(new_gradients)
        gain = new_values - values[active]
        better = (gain >= 1e-4 * length * promise) & np.isfinite(gain + new_gradients.sum(axis=1))
        change = gradients - new_gradients
        curvature = np.einsum("ij,ij->i", step, change)
        learnt = np.flatnonzero(better & (curvature > 1e-12 * length * promise))
        for memory, newest in ((steps, step), (changes, change), (inverses, 1 / curvature)):
            memory[1:, learnt], memory[0, learnt] = memory[:-1, learnt], newest[learnt]
        stretch[learnt] = curvature[learnt] / squared_norms(change[learnt])
        points[active[better]], values[active[better]] = trial[better], new_values[better]
        gradients[better] = new_gradients[better]
        parabola = np.nan_to_num(0.5 * length * promise / (length * promise - gain), nan=0.1)
        length *= np.where(better, 3.0, np.clip(parabola, 0.1, 0.5))
        length[learnt] = 1.0
    return points, values, converged


def _two_loop(
    gradients: NDArray, steps: NDArray, changes: NDArray, inverses: NDArray, stretch: NDArray
) -> NDArray:
    direction, shares = gradients.copy(), []
    for step, change, inverse in zip(steps, changes, inverses, strict=True):
        shares.append(inverse * np.vecdot(step, direction))
        direction -= shares[-1][:, None] * change
    direction *= stretch[:, None]
    for k in reversed(range(len(steps))):
        share = shares[k] - inverses[k] * np.vecdot(changes[k], direction)
        direction += share[:, None] * steps[k]
    return direction


def local_gaussian(
    objective: Objective, top: NDArray, metric: Gaussian, rounds: int = 1
) -> tuple[Gaussian, bool]:
    """The Gaussian with the objective's curvature at ``top``, and whether that is a true peak.

    The Hessian comes from differences of gradients along the axes of ``metric``. Each further round
    uses the last result as its metric, so the answer does not depend on the first guess.
    """
    peaked = False
    for _ in range(rounds):
        axes = metric.colour(np.eye(len(top)))
        step = 1e-3
        while True:
            values, gradients = objective(np.vstack([top, top + step * axes, top - step * axes]))
            fall = np.max(np.add(*np.split(values[0] - values[1:], 2)))
            if step < 1e-8 or not 1 < fall < np.inf:
                break
            step /= 1000  # it went clean over the peak
        ahead, behind = np.split(metric.whiten_gradient(gradients[1:]), 2)
        hessian = (behind - ahead) / (2 * step)
        finite = bool(np.isfinite(hessian).all())
        hessian = hessian + hessian.T if finite else 2 * np.eye(len(top))
        curvatures, directions = np.linalg.eigh(hessian / 2)
        peaked = finite and curvatures[0] > 1e-4
        # A flat or rising direction keeps the width that it had.
        root = (directions / np.sqrt(np.where(curvatures > 1e-4, curvatures, 1.0))).T @ axes
        metric = Gaussian.from_covariance(top, root.T @ root)
    return metric, bool(peaked)
