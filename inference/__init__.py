"""Any ``pm.Model`` in; draws or an optimum out."""

from .errors import EvidenceError
from .optimization import Optimum, optimize
from .sampling import sample

__all__ = ["EvidenceError", "Optimum", "optimize", "sample"]
