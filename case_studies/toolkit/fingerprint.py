"""A checksum of all that a fit depends on, which is the same in every process.

It is taken from the model's graph and not from its file, so an edit to one model leaves the
checksums of the others alone. Whatever cannot be described is pickled and hashed (never stored). A
pickle may differ between two processes, but that only costs a needless fit.
"""

import hashlib
import platform
import uuid
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType

from ... import declare, evidence, inference
from ...declare import interval_of, role_of

_PACKAGES = ("bayeszoo", "pymc", "pytensor", "numba", "numpy", "scipy", "arviz", "nutpie")
_LIBRARIES = ("pytensor", "pymc", "bayeszoo")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


@cache
def engine_checksum() -> str:
    """Of the code that does the fitting, which can change while its version number does not."""
    folders = [Path(str(package.__file__)).parent for package in (declare, inference, evidence)]
    return checksum([path.read_bytes() for x in folders for path in sorted(x.rglob("*.py"))])


def checksum(*values: Any) -> str:
    return hashlib.sha256(repr(_described(values)).encode()).hexdigest()


def model_checksum(model: pm.Model) -> str:
    """Of the model's equations, priors, data, names and marks."""
    source: Any = model
    groups = [source.free_RVs, source.observed_RVs, source.potentials, source.deterministics]
    outputs = [x for group in groups for x in group] + list(source.data_vars)
    outputs += [source.rvs_to_values[y] for y in source.observed_RVs]
    # A density that the user wrote shows its code and numbers only when it is called.
    custom = [x for x in source.basic_RVs if isinstance(x.owner.op, _CUSTOM)]
    outputs += [pm.logp(x, x.type(), warn_rvs=False) for x in custom]
    return checksum(
        _graph(outputs),
        [[(x.name, role_of(x)) for x in group] for group in groups],
        [interval_of(term) for term in source.potentials],
        [(source.rvs_to_transforms[x], source.rvs_to_initial_values[x]) for x in source.free_RVs],
        dict(source.named_vars_to_dims),
        {name: repr(labels) for name, labels in source.coords.items()},
        pytensor.config.floatX,
    )


_CUSTOM = (CustomDistRV, CustomSymbolicDistRV)


def _graph(outputs: list[Any], inputs: Any = ()) -> str:
    """Each variable is known by the digest of its place, operation and inputs."""
    known = {variable: f"input {i} {variable.type}" for i, variable in enumerate(inputs)}

    def name(variable: Any) -> str:
        if variable not in known:
            known[variable] = checksum(len(known), str(variable.type), _value(variable))
        return known[variable]

    for node in toposort(outputs):
        digest = checksum([name(x) for x in node.inputs], len(known), node.op)
        known.update({y: f"{digest} {i} {y.type}" for i, y in enumerate(node.outputs)})
    return checksum([name(y) for y in outputs])


def _value(root: Any) -> Any:
    if isinstance(root.type, RandomType):
        return None
    if isinstance(root, SharedVariable):
        return root.get_value(borrow=True)
    return root.data if isinstance(root, Constant) else None


def _described(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str() | slice() | np.generic() | np.dtype():
            return repr(value)
        case bytes():
            return hashlib.sha256(value).hexdigest()
        case np.ndarray() if value.dtype != object:
            return value.dtype.str, value.shape, _described(value.tobytes())
        case list() | tuple():
            return [_described(item) for item in value]
        case set() | frozenset():
            return sorted(repr(_described(item)) for item in value)
        case Mapping():
            return [(_described(key), _described(item)) for key, item in value.items()]
        case Variable():
            return _graph([value])
    kind = type(value)
    if isinstance(value, CustomDistRV):
        return kind.__name__  # its density is described beside the graph
    if isinstance(value, FromFunctionOp):
        value = list(vars(value).values())  # the function that it wraps, and its types
    if not (_is_library_object(value) or isinstance(value, CustomSymbolicDistRV)):
        try:
            return _described(cloudpickle.dumps(value))
        except Exception:  # what cannot even be pickled is never taken to be unchanged
            return uuid.uuid4().hex
    if isinstance(value, HasInnerGraph):
        own = [getattr(value, name, None) for name in ("info", "base_rv_op", "max_n_steps")]
        return kind.__name__, _graph(value.inner_outputs, value.inner_inputs), _described(own)
    if isinstance(value, Op) and (properties := getattr(value, "__props__", None)) is not None:
        return kind.__name__, [_described(getattr(value, name)) for name in properties]
    public = {k: x for k, x in vars(value).items() if not k.startswith("_") or _is_ours(value)}
    return kind.__name__, _described(public)


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("bayeszoo.")


def _is_library_object(value: Any) -> bool:
    """Whether a version number vouches for its code, which a wrapped function's does not."""
    kind = type(value)
    known = kind.__module__.partition(".")[0] in _LIBRARIES and kind.__name__ != "JAXOp"
    return known and hasattr(value, "__dict__")
