"""Read a null hypothesis such as ``{"beta[age]": 0.0}`` against a model."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...inference import EvidenceError
from ...inference.adapter import CompiledModel, ModelGraph, compile_graph
from ...inference.adapter.edits import log_prior_at


@dataclass(frozen=True)
class Fixed:
    """The elements of one variable that the null fixes, and their values, in its shape."""

    name: str
    mask: NDArray
    values: NDArray


def read_null(model: CompiledModel, null: Mapping[str, Any]) -> list[Fixed]:
    if not isinstance(null, Mapping) or not null:
        raise TypeError('The null is a dict such as {"amplitude": 0.0} or {"beta[2]": 0.0}.')
    fixed: dict[str, Fixed] = {}
    for text, value in null.items():
        name, index = read_element(model, text)
        shape = model.structure.shapes[name]
        entry = fixed.setdefault(name, Fixed(name, np.zeros(shape, bool), np.zeros(shape)))
        try:
            entry.mask[index], entry.values[index] = True, value
        except (ValueError, TypeError) as error:
            raise EvidenceError(f"The null value {value!r} does not fit '{text}'.") from error
        whole = np.array_equal(entry.values, entry.values.round())
        if not np.isfinite(entry.values).all() or not (whole or model.is_continuous(name)):
            raise EvidenceError(f"'{text}' cannot take the value {value!r}.")
    for entry in fixed.values():
        _refuse_outside_prior(model, entry)
    return list(fixed.values())


def read_element(model: CompiledModel, text: str) -> tuple[str, tuple[int, ...]]:
    graph = model.graph
    names = "|".join(map(re.escape, sorted(graph.free, key=len, reverse=True)))
    match = None if text in graph.free else re.fullmatch(rf"({names}|.+?)\[(.+)\]", text)
    name = match[1] if match else text
    if name not in graph.free:
        raise EvidenceError(
            f"'{name}' is not one of the model's free variables, {list(graph.free)}."
        )
    shape = model.structure.shapes[name]
    parts = [] if match is None else [match[2]] if len(shape) == 1 else match[2].split(",")
    return name, index_of(graph, name, shape, parts)


def index_of(
    graph: ModelGraph, name: str, shape: tuple[int, ...], parts: list[str]
) -> tuple[int, ...]:
    """Each part is a label, or a position if the labels are not themselves numbers."""
    if len(parts) > len(shape):
        raise EvidenceError(f"{parts} are too many indices for '{name}', of shape {shape}.")
    index, dims = [], graph.dims.get(name, [])
    for axis, part in enumerate(part.strip().strip("'\"") for part in parts):
        labels = [str(x) for x in graph.coords.get(dims[axis], ())] if axis < len(dims) else []
        numbered = any(label.isdigit() for label in labels)
        position = int(part) if re.fullmatch(r"-?\d+", part) and not numbered else None
        if part in labels:
            index.append(labels.index(part))
        elif position is not None and -shape[axis] <= position < shape[axis]:
            index.append(position)
        else:
            choices = labels or f"0 to {shape[axis] - 1}"
            raise EvidenceError(f"'{name}' has no element '{part}'. Its elements are {choices}.")
    return tuple(index)


def _refuse_outside_prior(model: CompiledModel, fixed: Fixed) -> None:
    """A value past a bound has no coordinate. One on the bound has an infinite one, and is fine."""
    block, rng = model.blocks.get(fixed.name), np.random.default_rng(0)
    if not model.is_continuous(fixed.name):
        whole = compile_graph(model.graph, sum_out=False)
        values = whole.values(whole.draw(200, rng), rng)
        values[fixed.name] = np.where(fixed.mask, fixed.values, values[fixed.name]).astype(int)
        if not (log_prior_at(whole, values, [fixed.name]) > -np.inf).any():
            raise _not_nested(fixed)
    if block is None or not block.bounded:
        return
    if block.shape != fixed.mask.shape and not fixed.mask.all():
        raise EvidenceError(
            f"The elements of '{fixed.name}' are tied together, so fixing some of them does not "
            "define a model. Write the null as a model, and use bayes_factor."
        )
    values = model.free_values(model.draw(200, rng))
    values[fixed.name] = np.where(fixed.mask, fixed.values, values[fixed.name])
    if np.isnan(model.points_of(values, rng)[:, block.columns]).any(axis=1).all():
        raise _not_nested(fixed)


def _not_nested(fixed: Fixed) -> EvidenceError:
    return EvidenceError(
        f"The null value of '{fixed.name}' lies outside its prior, so the models are not nested. "
        "Write the null as a model, and use bayes_factor."
    )


def null_graph(graph: ModelGraph, null: list[Fixed], remaining: Any = None) -> ModelGraph:
    """The model with the null's values in force, or with a share ``remaining`` of the way to go."""
    for fixed in null:
        graph = graph.with_fixed(fixed.name, fixed.values, fixed.mask, remaining)
    return graph
