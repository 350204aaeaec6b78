"""Convolution by FFT, with gradients, and with no wrap-around at the edges.

A product of Fourier transforms is a circular convolution. Padding with zeros makes it a linear one,
and only enough padding is needed to keep the wrapped part out of the window that is returned. The
gradient with respect to either argument is another such window, so the operation can be
differentiated any number of times.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply
from scipy import fft

from .batch_op import BatchOp

type Mode = Literal["same", "valid", "full"]


def convolve(image: Any, kernel: Any, mode: Mode = "same") -> Any:
    """``scipy.signal.convolve`` for a PyMC model, in any number of dimensions.

    ``"same"`` takes the image to be zero outside its frame, and the kernel's centre to be at
    ``(length - 1) // 2``. ``"valid"`` assumes nothing, and returns only the part that the image
    decides: use it with an image that is larger than the data.
    """
    image, kernel = (pt.as_tensor(x).astype("float64") for x in (image, kernel))
    if image.ndim != kernel.ndim or not image.ndim:
        raise ValueError(
            f"The image has {image.ndim} dimensions and the kernel {kernel.ndim}. They need the "
            "same number, and at least one."
        )
    start, size = window(mode, _lengths(image), _lengths(kernel))
    return Convolution()(image, kernel, *start, *size)


def _lengths(x: Any) -> list[Any]:
    return [x.shape[axis] if n is None else n for axis, n in enumerate(x.type.shape)]


def window(mode: Mode, image: Sequence[Any], kernel: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Where a mode's result starts within the full convolution, and its shape."""
    pairs = list(zip(image, kernel, strict=True))
    if mode == "same":
        return [(k - 1) // 2 for _, k in pairs], list(image)
    if mode == "full":
        return [0] * len(pairs), [n + k - 1 for n, k in pairs]
    if mode != "valid":
        raise ValueError(f"mode is 'same', 'valid' or 'full', not {mode!r}.")
    if any(isinstance(n - k, int) and n < k for n, k in pairs):
        raise ValueError("With mode='valid' the kernel cannot be larger than the image.")
    return [k - 1 for _, k in pairs], [n - k + 1 for n, k in pairs]


def array_convolver(
    kernel: NDArray, image_shape: Sequence[int], start: Sequence[int], size: Sequence[int]
) -> Callable[[NDArray], NDArray]:
    """A window of the convolution with ``kernel``, over the leading axes of plain arrays."""
    axes = tuple(range(len(size)))
    padded = [
        fft.next_fast_len(max(first + count, n + k - 1 - first), real=True)
        for n, k, first, count in zip(image_shape, kernel.shape, start, size, strict=False)
    ]
    transfer = fft.rfftn(kernel, padded, axes)
    kept = tuple(slice(first, first + count) for first, count in zip(start, size, strict=True))

    def convolved(image: NDArray) -> NDArray:
        # Each axis is padded only as it is transformed, and cut to the window straight after.
        product: Any = fft.rfft(image, padded[-1], axes[-1])
        for axis in axes[:-1]:
            product = fft.fft(product, padded[axis], axis, overwrite_x=True)
        product = product * transfer
        for axis in axes[:-1]:
            whole: Any = fft.ifft(product, axis=axis, overwrite_x=True)
            product = whole[(slice(None),) * axis + (kept[axis],)]
        result: Any = fft.irfft(product, padded[-1], axes[-1], overwrite_x=True)
        return result[(slice(None),) * axes[-1] + (kept[-1],)]

    return convolved


class Convolution(BatchOp):
    """result[i] = sum over j of a[j] b[i + start - j]. The inputs are a, b, *start and *shape."""

    __props__ = ()
    passes = 25

    def make_node(self, *inputs: Any) -> Apply:
        a, b = map(pt.as_tensor, inputs[:2])
        limits = [pt.as_tensor(x, dtype="int64") for x in inputs[2:]]
        shape = [int(x.data) if hasattr(x, "data") else None for x in limits[a.ndim :]]  # pyright: ignore
        return Apply(self, [a, b, *limits], [pt.tensor(dtype="float64", shape=shape)])

    def on_batch(self, fixed: list[Any]) -> Callable[..., Any]:
        start, size = np.array(fixed[2:], int).reshape(2, -1).tolist()
        constant = 1 if fixed[1] is not None else 0
        kept: list[Callable[[NDArray], NDArray]] = []

        def convolved(*values: NDArray) -> NDArray:
            kernel, image = values[constant], values[1 - constant]
            if fixed[constant] is None:
                return array_convolver(kernel, image.shape, start, size)(image)
            if not kept:
                kept.append(array_convolver(kernel, image.shape, start, size))
            return kept[0](image)

        return convolved

    def infer_shape(self, node: Any, shapes: Any) -> list[Any]:
        return [node.inputs[2 + node.inputs[0].ndim :]]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[position < 2] for position in range(len(node.inputs))]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        a, b, *limits = inputs

        def towards(own: Any, other: Any) -> Any:
            start = [n - 1 - first for n, first in zip(_lengths(other), limits, strict=False)]
            return self(cotangents[0], pt.flip(other), *start, *_lengths(own))

        return [towards(a, b), towards(b, a), *(DisconnectedType()() for _ in limits)]
