"""PyTensor operations that are written once, for a batch of points held in the last axis."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from pytensor.gradient import DisconnectedType
from pytensor.graph import Op


class BatchOp(Op):
    """PyMC evaluates it at one point, and bayeszoo at many at once, through the same function."""

    passes: ClassVar[int]
    """The work for each element of its result, in passes over an array."""

    elementwise: ClassVar[bool] = False
    """Whether its inputs broadcast, and each element of a result needs only theirs."""

    def on_batch(self, fixed: list[Any]) -> Callable[..., Any]:
        """The function of the inputs, given the value of each that never changes, or None."""
        raise NotImplementedError

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        results = self.on_batch(list(inputs))(*(np.asarray(x)[..., None] for x in inputs))
        results = results if isinstance(results, list) else [results]
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = np.array(result[..., 0], order="C")

    def require_first_derivative(self, cotangents: Any) -> None:
        """For an operation whose later outputs are the derivatives of its first."""
        if not all(isinstance(x.type, DisconnectedType) for x in cotangents[1:]):
            raise NotImplementedError(f"{self} has no second derivative.")
