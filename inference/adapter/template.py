"""Say when two models are the same, so that a compiled function or a finished fit can be reused.

A model is described from its graph, in the same way in every process. Only library code can be
described, since a version number vouches for it. A user's own Python may read any module, global
or file, so a model that holds some is never taken to be the same as another.
"""

import hashlib
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np
import pytensor
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.graph.type import Type
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType
from scipy import sparse

from .graph import ModelGraph

# PyTensor simplifies graphs around these values.
_STRUCTURAL = {0.0, 1.0, -1.0, 2.0, 0.5, -0.5, np.inf, -np.inf}
_LONGEST_SHAPE = 4
_LIBRARIES = ("pytensor.", "pymc.", "numpy.", "bayeszoo.declare.", "bayeszoo.inference.")


class Checksum(NamedTuple):
    digest: str
    complete: bool  # if not, two different things may have this digest


def checksum(*values: Any) -> Checksum:
    description = _Description()
    return description.checksum(description.of(values))


def model_checksum(graph: ModelGraph) -> Checksum:
    """Of the model's equations, priors, data, names and marks."""
    description = _Description()
    labels = {dim: [repr(label) for label in labels] for dim, labels in graph.coords.items()}
    rest = vars(graph) | dict.fromkeys(graph.parts()) | {"coords": labels}
    return description.checksum(description.of_structure(graph), description.of(rest))


def fingerprint(graph: ModelGraph, lift: bool = True) -> tuple[Hashable, dict[Any, Any]]:
    """A key that models of one structure share, and the variables that hold their numbers.

    With ``lift`` false the numbers are part of the key, for the few distributions whose density
    PyMC can derive only from constants.
    """
    observations, data = set(graph.observations.values()), {}

    def is_input(root: Any, value: Any) -> bool:
        if isinstance(root, SharedVariable) or (lift and (root in observations or _is_data(value))):
            data[root] = value.copy()  # a constant shares the memory of the user's array
        return root in data

    description = _Description()
    digest, complete = description.checksum(description.of_structure(graph, is_input))
    return _Key(digest, description.arrays) if complete else object(), data


def _is_data(value: np.ndarray) -> bool:
    if value.dtype.kind == "f":
        return value.size > 1 or (value.size == 1 and value.item() not in _STRUCTURAL)
    return value.dtype.kind in "iu" and value.size > _LONGEST_SHAPE


@dataclass(frozen=True)
class _Key:
    """A structure keeps some of the user's arrays. Once one is edited, its key matches no other."""

    digest: str
    arrays: list[np.ndarray] = field(hash=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Key) and self._state() == other._state()

    def _state(self) -> list[Any]:
        return [self.digest, *(array.tobytes() for array in self.arrays)]


class _Description:
    """Turns graphs and other values into plain ones, whose ``repr`` says all there is to them."""

    def __init__(self) -> None:
        self.complete = True
        self.arrays: list[np.ndarray] = []
        self._operations: dict[int, str] = {}  # by identity, since a user's equality may be loose

    def checksum(self, *described: Any) -> Checksum:
        return Checksum(hashlib.sha256(repr(described).encode()).hexdigest(), self.complete)

    def of_structure(self, graph: ModelGraph, is_input: Any = None) -> Any:
        """All of a model that its compiled functions depend on."""
        roles = {label: list(part) for label, part in graph.parts().items()}
        choices = [graph.transforms, graph.initial_values, graph.shared_improper]
        equations = self.of_graph(graph.outputs(), is_input=is_input)
        return equations, roles, self.of(choices), pytensor.config.floatX

    def of_graph(self, outputs: Sequence[Any], inputs: Any = (), is_input: Any = None) -> Any:
        """A line for each variable, which refers to the lines of those that it is made from."""
        lines: list[Any] = []
        places: dict[Any, int] = {}

        def add(variable: Any, origin: Any) -> None:
            places[variable] = len(lines)
            lines.append((variable.name, _text_of(variable.type), origin))

        def place(variable: Any) -> int:
            if variable not in places:
                add(variable, self._of_root(variable, is_input))
            return places[variable]

        for variable in inputs:
            add(variable, "input")
        for node in toposort(outputs):
            if id(node.op) not in self._operations:
                self._operations[id(node.op)] = repr(self.of(node.op))
            origin = self._operations[id(node.op)], [place(x) for x in node.inputs]
            for variable in node.outputs:
                add(variable, origin)
        return [place(y) for y in outputs], lines

    def _of_root(self, root: Any, is_input: Any) -> Any:
        if isinstance(root.type, RandomType):
            return "stream"
        if not isinstance(root, Constant | SharedVariable):
            return self._unknown(root)
        value: Any = root.data if isinstance(root, Constant) else root.get_value(borrow=True)
        if is_input and isinstance(root.type, DenseTensorType) and is_input(root, value):
            return "data", value.shape
        if is_input and isinstance(root, SharedVariable):  # it would be read from the first model
            return self._unknown(root)
        return self.of(value)

    def of(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | float() | str() | np.generic() | np.dtype() | np.ufunc():
                return value
            case list() | tuple():
                return [self.of(item) for item in value]
            case dict():
                return [(self.of(key), self.of(item)) for key, item in value.items()]
            case set() | frozenset():
                return sorted(repr(self.of(item)) for item in value)
            case slice():
                return "slice", self.of([value.start, value.stop, value.step])
            case np.ndarray() if value.dtype != object:
                self.arrays.append(value)
                return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
            case Variable():
                return self.of_graph([value])
            case Type():
                return _text_of(value)
            case type() if _is_library_class(value):
                return str(value)
            case FunctionType() | BuiltinFunctionType() if _in_library(value):
                cells = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
                return value.__module__, value.__qualname__, self.of(cells)
            case _ if _is_library_class(type(value)) and hasattr(value, "__dict__"):
                return self._of_library_object(value)
            case _ if sparse.issparse(value):
                entries = value.tocoo()
                return self.of([entries.shape, entries.data, *entries.coords])
        return self._unknown(value)

    def _of_library_object(self, value: Any) -> Any:
        if isinstance(value, FromFunctionOp):
            return self._unknown(value)
        names = getattr(value, "__props__", None)  # PyTensor's own test of equality
        inner = None
        if isinstance(value, HasInnerGraph):
            names, inner = None, self.of_graph(value.inner_outputs, value.inner_inputs)
        if names is None:
            names = [name for name in vars(value) if name[0] != "_" and name != "fgraph"]
        return str(type(value)), inner, {x: self.of(getattr(value, x)) for x in names}

    def _unknown(self, value: Any) -> str:
        self.complete = False
        return type(value).__name__


@cache
def _text_of(kind: Any) -> str:
    return repr(kind) if hasattr(kind, "dtype") else type(kind).__name__


def _in_library(code: Any) -> bool:
    return f"{code.__module__}.".startswith(_LIBRARIES)


def _is_library_class(kind: type) -> bool:
    """PyMC makes a class around each ``CustomDist``'s functions, which no module has by name."""
    return _in_library(kind) and getattr(sys.modules[kind.__module__], kind.__name__, None) is kind
