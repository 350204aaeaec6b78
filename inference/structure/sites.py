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
_RUNGS_FOR_EACH = 1.2  # unit of squared gradient, which keeps the log weights' variance under 0.3
_MOST_RUNGS = 511
_WORTH_COUNTING = 3e4  # the model's cost, below which a whole fit takes less than finding repeats


class SiteEffects(GaussianEffects):
    how = "by a change of variables and importance sampling"
    exact = False
    rungs = 0.0  # of the annealing, on average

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
        return self.cost + (1 + 1.5 * self.rungs) * each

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
        if self._density is not self.whole:
            some = self.whole_points(points[:16], rng)
            claimed, found = (np.sum(x.terms(some), axis=0) for x in (self._density, self.whole))
            if not np.allclose(claimed, found, rtol=1e-10, atol=1e-5):
                return None
        parts = [points[x] for x in self.batches(len(points))]
        rungs = np.hstack([self._rungs(x, self.conditional(x), rng) for x in parts])
        return self.copy(rungs=rungs.mean()) if rungs.max() < _MOST_RUNGS else None

    def _rungs(
        self, points: NDArray, conditional: Conditional, rng: np.random.Generator
    ) -> NDArray:
        """How slowly to anneal at each point: 0, 1, 3, 7 and so on.

        The sites suit the middle of the posterior best. In its tails, weights that were not evened
        would be too low nearly always. The squared gradient of a log weight bounds its variance
        (Poincare's inequality), and is measured at a draw of its own so that no bias comes of it.
        That draw is twice too far out, where a likelihood that levels off shows its heavier tail.
        """
        force = self._excess(points, conditional, rng.normal(0, 2, (len(points), self.size)))[1]
        wanted = np.nan_to_num(_RUNGS_FOR_EACH * np.vecdot(force, force), nan=_MOST_RUNGS)
        return 2 ** np.log2(np.clip(wanted, 1, _MOST_RUNGS + 1)).astype(int) - 1

    def weighed(self, points: NDArray, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
        log_weights, effects = np.empty(len(points)), np.empty((len(points), self.size))
        for part in self.batches(len(points)):
            conditional = self.conditional(points[part])
            rungs = self._rungs(points[part], conditional, rng)
            for count in np.unique(rungs):
                rows = np.flatnonzero(rungs == count)
                found = self._annealed(points[part][rows], conditional[rows], count, rng)
                log_weights[part][rows], effects[part][rows] = found
        return log_weights, effects

    def _annealed(
        self, points: NDArray, conditional: Conditional, rungs: int, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        white = rng.standard_normal((len(points), self.size))
        if not rungs:
            effects, gaussian = conditional.effects(white), -0.5 * np.vecdot(white, white)
            return self._log_joint(points, effects) - gaussian - conditional.log_peak, effects
        now = [white, *self._excess(points, conditional, white)]
        log_weights = now[1] / (rungs + 1) - conditional.log_peak
        # The error in energy grows as the variance times the fourth power of the angle.
        angle = min(1.2, 1.8 * rungs**-0.25)
        cos, sin = np.cos(angle), np.sin(angle)
        for beta in np.arange(1, rungs + 1) / (rungs + 1):
            # A trajectory turns exactly about the Gaussian, and feels only the rest as a force
            # (Shahbaba et al. 2014).
            momentum, new = rng.standard_normal(white.shape), now
            energy = _energy(now, momentum, beta)
            for _ in range(round(1.3 / angle)):
                momentum = momentum + beta * angle / 2 * new[2]
                white, momentum = cos * new[0] + sin * momentum, cos * momentum - sin * new[0]
                new = [white, *self._excess(points, conditional, white)]
                momentum += beta * angle / 2 * new[2]
            accepted = _energy(new, momentum, beta) - energy < rng.standard_exponential(len(points))
            for old, moved in zip(now, new, strict=True):
                old[accepted] = moved[accepted]
            log_weights += now[1] / (rungs + 1)
        return log_weights, conditional.effects(now[0])

    def _excess(self, points: NDArray, conditional: Conditional, white: NDArray) -> list[NDArray]:
        """The log of the true density over the Gaussian's, and its gradient."""
        whole = self.joined(points, conditional.effects(white))
        terms, gradient = self._density.gradient(whole, (1, 1, 1))
        force = conditional.whiten_gradient(gradient[:, self.is_effect]) + white
        return [np.sum(terms, axis=0) + 0.5 * np.vecdot(white, white), force]


def _energy(state: list[Any], momentum: NDArray, beta: float) -> NDArray:
    return 0.5 * (np.vecdot(state[0], state[0]) + np.vecdot(momentum, momentum)) - beta * state[1]
