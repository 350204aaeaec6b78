"""Exchangeable labels: k components that the model treats alike give k! copies of every mode.

The sampler can then keep to the points whose components are in order of one coordinate, and
multiply by k!. Candidates come from the shapes and names of the variables, and the density itself
decides whether they are exchangeable.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..adapter import Block
from ..proposals.gaussian import fit_gaussian
from ..proposals.mixture import fit_mixture


@dataclass(frozen=True)
class _Sorting:
    most_to_combine: int = 6  # variables, of which every subset is tried as a component
    clumpiness: float = 0.3  # in nats. A uniform density, which has no clumps, scores 0.18
    close_keys: float = 1.5  # in nats of a Gaussian's loss, within which a mixture decides


SORTING = _Sorting()


@dataclass(frozen=True)
class Labels:
    """``columns[j, i]`` holds property i of component j.

    A simplex omits its last coordinate. Each row of ``simplexes`` lists the columns of one, and
    that coordinate is numbered after the real ones.
    """

    columns: NDArray
    simplexes: tuple[NDArray, ...]

    @property
    def log_count(self) -> float:
        return math.lgamma(len(self.columns) + 1)

    def _expanded(self, points: NDArray) -> NDArray:
        last = [-points[:, columns].sum(axis=1, keepdims=True) for columns in self.simplexes]
        return np.hstack([points, *last]) if last else points

    def permuted(self, points: NDArray, orders: NDArray) -> NDArray:
        """Row n with its components in the order ``orders[n]``."""
        expanded = self._expanded(points)
        result = expanded.copy()
        result[:, self.columns] = expanded[
            np.arange(len(points))[:, None, None], self.columns[orders]
        ]
        return np.ascontiguousarray(result[:, : points.shape[1]])

    def shuffled(self, points: NDArray, rng: np.random.Generator) -> NDArray:
        return self.permuted(points, rng.random((len(points), len(self.columns))).argsort(axis=1))

    def keys(self, points: NDArray, key: int) -> NDArray:
        return self._expanded(points)[:, self.columns[:, key]]

    def sorted(self, points: NDArray, key: int) -> NDArray:
        return self.permuted(points, self.keys(points, key).argsort(axis=1))

    def in_order(self, points: NDArray, key: int) -> NDArray:
        keys = self.keys(points, key)
        return (keys[:, 1:] >= keys[:, :-1]).all(axis=1)

    def best_key(self, points: NDArray, rng: np.random.Generator) -> int | None:
        """The property to sort on that makes the points easiest to fit. None: leave them be."""
        real = self.columns[self.columns < points.shape[1]]
        arranged: dict[int | None, NDArray] = {None: self.shuffled(points, rng)[:, real]}
        arranged |= {key: self.sorted(points, key)[:, real] for key in range(self.columns.shape[1])}

        def log_copies(key: int | None) -> float:
            return 0.0 if key is None else self.log_count

        def gaussian_loss(key: int | None) -> float:
            return fit_gaussian(arranged[key], np.inf).log_volume + log_copies(key)

        def mixture_loss(key: int | None) -> float:
            seen, unseen = np.array_split(arranged[key], [2 * len(points) // 3])
            return log_copies(key) - fit_mixture(seen, len(seen) / 2).log_density(unseen).mean()

        losses = {key: gaussian_loss(key) for key in arranged}
        # Spare components wander between the others, so that a Gaussian fits no order well. Clumps
        # in a property's values show that sorting will separate the real ones all the same.
        clumpiness = max(_clumpiness(self.keys(points, k)) for k in range(self.columns.shape[1]))
        if clumpiness > SORTING.clumpiness:
            del losses[None]
        best = min(losses, key=losses.__getitem__)
        close = losses[best] + SORTING.close_keys
        rivals = [key for key in losses if key is not None and losses[key] < close]
        return best if best is None or len(rivals) <= 1 else min(rivals[:4], key=mixture_loss)

    def hold_at(self, points: NDArray, density: Callable[[NDArray], NDArray]) -> bool:
        """Whether a swap and a rotation, which generate every order, leave ``density`` alone."""
        identity = np.arange(len(self.columns))
        orders = (identity, np.r_[1, 0, identity[2:]], np.roll(identity, 1))
        images = [self.permuted(points, np.tile(order, (len(points), 1))) for order in orders]
        values = density(np.vstack(images)).reshape(3, -1)
        return bool(np.allclose(values[1:], values[0], rtol=1e-11, atol=1e-7))


def _clumpiness(values: NDArray) -> float:
    """How far the entropy of the pooled values, from their spacings, is below a Gaussian's."""
    ordered = np.sort(values.ravel())
    gaps = np.diff(ordered[np.linspace(0, len(ordered) - 1, 41).astype(int)])
    return float(np.log(np.sqrt(2 * np.pi * np.e) * ordered.std() / (40 * gaps + 1e-300)).mean())


def find_labels(
    blocks: Mapping[str, Block], points: NDArray, density: Callable[[NDArray], NDArray]
) -> list[Labels]:
    """Every group of exchangeable components, judged at a few ``points`` of positive density."""
    units, simplexes = _candidates(blocks, points.shape[1])
    found: list[Labels] = []
    for candidates in units.values():
        smallest = 1 if len(candidates) <= SORTING.most_to_combine else len(candidates) - 1
        for size in range(len(candidates), smallest - 1, -1):
            for chosen in itertools.combinations(candidates, size):
                labels = Labels(np.hstack(chosen), simplexes)
                used = np.concatenate([other.columns.ravel() for other in [*found, labels]])
                if len(set(used)) < len(used):
                    continue
                if labels.hold_at(points[:1], density) and labels.hold_at(points, density):
                    found.append(labels)
    return found


def _candidates(
    blocks: Mapping[str, Block], dimension: int
) -> tuple[dict[int, list[NDArray]], tuple[NDArray, ...]]:
    """For each number of components, the axes and the numbered names that have that many."""
    units: dict[int, list[NDArray]] = defaultdict(list)
    numbered: dict[tuple[str, tuple[int, ...]], list[NDArray]] = defaultdict(list)
    simplexes: list[NDArray] = []
    for name, block in blocks.items():
        columns = np.arange(block.columns.start, block.columns.stop).reshape(block.shape)
        if not columns.size:
            continue
        if block.simplex:
            rows = columns.reshape(-1, block.shape[-1])
            last = dimension + len(simplexes) + np.arange(len(rows))
            simplexes.extend(rows)
            columns = np.concatenate([columns, last.reshape(*block.shape[:-1], 1)], axis=-1)
        for axis, length in enumerate(columns.shape):
            units[length].append(np.moveaxis(columns, axis, 0).reshape(length, -1))
        numbered[re.sub(r"\d+|(?<=_)[a-zA-Z]$", "#", name), block.shape].append(columns.ravel())
    for members in numbered.values():
        units[len(members)].append(np.array(members))
    units.pop(1, None)
    return units, tuple(simplexes)
