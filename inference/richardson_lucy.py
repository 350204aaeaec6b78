"""Maximum likelihood for blurred Poisson counts (Richardson 1972; Lucy 1974).

Each step multiplies the image by the back-projected ratio of data to fit. It is an EM step, so the
likelihood never falls and the image stays positive, but fine detail converges slowly. The
accelerated form takes each step from a point extrapolated along the last (Biggs and Andrews 1997),
here in the logarithm, which keeps that point positive, and with Nesterov's growing momentum. A step
that would lower the likelihood is taken again without momentum.

With a flat prior the maximum fits the noise, so the iteration is stopped early, by eye.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..declare.convolution import Mode, array_convolver, window


class Iterate(NamedTuple):
    image: NDArray
    expected: NDArray  # the blurred image plus the background
    log_likelihood: float  # less that of a perfect fit


def richardson_lucy(
    counts: NDArray,
    psf: NDArray,
    background: NDArray | float = 0.0,
    *,
    mode: Mode = "same",
    accelerate: bool = True,
    double: bool = False,
) -> Iterator[Iterate]:
    """Iterates without end, from a uniform image. ``counts`` is NaN where it is masked.

    With ``mode="valid"`` the image is larger than the data, as for ``convolve``. The work is in
    single precision, which is twice as fast and resolves 1e-6 of the peak, unless ``double``.
    """
    if (counts < 0).any() or (psf < 0).any() or mode == "full":
        raise ValueError("Richardson-Lucy takes no negative value, and mode 'same' or 'valid'.")
    kind = np.float64 if double else np.float32
    good, psf, background = np.isfinite(counts), psf.astype(kind), np.asarray(background, kind)
    shape = tuple(np.add(counts.shape, psf.shape) - 1) if mode == "valid" else counts.shape
    start, size = window(mode, shape, psf.shape)
    blur = array_convolver(psf, shape, start, size)
    back = array_convolver(np.flip(psf), size, (np.subtract(psf.shape, start) - 1).tolist(), shape)
    counts, weights = np.where(good, counts, 0).astype(kind), good.astype(kind)
    # Below this, a pixel is lost in the rounding of the transforms.
    least = kind(10 * np.finfo(kind).eps * max(counts.max(), 1e-20))
    exposure = back(weights)
    seen = exposure > 1e3 * np.finfo(kind).eps * exposure.max()
    reciprocal = (seen / np.where(seen, exposure, 1)).astype(kind)
    unseen, empty = (~seen).astype(kind), (counts == 0).astype(kind)

    def measured(image: NDArray) -> tuple[Iterate, NDArray]:
        expected = np.maximum(blur(image) + background, least)
        ratio = counts / expected
        misfit = counts * np.log(ratio + empty) + (weights * expected - counts)
        return Iterate(image, expected, -float(misfit.sum(dtype=np.float64))), ratio

    level = max(float(np.mean((counts - background)[good])) / float(psf.sum()), float(least))
    now, ratio = measured(np.full(shape, level, kind))
    last: Any = None
    run = 0
    while True:
        stepped = np.maximum(now.image * (back(ratio) * reciprocal + unseen), least)
        ahead = stepped
        if accelerate and run > 1:
            ahead = stepped * (1 + kind((run - 1) / run) * (np.minimum(stepped / last, 2) - 1))
        trial, ratio = measured(ahead)
        if ahead is not stepped and not trial.log_likelihood >= now.log_likelihood:
            (trial, ratio), run = measured(stepped), run // 4
        now, last, run = trial, stepped, run + 1
        yield now
