"""A model's joint density over the variables' own values, a few terms at a time.

Gibbs and EM hold most variables fixed and work on the rest, so they need the terms that one
variable touches, and not their sum. A ``State`` gives every free variable a value, with a batch
(of chains, or of quadrature nodes) as the last axis.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike, NDArray
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph import ancestors

from ...declare import Interval
from ..batch import CheckedFunction, Program, simplify
from ..errors import EvidenceError
from .audit import audit, may_have_atoms
from .build import compile_graph
from .distributions import charts
from .distributions.factors import Factors, is_smooth
from .distributions.families import Family, family_of
from .graph import ModelGraph, replaced
from .misfits import misfits_named
from .structure import Structure, depends
from .summation import finite_support

type State = dict[str, NDArray]

_MODERATE = 3.0  # a start's coordinates stay within this, since vague priors draw absurd values
_remembered: WeakKeyDictionary[Structure, dict[Hashable, Any]] = WeakKeyDictionary()


class Function:
    """Some expressions, as a function of a state."""

    def __init__(self, program: Program, names: list[str], data: Mapping[Any, Any]) -> None:
        self.names, self._program, self._data = names, program, data
        self._bound: CheckedFunction | None = None

    def __call__(self, state: State, rng: np.random.Generator | None = None) -> list[NDArray]:
        return self._at([state[name] for name in self.names], batch_size(state), rng)

    def _at(self, inputs: list[NDArray], count: int, rng: Any = None) -> list[NDArray]:
        if not self._program.outputs:
            return []
        self._bound = self._bound or self._program.bind(self._data, inputs)
        return self._bound(*inputs, rng=rng, size=count)

    def owners(self, name: str, among: NDArray, example: State) -> list[NDArray] | None:
        """For each element of each output, which of these elements of a variable it depends on."""
        source = self._program.inputs[self.names.index(name)]
        return self._program.owners(source, self._data, among, [example[x] for x in self.names])

    def over(self, state: State, candidates: State) -> list[NDArray]:
        """The outputs, (..., K, batch), with K ``candidates`` for some variables in each state."""
        tried, batch = next(iter(candidates.values())).shape[-2], batch_size(state)
        inputs = []
        for name in self.names:
            x = candidates[name] if name in candidates else state[name][..., None, :]
            if x.shape[-2:] not in ((1, 1), (tried, batch)):
                narrow, x = x, np.empty((*x.shape[:-2], tried, batch), x.dtype)
                x[...] = narrow
            inputs.append(x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1]))
        return [y.reshape(*y.shape[:-1], tried, batch) for y in self._at(inputs, tried * batch)]


def batch_size(state: State) -> int:
    return max(x.shape[-1] for x in state.values())


def some_of(state: State, chosen: Any) -> State:
    return {name: x[..., chosen] for name, x in state.items()}


class Joint:
    """Functions of a state. "Free" values are those on PyMC's unbounded scale."""

    def __init__(self, graph: ModelGraph) -> None:
        self.graph, self.compiled = graph, compile_graph(graph, sum_out=False)
        self._structure = structure = self.compiled.structure
        self.shapes, self._values = structure.shapes, structure.values
        self.intervals: dict[str, Interval] = {x.name: x for x in graph.intervals.values()}
        symbolic = structure.graph
        self._variables = symbolic.free | symbolic.observed
        # Gibbs and EM stay near the posterior, so a density that is undefined far out does no harm.
        # A point mass in a prior would, and only a composite or a user's own family can have one.
        if any(not self.family(n) or may_have_atoms(x.owner.op) for n, x in graph.free.items()):
            audit(self.compiled)
        self._own = self._values | symbolic.observations
        self._at = {x: self._own[name] for name, x in self._variables.items()}
        self._cache = _remembered.setdefault(structure, {})
        self._marks = tuple(
            (n, x.low.tobytes(), x.high.tobytes()) for n, x in self.intervals.items()
        )
        densities = self._once("densities", lambda: simplify([*structure.densities.values()]))
        self._terms = dict(zip(structure.densities, densities, strict=True))
        self.uses = {term: self._inputs_of([x]) for term, x in self._terms.items()}
        """The free variables in each term. A variable's own term has its name."""

    def _once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._cache:
            self._cache[key] = make()
        return self._cache[key]

    def _inputs_of(self, outputs: list[Any], values: Mapping[str, Any] | None = None) -> list[str]:
        reached = set(ancestors(outputs))
        return [name for name, x in (values or self._values).items() if x in reached]

    def _function(
        self, key: Hashable, outputs: Callable[[], list[Any]], **other_inputs: Any
    ) -> Function:
        def make() -> tuple[Program, list[str]]:
            expressions, values = outputs(), self._values | other_inputs
            names = self._inputs_of(expressions, values)
            return Program([values[name] for name in names], expressions), names

        program, names = self._once((key, self._marks), make)
        return Function(program, names, self.compiled.data)

    def size(self, name: str) -> int:
        return math.prod(self.shapes[name])

    def is_discrete(self, name: str) -> bool:
        return not self.compiled.is_continuous(name)

    def is_bounded(self, name: str) -> bool:
        return self._transform(name) is not None

    def is_multivariate(self, name: str) -> bool:
        return bool(self._variables[name].owner.op.ndim_supp)

    def facts(self, name: str) -> Family:
        """The row of the table of families for a term. A potential's is empty."""
        return family_of(self._variables[name]) if name in self._variables else Family()

    def family(self, name: str) -> str:
        """PyMC's name for the distribution, such as "gamma". Empty for a user's own."""
        op = self._variables[name].owner.op if name in self._variables else None
        built_in = type(op).__module__.startswith(("pymc", "pytensor"))
        return (getattr(op, "name", "") or "") if built_in and "Custom" not in str(type(op)) else ""

    def title(self, name: str) -> str:
        return getattr(self._variables[name].owner.op, "_print_name", ("its prior",))[0]

    def terms_using(self, names: Iterable[str]) -> list[str]:
        names = set(names)
        return [term for term, used in self.uses.items() if names & {term, *used}]

    def neighbours(self, name: str) -> list[str]:
        """The variable's Markov blanket."""
        found = {x for term in self.terms_using([name]) for x in (term, *self.uses[term])}
        return [other for other in self.shapes if other in found and other != name]

    def terms(self, names: Sequence[str]) -> Function:
        """The elementwise log density of each named term."""
        return self._function(("terms", *names), lambda: [self._terms[name] for name in names])

    def _parameters(self, name: str) -> list[Any]:
        node = self._variables[name].owner
        return replaced(node.op.dist_params(node), self._at)

    def parameters(self, name: str) -> Function:
        """The parameters of a variable's own distribution, in PyTensor's order."""
        return self._function(("parameters", name), lambda: self._parameters(name))

    def prior_draw(self, name: str) -> Function | None:
        """A draw given the parents, if PyMC's draws are known to follow the density."""
        chart = self._structure.charts.get(name)
        if name in self.graph.transforms or (chart is not None and chart.draw is None):
            return None
        return self._function(("draw", name), lambda: [self._structure.random(name)])

    def finite_range(self, name: str, state: State) -> tuple[int, int] | None:
        """The least and greatest value of a discrete variable, if no other variable moves them."""
        ends = finite_support(self._structure.random(name))
        function = ends and self._function(("range", name), lambda: simplify(ends))
        if not function or function.names:
            return None
        low, high = (int(end.flat[0]) for end in function(state))
        return low, high

    def factors(self, names: Sequence[str]) -> tuple[Function, int, int] | None:
        """The factors that hold these variables, and how many are logarithms and rates.

        The outputs are each logarithm's weight and base, then the rates, then the residuals.
        """
        found = self._once(("factors", *names), lambda: self._factors(names))
        if found is None or any(name in self.graph.transforms for name in names):
            return None
        outputs = [*(x for pair in found.logs for x in pair), *found.rates, *found.residuals]
        function = self._function(("factor values", *names), lambda: outputs)
        return function, len(found.logs), len(found.rates)

    def _factors(self, names: Sequence[str]) -> Factors | None:
        values, kept = [self._values[name] for name in names], Factors()
        for term in self.terms_using(names):
            facts = self.facts(term)
            if facts.factors is None:
                return None
            parameters = self._parameters(term)
            if not all(is_smooth(value, parameters) for value in values):
                return None
            if facts.flat_between_bounds and term not in names:
                return None  # its bounds would truncate the conditional
            own, *given = (x.astype("float64") for x in (self._own[term], *parameters))
            found = facts.factors(own, *given).spread(own)
            for weight, base in (simplify(pair) for pair in found.logs):
                kept.logs.extend([(weight, base)] if depends(base, values) else [])
            kept.rates.extend(x for x in simplify(found.rates) if depends(x, values))
            kept.residuals.extend(x for x in simplify(found.residuals) if depends(x, values))
        return kept

    def _transform(self, name: str) -> Any:
        if self.is_discrete(name):
            return None
        if mark := self.intervals.get(name):
            return IntervalTransform(lambda *_: (pt.as_tensor(mark.low), pt.as_tensor(mark.high)))
        return charts.transform_of(self._variables[name], self.graph.transforms.get(name))

    def _chart(self, name: str) -> tuple[Any, Any, Any, Any]:
        """A symbol for the free value; that from the value; the value and log Jacobian from it."""

        def make() -> tuple[Any, Any, Any, Any]:
            value, transform = self._values[name], self._transform(name)
            if transform is None:
                return value, value, value, pt.zeros(())
            coordinates = self._structure.coordinates.get(name, value)
            u = pt.TensorType("float64", coordinates.type.shape)(name)
            inputs = self._structure.random(name).owner.inputs
            back = value.type.filter_variable(transform.backward(u, *inputs).astype(value.dtype))
            return u, transform.forward(value, *inputs), back, transform.log_jac_det(u, *inputs)

        return self._once(("chart", name, self._marks), make)

    def to_free(self, name: str) -> Function:
        return self._function(("to free", name), lambda: [self._chart(name)[1]])

    def from_free(self, name: str) -> Function:
        """The value and the log Jacobian, of a state that holds this variable's free value."""
        u, _, *outputs = self._chart(name)
        return self._function(("from free", name), lambda: outputs, **{name: u})

    def free_terms(self, name: str) -> Function:
        """``terms_using`` the variable and then any log Jacobian, over its free value."""
        u, _, value, log_jacobian = self._chart(name)

        def outputs() -> list[Any]:
            terms = [self._terms[term] for term in self.terms_using([name])]
            placed = terms if u is value else simplify(replaced(terms, {self._values[name]: value}))
            return placed if u is value else [*placed, log_jacobian]

        return self._function(("free terms", name), outputs, **{name: u})

    def weighted_sum(self, ranks: Mapping[str, int], parameters: Sequence[str]) -> Function:
        """The sum of some terms, and its gradient in the free values of ``parameters``.

        The state holds those free values, and for each term the weights "TERM weights", which have
        the term's shape if its entry in ``ranks`` is not zero.
        """
        weights = {
            f"{term} weights": self._terms[term] if rank else None for term, rank in ranks.items()
        }
        weights = {
            key: pt.dscalar() if x is None else pt.tensor(dtype="float64", shape=x.type.shape)
            for key, x in weights.items()
        }
        free = {name: self._chart(name)[0] for name in parameters}

        def outputs() -> list[Any]:
            placed: dict[Any, Any] = {}
            for name in parameters:
                if self.is_bounded(name):
                    placed[self._values[name]] = replaced([self._chart(name)[2]], placed)[0]
            terms = simplify(replaced([self._terms[term] for term in ranks], placed))
            total = sum((w * x).sum() for w, x in zip(weights.values(), terms, strict=True))
            try:
                slopes: Any = pytensor.grad(total, [*free.values()], disconnected_inputs="ignore")
            except (TypeError, NotImplementedError) as error:
                raise EvidenceError(f"EM needs the gradient of the density: {error}") from error
            return simplify([total, *slopes])

        return self._function(("sum", *ranks.items(), *parameters), outputs, **free, **weights)

    def deterministics(self, names: Sequence[str]) -> Function:
        expressions = [self._structure.graph.deterministics[name] for name in names]
        return self._function(("derived", *names), lambda: replaced(expressions, self._at))

    @cached_property
    def _every_term(self) -> Function:
        return self.terms(list(self.uses))

    def valid_states(
        self, count: int, rng: np.random.Generator, given: Mapping[str, ArrayLike] | None = None
    ) -> State:
        """States of positive density from near the prior, with any ``given`` values in place."""
        fixed = {name: self._start(name, value, count) for name, value in (given or {}).items()}
        found, state, faults = np.zeros(count, bool), {}, {}
        for attempt in range(200):
            moderate = attempt < 20 or attempt % 2 == 0
            with misfits_named(self.graph):
                drawn = self._near_prior(count, rng, moderate) | fixed
                terms = zip(self.uses, self._every_term(drawn), strict=True)
            faults = {term: ~np.isfinite(x).reshape(-1, count).all(axis=0) for term, x in terms}
            fresh = ~np.any(list(faults.values()), axis=0) & ~found
            state = {name: np.where(fresh, x, state.get(name, x)) for name, x in drawn.items()}
            found |= fresh
            if found.all():
                return state
        if found.any() and all((x == x[..., :1]).all() for x in fixed.values()):
            return some_of(state, np.resize(np.flatnonzero(found), count))
        worst = max(faults, key=lambda term: faults[term][~found].sum())
        raise EvidenceError(
            f"No starting point was found at which '{worst}' has a positive density. Give values "
            "that the model allows in initvals."
        )

    def _start(self, name: str, value: ArrayLike, count: int) -> NDArray:
        if name not in self.shapes:
            raise ValueError(f"initvals names '{name}'; the free variables are {[*self.shapes]}.")
        x, shape = np.asarray(value, float), self.shapes[name]
        try:
            x = np.moveaxis(np.broadcast_to(x, (count, *shape)), 0, -1)
        except ValueError:
            raise ValueError(
                f"The start of '{name}' has shape {x.shape}. Give one value of shape {shape}, or "
                f"{count} of them along a first axis."
            ) from None
        if not np.isfinite(x).all() or (self.is_discrete(name) and (x != np.round(x)).any()):
            raise ValueError(f"The start of '{name}' must be finite, and whole if it is discrete.")
        return x.astype(int if self.is_discrete(name) else float)

    def _prior_points(self, count: int, rng: np.random.Generator) -> NDArray:
        try:
            return self.compiled.draw(count, rng)
        except ValueError:  # NumPy refuses a whole batch for one extreme parameter, so split it
            if count == 1:
                return np.ones((1, self.compiled.dimension))
            halves = (count // 2, count - count // 2)
            return np.vstack([self._prior_points(half, rng) for half in halves])

    def _near_prior(self, count: int, rng: np.random.Generator, moderate: bool) -> State:
        points = self._prior_points(count, rng)
        for name, block in self.compiled.blocks.items():
            if moderate and block.bounded and name not in self.intervals:
                points[:, block.columns] = _MODERATE * np.tanh(points[:, block.columns] / _MODERATE)
        values = self.compiled.values(points, rng)
        state = {name: np.moveaxis(values[name], 0, -1) for name in self.shapes}
        for name, mark in self.intervals.items():
            low, high, x = mark.low[..., None], mark.high[..., None], state[name]
            edge = np.nan_to_num(np.where(np.isfinite(low), low, high), posinf=0.0)
            step = rng.random(x.shape) * np.minimum(high - low, np.where(edge, np.abs(edge), 1.0))
            inside = np.where(np.isfinite(low), edge + step, edge - step)
            if self.is_discrete(name):
                inside = np.minimum(np.ceil(inside), np.floor(high))
            state[name] = np.where((low < x) & (x <= high), x, inside).astype(x.dtype)
        return state
