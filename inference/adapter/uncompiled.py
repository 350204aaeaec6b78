"""Evaluate part of a graph over posterior draws without compiling it, for work done only once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph

from .graph import ModelGraph

NUMPY_MODE = Mode(linker="py", optimizer="None")
"""For graphs that run once: compiling would take longer than the arithmetic."""

_BATCH = 250


def with_inputs(graph: ModelGraph) -> tuple[ModelGraph, dict[str, Any]]:
    """The graph with a plain input for each free variable, so that nothing in it is drawn anew."""
    inputs = {name: variable.type() for name, variable in graph.free.items()}
    return graph.substituted({graph.free[name]: x for name, x in inputs.items()}), inputs


def batched(inputs: Sequence[Any], outputs: Sequence[Any]) -> Callable[..., list[np.ndarray]]:
    """``outputs`` as a function of arrays for ``inputs``, all with a first axis of draws."""
    stacks = [pt.tensor(dtype=each.dtype, shape=(None, *each.type.shape)) for each in inputs]
    results = vectorize_graph(list(outputs), dict(zip(inputs, stacks, strict=True)))
    # An output that no input enters has no axis of draws yet.
    results = [
        each if each.type.ndim > single.type.ndim else pt.repeat(each[None], stacks[0].shape[0], 0)  # pyright: ignore
        for each, single in zip(results, outputs, strict=True)
    ]
    function: Any = pm.compile(stacks, results, mode=NUMPY_MODE, on_unused_input="ignore")

    def evaluate(*given: Any) -> list[np.ndarray]:
        values = [np.asarray(x, dtype=each.dtype) for x, each in zip(given, inputs, strict=True)]
        batches = [
            function(*(value[start : start + _BATCH] for value in values))
            for start in range(0, len(values[0]), _BATCH)
        ]
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    return evaluate
