"""Bayes factors for orders and intervals, such as ``a > b`` and ``|delta| < 0.1``.

A hypothesis is the model with its prior cut down to where the statement holds, and renormalised
(Klugkist and Hoijtink 2007). So the Bayes factor is the posterior odds over the prior odds. Where
draws of the whole posterior are too few on one side to give its odds, each side is fitted as a
model of its own, which stays right where no draw would satisfy the statement.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
import pymc as pm

from ...inference import EvidenceError
from ...inference.adapter import (
    AnyModel,
    CompiledModel,
    ModelGraph,
    Potentials,
    compile_graph,
)
from ...inference.adapter.edits import constrained
from ...inference.monitor import Monitor, RandomSeed, in_time, seed_of, stream, time_limited
from ...inference.structure.reduction import reductions
from ..api import evidence_of, graph_and_fit, refit
from ..checks import Checks
from ..ratio import BayesFactor, ratio_of
from ..remote import run_sharing_time
from ..result import Estimate, Evidence, Finding
from .nulls import index_of
from .odds import TERMS, posterior_shares, prior_shares
from .statements import syntax_of

type Statement = str | Callable[[Mapping[str, Any]], Any]

_ODDS_SHARE = 0.85  # of target_se, which leaves enough for the masses of the two priors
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
    model: AnyModel | Evidence | None,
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
    model's variables, by name, to a condition. For a vector it must hold in every element. A
    finished fit may stand for the model.
    """
    (graph, fit), seed = graph_and_fit(model, potentials), seed_of(random_seed)
    condition = condition_of(statement, graph)
    first = f"'{statement}'" if isinstance(statement, str) else "the hypothesis"
    if against == "unrestricted":
        second, rival = "the unrestricted model", condition | ~condition
    elif against == "complement":
        second, rival = "its complement", ~condition
    else:
        second = f"the rival '{against}'" if isinstance(against, str) else "its rival"
        rival = condition_of(against, graph)
    sides = {
        first: constrained(graph, TERMS[0], condition),
        second: graph if against == "unrestricted" else constrained(graph, TERMS[1], rival),
    }
    marked, each = constrained(sides[first], TERMS[1], rival), target_se / np.sqrt(2)
    fit = None if fit is None or fit.method == "laplace" else fit
    checks = Checks() if fit is None else fit.checks.within("For the whole model")
    if found := in_time(partial(_by_odds, graph, fit, marked, sides, target_se, seed)):
        return found
    jobs = [partial(refit, x, each, [*seed, i]) for i, x in enumerate(sides.values())]
    found = ratio_of(dict(zip(sides, run_sharing_time(jobs, None), strict=True)))
    return replace(found, checks=found.checks + checks)


def _by_odds(
    graph: ModelGraph,
    fit: Evidence | None,
    marked: ModelGraph,
    sides: dict[str, ModelGraph],
    target_se: float,
    seed: list[int],
) -> BayesFactor | None:
    """None where draws of the whole posterior would be too few on one side, or misleading."""
    whole, rng = compile_graph(graph), stream(seed, 2)
    if not whole.dimension or whole.structure.marginalised:
        return None

    shares_in = partial(posterior_shares, marked=marked, wanted=_ODDS_SHARE * target_se, rng=rng)
    shares, checks = fit and shares_in(fit), Checks() if fit is None else fit.checks
    if not shares and not (fit and fit.more_draws) and next(reductions(whole), None):
        fit = refit(graph, target_se, [*seed, 3])
        shares, checks = shares_in(fit), checks + fit.checks
    if not (fit and shares):
        return None
    prior, whole_mass = prior_shares(marked, target_se / 2, rng), fit.diagnostics["log_prior_mass"]
    found, source = shares, fit

    def side(i: int, model: CompiledModel, *_: Any) -> Finding:
        def chains() -> list[dict[str, np.ndarray]]:
            own = stream(seed, 4, i)
            return [model.values(x, own) for x in np.split(model.points_of(found.draws[i], own), 2)]

        log_z = source.log_z + whole_mass + found.log_shares[i]
        budget = {"the whole model": source.se, "posterior share": found.errors[i]}
        return Finding("posterior odds", log_z, budget, chains=chains, held_to_target=False)

    fits, each = {}, target_se / np.sqrt(2)
    for i, (name, x) in enumerate(sides.items()):
        mass = prior and Estimate(whole_mass + prior.log_shares[i], prior.errors[i])
        fits[name] = evidence_of(x, partial(side, i), each, [*seed, i], Monitor(), known_mass=mass)
        fits[name].checks += checks.within("In the whole model")
    # The whole model's evidence cancels in the ratio, and its error with it.
    masses = (
        [prior.odds_error] if prior else [x.budget.get("prior's mass", 0) for x in fits.values()]
    )
    return replace(ratio_of(fits), se=math.hypot(shares.odds_error, *masses))
