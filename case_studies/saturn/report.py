"""The report of an image restoration."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy import ndimage

from ...evidence import BayesFactor, Evidence
from ...models.saturn import LEAST_SCALE, Detector, Noise, Prior
from ..toolkit import COLOURS, Report, add_scale_evidence, new_figure, with_error
from .restoration import HALF_WIDTH_90, Restoration, rmse, worst_misfit

NAMES = {
    "adaptive": "adaptive",
    "edges": "edge-keeping",
    "smooth": "smooth",
    "maxent": "maximum-entropy",
}


@dataclass(frozen=True)
class Frame:
    raw: np.ndarray
    data: np.ndarray
    """The same, with NaN where it is masked."""
    detector: Detector
    noise: Noise
    top_down: bool
    psf: np.ndarray
    doubt_in_noise: float
    """The relative error of the noise variance where the frame is brightest."""

    def show(self, axes: Any, image: np.ndarray, title: str, **style: Any) -> Any:
        axes.set(title=title, xticks=[], yticks=[], frame_on=False)
        return axes.imshow(image, origin="upper" if self.top_down else "lower", **style)


@dataclass(frozen=True)
class ImageResult:
    frame: Frame
    prior: Prior
    model: pm.Model
    restored: dict[Prior, Restoration]
    fits: dict[Prior, Evidence]
    factor: BayesFactor
    """Of the prior that knows about neighbours, over maximum entropy."""
    alpha: np.ndarray
    scale: np.ndarray
    classic: np.ndarray
    iterations: int
    classic_errors: list[float]
    truth: np.ndarray | None

    @property
    def chosen(self) -> Restoration:
        return self.restored[self.prior]


def flat_report(frame: Frame, classic: np.ndarray, iterations: int) -> Report:
    report = Report(
        "A flat prior cannot be normalised, so it has no evidence, and its maximum fits the noise. "
        f"This is Richardson-Lucy stopped after {iterations} iterations, with no error bars.",
        {"alpha": None, "iterations": iterations},
    )
    report.section("The image")
    pictures = {"Raw": frame.raw, f"Richardson-Lucy, {iterations} iterations": classic}
    report.figure("images", _gallery(frame, pictures, classic), "Both have the same scale.")
    return report


def image_report(result: ImageResult) -> Report:
    frame, chosen, factor = result.frame, result.chosen, result.factor
    sd = np.sqrt(frame.detector.variance(np.maximum(chosen.expected, frame.detector.zero)))
    residuals = (frame.data - chosen.expected) / sd
    answer = {
        "prior": result.prior,
        "alpha": float(np.median(result.alpha)),
        "scale": float(np.median(result.scale)),
        "log_bf": factor.log_bf,
        "se": factor.se,
        "noise": frame.noise,
        "gain": frame.detector.gain,
        "read_noise": frame.detector.read_noise,
        "background": float(chosen.background.mean()),
        "masked": int(np.isnan(frame.data).sum()),
        "chi_squared_per_pixel": float(np.nanmean(residuals**2)),
    }
    rival = next(iter(result.fits))
    winner = rival if factor.log_bf > 0 else "maxent"
    clear = abs(factor.log_bf) > 3 * factor.se
    verdict = f"{'' if clear else 'probably '}prefer the {NAMES[winner]} prior"
    verdict = verdict if abs(factor.log_bf) > 2 * factor.se else "do not choose between the priors"
    headline = (
        f"The data {verdict}: the log Bayes factor of the "
        f"{NAMES[rival]} prior over maximum entropy "
        f"is {with_error(factor.log_bf, factor.se)}."
    )
    if result.truth is not None:
        error, least = rmse(chosen.image, result.truth), min(result.classic_errors)
        coverage = chosen.coverage(result.truth)
        answer |= {"rmse": error, "rmse_richardson_lucy": least, "coverage_90": coverage}
        headline += (
            f" On this simulated planet the error is {error:.1f}, against {least:.1f} for "
            f"Richardson-Lucy at its best, and {coverage:.0%} of the 90% intervals hold the truth."
        )
    report = Report(headline, answer)
    if clear and winner != result.prior:
        report.warn(f"The evidence prefers another prior to the one shown. Try --prior {winner}.")
    for warning in _doubts(result, residuals):
        report.warn(warning)
    _add_pictures(report, result, residuals)
    _add_evidence(report, result)
    scales = {
        f"{NAMES[prior]} prior": (fit, "alpha" if prior == "maxent" else "scale")
        for prior, fit in result.fits.items()
    }
    if "adaptive" in result.fits and np.median(result.scale) < 1.08 * LEAST_SCALE:
        del scales["adaptive prior"]
        report.text(
            "This scene is smoother than the adaptive prior allows itself to assume, so its scale "
            "is at its least, and the error bars of single pixels are on the safe side."
        )
    add_scale_evidence(report, scales)
    report.section("The model")
    report.model(result.model)
    return report


def _doubts(result: ImageResult, residuals: np.ndarray) -> Iterator[str]:
    frame, chosen, mean_square = result.frame, result.chosen, np.nanmean(residuals**2)
    if not 0.4 < mean_square < 1.2:
        yield (
            f"The residuals' mean square is {mean_square:.2f} times the noise variance, so the "
            "error bars are not to be trusted. Check the PSF, and give --gain and --read-noise."
        )
    elif miss := worst_misfit(residuals, frame.noise):
        yield (
            f"The fit misses the data by {miss[0]:.0f} standard deviations about row {miss[1]}, "
            f"column {miss[2]}. Do not trust the image or its errors there. The cause may be a "
            "wrong PSF, saturation, or a faint star that only --prior maxent would keep."
        )
    if frame.doubt_in_noise > 0.35:
        yield (
            "Too few pixels are bright to measure the gain, so the errors of bright features may "
            "be wrong by half or more. Give --gain."
        )
    if np.isnan(frame.data).sum() - np.isnan(frame.raw).sum() > 0.02 * frame.raw.size:
        yield "Over 2% of the pixels are masked. If --mask did not do that, check the PSF."
    if result.prior != "maxent" and chosen.is_mostly_points(frame.psf):
        yield (
            "Most of the light is in unresolved sources, which this prior spreads over several "
            "pixels. Quote sums over apertures, never single pixels, and compare --prior maxent."
        )


def _add_pictures(report: Report, result: ImageResult, residuals: np.ndarray) -> None:
    frame, chosen = result.frame, result.chosen
    report.section("The image")
    pictures = {
        "Raw": frame.raw,
        f"Richardson-Lucy, {result.iterations} iterations": result.classic,
    }
    if result.truth is None:
        other: Any = next(prior for prior in result.restored if prior != result.prior)
        stop, last = (
            "where --iterations says",
            (f"Bayesian, {NAMES[other]} prior", result.restored[other].image),
        )
    else:
        stop, last = "at its least error, which only a known truth allows", ("Truth", result.truth)
    pictures |= dict([(f"Bayesian, {NAMES[result.prior]} prior", chosen.image), last])
    report.figure(
        "images",
        _gallery(frame, pictures, chosen.image),
        f"All have the same scale. Richardson-Lucy is stopped {stop}. A Bayesian image is the "
        "posterior mean, or the mode where the method below is Laplace's.",
    )

    report.section("Which features are real?")
    figure, (left, right) = new_figure(1, 2, height=3.9)
    spread = frame.show(left, chosen.sd, "Uncertainty", vmin=0, vmax=np.quantile(chosen.sd, 0.998))
    figure.colorbar(spread, shrink=0.85, label="standard deviation")
    misses = frame.show(right, residuals, "Residuals", cmap="RdBu_r", vmin=-4, vmax=4)
    figure.colorbar(misses, shrink=0.85, label="data less fit (sd)")
    ends = _cut_through(chosen.image)
    left.plot(*ends[::-1], color="white", linewidth=0.8, scalex=False, scaley=False)
    report.figure(
        "uncertainty",
        figure,
        f"Each pixel's standard deviation over {chosen.draws} posterior draws, and the residuals, "
        f"whose mean square is {np.nanmean(residuals**2):.2f}. A "
        "pattern in them would mean a wrong "
        "PSF. Errors in the PSF are not in the uncertainty. The white line is the cut below.",
    )
    report.figure(
        "cut",
        _cut_figure(result, ends),
        "A cut along the object's long axis, which for a ringed "
        "planet crosses the rings. A feature "
        "is real if no smooth curve within the band avoids it. Neighbouring pixels' errors tend to "
        "cancel, so a broad feature is surer than the band suggests.",
    )


def _gallery(frame: Frame, pictures: dict[str, np.ndarray], reference: np.ndarray) -> Figure:
    rows = len(pictures) // 2
    aspect = float(np.clip(reference.shape[0] / reference.shape[1], 0.3, 1.3))
    figure, axes = new_figure(rows, 2, height=rows * (3.8 * aspect + 0.3))
    norm = PowerNorm(0.8, *np.quantile(reference, [0.005, 0.999]))
    shown = [
        frame.show(each, image, title, cmap="magma", norm=norm)
        for each, (title, image) in zip(axes.flat, pictures.items(), strict=True)
    ]
    figure.colorbar(shown[0], ax=axes, shrink=0.6, aspect=30, label="units of the data")
    return figure


def _cut_through(image: np.ndarray) -> np.ndarray:
    """The rows and the columns of a line along the light's long axis, a pixel apart."""
    places = np.indices(image.shape).reshape(2, -1)
    light = np.maximum(image - np.median(image), 0).ravel() ** 2 + 1e-300
    direction = np.linalg.eigh(np.cov(places, aweights=light / light.sum(), ddof=0))[1][:, -1]
    along = np.arange(-sum(image.shape), sum(image.shape))
    line = np.average(places, 1, light) + np.outer(along, direction)
    return line[((line >= 0) & (line <= np.subtract(image.shape, 1))).all(axis=1)].T


def _cut_figure(result: ImageResult, line: np.ndarray) -> Figure:
    def cut(image: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.map_coordinates(image, line, order=0))

    figure, axes = new_figure(height=3.8)
    middle, half = cut(result.chosen.image), HALF_WIDTH_90 * cut(result.chosen.sd)
    along = np.arange(middle.size)
    axes.plot(cut(result.frame.data), color=COLOURS["guide"], linewidth=1, label="raw")
    axes.plot(cut(result.classic), color=COLOURS["rival"], linewidth=0.8, label="Richardson-Lucy")
    axes.fill_between(along, middle - half, middle + half, color=COLOURS["fit"], alpha=0.25, lw=0)
    axes.plot(middle, color=COLOURS["fit"], label="Bayesian, with 90% band")
    if result.truth is not None:
        axes.plot(cut(result.truth), "--", color=COLOURS["data"], linewidth=0.9, label="truth")
    axes.set(xlabel="pixels along the cut", ylabel="brightness")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0.2)
    return figure


def _add_evidence(report: Report, result: ImageResult) -> None:
    report.section("Which prior?")
    report.text(
        "Maximum entropy treats each pixel alone, so it cannot know that this is a picture. The "
        "other prior expects neighbours to be alike. Each has one scale, which the evidence sets."
    )
    rows = []
    for prior, fit in result.fits.items():
        name, draws = ("alpha", result.alpha) if prior == "maxent" else ("scale", result.scale)
        row = {"prior": NAMES[prior], "log Z": fit.log_z, "se": fit.se, "method": fit.method}
        row |= {"chosen": f"{name} = {np.median(draws):.3g}"}
        if result.truth is not None:
            row["error"] = rmse(result.restored[prior].image, result.truth)
            row["coverage"] = result.restored[prior].coverage(result.truth)
        rows.append(row)
    report.table(
        "priors",
        pd.DataFrame(rows),
        "The errors are large beside those of a small model, since they add up over the pixels. "
        "Laplace's error is mostly that of the method itself, which is poor for pixels near zero. "
        "For a bridge, two errors reach a lower and an upper bound.",
        {"log Z": "±se", "error": ".1f", "coverage": ".1%"},
    )
