"""Is the bump in this mass spectrum a peak? (Ireland et al., Phys. Rev. Lett. 100, 052001)"""

from dataclasses import dataclass, replace

import numpy as np
import pymc as pm

from ...data import InputError, Series
from ...evidence import EvidenceError, bayes_factor, savage_dickey
from ...models.backgrounds import Background
from ...models.pentaquark import PeakPrior, bin_range, default_peak_prior, mass_spectrum
from ...models.pentaquark_simulator import (
    BIN_CENTRES,
    LARGE_RUN_FACTOR,
    TEMPTING_SIGMA,
    teaching_runs,
)
from ..toolkit import Report, Run, SeriesOptions, option
from .report import PeakResult, peak_report

FEWEST_BINS, MOST_BINS = 12, 20_000


@dataclass(frozen=True)
class Options(SeriesOptions):
    background: Background = option("cubic", "Use power-law for a steeply falling spectrum.")
    mass_range: tuple[float, float] | None = option(
        None, "Where the peak may lie. Default: anywhere in the data.", "LOW HIGH"
    )
    width_range: tuple[float, float] | None = option(
        None,
        "Limits on the peak's standard deviation. Default: half a bin to 1/20 of the range.",
        "LOW HIGH",
        positive=True,
    )
    height_scale: float = option(
        PeakPrior.height_scale,
        "Scale of the half-Cauchy prior on the height, in units of the background's noise.",
        "SCALE",
        positive=True,
    )


def analyse(options: Options, run: Run) -> Report:
    chosen = options.height_scale != Options.height_scale
    if options.data is not None:
        series = run.series(options, replicates=False)
        return peak_report([weigh_peak(series, "", options, run)], run, chosen=chosen)
    small, large = (
        Series(BIN_CENTRES, counts.astype(float), None, "Mass (MeV)", "Events per 10 MeV")
        for counts in teaching_runs()
    )
    run.simulated(
        "Both runs are simulated from the same cubic background, with no peak. The small run is "
        f"the first draw in which the three bins round 1545 MeV stand {TEMPTING_SIGMA:g} "
        "standard deviations above that background, as a run must to attract attention. The large "
        f"run, with {LARGE_RUN_FACTOR} times the events, was not selected."
    )
    first = weigh_peak(run.series(options, small), "small run", options, run)
    # The height is in units of the noise, so more events raise it by their square root.
    claim = {name: float(np.mean(first.main_bump[name])) for name in ("mass", "width", "height")}
    claim["height"] *= np.sqrt(LARGE_RUN_FACTOR)
    second = weigh_peak(run.series(options, large), "large run", options, run, claim)
    return peak_report([first, second], run, chosen=chosen)


def weigh_peak(
    series: Series, label: str, options: Options, run: Run, claim: dict[str, float] | None = None
) -> PeakResult:
    """With a ``claim`` from an earlier run, test that exact peak instead of varying the priors."""
    prior, prefix = _checked_prior(series, options), f"{label}: " if label else ""

    def build(peak: PeakPrior | None) -> pm.Model:
        return mass_spectrum(
            series.x, series.y, series.sigma, peak=peak, background=options.background
        )

    models = {"no peak": build(None), "peak": build(prior)}
    fits = {name: run.fit(prefix + name, model, method="smc") for name, model in models.items()}
    null, peak = fits["no peak"], fits["peak"]
    if peak.maximum is None or null.maximum is None:
        raise EvidenceError("The data are impossible under this background. Try another.")
    maxima = {"no peak": null.maximum, "peak": peak.maximum}
    result = PeakResult(label, series, prior, models, fits, maxima, claim)

    # The answer is that of SMC, so a cross-check that fails is only reported.
    result.factors["SMC"] = bayes_factor(peak, null)
    with run.optional("The cross-check by Laplace's method", may_refuse=True):
        again = {f"{prefix}{name} (Laplace)": models[name] for name in ("peak", "no peak")}
        top, bottom = run.fit_each(again, method="laplace", side=True).values()
        if again.keys().isdisjoint(run.failed):
            result.factors["Laplace"] = bayes_factor(top, bottom)
    with run.optional("The cross-check by the Savage-Dickey ratio", may_refuse=True):
        result.factors["Savage-Dickey"] = savage_dickey(
            models["peak"], {"height": 0.0}, fit=peak, random_seed=run.seed_for(f"{prefix}ratio")
        )

    if claim is not None:
        fit = run.fit(name := f"{prefix}the claimed peak", pm.do(models["peak"], claim))
        result.claim_factor = None if name in run.failed else bayes_factor(fit, null)
        return result
    for low, high in _narrower_searches(prior, result.best_mass):
        name = f"{prefix}peak, mass {low:.6g} to {high:.6g}"
        fit = run.fit(name, build(replace(prior, mass=(low, high))), side=True, target_se=0.05)
        if name not in run.failed:
            result.by_search[high - low] = bayes_factor(fit, null)
    result.by_search[prior.mass[1] - prior.mass[0]] = result.factor
    result.sensitivity = run.sensitivity(peak, null, "height")
    return result


def _narrower_searches(prior: PeakPrior, centre: float) -> list[tuple[float, float]]:
    """Ranges round the best mass, from the narrowest width allowed up towards the whole search."""
    low, high = prior.mass
    lengths = np.geomspace(min(prior.width[0], (high - low) / 8), high - low, 4)[:-1]
    starts = np.clip(centre - lengths / 2, low, high - lengths)
    return list(zip(starts.tolist(), (starts + lengths).tolist(), strict=True))


def _checked_prior(series: Series, options: Options) -> PeakPrior:
    if series.sigma is None:
        series.require_counts()
    series.require_points(FEWEST_BINS, MOST_BINS)
    repeated = series.x[1:][np.diff(series.x) == 0]
    if repeated.size:
        raise InputError(
            f"The bin at {repeated[0]:g} appears twice. The data must be one histogram, with a "
            "row for each bin."
        )
    if not series.y.any():
        raise InputError(f"Every value of {series.y_label!r} is 0: check --columns and --range.")
    low, high = bin_range(series.x)
    if options.background == "power-law" and low <= 0:
        raise InputError(f"A power law needs positive masses, and the bins start at {low:g}.")
    default = default_peak_prior(series.x)
    prior = PeakPrior(
        options.mass_range or default.mass,
        options.width_range or default.width,
        options.height_scale,
    )
    if not low <= prior.mass[0] < prior.mass[1] <= high:
        raise InputError(f"--mass-range must be a range within the bins, {low:g} to {high:g}.")
    if prior.width[0] >= prior.width[1]:
        raise InputError("--width-range takes the lower limit first.")
    return prior
