"""What the samplers see of a model: a base density to start from, and a tilt that leads onward.

The posterior is proportional to exp(base + tilt). For most models these are the log prior and the
log likelihood. From here on, everything works on plain arrays.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .adapter import CompiledModel, Terms
from .structure.labels import Labels


@dataclass(frozen=True)
class Particles:
    points: NDArray
    base: NDArray
    tilt: NDArray

    def __len__(self) -> int:
        return len(self.base)

    def __getitem__(self, rows: Any) -> "Particles":
        return Particles(self.points[rows], self.base[rows], self.tilt[rows])

    @property
    def log_density(self) -> NDArray:
        return self.base + self.tilt

    def updated(self, accepted: NDArray, proposed: "Particles") -> "Particles":
        points = self.points.copy()
        points[accepted] = proposed.points[accepted]
        base = np.where(accepted, proposed.base, self.base)
        return Particles(points, base, np.where(accepted, proposed.tilt, self.tilt))

    @staticmethod
    def joined(parts: Sequence["Particles"]) -> "Particles":
        arrays = zip(*((part.points, part.base, part.tilt) for part in parts), strict=True)
        return Particles(*map(np.concatenate, arrays))


@dataclass
class Meter:
    """What a run has spent. Budgets are set in work, so no choice depends on a clock."""

    evaluations: int = 0
    work: float = 0.0
    undefined: int = 0  # evaluations that gave NaN where the prior is positive
    lock: Any = field(default_factory=threading.Lock, repr=False)

    def add(self, evaluations: int, work: float, undefined: int) -> None:
        with self.lock:
            self.evaluations += evaluations
            self.work += round(work)  # whole numbers add up the same in any order
            self.undefined += undefined


@dataclass(frozen=True)
class Target:
    """``keys[g]`` is the property by which the components of ``labels[g]`` are kept in order."""

    model: CompiledModel
    labels: tuple[Labels, ...] = ()
    keys: tuple[int | None, ...] = ()
    meter: Meter = field(default_factory=Meter)

    @property
    def dimension(self) -> int:
        return self.model.dimension

    @property
    def cost(self) -> float:
        """The work of one move of one particle, bookkeeping included."""
        return self.model.cost + 300 + 70 * self.dimension

    @property
    def folds(self) -> list[tuple[Labels, int]]:
        return [pair for pair in zip(self.labels, self.keys, strict=True) if pair[1] is not None]  # pyright: ignore[reportReturnType]

    @property
    def log_copies(self) -> float:
        """The log of the number of equal parts of the space, of which the sampler sees one."""
        return sum(labels.log_count for labels, _ in self.folds)

    def unfolded(self) -> "Target":
        return replace(self, keys=(None,) * len(self.labels))

    def fold(self, points: NDArray) -> NDArray:
        for labels, key in self.folds:
            points = labels.sorted(points, key)
        return points

    def in_order(self, points: NDArray) -> NDArray:
        inside = np.ones(len(points), bool)
        for labels, key in self.folds:
            inside &= labels.in_order(points, key)
        return inside

    def draw(self, count: int, rng: np.random.Generator) -> Particles:
        return self.evaluate(self.fold(self.model.draw(count, rng)))

    def evaluate(self, points: NDArray) -> Particles:
        inside = self.in_order(points)
        if self.model.calls_python:
            inside &= np.isfinite(points).all(axis=1)
        if inside.all():
            return self._particles(points, self.model.terms(points), 1.0)
        base, tilt = np.full(len(points), -np.inf), np.full(len(points), -np.inf)
        if inside.any():
            kept = self._particles(points[inside], self.model.terms(points[inside]), 1.0)
            base[inside], tilt[inside] = kept.base, kept.tilt
        return Particles(points, base, tilt)

    def gradient(
        self, points: NDArray, beta: float, base: bool = True
    ) -> tuple[Particles, NDArray]:
        """The particles, whatever their order, and the gradient of base + beta tilt."""
        terms, gradient = self.model.gradient(points, (base, beta, beta))
        return self._particles(points, terms, 2.0), gradient

    def _particles(self, points: NDArray, terms: Terms, effort: float) -> Particles:
        base, tilt = terms.base + self.log_copies, terms.correction + terms.likelihood
        defined = base + tilt < np.inf
        undefined = 0
        if not defined.all():
            undefined = int((~defined & np.isfinite(terms.prior)).sum())
            base, tilt = (np.where(x < np.inf, x, -np.inf) for x in (base, tilt))
        self.meter.add(len(points), effort * self.cost * len(points), undefined)
        return Particles(points, base, tilt)

    def adopt(self, other: "Target", points: NDArray, rng: np.random.Generator) -> NDArray:
        """Points of another target of this model, in this one's coordinates and order."""
        points = self.model.points_from(other.model, points)
        if other.keys != self.keys:
            for labels, _ in other.folds:
                points = labels.shuffled(points, rng)
        return self.fold(points)
