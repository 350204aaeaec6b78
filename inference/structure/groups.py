"""Integrate out independent groups of one or two unknowns by quadrature, whatever their density.

Given the other variables the density is a product over groups, so one evaluation of the model
gives every group's integrand at one node. Each group's nodes are centred on its own mode. They are
a trapezoid rule, which converges geometrically (Trefethen and Weideman 2014), stretched by a sinh
to reach the tails. The rule is the coarsest that agrees with a much finer and wider one.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from ..adapter import CompiledModel
from ..adapter.effects import GroupedForm, some_groups
from ..batch import Program
from ..proposals.mixture import log_sum_exp
from .jacobian import adder
from .reduced import ReducedModel
from .repeats import distinct

_FINEST = {1: 8, 2: 5}  # the reference rule's level, by the unknowns in a group
_TOLERANCE = 1e-3  # on the sum of all the groups' log integrals
_WORTH_COUNTING = 1e5  # the work of a point, below which a fit takes less than finding repeats
_CHECKING_WORK = 2e7
_STRAIGHT = 3.5  # widths from the centre, within which the nodes are nearly even
_NEGLIGIBLE = 25.0  # how far below the highest a second peak may be ignored


class _Rule(NamedTuple):
    grid: NDArray  # (unknown, node), evenly spaced, with the centre first
    step: float

    def placed(self, shift: NDArray | float) -> tuple[NDArray, NDArray]:
        """Nodes as (unknown, group, node, point) and their log weights, ``shift`` steps along."""
        t = (self.grid[:, None, :, None] + shift * self.step) / _STRAIGHT
        return _STRAIGHT * np.sinh(t), np.log(self.step * np.cosh(t)).sum(axis=0)


@cache
def _rule(unknowns: int, level: int) -> _Rule:
    step, reach = 1.2 / 1.3**level, _STRAIGHT * np.arcsinh(5.5 * 1.6**level / _STRAIGHT)
    half = int(np.ceil(reach / step))
    grid = np.array(list(itertools.product(range(-half, half + 1), repeat=unknowns)))
    radius = np.linalg.norm(grid, axis=1)
    return _Rule(step * grid[np.argsort(radius)[: (radius < half + 0.5).sum()]].T, step)


class _Frame(NamedTuple):
    """Where each group's mass lies at each point: centre + root @ (standard normal)."""

    centre: NDArray  # (unknown, group, point)
    root: NDArray  # (unknown, unknown, group, point), lower triangular

    def at(self, nodes: NDArray) -> NDArray:
        return self.centre[:, :, None] + (self.root[:, :, :, None] * nodes).sum(axis=1)


def _groups_of(links: Any) -> tuple[NDArray, NDArray] | None:
    """The columns as (unknown, group), and the group of each row, or one more if it has none."""
    if np.diff(links.indptr).max() > max(_FINEST):
        return None
    count, group = connected_components(links.T @ links, directed=False)
    if np.ptp(np.bincount(group)) or len(group) > max(_FINEST) * count or count < 3:
        return None
    owners, used = np.full(links.shape[0], count), np.diff(links.indptr) > 0
    owners[used] = group[links.indices[links.indptr[:-1][used]]]
    return np.argsort(group, kind="stable").reshape(count, -1).T, owners


@dataclass(frozen=True)
class _Integrands:
    """The groups' log densities. Groups that are alike may be of one kind, and computed once."""

    function: Callable[[NDArray, Any], list[NDArray]]  # from points and effects to elements
    cost: float
    sums: Any  # from those to each kind's log density, and then to all that belongs to no group
    columns: NDArray  # (unknown, kind): where the function wants each kind's effects
    kinds: NDArray  # of each group

    @property
    def counts(self) -> NDArray:
        return np.bincount(self.kinds)

    def __call__(self, points: NDArray, places: NDArray) -> tuple[NDArray, NDArray]:
        """The log densities as (kind, node, point), and all else at the first node."""
        _, kinds, nodes, count = places.shape
        effects = np.empty((self.columns.size, nodes * count))
        effects[self.columns] = places.reshape(*self.columns.shape, -1)
        tiled, sums = np.tile(points, (nodes, 1)), np.empty((kinds + 1, nodes * count))
        step = max(16, 2**18 // self.sums.shape[1])
        for part in (slice(i, i + step) for i in range(0, len(tiled), step)):
            found = self.function(tiled[part], effects[:, part])
            sums[:, part] = self.sums @ np.vstack([x.reshape(-1, x.shape[-1]) for x in found])
        # A far node may overflow. If the first does too, the model is not defined at the point.
        heights, rest = sums[:-1].reshape(kinds, nodes, count), sums[-1, :count]
        rest = np.where(np.isnan(heights[:, 0]).any(axis=0), np.nan, rest)
        return np.where(heights < np.inf, heights, -np.inf), rest


class GroupedEffects(ReducedModel):
    level = 0  # of the rule
    _following = True  # whether each batch starts from the last, as suits a climb

    def __init__(
        self, whole: CompiledModel, names: list[str], program: Program, groups: tuple[NDArray, ...]
    ) -> None:
        super().__init__(whole, names)
        (self._columns, owners), function = groups, partial(self.run, program)
        self._unknowns, count = self._columns.shape
        layout = adder(owners, count + 1), self._columns, np.arange(count)
        self._heights = _Integrands(function, self.bound(program).cost, *layout)
        self._every_height = self._heights
        if self._heights.cost * self._nodes > _WORTH_COUNTING:
            self._heights = self._once_each(owners)
        root = np.eye(self._unknowns)[..., None, None] * np.ones((len(self._heights.counts), 1))
        frame = _Frame(np.zeros(root.shape[1:]), root)
        self._known = np.zeros((1, self.dimension)), frame  # where Newton's method starts from
        self.how = f"by quadrature, as {count:,} independent groups"

    def _once_each(self, owners: NDArray) -> _Integrands:
        """Groups, and elements within one, are alike if they agree at points all over the prior."""
        rng, whole = np.random.default_rng(0), self._heights
        points = np.vstack([rng.uniform(-1, 1, (8, self.dimension)), self.draw(8, rng)])
        effects = np.empty((self.size, len(points)))
        effects[self._columns] = rng.normal(size=(self._unknowns, 1, len(points)))
        with np.errstate(all="ignore"):
            pieces = [x.reshape(-1, len(points)) for x in whole.function(points, effects)]
            fractions, exponents = np.frexp(whole.sums[:-1] @ np.vstack(pieces))
        if not np.isfinite(fractions[:, :8]).all():
            return whole
        # Sums are rounded, since their last digits depend on their order.
        first, kinds, _ = distinct([np.ldexp(np.round(fractions * 2**36), exponents)])
        computed, indices, places, counts = np.isin(owners, [*first, len(kinds)]), [], [], []
        edges = np.cumsum([len(piece) for piece in pieces])[:-1]
        for piece, own, kept in zip(
            pieces, *(np.split(x, edges) for x in (owners, computed)), strict=True
        ):
            some, _, repeats = distinct([own[kept], piece[kept]])
            indices.append(np.flatnonzero(kept)[some])
            places.append(np.r_[kinds, len(first)][own[indices[-1]]])
            counts.append(repeats)
        if 2 * sum(map(len, indices)) > len(owners):
            return whole
        columns = np.arange(self._unknowns * len(first)).reshape(self._unknowns, -1)
        expansion = np.empty(self.size, np.int64)
        expansion[self._columns] = columns[:, kinds]
        program, symbols = some_groups(self.structure.uncentred, self.effects)
        data = self.data | dict(zip(symbols, [expansion, *indices], strict=True))
        bound = program.bind(data, [np.zeros((columns.size, 1)), *self.coordinates(points[:1])])

        def function(points: NDArray, effects: NDArray) -> list[NDArray]:
            return bound(effects, *self.coordinates(points))

        sums = adder(np.hstack(places), len(first) + 1, np.hstack(counts))
        return _Integrands(function, bound.cost, sums, columns, kinds)

    @classmethod
    def of(cls, whole: CompiledModel, form: GroupedForm) -> Self | None:
        """The variables that fall into such groups, taken from the largest down."""
        spans = {name: np.arange(whole.dimension)[x.columns] for name, x in whole.blocks.items()}
        coordinates = whole.structure.coordinates
        sources = {coordinates[name]: spans[name] for name in form.candidates}
        found = form.elements.patterns(sources, whole.data)
        if found is None:
            return None
        links: Any = sparse.vstack(found, "csc")
        best: Any = [], None
        priors = np.repeat(np.array(form.prior_of, object), [x.shape[0] for x in found])
        for name in form.candidates:
            names = [x for x in whole.blocks if x in (*best[0], name)]
            groups = _groups_of(links[:, np.hstack([spans[x] for x in names])].tocsr())
            # The others are drawn from their own priors, which must not involve the groups.
            if groups and {*priors[groups[1] < groups[0].shape[1]]} <= {None, *names}:
                best = names, groups
        return best[1] and cls(whole, best[0], form.elements, best[1])

    @property
    def _nodes(self) -> int:
        return _rule(self._unknowns, self.level).grid.shape[1]

    @property
    def numbers_for_each_point(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return 8 * self._heights.columns.size * self._nodes

    @property
    def cost(self) -> float:
        own = self._heights
        each = own.cost + 6 * own.sums.shape[1] + 40 * own.columns.size
        return each * (self._nodes + 6 * self._unknowns)

    def _frame(self, points: NDArray) -> _Frame:
        """By Newton's method, with differences taken over one width so that a kink does no harm."""
        known, frames = self._known
        nearest = cdist(np.nan_to_num(points), known).argmin(axis=1)
        centre, root = (x[..., nearest] for x in frames)
        last, best = centre.copy(), np.full(centre.shape[1:], -np.inf)
        half = np.eye(1) if self._unknowns == 1 else np.array([[1, 0, 1], [0, 1, 1]])
        stencil = np.c_[np.zeros(self._unknowns), half, -half][:, None, :, None]
        active = np.arange(len(points))
        for _ in range(25 if self._following else 40):
            frame = _Frame(centre[..., active], root[..., active])
            heights = self._heights(points[active], frame.at(stencil))[0]
            step, change, settled = _newton_step(heights.swapaxes(0, 1), self._unknowns)
            fell = heights[:, 0] < best[:, active] - 1
            back = 0.3 * frame.centre + 0.7 * last[..., active]
            last[..., active] = np.where(fell, last[..., active], frame.centre)
            best[:, active] = np.where(fell, best[:, active], heights[:, 0])
            centre[..., active] = np.where(fell, back, frame.at(step[:, :, None])[:, :, 0])
            turned = np.einsum("ij...,jk...->ik...", frame.root, change)
            root[..., active] = np.where(fell, frame.root, turned)
            hopeless = np.isinf(heights).all(axis=(0, 1)) & ~fell.any(axis=0)
            active = active[~((settled & ~fell).all(axis=0) | hopeless)]
            if not len(active):
                break
        frame, good = _Frame(centre, root), np.isfinite(best).all(axis=0)
        if self._following:
            # A search visits absurd points. It must not take their failed integrals for peaks.
            good[active], root[..., active] = False, np.nan
        if self._following and good.any():
            kept = np.flatnonzero(good)[:: -(-len(points) // 32)]
            pairs = zip(frame, frames, strict=True)
            latest = (np.concatenate([x[..., kept], old[..., :64]], axis=-1) for x, old in pairs)
            self._known = np.vstack([points[kept], known[:64]]), _Frame(*latest)
        return frame

    def _weighed(
        self, points: NDArray, frame: _Frame, level: int, shift: NDArray | float = 0.0
    ) -> tuple[NDArray, NDArray]:
        """The nodes' log masses as (kind, node, point), and the log of the joint density."""
        nodes, log_weights = _rule(self._unknowns, level).placed(shift)
        heights, rest = self._heights(points, frame.at(nodes))
        masses, volumes = heights + log_weights, np.log(np.diagonal(frame.root)).sum(axis=2)
        return masses, self._heights.counts @ (log_sum_exp(masses.swapaxes(0, 1)) + volumes) + rest

    def log_marginal(self, points: NDArray) -> NDArray:
        return self._weighed(points, self._frame(points), self.level)[1]

    def draw_effects(self, points: NDArray, rng: np.random.Generator) -> NDArray:
        """A node chosen by mass from a randomly shifted rule follows the integrand itself."""
        kinds, effects = self._heights.kinds, np.empty((self.size, len(points)))
        for i in range(0, len(points), step := 1 + 2**21 // (self.size * self._nodes)):
            part = points[i : i + step]
            with np.errstate(all="ignore"):
                frame = _Frame(*(x[..., kinds, :] for x in self._frame(part)))
                shift = rng.random((*self._columns.shape, 1, len(part))) - 0.5
                nodes, log_weights = _rule(self._unknowns, self.level).placed(shift)
                places = frame.at(nodes)
                masses = self._every_height(part, places)[0] + log_weights
            chosen = (masses + rng.gumbel(size=masses.shape)).argmax(axis=1, keepdims=True)
            drawn = np.take_along_axis(places, chosen[None], axis=2)
            effects[self._columns, i : i + step] = drawn[:, :, 0]
        return effects.T

    def at_mode(self, point: NDArray) -> Self | None:
        with np.errstate(all="ignore"):
            frame = self.copy(_following=False)._frame(point[None])
            found = np.isfinite(self._weighed(point[None], frame, 0)[1])
        return self.copy(_known=(point[None], frame)) if found else None

    def adapted(self, points: NDArray, rng: np.random.Generator) -> Self | None:
        finest = _FINEST[self._unknowns]
        work = self.cost * _rule(self._unknowns, finest).grid.shape[1] / self._nodes
        every, points = points, points[: int(np.clip(_CHECKING_WORK / work, 6, 128))]
        # Shifted anew at each point, the finest rule meets peaks far narrower than its step.
        shift = rng.random((self._unknowns, 1, 1, len(points))) - 0.5
        other = self.copy(_following=False)
        with np.errstate(all="ignore"):
            frame = other._frame(points)
            masses, reference = self._weighed(points, frame, finest, shift)
            if not np.isfinite(reference).all() or self._hides_a_peak(masses):
                return None
            if self._has_a_far_peak(points, frame) or not other._match_the_whole(every, rng):
                return None
            # Each point is tested as a new one would be, starting from a neighbour's frame.
            rolled = _Frame(*(np.roll(x, 1, axis=-1) for x in frame))
            other = other.copy(_known=(points, frame))
            frame = other.copy(_known=(points, rolled))._frame(points)
            for level in range(finest - 1):
                errors = other._weighed(points, frame, level)[1] - reference
                if np.abs(errors).max() < 5 * _TOLERANCE and np.abs(errors).mean() < _TOLERANCE:
                    return other.copy(level=level, error=float(np.abs(errors).mean()))
        return None

    def _match_the_whole(self, points: NDArray, rng: np.random.Generator) -> bool:
        """Whether the groups' densities, each at a node of its own, add up to the whole model's."""
        places = self._frame(points).at(rng.normal(size=(self._unknowns, 1, 3, 1)))
        (heights, rest), kinds = self._heights(points, places), self._heights.kinds[:, None]
        chosen, columns = rng.integers(3, size=(len(kinds), len(points))), np.arange(len(points))
        effects = np.empty((self.size, len(points)))
        effects[self._columns] = places[:, kinds, chosen, columns]
        claimed = heights[kinds, chosen, columns].sum(axis=0) + rest
        found = np.sum(self.whole.terms(self.joined(points, effects.T)), axis=0)
        return np.allclose(claimed, found, rtol=1e-10, atol=1e-5)

    def _has_a_far_peak(self, points: NDArray, frame: _Frame) -> bool:
        """Whether some group has a peak that no rule would reach or resolve, however low it looks.

        A narrow peak still has long flanks in its logarithm, which a geometric scan meets.
        """
        steps = np.sinh(np.linspace(-28, 28, 281))
        for direction in [[1]] if self._unknowns == 1 else [[1, 0], [0, 1], [1, 1], [1, -1]]:
            nodes = np.outer(direction, steps)[:, None, :, None]
            few = _Frame(*(x[..., :4] for x in frame))
            heights = self._heights(points[:4], few.at(nodes))[0]
            middle = heights[:, 1:-1]
            drops = middle - np.array([heights[:, :-2], heights[:, 2:]])
            peaks = (np.isfinite(drops) & (drops > 1e-9 * np.abs(middle))).all(axis=0)
            if (peaks & ((np.abs(steps[1:-1, None]) > 20) | (drops.max(axis=0) > 3))).any():
                return True
        return False

    def _hides_a_peak(self, masses: NDArray) -> bool:
        """Whether the finest rule meets a peak too narrow for it, or mass at its very edge."""
        rule = _rule(self._unknowns, _FINEST[self._unknowns])
        cells = np.round(rule.grid / rule.step).astype(int)
        relative = masses - masses.max(axis=1, keepdims=True)
        if (relative[:, -2 * self._unknowns :] > np.log(1e-6 / self.size)).any():
            return True
        grid = np.full(
            (len(masses), *[2 * cells.max() + 1] * self._unknowns, masses.shape[-1]), -1e3
        )
        grid[:, *(cells + cells.max())] = np.maximum(relative, -1e3)
        axes = tuple(range(1, 1 + self._unknowns))
        peaks = (grid == ndimage.maximum_filter(grid, 3, axes=axes)) & (grid > -_NEGLIGIBLE)
        return bool((grid - ndimage.minimum_filter(grid, 3, axes=axes) > 3)[peaks].any())


def _newton_step(heights: NDArray, unknowns: int) -> tuple[NDArray, NDArray, NDArray]:
    """The step, the new root in terms of the old, and whether both changes are slight."""
    ahead, behind = np.split(heights[1:] - heights[0], 2)
    measured = np.isfinite(ahead + behind).all(axis=0)
    uphill = np.sign(np.nan_to_num(np.maximum(ahead, -1e300) - np.maximum(behind, -1e300)))
    slope = np.where(measured, (ahead - behind) / 2, 4 * uphill)[:unknowns]
    bends = np.where(measured, -(ahead + behind), 16.0)
    change = np.zeros((unknowns, *slope.shape))
    last = np.maximum(bends[unknowns - 1], 1 / 16)
    change[-1, -1] = last**-0.5
    if unknowns == 2:
        lean = np.where(measured, (bends[2] - bends[0] - bends[1]) / 2 / last, 0.0)
        change[0, 0] = (
            np.maximum(bends[0] - lean**2 * last, np.maximum(bends[0] / 400, 1 / 16)) ** -0.5
        )
        change[1, 0] = -lean * change[0, 0]
    white = np.einsum("ji...,j...->i...", change, slope)
    step = np.einsum("ij...,j...->i...", change, white)
    # A wall that rises exponentially looks like a very narrow peak, so widths shrink gradually.
    scales = np.moveaxis(np.diagonal(change), -1, 0)
    settled = ((np.abs(white) < 2) & (np.abs(np.log(scales)) < 0.5)).all(axis=0)
    return np.clip(step, -200, 200), change * np.maximum(1, 0.1 / scales), settled
