"""From a model's graph to its compiled functions, reusing those of any model of its structure."""

import math
import threading
import warnings
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
from cachetools import LRUCache
from pymc.exceptions import NotConstantValueError
from pytensor.graph import Variable
from pytensor.graph.utils import MissingInputError
from pytensor.tensor.exceptions import NotScalarConstantError

from ..batch import Program, simplify
from ..errors import EvidenceError
from .compiled import CompiledModel
from .distributions import charts
from .graph import ModelGraph
from .misfits import misfits_named
from .structure import Sizes, Structure, depends
from .summation import MOST_VALUES, Summed, finite_support
from .template import fingerprint

type SumOut = bool | Literal["vectors"]


class _Template:
    """A graph with symbols in place of its data, and the structures built on it."""

    def __init__(self, graph: ModelGraph, data: dict[Any, Any]) -> None:
        self.symbols = [root.type(name=root.name) for root in data]
        self.graph = graph.substituted(dict(zip(data, self.symbols, strict=True)))
        free = self.graph.free
        supports = {name: finite_support(x) for name, x in free.items()}
        supports = {
            name: simplify(ends)
            for name, ends in supports.items()
            if ends and not any(_is_random(end) for end in simplify(ends))
        }
        self.finite = list(supports)
        shapes = [x.shape for x in free.values()]
        shapes += [charts.coordinate_shape(x, graph.transforms.get(n)) for n, x in free.items()]
        ends = [end for pair in supports.values() for end in pair]
        self._sizes = Program([], [*simplify(shapes), *ends])
        self._structures: dict[Hashable, Structure] = {}

    def compile(self, graph: ModelGraph, values: list[Any], sum_out: SumOut) -> CompiledModel:
        data = dict(zip(self.symbols, values, strict=True))
        sizes = self._sizes.bind(data)(rng=np.random.default_rng(0), size=1)
        count = len(graph.free)
        shapes = [tuple(int(length) for length in x[..., 0]) for x in sizes[: 2 * count]]
        ends = iter(int(x.item()) for x in sizes[2 * count :])
        supports = {name: (next(ends), next(ends)) for name in self.finite}

        def compiled(marginalised: tuple[str, ...], summed: tuple[Summed, ...]) -> CompiledModel:
            key = (Sizes(tuple(shapes[:count]), tuple(shapes[count:])), marginalised, summed)
            if key not in self._structures:
                self._structures[key] = Structure(self.graph, *key)
            return CompiledModel(graph, self._structures[key], data)

        summed: tuple[Summed, ...] = ()
        for name, (low, high) in supports.items():
            single = math.prod(shapes[list(graph.free).index(name)]) == 1
            wanted = not single if sum_out == "vectors" else sum_out
            if wanted and 0 < high - low < MOST_VALUES and not name.endswith("_unobserved"):
                trial = compiled((*(s.name for s in summed), name), ())
                found = _summable(trial, name, low, high)
                taken = {term for other in summed for term, _ in other.owners}
                if found and taken.isdisjoint(term for term, _ in found.owners):
                    summed += (found,)
        return compiled(tuple(s.name for s in summed), summed)


def _is_random(expression: Any) -> bool:
    return bool(Program([], [expression]).streams)


def _summable(model: CompiledModel, name: str, low: int, high: int) -> Summed | None:
    structure = model.structure
    variable = structure.marginalised[name]
    if any(depends(chart.value, [variable]) for chart in structure.charts.values()):
        return None
    users = [term for term, graph in structure.pointwise.items() if depends(graph, [variable])]
    terms = Program(
        [*structure.inputs, *structure.marginalised.values()],
        simplify([structure.pointwise[x] for x in users]),
    )
    size = math.prod(structure.shapes[name])
    owners = None if terms.calls_python else model.owners(terms, variable)
    if owners is None:
        return None
    listed = [
        None
        if size == 1 or np.array_equal(owner, np.arange(size))
        else tuple(owner.clip(0).tolist())
        for owner in owners
    ]
    return Summed(name, low, high, tuple(zip(users, listed, strict=True)))


_templates: LRUCache[Hashable, _Template] = LRUCache(maxsize=128)
_building = threading.RLock()


def compile_graph(graph: ModelGraph, sum_out: SumOut = True) -> CompiledModel:
    """Compile a model. With ``sum_out``, discrete variables are summed out where they can be."""
    with _building, warnings.catch_warnings(), misfits_named(graph):
        # PyMC has already given its warnings about transforms, when the model was written.
        warnings.simplefilter("ignore")
        try:
            return _compile(graph, sum_out, lift=True)
        except Exception as error:
            if not _needs_constants(error):
                raise
        return _compile(graph, sum_out, lift=False)


def _needs_constants(error: BaseException) -> bool:
    """Whether a density asked for the value of a number that had been made an input."""
    if isinstance(error, AttributeError):  # as pm.Interpolated does
        return isinstance(error.obj, Variable) and error.name in ("data", "value")
    if isinstance(error, EvidenceError):  # PyMC derives the density of x ** c for a constant c only
        return isinstance(error.__cause__, NotImplementedError | RuntimeError)
    return isinstance(error, NotScalarConstantError | NotConstantValueError | MissingInputError)


def _compile(graph: ModelGraph, sum_out: SumOut, lift: bool) -> CompiledModel:
    key, data = fingerprint(graph, lift)
    template = _templates.get(key) or _Template(graph, data)
    _templates[key] = template
    return template.compile(graph, list(data.values()), sum_out)


def check_backend(backend: str | None) -> None:
    if backend not in (None, "numba", "jax"):
        raise ValueError(f"backend={backend!r} is not known. Use 'numba', the default, or 'jax'.")
