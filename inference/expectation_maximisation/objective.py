"""A model as EM sees it: a point of parameters, an E step there, and the resulting Q function.

Each block of latent variables gives weighted nodes. Q at other parameters is the complete-data log
density summed over those nodes with those weights, so one compiled function gives Q and its
gradient, whichever kind of E step made the nodes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..adapter import Function, Joint, ModelGraph, State, some_of
from ..errors import EvidenceError
from ..gibbs_sampling.settings import GIBBS
from ..structure.blanket import unflattened
from .expectation import Complete, LatentBlock, Nodes, Simulated, blocks_of
from .settings import EM


@dataclass(frozen=True)
class Expectation:
    """An E step at ``point``, which holds the parameters on their unbounded scale."""

    point: NDArray
    nodes: list[Nodes]
    log_likelihood: float
    log_prior: float  # for maximum likelihood, zero wherever the parameters are allowed

    @property
    def objective(self) -> float:
        total = self.log_likelihood + self.log_prior
        return total if total < np.inf else -np.inf


def _latent_names(graph: ModelGraph, latent: Sequence[str] | str | None) -> list[str]:
    imputed = [name for name in graph.free if name.endswith("_unobserved")]
    if latent is None:
        discrete = [n for n, x in graph.free.items() if not x.type.dtype.startswith("float")]
        latent = [*discrete, *(mark.name for mark in graph.intervals.values())]
        if not (latent or imputed):
            raise EvidenceError("Say which variables are latent in latent=, or use optimize().")
    names = [latent] if isinstance(latent, str) else [getattr(x, "name", x) for x in latent]
    for name in names:
        if name not in graph.free:
            raise ValueError(f"latent names '{name}'; the free variables are {[*graph.free]}.")
    return [name for name in graph.free if name in names or name in imputed]


def _one_unit_each(graph: ModelGraph, latent: list[str]) -> ModelGraph:
    """Other marked variables are integrated out. The E step weights these by their counts."""
    graph = graph.integrated(keep=latent)
    bounds = {term: x.log_indicator(graph.free[x.name]) for term, x in graph.intervals.items()}
    return replace(graph, likelihood_terms=graph.likelihood_terms | bounds)


class Incomplete:
    """A model whose free variables are split into latent ones and parameters."""

    def __init__(
        self,
        graph: ModelGraph,
        latent: Sequence[str] | str | None,
        with_prior: bool,
        exact: bool,
        rng: np.random.Generator,
    ) -> None:
        self.latent = _latent_names(graph, latent)
        self.joint = joint = Joint(_one_unit_each(graph, self.latent))
        self.with_prior, graph = with_prior, joint.graph
        others = [name for name in graph.free if name not in self.latent]
        hidden = joint.terms_using(self.latent)
        seen = [term for term in [*graph.observed, *graph.likelihood_terms] if term not in hidden]
        prior = [term for term in [*others, *graph.prior_terms] if term not in hidden]
        used = {name for term in [*hidden, *seen] for name in joint.uses[term]}
        used |= {name for other in used & {*others} for name in joint.to_free(other).names}
        self.parameters = [name for name in others if with_prior or name in used]
        self._refuse_misfits(hidden, seen)
        self.probes = joint.valid_states(GIBBS.probes, np.random.default_rng(0))
        self._rest = some_of(self.probes, [0])
        self.blocks = blocks_of(joint, self.latent, self.probes, rng, exact)
        self.simulated = next((x for x in self.blocks if isinstance(x, Simulated)), None)
        self.blocks += [Complete(joint, [], seen)] if seen else []
        prior = prior if with_prior else [term for term in prior if term in graph.prior_terms]
        self._prior = Complete(joint, [], prior) if prior else None
        self._to_free = {name: joint.to_free(name) for name in self.parameters}
        self._from_free = {name: joint.from_free(name) for name in self.parameters}
        self._shapes = {name: f(self._rest)[0].shape[:-1] for name, f in self._to_free.items()}
        self.owners = [
            name for name, shape in self._shapes.items() for _ in range(math.prod(shape))
        ]
        """The parameter that each coordinate of a point belongs to."""
        self.bounded = np.array([joint.is_bounded(name) for name in self.owners])
        if len(self.owners) > EM.most_parameters:
            raise EvidenceError(
                f"EM takes at most {EM.most_parameters} parameters, and this model has "
                f"{len(self.owners)}. Should one of {self.parameters} be in latent=?"
            )
        self._sums: dict[LatentBlock, Function] = {}

    def _refuse_misfits(self, hidden: list[str], seen: list[str]) -> None:
        joint = self.joint
        if not self.parameters:
            raise EvidenceError("Every variable is latent, so EM has no parameter to estimate.")
        if not (seen or {*hidden} & {*joint.graph.observed, *joint.graph.likelihood_terms}):
            raise EvidenceError("The model has no data, so it has no likelihood to maximise.")
        for name in joint.shapes:
            if name in self.latent:
                if moving := {*joint.to_free(name).names} & {*self.parameters}:
                    raise EvidenceError(
                        f"The range of '{name}' depends on '{min(moving)}', and EM cannot move a "
                        "bound on a latent variable. Declare it on a fixed range, and scale it."
                    )
            elif joint.is_discrete(name):
                raise EvidenceError(f"'{name}' is discrete, so it must be listed in latent=.")
            elif name in hidden:
                raise EvidenceError(
                    f"The distribution of '{name}' depends on a latent variable, so it is not a "
                    "parameter. List it in latent= too."
                )

    def points_of(self, state: State) -> NDArray:
        """Points as the columns of a matrix."""
        parts = [function(state)[0] for function in self._to_free.values()]
        return np.concatenate([x.reshape(-1, x.shape[-1]) for x in parts])

    def _free(self, points: NDArray) -> State:
        return unflattened(points.reshape(len(points), -1), self._shapes)

    def state_at(self, points: NDArray) -> State:
        """The parameters' own values. The other variables are there too, with arbitrary ones."""
        state = dict(self._rest)
        for name, free in self._free(points).items():
            state[name] = self._from_free[name](state | {name: free})[0]
        return state

    def values_at(self, points: NDArray) -> State:
        """The parameters, and the deterministics that depend on nothing else."""
        graph, state = self.joint.graph, self.state_at(points)
        derived = [
            name
            for name, x in graph.deterministics.items()
            if {*graph.free_ancestors([x], direct=True)} <= {*self.parameters}
        ]
        found = dict(zip(derived, self.joint.deterministics(derived)(state), strict=True))
        return {name: state[name] for name in self.parameters} | found

    def _log_prior(self, state: State) -> float:
        value = self._prior.expect(state).log_likelihood if self._prior else 0.0
        return value if self.with_prior or value == -np.inf else 0.0

    def expect(self, point: NDArray, draws_of: Expectation | None = None) -> Expectation:
        """The E step. With ``draws_of``, a Monte Carlo block keeps the draws that it had there."""
        state = self.state_at(point)
        nodes = [
            draws_of.nodes[i] if draws_of and block is self.simulated else block.expect(state)
            for i, block in enumerate(self.blocks)
        ]
        return Expectation(
            point, nodes, sum(x.log_likelihood for x in nodes), self._log_prior(state)
        )

    def by_node(self, point: NDArray, block: LatentBlock, nodes: Nodes) -> tuple[NDArray, NDArray]:
        """Each node's weighted share of a block's Q function, and of its gradient."""
        if block not in self._sums:
            ranks = {term: weights.ndim - 1 for term, weights in nodes.weights.items()}
            self._sums[block] = self.joint.weighted_sum(ranks, self.parameters)
        weights = {f"{term} weights": x for term, x in nodes.weights.items()}
        value, *slopes = self._sums[block](self._rest | self._free(point) | nodes.values | weights)
        return value, np.concatenate([x.reshape(-1, len(value)) for x in slopes])

    def q(self, point: NDArray, given: Expectation) -> tuple[float, NDArray]:
        """The expected complete-data objective at ``point``, and its gradient."""
        pairs = list(zip(self.blocks, given.nodes, strict=True))
        if self._prior and self.with_prior:
            pairs.append((self._prior, self._prior.evenly({}, 0.0)))
        parts = [self.by_node(point, block, nodes) for block, nodes in pairs]
        value = sum(float(values.sum()) for values, _ in parts)
        if self._prior and not self.with_prior:
            value += self._log_prior(self.state_at(point))
        return value, np.sum([slopes.sum(axis=1) for _, slopes in parts], axis=0)

    def simulated_nodes(self, given: Expectation) -> tuple[Simulated, Nodes]:
        assert self.simulated is not None
        return self.simulated, given.nodes[self.blocks.index(self.simulated)]
