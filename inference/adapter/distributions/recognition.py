"""Find PyMC's formulas in a potential, and put the stable ones in their place.

``pm.logp``, ``pm.logcdf`` and ``pm.logccdf`` had already run when the model was written. Each ends
in a check of its parameters, whose message says which families it could be. The graph under the
check is compared with the one that PyMC builds for each, which yields the value and the parameters.
"""

from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Constant, FunctionGraph
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.utils import _parse_gufunc_signature

from .families import FAMILIES, Family
from .special import unpadded


@cache
def _patterns(message: str) -> list[tuple[Family, str, list[Any], Any]]:
    """Each formula that has this message: its family, its name, its arguments and its graph."""
    found = []
    for family in FAMILIES.values():
        names = ["logp"] * bool(family.density) + ["logcdf", "logccdf"] * bool(family.tails)
        op = family.distribution.rv_type
        for name in names:
            formula = getattr(family.distribution, name, None)
            if formula is None or message not in formula.__code__.co_consts:
                continue
            inputs, output = _parse_gufunc_signature(op.signature)
            ranks = [len(core) for core in (*output, *inputs)]
            arguments = [pt.tensor(dtype="float64", shape=(None,) * rank) for rank in ranks]
            found.append((family, name, arguments, formula(*arguments).owner.inputs[0]))
    return found


def _matches(pattern: Any, actual: Any, bound: dict[Any, Any]) -> bool:
    pattern, actual = unpadded(pattern), unpadded(actual)
    if isinstance(pattern, Constant):
        if isinstance(actual, Constant):
            return bool(np.array_equal(pattern.data, actual.data))
        return actual.owner is None  # a model's numbers have become inputs by now
    if pattern.owner is None:
        return bound.setdefault(pattern, actual) is actual
    if actual.owner is None or _kind(pattern.owner) != _kind(actual.owner):
        return False
    pairs = zip(pattern.owner.inputs, actual.owner.inputs, strict=True)
    return all(_matches(*pair, bound) for pair in pairs)


def _kind(node: Any) -> tuple[type, type, int]:
    return type(node.op), type(getattr(node.op, "scalar_op", None)), len(node.inputs)


def _stable(check: Any, complement: bool) -> Any:
    """Our form of a checked formula, or of the log of one less its exponential."""
    checked, *conditions = check.inputs
    for family, name, arguments, pattern in _patterns(check.op.msg):
        bound: dict[Any, Any] = {}
        if (name == "logp" and complement) or not _matches(pattern, checked, bound):
            continue
        if not bound.keys() >= set(arguments):
            continue
        x, *given = (bound[symbol] for symbol in arguments)
        if name == "logp":
            result = family.log_density(x, *family.parameters(given))
        else:
            result = family.log_tails(x, *family.parameters(given))[(name != "logcdf") ^ complement]
        result = pt.atleast_Nd(result, n=checked.ndim).astype(checked.dtype)
        return CheckParameterValue("")(checked.type.filter_variable(result), *conditions)
    return None


@node_rewriter([CheckParameterValue, pt.log1mexp])
def stable_formula(graph: FunctionGraph, node: Any) -> list[Any] | None:
    if not isinstance(node.op, Elemwise):
        result = _stable(node, False)
        return None if result is None else [result]
    # Most survival functions are log1mexp of a log CDF, perhaps stretched to a size.
    inner, size = node.inputs[0], None
    if isinstance(inner.owner_op, Alloc):
        inner, *size = inner.owner.inputs
    check = unpadded(inner).owner
    result = _stable(check, True) if check and isinstance(check.op, CheckParameterValue) else None
    if result is None:
        return None
    return [pt.atleast_Nd(result, n=inner.ndim) if size is None else pt.alloc(result, *size)]
