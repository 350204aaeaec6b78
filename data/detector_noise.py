"""A detector's gain and read noise, measured from the scatter between a frame's pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from .errors import InputError

_CAP, _MEAN_WHEN_CAPPED = 9.0, 0.995  # of a chi-squared with one degree of freedom
_CONTRAST = 4.0  # standard deviations, which the levels of a frame of noise alone do not span
_ERROR_OF_A_VARIANCE = 4.0  # over root N: more than root 2, since the differences overlap
# A sixth difference along both axes leaves the noise, and almost nothing of a blurred image.
_DIFFERENCE = np.array([1, -6, 15, -20, 15, -6, 1]) / np.sqrt(924)


class MeasuredNoise(NamedTuple):
    """Variance = read_noise^2 + (value - zero) / gain, in the units of the data."""

    gain: float
    read_noise: float
    zero: float
    doubt: float
    """The relative error of the variance where the frame is brightest."""


def measure_noise(
    data: np.ndarray,
    faintest: float,
    gain: float | None = None,
    read_noise: float | None = None,
    blurred: np.ndarray | None = None,
) -> MeasuredNoise:
    """Whatever is not given is fitted. ``faintest`` is the least of the frame's local means.

    ``blurred`` is a fit to the data. Without it, the cores of bright stars pass for noise.
    """
    zero, scatter = min(faintest, 0.0), _Scatter.of(data, blurred, faintest)
    if gain is not None and read_noise is not None:
        if scatter is not None:
            floor, _, errors = scatter.faintest_third().fitted(1 / gain)
            expected = read_noise**2 + (faintest - zero) / gain
            if abs(floor - expected) >= 4 * errors[0] + 0.3 * floor:
                # The sky's noise does not match its level: a bias was left in, or a sky taken out.
                zero = faintest - max(floor - read_noise**2, 0.0) * gain
        return MeasuredNoise(gain, read_noise, zero, 0.0)
    if scatter is None:
        raise InputError("This image's noise cannot be measured. Give --gain and --read-noise.")
    floor, slope, errors = scatter.fitted(None if gain is None else 1 / gain)
    top = scatter.levels.max()
    has_object = top**2 > _CONTRAST**2 * floor
    doubt = float(errors[1] * top / (floor + slope * top)) if has_object and gain is None else 0.0
    # On a blank frame the levels are themselves noise, so a slope needs four errors and not one.
    grows = slope > errors[1] * (1 if has_object else 4) and slope * top > floor / 7
    if gain is None and not grows:
        constant = read_noise or float(np.sqrt(scatter.fitted(0.0)[0]))
        return MeasuredNoise(np.inf, constant, zero, doubt)
    if floor < 0.5 * slope * (faintest - zero):
        zero = faintest - floor / slope  # too little noise for the faintest level to be all light
    estimate = float(np.sqrt(max(floor - slope * (faintest - zero), 0.0)))
    return MeasuredNoise(1 / slope, estimate if read_noise is None else read_noise, zero, doubt)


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
            # Sharp features leak through the filter. Subtracting the fit removes them, but some
            # noise too, so it is done only where they make a tenth of the local mean square.
            leak = _filtered(blurred, _DIFFERENCE)
            leaked, total = (
                ndimage.uniform_filter(np.nan_to_num(x) ** 2, 5) for x in (leak, rough)
            )
            rough = np.where(leaked > 0.1 * total, rough - leak, rough)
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
        information = design.T / (variances * _ERROR_OF_A_VARIANCE) ** 2 @ design
        of_slope = information[1, 1] - information[0, 1] ** 2 / information[0, 0]
        errors = np.maximum([information[0, 0], of_slope], 1e-300) ** -0.5
        return float(line[0]), float(line[1]), errors
