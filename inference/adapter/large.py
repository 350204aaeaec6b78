"""What the methods for large models need to know of a model's graph."""

import math

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import ancestors

from .compiled import CompiledModel

_MOST_ELEMENTS, _MOST_HYPERPARAMETERS = 3, 6
_MAKES_A_SCALE = ("Exp", "Pow", "Sqr", "Softplus", "Sigmoid", "Abs")


def hyperparameters(model: CompiledModel) -> NDArray:
    """The coordinates that must be chosen by the evidence, since a joint maximum misleads.

    They belong to variables of at most three elements that are bounded, as a scale is, or that are
    made into a scale, as by an exponential, before they meet a larger variable.
    """
    graph = model.graph
    small = {n for n, block in model.blocks.items() if math.prod(block.shape) <= _MOST_ELEMENTS}
    scales = {name for name in small if model.blocks[name].bounded}
    uses = [*graph.free.values(), *graph.likelihood_inputs(), *graph.prior_terms.values()]
    for x in ancestors(uses):
        if x.owner and type(getattr(x.owner.op, "scalar_op", None)).__name__ in _MAKES_A_SCALE:
            parents = set(graph.free_ancestors([x], direct=True))
            scales |= parents if parents <= small else set()
    columns = np.arange(model.dimension)
    chosen = [columns[block.columns] for name, block in model.blocks.items() if name in scales]
    return np.concatenate([columns[:0], *chosen])[:_MOST_HYPERPARAMETERS]


def starting_point(model: CompiledModel, rng: np.random.Generator) -> NDArray:
    """Each variable's ``initval``, or else a point near the middle of its prior.

    The point is a little off the middle, which for a symmetric model would be a saddle.
    """
    point = np.median(model.draw(int(np.clip(2e6 // model.dimension, 1, 25)), rng), axis=0)
    point = np.nan_to_num(point, posinf=0, neginf=0)
    for block in model.blocks.values():
        own = point[block.columns]
        if own.size > _MOST_ELEMENTS:
            own += 0.9 * (np.median(own) - own)
    values = model.free_values(point[None])
    for name, block in model.blocks.items():
        if name in model.graph.initial_values:
            values[name] = np.broadcast_to(model.graph.initial_values[name], values[name].shape)
            point[block.columns] = model.points_of(values, rng)[0, block.columns]
            values = model.free_values(point[None])
    return point
