"""Models as bytes, for another process."""

import copyreg
import io
import pickle
from contextlib import suppress
from typing import Any

import cloudpickle
from pytensor.compile.ops import FromFunctionOp


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, FromFunctionOp):
            return super().reducer_override(obj)
        # PyTensor sends only the name of a wrapped function, which must then be importable.
        with suppress(pickle.PicklingError):
            by_name: Any = obj.__reduce__()
            if by_name[1][0] != "__main__":
                return by_name
        return copyreg.__newobj__, (type(obj),), vars(obj)  # pyright: ignore[reportAttributeAccessIssue]


def pickled(value: Any) -> bytes:
    """Like ``pickle.dumps``, but closures and Python Ops that cannot be imported go whole."""
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()
