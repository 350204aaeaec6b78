"""The report of a cluster's mass reconstruction."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from ...data.catalogues import Catalogue
from ...evidence import BayesFactor, Evidence, Sensitivity, bayes_factor
from ...models.abell import DEFAULT_LEVEL, SHEET_SD, MapPrior, Profile
from ...models.abell_simulator import SimulatedCluster
from ..toolkit import (
    COLOURS,
    FitCheck,
    Report,
    add_scale_evidence,
    add_sensitivity,
    axis_label,
    new_figure,
    plural,
    posterior_draws,
    with_error,
)
from .mass_map import APERTURE, MassMap
from .shear_tools import kaiser_squires

NAMES = {
    "maxent": "maximum-entropy",
    "lognormal": "log-normal",
    "isothermal": "isothermal",
    "nfw": "NFW",
}
UNIT = 1e13  # solar masses


@dataclass(frozen=True)
class Claim:
    """The Bayes factors for one more halo, beside those at the known peaks."""

    there: BayesFactor
    anywhere: BayesFactor
    probability_near: float
    """That the halo which may lie anywhere is within the aperture of the claimed place."""


@dataclass(frozen=True)
class LensResult:
    catalogue: Catalogue
    cluster: SimulatedCluster | None
    prior: MapPrior
    model: pm.Model
    maps: dict[MapPrior, MassMap]
    fits: dict[MapPrior, Evidence]
    check: FitCheck
    signs: dict[str, float]
    b_mode: float
    ladder: dict[tuple[Profile, int], Evidence]
    given_as_shear: bool
    places: dict[str, tuple[float, float]]
    claims: dict[str, Claim]
    sensitivity: dict[str, Sensitivity | None]

    @property
    def shown(self) -> MassMap:
        return self.maps[self.prior]


def lens_report(result: LensResult) -> Report:
    shown = result.shown
    mass = shown.mass(*shown.peak)
    answer: dict[str, Any] = {"mass": mass.mean(), "mass_sd": mass.std(), "prior": result.prior}
    answer |= {"peak_offset": shown.peak, "b_mode_ratio": result.b_mode}
    headline = (
        f"Within {APERTURE:g} kpc of the main peak lie "
        f"({with_error(mass.mean() / UNIT, mass.std() / UNIT)}) \u00d7 10¹³ solar masses."
    )
    if result.ladder:
        best, rival, *_ = sorted(result.ladder, key=lambda key: -result.ladder[key].log_z)
        answer |= {"profile": best[0], "haloes": best[1]}
        lead = bayes_factor(result.ladder[best], result.ladder[rival])
        first, second = (plural(count, f"{NAMES[name]} clump") for name, count in (best, rival))
        choice = "prefer {} to {}" if lead.log_bf > 1 else "cannot tell {} from {}"
        headline += (
            f" Among halo models, the data {choice.format(first, second)} (log Bayes factor "
            f"{with_error(lead.log_bf, lead.se)})."
        )
    if result.cluster is None:
        answer["peak"] = result.catalogue.sky(*shown.peak)
    else:
        answer |= shown.score(result.cluster)
        headline += (
            " On this simulated cluster the true mass is "
            f"{answer['true_mass'] / UNIT:.1f}, and the "
            f"map's error is {answer['rmse']:.4f}, against {answer['rmse_kaiser_squires']:.4f} for "
            "Kaiser-Squires at its best."
        )
    report = Report(headline, answer, checks={"the shear": result.check})
    for warning in _doubts(result):
        report.warn(warning)
    _add_maps(report, result)
    _add_masses(report, result)
    scales = {
        f"{NAMES[prior]} map": (fit, "alpha" if prior == "maxent" else "length")
        for prior, fit in result.fits.items()
    }
    follows = np.corrcoef(mass, np.log(shown.draws["length"]).reshape(len(mass), -1)[:, 0])[0, 1]
    harmless = [f"{NAMES[x]} map" for x in result.fits if x != result.prior or abs(follows) < 0.3]
    add_scale_evidence(report, scales, harmless)
    if result.ladder:
        _add_haloes(report, result)
        prior = "the width of the prior on a halo's size"
        add_sensitivity(report, result.sensitivity, prior)
    if result.claims:
        _add_claims(report, result)
    report.section("Signs and B modes")
    report.table(
        "signs",
        pd.DataFrame(
            {"--negate": [*result.signs], "fall in chi-squared": [*result.signs.values()]}
        ),
        "How well three clumps of positive mass fit under each sign convention. The first row is "
        "the one used, and the study stops if another is clearly better.",
        {"fall in chi-squared": ".0f"},
    )
    report.text(
        f"Lensing makes no B mode. Its mean square here is {result.b_mode:.2f} times that of "
        "galaxies turned at random. An excess can come from the "
        "field's edges or from errors in the "
        "shapes. It cannot settle the signs, since negating both components leaves it unchanged."
    )
    report.section("The model")
    report.formula(
        r"g_1 + i g_2 = \frac{\gamma}{1 - \kappa}, \quad "
        r"\gamma = \kappa * \frac{-1}{\pi \bar{z}^2}"
    )
    report.model(result.model)
    return report


def _doubts(result: LensResult) -> Iterator[str]:
    shown = result.shown
    if max(result.signs.values()) < 40:
        yield "The shear shows no clear cluster, so this map is mostly its prior."
    for name, place in ({"the main peak": shown.peak} | result.places).items():
        if (share := shown.unobserved_share(*place)) > 0.2:
            yield (
                f"{share:.0%} of the aperture at {name} has no galaxies. The prior decides how "
                "much of the mass about there lies within it."
            )
    if (kpc := shown.grid.pixel * shown.lens.kpc_per_arcsec) > APERTURE / 1.8:
        yield (
            f"A pixel is {kpc:.0f} kpc wide, so the map spreads mass out of the aperture. Raise "
            "--pixels, or cut the catalogue down to the cluster and drop any stray positions."
        )
    scatter = np.sqrt(np.mean(np.abs(shown.shapes.e) ** 2) / 2)
    if result.given_as_shear and scatter > 0.38 and np.abs(shown.shapes.e).max() <= 1:
        yield (
            f"Each component of the ellipticities scatters by {scatter:.2f}, where 0.25 to 0.3 is "
            "usual. If they are (a² - b²) / (a² + b²), these masses are too high by up to a factor "
            "of two: give --ellipticity distortion."
        )


def _add_maps(report: Report, result: LensResult) -> None:
    shown, grid = result.shown, result.shown.grid
    smoothing = report.answer.get("kaiser_squires_smoothing", 2 * grid.pixel)
    direct = kaiser_squires(shown.shapes, grid, smoothing)
    mean, sd = shown.kappa.mean(axis=0), shown.kappa.std(axis=0)
    sheet = np.mean((mean - direct.real)[shown.field])
    pictures = {
        f"{NAMES[prior].capitalize()} map": x.kappa.mean(axis=0) for prior, x in result.maps.items()
    }
    pictures[f"Kaiser-Squires, {smoothing:.0f} arcsec"] = direct.real + sheet
    if result.cluster is not None:
        pictures["Truth"] = shown.true_map(result.cluster)[grid.inner, grid.inner]
    else:
        pictures["Its B mode"] = direct.imag + sheet
    rows = -(-len(pictures) // 2)
    figure, axes = new_figure(rows, 2, height=3.9 * rows)
    style = {"cmap": "magma", "vmin": 0, "vmax": mean[shown.enclosed].max()}
    drawn = [
        _show(each, result, *pair, **style)
        for each, pair in zip(axes.flat, pictures.items(), strict=False)
    ]
    for spare in axes.flat[len(drawn) :]:
        spare.remove()
    figure.colorbar(drawn[0], ax=figure.axes, shrink=0.6, aspect=30, label="convergence")
    report.section("The mass map")
    report.figure(
        "maps",
        figure,
        "The posterior mean of the convergence, with East to the left. Kaiser-Squires has no zero "
        f"point, and is raised to the same mean. Circles have a radius of {APERTURE:g} kpc.",
    )
    figure, (left, right) = new_figure(1, 2, height=3.8)
    figure.colorbar(_show(left, result, "Standard deviation", sd, vmin=0), shrink=0.85)
    excess = shown.kappa > 2 * np.median(shown.kappa[:, shown.field], axis=1)[:, None, None]
    title = "Chance of twice the median density"
    figure.colorbar(_show(right, result, title, excess.mean(axis=0), vmin=0, vmax=1), shrink=0.85)
    report.figure(
        "uncertainty",
        figure,
        f"From {len(shown.kappa)} posterior draws of the {NAMES[result.prior]} map.",
    )
    rows = []
    for prior, fit in result.fits.items():
        length, mass = (
            result.maps[prior].draws["length"],
            result.maps[prior].mass(*shown.peak) / UNIT,
        )
        row = {"prior": NAMES[prior], "log Z": fit.log_z, "se": fit.se}
        row |= {"length (arcsec)": length.mean(), "length sd": length.std()}
        row |= {"mass": mass.mean(), "mass sd": mass.std()}
        if result.cluster is not None:
            score = result.maps[prior].score(result.cluster)
            row |= {"error": score["rmse"], "coverage": score["coverage_90"]}
        rows.append(row)
    report.table(
        "priors",
        pd.DataFrame(rows),
        "Each prior's evidence, the correlation length that the evidence chooses for it, and its "
        "mass at the main peak in 10¹³ solar masses. The answer is from the higher reliable one.",
        {"log Z": "±se", "length (arcsec)": "±length sd", "mass": "±mass sd"}
        | {"error": ".4f", "coverage": ".1%"},
    )


def _show(axes: Any, result: LensResult, title: str, image: np.ndarray, **style: Any) -> Any:
    shown = result.shown
    half = (shown.grid.size / 2 - shown.grid.margin) * shown.grid.pixel / 60
    visible = np.where(shown.enclosed, image, np.nan)
    drawn = axes.imshow(visible, origin="lower", extent=(-half, half, -half, half), **style)
    radius = APERTURE / shown.lens.kpc_per_arcsec / 60
    for name, (x, y) in (result.places or {"": shown.peak}).items():
        axes.add_patch(Circle((x / 60, y / 60), radius, fill=False, color="white", lw=0.6))
        axes.text(x / 60 - radius, y / 60, " " + axis_label(name), color="white", size=8)
    axes.set(title=title, xlim=(half, -half), xlabel="arcmin East", ylabel="arcmin North")
    return drawn


def _add_masses(report: Report, result: LensResult) -> None:
    shown = result.shown
    report.section("Aperture masses")
    masses = {
        name: shown.mass(*at) for name, at in ({"main peak": shown.peak} | result.places).items()
    }
    report.answer["masses"] = {
        name: {"mass": x.mean(), "sd": x.std()} for name, x in masses.items()
    }
    report.table(
        "masses",
        pd.DataFrame(
            [
                {"place": name, "mass": x.mean() / UNIT, "sd": x.std() / UNIT}
                for name, x in masses.items()
            ]
        ),
        f"The projected mass within {APERTURE:g} kpc, in 10¹³ solar masses. The errors leave out "
        "those of the galaxies' redshifts, and mass elsewhere along the line of sight.",
        {"mass": "±sd"},
    )
    report.figure(
        "profile", _profile(result), "The mass within each radius of the main peak, with 90% bands."
    )
    report.text(
        "Shapes alone cannot tell kappa from s kappa + (1 - s), a uniform sheet of mass. "
        + (
            "The magnifications break that degeneracy here."
            if shown.shapes.magnification is not None
            else "With no magnifications, only the prior pins it: the clumps are positive, and "
            f"lie on a sheet of {DEFAULT_LEVEL:g} ± {SHEET_SD:g}. The masses' errors include that. "
            "A cluster with a convergence over 0.1 at the field's edge will be underweighed."
        )
    )


def _profile(result: LensResult) -> Figure:
    shown = result.shown
    reach = (shown.shapes.half_width - np.abs(shown.peak).max()) * shown.lens.kpc_per_arcsec
    radii = np.linspace(0, max(reach, APERTURE), 30)
    figure, axes = new_figure(height=3.2)
    for (prior, each), colour in zip(result.maps.items(), ("part", "fit"), strict=False):
        masses = np.array([each.mass(*shown.peak, radius) for radius in radii]) / UNIT
        low, middle, high = np.quantile(masses, [0.05, 0.5, 0.95], axis=1)
        axes.fill_between(radii, low, high, color=COLOURS[colour], alpha=0.2, lw=0)
        axes.plot(radii, middle, color=COLOURS[colour], label=NAMES[prior])
    if result.cluster is not None:
        truth = shown.true_map(result.cluster)
        masses = [shown.mass(*shown.peak, radius, truth) / UNIT for radius in radii]
        axes.plot(radii, masses, "--", color=COLOURS["data"], label="truth")
    axes.set(xlabel="radius (kpc)", ylabel="mass (10¹³ solar masses)")
    axes.legend()
    return figure


def _add_haloes(report: Report, result: LensResult) -> None:
    best, rows = max(result.ladder.values(), key=lambda fit: fit.log_z), []
    for (profile, count), fit in result.ladder.items():
        draws, factor = posterior_draws(fit.idata), bayes_factor(fit, best)
        name, unit, words = (
            ("mass", UNIT, "\u00d7 10¹³ (M200)") if profile == "nfw" else ("dispersion", 1, "km/s")
        )
        largest = draws[name].max(axis=1) / unit
        rows.append(
            {"profile": NAMES[profile], "haloes": count, "log BF": factor.log_bf, "se": factor.se}
            | {"largest halo": f"{with_error(largest.mean(), largest.std())} {words}"}
        )
    report.section("Haloes: which profile, and how many?")
    report.table(
        "haloes",
        pd.DataFrame(rows),
        "Log Bayes factors against the best of these. They are fitted to the mean shapes in a few "
        "hundred cells, so their evidences cannot be compared with those of the maps. If the best "
        "has the most haloes tried, raise --max-haloes.",
        {"log BF": "±se"},
    )


def _add_claims(report: Report, result: LensResult) -> None:
    report.answer["claims"] = {
        name: {"log_bf_at_claim": claim.there.log_bf, "se_at_claim": claim.there.se}
        | {"log_bf_free": claim.anywhere.log_bf, "se_free": claim.anywhere.se}
        | {"probability_near": claim.probability_near}
        for name, claim in result.claims.items()
    }
    frame = pd.DataFrame([[name, *row.values()] for name, row in report.answer["claims"].items()])
    frame.columns = [
        "claim",
        "log BF, there",
        "se",
        "log BF, anywhere",
        "se 2",
        "chance it is there",
    ]
    report.section("Is the disputed clump real?")
    report.table(
        "claims",
        frame,
        "The log Bayes factor for one more halo, beside those at the known peaks: first at the "
        "claimed place, and then free to lie anywhere, with the chance that the free halo lies "
        f"within {APERTURE:g} kpc of the claim.",
        {"log BF, there": "±se", "log BF, anywhere": "±se 2", "chance it is there": ".0%"},
    )
    report.text(
        "A place that was picked from these same images flatters the first number. The second pays "
        "for the search, and supports the claim only if the halo goes there. Both weigh mass that "
        "the known round haloes leave unexplained, such as a bridge "
        "between them or a clump missing "
        "from --peaks. Neither says whether that mass is dark."
    )
