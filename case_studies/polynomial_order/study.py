"""What degree of polynomial do these data support? (Sivia and Skilling, Data Analysis, ch. 4)"""

from dataclasses import dataclass, replace

import numpy as np

from ...data import InputError, Series, read_series
from ...evidence import compare
from ...models import polynomial_simulator as simulator
from ...models.polynomial import polynomial
from ..toolkit import (
    Report,
    Run,
    SeriesOptions,
    check_measurements,
    check_model,
    evaluate_terms,
    option,
    posterior_draws,
)
from .exact import (
    CLEAR_ODDS,
    DIVISORS,
    USUAL_HIGHEST,
    Projection,
    exact_ladder,
    overfitting_rates,
    teaching_points,
)
from .report import Findings, Ladder, polynomial_report

FEWEST_POINTS, MOST_POINTS, HIGHEST_DEGREE = 4, 20_000, 20
FACTOR_RANGE = (0.01, 100.0)
NOISE_RANGE = (1e-6, 3.0)  # with no error bars, in standard deviations of y
SIZES, REPEATS = [10, 30, 100, 300, 1000, 3000], 1000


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
    highest = _highest_degree(series, sigma, width, own_range, options.max_degree)

    def ladder(label: str, divisor: int, factor_range: tuple[float, float] | None) -> Ladder:
        bars, suffix = sigma / divisor, f", {label}" if label else ""
        models = [
            polynomial(x, y, bars, degree, width=width, factor_range=factor_range)
            for degree in range(highest + 1)
        ]
        named = run.fit_each({f"degree {d}{suffix}": model for d, model in enumerate(models)})
        fits = dict(enumerate(named.values()))
        exact = exact_ladder(x, y, bars, highest, width, factor_range)
        return Ladder(models, compare(fits, progressbar=False), exact, factor_range)

    main = ladder("", 1, own_range)
    shrunk, unknown = {}, None
    if series.sigma is not None:
        shrunk = {d: ladder(f"error bars over {d}", d, None) for d in DIVISORS[1:]}
        unknown = ladder("error bars times an unknown factor", 1, FACTOR_RANGE)

    # A wider prior helps the lower degrees and a narrower one the higher, so each side has a rival.
    log_z, fits = main.column("log_z"), main.comparison.fits
    sides = (range(main.best), range(main.best + 1, highest + 1))
    sensitivities = {
        rival: run.sensitivity(fits[main.best], fits[rival], "width")
        for rival in (max(side, key=lambda degree: log_z[degree]) for side in sides if side)
    }
    draws = posterior_draws(fits[main.best].idata, min(1000, 2_000_000 // x.size))
    terms = evaluate_terms(main.models[main.best], ["expected", "noise"], draws)
    rng = run.rng("goodness of fit")
    check = check_model(fits[main.best], "y", rng) or check_measurements(
        y, terms["expected"], terms["noise"], rng
    )
    rates = overfitting_rates(SIZES, REPEATS, run.rng("overfitting"))
    given = options.prior_width is not None
    return polynomial_report(
        Findings(
            series,
            width,
            given,
            main,
            shrunk,
            unknown,
            sensitivities,
            terms,
            check,
            rates,
            REPEATS,
            highest < _degree_limit(series),
        )
    )


def _series(options: Options, run: Run) -> Series:
    if options.data is None:
        run.simulated(
            f"{simulator.POINTS} points about a parabola, with error bars that are right. The draw "
            f"is the first in which the true degree wins by {CLEAR_ODDS} to 1, and the winner "
            "rises when the error bars are divided by 2 and again when they are divided by 3."
        )
        series = run.series(options, teaching_points())
    else:
        table = run.table(options)
        series = read_series(table, options.column_list(), options.range, replicates=True)
        labels = options.x_label or series.x_label, options.y_label or series.y_label
        series = replace(series, x_label=labels[0], y_label=labels[1])
        run.data_notes += series.notes
    series.require_points(FEWEST_POINTS, MOST_POINTS)
    if np.ptp(series.y) == 0:
        raise InputError(f"Every value of {series.y_label!r} is the same: check --columns.")
    return series


def _degree_limit(series: Series) -> int:
    """One point is always left over, so that no degree passes through them all."""
    return min(HIGHEST_DEGREE, np.unique(series.x).size - 2)


def _highest_degree(
    series: Series,
    sigma: np.ndarray,
    width: float,
    factor_range: tuple[float, float] | None,
    asked: int | None,
) -> int:
    limit = _degree_limit(series)
    if asked is not None and asked > limit:
        raise InputError(
            f"--max-degree can be at most {limit} here: the smaller of {HIGHEST_DEGREE}, and two "
            "less than the number of distinct values of x."
        )
    best = int(exact_ladder(series.x, series.y, sigma, limit, width, factor_range).argmax())
    scatter = np.sqrt(Projection.of(series.x, series.y, sigma, best).chi_squared / sigma.size)
    if factor_range and scatter < factor_range[0]:
        raise InputError(
            f"The points lie on a polynomial of degree {best} to a millionth of their spread, so "
            "there is no noise to fit. Give error bars, as a third entry of --columns."
        )
    return asked or min(limit, max(USUAL_HIGHEST, best + 2))
