"""Separate a model's structure from its numbers, so that new data reuse the compiled functions."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.transforms import ChainedTransform
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import DenseTensorType

from .graph import ModelGraph

# PyTensor simplifies graphs around these values.
_STRUCTURAL = {0.0, 1.0, -1.0, 2.0, 0.5, -0.5, np.inf, -np.inf}
_LONGEST_SHAPE = 4


def fingerprint(graph: ModelGraph, lift: bool = True) -> tuple[Hashable, dict[Any, Any]]:
    """A key that models of one structure share, and the variables that hold their numbers.

    With ``lift`` false the numbers are part of the key, for the few distributions whose density
    PyMC can derive only from constants.
    """
    outputs = graph.outputs()
    nodes = list(toposort(outputs))
    observations = set(graph.observations.values())
    numbers: dict[Any, int] = {}
    data: dict[Any, Any] = {}
    key: list[Hashable] = []

    def number(variable: Any) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            key.append(root_key(variable))
        return numbers[variable]

    def root_key(root: Any) -> Hashable:
        if isinstance(root.type, RandomType):
            return "stream"
        if not isinstance(root, Constant | SharedVariable):
            return root
        value: Any = root.data if isinstance(root, Constant) else root.get_value()
        if not isinstance(root.type, DenseTensorType):
            return root.signature() if isinstance(root, Constant) else object()
        if isinstance(root, SharedVariable) or (lift and (root in observations or _is_data(value))):
            data[root] = value
            return root.type, value.shape
        return root.type, value.shape, value.tobytes()

    for node in nodes:
        inputs = tuple(number(x) for x in node.inputs)
        # A user's density may close over arrays that the graph does not show.
        hidden = isinstance(node.op, CustomDistRV | CustomSymbolicDistRV)
        key.append((object() if hidden else node.op, inputs, tuple(y.type for y in node.outputs)))
        numbers.update({y: len(numbers) + i for i, y in enumerate(node.outputs)})
    roles = [(label, *part) for label, part in graph.parts().items()]
    transforms = [(name, _transform_key(t)) for name, t in graph.transforms.items()]
    starts = [(name, value.tobytes()) for name, value in graph.initial_values.items()]
    results = tuple(number(y) for y in outputs)
    return (*key, results, *roles, *transforms, *starts, graph.shared_improper), data


def _is_data(value: np.ndarray) -> bool:
    if value.dtype.kind == "f":
        return value.size > 1 or (value.size == 1 and value.item() not in _STRUCTURAL)
    return value.dtype.kind in "iu" and value.size > _LONGEST_SHAPE


def _transform_key(transform: Any) -> Hashable:
    if isinstance(transform, ChainedTransform):
        return tuple(map(_transform_key, transform.transform_list))
    return transform
