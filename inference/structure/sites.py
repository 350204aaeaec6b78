"""Gaussian effects under a likelihood that is not Gaussian: change variables, and reweigh.

Each row's log likelihood is replaced by a parabola in its linear predictor, called a site (Durbin
and Koopman 1997). That gives a Gaussian for the effects, and effects = mode + root z leaves a z
that is nearly standard normal, with no funnel. The true density weighs each draw of z, so the
parabolas affect the variance of the answer and not its mean. Where the weights are uneven, each
draw is annealed from the Gaussian to the true conditional (Neal 2001).
"""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..adapter import CompiledModel
from .gaussian import Conditional, GaussianEffects
from .repeats import distinct

_DRAWS = 64  # to which the sites are fitted
_EVEN = 0.3  # the variance of the log weights, at which their tail is seldom long
_MOST_RUNGS = 256
_WORTH_COUNTING = 3e4  # the model's cost, below which a whole fit takes less than finding repeats


class SiteEffects(GaussianEffects):
    how = "by a change of variables and importance sampling"
    exact = False
    rungs, angle = 0, 1.0  # of the annealing, and of each move's turn about the Gaussian's mode

    @cached_property
    def _density(self) -> CompiledModel:
        """The whole model, with identical rows counted once if that halves the work."""
        if self.whole.cost < _WORTH_COUNTING:
            return self.whole
        (structure, arrays), data, rows = self.form.counted, dict(self.data), 0
        for index, counts, program in arrays:
            columns = self.run(program, np.zeros((1, self.dimension)))
            first, kinds, repeats = distinct([x[..., 0] for x in columns])
            data |= {index: first, counts: repeats}
            rows += len(kinds) - 2 * len(first)
        return CompiledModel(self.graph, structure, data) if rows > 0 else self.whole

    @property
    def cost(self) -> float:
        return super().cost + self._density.cost

    @property
    def weighing_cost(self) -> float:
        each = 3 * self._density.cost + 10 * self.numbers_for_each_point
        return self.cost + self.rungs * self._leapfrogs * each

    @property
    def _leapfrogs(self) -> int:
        return int(np.ceil(1.2 / self.angle))

    def _log_joint(self, points: NDArray, effects: NDArray) -> NDArray:
        return np.sum(self._density.terms(self.joined(points, effects)), axis=0)

    @cached_property
    def _site_rows(self) -> tuple[slice, NDArray, list[NDArray]]:
        """Which rows are sites, their offsets in the design, and an example of each predictor."""
        example = self.run(self.form.predictor_values, np.zeros((1, self.dimension)))
        rows = slice(len(self.rows.offset) - sum(x.size for x in example), None)
        return rows, self.rows.offset[rows], example

    def _predictors(self, points: NDArray, effects: NDArray) -> NDArray:
        found = self.run(self.form.predictor_values, points, effects.T)
        return np.vstack([x.reshape(-1, len(points)) for x in found])

    def _likelihood(self, points: NDArray, predictors: NDArray) -> list[NDArray]:
        """The sites' true log density, and its slope in each predictor."""
        example, others = self._site_rows[2], self.coordinates(points)
        pieces = np.split(predictors, np.cumsum([x.size for x in example])[:-1])
        given = [x.reshape(*y.shape[:-1], -1) for x, y in zip(pieces, example, strict=True)]
        function = self.bound(self.form.sites, [*example, *others])
        return function(*given, *others, size=predictors.shape[1])

    def _fitted(self, points: NDArray, predictors: NDArray, share: float = 1.0) -> Self:
        """Move this ``share`` of the way to the line of each slope on its predictor."""
        slopes, (sites, offset, _) = self._likelihood(points, predictors)[1], self._site_rows
        centre = predictors.mean(axis=1)
        spread = predictors - centre[:, None]
        curvature = -np.vecdot(slopes, spread) / (np.vecdot(spread, spread) + 1e-300)
        curvature = np.maximum(curvature, 1e-12)
        weights, offsets = self.rows.weights.copy(), self.rows.offset.copy()
        pull = share * (slopes.mean(axis=1) + curvature * centre)
        pull += (1 - share) * weights[sites] * (offset - offsets[sites])
        weights[sites] = share * curvature + (1 - share) * weights[sites]
        offsets[sites] = offset - pull / weights[sites]
        return self.copy(rows=replace(self.rows, weights=weights, offset=offsets))

    def at_mode(self, point: NDArray) -> Self | None:
        """With the sites of the effects' mode given one point, by Newton's method."""
        model, point = self, point[None]
        effects = self.conditional(point).mode
        options = np.vstack([effects, 0 * effects])
        heights = np.nan_to_num(self._log_joint(point.repeat(2, 0), options), nan=-np.inf)
        effects, height = options[[heights.argmax()]], heights.max()
        lengths = 0.3 ** np.arange(10)[:, None]
        for _ in range(60):
            near = self._predictors(point, effects) + np.array([-1e-4, 1e-4])
            model = model._fitted(point, near)
            options = effects + lengths * (model.conditional(point).mode - effects)
            heights = self._log_joint(point.repeat(len(lengths), 0), options)
            heights = np.nan_to_num(heights, nan=-np.inf, neginf=-np.inf)
            if not heights.max() > height + 0.01:
                return model if heights.max() > height - 0.01 else None
            effects, height = options[[heights.argmax()]], heights.max()
        return None

    def adapted(self, points: NDArray, rng: np.random.Generator) -> Self | None:
        model = self.at_mode(points.mean(axis=0))
        points = points[np.arange(_DRAWS) // 2 % len(points)]
        white = rng.standard_normal((_DRAWS, self.size))
        white[1::2] = -white[::2]
        for share in (0.7, 0.7):
            if model is None:
                return None
            predictors = model._predictors(points, model._effects_at(points, white))
            model = model._fitted(points, predictors, share)
            if not (
                np.isfinite(model.rows.offset).all() and model._concave(points, predictors, rng)
            ):
                return None
        return model

    def _effects_at(self, points: NDArray, white: NDArray) -> NDArray:
        parts = self.batches(len(points))
        return np.vstack([self.conditional(points[x]).effects(white[x]) for x in parts])

    def _concave(self, points: NDArray, predictors: NDArray, rng: np.random.Generator) -> bool:
        """Whether each row's slope falls as its predictor rises, near these values and far away.

        If so the effects have one mode. If not they may have another, which no weight would reveal.
        """
        widths = predictors.std(axis=1, keepdims=True) * np.geomspace(0.3, 100, len(points))
        ends = predictors + widths * rng.standard_normal((2, *predictors.shape))
        (start, slope), (end, other) = (self._likelihood(points, x) for x in ends)
        step = ends[1] - ends[0]
        rise = (other - slope) * step > 1e-6 * (np.abs(slope * step) + 1)
        tangent = start + (slope * step).sum(axis=0)
        above = end > tangent + 1e-6 * (1 + np.abs(start) + np.abs(tangent))
        finite = np.isfinite(start + end)
        return bool(finite.any()) and not (rise[:, finite].any() or above[finite].any())

    def evened(self, points: NDArray, rng: np.random.Generator) -> Self | None:
        model = self
        if self._density is not self.whole:
            some = self.whole_points(points[:16], rng)
            claimed, found = (np.sum(x.terms(some), axis=0) for x in (self._density, self.whole))
            if not np.allclose(claimed, found, rtol=1e-10, atol=1e-5):
                return None
        while model.rungs <= _MOST_RUNGS:
            gaps = np.subtract(*np.split(model.weighed(np.vstack([points, points]), rng)[0], 2))
            variance = float(np.mean(gaps[np.isfinite(gaps)] ** 2) / 2)
            if not np.isfinite(gaps).mean() > 0.5:
                return None
            if variance < _EVEN:
                return model
            angle = model.angle if model.rungs else min(1.2, 1.5 * variance**-0.25)
            rungs = (model.rungs + 1) * np.clip(variance / _EVEN, 1.5, 8)
            model = model.copy(rungs=int(np.ceil(rungs)), angle=angle)
        return None

    def weighed(self, points: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        with np.errstate(all="ignore"):
            parts = [self._annealed(points[x], rng) for x in self.batches(len(points))]
        return np.hstack([x[0] for x in parts]), np.vstack([x[1] for x in parts])

    def _annealed(self, points: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        conditional = self.conditional(points)
        white = rng.standard_normal((len(points), self.size))
        now = [white, *self._excess(points, conditional, white)]
        log_weights = now[1] / (self.rungs + 1) - conditional.log_peak
        for beta in np.arange(1, self.rungs + 1) / (self.rungs + 1):
            # A trajectory turns exactly about the Gaussian, and feels only the rest as a force
            # (Shahbaba et al. 2014).
            momentum, new = rng.standard_normal(white.shape), now
            energy = _energy(now, momentum, beta)
            for _ in range(self._leapfrogs):
                momentum = momentum + beta * self.angle / 2 * new[2]
                cos, sin = np.cos(self.angle), np.sin(self.angle)
                white, momentum = cos * new[0] + sin * momentum, cos * momentum - sin * new[0]
                new = [white, *self._excess(points, conditional, white)]
                momentum += beta * self.angle / 2 * new[2]
            accepted = _energy(new, momentum, beta) - energy < rng.standard_exponential(len(points))
            for old, moved in zip(now, new, strict=True):
                old[accepted] = moved[accepted]
            log_weights += now[1] / (self.rungs + 1)
        return log_weights, conditional.effects(now[0])

    def _excess(self, points: NDArray, conditional: Conditional, white: NDArray) -> list[NDArray]:
        """The log of the true density over the Gaussian's, and its gradient if that is needed."""
        effects, gaussian = conditional.effects(white), -0.5 * np.vecdot(white, white)
        if not self.rungs:
            return [self._log_joint(points, effects) - gaussian]
        terms, gradient = self._density.gradient(self.joined(points, effects), (1, 1, 1))
        force = conditional.whiten_gradient(gradient[:, self.is_effect]) + white
        return [np.sum(terms, axis=0) - gaussian, force]


def _energy(state: list[Any], momentum: NDArray, beta: float) -> NDArray:
    return 0.5 * (np.vecdot(state[0], state[0]) + np.vecdot(momentum, momentum)) - beta * state[1]
