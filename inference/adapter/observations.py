"""Refuse a model whose likelihood does not count each observed value exactly once."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.data import MinibatchOp
from pymc.distributions.custom import CustomDistRV
from pymc.pytensorf import constant_fold
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import ancestors, clone_replace
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Nonzero
from pytensor.tensor.subtensor import AdvancedSubtensor

from ..errors import EvidenceError


def refuse_minibatches(model: Any) -> None:
    for variable in (*model.basic_RVs, *model.potentials):
        others = [x for x in model.basic_RVs if x is not variable]
        roots = [variable, model.rvs_to_values.get(variable, variable)]
        nodes = [x.owner for x in ancestors(roots, others) if x.owner]
        if any(isinstance(node.op, MinibatchOp | MinibatchRandomVariable) for node in nodes):
            raise EvidenceError(
                f"'{variable.name}' is fitted to minibatches, and the evidence needs every row at "
                "once. Pass all the data, without pm.Minibatch or total_size."
            )


def refuse_broadcast(name: str, variable: Any, observation: Any, others: list[Any]) -> None:
    """NumPy's rules stretch an axis of length one, and so would count its values many times."""
    draws = _own_draws(variable, others)
    stored = [x.get_value(borrow=True).shape for x in _data_of([observation])]
    declared = [x.type.shape for x in (observation, *draws)]
    masked = list(_masked_parameters(variable)) if name.endswith("_observed") else []
    if not (masked or any(1 in shape for shape in stored + declared) or any(map(_clashes, draws))):
        return
    name = name.removesuffix("_observed") if masked else name
    for pair in chain(masked, shapes_that_must_fit(variable, observation, others)):
        fixed = {x: pt.constant(x.get_value()) for x in _data_of(pair)}
        frozen = clone_replace(list(pair), fixed, rebuild_strict=False)  # pyright: ignore[reportArgumentType]
        shapes: Any = constant_fold(frozen, raise_not_constant=False)
        if not all(isinstance(shape, np.ndarray) for shape in shapes):
            continue
        data, wanted = (tuple(np.ravel(shape).tolist()) for shape in shapes)
        refuse_unequal(name, data, wanted)


def refuse_unequal(name: str, data: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    both = (
        f"The observed values of '{name}' have shape {data}, and its distribution has "
        f"shape {wanted}"
    )
    if _differ(data, wanted):
        raise EvidenceError(f"{both}. Give its parameters one value for each observed one.")
    axes = zip(data[::-1], wanted[::-1], strict=False)
    if (times := math.prod(length for own, length in axes if own == 1)) > 1:
        raise EvidenceError(
            f"{both}, so broadcasting would count each value {times} times. Give both one shape: "
            "a column of shape (n, 1) needs .ravel() to match a vector."
        )


def _differ(first: tuple[int | None, ...], second: tuple[int | None, ...]) -> bool:
    return any(
        len({*axis} - {1, None}) > 1 for axis in zip(first[::-1], second[::-1], strict=False)
    )


def _clashes(draw: Any) -> bool:
    """Whether the shapes that are known without any data already disagree."""
    op, shape = draw.owner.op, draw.type.shape
    if isinstance(op, CustomDistRV):
        return False
    rows = shape[: len(shape) - op.ndim_supp]
    parameters = zip(op.dist_params(draw.owner), op.ndims_params, strict=True)
    return any(_differ(rows, x.type.shape[: x.ndim - core]) for x, core in parameters)


def _masked_parameters(variable: Any) -> Iterator[tuple[Any, Any]]:
    """Where data are missing, PyMC picks each parameter's entries by the positions in a mask.

    It does not compare their shapes, so a column of data gets the first entry of a row throughout.
    """
    for node in (x.owner for x in variable.owner.inputs if x.owner):
        if isinstance(node.op, AdvancedSubtensor):
            whole, *indices = node.inputs
            for mask in {x.owner.inputs[0] for x in indices if isinstance(x.owner_op, Nonzero)}:
                yield mask.shape, whole.shape[: mask.ndim]


def shapes_that_must_fit(
    variable: Any, observation: Any, others: list[Any]
) -> Iterator[tuple[Any, Any]]:
    if isinstance(variable.owner.op, CustomDistRV):
        # Its parameters may have any shape, so only its density tells.
        density: Any = pm.logp(variable, observation, warn_rvs=False)
        rows = observation.ndim - variable.owner.op.ndim_supp
        if density.ndim >= rows:
            yield observation.shape[:rows], density.shape
    draws = _own_draws(variable, others)
    for node in (x.owner for x in draws if not isinstance(x.owner.op, CustomDistRV)):
        size = node.op.size_param(node)
        if size is not None and isinstance(size.type, TensorType):
            for x, core in zip(node.op.dist_params(node), node.op.ndims_params, strict=True):
                if x.ndim > core:
                    yield size, x.shape[: x.ndim - core]
    yield observation.shape, variable.shape


def _own_draws(variable: Any, others: list[Any]) -> list[Any]:
    return [x for x in ancestors([variable], others) if x not in others and _is_random(x)]


def _is_random(variable: Any) -> bool:
    op = getattr(variable.owner, "op", None)
    return getattr(op, "ndims_params", None) is not None and isinstance(variable.type, TensorType)


def _data_of(expressions: Any) -> list[Any]:
    found = ancestors(expressions)
    return [x for x in found if isinstance(x, SharedVariable) and isinstance(x.type, TensorType)]
