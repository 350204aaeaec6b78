"""Ways to draw one variable given all the others that need no conjugacy.

A variable with no children is drawn from its own distribution. One with few values is drawn by
weighing them all. Any other is slice sampled (Neal 2003): draw a height under the density at the
current value, widen an interval until both its ends are below that height, and then draw from the
interval, shrinking it at each miss. This needs no normalising constant, and a poor width costs only
time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from ..adapter import Function, Joint, State, batch_size
from ..errors import EvidenceError
from ..structure.blanket import Blanket, Group
from ..structure.quadrature import integrate, sum_integers
from .rounding import censored
from .settings import GIBBS
from .wording import formulas


class Update(ABC):
    """One variable's full conditional."""

    censors = False  # whether its draws stop at the limits in ``rounding.py``

    def __init__(self, joint: Joint, name: str) -> None:
        self.joint, self.name, self.subject = joint, name, name

    @abstractmethod
    def draw(self, state: State, rng: np.random.Generator) -> NDArray: ...

    @abstractmethod
    def agrees(self, state: State, rng: np.random.Generator) -> bool:
        """Whether what was derived matches the model's own density at these states."""

    @abstractmethod
    def describe(self, probes: State) -> str: ...

    @abstractmethod
    def density(self, state: State, element: int, points: NDArray) -> NDArray:
        """One element's normalised conditional density, as (points, batch)."""

    def adapt(self) -> None:  # noqa: B027
        """Learn from the last draw. Called only while tuning."""

    def _with_element(self, state: State, element: int, points: NDArray) -> State:
        value = state[self.name]
        flat = np.repeat(value.reshape(-1, 1, value.shape[-1]), len(points), axis=1)
        flat[element] = points[:, None]
        return {self.name: flat.reshape(*value.shape[:-1], *flat.shape[1:])}


class FromPrior(Update):
    """A variable on which nothing depends has its own distribution as its full conditional."""

    def __init__(self, joint: Joint, name: str, draw: Function) -> None:
        super().__init__(joint, name)
        self._draw, self._facts = draw, joint.facts(name)
        self.censors = self._facts.poles is not None

    def draw(self, state: State, rng: np.random.Generator) -> NDArray:
        return censored(self._facts, self._draw(state, rng)[0])

    def agrees(self, state: State, rng: np.random.Generator) -> bool:
        return True  # it is the model's own distribution, so nothing was matched

    def describe(self, probes: State) -> str:
        joint, names = self.joint, self._facts.parameter_names
        parameters = joint.parameters(self.name)(probes) if joint.family(self.name) else []
        written = formulas(parameters, probes, joint.neighbours(self.name))
        note = f" as ({', '.join(names)})" if names else ""
        return joint.title(self.name) + (f"({written}){note}" if written else ", as declared")

    def density(self, state: State, element: int, points: NDArray) -> NDArray:
        if self.joint.is_multivariate(self.name):
            raise EvidenceError(f"An element of '{self.name}' has no density of its own here.")
        own = self.joint.terms([self.name]).over(state, self._with_element(state, element, points))
        return np.exp(own[0].reshape(-1, *own[0].shape[-2:])[element])


class Elementwise(Update):
    """Updates a group of independent elements at a time."""

    def __init__(self, blanket: Blanket, groups: list[Group]) -> None:
        super().__init__(blanket.joint, blanket.name)
        self.blanket, self.groups = blanket, groups

    @abstractmethod
    def _redrawn(
        self, state: State, free: NDArray, group: Group, rng: np.random.Generator
    ) -> NDArray: ...

    def draw(self, state: State, rng: np.random.Generator) -> NDArray:
        free = self.blanket.free(state).copy()
        for group in self.groups:
            free[group.elements] = self._redrawn(state, free, group, rng)
        return self.blanket.values(state, free[:, None])[..., 0, :]

    def agrees(self, state: State, rng: np.random.Generator) -> bool:
        groups = [group for group in self.groups if len(group.elements) > 1]
        return all(self.blanket.is_independent(group, state, rng) for group in groups)

    def _manner(self) -> str:
        size, groups = self.blanket.size, len(self.groups)
        if size == 1 or groups == size:
            return ", one element at a time" * (size > 1)
        return f", all {size} elements at once" if groups == 1 else ", alternate elements at once"

    def density(self, state: State, element: int, points: NDArray) -> NDArray:
        blanket, joint = self.blanket, self.joint
        coupled = joint.is_multivariate(self.name) or self.name in joint.graph.transforms
        if coupled and joint.is_bounded(self.name):
            raise EvidenceError(
                f"The elements of '{self.name}' constrain each other, so no conditional density is "
                "worked out for one. Use a histogram of the draws."
            )
        free, alone = blanket.free(state), blanket.singles(state)[element]

        def log_density(nodes: NDArray) -> NDArray:
            return blanket.log_densities(state, free, alone, nodes.T[None])[0].T

        if blanket.discrete:
            rule = sum_integers(log_density, free[element])
        else:
            rule = integrate(log_density, free[element], np.ones(batch_size(state)))
        if not rule.accurate:
            raise EvidenceError(f"The conditional of '{self.name}' is too rough to normalise.")
        terms = blanket.terms_at_values(state, self._with_element(state, element, points))
        total = Group(alone.elements, [], [None] * len(terms)).sums(terms)[0]
        if joint.is_bounded(self.name):  # the other elements' Jacobians are in the integral too
            jacobians = blanket.terms(state, free[:, None])[-1].reshape(-1, free.shape[-1])
            total += jacobians.sum(axis=0) - jacobians[min(element, len(jacobians) - 1)]
        return np.exp(total - rule.log_integrals)


class Enumerated(Elementwise):
    """Weigh every value that an element can take."""

    def __init__(self, blanket: Blanket, groups: list[Group], choices: NDArray) -> None:
        super().__init__(blanket, groups)
        self.choices = choices

    def _table(self, state: State, free: NDArray, group: Group) -> NDArray:
        shape = (len(group.elements), len(self.choices), free.shape[-1])
        tried = np.empty(shape, int)
        tried[...] = self.choices[:, None]
        return self.blanket.log_densities(state, free, group, tried)

    def _redrawn(
        self, state: State, free: NDArray, group: Group, rng: np.random.Generator
    ) -> NDArray:
        table = self._table(state, free, group).swapaxes(0, 1).copy()
        running = np.exp(table - table.max(axis=0)).cumsum(axis=0)
        if not (running[-1] > 0).all():
            raise ValueError("every value has zero probability")
        return self.choices[(running < (1 - rng.random(running.shape[1:])) * running[-1]).sum(0)]

    def describe(self, probes: State) -> str:
        return f"Categorical, by enumerating {len(self.choices)} values{self._manner()}"

    def density(self, state: State, element: int, points: NDArray) -> NDArray:
        table = self._table(state, self.blanket.free(state), self.blanket.singles(state)[element])
        return (points[:, None] == self.choices) @ softmax(table[0], axis=0)


class Slice(Elementwise):
    """Slice sampling on the unbounded scale.

    An integer is the floor of a real number spread evenly over the unit interval above it.
    """

    def __init__(self, blanket: Blanket, groups: list[Group]) -> None:
        super().__init__(blanket, groups)
        self.widths, self._jumps = np.full((2, blanket.size, 1), 2.0)

    def adapt(self) -> None:
        self.widths = 0.8 * self.widths + 0.2 * GIBBS.slice_width * self._jumps

    def _redrawn(
        self, state: State, free: NDArray, group: Group, rng: np.random.Generator
    ) -> NDArray:
        discrete = self.blanket.discrete

        def log_density(x: NDArray) -> NDArray:
            tried = np.floor(x).astype(int) if discrete else x
            return self.blanket.log_densities(state, free, group, tried)

        old = free[group.elements]
        old = old + rng.random(old.shape) if discrete else old
        new = _slice_step(log_density, old, self.widths[group.elements], rng)
        self._jumps[group.elements] = np.abs(new - old).mean(axis=1, keepdims=True)
        return np.floor(new) if discrete else new

    def describe(self, probes: State) -> str:
        return f"no standard form, by slice sampling{self._manner()}"


def _slice_step(
    log_density: Callable[[NDArray], NDArray], x: NDArray, width: NDArray, rng: np.random.Generator
) -> NDArray:
    left = x - width * rng.random(x.shape)
    heights = log_density(np.stack([x, left, left + width], axis=1))
    level = heights[:, 0] - rng.standard_exponential(x.shape)
    # The steps allowed are split at random between the ends, which keeps the move reversible.
    leftward = rng.integers(GIBBS.most_steps_out, size=x.shape)
    allowed = np.stack([leftward, GIBBS.most_steps_out - 1 - leftward], axis=1)
    ends, outward = np.stack([left, left + width], axis=1), np.stack([-width, width], axis=1)
    going = (heights[:, 1:] > level[:, None]) & (allowed > 0)
    while going.any():
        ends, allowed = ends + going * outward, allowed - going
        going &= (log_density(ends) > level[:, None]) & (allowed > 0)
    left, right, new, waiting = ends[:, 0], ends[:, 1], x, np.ones(x.shape, bool)
    for _ in range(GIBBS.most_shrinks):
        tried = np.where(waiting, left + (right - left) * rng.random(x.shape), new)
        inside = log_density(tried[:, None])[:, 0] > level
        new, waiting = np.where(waiting & inside, tried, new), waiting & ~inside
        if not waiting.any():
            break
        left, right = np.where(tried < x, tried, left), np.where(tried < x, right, tried)
    return new
