"""Names for the parts of a model, which a report uses in its equations and figures."""

from typing import Any

import pytensor.tensor as pt


def term(name: str, value: Any) -> Any:
    """Name a term. Unlike a ``pm.Deterministic``, it is not stored with every draw."""
    return pt.as_tensor_variable(value).copy(name=name)


def shown_as(function: str, arguments: list[Any], value: Any) -> Any:
    """Have a report print ``value`` as a call, where the formula would hide the meaning."""
    value.tag.shown_as = (function, [pt.as_tensor_variable(each) for each in arguments])
    return value
