"""Refuse a model whose likelihood does not count each observed value exactly once."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.pytensorf import constant_fold
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import ancestors, clone_replace
from pytensor.tensor import TensorType

from ..errors import EvidenceError


def refuse_minibatches(model: Any) -> None:
    for variable in (*model.basic_RVs, *model.potentials):
        others = [x for x in model.basic_RVs if x is not variable]
        roots = [variable, model.rvs_to_values.get(variable, variable)]
        nodes = [x.owner for x in ancestors(roots, others) if x.owner]
        if any(type(node.op).__name__.startswith("Minibatch") for node in nodes):
            raise EvidenceError(
                f"'{variable.name}' is fitted to minibatches, and the evidence needs every row at "
                "once. Pass all the data, without pm.Minibatch or total_size."
            )


def refuse_broadcast(name: str, variable: Any, observation: Any, others: list[Any]) -> None:
    """NumPy's rules stretch an axis of length one, and so would count its values many times."""
    draws = [x for x in ancestors([variable], others) if x not in others and _is_random(x)]
    stored = [x.get_value(borrow=True).shape for x in _data_of([observation])]
    if not any(1 in shape for shape in [*stored, *(x.type.shape for x in (observation, *draws))]):
        return
    for pair in _shapes_that_must_fit(variable, observation, draws):
        fixed = {x: pt.constant(x.get_value()) for x in _data_of(pair)}
        frozen = clone_replace(list(pair), fixed, rebuild_strict=False)  # pyright: ignore[reportArgumentType]
        shapes: Any = constant_fold(frozen, raise_not_constant=False)
        if not all(isinstance(shape, np.ndarray) for shape in shapes):
            continue
        data, wanted = (tuple(np.ravel(shape).tolist()) for shape in shapes)
        axes = zip(data[::-1], wanted[::-1], strict=False)
        if (times := math.prod(length for own, length in axes if own == 1)) > 1:
            raise EvidenceError(
                f"The observed values of '{name}' have shape {data}, and its distribution has "
                f"shape {wanted}, so broadcasting would count each value {times} times. Give both "
                "one shape: a column of shape (n, 1) needs .ravel() to match a vector."
            )


def _shapes_that_must_fit(
    variable: Any, observation: Any, draws: list[Any]
) -> Iterator[tuple[Any, Any]]:
    if isinstance(variable.owner.op, CustomDistRV):
        # Its parameters may have any shape, so only its density tells.
        density: Any = pm.logp(variable, observation, warn_rvs=False)
        rows = observation.ndim - variable.owner.op.ndim_supp
        if density.ndim >= rows:
            yield observation.shape[:rows], density.shape
    for node in (x.owner for x in draws if not isinstance(x.owner.op, CustomDistRV)):
        size = node.op.size_param(node)
        if size is not None and isinstance(size.type, TensorType):
            for x, core in zip(node.op.dist_params(node), node.op.ndims_params, strict=True):
                if x.ndim > core:
                    yield size, x.shape[: x.ndim - core]
    yield observation.shape, variable.shape


def _is_random(variable: Any) -> bool:
    op = getattr(variable.owner, "op", None)
    return getattr(op, "ndims_params", None) is not None and isinstance(variable.type, TensorType)


def _data_of(expressions: Any) -> list[Any]:
    found = ancestors(expressions)
    return [x for x in found if isinstance(x, SharedVariable) and isinstance(x.type, TensorType)]
