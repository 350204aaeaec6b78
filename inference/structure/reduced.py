"""A model with its effects integrated out. Its points hold only the other variables."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..adapter import CompiledModel, Terms
from ..adapter.effects import base_program
from ..batch import Program

_MOST_NUMBERS = 2_000_000  # in the largest array of a batch


class ReducedModel(CompiledModel):
    """``whole`` is the model in uncentred coordinates. A subclass says how to integrate."""

    how: str  # completes "Integrated out ..."
    exact = True  # if not, ``terms`` only approximates the marginal, and must be reweighed
    error = 0.0  # of the log marginal, as measured by ``adapted``
    numbers_for_each_point = 1

    def __init__(self, whole: CompiledModel, effects: Sequence[str]) -> None:
        vars(self).update(vars(whole))
        self.whole, self.effects, self.centring = whole.recentred(0.0), tuple(effects), {}
        self.blocks, self.dimension = {}, 0
        self.is_effect = np.ones(whole.dimension, bool)
        for name, block in whole.blocks.items():
            if name not in effects:
                self.is_effect[block.columns] = False
                stop = self.dimension + block.columns.stop - block.columns.start
                self.blocks[name] = replace(block, columns=slice(self.dimension, stop))
                self.dimension = stop
        self.size = whole.dimension - self.dimension

    def log_marginal(self, points: NDArray) -> NDArray:
        """The joint density of the points and the data."""
        raise NotImplementedError

    def draw_effects(self, points: NDArray, rng: np.random.Generator) -> NDArray:
        """From their posterior given each point."""
        raise NotImplementedError

    def adapted(self, points: NDArray, rng: np.random.Generator) -> Self | None:
        """A copy tuned to these draws from the posterior, or None if it cannot be trusted there."""
        raise NotImplementedError

    def at_mode(self, point: NDArray) -> Self | None:
        """A copy that is accurate near one point, to start from."""
        return self

    # The next three matter only where the marginal is not exact.

    def evened(self, points: NDArray, rng: np.random.Generator) -> Self | None:
        """A copy that knows its ``weighing_cost`` at these draws, or None if that is too high."""
        return self

    def weighed(self, points: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        """Unbiased estimates of the marginal density, as logarithms, and the effects they weigh."""
        raise NotImplementedError

    @property
    def weighing_cost(self) -> float:
        return self.cost

    def note(self) -> str:
        names = ", ".join(map(repr, self.effects))
        return f"Integrated out {names} ({self.size:,} unknowns) {self.how}."

    def copy(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other

    def batches(self, count: int) -> Iterator[slice]:
        step = max(1, _MOST_NUMBERS // self.numbers_for_each_point)
        return (slice(start, start + step) for start in range(0, count, step))

    def coordinates(self, points: NDArray, effects: NDArray | None = None) -> list[NDArray]:
        """A program's inputs, with the batch last. ``effects`` has it last too, and may be zero."""
        rows = {False: np.ascontiguousarray(points.T), True: effects}
        inputs, used = [], {False: 0, True: 0}
        for name, block in self.whole.blocks.items():
            own, size = name in self.effects, block.columns.stop - block.columns.start
            source = rows[own]
            values = np.zeros((size, 1)) if source is None else source[used[own] : used[own] + size]
            inputs.append(values.reshape(*block.shape, -1))
            used[own] += size
        return inputs

    def run(self, program: Program, points: NDArray, effects: NDArray | None = None) -> Any:
        count = len(points) if effects is None else effects.shape[-1]
        return self.bound(program)(*self.coordinates(points, effects), size=count)

    def joined(self, points: NDArray, effects: NDArray) -> NDArray:
        """Points of the whole model."""
        whole = np.empty((len(points), self.whole.dimension))
        whole[:, ~self.is_effect], whole[:, self.is_effect] = points, effects
        return whole

    def whole_points(self, points: NDArray, rng: np.random.Generator) -> NDArray:
        drawn = [self.draw_effects(points[part], rng) for part in self.batches(len(points))]
        return self.joined(points, np.vstack(drawn))

    @property
    def has_gradient(self) -> bool:
        return False

    def terms(self, points: NDArray) -> Terms:
        with np.errstate(all="ignore"):
            joint = np.hstack([self.log_marginal(points[x]) for x in self.batches(len(points))])
            base = self.run(base_program(self.structure.uncentred, self.effects), points)[0]
            return Terms(base, np.zeros(len(points)), joint - base)

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        parts = np.array_split(np.arange(count), 1 + count * self.size // _MOST_NUMBERS)
        return np.vstack(
            [self.whole.draw(len(x), rng)[:, ~self.is_effect] for x in parts if len(x)]
        )
