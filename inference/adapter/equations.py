"""Write out a model's equations and priors as MathML, from the graph that ran.

Nothing here is told about any example, so the report follows an edit to the model. An unnamed
constant is printed as its value, a named term gets a line of its own, and each of the model's
dimensions gets an index letter. An operation without a notation is printed as a function call.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from markupsafe import Markup
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import get_underlying_scalar_constant_value
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Sum

from .distributions.families import family_of
from .uncompiled import NUMPY_MODE

_SUM, _PRODUCT, _ATOM = range(3)
_TRANSPARENT = {"identity", "cast", "specifyshape", "checkandraise", "checkparametervalue", "alloc"}
_SIGNS = {"add": "+", "sub": "\u2212", "gt": ">", "lt": "<", "ge": "≥", "le": "≤", "eq": "="}


@dataclass(frozen=True)
class Equations:
    """Lines of (left side, relation, right side), each as MathML."""

    likelihood: list[tuple[Markup, str, Markup]]
    priors: list[tuple[Markup, str, Markup]]
    indices: dict[str, str]
    """The dimension that each index letter runs over."""


@dataclass(frozen=True)
class _Formula:
    markup: Markup
    binding: int = _ATOM
    axes: tuple[str, ...] = ()
    """The index letter of each axis, or "" where it has none."""

    def bound(self, at_least: int) -> Markup:
        return self.markup if self.binding >= at_least else _brackets(self.markup)


def equations_of(model: pm.Model) -> Equations:
    writer = _Writer(model)
    roots = [*model.observed_RVs, *model.potentials]
    likelihood = [writer.line(variable) for variable in roots]
    priors = [writer.line(variable) for variable in model.free_RVs]
    # Writing one term can bring up more, and the loop reaches those too.
    likelihood += [writer.line(term) for term in writer.terms]
    return Equations(likelihood, priors, {i: dim for dim, i in writer.letters.items()})


def _tag(name: str, *children: Any) -> Markup:
    """An element whose children are escaped, unless they are markup already."""
    return Markup("<{0}>{1}</{0}>").format(name, Markup("").join(children))


def _row(*children: Markup) -> Markup:
    return _tag("mrow", *children)


def _brackets(inside: Markup, pair: str = "()") -> Markup:
    return _row(_tag("mo", pair[0]), inside, _tag("mo", pair[1]))


def _listed(items: list[Markup], pair: str = "()") -> Markup:
    return _brackets(_row(_tag("mo", ",").join(items)), pair)


def _call(name: str, arguments: list[Markup]) -> Markup:
    return _row(_tag("mi", name), _listed(arguments))


def _number(value: float) -> Markup:
    mantissa, _, exponent = f"{value:.5g}".replace("-", "\u2212").partition("e")
    if not exponent:
        return _tag("mn", mantissa)
    power = _tag("mn", str(int(exponent.replace("\u2212", "-"))).replace("-", "\u2212"))
    return _row(_tag("mn", mantissa), _tag("mo", "\u00d7"), _tag("msup", _tag("mn", "10"), power))


class _Writer:
    def __init__(self, model: pm.Model) -> None:
        self.model = model
        self.random = set(model.basic_RVs)
        self.roots = self.random | set(model.potentials)
        self.letters: dict[str, str] = {}
        self.terms: list[Any] = []
        self.written: dict[Any, _Formula] = {}

    def line(self, variable: Any) -> tuple[Markup, str, Markup]:
        left = self.symbol(variable).markup
        if variable in self.random:
            return left, "\u223c", self.distribution(variable)
        if variable.owner is None:
            return left, "=", self.constant(variable).markup
        return left, "=", self.operation(variable).markup

    def distribution(self, variable: Any) -> Markup:
        op, node = variable.owner.op, variable.owner
        name = getattr(op, "_print_name", (type(op).__name__,))[0]
        try:
            parameters = op.dist_params(node)
        except (AttributeError, ValueError):
            parameters = [each for each in node.inputs if hasattr(each.type, "dtype")]
        arguments = [self.formula(parameter).markup for parameter in parameters]
        for position, label in enumerate(family_of(variable).parameter_names[: len(arguments)]):
            arguments[position] = _row(_tag("mtext", label), _tag("mo", "="), arguments[position])
        return _call(name, arguments)

    def symbol(self, variable: Any) -> _Formula:
        if dims := self.model.named_vars_to_dims.get(variable.name):
            axes = tuple(self.letter(dim) if dim else "" for dim in dims)
        elif variable.owner is not None and variable not in self.random:
            axes = self.operation(variable).axes
        else:
            axes = ("",) * variable.ndim
        name = _tag("mi", variable.name)
        indices = [_tag("mi", letter) for letter in axes if letter]
        return _Formula(_tag("msub", name, _row(*indices)) if indices else name, _ATOM, axes)

    def letter(self, dimension: str) -> str:
        return self.letters.setdefault(dimension, "ijklmnpqrs"[len(self.letters) % 10])

    def formula(self, variable: Any) -> _Formula:
        if not hasattr(variable.type, "ndim"):
            return _Formula(_tag("mo", ":"))
        if variable.name:
            defined = variable.owner is not None or variable.ndim == 0
            if defined and variable not in self.roots and variable not in self.terms:
                self.terms.append(variable)
            return self.symbol(variable)
        if hasattr(variable.owner.op if variable.owner else None, "dist_params"):
            return _Formula(self.distribution(variable))
        inputs = list(ancestors([variable]))
        if variable.owner is None or not any(
            each.name or (each.owner and hasattr(each.owner.op, "dist_params")) for each in inputs
        ):
            return self.constant(variable)
        return self.operation(variable)

    def constant(self, variable: Any) -> _Formula:
        if isinstance(variable, SharedVariable):
            values = np.asarray(variable.get_value())
        else:
            values = np.asarray(variable.eval(mode=NUMPY_MODE) if variable.owner else variable.data)
        axes, flat = ("",) * values.ndim, values.astype(float).ravel()
        if np.unique(flat).size == 1:
            plain = flat[0] >= 0 and "e" not in f"{flat[0]:.5g}"
            return _Formula(_number(flat[0]), _ATOM if plain else _SUM, axes)
        if flat.size <= 4:
            return _Formula(_listed([_number(value) for value in flat], "[]"), _ATOM, axes)
        size = "\u00d7".join(map(str, values.shape))
        return _Formula(_tag("mtext", f"[{size} values]"), _ATOM, axes)

    def operation(self, variable: Any) -> _Formula:
        if variable not in self.written:
            formula = self.spelled_out(variable)
            # A model can ask for a long expression to be shown as a call: see models/terms.py.
            if hasattr(variable.tag, "shown_as"):
                name, arguments = variable.tag.shown_as
                call = _call(name, [self.formula(each).markup for each in arguments])
                formula = _Formula(call, _ATOM, formula.axes)
            self.written[variable] = formula
        return self.written[variable]

    def spelled_out(self, variable: Any) -> _Formula:
        op, inputs = variable.owner.op, variable.owner.inputs
        core = op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op)
        name = type(core).__name__.lower()
        if name in _TRANSPARENT:
            return self.formula(inputs[0])
        if (precision := _precision_in(variable)) is not None:
            root = self.formula(precision)
            over = _tag("mfrac", _number(1), _tag("msqrt", root.markup))
            return _Formula(over, _PRODUCT, root.axes)
        parts = [self.formula(each) for each in inputs]
        first = parts[0]
        if isinstance(op, DimShuffle):
            padded = ("",) * inputs[0].ndim + first.axes
            old = padded[len(padded) - inputs[0].ndim :]
            axes = tuple("" if axis == "x" else old[axis] for axis in op.new_order)  # pyright: ignore
            return _Formula(first.markup, first.binding, axes)
        if isinstance(op, Sum):
            summed = range(len(first.axes)) if op.axis is None else op.axis
            kept = tuple(letter for axis, letter in enumerate(first.axes) if axis not in summed)
            return _sum_over("".join(first.axes[axis] for axis in summed), first, kept)
        if name == "dot" and all(part.axes for part in parts):
            left, right = first.axes, parts[1].axes
            inner = max(len(right) - 2, 0)
            kept = (*left[:-1], *right[:inner], *right[inner + 1 :])
            return _sum_over(left[-1] or right[inner], _elementwise("mul", parts), kept)
        if "subtensor" in name:
            indices = _listed([part.markup for part in parts[1:]] or [_tag("mo", ":")], "[]")
            return _Formula(_row(first.bound(_ATOM), indices), _ATOM, ("",) * variable.ndim)
        formula = _elementwise(name, parts)
        axes = (("",) * variable.ndim + formula.axes)[len(formula.axes) :]
        return _Formula(formula.markup, formula.binding, axes)


def _precision_in(variable: Any) -> Any:
    """PyMC turns ``tau=`` into the standard deviation abs(tau) ** -0.5 * sign(tau)."""

    def arguments(each: Any, operation: str) -> Any:
        core = getattr(each.owner.op, "scalar_op", None) if each.owner else None
        return each.owner.inputs if type(core).__name__ == operation else None

    factors = arguments(variable, "Mul")
    if not factors or len(factors) != 2:
        return None
    power, sign = arguments(factors[0], "Pow"), arguments(factors[1], "Sign")
    if not power or not sign or arguments(power[0], "Abs") != sign:
        return None
    exponent = get_underlying_scalar_constant_value(power[1], raise_not_constant=False)
    return sign[0] if isinstance(exponent, np.ndarray | np.generic) and exponent == -0.5 else None


def _sum_over(letters: str, summand: _Formula, axes: tuple[str, ...]) -> _Formula:
    sign = _tag("munder", _tag("mo", "∑"), _tag("mi", letters))
    return _Formula(_row(sign, summand.bound(_PRODUCT)), _PRODUCT, axes)


def _elementwise(name: str, parts: list[_Formula]) -> _Formula:
    rank = max(len(part.axes) for part in parts)
    aligned = [("",) * (rank - len(part.axes)) + part.axes for part in parts]
    axes = tuple(max(letters) for letters in zip(*aligned, strict=True))
    first, last = parts[0], parts[-1]
    if name in _SIGNS:
        rest = [part.bound(_PRODUCT if name == "sub" else _SUM) for part in parts[1:]]
        return _Formula(_row(_tag("mo", _SIGNS[name]).join([first.markup, *rest])), _SUM, axes)
    if name == "mul":
        factors = [part.bound(_PRODUCT) for part in parts]
        if first.markup.startswith("<mn>"):  # a leading number needs no brackets for its sign
            factors[0] = first.markup
        return _Formula(_row(_tag("mo", "·").join(factors)), _PRODUCT, axes)
    if name == "neg":
        return _Formula(_row(_tag("mo", "\u2212"), first.bound(_PRODUCT)), _SUM, axes)
    if name in ("truediv", "reciprocal"):
        top = first.markup if name == "truediv" else _number(1)
        return _Formula(_tag("mfrac", top, last.markup), _PRODUCT, axes)
    if name in ("pow", "sqr"):
        power = last.markup if name == "pow" else _number(2)
        return _Formula(_tag("msup", first.bound(_ATOM), power), _PRODUCT, axes)
    if name == "sqrt":
        return _Formula(_tag("msqrt", first.markup), _ATOM, axes)
    return _Formula(_call(name, [part.markup for part in parts]), _ATOM, axes)
