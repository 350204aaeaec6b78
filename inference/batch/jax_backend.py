"""The same batch function through JAX, which compiles loops whole and can use an accelerator."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph import Constant

from .checking import CheckedFunction
from .fallback import declared
from .lowering import nan_if_out_of_range
from .program import BatchFunction, Program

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
    # JAX would move an index that is out of range to the nearest end.
    outputs = nan_if_out_of_range(program.outputs, program.inputs, every_index=True)
    single = get_jaxified_graph([*program.inputs, *data], outputs)
    axes = [-1] * len(program.inputs) + [None] * len(data)
    return data, jax.jit(jax.vmap(single, in_axes=axes, out_axes=-1))


class _JaxFunction(BatchFunction):
    def __init__(self, program: Program, planned: BatchFunction) -> None:
        vars(self).update(vars(planned))
        roots, self._function = _compiled(program)
        self._data = [declared(root, planned.fixed[root]) for root in roots]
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


def through_jax(program: Program, planned: BatchFunction) -> CheckedFunction:
    """``planned`` lends its costs, so the sampler makes the same choices on either backend."""
    if program.calls_python or planned.ragged:
        raise ValueError(
            "JAX cannot run Python operations or shapes that vary. Leave out backend=."
        )
    return CheckedFunction(program, _JaxFunction(program, planned))
