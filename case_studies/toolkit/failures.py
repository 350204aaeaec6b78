"""Tell a fit that broke down from a mistake in what was asked, and say what happened."""

import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import numpy as np

from ... import evidence, inference
from ...data import InputError
from ...evidence import Evidence, EvidenceError
from ...evidence.checks import Checks
from ...evidence.result import Basis
from ...inference.adapter import ModelGraph, compile_graph
from ..user_code import own_line

FAILED = "failed"
"""The ``method`` of a fit that broke down."""
_SLIPS = (NameError, AttributeError, TypeError, ImportError, SyntaxError, OSError)


class FailedFitError(Exception):
    """A study asked for the draws of a fit that has none."""


def cause_of(error: Exception) -> str:
    """What went wrong, as a sentence. A mistake that has its own clear message is raised again."""
    line = own_line(error)
    if isinstance(error, InputError | EvidenceError) or (line and isinstance(error, _SLIPS)):
        raise error
    text = " ".join(str(error).strip().split("\n\n")[0].split())[:300]
    return f"{(line or f'{type(error).__name__}: {text}').rstrip('.: ')}."


def is_from_engine(error: Exception) -> bool:
    folders = [Path(str(package.__file__)).parent for package in (evidence, inference)]
    frames = traceback.extract_tb(error.__traceback__)
    return any(Path(frame.filename).is_relative_to(x) for frame in frames for x in folders)


def failed_fit(name: str, graph: ModelGraph, error: Exception) -> Evidence:
    """A stand-in that loses every comparison, so that a study can carry on with its other models.

    Its evidence is unknown and not zero: the runner says so wherever the answer is given.
    """

    def no_draws() -> NoReturn:
        raise FailedFitError(name)

    checks, basis = Checks([f"The fit failed. {cause_of(error)}"]), Basis(0, "", True, (), {}, ())
    with suppress(Exception):  # it may be the compiling that failed
        basis = Basis.of(compile_graph(graph))
    return Evidence(-np.inf, np.inf, FAILED, checks, {}, 0, basis, no_draws, lambda _: None)
