"""Evaluate any PyTensor graph at a batch of points. Nothing here knows about PyMC."""

from . import declared  # noqa: F401  (it registers a rule)
from .lowering import simplify
from .program import BatchFunction, Program
from .threads import in_parallel, single_threaded_blas

__all__ = ["BatchFunction", "Program", "in_parallel", "simplify", "single_threaded_blas"]
