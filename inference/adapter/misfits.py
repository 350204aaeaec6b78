"""Once a model has failed to run, find the variable whose arrays do not fit together.

PyTensor's own evaluation decides, so that a fault of ours is never blamed on the model.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import constant_fold
from pytensor.compile.mode import Mode
from pytensor.graph import ancestors
from pytensor.tensor import TensorType
from pytensor.tensor.random.type import RandomType

from ..errors import EvidenceError
from .graph import ModelGraph, replaced
from .observations import refuse_unequal, shapes_that_must_fit

_FAILURES = (ValueError, IndexError, AssertionError)
_ABOUT_SHAPES = re.compile("shape|broadcast|dimension|out of bounds|did not match", re.IGNORECASE)


@contextmanager
def misfits_named(graph: ModelGraph) -> Iterator[None]:
    try:
        yield
    except _FAILURES as error:
        if _ABOUT_SHAPES.search(str(error)):
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                _refuse_misfit(graph)
        raise


def _refuse_misfit(graph: ModelGraph) -> None:
    variables, stand_ins = graph.free | graph.observed, {}
    for name, variable in (variables | graph.prior_terms | graph.likelihood_terms).items():
        try:
            if name not in variables:
                _evaluate([variable], stand_ins)
                continue
            _evaluate([x for x in variable.owner.inputs if _is_fixed(x, stand_ins)], stand_ins)
            if name in graph.observed:
                stand_ins[variable] = graph.observations[name]
                others = [x for x in variables.values() if x is not variable]
                for pair in shapes_that_must_fit(variable, stand_ins[variable], others):
                    shapes = _shapes(list(pair), {x: stand_ins.get(x, x) for x in others})
                    refuse_unequal(name, *shapes)
            else:
                (shape,) = _shapes([variable.shape], stand_ins)
                # Integers stand in as 0, a valid index, and real numbers as 1, a valid scale.
                value = np.full(shape, variable.dtype.startswith("float"), variable.dtype)
                stand_ins[variable] = pt.constant(value)
        except EvidenceError:
            raise
        except _FAILURES as error:
            if _ABOUT_SHAPES.search(cause := str(error).partition("\n")[0].strip(" .")):
                raise EvidenceError(
                    f"The arrays that make '{name}' do not fit together: {cause}. Check their "
                    "lengths, and that indices count from zero."
                ) from error
            return


def _is_fixed(expression: Any, stand_ins: dict[Any, Any]) -> bool:
    """Whether it is an array that needs no random draw, once the variables have values."""
    reached = ancestors([expression], blockers=list(stand_ins))
    return isinstance(expression.type, TensorType) and not any(
        isinstance(x.type, RandomType) for x in reached
    )


def _shapes(shapes: list[Any], stand_ins: dict[Any, Any]) -> list[tuple[int, ...]]:
    """Inferred from the parameters, since not every variable can be drawn."""
    inferred: Any = constant_fold(replaced(shapes, stand_ins), raise_not_constant=False)
    values = _evaluate([pt.as_tensor(x) for x in inferred], {})
    return [tuple(np.ravel(x).tolist()) for x in values]


def _evaluate(expressions: list[Any], stand_ins: dict[Any, Any]) -> Any:
    outputs = replaced(expressions, stand_ins)
    return pytensor.function([], outputs, mode=Mode("py", "None"), accept_inplace=True)()
