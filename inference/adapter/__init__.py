"""The one place that knows PyMC's internals: a ``pm.Model`` in, functions of a batch out."""

from .audit import audit
from .build import check_backend, compile_graph
from .compiled import Block, CompiledModel, Terms
from .graph import ModelGraph, Potentials, read_model

__all__ = [
    "Block",
    "CompiledModel",
    "ModelGraph",
    "Potentials",
    "Terms",
    "audit",
    "check_backend",
    "compile_graph",
    "read_model",
]
