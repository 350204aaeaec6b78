"""What is learnt from a frame before it is modelled: its noise, and which pixels to mask."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, optimize

from ...data import InputError
from ...inference.richardson_lucy import richardson_lucy
from ...models.saturn import Detector, Noise, smoothed

OUTLIER = 5.5  # standard deviations
_CAP, _MEAN_WHEN_CAPPED = 9.0, 0.995  # of a chi-squared with one degree of freedom
_CONTRAST = 16.0  # squared, in standard deviations, that a frame of noise alone does not reach
_ERROR_OF_A_VARIANCE = 4.0  # relative, times the root of the count: neighbours share their noise
# A sixth difference along both axes leaves the noise, and almost nothing of a blurred image.
_DIFFERENCE = np.array([1, -6, 15, -20, 15, -6, 1]) / np.sqrt(924)


def estimate_detector(
    data: np.ndarray,
    gain: float | None = None,
    read_noise: float | None = None,
    blurred: np.ndarray | None = None,
) -> Detector:
    """Fit variance = read_noise^2 + (value - zero) / gain to the pixel-to-pixel scatter.

    ``blurred`` is a fit to the data. Without it, the cores of bright stars pass for noise.
    """
    faintest = float(smoothed(data).min())
    zero = min(faintest, 0.0)
    scatter = _Scatter.of(data, blurred, faintest)
    if scatter is None and gain is not None and read_noise is not None:
        return Detector(gain, read_noise, zero)
    if scatter is None:
        raise InputError(
            "The noise cannot be measured from this image. Give --gain and --read-noise."
        )
    if gain is not None and read_noise is not None:
        stated, sky = Detector(gain, read_noise, zero), scatter.faintest_third()
        floor, _, errors = sky.fitted(1 / gain)
        expected = stated.variance(faintest)
        if abs(floor - expected) < (4 * errors[0] + 0.3 * floor):
            return stated
        # A bias was left in, or a sky was taken out.
        return Detector(gain, read_noise, faintest - max(floor - read_noise**2, 0.0) * gain)
    floor, slope, errors = scatter.fitted(None if gain is None else 1 / gain)
    top = scatter.levels.max()
    # Among levels that differ only by noise, a slope needs stronger support.
    grows = slope > errors[1] * (1 if top**2 > _CONTRAST * floor else 4) and slope * top > floor / 7
    if gain is None and not grows:
        return Detector(np.inf, read_noise or float(np.sqrt(scatter.fitted(0.0)[0])), zero)
    if floor < 0.5 * slope * (faintest - zero):
        zero = faintest - floor / slope  # the data sit on a pedestal that is not light
    estimate = np.sqrt(max(floor - slope * (faintest - zero), 0.0))
    return Detector(1 / slope, float(estimate) if read_noise is None else read_noise, zero)


def doubt_in_bright_noise(data: np.ndarray, blurred: np.ndarray) -> float:
    """The relative error of the estimated variance, at the frame's brightest level."""
    scatter = _Scatter.of(data, blurred, float(smoothed(data).min()))
    assert scatter is not None
    floor, slope, errors = scatter.fitted(None)
    top = scatter.levels.max()
    return float(errors[1] * top / (floor + slope * top)) if top**2 > _CONTRAST * floor else 0.0


def _filtered(image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    for axis in (0, 1):
        image = ndimage.convolve1d(image, weights, axis, mode="constant", cval=np.nan)
    return image


@dataclass(frozen=True)
class _Scatter:
    """Squared differences, whose mean is the variance at ``levels`` above the faintest."""

    squares: np.ndarray
    levels: np.ndarray

    @classmethod
    def of(cls, data: np.ndarray, blurred: np.ndarray | None, faintest: float) -> "_Scatter | None":
        rough, level = _filtered(data, _DIFFERENCE), _filtered(data, _DIFFERENCE**2)
        if blurred is not None:
            # The fit holds a little of the noise too, so it is taken out only where it is sharp.
            leak = _filtered(blurred, _DIFFERENCE)
            ours, all_of_it = (
                ndimage.uniform_filter(np.nan_to_num(x) ** 2, 5) for x in (leak, rough)
            )
            rough = np.where(ours > 0.1 * all_of_it, rough - leak, rough)
        usable = np.isfinite(rough)
        if usable.sum() < 50 or not np.abs(rough[usable]).max() > 1e-9 * np.nanmax(np.abs(data)):
            return None
        return cls(rough[usable] ** 2, np.maximum(level[usable] - faintest, 0))

    def faintest_third(self) -> "_Scatter":
        kept = self.levels <= np.quantile(self.levels, 1 / 3)
        return _Scatter(self.squares[kept], self.levels[kept])

    def fitted(self, slope: float | None) -> tuple[float, float, np.ndarray]:
        """The variance at the faintest level, its slope, and their errors.

        This is maximum likelihood, by reweighting. Squares are capped, for cosmic rays.
        """
        typical = np.quantile(self.squares, 0.75) or self.squares.mean()
        design = np.c_[np.ones(len(self.levels)), self.levels]
        line, variances = np.array([typical, slope or 0.0]), np.full(len(design), typical)
        for _ in range(30):
            capped = np.minimum(self.squares, _CAP * variances) / _MEAN_WHEN_CAPPED
            if slope is None:
                line = optimize.nnls(design / variances[:, None], capped / variances)[0]
            else:
                line[0] = max(np.average(capped - slope * self.levels, weights=variances**-2), 0.0)
            variances = np.maximum(design @ line, 1e-2 * typical)
        weighted = design / variances[:, None] / _ERROR_OF_A_VARIANCE
        information = weighted.T @ weighted
        spread = information[1, 1] - information[0, 1] ** 2 / information[0, 0]
        return (
            float(line[0]),
            float(line[1]),
            np.maximum([information[0, 0], spread], 1e-300) ** -0.5,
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


def close_fit(data: np.ndarray, psf: np.ndarray, detector: Detector) -> np.ndarray:
    """A positive image, blurred, that follows the data about as far as any can."""
    steps = shifted_richardson_lucy(data, psf, detector, accelerate=True)
    return next(itertools.islice(steps, 59, None))[1]


def in_frame(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The middle of an image, or of a stack of them, without the margin."""
    top, left = np.subtract(image.shape[-2:], shape) // 2
    return image[..., top : top + shape[0], left : left + shape[1]]


def _generous_sd(expected: np.ndarray, detector: Detector) -> np.ndarray:
    """The added count allows for the long tail of a Poisson with a small mean."""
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
    spike, share = data - sky, ndimage.convolve(star, ring)[centre] / star[centre]
    sd = _generous_sd(sky, detector)
    lacking = share * spike - ndimage.convolve(spike, ring)
    level = ndimage.morphological_gradient(sky, 3) < spike / 4
    error = np.sqrt(
        sd**2 * (share**2 + 1 / 8) + np.abs(spike) * share * (share + 1 / 8) / detector.gain
    )
    clear = (spike > OUTLIER * sd) & (lacking > 3 * error)
    return level & clear & (lacking > share * spike / 3)


def find_outliers(data: np.ndarray, psf: np.ndarray, detector: Detector) -> np.ndarray:
    """Cosmic rays and bad pixels: those that no positive image, once blurred, comes near."""
    filled = np.where(np.isnan(data), smoothed(data), data)
    sky = ndimage.median_filter(filled, 5)
    relief, found = np.abs(data - sky), _sharper_than_a_star(filled, sky, psf, detector)
    for _ in range(4):
        masked = np.where(found, np.nan, data)
        fit = close_fit(masked, psf, detector)
        miss = np.nan_to_num(np.abs(masked - fit))
        sd = _generous_sd(fit, detector)
        # A star that the iteration has not yet caught up with leaves a small part of its relief.
        suspects = (miss > OUTLIER * sd) & (miss > 0.5 * relief) & (relief > 3 * sd)
        new = suspects & (miss > 0.5 * ndimage.maximum_filter(miss, 7))
        if not new.any():
            break
        found |= new
    return found
