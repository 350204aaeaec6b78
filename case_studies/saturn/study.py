"""What does this blurred image show, and which of its features are real?"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...data import InputError
from ...data.images import Image, centred_psf, read_image, write_fits
from ...evidence import Evidence, bayes_factor
from ...models import saturn_simulator as simulator
from ...models.saturn import Detector, Noise, Prior, blurred_image, with_margin
from ..toolkit import DataOptions, Report, Run, option
from .frames import (
    close_fit,
    doubt_in_bright_noise,
    estimate_detector,
    find_outliers,
    suitable_noise,
)
from .report import Frame, ImageResult, flat_report, image_report
from .restoration import Restoration, richardson_lucy_after, richardson_lucy_errors, target_se

SMALLEST, LARGEST = 16, 2048
_MOST_SAMPLED_TWICE = 256 * 256  # pixels, past which maximum entropy is left to Laplace's method


@dataclass(frozen=True)
class Options(DataOptions):
    psf: str | None = option(None, "The point-spread function of --data.", "FILE")
    mask: str | None = option(None, "An image that is not zero at pixels to leave out.", "FILE")
    prior: Prior = option("adaptive", "The prior for the picture. Maximum entropy is also fitted.")
    noise: Noise | None = option(None, "Default: the simplest that suits the frame.")
    gain: float | None = option(
        None, "Counts for each unit of the data. Default: estimated.", "GAIN", positive=True
    )
    read_noise: float | None = option(None, "In the units of the data. Default: estimated.", "SD")
    level: float | None = option(
        None, "Maximum entropy's default level. Default: the data's mean.", "M", positive=True
    )
    outliers: Literal["mask", "keep"] = option("mask", "For cosmic rays and bad pixels.")
    iterations: int = option(50, "Of Richardson-Lucy, on real data.", "N", positive=True)
    size: int = option(128, "The width of the simulated image, in pixels.", "N")


def analyse(options: Options, run: Run) -> Report:
    source, psf, truth = _inputs(options, run)
    frame = _prepared(source, psf, options, run)
    data, margined = frame.data, with_margin(psf, frame.data.shape)
    if truth is None:
        errors, classic = (
            [],
            richardson_lucy_after(options.iterations, data, margined, frame.detector),
        )
    else:
        errors, classic = richardson_lucy_errors(data, margined, frame.detector, truth)
    iterations = int(np.argmin(errors)) + 1 if errors else options.iterations
    if options.prior == "flat":
        write_fits(run.output_file("restored.fits"), classic, source, {"PRIOR": "flat"})
        return flat_report(frame, classic, iterations)

    priors: list[Prior] = ["adaptive" if options.prior == "maxent" else options.prior, "maxent"]
    models = {
        prior: blurred_image(data, psf, frame.detector, prior, frame.noise, level=options.level)
        for prior in priors
    }

    def fit(prior: Prior, method: str, name: str | None = None) -> Evidence:
        settings = {"method": method, "target_se": target_se(data)}
        return run.fit(name or prior, models[prior], side=prior != options.prior, **settings)

    # Laplace's method would misjudge the scale of a prior with long tails, so that one is sampled.
    can_sample = data.size <= _MOST_SAMPLED_TWICE
    sampled = can_sample and options.prior == "maxent"
    fits: dict[Prior, Evidence] = {
        priors[0]: fit(priors[0], "bridge"),
        "maxent": fit("maxent", "bridge" if sampled else "laplace"),
    }
    factor = bayes_factor(fits[priors[0]], fits["maxent"])
    if can_sample and not sampled and not abs(factor.log_bf) > 3 * factor.se:
        fits["maxent"] = fit("maxent", "bridge", "maxent, sampled")
    restored: dict[Prior, Restoration] = {
        prior: Restoration.of(models[prior], fit) for prior, fit in fits.items()
    }
    chosen = restored[options.prior]
    cards = {"PRIOR": options.prior, "BACKGND": (chosen.background.mean(), "mean; not removed")}
    write_fits(run.output_file("restored.fits"), chosen.image, source, cards)
    write_fits(run.output_file("uncertainty.fits"), chosen.sd, source, {"PRIOR": options.prior})
    return image_report(
        ImageResult(
            frame=frame,
            prior=options.prior,
            model=models[options.prior],
            restored=restored,
            fits=fits,
            factor=bayes_factor(fits[priors[0]], fits["maxent"]),
            alpha=fits["maxent"].idata["posterior"]["alpha"].to_numpy(),
            scale=fits[priors[0]].idata["posterior"]["scale"].to_numpy(),
            classic=classic,
            iterations=iterations,
            classic_errors=errors,
            truth=truth,
        )
    )


def _inputs(options: Options, run: Run) -> tuple[Image, np.ndarray, np.ndarray | None]:
    """The frame, its point-spread function, and the truth if that is known."""
    if options.data is None:
        if options.psf is not None:
            raise InputError("--psf goes with a frame: give one with --data.")
        if not 2 * SMALLEST <= options.size <= LARGEST:
            raise InputError(f"--size is from {2 * SMALLEST} to {LARGEST}, not {options.size}.")
        made = simulator.simulate(options.size, run.rng("simulation"))
        run.simulated(
            f"A simulated ringed planet, blurred by spherical aberration, with a gain of "
            f"{simulator.GAIN:g} and read noise of {simulator.READ_NOISE:g}. --seed redraws it."
        )
        return Image(made.data), made.psf, made.truth + simulator.SKY
    paths = run.files(options.data)
    source = read_image(paths[0])
    if options.psf is None and len(paths) < 2:
        raise InputError("Give the frame's point-spread function with --psf FILE.")
    spread = read_image(run.files(options.psf)[-1] if options.psf else paths[1])
    psf, notes = centred_psf(spread.pixels)
    run.data_notes += [*source.notes, *spread.notes, *notes]
    if spread.top_down != source.top_down and np.abs(psf - psf[::-1]).max() > 0.02 * psf.max():
        run.data_notes.append(
            "Matched the PSF's first row to the frame's. Viewers draw that row at the top of a PNG "
            "or TIFF, and at the bottom of a FITS file: flip the PSF if it was saved as seen."
        )
    shape = source.pixels.shape
    if min(shape) < SMALLEST:
        raise InputError(f"The image is {shape[0]} by {shape[1]}; it needs {SMALLEST} each way.")
    if np.greater(spread.pixels.shape, np.add(shape, 1)).any():
        raise InputError("The PSF is larger than the image. Are --data and --psf swapped?")
    return source, psf, None


def _prepared(source: Image, psf: np.ndarray, options: Options, run: Run) -> Frame:
    """The frame with its bad pixels masked, and its noise."""
    data = source.pixels.copy()
    if options.mask is not None:
        mask = read_image(run.files(options.mask)[0]).pixels
        if mask.shape != data.shape:
            raise InputError(f"The mask has shape {mask.shape}, and the image {data.shape}.")
        data[mask != 0] = np.nan
    if np.isfinite(data).sum() < SMALLEST**2 / 2 or np.nanmin(data) == np.nanmax(data):
        raise InputError("The image is blank, or nearly all of it is masked.")
    if options.read_noise is not None and options.read_noise < 0:
        raise InputError("--read-noise must not be negative.")
    if missing := int(np.isnan(data).sum()):
        run.data_notes.append(f"Left out {missing:,} pixels that are masked or have no value.")
    stated = options.gain, options.read_noise
    detector = estimate_detector(data, *stated)
    if options.outliers == "mask" and (outliers := find_outliers(data, psf, detector)).any():
        data[outliers] = np.nan
        run.data_notes.append(f"Masked {outliers.sum():,} cosmic-ray hits and bad pixels.")
    blurred = close_fit(data, psf, detector)
    detector = estimate_detector(data, *stated, blurred)
    guessed = options.gain is None and options.noise not in ("gaussian", "poisson")
    doubt = doubt_in_bright_noise(data, blurred) if guessed else 0.0
    noise = options.noise or suitable_noise(data, detector)
    detector = _for_noise(noise, detector, data, options)
    run.data_notes.append(
        f"Noise model {noise}: gain {detector.gain:.3g}, read noise {detector.read_noise:.3g}"
        + (
            f", no light at {detector.zero:.4g}"
            if abs(detector.zero) > 3 * detector.read_noise
            else ""
        )
        + (
            "."
            if options.gain and options.read_noise is not None
            else ", estimated from the frame."
        )
    )
    return Frame(
        source.pixels, data, detector, noise, source.top_down, psf, doubt * (noise != "poisson")
    )


def _for_noise(noise: Noise, detector: Detector, data: np.ndarray, options: Options) -> Detector:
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
    # Below this the likelihood is a comb of whole counts, which needs the gain to be exact.
    least = 0.0 if options.gain and options.read_noise else 0.7 / detector.gain
    return replace(detector, read_noise=max(detector.read_noise, least))
