"""Bayes factors for orders and intervals, such as ``a > b`` and ``|delta| < 0.1``.

A hypothesis is the model with its prior cut down to where the statement holds, and renormalised
(Klugkist and Hoijtink 2007). Each side is fitted as a model of its own, so the answer stays right
where no draw of the whole posterior would satisfy the statement.
"""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
import pymc as pm

from ...inference import EvidenceError
from ...inference.adapter import (
    AnyModel,
    ModelGraph,
    Potentials,
    compile_graph,
    read_model,
)
from ...inference.adapter.edits import constrained
from ...inference.monitor import RandomSeed, seed_of, time_limited
from ..api import refit
from ..ratio import BayesFactor, ratio_of
from ..remote import run_sharing_time
from .nulls import index_of
from .statements import syntax_of

type Statement = str | Callable[[Mapping[str, Any]], Any]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: pm.math.eq,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.And: lambda a, b: a.all() & b.all(),
    ast.Or: lambda a, b: a.all() | b.all(),
    ast.Not: lambda a: ~a.all(),
}
_FUNCTIONS = {"abs": abs, "exp": pm.math.exp, "log": pm.math.log}


def _parsed(text: str, graph: ModelGraph) -> Any:
    """Comparisons and arithmetic only. The text is never run as code."""
    variables = graph.free | graph.deterministics

    def index(name: str, parts: list[ast.expr]) -> tuple[int, ...]:
        model, rng = compile_graph(graph), np.random.default_rng(0)
        shape = model.values(model.draw(1, rng), rng)[name].shape[1:]
        return index_of(graph, name, shape, [ast.unparse(part) for part in parts])

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return pm.math.as_tensor(np.float64(number))
            case ast.Name(id=name) if name in variables:
                return variables[name]
            case ast.Subscript(value=ast.Name(id=name), slice=inside) if name in variables:
                parts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                return variables[name][index(name, parts)]
            case ast.Call(func=ast.Name(id=name), args=[argument]) if name in _FUNCTIONS:
                return _FUNCTIONS[name](build(argument))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](build(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](build(left), build(right))
            case ast.BoolOp(op=op, values=values):
                return reduce(_OPERATORS[type(op)], map(build, values))
            case ast.Compare(left=left, ops=ops, comparators=rest) if {*map(type, ops)} <= {
                *_OPERATORS
            }:
                sides = [build(side) for side in (left, *rest)]
                pairs = zip(ops, sides, sides[1:], strict=False)
                return reduce(
                    operator.and_, (_OPERATORS[type(op)](a, b).all() for op, a, b in pairs)
                )
        raise EvidenceError(
            f"Cannot read '{ast.unparse(node)}'. The variables are {list(variables)}."
        )

    try:
        return build(syntax_of(text, variables))
    except SyntaxError as error:
        raise EvidenceError(f"Cannot read the hypothesis {text!r}.") from error


def condition_of(statement: Statement, graph: ModelGraph) -> Any:
    if isinstance(statement, str):
        condition = _parsed(statement, graph)
    else:
        condition = statement(graph.free | graph.deterministics)
    if getattr(condition, "dtype", None) != "bool" or not graph.free_ancestors([condition]):
        raise EvidenceError(f"A hypothesis is a comparison of variables, and {statement!r} is not.")
    return condition.all()


@time_limited
def hypothesis(
    model: AnyModel | None,
    statement: Statement,
    against: Statement | Literal["complement", "unrestricted"] = "complement",
    *,
    target_se: float = 0.02,
    potentials: Potentials | None = None,
    time_limit: float | None = None,
    random_seed: RandomSeed = None,
) -> BayesFactor:
    """The Bayes factor of a statement over its complement, the whole model, or another statement.

    A statement is text such as ``"a > b > 0"`` or ``"|beta[age]| < 0.1"``, or a function from the
    model's variables, by name, to a condition. For a vector it must hold in every element.
    """
    graph, seed = read_model(model, potentials), seed_of(random_seed)
    condition = condition_of(statement, graph)
    if against == "unrestricted":
        rival = graph
    else:
        rival = constrained(
            graph,
            "the rival hypothesis",
            ~condition if against == "complement" else condition_of(against, graph),
        )
    first = f"'{statement}'" if isinstance(statement, str) else "the hypothesis"
    names = {"complement": "its complement", "unrestricted": "the unrestricted model"}
    second = (
        names.get(against, f"the rival '{against}'") if isinstance(against, str) else "its rival"
    )
    graphs = {first: constrained(graph, "the hypothesis", condition), second: rival}
    each = target_se / np.sqrt(2)
    jobs = [partial(refit, x, each, [*seed, i]) for i, x in enumerate(graphs.values())]
    return ratio_of(dict(zip(graphs, run_sharing_time(jobs, None), strict=True)))
