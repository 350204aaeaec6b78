"""Is the bump in this mass spectrum a peak? (Ireland et al., Phys. Rev. Lett. 100, 052001)"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm

from ...data import InputError, Series
from ...evidence import BayesFactor, EvidenceError, bayes_factor, savage_dickey
from ...models import pentaquark_simulator as simulator
from ...models.backgrounds import Background
from ...models.pentaquark import PeakPrior, bin_range, default_peak_prior, mass_spectrum
from ..toolkit import (
    Report,
    Run,
    SeriesOptions,
    check_counts,
    check_measurements,
    check_model,
    evaluate_terms,
    option,
    posterior_draws,
)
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
    if options.data is not None:
        return peak_report([weigh_peak(run.series(options), "", options, run)])
    small, large = (
        Series(simulator.BIN_CENTRES, counts.astype(float), None, "Mass (MeV)", "Events per 10 MeV")
        for counts in simulator.teaching_runs()
    )
    run.simulated(
        "Both runs are simulated from the same cubic background, with no peak. The small run is "
        f"the first draw in which the three bins round 1545 MeV stand {simulator.TEMPTING_SIGMA:g} "
        "standard deviations above that background, as a run must to attract attention. The large "
        f"run, with {simulator.LARGE_RUN_FACTOR} times the events, was not selected."
    )
    first = weigh_peak(run.series(options, small), "small run", options, run)
    # The height is in units of the noise, so more events raise it by their square root.
    claim = {name: float(np.mean(first.main_bump[name])) for name in ("mass", "width", "height")}
    claim["height"] *= np.sqrt(simulator.LARGE_RUN_FACTOR)
    second = weigh_peak(run.series(options, large), "large run", options, run, claim)
    return peak_report([first, second])


def weigh_peak(
    series: Series, label: str, options: Options, run: Run, claim: dict[str, float] | None = None
) -> PeakResult:
    """With a ``claim`` from an earlier run, test that exact peak instead of varying the priors."""
    prior = _checked_prior(series, options)
    prefix = f"{label}: " if label else ""

    def build(peak: PeakPrior | None) -> pm.Model:
        return mass_spectrum(
            series.x, series.y, series.sigma, peak=peak, background=options.background
        )

    null_model, peak_model = build(None), build(prior)
    null = run.fit(f"{prefix}no peak", null_model, method="smc")
    peak = run.fit(f"{prefix}peak", peak_model, method="smc")
    factors = {
        "SMC": bayes_factor(peak, null),
        "Laplace": bayes_factor(
            run.fit(f"{prefix}peak (Laplace)", peak_model, method="laplace", side=True),
            run.fit(f"{prefix}no peak (Laplace)", null_model, method="laplace", side=True),
        ),
        "Savage-Dickey": savage_dickey(
            peak_model, {"height": 0.0}, fit=peak, random_seed=run.seed_for(f"{prefix}ratio")
        ),
    }
    factors = {
        method: replace(each, names=("a peak", "no peak")) for method, each in factors.items()
    }
    peak_top, null_top = peak.maximum, null.maximum
    if peak_top is None or null_top is None:
        raise EvidenceError("The data are impossible under this background. Try another.")
    best_mass = float(peak_top.estimate["mass"])

    def refit(name: str, changed: PeakPrior) -> BayesFactor:
        fit = run.fit(f"{prefix}peak, {name}", build(changed), side=True, target_se=0.05)
        return bayes_factor(fit, null)

    by_search = {prior.mass[1] - prior.mass[0]: factors["SMC"]}
    sensitivity = None
    best = dict(peak_top.estimate)
    claim_factor = None
    if claim is not None:
        claimed = run.fit(f"{prefix}the claimed peak", pm.do(peak_model, claim))
        claim_factor, best = bayes_factor(claimed, null), dict(null_top.estimate) | claim
    else:
        for low, high in _narrower_searches(prior, best_mass):
            name = f"mass {low:.6g} to {high:.6g}"
            by_search[high - low] = refit(name, replace(prior, mass=(low, high)))
        sensitivity = run.sensitivity(peak, null, "height")

    some = min(1000, 2_000_000 // series.x.size)
    with_peak, without = (
        evaluate_terms(model, ["expected", "background"], posterior_draws(fit.idata, some))
        for model, fit in ((peak_model, peak), (null_model, null))
    )
    winner = (with_peak if factors["SMC"].log_bf > 0 else without)["expected"]
    rng = run.rng(f"{prefix}goodness of fit")
    draws = posterior_draws(peak.idata)
    best_draw = {rv.name: [best[rv.name]] for rv in peak_model.free_RVs}
    return PeakResult(
        label=label,
        series=series,
        prior=prior,
        model=peak_model,
        factors=factors,
        claim_factor=claim_factor,
        by_search=dict(sorted(by_search.items())),
        sensitivity=sensitivity,
        fits={"peak": peak, "no peak": null},
        log_likelihood_ratio=max(peak_top.log_likelihood - null_top.log_likelihood, 0.0),
        maximum_problems=[*peak_top.problems, *null_top.problems],
        best_mass=best_mass,
        draws=pd.DataFrame({name: draws[name] for name in ("mass", "width", "height")}),
        expected=winner,
        best_peak_curve=evaluate_terms(peak_model, ["expected"], best_draw)["expected"][0],
        background=np.median(with_peak["background"], axis=0),
        check=check_model(peak if factors["SMC"].log_bf > 0 else null, "y", rng)
        or (
            check_counts(series.y, winner, rng)
            if series.sigma is None
            else check_measurements(series.y, winner, series.sigma, rng)
        ),
    )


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
