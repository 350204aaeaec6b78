"""A change of variables that takes a model's linear coefficients out of the sampler's way.

Given the other variables, linear coefficients such as amplitudes have a Gaussian conditional, cut
off by their bounds. Each in turn is replaced by the normal score of its place in that conditional
(Genz 1992). The scores are then nearly independent standard normals, so the sampler in effect sees
the other variables with the coefficients integrated out: every move refits them, and the thin
ridges along which they trade off are gone. The Jacobian keeps the evidence exact.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..adapter import CompiledModel, Terms
from ..adapter.linear import LinearBlock, linear_block
from ..proposals.gaussian import squared_norms

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_OUT_OF_REACH = 9.0  # a bound this many standard deviations away cuts off nothing


def _truncated(score: NDArray, lower: NDArray, upper: NDArray) -> tuple[NDArray, NDArray]:
    """The same quantile of a standard normal cut to the bounds, and the log of the mass kept."""
    result, log_mass = score.copy(), np.zeros(len(score))
    cut = np.flatnonzero(np.minimum(-lower, upper) < _OUT_OF_REACH + np.abs(score))
    if len(cut):
        # Work in the left tail, where the distribution function keeps its digits.
        sign = np.where(lower[cut] > -upper[cut], -1.0, 1.0)
        ends = sign * lower[cut], sign * upper[cut]
        below, up_to = special.log_ndtr(np.minimum(*ends)), special.log_ndtr(np.maximum(*ends))
        log_mass[cut] = up_to + np.log(-np.expm1(below - up_to))
        reached = np.logaddexp(below, special.log_ndtr(sign * score[cut]) + log_mass[cut])
        result[cut] = sign * special.ndtri_exp(reached)
    return result, log_mass


def conditional_draw(
    precision: NDArray, shift: NDArray, lower: NDArray, upper: NDArray, scores: NDArray
) -> tuple[NDArray, NDArray]:
    """Coefficients for the scores, and their log density if the scores are standard normal.

    The batch is the last axis. The least bounded coefficients come last, and among the bounded the
    one that the data want least comes first. Since that order ignores their numbering, components
    that were exchangeable still are.
    """
    from ..batch.matrix_kernels import reordered_root

    size, count = scores.shape
    points, diagonal = np.arange(count), np.arange(size)
    demand = shift / np.sqrt(precision[diagonal, diagonal])
    order = np.lexsort((-demand, np.isfinite(lower) | np.isfinite(upper)), axis=0)
    root, shift = reordered_root(
        *(np.require(x, None, ("C", "W")) for x in (precision, shift, order))
    )
    lower, upper, scores = (x[order, points] for x in (lower, upper, scores))
    drawn, log_density = np.empty((size, count)), np.full(count, -size * _HALF_LOG_2PI)
    for i in reversed(range(size)):
        centre, unit = (
            shift[i] - np.einsum("kb,kb->b", root[i + 1 :, i], drawn[i + 1 :]),
            root[i, i],
        )
        noise, log_mass = _truncated(scores[i], lower[i] * unit - centre, upper[i] * unit - centre)
        drawn[i] = np.clip((centre + noise) / unit, lower[i], upper[i])
        log_density += np.log(unit) - 0.5 * noise**2 - log_mass
    coefficients = np.empty((size, count))
    coefficients[order, points] = drawn
    return coefficients, log_density


class CollapsedModel(CompiledModel):
    """Points hold the other variables' coordinates, and then the coefficients' scores."""

    def __init__(self, model: CompiledModel, block: LinearBlock) -> None:
        vars(self).update(vars(model))
        self.whole, self.block, self.centring = model, block, {}
        self.blocks = dict(block.rest.blocks)
        start = self.others = block.rest.dimension
        for name, shape in block.shapes.items():
            columns = slice(start, start := start + math.prod(shape))
            self.blocks[name] = replace(model.blocks[name], columns=columns, bounded=False)

    @property
    def cost(self) -> float:
        size = self.dimension - self.others
        return self.block.cost + 250 * size + 15 * size**2

    @property
    def has_gradient(self) -> bool:
        return False

    def _coefficients(self, points: NDArray) -> tuple[NDArray, NDArray]:
        equations = self.block.equations(points[:, : self.others])
        return conditional_draw(*equations, points[:, self.others :].T)

    def terms(self, points: NDArray) -> Terms:
        coefficients, log_density = self._coefficients(points)
        terms = self.block.terms(points[:, : self.others], coefficients)
        scores = points[:, self.others :]
        normal = -0.5 * squared_norms(scores) - scores.shape[1] * _HALF_LOG_2PI
        return Terms(terms.base + normal, terms.correction - log_density, terms.likelihood)

    def density_calls(self, points: NDArray) -> list[tuple[Any, list[NDArray]]]:
        return [self.block.density_call(points[:, : self.others], self._coefficients(points)[0])]

    def draw(self, count: int, rng: np.random.Generator) -> NDArray:
        scores = rng.standard_normal((count, self.dimension - self.others))
        return np.hstack([self.block.rest.draw(count, rng), scores])

    def free_values(self, points: NDArray) -> dict[str, NDArray]:
        pieces = self.block.split(self._coefficients(points)[0])
        linear = zip(self.block.shapes, (np.moveaxis(x, -1, 0) for x in pieces), strict=True)
        return self.block.rest.free_values(points[:, : self.others]) | dict(linear)

    def values(self, points: NDArray, rng: np.random.Generator | None) -> dict[str, NDArray]:
        free = self.free_values(points)
        given = [np.moveaxis(free[name], 0, -1) for name in self.whole.blocks]
        return self.whole.completed(given, len(points), rng)


def collapsed(model: CompiledModel) -> CompiledModel:
    """The model with its linear coefficients out of the way, where that is worth the work."""
    block = linear_block(model)
    return model if block is None else CollapsedModel(model, block)
