"""The same batch function through JAX, which compiles loops whole and can use an accelerator."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Constant

from .program import BatchFunction, Program, value_of

_SMALLEST_BATCH, _LARGEST_BATCH = 64, 4096


@cache
def _compiled(program: Program) -> tuple[list[Any], Any]:
    try:
        import jax
        from pymc.sampling.jax import get_jaxified_graph
    except ImportError as error:
        raise ImportError("backend='jax' needs JAX: pip install \"bayeszoo[jax]\"") from error
    jax.config.update("jax_enable_x64", True)
    data = [root for root in program.roots if not isinstance(root, Constant)]
    single = get_jaxified_graph([*program.inputs, *data], program.outputs)
    axes = [-1] * len(program.inputs) + [None] * len(data)
    return data, jax.jit(jax.vmap(single, in_axes=axes, out_axes=-1))


class _JaxFunction(BatchFunction):
    def __init__(self, program: Program, data: Mapping[Any, Any], planned: BatchFunction) -> None:
        vars(self).update(vars(planned))
        roots, self._function = _compiled(program)
        self._data = [value_of(root, data) for root in roots]
        self._largest = int(np.clip(self._chunk * 16, _SMALLEST_BATCH, _LARGEST_BATCH))

    def __call__(self, *inputs: NDArray, rng: Any = None, size: int | None = None) -> list[NDArray]:
        count = max(x.shape[-1] for x in inputs) if size is None else size
        # JAX compiles anew for each batch size, so batches are padded to a power of four.
        width = min(max(_SMALLEST_BATCH, 4 ** (((count - 1).bit_length() + 1) // 2)), self._largest)
        parts = []
        for start in range(0, count, width):
            chunk = [x.take(np.arange(start, start + width), axis=-1, mode="clip") for x in inputs]
            parts.append(self._function(*chunk, *self._data))
        return [np.concatenate(column, axis=-1)[..., :count] for column in zip(*parts, strict=True)]


def through_jax(program: Program, data: Mapping[Any, Any], planned: BatchFunction) -> BatchFunction:
    """``planned`` lends its costs, so the sampler makes the same choices on either backend."""
    if program.calls_python or planned.ragged:
        raise ValueError(
            "JAX cannot run Python operations or shapes that vary. Leave out backend=."
        )
    return _JaxFunction(program, data, planned)
