"""One variable's conditional density, split into elements that are independent given the rest.

Up to a constant, the conditional is the product of the terms that hold the variable: its own and
its children's, whose other variables are its Markov blanket (Pearl 1988). Elements that never meet
in one element of a term are independent given the rest. One evaluation of the terms then serves a
whole group of them, so that a thousand labels cost about as much as one.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ..adapter import Joint, State
from ..gibbs_sampling.rounding import censored_among, log_correction

_MOST_ENUMERATED = 1000  # values of one element


def zero_density_for_nan(log_density: NDArray) -> NDArray:
    return np.where(log_density < np.inf, log_density, -np.inf)


def unflattened(flat: NDArray, shapes: Mapping[str, tuple[int, ...]]) -> State:
    """Several variables, from their elements stacked in order along the first axis."""
    state, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        state[name], start = flat[start:stop].reshape(*shape, *flat.shape[1:]), stop
    return state


@dataclass(frozen=True)
class Group:
    """Elements of a variable, no two of which meet in an element of any term."""

    elements: NDArray
    owners: list[NDArray]  # for each element of each term, a position in ``elements``
    adders: list[Any]  # the same as matrices, or None for the identity

    @classmethod
    def of(cls, elements: NDArray, owners: list[NDArray]) -> "Group":
        def adder(owner: NDArray) -> Any:
            columns = np.arange(len(owner))
            if len(elements) == 1 or np.array_equal(owner, np.arange(len(elements))):
                return None
            return sparse.csr_array(
                (np.ones(len(owner)), (owner, columns)), (len(elements), len(owner))
            )

        return cls(elements, owners, [adder(owner) for owner in owners])

    def sums(self, terms: list[NDArray]) -> NDArray:
        """Each element's share of the terms, as (elements, candidates, batch)."""
        total: Any = 0.0
        for term, adder in zip(terms, self.adders, strict=True):
            rows = term.reshape(-1, term.shape[-2] * term.shape[-1])
            if len(self.elements) == 1:
                rows = rows.sum(axis=0, keepdims=True)
            total = total + (rows if adder is None else adder @ rows)
        return zero_density_for_nan(total).reshape(-1, *terms[0].shape[-2:])


class Blanket:
    """The terms that hold a variable, as functions of its free value, flattened.

    The draws of the variables in ``censoring`` are censored, as ``gibbs_rounding`` describes.
    """

    def __init__(
        self, joint: Joint, name: str, probes: State, censoring: Collection[str] = ()
    ) -> None:
        self.joint, self.name, self.discrete = joint, name, joint.is_discrete(name)
        self.term_names = joint.terms_using([name])
        self._terms, self._censoring = joint.free_terms(name), censoring
        self._to_free, self._from_free = joint.to_free(name), joint.from_free(name)
        self._bounded = joint.is_bounded(name)
        self.shape = self._to_free(probes)[0].shape[:-1]
        self.size = math.prod(self.shape)
        ends = joint.finite_range(name, probes) if self.discrete else None
        few = ends is not None and ends[1] - ends[0] < _MOST_ENUMERATED
        self.choices = np.arange(ends[0], ends[1] + 1) if ends and few else None

    def free(self, state: State) -> NDArray:
        """The variable's free value, as (elements, batch)."""
        free = self._to_free(state)[0] if self._bounded else state[self.name]
        return free.reshape(self.size, -1)

    def values(self, state: State, candidates: NDArray) -> NDArray:
        """The variable's value for free ``candidates``, which are (elements, K, batch)."""
        shaped = self._shaped(candidates)
        return self._from_free.over(state, shaped)[0] if self._bounded else shaped[self.name]

    def _shaped(self, candidates: NDArray) -> State:
        return unflattened(candidates, {self.name: self.shape})

    def terms(self, state: State, candidates: NDArray) -> list[NDArray]:
        terms = self._terms.over(state, self._shaped(candidates))
        if not self._censored_children(state):
            return terms
        return self._corrected(terms, state, {self.name: self.values(state, candidates)})

    def terms_at_values(self, state: State, values: State) -> list[NDArray]:
        """The same at values on the variable's own scale, and so with no Jacobian."""
        terms = self.joint.terms(self.term_names).over(state, values)
        return self._corrected(terms, state, values)

    def _censored_children(self, state: State) -> list[str]:
        children = [x for x in self.term_names if x in self._censoring and x != self.name]
        return censored_among(self.joint, children, state)

    def _corrected(self, terms: list[NDArray], state: State, values: State) -> list[NDArray]:
        for child in self._censored_children(state):
            place = self.term_names.index(child)
            terms[place] = terms[place] + log_correction(self.joint, child, state, values)
        return terms

    def log_densities(self, state: State, free: NDArray, group: Group, tried: NDArray) -> NDArray:
        """The unnormalised log conditional of each of the group's elements at ``tried``."""
        if len(group.elements) < self.size:
            whole = np.repeat(free[:, None], tried.shape[1], axis=1)
            whole[group.elements] = tried
            tried = whole
        return group.sums(self.terms(state, tried))

    def _moved(self, free: NDArray, rng: np.random.Generator) -> NDArray:
        if self.choices is not None:
            low, count = self.choices[0], len(self.choices)
            return low + (free - low + rng.integers(1, max(count, 2), free.shape)) % count
        if self.discrete:
            return free + rng.choice([-2, -1, 1, 2], free.shape)
        return free + rng.normal(size=free.shape) * (0.5 + 1e-3 * np.abs(free))

    def group(self, elements: NDArray, probes: State) -> Group | None:
        """These elements as a group, if the graph shows them independent given everything else."""
        example = probes | {self.name: self.free(probes).reshape(*self.shape, -1)}
        owners = self._terms.owners(self.name, elements, example)
        return None if owners is None else Group.of(elements, [x.clip(0) for x in owners])

    def singles(self, probes: State) -> list[Group]:
        terms = self.terms(probes, self.free(probes)[:, None])
        owners = [np.zeros(math.prod(term.shape[:-2]), int) for term in terms]
        return [Group(np.array([i]), owners, [None] * len(owners)) for i in range(self.size)]

    def groups(self, probes: State) -> list[Group]:
        """All elements at once, or else alternate ones as in a Markov chain, or else singly."""
        for stride in (1, 2)[: self.size - 1]:
            parts = [np.arange(start, self.size, stride) for start in range(stride)]
            found = [group for part in parts if (group := self.group(part, probes))]
            if len(found) == stride:
                return found
        return self.singles(probes)

    def is_independent(self, group: Group, state: State, rng: np.random.Generator) -> bool:
        """Whether, at these states too, moving some elements leaves the others' shares alone."""
        free = self.free(state)
        old = free[group.elements][:, None]
        moved = rng.random((len(old), 4, old.shape[-1])) < 0.5
        new = np.where(moved, self._moved(np.broadcast_to(old, moved.shape), rng), old)
        before, after = (self.log_densities(state, free, group, x) for x in (old, new))
        return bool((moved | np.isclose(after, before, rtol=1e-10, atol=1e-8)).all())
