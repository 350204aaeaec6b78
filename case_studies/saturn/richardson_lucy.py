"""Richardson-Lucy on a real frame: the classic restoration, and a quick fit to find bad pixels."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ...inference.richardson_lucy import richardson_lucy
from ...models.imaging import Detector, smoothed, with_margin
from .restoration import in_frame, rmse

OUTLIER = 5.5  # standard deviations


def shifted_richardson_lucy(
    data: np.ndarray, psf: np.ndarray, detector: Detector, accelerate: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each iteration's restored frame, sky included, and its fit to the data.

    Adding a constant to the data makes their variance proportional to their mean, as that of counts
    is, so that read noise and negative pixels do no harm (Snyder, Hammoud and White 1993).
    """
    sky = float(np.quantile(smoothed(data), 0.01))
    base = min(sky, detector.zero)
    shift = min(detector.gain * detector.read_noise**2, np.nanmax(data) - base) - base
    counts = np.maximum(data + shift, 0)
    for step in richardson_lucy(counts, psf, shift + base, mode="valid", accelerate=accelerate):
        yield in_frame(step.image, data.shape) + base, step.expected - shift


def classic_restoration(
    data: np.ndarray, psf: np.ndarray, detector: Detector, stop: int | np.ndarray
) -> tuple[np.ndarray, int]:
    """An image and its iterations. ``stop`` is their number, or a true image to come closest to."""
    steps = shifted_richardson_lucy(data, with_margin(psf, data.shape), detector)
    if isinstance(stop, int):
        return next(itertools.islice(steps, stop - 1, None))[0], stop
    best, least = (data, 0), np.inf
    for count, (image, _) in enumerate(steps, 1):
        if (error := rmse(image, stop)) <= least:
            best, least = (image, count), error
        if count > min(2 * best[1] + 19, 5001):
            break
    return best


def close_fit(data: np.ndarray, psf: np.ndarray, detector: Detector) -> np.ndarray:
    """A positive image, blurred, that follows the data about as far as any can."""
    steps = shifted_richardson_lucy(data, psf, detector, accelerate=True)
    return next(itertools.islice(steps, 59, None))[1]


def _generous_sd(expected: np.ndarray, detector: Detector) -> np.ndarray:
    """The noise plus one count, which allows for the long tail of a Poisson with a small mean."""
    return np.sqrt(detector.variance(np.maximum(expected, detector.zero))) + 1 / detector.gain


def _sharper_than_a_star(
    data: np.ndarray, sky: np.ndarray, psf: np.ndarray, detector: Detector
) -> np.ndarray:
    """Spikes on a level sky whose neighbours lack the light that the PSF would give them."""
    ring = (np.arange(9).reshape(3, 3) != 4) / 8
    star = np.pad(psf, 2)
    star -= ndimage.median_filter(star, 5)
    centre = tuple(n // 2 for n in star.shape)
    if not star[centre] > 0:  # out of focus, the middle may be a dip
        return np.zeros(data.shape, bool)
    # A star of this height would give its eight neighbours this share of it, on average.
    spike, share = data - sky, ndimage.convolve(star, ring)[centre] / star[centre]
    sd = _generous_sd(sky, detector)
    lacking = share * spike - ndimage.convolve(spike, ring)
    level = ndimage.morphological_gradient(sky, 3) < spike / 4
    error = np.sqrt(
        sd**2 * (share**2 + 1 / 8) + np.abs(spike) * share * (share + 1 / 8) / detector.gain
    )
    clear = (spike > OUTLIER * sd) & (lacking > 3 * error)
    return level & clear & (lacking > share * spike / 3)


def find_outliers(
    data: np.ndarray, psf: np.ndarray, detector: Detector
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels that no positive image, once blurred, comes near, and a ``close_fit`` to the rest."""
    filled = np.where(np.isnan(data), smoothed(data), data)
    sky = ndimage.median_filter(filled, 5)
    relief, found = np.abs(data - sky), _sharper_than_a_star(filled, sky, psf, detector)
    fit = close_fit(np.where(found, np.nan, data), psf, detector)
    for _ in range(4):
        miss, sd = (
            np.where(found, 0, np.nan_to_num(np.abs(data - fit))),
            _generous_sd(fit, detector),
        )
        # The fit is slow to reach a real star, but misses it by under half its height.
        suspects = (miss > OUTLIER * sd) & (miss > 0.5 * relief) & (relief > 3 * sd)
        # A bad pixel spoils the fit about it, so only the worst of a patch go in one round.
        new = suspects & (miss > 0.5 * ndimage.maximum_filter(miss, 7))
        if not new.any():
            break
        found |= new
        fit = close_fit(np.where(found, np.nan, data), psf, detector)
    return found, fit
