"""From the options to a frame that is ready to model: read or simulated, masked, and its noise."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ...data import InputError
from ...data.detector_noise import measure_noise
from ...data.images import NARROWEST, Image, masked, read_frame_and_psf
from ...models.imaging import Detector, smoothed
from ...models.saturn import Noise
from ...models.saturn_simulator import GAIN, READ_NOISE, SKY, simulate
from ..toolkit import DataOptions, Run, option
from .richardson_lucy import classic_restoration, close_fit, find_outliers

SMALLEST, LARGEST = 2 * NARROWEST, 2048  # pixels across a simulated image


@dataclass(frozen=True)
class FrameOptions(DataOptions):
    psf: str | None = option(None, "The point-spread function of --data.", "FILE")
    mask: str | None = option(None, "An image that is not zero at pixels to leave out.", "FILE")
    gain: float | None = option(
        None, "Counts for each unit of the data. Default: estimated.", "GAIN", positive=True
    )
    read_noise: float | None = option(None, "In the units of the data. Default: estimated.", "SD")
    outliers: Literal["mask", "keep"] = option("mask", "For cosmic rays and bad pixels.")
    iterations: int = option(50, "Of Richardson-Lucy, on real data.", "N", positive=True)
    size: int = option(128, "The width of the simulated image, in pixels.", "N")


@dataclass(frozen=True)
class Frame:
    source: Image
    data: np.ndarray
    """The source's pixels, with NaN where they are masked."""
    psf: np.ndarray
    detector: Detector
    noise: Noise
    doubt_in_noise: float
    """The relative error of the noise variance where the frame is brightest."""
    truth: np.ndarray | None
    classic: np.ndarray
    """Richardson-Lucy's image, after ``iterations``."""
    iterations: int


def read_frame(options: FrameOptions, noise: Noise | None, run: Run) -> Frame:
    """With no ``noise``, the frame gets the simplest kind that suits it."""
    source, psf, truth = _inputs(options, run)
    data, notes = masked(source.pixels, run.files(options.mask)[0] if options.mask else None)
    run.data_notes += notes
    stated = options.gain, options.read_noise
    if options.read_noise is not None and options.read_noise < 0:
        raise InputError("--read-noise must not be negative.")
    rough, _ = estimate_detector(data, *stated)
    if options.outliers == "keep":
        blurred = close_fit(data, psf, rough)
    else:
        outliers, blurred = find_outliers(data, psf, rough)
        data[outliers] = np.nan
        if outliers.any():
            run.data_notes.append(f"Masked {outliers.sum():,} cosmic-ray hits and bad pixels.")
    detector, doubt = estimate_detector(data, *stated, blurred)
    chosen = noise or suitable_noise(data, detector)
    if noise == "gaussian" or chosen == "poisson":  # these do not use the measured gain
        doubt = 0.0
    detector = _for_noise(chosen, detector, data, options)
    note = f"Noise model {chosen}: gain {detector.gain:.3g}, read noise {detector.read_noise:.3g}"
    if abs(detector.zero) > 3 * detector.read_noise:
        note += f", no light at {detector.zero:.4g}"
    run.data_notes.append(note + (", estimated from the frame." if None in stated else "."))
    stop = options.iterations if truth is None else truth
    classic = classic_restoration(data, psf, detector, stop)
    return Frame(source, data, psf, detector, chosen, doubt, truth, *classic)


def _inputs(options: FrameOptions, run: Run) -> tuple[Image, np.ndarray, np.ndarray | None]:
    """The frame, its point-spread function, and the truth if that is known."""
    if options.data is None:
        if options.psf is not None:
            raise InputError("--psf goes with a frame: give one with --data.")
        if not SMALLEST <= options.size <= LARGEST:
            raise InputError(f"--size is from {SMALLEST} to {LARGEST}, not {options.size}.")
        made = simulate(options.size, run.rng("simulation"))
        run.simulated(
            f"A simulated ringed planet, blurred by spherical aberration, with a gain of "
            f"{GAIN:g} and read noise of {READ_NOISE:g}. --seed redraws it."
        )
        return Image(made.data), made.psf, made.truth + SKY
    paths = run.files(options.data)
    if options.psf is None and len(paths) < 2:
        raise InputError("Give the frame's point-spread function with --psf FILE.")
    psf_path = run.files(options.psf)[-1] if options.psf else paths[1]
    source, psf, notes = read_frame_and_psf(paths[0], psf_path)
    run.data_notes += notes
    return source, psf, None


def estimate_detector(data: np.ndarray, *given: Any, **named: Any) -> tuple[Detector, float]:
    """``measure_noise`` as a detector, and the doubt in it."""
    noise = measure_noise(data, float(smoothed(data).min()), *given, **named)
    return Detector(noise.gain, noise.read_noise, noise.zero), noise.doubt


def suitable_noise(data: np.ndarray, detector: Detector) -> Noise:
    """The simplest noise model that is accurate for this detector."""
    if detector.gain == np.inf:
        return "gaussian"
    values = data[np.isfinite(data)]
    whole = (values >= 0).all() and (values == np.round(values)).all()
    noise_free = detector.read_noise**2 < 0.3 * (1 + np.quantile(values, 0.1))
    if whole and abs(np.log(detector.gain)) < 0.3 and noise_free:
        return "poisson"
    least_counts = detector.gain**2 * detector.variance(smoothed(data).min())
    return "gaussian-poisson" if least_counts > 25 else "poisson-gaussian"


def _for_noise(
    noise: Noise, detector: Detector, data: np.ndarray, options: FrameOptions
) -> Detector:
    if noise == "gaussian":
        typical = np.sqrt(detector.variance(np.nanmean(data)))
        return Detector(np.inf, options.read_noise or float(typical), detector.zero)
    if detector.gain == np.inf and noise != "poisson":
        raise InputError("The frame's noise does not grow with its brightness. Give --gain.")
    if noise == "poisson":
        if np.nanmin(data) < 0:
            raise InputError(
                f"{np.sum(data < 0):,} pixels are negative, so they are not Poisson counts. Use "
                "--noise poisson-gaussian."
            )
        whole = np.array_equal(data, np.round(data), equal_nan=True)
        if options.gain is None and not whole and detector.gain == np.inf:
            raise InputError("The values are not whole counts. Give --gain.")
        counted = whole and not 0.3 < abs(np.log(detector.gain)) < np.inf
        return Detector(options.gain or (1.0 if counted else detector.gain), 0.0)
    # With less read noise than 0.7 counts, the likelihood has a separate peak at each whole
    # count, and an estimated gain would put the data between the peaks.
    least = 0.0 if options.gain and options.read_noise else 0.7 / detector.gain
    return replace(detector, read_noise=max(detector.read_noise, least))
