"""PyMC's log density of each variable, in a form that keeps its digits and its constants."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.basic import conditional_logp
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import in2out, node_rewriter, out2in
from pytensor.tensor.elemwise import Elemwise

from ...batch.lowering import open_inner_graphs
from ...errors import EvidenceError
from ..graph import ModelGraph, replaced
from .logarithms import complement, log_inwards, logistic_function
from .recognition import stable_formula
from .stable import stable_forms


def nan_unless(condition: Any) -> Any:
    """Add this to a log density. NaN marks a fault in the model, where -inf is a zero density."""
    return pt.switch(pt.all(condition), np.float64(0), np.nan)


def pointwise_densities(graph: ModelGraph, values: dict[str, Any]) -> dict[str, Any]:
    """The log density of each variable and term, as a function of ``values`` of the free ones."""
    variables = graph.free | graph.observed
    at = values | {name: y.copy() for name, y in graph.observations.items()}
    pairs = {variable: at[name] for name, variable in variables.items()}
    # PyMC multiplies out the parameters, after which a link can no longer be recognised.
    linked = _rewritten(list(pairs), logistic_function, complement)
    try:
        with stable_forms():
            given = dict(zip(linked, pairs.values(), strict=True))
            by_value = conditional_logp(given, warn_rvs=False) if pairs else {}
    except (NotImplementedError, RuntimeError) as error:
        raise EvidenceError(f"PyMC cannot derive this model's density: {error}") from error
    terms = graph.prior_terms | graph.likelihood_terms
    placed = FunctionGraph(outputs=replaced(terms.values(), pairs), clone=True, copy_inputs=False)
    out2in(stable_formula, ignore_newtrees=True).rewrite(placed)
    densities = {name: by_value[at[name]] for name in variables}
    densities |= dict(zip(terms, placed.outputs, strict=True))
    outputs = _checks_as_nan(list(densities.values()))
    outputs = _rewritten(outputs, logistic_function, complement, log_inwards())
    return dict(zip(densities, outputs, strict=True))


def _rewritten(outputs: list[Any], *rewriters: Any, opened: bool = False) -> list[Any]:
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    if opened:
        open_inner_graphs(graph)
    for rewriter in rewriters:
        in2out(rewriter, ignore_newtrees=True).rewrite(graph)
    return list(graph.outputs)


@node_rewriter([CheckParameterValue])
def _check_as_nan(graph: FunctionGraph, node: Any) -> list[Any]:
    checked, *conditions = node.inputs
    if not checked.type.dtype.startswith("float"):
        return [checked]
    return [(checked + nan_unless(conditions)).astype(checked.type.dtype)]


def _checks_as_nan(outputs: list[Any]) -> list[Any]:
    return _rewritten(outputs, _check_as_nan)


_SATURATES_AT = {"Exp": 150, "Expm1": 150, "Softplus": 150, "Sigmoid": 30, "Erf": 5, "Erfc": 5}
_SATURATES_AT |= {"Tanh": 15, "Sinh": 150, "Cosh": 150}


@node_rewriter([Elemwise])
def _unsaturate(graph: FunctionGraph, node: Any) -> list[Any] | None:
    name = type(node.op.scalar_op).__name__
    if name in _SATURATES_AT:
        limit = _SATURATES_AT[name]
        upper = np.inf if name == "Softplus" else limit
        inside = pt.clip(node.inputs[0], -limit, upper)
        return [node.op(inside).astype(node.outputs[0].type.dtype)]
    if name == "Pow":
        return [pt.clip(node.op(*node.inputs), -1e100, 1e100).astype(node.outputs[0].type.dtype)]
    return None


def without_overflow(outputs: list[Any]) -> list[Any]:
    """The graph with nothing overflowing or rounding to its limit. Any NaN left is a real one."""
    return _rewritten(outputs, _unsaturate, opened=True)
