"""Evaluate any PyTensor graph at a batch of points. Nothing here knows about PyMC.

Start at ``program.py``. Each operation runs in NumPy by a rule (``rules.py``), with the batch as
the last axis, and ``fusion.py`` makes Numba kernels of heavy elementwise runs. An operation with no
rule goes to ``fallback.py``. ``checking.py`` holds the results to PyTensor's own.
"""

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
