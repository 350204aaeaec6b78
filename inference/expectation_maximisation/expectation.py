"""The E step: the distribution of the latent variables given the data, as weighted nodes.

Every E step gives values of the latent variables and weights, such that the weighted sum of the
complete-data log density is its expectation. Latent variables that share no term are separate
blocks, and each gets the first method that applies to it.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..adapter import Joint, State, some_of
from ..errors import EvidenceError
from ..gibbs_sampling.conjugate import JointNormal, Normal, conjugate_candidates
from ..gibbs_sampling.rounding import often_rounded
from ..gibbs_sampling.sampler import Gibbs
from ..structure.blanket import Blanket, Group, unflattened, zero_density_for_nan
from ..structure.quadrature import LogDensity, Rule, integrate, misses_a_peak, sum_integers
from .settings import EM


@dataclass(frozen=True)
class Nodes:
    """Latent ``values`` and each term's ``weights``, with the nodes along the last axis."""

    values: State
    weights: dict[str, NDArray]
    log_likelihood: float  # of the block's terms, with its latent variables integrated out


class LatentBlock(ABC):
    """Latent variables and the terms that hold them. A state here is a batch of one."""

    method = ""

    def __init__(
        self, joint: Joint, names: Sequence[str], terms: Sequence[str] | None = None
    ) -> None:
        self.joint, self.names = joint, list(names)
        self.terms = list(joint.terms_using(names) if terms is None else terms)
        self._densities = joint.terms(self.terms)

    @abstractmethod
    def expect(self, state: State) -> Nodes: ...

    def doubt(self, state: State, rng: np.random.Generator) -> str | None:
        """Why this method cannot be trusted at these parameters, if it cannot."""
        return None

    def log_densities(self, state: State) -> NDArray:
        terms = self._densities(state)
        totals = [term.reshape(-1, term.shape[-1]).sum(axis=0) for term in terms]
        return zero_density_for_nan(np.sum(totals, axis=0))

    def evenly(self, values: State, log_likelihood: float) -> Nodes:
        count = max((x.shape[-1] for x in values.values()), default=1)
        return Nodes(values, dict.fromkeys(self.terms, np.full(count, 1 / count)), log_likelihood)


class Complete(LatentBlock):
    """Terms with nothing missing."""

    def expect(self, state: State) -> Nodes:
        return self.evenly({}, float(self.log_densities(state)[0]))


class Quadratic(LatentBlock):
    """The log density is quadratic, so points with the right mean and covariance are exact."""

    method = "exact, as a Gaussian"

    def __init__(self, conditional: Normal) -> None:
        super().__init__(conditional.joint, conditional.names)
        self.conditional = conditional

    def expect(self, state: State) -> Nodes:
        conditional = self.conditional
        mean, spread = parameters = conditional.parameters(state)
        if not np.isfinite(mean).all():
            return self.evenly({}, -np.inf)
        if isinstance(conditional, JointNormal):
            spread = math.sqrt(len(mean)) * np.linalg.inv(spread[0])
        joint = conditional.model_log_density(state, mean[:, None])[0]
        log_likelihood = (joint - conditional.log_density(parameters, mean[:, None])).item()
        nodes = np.hstack([mean + spread, mean - spread])
        return self.evenly(conditional.shaped(nodes), log_likelihood)

    def doubt(self, state: State, rng: np.random.Generator) -> str | None:
        return None if self.conditional.agrees(state, rng) else "it is not Gaussian at the estimate"


class Independent(LatentBlock):
    """One variable whose elements are independent given the data: a sum or integral for each."""

    def __init__(self, blanket: Blanket, group: Group, probes: State) -> None:
        super().__init__(blanket.joint, [blanket.name])
        self.blanket, self.group = blanket, group
        self.method = "exact, by " + ("enumeration" if blanket.discrete else "quadrature")
        self._shapes = [term.shape[:-1] for term in self._densities(probes)]
        mark = self.joint.intervals.get(blanket.name)
        self._counts = mark.count.ravel() if mark else np.ones(blanket.size)
        self._guess = blanket.free(probes)[:, 0], np.ones(blanket.size)

    def _integrand(self, state: State) -> LogDensity:
        return lambda nodes: self.group.sums(self.blanket.terms(state, nodes[..., None]))[..., 0]

    def rule(self, state: State) -> Rule:
        blanket, f = self.blanket, self._integrand(state)
        if blanket.choices is not None:
            nodes = np.tile(blanket.choices, (blanket.size, 1))
            return Rule.of(nodes, f(nodes))
        rule = sum_integers(f, self._guess[0]) if blanket.discrete else integrate(f, *self._guess)
        self._guess = rule.moments() if rule.accurate else self._guess
        return rule

    def expect(self, state: State) -> Nodes:
        rule = self.rule(state)
        # A node of no weight may have no density either, and 0 times infinity is not 0.
        heaviest = np.take_along_axis(rule.nodes, rule.weights.argmax(axis=1)[:, None], axis=1)
        weighty = rule.weights > (0 if self.blanket.discrete else 1e-20)
        nodes = np.where(weighty, rule.nodes, heaviest)
        weights = np.where(weighty, rule.weights, 0.0) * self._counts[:, None]
        by_term = {
            term: weights[owner].reshape(*shape, -1)
            for term, owner, shape in zip(self.terms, self.group.owners, self._shapes, strict=False)
        }
        values = {self.blanket.name: self.blanket.values(state, nodes[..., None])[..., 0]}
        log_likelihood = float(self._counts @ rule.log_integrals)
        if mark := self.joint.intervals.get(self.blanket.name):
            # Every element carries a share of the grouping coefficient, which counts only once.
            log_likelihood -= mark.log_ways * (self._counts.mean() - 1)
        return Nodes(values, by_term, log_likelihood)

    def doubt(self, state: State, rng: np.random.Generator) -> str | None:
        rule = self.rule(state)
        if not rule.accurate:
            return "its density is too rough or too spread out to integrate"
        if not self.blanket.discrete and misses_a_peak(self._integrand(state), rule):
            return "its density has a second, distant peak"
        if self.blanket.is_independent(self.group, state | self.expect(state).values, rng):
            return None
        return "its elements are not independent at the estimate"


class Combinations(LatentBlock):
    """A few discrete values that depend on each other: weigh every combination of them."""

    method = "exact, by enumeration"

    def __init__(self, blankets: list[Blanket], choices: list[NDArray]) -> None:
        super().__init__(blankets[0].joint, [blanket.name for blanket in blankets])
        rows = np.array(list(itertools.product(*choices))).T
        self._values = unflattened(rows, {blanket.name: blanket.shape for blanket in blankets})

    def expect(self, state: State) -> Nodes:
        log_densities = self.log_densities(state | self._values)[None]
        rule = Rule.of(log_densities, log_densities)
        kept = np.flatnonzero(rule.weights[0])
        weights = dict.fromkeys(self.terms, np.asarray(rule.weights[0, kept]))
        return Nodes(some_of(self._values, kept), weights, float(rule.log_integrals[0]))


class Simulated(LatentBlock):
    """Gibbs chains that carry on from one E step to the next (Wei and Tanner 1990)."""

    method = "Monte Carlo, by Gibbs sampling"

    def __init__(self, joint: Joint, names: Sequence[str], rng: np.random.Generator) -> None:
        super().__init__(joint, names)
        for name in names:
            if name in joint.intervals and not joint.intervals[name].one_each:
                raise EvidenceError(f"A Monte Carlo E step needs '{name}' declared without count=.")
        self.sampler, self._rng, self.sweeps = Gibbs(joint, only=names), rng, 1
        self.chains = int(np.clip(120_000 // sum(map(joint.size, names)), 32, 256))
        self._state: State = {}

    def expect(self, state: State) -> Nodes:
        fixed = {
            n: np.repeat(x, self.chains, axis=-1) for n, x in state.items() if n not in self.names
        }
        settling = 2 if self._state else EM.settling_sweeps
        if not self._state:
            starts = {name: x[..., 0] for name, x in fixed.items()}
            self._state = self.joint.valid_states(self.chains, self._rng, starts)
        current, kept = self._state | fixed, []
        for sweep in range(-settling, self.sweeps):
            current = self.sampler.sweep(current, self._rng, tuning=sweep < 0)
            kept += [current] * (sweep >= 0)
        self._state = current
        values = {name: np.concatenate([x[name] for x in kept], axis=-1) for name in self.names}
        return self.evenly(values, 0.0)

    def doubt(self, state: State, rng: np.random.Generator) -> str | None:
        if any(often_rounded(self._state[name]) for name in self.names):
            return "its draws round to 0 or 1"
        agreed = self.sampler.recheck(some_of(self._state, slice(32)))
        return None if agreed else "a conditional failed its check at the estimate"


def _connected(joint: Joint, latent: Sequence[str]) -> list[list[str]]:
    blocks: list[set[str]] = []
    for name in latent:
        linked = {name, *joint.neighbours(name)} & set(latent)
        touched = [block for block in blocks if block & linked]
        blocks = [*(block for block in blocks if block not in touched), linked.union(*touched)]
    return [[name for name in joint.shapes if name in block] for block in blocks]


def _exact_blocks(joint: Joint, names: list[str], probes: State) -> Iterator[LatentBlock]:
    rng = np.random.default_rng(0)
    for conditional in conjugate_candidates(joint, names, probes):
        if isinstance(conditional, Normal) and conditional.agrees(probes, rng):
            yield Quadratic(conditional)
    if any(joint.is_multivariate(name) or name in joint.graph.transforms for name in names):
        return
    blankets = [Blanket(joint, name, probes) for name in names]
    if len(names) == 1 and (group := blankets[0].group(np.arange(blankets[0].size), probes)):
        block = Independent(blankets[0], group, probes)
        if any(block.rule(some_of(probes, [i])).accurate for i in range(4)):
            yield block
    choices = [b.choices for b in blankets if b.choices is not None for _ in range(b.size)]
    finite = all(blanket.choices is not None for blanket in blankets)
    if finite and sum(math.log(len(x)) for x in choices) <= math.log(EM.most_combinations):
        yield Combinations(blankets, choices)


def blocks_of(
    joint: Joint, latent: Sequence[str], probes: State, rng: np.random.Generator, exact: bool
) -> list[LatentBlock]:
    """The exact blocks, and last one Monte Carlo block for whatever is left."""
    blocks: list[LatentBlock] = []
    rest: list[str] = []
    for names in _connected(joint, latent):
        block = next(_exact_blocks(joint, names, probes), None) if exact else None
        blocks += [block] if block else []
        rest += [] if block else names
    return [*blocks, Simulated(joint, rest, rng)] if rest else blocks
