"""Evaluate any PyTensor graph at a batch of points. Nothing here knows about PyMC."""

from . import declared  # noqa: F401  (it registers a rule)
from .checking import CheckedFunction, checked, distrust
from .lowering import simplify
from .program import Program
from .threads import in_parallel, single_threaded_blas

__all__ = [
    "CheckedFunction",
    "Program",
    "checked",
    "distrust",
    "in_parallel",
    "simplify",
    "single_threaded_blas",
]
