"""Conjugate full conditionals, read from the factors that hold a variable.

A variable v is conjugate when every factor is a simple function of it: a power of v or of 1 - v
inside a logarithm, a rate proportional to a power of v, or a Gaussian residual that is linear in v
(Gelfand and Smith 1990). Evaluating the factors at a few chosen values gives those powers and
slopes. Evaluating them at v = (1, 2, 3, ...) shows which element of v each one holds, even where a
label chooses it, as in ``mean[label]``. Nothing is taken on trust: ``agrees`` sets each derived
density against the model's own.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..adapter import Conditional, Joint, State
from ..structure.blanket import unflattened
from .rounding import ALMOST_ONE, TINY
from .settings import GIBBS
from .updates import Update
from .wording import formulas

_FAR = 2.0**64  # a linear function's slope, measured over this distance, loses no digit


class Conjugate(Update):
    """Parameters are arrays of (elements, batch)."""

    family = ""

    def __init__(self, joint: Joint, names: Sequence[str]) -> None:
        super().__init__(joint, names[0])
        factors = joint.factors(names)
        assert factors is not None
        self._factors, self._logs, self._rates = factors
        self.names, self.size = list(names), sum(map(joint.size, names))
        self._terms = joint.terms(joint.terms_using(names))
        self._shapes = {name: joint.shapes[name] for name in names}
        self.censors = joint.facts(self.name).poles is not None
        self._probes = self.shaped(self.probe_values()[..., None])

    @abstractmethod
    def probe_values(self) -> NDArray:
        """Where to evaluate the factors, as (elements, probes)."""

    @abstractmethod
    def parameters(self, state: State) -> tuple[NDArray, ...]: ...

    @abstractmethod
    def sample(self, parameters: Any, rng: np.random.Generator) -> NDArray: ...

    @abstractmethod
    def log_density(self, parameters: Any, x: NDArray) -> NDArray:
        """The normalised log density at ``x``, which is (elements, K, batch), as (K, batch)."""

    @abstractmethod
    def wander(self, x: NDArray, noise: NDArray) -> NDArray:
        """Allowed values far from ``x``, at which to test the density."""

    def shaped(self, flat: NDArray) -> State:
        return unflattened(flat, self._shapes)

    def _columns(self, *values: Any) -> NDArray:
        """Probes, of which the last tells the elements apart and is needless for a scalar."""
        used = values[: len(values) - (self.size == 1)]
        return np.stack([np.broadcast_to(np.asarray(x, float), self.size) for x in used], axis=1)

    def _evaluated(self, state: State) -> tuple[Any, list[NDArray], list[NDArray]]:
        """The (weight, base) pairs, rates and residuals, each as (terms, probes, batch)."""
        parts = [x.reshape(-1, *x.shape[-2:]) for x in self._factors.over(state, self._probes)]
        logs, rates = 2 * self._logs, 2 * self._logs + self._rates
        pairs = zip(parts[0:logs:2], parts[1:logs:2], strict=True)
        return [(weight[:, 0], base) for weight, base in pairs], parts[logs:rates], parts[rates:]

    def _gathered(self, ordinal: NDArray, *amounts: NDArray) -> list[NDArray]:
        """Add each amount to its owner, the element whose place counted from 1 is ``ordinal``."""
        if self.size == 1:
            return [x.sum(axis=0, keepdims=True) for x in amounts]
        batch = ordinal.shape[-1]
        owner = np.fmin(np.fmax(ordinal - 0.5, 0), self.size - 1).astype(int)
        bins = (owner * batch + np.arange(batch)).ravel()
        return [np.bincount(bins, x.ravel(), self.size * batch).reshape(-1, batch) for x in amounts]

    def _exponents(self, logs: Any, batch: int) -> NDArray:
        """The power of each element in the product of the bases, from probes at 1, 2 and a ramp."""
        total = np.zeros((self.size, batch))
        for weight, base in logs:
            power = np.where(weight == 0, 0.0, np.log2(base[:, 1] / base[:, 0]))
            total += self._gathered((base[:, -1] / base[:, 0]) ** (1 / power), weight * power)[0]
        return total

    def draw(self, state: State, rng: np.random.Generator) -> NDArray:
        return self.shaped(self.sample(self.parameters(state), rng))[self.name]

    def model_log_density(self, state: State, x: NDArray) -> tuple[NDArray, NDArray]:
        """The sum of the model's own terms at ``x``, and the size of its rounding error."""
        terms = [t.reshape(-1, *t.shape[-2:]) for t in self._terms.over(state, self.shaped(x))]
        sums, sizes = (np.sum([f(t).sum(axis=0) for t in terms], 0) for f in (np.asarray, np.abs))
        return sums, 1e-10 * sizes

    def agrees(self, state: State, rng: np.random.Generator) -> bool:
        parameters = self.parameters(state)
        if not all(np.isfinite(x).all() for x in parameters):
            return False
        try:
            drawn = np.stack([self.sample(parameters, rng) for _ in range(4)], axis=1)
        except ValueError:
            return False  # a parameter is out of range
        # Draws that round to the edge of their range have lost the digits that are compared.
        near = self.wander(drawn, np.zeros(drawn.shape))
        tried = np.concatenate([near, self.wander(drawn, rng.normal(size=drawn.shape))], axis=1)
        own, rounding = self.model_log_density(state, tried)
        gap = own - self.log_density(parameters, tried)
        allowed = 1e-6 + rounding + rounding[0]
        return bool((np.isfinite(gap) & (np.abs(gap - gap[0]) <= allowed)).all())

    def describe(self, probes: State) -> str:
        written = formulas(self.parameters(probes), probes, self.joint.neighbours(self.name))
        children = [term for term in self.joint.terms_using(self.names) if term not in self.names]
        if written:
            return f"{self.family}({written})"
        return f"{self.family}, by conjugacy with {', '.join(children)}"

    def density(self, state: State, element: int, points: NDArray) -> NDArray:
        own = [x[element, None] for x in self.parameters(state)]
        return np.exp(self.log_density(own, points[None, :, None].astype(float)))


def _beta_log_density(a: NDArray, b: NDArray, x: NDArray) -> NDArray:
    inside = special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)
    return np.where((x >= 0) & (x <= 1), inside, -np.inf)


class Beta(Conjugate):
    family = "Beta"

    def probe_values(self) -> NDArray:
        return self._columns(0.5, 0.75, np.arange(1, self.size + 1) / (self.size + 1))

    def parameters(self, state: State) -> tuple[NDArray, ...]:
        a = b = np.ones((self.size, state[self.name].shape[-1]))
        for weight, base in self._evaluated(state)[0]:
            rises, falls = base[:, 1] > base[:, 0], base[:, 1] < base[:, 0]
            share = base[:, -1] / (2 * base[:, 0])
            ordinal = np.where(rises, share, 1 - share) * (self.size + 1)
            successes, failures = self._gathered(ordinal, weight * rises, weight * falls)
            a, b = a + successes, b + failures
        return a, b

    def sample(self, parameters: Any, rng: np.random.Generator) -> NDArray:
        return np.clip(rng.beta(*parameters), TINY, ALMOST_ONE)

    def log_density(self, parameters: Any, x: NDArray) -> NDArray:
        return _beta_log_density(parameters[0][:, None], parameters[1][:, None], x).sum(axis=0)

    def wander(self, x: NDArray, noise: NDArray) -> NDArray:
        return special.expit(np.clip(special.logit(x) + 4 * noise, -15, 15))


class Gamma(Conjugate):
    """v to the ``power`` is gamma: 1 for a rate or precision, -1 a variance, -2 a deviation."""

    def __init__(self, joint: Joint, names: Sequence[str], power: int) -> None:
        super().__init__(joint, names)
        self.power = power
        self.family = "Gamma" if power > 0 else "InverseGamma"
        self.subject += "²" if abs(power) == 2 else ""

    def probe_values(self) -> NDArray:
        return self._columns(1, 2, np.arange(1, self.size + 1))

    def parameters(self, state: State) -> tuple[NDArray, ...]:
        logs, rates, residuals = self._evaluated(state)
        exponent = self._exponents(logs, state[self.name].shape[-1])
        total = np.zeros(exponent.shape)
        for rate in [*rates, *(0.5 * x**2 for x in residuals)]:
            own = np.where(rate[:, 1] == rate[:, 0], 0.0, rate[:, 0])
            total += self._gathered((rate[:, -1] / rate[:, 0]) ** (1 / self.power), own)[0]
        return (exponent + 1) / self.power, total

    def sample(self, parameters: Any, rng: np.random.Generator) -> NDArray:
        drawn = rng.standard_gamma(parameters[0]) / parameters[1]
        return np.maximum(drawn, TINY) ** (1 / self.power)

    def log_density(self, parameters: Any, x: NDArray) -> NDArray:
        shape, rate = (p[:, None] for p in parameters)
        constant = shape * np.log(rate) - special.gammaln(shape) + math.log(abs(self.power))
        inside = constant + special.xlogy(shape * self.power - 1, x) - rate * x**self.power
        return np.where((x >= 0) & ~np.isnan(inside), inside, -np.inf).sum(axis=0)

    def wander(self, x: NDArray, noise: NDArray) -> NDArray:
        return np.clip(x, 1e-60, 1e60) * np.exp(4 * noise)


class Dirichlet(Conjugate):
    family = "Dirichlet"

    def probe_values(self) -> NDArray:
        return self._columns(1, 2, np.arange(1, self.size + 1))

    def parameters(self, state: State) -> tuple[NDArray, ...]:
        return (self._exponents(self._evaluated(state)[0], state[self.name].shape[-1]) + 1,)

    def _rows(self, flat: NDArray) -> NDArray:
        return flat.reshape(-1, self.joint.shapes[self.name][-1], *flat.shape[1:])

    def _normalised(self, logs: NDArray, floor: float) -> NDArray:
        rows = self._rows(logs)
        shares = np.maximum(special.softmax(rows, axis=1), floor)
        return (shares / shares.sum(axis=1, keepdims=True)).reshape(logs.shape)

    def sample(self, parameters: Any, rng: np.random.Generator) -> NDArray:
        (a,) = parameters  # G(a) = G(a + 1) U^(1/a), whose logarithm cannot underflow
        logs = np.log(rng.standard_gamma(a + 1)) - rng.standard_exponential(a.shape) / a
        return self._normalised(logs, TINY)

    def log_density(self, parameters: Any, x: NDArray) -> NDArray:
        return ((parameters[0][:, None] - 1) * np.log(x)).sum(axis=0) + (
            special.gammaln(self._rows(parameters[0]).sum(axis=1)).sum(axis=0)
            - special.gammaln(parameters[0]).sum(axis=0)
        )

    def wander(self, x: NDArray, noise: NDArray) -> NDArray:
        return self._normalised(np.log(x) + 3 * noise, 1e-8)

    def density(self, state: State, element: int, points: NDArray) -> NDArray:
        (a,) = self.parameters(state)
        total = self._rows(a).sum(axis=1)[element // self.joint.shapes[self.name][-1]]
        return np.exp(_beta_log_density(a[element], total - a[element], points[:, None]))


class Normal(Conjugate):
    """Independent elements, each with a mean and a standard deviation."""

    family = "Normal"

    def probe_values(self) -> NDArray:
        return self._columns(0, _FAR, _FAR * np.arange(1, self.size + 1))

    def parameters(self, state: State) -> tuple[NDArray, ...]:
        precision = pull = np.zeros((self.size, state[self.name].shape[-1]))
        for residual in self._evaluated(state)[2]:
            start = residual[:, 0]
            slope = (residual[:, 1] - start) / _FAR
            ordinal = (residual[:, -1] - start) / (_FAR * slope)
            more, harder = self._gathered(ordinal, slope * slope, -slope * start)
            precision, pull = precision + more, pull + harder
        return pull / precision, precision**-0.5

    def sample(self, parameters: Any, rng: np.random.Generator) -> NDArray:
        return parameters[0] + parameters[1] * rng.standard_normal(parameters[0].shape)

    def log_density(self, parameters: Any, x: NDArray) -> NDArray:
        mean, sd = (p[:, None] for p in parameters)
        return (-0.5 * ((x - mean) / sd) ** 2 - np.log(sd * math.sqrt(2 * math.pi))).sum(axis=0)

    def wander(self, x: NDArray, noise: NDArray) -> NDArray:
        return x + 10 * noise**3 * np.abs(x).max(axis=1, keepdims=True)


class JointNormal(Normal):
    """Correlated elements, of one variable or several: a mean, and U with precision U'U."""

    family = "MultivariateNormal"

    def probe_values(self) -> NDArray:
        return _FAR * np.eye(self.size, self.size + 1, 1)

    def parameters(self, state: State) -> tuple[NDArray, ...]:
        residuals = np.moveaxis(np.concatenate(self._evaluated(state)[2]), -1, 0)
        start = residuals[..., :1]
        design = (residuals[..., 1:] - start) / _FAR
        precision = design.mT @ design
        try:
            root = np.linalg.cholesky(precision, upper=True)
            mean = np.linalg.solve(precision, -design.mT @ start)
        except np.linalg.LinAlgError:
            root = np.full(precision.shape, np.nan)
            mean = root[..., :1]
        return mean[..., 0].T, root

    def sample(self, parameters: Any, rng: np.random.Generator) -> NDArray:
        mean, root = parameters
        return mean + np.linalg.solve(root, rng.standard_normal((*root.shape[:2], 1)))[..., 0].T

    def log_density(self, parameters: Any, x: NDArray) -> NDArray:
        mean, root = parameters
        scores = root @ np.moveaxis(x - mean[:, None], -1, 0)
        volume = np.log(np.diagonal(root, axis1=1, axis2=2) / math.sqrt(2 * math.pi)).sum(axis=1)
        return volume - 0.5 * (scores**2).sum(axis=1).T

    def describe(self, probes: State) -> str:
        return f"{self.family}, by conjugacy, all {self.size} elements at once"

    def density(self, state: State, element: int, points: NDArray) -> NDArray:
        mean, root = self.parameters(state)
        sd = np.linalg.norm(np.linalg.inv(root)[:, element], axis=1)
        return np.exp(super().log_density((mean[element, None], sd[None]), points[None, :, None]))


def conjugate_candidates(joint: Joint, names: Sequence[str], probes: State) -> Iterator[Conjugate]:
    """The conditionals that the variables' own families allow. Any of them may be wrong."""
    factors, facts = joint.factors(names), joint.facts(names[0])
    if factors is None:
        return
    if all(joint.facts(name).conditional is Conditional.NORMAL for name in names):
        if len(names) == 1:
            yield Normal(joint, names)
        size, outputs = sum(map(joint.size, names)), factors[0](probes)
        rows = sum(math.prod(x.shape[:-1]) for x in outputs)
        has_residuals = len(outputs) > 2 * factors[1] + factors[2]
        if has_residuals and 1 < size <= GIBBS.most_dense and size * rows <= GIBBS.most_design:
            yield JointNormal(joint, names)
    elif len(names) > 1:
        return
    elif facts.conditional is Conditional.GAMMA:
        yield from (Gamma(joint, names, power) for power in (1, -1, -2, 2))
    elif facts.conditional is Conditional.DIRICHLET:
        yield Dirichlet(joint, names)
    elif facts.conditional is Conditional.BETA or _is_unit_uniform(joint, names[0], probes):
        yield Beta(joint, names)


def _is_unit_uniform(joint: Joint, name: str, probes: State) -> bool:
    if not joint.facts(name).flat_between_bounds:
        return False
    bounds = joint.parameters(name)
    low, high = bounds(probes)
    return not bounds.names and bool((low == 0).all() and (high == 1).all())
