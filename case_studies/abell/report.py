"""The report of a cluster's mass reconstruction."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from ...evidence import Evidence, Sensitivity, bayes_factor
from ..toolkit import (
    Report,
    Run,
    add_scale_evidence,
    add_sensitivity,
    axis_label,
    check_measurements,
    gallery,
    new_figure,
    plural,
    posterior_draws,
    ranked,
    scale_of,
    the_choice,
    variables_of,
    with_error,
)
from .galaxies import Galaxies, Places
from .mass_map import APERTURE, MassMap
from .shear_tools import b_mode_ratio, cell_means, cells_of, kaiser_squires

UNIT = 1e13  # solar masses
_SIZES = {"mass": (UNIT, "\u00d7 10¹³ (M200)"), "dispersion": (1, "km/s")}


def _name(key: str) -> str:
    return {"maxent": "maximum-entropy", "lognormal": "log-normal", "nfw": "NFW"}.get(key, key)


def lens_report(
    galaxies: Galaxies,
    maps: dict[str, MassMap],
    ladder: Mapping[Any, Evidence],
    curves: Mapping[str, Sensitivity | None],
    claims: dict[str, dict[str, float]],
    run: Run,
) -> Report:
    """``maps`` are by prior, and the ``ladder`` of halo models is by (profile, count)."""
    prior = max(maps, key=lambda each: (maps[each].fit.reliable, maps[each].fit.log_z))
    shown, places = maps[prior], {"main peak": maps[prior].peak} | galaxies.peaks | galaxies.claims
    mass = shown.mass(*shown.peak)
    answer = {"mass": mass.mean(), "mass_sd": mass.std(), "prior": prior, "peak_offset": shown.peak}
    report = Report(
        f"Within {APERTURE:g} kpc of the main peak lie "
        f"({with_error(mass.mean() / UNIT, mass.std() / UNIT)}) \u00d7 10¹³ solar masses.",
        answer,
        {"the shear": _check_in_cells(galaxies, shown, run.rng("goodness of fit"))},
        [*_doubts(galaxies, shown, places)],
    )
    if len(ladder) > 1:
        choice = the_choice({plural(n, f"{_name(x)} clump"): ladder[x, n] for x, n in ladder})
        report.headline += f" Among halo models, {choice[0].lower()}{choice[1:]}"
    if galaxies.truth is None:
        answer["peak"] = galaxies.catalogue.sky(*shown.peak)
    else:
        answer |= (score := shown.score(galaxies.truth))
        report.headline += (
            f" On this simulated cluster the true mass is {score['true_mass'] / UNIT:.1f}, and the "
            f"map's error is {score['rmse']:.4f}, against {score['rmse_kaiser_squires']:.4f} for "
            "Kaiser-Squires at its best."
        )
    _add_maps(report, galaxies, maps, prior)
    _add_masses(report, galaxies, maps, shown, places)
    _add_priors(report, galaxies, maps, shown)
    if ladder:
        _add_haloes(report, ladder)
        add_sensitivity(report, curves, "the width of the prior on a halo's size")
    if claims:
        _add_claims(report, claims)
    _add_signs(report, galaxies, run.rng("B modes"))
    report.section("The model")
    report.formula(
        r"g_1 + i g_2 = \frac{\gamma}{1 - \kappa}, \quad \gamma = \kappa * \frac{-1}{\pi \bar{z}^2}"
    )
    report.model(shown.model)
    return report


def _check_in_cells(galaxies: Galaxies, shown: MassMap, rng: np.random.Generator) -> Any:
    """Single galaxies' shapes are far from Gaussian, but their means in cells are close."""
    cells, mean = (
        galaxies.cells,
        partial(cell_means, sd=shown.shapes.sd, cells=cells_of(shown.shapes)),
    )
    expected = np.hstack([[mean(g) for g in shown.draws[name]] for name in ("g1", "g2")])
    return check_measurements(
        np.r_[cells.e.real, cells.e.imag], expected, np.tile(cells.sd, 2), rng
    )


def _doubts(galaxies: Galaxies, shown: MassMap, places: Places) -> Iterator[str]:
    if max(galaxies.signs.values()) < 40:
        yield "The shear shows no clear cluster, so this map is mostly its prior."
    for name, place in places.items():
        if (share := shown.unobserved_share(*place)) > 0.2:
            yield (
                f"{share:.0%} of the aperture at {name!r} has no galaxies. The prior decides how "
                "much of the mass about there lies within it."
            )
    if (kpc := shown.grid.pixel * shown.lens.kpc_per_arcsec) > APERTURE / 1.8:
        yield (
            f"A pixel is {kpc:.0f} kpc wide, so the map spreads mass out of the aperture. Raise "
            "--pixels, or cut the catalogue down to the cluster and drop any stray positions."
        )
    sizes = np.abs(shown.shapes.e)
    scatter = np.sqrt(np.mean(sizes**2) / 2)
    if galaxies.options.ellipticity == "shear" and scatter > 0.38 and sizes.max() <= 1:
        yield (
            f"Each component of the ellipticities scatters by {scatter:.2f}, where 0.25 to 0.3 is "
            "usual. If they are (a² - b²) / (a² + b²), these masses are too high by up to a factor "
            "of two: give --ellipticity distortion."
        )


def _add_maps(report: Report, galaxies: Galaxies, maps: dict[str, MassMap], prior: str) -> None:
    shown, grid = maps[prior], galaxies.grid

    def show(axes: Any, title: str, image: np.ndarray, **style: Any) -> Any:
        half, radius = (grid.size / 2 - grid.margin) * grid.pixel / 60, galaxies.aperture / 60
        visible, extent = np.where(shown.enclosed, image, np.nan), (-half, half, -half, half)
        drawn = axes.imshow(visible, origin="lower", extent=extent, vmin=0, **style)
        for name, (x, y) in (galaxies.peaks | galaxies.claims or {"": shown.peak}).items():
            axes.add_patch(Circle((x / 60, y / 60), radius, fill=False, color="white", lw=0.6))
            axes.text(x / 60 - radius, y / 60, " " + axis_label(name), color="white", size=8)
        axes.set(title=title, xlim=(half, -half), xlabel="arcmin East", ylabel="arcmin North")
        return drawn

    smoothing = report.answer.get("kaiser_squires_smoothing", 2 * grid.pixel)
    direct, mean = kaiser_squires(shown.shapes, grid, smoothing), shown.kappa.mean(axis=0)
    sheet = np.mean((mean - direct.real)[shown.field])
    pictures = {f"{_name(x).capitalize()} map": maps[x].kappa.mean(axis=0) for x in maps}
    pictures[f"Kaiser-Squires, {smoothing:.0f} arcsec"] = direct.real + sheet
    if galaxies.truth is None:
        pictures["Its B mode"] = direct.imag + sheet
    else:
        pictures["Truth"] = shown.true_map(galaxies.truth)[grid.inner, grid.inner]
    on_one_scale = partial(show, cmap="magma", vmax=mean[shown.enclosed].max())
    report.section("The mass map")
    report.figure(
        "maps",
        gallery(pictures, on_one_scale, "convergence", 3.9),
        "The posterior mean of the convergence, with East to the left. Kaiser-Squires has no zero "
        f"point, and is raised to the same mean. Circles have a radius of {APERTURE:g} kpc.",
    )
    figure, (left, right) = new_figure(1, 2, height=3.8)
    figure.colorbar(show(left, "Standard deviation", shown.kappa.std(axis=0)), shrink=0.85)
    excess = shown.kappa > 2 * np.median(shown.kappa[:, shown.field], axis=1)[:, None, None]
    title = "Chance of twice the median density"
    figure.colorbar(show(right, title, excess.mean(axis=0), vmax=1), shrink=0.85)
    caption = f"From {len(shown.kappa)} posterior draws of the {_name(prior)} map."
    report.figure("uncertainty", figure, caption)


def _add_masses(
    report: Report, galaxies: Galaxies, maps: dict[str, MassMap], shown: MassMap, places: Places
) -> None:
    draws = {name: shown.mass(*at) for name, at in places.items()}
    report.answer["masses"] = {name: {"mass": x.mean(), "sd": x.std()} for name, x in draws.items()}
    report.section("Aperture masses")
    report.table(
        "masses",
        (pd.DataFrame(report.answer["masses"]).T / UNIT).reset_index(names="place"),
        f"The projected mass within {APERTURE:g} kpc, in 10¹³ solar masses. The errors leave out "
        "those of the galaxies' redshifts, and mass elsewhere along the line of sight.",
        {"mass": "±sd"},
    )
    caption = "The mass within each radius of the main peak, with 90% bands."
    report.figure("profile", _profile(galaxies, maps, shown), caption)
    remedy = "The magnifications break that degeneracy here."
    if shown.shapes.magnification is None:
        remedy = (
            "With no magnifications, only the prior pins it: the clumps are positive, and lie on a "
            "sheet whose prior is in the model below. The masses' errors include that. A cluster "
            "with more convergence at the field's edge than the sheet allows will be underweighed."
        )
    report.text(f"Shapes alone cannot tell kappa from s kappa + (1 - s), a uniform sheet. {remedy}")


def _profile(galaxies: Galaxies, maps: dict[str, MassMap], shown: MassMap) -> Figure:
    reach = (shown.shapes.half_width - np.abs(shown.peak).max()) * shown.lens.kpc_per_arcsec
    radii = np.linspace(0, max(reach, APERTURE), 30)
    figure, axes = new_figure(height=3.2)
    for prior, each in maps.items():
        masses = np.array([each.mass(*shown.peak, radius) for radius in radii]) / UNIT
        low, middle, high = np.quantile(masses, [0.05, 0.5, 0.95], axis=1)
        (line,) = axes.plot(radii, middle, label=_name(prior))
        axes.fill_between(radii, low, high, color=line.get_color(), alpha=0.2, lw=0)
    if galaxies.truth is not None:
        truth = shown.true_map(galaxies.truth)
        axes.plot(
            radii, [shown.mass(*shown.peak, r, truth) / UNIT for r in radii], "k--", label="truth"
        )
    axes.set(xlabel="radius (kpc)", ylabel="mass (10¹³ solar masses)")
    axes.legend()
    return figure


def _add_priors(
    report: Report, galaxies: Galaxies, maps: dict[str, MassMap], shown: MassMap
) -> None:
    rows, scales, harmless = [], {}, []
    for prior, each in maps.items():
        mass, label = each.mass(*shown.peak) / UNIT, f"{_name(prior)} map"
        row = {"prior": _name(prior), "log Z": each.fit.log_z, "se": each.fit.se}
        if (length := each.draws.get("length")) is not None:
            row |= {"length (arcsec)": length.mean(), "length sd": length.std()}
        row |= {"mass": mass.mean(), "mass sd": mass.std()}
        if galaxies.truth is not None:
            score = each.score(galaxies.truth)
            row |= {"error": score["rmse"], "coverage": score["coverage_90"]}
        rows.append(row)
        if scale := scale_of(each.fit):
            scales[label] = each.fit, scale
            # A scale that the data leave loose matters only if the quoted mass moves with it.
            logs = np.log([each.draws[x] for x in (scale, "length") if x in each.draws])
            if each is not shown or np.abs(np.corrcoef(mass, logs)[0, 1:]).max() < 0.3:
                harmless.append(label)
    report.section("Which prior?")
    report.table(
        "priors",
        rows,
        "Each prior's evidence, the correlation length that the evidence chooses for it, and its "
        "mass at the main peak in 10¹³ solar masses. The answer is from the highest reliable one.",
        {"log Z": "±se", "length (arcsec)": "±length sd", "mass": "±mass sd"}
        | {"error": ".4f", "coverage": ".1%"},
    )
    add_scale_evidence(report, scales, harmless)


def _add_haloes(report: Report, ladder: Mapping[Any, Evidence]) -> None:
    best, rows = ranked(ladder)[0], []
    report.answer["profile"], report.answer["haloes"] = best
    for (profile, count), fit in ladder.items():
        factor, (_x, _y, size, *_) = bayes_factor(fit, ladder[best]), variables_of(fit, ndim=1)
        unit, words = _SIZES.get(size, (1, f"({size})"))
        largest = posterior_draws(fit.idata)[size].max(axis=1) / unit
        row = {"profile": _name(profile), "haloes": count, "log BF": factor.log_bf, "se": factor.se}
        rows.append(row | {"largest halo": f"{with_error(largest.mean(), largest.std())} {words}"})
    report.section("Haloes: which profile, and how many?")
    report.table(
        "haloes",
        rows,
        "Log Bayes factors against the best of these. They are fitted to the mean shapes in a few "
        "hundred cells, so their evidences cannot be compared with those of the maps. If the best "
        "has the most haloes tried, raise --max-haloes.",
        {"log BF": "±se"},
    )


def _add_claims(report: Report, claims: dict[str, dict[str, float]]) -> None:
    report.answer["claims"] = claims
    titles = {"log_bf_at_claim": "log BF, there", "se_at_claim": "se", "se_free": "se 2"}
    titles |= {"log_bf_free": "log BF, anywhere", "probability_near": "chance it is there"}
    report.section("Is the disputed clump real?")
    report.table(
        "claims",
        pd.DataFrame(claims).T.rename(columns=titles).reset_index(names="claim"),
        "The log Bayes factor for one more halo, beside those at the known peaks: first at the "
        "claimed place, and then free to lie anywhere, with the chance that the free halo lies "
        f"within {APERTURE:g} kpc of the claim.",
        {"log BF, there": "±se", "log BF, anywhere": "±se 2", "chance it is there": ".0%"},
    )
    report.text(
        "A place that was picked from these same images flatters the first number. The second pays "
        "for the search, and supports the claim only if the halo goes there. Both weigh mass that "
        "the known round haloes leave unexplained, such as a bridge between them or a clump "
        "missing from --peaks. Neither says whether that mass is dark."
    )


def _add_signs(report: Report, galaxies: Galaxies, rng: np.random.Generator) -> None:
    ratio = b_mode_ratio(galaxies.shapes, galaxies.grid, 2 * galaxies.grid.pixel, rng)
    report.answer["b_mode_ratio"] = ratio
    report.section("Signs and B modes")
    report.table(
        "signs",
        pd.Series(galaxies.signs, name="fall in chi-squared").rename_axis("--negate").reset_index(),
        "How well three clumps of positive mass fit under each sign convention. This run used "
        f"--negate {galaxies.options.negate}, and the study stops if another is clearly better.",
        {"fall in chi-squared": ".0f"},
    )
    report.text(
        f"Lensing makes no B mode. Its mean square here is {ratio:.2f} times that of galaxies "
        "turned at random. An excess can come from the field's edges or from errors in the shapes. "
        "It cannot settle the signs, since negating both components leaves it unchanged."
    )
