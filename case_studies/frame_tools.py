"""What is learnt from a frame before it is modelled: its noise, and which pixels to mask."""

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage, optimize, special

from ..data import InputError
from ..inference.richardson_lucy import richardson_lucy
from ..models.saturn import Detector, Noise, smoothed

OUTLIER = 5.5  # standard deviations
_ERROR_OF_A_VARIANCE = 4.0  # relative, times the root of the count: neighbours share their noise
# A sixth difference along both axes leaves the noise, and almost nothing of a blurred image.
_DIFFERENCE = np.array([1, -6, 15, -20, 15, -6, 1]) / np.sqrt(924)


def estimate_detector(
    data: np.ndarray, gain: float | None = None, read_noise: float | None = None
) -> Detector:
    """Fit variance = read_noise^2 + value / gain to the pixel-to-pixel scatter at each level."""
    level = smoothed(data)
    faintest = float(level.min())
    zero = min(faintest, 0.0)
    if gain is not None and read_noise is not None:
        return Detector(gain, read_noise, zero)
    levels, variances, counts = _scatter_by_level(data, level)
    design = np.c_[np.ones(len(levels)), levels - faintest]
    expected, weights, floor, slope = variances, counts, 0.0, 0.0
    for _ in range(4):
        weights = np.sqrt(counts) / np.maximum(expected, 1e-3 * variances.mean())
        if gain is None:
            floor, slope = optimize.nnls(design * weights[:, None], variances * weights)[0]
        else:
            slope = 1 / gain
            floor = max(np.average(variances - slope * design[:, 1], weights=weights**2), 0.0)
        expected = design @ [floor, slope]
    # A slope within its own error of zero means noise that is the same everywhere.
    spread = np.sqrt(np.cov(levels, aweights=weights**2, ddof=0) * np.sum(weights**2))
    if gain is None and slope * spread < 3 * _ERROR_OF_A_VARIANCE:
        mean = float(np.average(variances, weights=counts))
        return Detector(np.inf, read_noise or np.sqrt(mean), zero)
    if floor < 0.5 * slope * (faintest - zero):
        zero = faintest - floor / slope  # the data sit on a pedestal that is not light
    estimate = np.sqrt(max(floor - slope * (faintest - zero), 0.0))
    return Detector(float(1 / slope), float(estimate) if read_noise is None else read_noise, zero)


def _scatter_by_level(data: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, ...]:
    rough = data
    for axis in (0, 1):
        rough = ndimage.convolve1d(rough, _DIFFERENCE, axis, mode="constant", cval=np.nan)
    usable = np.isfinite(rough)
    if usable.sum() < 50 or not np.abs(rough[usable]).max() > 1e-9 * np.abs(level).max():
        raise InputError(
            "The noise cannot be measured from this image. Give --gain and --read-noise."
        )
    order = np.argsort(level[usable])
    groups = np.array_split(order, int(np.clip(len(order) // 300, 2, 60)))
    sizes, level = np.abs(rough[usable]), level[usable]
    # The upper quartile ignores cosmic rays, yet still sees noise of under one count.
    variances = [(np.quantile(sizes[x], 0.75) / special.ndtri(0.875)) ** 2 for x in groups]
    return (
        np.array([np.median(level[x]) for x in groups]),
        np.array(variances),
        np.array([*map(len, groups)]),
    )


def is_counts(data: np.ndarray, detector: Detector) -> bool:
    """Whether the values are photon counts: whole numbers, with the variance of their mean."""
    values = data[np.isfinite(data)]
    whole = bool((values >= 0).all() and (values == np.round(values)).all())
    noise_free = detector.read_noise**2 < 0.3 * (1 + np.quantile(values, 0.1))
    return whole and abs(np.log(detector.gain)) < 0.3 and noise_free


def suitable_noise(data: np.ndarray, detector: Detector) -> Noise:
    """The simplest noise model that is accurate for this detector."""
    if detector.gain == np.inf:
        return "gaussian"
    if is_counts(data, detector):
        return "poisson"
    least_counts = detector.gain**2 * detector.variance(smoothed(data).min())
    return "gaussian-poisson" if least_counts > 25 else "poisson-gaussian"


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


def in_frame(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The middle of an image, or of a stack of them, without the margin."""
    top, left = np.subtract(image.shape[-2:], shape) // 2
    return image[..., top : top + shape[0], left : left + shape[1]]


def find_outliers(data: np.ndarray, psf: np.ndarray, detector: Detector) -> np.ndarray:
    """Cosmic rays and bad pixels: those that no positive image, once blurred, comes near."""
    found = np.zeros(data.shape, bool)
    relief = np.abs(data - ndimage.median_filter(np.where(np.isnan(data), smoothed(data), data), 5))
    for _ in range(4):
        masked = np.where(found, np.nan, data)
        steps = shifted_richardson_lucy(masked, psf, detector, accelerate=True)
        fit: Any = deque(itertools.islice(steps, 60), maxlen=1)[0][1]
        miss = np.nan_to_num(np.abs(masked - fit))
        # The added count allows for the long tail of a Poisson with a small mean.
        sd = np.sqrt(detector.variance(np.maximum(fit, detector.zero))) + 1 / detector.gain
        # A star that the iteration has not yet caught up with leaves a small part of its relief.
        suspects = (miss > OUTLIER * sd) & (miss > 0.5 * relief) & (relief > 3 * sd)
        new = suspects & (miss > 0.5 * ndimage.maximum_filter(miss, 7))
        if not new.any():
            break
        found |= new
    return found
