"""The one place that knows PyMC's internals: a ``pm.Model`` in, functions of a batch out.

Start at ``graph.py``, which reads the model, and ``compiled.py``, which is what samplers get.
``build.py`` leads from one to the other, through the symbolic functions of ``structure.py``. Gibbs
and EM use ``joint.py`` instead, which gives a few terms at a time.
"""

from .audit import audit, require_fitting_arrays
from .build import check_backend, compile_graph
from .compiled import Block, CompiledModel, Terms
from .distributions.families import Conditional, Family, family_of
from .examination import examine
from .from_bambi import as_pymc
from .graph import ModelGraph, Potentials
from .joint import Function, Joint, State, batch_size, some_of
from .reading import AnyModel, is_model, read_model

__all__ = [
    "AnyModel",
    "Block",
    "CompiledModel",
    "Conditional",
    "Family",
    "Function",
    "Joint",
    "ModelGraph",
    "Potentials",
    "State",
    "Terms",
    "as_pymc",
    "audit",
    "batch_size",
    "check_backend",
    "compile_graph",
    "examine",
    "family_of",
    "is_model",
    "read_model",
    "require_fitting_arrays",
    "some_of",
]
