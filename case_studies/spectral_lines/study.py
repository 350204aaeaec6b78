"""How many lines are in this spectrum? (Sivia and Skilling, Data Analysis, section 4.2)"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pymc as pm

from ...data import InputError, Series
from ...data.windows import Window, find_windows
from ...evidence import Evidence
from ...models.backgrounds import Background
from ...models.spectral_lines import Noise, Shape, amplitude_limit, spectral_lines, width_limits
from ...models.spectral_lines_simulator import FIVE_LINES, teaching_spectrum
from ..toolkit import Report, Run, SeriesOptions, option
from .report import line_report
from .search import Candidate, LineSearch
from .summary import WindowResult

SHAPES: tuple[Shape, ...] = ("gaussian", "lorentzian", "voigt")
BACKGROUNDS: tuple[Background, ...] = ("constant", "linear", "quadratic", "exponential")
FEWEST_POINTS, MOST_POINTS = 10, 20_000


@dataclass(frozen=True)
class Options(SeriesOptions):
    shape: Shape | None = option(None, "The line shape. Default: chosen by evidence.")
    known_width: float | None = option(
        None, "The full width at half maximum of every line, if it is known.", "FWHM", positive=True
    )
    widths: Literal["shared", "each"] | None = option(
        None, "Fit one width for all lines, or one for each. Default: each."
    )
    background: Background | None = option(
        None, f"Default: chosen by evidence from {', '.join(BACKGROUNDS)}."
    )
    noise: Noise | None = option(
        None, "Default: given if there is a column of error bars, and otherwise unknown."
    )
    max_amplitude: float | None = option(
        None, "The tallest line allowed. Default: twice the span of y.", "HEIGHT", positive=True
    )
    width_range: tuple[float, float] | None = option(
        None,
        "Limits on a fitted width. Default: the spacing of x, and half its range.",
        "LOW HIGH",
        positive=True,
    )
    max_lines: int | None = option(
        None,
        "The most lines to try in one window. Default: five more than are visible, at least 8.",
        "N",
        positive=True,
    )
    # An error of 0.1 in each log evidence moves a probability by 0.035 at most.
    target_se: float = option(
        0.1, "The error to aim for in each log evidence.", "SE", positive=True
    )
    windows: bool = option(True, "Cut a spectrum with many peaks at the gaps between them.")


def analyse(options: Options, run: Run) -> Report:
    if options.data is None:
        series, options = _teaching_data(options, run)
    else:
        series = run.series(options, replicates=False)
    options = replace(
        options, noise=options.noise or ("unknown" if series.sigma is None else "given")
    )
    _check(series, options)
    if options.noise != "given":
        series = replace(series, sigma=None)

    windows = find_windows(series, split=options.windows)
    labels = [f"window {n}: " for n in range(1, len(windows) + 1)] if windows[1:] else [""]
    if windows[1:]:
        run.say(f"Cut the spectrum into {len(windows)} windows at its gaps.")
    results = [
        count_lines(w, label, options, run) for w, label in zip(windows, labels, strict=True)
    ]
    poisson, chosen = options.noise == "poisson", options.max_amplitude is not None
    return line_report(series, results, run, options.target_se, poisson=poisson, chosen=chosen)


def build_model(series: Series, candidate: Candidate, options: Options) -> pm.Model:
    return spectral_lines(
        series.x,
        series.y,
        candidate.count,
        shape=candidate.shape,
        width=options.known_width or options.widths or "each",
        background=candidate.background,
        noise=options.noise or "unknown",
        sigma=series.sigma,
        max_amplitude=options.max_amplitude,
        width_range=options.width_range,
    )


def count_lines(window: Window, label: str, options: Options, run: Run) -> WindowResult:
    series = window.series
    # With nearly as many parameters as points, an unknown noise level could shrink to nothing.
    per_line = 2 if options.known_width or options.widths == "shared" else 3
    affordable = max(1, (series.x.size - 7) // per_line)
    search = LineSearch(
        shapes=[options.shape] if options.shape else SHAPES,
        backgrounds=[options.background] if options.background else BACKGROUNDS,
        max_count=options.max_lines or min(max(8, window.visible_peaks + 5), affordable),
    )
    fits: dict[Candidate, Evidence] = {}

    def log_evidence_of(candidate: Candidate) -> float:
        name, model = label + search.name(candidate), build_model(series, candidate, options)
        fits[candidate] = run.fit(name, model, target_se=options.target_se)
        return fits[candidate].log_z

    search.explore(log_evidence_of, window.visible_peaks)
    run.side_fits |= {label + search.name(x) for x in fits if search.is_hopeless(x, fits[x].se)}
    result = WindowResult(series, search, fits, build_model(series, search.winner, options))
    result.describe_lines(
        width_range=None if options.known_width else options.width_range or width_limits(series.x),
        max_amplitude=options.max_amplitude or amplitude_limit(series.y),
    )
    return result


def _teaching_data(options: Options, run: Run) -> tuple[Series, Options]:
    """As in the book, the resolution and the error bars are known unless an option says not."""
    x, y = teaching_spectrum()
    run.simulated(
        f"The spectrum is simulated: Gaussian lines of width {FIVE_LINES.width:g} at "
        f"{', '.join(f'{p:g}' for p in FIVE_LINES.positions)}, with amplitudes "
        f"{', '.join(f'{a:g}' for a in FIVE_LINES.amplitudes)}, on a constant background of "
        f"{FIVE_LINES.background:g}, with noise of standard deviation {FIVE_LINES.noise:g}."
    )
    series = run.series(options, Series(x, y, np.full(x.size, FIVE_LINES.noise), "x", "signal"))
    fit_width = options.widths or options.width_range
    return series, replace(
        options,
        shape=options.shape or "gaussian",
        background=options.background or "constant",
        known_width=options.known_width or (None if fit_width else FIVE_LINES.width),
    )


def _check(series: Series, options: Options) -> None:
    if options.noise == "poisson":
        series.require_counts()
    series.require_points(FEWEST_POINTS, MOST_POINTS)
    if options.known_width and (options.widths or options.width_range):
        raise InputError("--known-width fixes the width, so leave out --widths and --width-range.")
    if options.width_range and options.width_range[0] >= options.width_range[1]:
        raise InputError("--width-range takes the lower limit first.")
    if options.noise == "given" and series.sigma is None:
        raise InputError("--noise given needs error bars: give them with --columns X,Y,SIGMA.")
    if np.ptp(series.y) == 0:
        raise InputError(f"Every value of {series.y_label!r} is {series.y[0]:g}: check --columns.")
    if options.background == "power-law" and series.x[0] <= 0:
        raise InputError(f"A power law needs positive x, and the data start at {series.x[0]:g}.")
