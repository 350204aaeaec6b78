"""What degree of polynomial do these data support? (Sivia and Skilling, Data Analysis, ch. 4)"""

from dataclasses import dataclass

import numpy as np

from ...data import InputError, Series
from ...evidence import compare
from ...models.polynomial import polynomial
from ...models.polynomial_simulator import POINTS
from ..toolkit import Report, Run, SeriesOptions, add_sensitivity, check_curve, option
from .exact import (
    CLEAR_ODDS,
    DIVISORS,
    USUAL_HIGHEST,
    exact_ladder,
    overfitting_rates,
    projection,
    teaching_points,
)
from .report import Ladder, add_doubts, add_error_bars, add_overfitting, degree_report

FEWEST_POINTS, MOST_POINTS, HIGHEST_DEGREE = 4, 20_000, 20
FACTOR_RANGE = (0.01, 100.0)
NOISE_RANGE = (1e-6, 3.0)  # with no error bars, in standard deviations of y
SIZES, REPEATS = [10, 30, 100, 300, 1000, 3000], 1000

type Range = tuple[float, float] | None


@dataclass(frozen=True)
class Options(SeriesOptions):
    max_degree: int | None = option(
        None,
        "The highest degree to try. Default: 6, or two past the most probable.",
        "N",
        positive=True,
    )
    prior_width: float | None = option(
        None,
        "Prior standard deviation of each coefficient, in units of y. Default: that of y.",
        "SD",
        positive=True,
    )


def analyse(options: Options, run: Run) -> Report:
    series = _series(options, run)
    x, y = series.x, series.y
    sigma = np.full(x.size, y.std()) if series.sigma is None else series.sigma
    width = options.prior_width or float(y.std())
    own_range = NOISE_RANGE if series.sigma is None else None
    highest, limit = _highest_degree(series, sigma, width, own_range, options.max_degree)

    def ladder(label: str, divisor: int, factor_range: Range) -> Ladder:
        bars, suffix = sigma / divisor, f", {label}" if label else ""
        models = [
            polynomial(x, y, bars, degree, width=width, factor_range=factor_range)
            for degree in range(highest + 1)
        ]
        fits = run.fit_each({f"degree {d}{suffix}": model for d, model in enumerate(models)})
        comparison = compare(dict(enumerate(fits.values())), progressbar=False)
        return Ladder(models, comparison, exact_ladder(x, y, bars, highest, width, factor_range))

    main = ladder("", 1, own_range)
    ladders, some = [main], min(1000, 2_000_000 // x.size)
    expected, noise = main.term("expected", some), main.term("noise", some)
    check = check_curve(main.fit, y, expected, noise, run.rng("goodness of fit"))
    report = degree_report(series, main, expected, check)
    report.answer["prior_width"] = width

    if series.sigma is not None:
        shrunk = {d: ladder(f"error bars over {d}", d, None) for d in DIVISORS[1:]}
        unknown = ladder("error bars times an unknown factor", 1, FACTOR_RANGE)
        factor = (unknown.term("noise", some) / sigma).mean(axis=1)
        add_error_bars(report, main, shrunk, unknown, factor)
        ladders += [*shrunk.values(), unknown]
    add_doubts(report, ladders, can_go_higher=highest < limit)

    # A wider prior helps the lower degrees and a narrower one the higher, so each side has a rival.
    best, fits, curves = main.best, main.comparison.fits, {}
    for side in filter(None, (range(best), range(best + 1, highest + 1))):
        rival = max(side, key=lambda degree: fits[degree].log_z)
        curve = run.sensitivity(fits[best], fits[rival], "width")
        curves[f"degree {best} over degree {rival}"] = curve
    chosen = options.prior_width is not None
    add_sensitivity(report, curves, "--prior-width", chosen=chosen, winner_only=True)

    add_overfitting(report, overfitting_rates(SIZES, REPEATS, run.rng("overfitting")), REPEATS)
    return report


def _series(options: Options, run: Run) -> Series:
    if options.data is None:
        run.simulated(
            f"{POINTS} points about a parabola, with error bars that are right. The draw is the "
            f"first in which the true degree wins by {CLEAR_ODDS} to 1, and the winner rises when "
            "the error bars are divided by 2 and again when they are divided by 3."
        )
    series = run.series(options, None if options.data else teaching_points(), replicates=True)
    series.require_points(FEWEST_POINTS, MOST_POINTS)
    if np.ptp(series.y) == 0:
        raise InputError(f"Every value of {series.y_label!r} is the same: check --columns.")
    return series


def _highest_degree(
    series: Series, sigma: np.ndarray, width: float, factor_range: Range, asked: int | None
) -> tuple[int, int]:
    """The highest to fit; and the limit, which leaves one point over so that none fits exactly."""
    limit = min(HIGHEST_DEGREE, np.unique(series.x).size - 2)
    if asked is not None and asked > limit:
        raise InputError(
            f"--max-degree can be at most {limit} here: the smaller of {HIGHEST_DEGREE}, and two "
            "less than the number of distinct values of x."
        )
    best = int(exact_ladder(series.x, series.y, sigma, limit, width, factor_range).argmax())
    scatter = np.sqrt(projection(series.x, series.y, sigma, best).chi_squared / sigma.size)
    if factor_range and scatter < factor_range[0]:
        raise InputError(
            f"The points lie on a polynomial of degree {best} to a millionth of their spread, so "
            "there is no noise to fit. Give error bars, as a third entry of --columns."
        )
    return asked or min(limit, max(USUAL_HIGHEST, best + 2)), limit
