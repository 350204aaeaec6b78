"""The report of an image restoration, and its FITS files."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from scipy import ndimage

from ...data.images import write_fits
from ...evidence import bayes_factor
from ..toolkit import (
    COLOURS,
    Report,
    Run,
    add_scale_evidence,
    gallery,
    legend_above,
    long_axis,
    new_figure,
    preference,
    ranked,
    scale_of,
    the_choice,
    worst_misfit,
)
from .frames import Frame
from .restoration import HALF_WIDTH_90, Restoration, rmse


def _name(prior: str) -> str:
    return {"edges": "edge-keeping", "maxent": "maximum-entropy"}.get(prior, prior)


def flat_report(frame: Frame, run: Run) -> Report:
    """Of Richardson-Lucy alone."""
    write_fits(run.output_file("restored.fits"), frame.classic, frame.source, {"PRIOR": "flat"})
    report = Report(
        "A flat prior cannot be normalised, so it has no evidence, and its maximum fits the noise. "
        f"This is Richardson-Lucy stopped after {frame.iterations} iterations, with no error bars.",
        {"alpha": None, "iterations": frame.iterations},
    )
    _add_images(report, frame, {}, frame.classic)
    return report


def image_report(
    frame: Frame, restored: dict[str, Restoration], shown: str, least: Mapping[str, float], run: Run
) -> Report:
    """``restored`` is by prior, with maximum entropy last. ``least`` bounds some priors' scales."""
    chosen, fits = restored[shown], {prior: each.fit for prior, each in restored.items()}
    background = float(chosen.background.mean())
    cards = {"PRIOR": shown, "BACKGND": (background, "mean; not removed")}
    write_fits(run.output_file("restored.fits"), chosen.image, frame.source, cards)
    write_fits(run.output_file("uncertainty.fits"), chosen.sd, frame.source, {"PRIOR": shown})

    order, baseline = ranked(fits), [*fits][-1]
    rival = next(prior for prior in order if prior != baseline)
    factor, residuals = bayes_factor(fits[rival], fits[baseline]), _residuals(frame, chosen)
    answer = {"prior": shown, "alpha": restored[baseline].scale, "scale": restored[rival].scale}
    answer |= {"log_bf": factor.log_bf, "se": factor.se, "noise": frame.noise}
    answer |= {"gain": frame.detector.gain, "read_noise": frame.detector.read_noise}
    answer |= {"background": background, "masked": int(np.isnan(frame.data).sum())}
    answer["chi_squared_per_pixel"] = float(np.nanmean(residuals**2))
    report = Report(the_choice({f"the {_name(x)} prior": fits[x] for x in fits}), answer)
    pictures = {f"Bayesian, {_name(x)} prior": restored[x].image for x in [shown, *restored]}
    if frame.truth is not None:
        error, classic = rmse(chosen.image, frame.truth), rmse(frame.classic, frame.truth)
        coverage = chosen.coverage(frame.truth)
        answer |= {"rmse": error, "rmse_richardson_lucy": classic, "coverage_90": coverage}
        report.headline += (
            f" On this simulated planet the error is {error:.1f}, against {classic:.1f} for "
            f"Richardson-Lucy at its best, and {coverage:.0%} of the 90% intervals hold the truth."
        )
        pictures = dict([next(iter(pictures.items())), ("Truth", frame.truth)])
    lead = bayes_factor(fits[order[0]], chosen.fit)
    if preference(lead.log_bf, lead.se):
        report.warn(f"The evidence prefers another prior to the one shown. Try --prior {order[0]}.")
    report.warnings += _doubts(frame, shown, chosen, residuals)
    _add_images(report, frame, pictures, chosen.image)
    _add_features(report, frame, chosen, residuals)
    _add_priors(report, frame, restored, least)
    report.section("The model")
    report.model(chosen.model)
    return report


def _residuals(frame: Frame, restored: Restoration) -> np.ndarray:
    variance = frame.detector.variance(np.maximum(restored.expected, frame.detector.zero))
    return (frame.data - restored.expected) / np.sqrt(variance)


def _doubts(frame: Frame, prior: str, chosen: Restoration, residuals: np.ndarray) -> Iterator[str]:
    if not 0.4 < (mean_square := np.nanmean(residuals**2)) < 1.2:
        yield (
            f"The residuals' mean square is {mean_square:.2f} times the noise variance, so the "
            "error bars are not to be trusted. Check the PSF, and give --gain and --read-noise."
        )
    elif miss := worst_misfit(residuals, counts=frame.noise.startswith("poisson")):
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
    if np.isnan(frame.data).mean() - np.isnan(frame.source.pixels).mean() > 0.02:
        yield "Over 2% of the pixels are masked. If --mask did not do that, check the PSF."
    if prior != "maxent" and chosen.is_mostly_points(frame.psf):
        yield (
            "Most of the light is in unresolved sources, which this prior spreads over several "
            "pixels. Quote sums over apertures, never single pixels, and compare --prior maxent."
        )


def _show(frame: Frame, axes: Any, title: str, image: np.ndarray, **style: Any) -> Any:
    axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    return axes.imshow(image, origin="upper" if frame.source.top_down else "lower", **style)


def _add_images(
    report: Report, frame: Frame, more: dict[str, np.ndarray], best: np.ndarray
) -> None:
    pictures = {"Raw": frame.source.pixels}
    pictures[f"Richardson-Lucy, {frame.iterations} iterations"] = frame.classic
    show = partial(
        _show, frame, cmap="magma", norm=PowerNorm(0.8, *np.quantile(best, [0.005, 0.999]))
    )
    height = 3.8 * float(np.clip(best.shape[0] / best.shape[1], 0.3, 1.3)) + 0.3
    stop = "at its least error, which only a known truth allows"
    report.section("The image")
    report.figure(
        "images",
        gallery(pictures | more, show, "units of the data", height),
        "All have the same scale. Richardson-Lucy is stopped "
        f"{'where --iterations says' if frame.truth is None else stop}."
        + " A Bayesian image is the posterior mean, or after Laplace's method the mode."
        * bool(more),
    )


def _add_features(report: Report, frame: Frame, chosen: Restoration, residuals: np.ndarray) -> None:
    report.section("Which features are real?")
    figure, (left, right) = new_figure(1, 2, height=3.9)
    spread = _show(
        frame, left, "Uncertainty", chosen.sd, vmin=0, vmax=np.quantile(chosen.sd, 0.998)
    )
    figure.colorbar(spread, shrink=0.85, label="standard deviation")
    misses = _show(frame, right, "Residuals", residuals, cmap="RdBu_r", vmin=-4, vmax=4)
    figure.colorbar(misses, shrink=0.85, label="data less fit (sd)")
    line = long_axis(chosen.image)
    left.plot(*line[::-1], color="white", linewidth=0.8, scalex=False, scaley=False)
    report.figure(
        "uncertainty",
        figure,
        f"Each pixel's standard deviation over {chosen.draws} posterior draws, and the residuals, "
        f"whose mean square is {np.nanmean(residuals**2):.2f}. A pattern in them would mean a "
        "wrong PSF. Errors in the PSF are not in the uncertainty. The white line is the cut below.",
    )
    report.figure(
        "cut",
        _cut_figure(frame, chosen, line),
        "A cut along the object's long axis, which for a ringed planet crosses the rings. A "
        "feature is real if no smooth curve within the band avoids it. Neighbouring pixels' errors "
        "tend to cancel, so a broad feature is surer than the band suggests.",
    )


def _cut_figure(frame: Frame, chosen: Restoration, line: np.ndarray) -> Figure:
    cut: Any = partial(ndimage.map_coordinates, coordinates=line, order=0)
    figure, axes = new_figure(height=3.8)
    middle, half = cut(chosen.image), HALF_WIDTH_90 * cut(chosen.sd)
    along = np.arange(middle.size)
    axes.plot(cut(frame.data), color=COLOURS["guide"], linewidth=1, label="raw")
    axes.plot(cut(frame.classic), color=COLOURS["rival"], linewidth=0.8, label="Richardson-Lucy")
    axes.fill_between(along, middle - half, middle + half, color=COLOURS["fit"], alpha=0.25, lw=0)
    axes.plot(middle, color=COLOURS["fit"], label="Bayesian, with 90% band")
    if frame.truth is not None:
        axes.plot(cut(frame.truth), "--", color=COLOURS["data"], linewidth=0.9, label="truth")
    axes.set(xlabel="pixels along the cut", ylabel="brightness")
    legend_above(axes)
    return figure


def _add_priors(
    report: Report, frame: Frame, restored: dict[str, Restoration], least: Mapping[str, float]
) -> None:
    report.section("Which prior?")
    report.text(
        "Maximum entropy treats each pixel alone, so it cannot know that this is a picture, in "
        "which neighbours are alike. The evidence sets each prior's scale."
    )
    rows, scales = [], {}
    for prior, each in restored.items():
        fit, scale = each.fit, scale_of(each.fit)
        row = {"prior": _name(prior), "log Z": fit.log_z, "se": fit.se, "method": fit.method}
        row["chosen"] = f"{scale} = {each.scale:.3g}" if scale else ""
        row["mean square residual"] = np.nanmean(_residuals(frame, each) ** 2)
        if frame.truth is not None:
            row |= {"error": rmse(each.image, frame.truth), "coverage": each.coverage(frame.truth)}
        rows.append(row)
        if each.scale < 1.08 * least.get(prior, 0):
            report.text(
                f"This scene is smoother than the {_name(prior)} prior allows itself to assume, so "
                "its scale is at its least, and single pixels' error bars are on the safe side."
            )
        elif scale:
            scales[f"{_name(prior)} prior"] = fit, scale
    report.table(
        "priors",
        rows,
        "The errors are large beside those of a small model, since they add up over the pixels. "
        "Laplace's error is mostly that of the method itself, which is poor for pixels near zero. "
        "For a bridge, two errors reach a lower and an upper bound.",
        {"log Z": "±se", "mean square residual": ".2f", "error": ".1f", "coverage": ".1%"},
    )
    add_scale_evidence(report, scales)
