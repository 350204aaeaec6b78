"""The curvature of a log density with many unknowns, without ever forming its matrix.

A product of the Hessian with a vector is a difference of two gradients. Everything else is built
from such products: conjugate gradients solve with the matrix, and the Lanczos recurrence, which is
the same iteration seen another way, gives its log determinant (Ubaru, Chen and Saad 2017) and its
inverse square root, which turns white noise into posterior draws (Chow and Saad 2014).
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh_tridiagonal

from ..monitor import expired
from ..optimisation.lbfgs import Objective
from ..proposals.gaussian import squared_norms
from .preconditioner import Preconditioner

type Operator = Callable[[NDArray], NDArray]  # a symmetric matrix, applied to each row

_STEP = 1e-5  # for each coordinate, in units of the preconditioner
_MOST_STEPS = 1500
_STORED_NUMBERS = 1e8  # past this, the Lanczos vectors are made again and not kept


@dataclass(frozen=True)
class Expansion:
    """An objective about one point, in the coordinates that ``metric`` whitens."""

    objective: Objective
    point: NDArray
    value: float
    gradient: NDArray
    metric: Preconditioner

    @classmethod
    def at(cls, objective: Objective, point: NDArray, metric: Preconditioner) -> "Expansion":
        values, gradients = objective(point[None])
        return cls(objective, point, float(values[0]), gradients[0], metric)

    def pull(self, steps: NDArray, fraction: NDArray | float = _STEP) -> NDArray:
        """The fall in the gradient over a fraction of each step, divided by that fraction."""
        fall = self.gradient - self.objective(self.point + fraction * steps)[1]
        fall /= fraction
        return fall

    def times(self, rows: NDArray) -> NDArray:
        """Minus the whitened Hessian, times each row."""
        sizes = np.sqrt(squared_norms(rows) / rows.shape[1])[:, None]
        fraction = _STEP / np.where(sizes > 0, sizes, 1.0)
        return self.metric.whiten_gradient(self.pull(self.metric.colour(rows), fraction))


def conjugate_gradients(times: Operator, right: NDArray, tolerance: float, most: int) -> NDArray:
    """Solve to a relative residual, or stop at a direction whose curvature is not positive."""
    solution, residual, direction = np.zeros(len(right)), right.copy(), right.copy()
    size = residual @ residual
    enough = tolerance**2 * size
    for step in range(most):
        if size <= enough or (step and expired()):
            break
        image = times(direction[None])[0]
        curvature = direction @ image
        if not curvature > 0:
            return solution if step else right
        solution += size / curvature * direction
        residual -= size / curvature * image
        size, before = residual @ residual, size
        direction *= size / before
        direction += residual
    return solution


def _recurrence(times: Operator, starts: NDArray) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """Each Lanczos vector, with its diagonal and off-diagonal entries, for every row at once."""
    current, previous = starts / np.sqrt(squared_norms(starts))[:, None], 0.0
    coupling = np.zeros(len(starts))
    while True:
        following = times(current)
        following -= coupling[:, None] * previous
        diagonal = np.vecdot(following, current)
        following -= diagonal[:, None] * current
        coupling = np.sqrt(squared_norms(following))
        yield current, diagonal, coupling
        following /= np.maximum(coupling, 1e-300)[:, None]
        previous, current = current, following


@dataclass(frozen=True)
class Spectrum:
    """The Gauss quadrature that Lanczos finds for z' f(A) z, with a row for each probe z."""

    nodes: NDArray
    weights: NDArray
    truncation: float  # how far the last quarter of the steps moved the log determinant
    draws: NDArray | None  # A^(-1/2) z

    @property
    def positive(self) -> bool:
        return bool((self.nodes > 0).all())

    @property
    def log_determinants(self) -> NDArray:
        """One estimate from each probe. An eigenvalue below zero counts by its size."""
        return np.vecdot(self.weights, np.log(np.abs(self.nodes)))

    @property
    def scatter(self) -> float:
        """The standard deviation of those estimates, as predicted from the eigenvalues."""
        logs = np.log(np.abs(self.nodes))
        mean = np.average(logs, weights=self.weights)
        return float(np.sqrt(2 * np.vecdot(self.weights, (logs - mean) ** 2).mean()))


def lanczos(
    times: Operator, probes: NDArray, dimension: int, steps: int | None = None, draws: bool = False
) -> Spectrum:
    """Run for ``steps``, or until the truncation is far below the scatter between probes."""
    basis: list[NDArray] = []
    entries: list[tuple[NDArray, NDArray]] = []
    history: list[tuple[int, float]] = []
    check = steps or 2
    for count, (vectors, diagonal, coupling) in enumerate(_recurrence(times, probes), 1):
        if not np.isfinite(diagonal + coupling).all():
            unknown = np.full((len(probes), 1), np.nan)
            return Spectrum(unknown, unknown, np.inf, 0 * probes)
        entries.append((diagonal, coupling))
        if draws and count * probes.size <= _STORED_NUMBERS:
            basis.append(vectors.astype(np.float32))
        exhausted = (coupling < 1e-9 * np.abs(diagonal)).any() or count == _MOST_STEPS
        exhausted = exhausted or expired()
        if count < check and not exhausted:
            continue
        check = count + 1 + count // 12
        pairs = [eigh_tridiagonal(a, b[:-1]) for a, b in np.transpose(entries, (2, 1, 0))]
        nodes, turns = (np.array(x) for x in zip(*pairs, strict=True))
        spectrum = Spectrum(nodes, dimension * turns[:, 0] ** 2, 0.0, None)
        estimate = float(spectrum.log_determinants.mean())
        earlier = [value for at, value in history if at <= 0.75 * count]
        history.append((count, estimate))
        truncation = abs(estimate - earlier[-1]) if earlier else 0.0
        # The residual that conjugate gradients would have after as many steps.
        residual = np.abs(coupling * np.vecdot(turns[:, -1], turns[:, 0] / nodes)).max()
        settled = earlier and truncation < (0.02 if draws else 0.1) * spectrum.scatter + 0.004
        if steps or exhausted or not spectrum.positive or (settled and residual < 0.1):
            break
    else:
        raise AssertionError("The recurrence has no end.")
    if not draws:
        return replace(spectrum, truncation=truncation)
    lengths = np.sqrt(squared_norms(probes))[:, None]
    shares = lengths * np.matvec(turns, turns[:, 0] / np.sqrt(np.abs(nodes)))
    again = (x[0] for x in itertools.islice(_recurrence(times, probes), count))
    total = np.zeros(probes.shape)
    for share, vectors in zip(shares.T, basis if len(basis) == count else again, strict=True):
        total += share[:, None] * vectors
    return replace(spectrum, truncation=truncation, draws=total)
