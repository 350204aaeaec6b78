"""Where is the mass in this cluster, given the shapes of galaxies behind it?"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...data import InputError
from ...data.catalogues import Catalogue, read_catalogue
from ...evidence import Evidence, Sensitivity, bayes_factor
from ...models import abell_simulator as simulator
from ...models.abell import Grid, MapPrior, Profile, Shapes, free_form, haloes
from ...models.lensing import Lens
from ..toolkit import Report, Run, TableOptions, check_measurements, option, posterior_draws
from . import shear_tools
from .mass_map import APERTURE, TARGET_SE, MassMap
from .report import Claim, LensResult, lens_report

CLEARLY_BETTER = 25.0  # in chi-squared
PLACE_SD = 10.0  # arcsec, for a halo at a named place
MOST_GALAXIES = 100_000
_HALO_SE = 0.3


@dataclass(frozen=True)
class Options(TableOptions):
    columns: str | None = option(
        None, "Header names, or positions counted from 1.", "RA,DEC,E1,E2[,WEIGHT]"
    )
    magnification: str | None = option(
        None, "Columns of magnifications and errors; or 'simulated', without --data.", "MU,SD"
    )
    negate: Literal["none", "e1", "e2", "both"] = option(
        "none", "Signs to change, so that x is East and y North. With x West, negate e2."
    )
    ellipticity: Literal["shear", "distortion"] = option(
        "shear", "shear is (a - b) / (a + b); distortion is (a^2 - b^2) / (a^2 + b^2)."
    )
    redshift: float | None = option(None, "The cluster's. Needed with a file.", "Z", positive=True)
    source_redshift: float = option(1.0, "That of the galaxies.", "Z", positive=True)
    cluster: simulator.Cluster = option("a586", "To simulate: one round clump, or two.")
    prior: MapPrior | None = option(None, "Fit only this map. Default: both, and show the better.")
    pixels: int | None = option(None, "The map's width, with its padding. Default: 64 to 160.", "N")
    max_haloes: int = option(3, "The most haloes to try; 0 for the maps alone.", "N")
    peaks: str | None = option(None, "Known clumps, to weigh.", "'NAME=RA,DEC ...'")
    claims: str | None = option(None, "Disputed clumps, to test.", "'NAME=RA,DEC ...'")


def analyse(options: Options, run: Run) -> Report:
    catalogue, cluster = _catalogue(options, run)
    lens = _lens(options, run)
    shapes = shear_tools.negated(shear_tools.with_errors(catalogue), options.negate)
    if not shapes.sd.min() > 0:
        raise InputError("The ellipticities do not scatter, so their errors cannot be measured.")
    peaks, claims = (_places(text, catalogue) for text in (options.peaks, options.claims))
    labels = shear_tools.cells_of(shapes)
    cells = shear_tools.in_cells(shapes, labels)
    signs = _checked_signs(cells, options.negate)

    grid = Grid.over(
        shapes, options.pixels or shear_tools.pixels_for(shapes, APERTURE / lens.kpc_per_arcsec)
    )
    priors: list[MapPrior] = [options.prior] if options.prior else ["maxent", "lognormal"]
    models = {prior: free_form(shapes, grid, prior) for prior in priors}
    fits: dict[MapPrior, Evidence] = {
        prior: run.fit(f"{prior} map", models[prior], method="bridge", target_se=TARGET_SE)
        for prior in priors
    }
    maps: dict[MapPrior, MassMap] = {
        prior: MassMap.of(models[prior], fits[prior], shapes, grid, lens) for prior in priors
    }
    best = max(priors, key=lambda prior: (fits[prior].reliable, fits[prior].log_z))
    expected = [
        np.concatenate([shear_tools.cell_means(g, shapes.sd, labels) for g in pair])
        for pair in zip(maps[best].draws["g1"], maps[best].draws["g2"], strict=True)
    ]
    observed, sd = np.r_[cells.e.real, cells.e.imag], np.tile(cells.sd, 2)

    ladder = _count_haloes(cells, lens, options.max_haloes, run)
    profile = max(ladder, key=lambda key: ladder[key].log_z)[0] if ladder else "nfw"
    return lens_report(
        LensResult(
            catalogue=catalogue,
            cluster=cluster,
            prior=best,
            model=models[best],
            maps=maps,
            fits=fits,
            check=check_measurements(observed, np.array(expected), sd, run.rng("goodness of fit")),
            signs={_combined(options.negate, which): score for which, score in signs.items()},
            b_mode=shear_tools.b_mode_ratio(shapes, grid, 2 * grid.pixel, run.rng("B modes")),
            ladder=ladder,
            given_as_shear=options.ellipticity == "shear",
            sensitivity=_vary_halo_prior(ladder, run),
            places=peaks | claims,
            claims=_test_claims(cells, lens, profile, peaks, claims, run) if claims else {},
        )
    )


def _count_haloes(
    cells: Shapes, lens: Lens, most: int, run: Run
) -> dict[tuple[Profile, int], Evidence]:
    """Both profiles with one halo; then more of the better, until another does not help."""
    ladder: dict[tuple[Profile, int], Evidence] = {}
    profiles: list[Profile] = ["isothermal", "nfw"]
    for count in range(1, most + 1):
        for profile in profiles:
            model = haloes(cells, lens, profile, count)
            ladder[profile, count] = run.fit(f"{profile} x {count}", model, target_se=_HALO_SE)
        profile, best_count = max(ladder, key=lambda key: ladder[key].log_z)
        profiles = [profile]
        if best_count < count:
            break
    return ladder


def _vary_halo_prior(
    ladder: dict[tuple[Profile, int], Evidence], run: Run
) -> dict[str, Sensitivity | None]:
    """The best model over the next. Past two haloes a refit is too slow, so the profiles alone."""
    ranked = sorted(ladder, key=lambda key: -ladder[key].log_z)
    if any(count > 2 for _, count in ranked[:2]):
        ranked = [key for key in ranked if key[1] == 1]
    if len(ranked) < 2:
        return {}
    best, rival = ranked[:2]
    size = "mass" if best[0] == "nfw" else "dispersion"
    label = " over ".join(f"{profile} x {count}" for profile, count in (best, rival))
    factors = (0.5, 0.7, 1.4, 2)
    return {label: run.sensitivity(ladder[best], ladder[rival], size, factors, 3 * _HALO_SE)}


type Places = dict[str, tuple[float, float]]


def _test_claims(
    cells: Shapes, lens: Lens, profile: Profile, peaks: Places, claims: Places, run: Run
) -> dict[str, Claim]:
    """One more halo beside those at the known peaks: anywhere, and then at each claimed place."""
    known = [(x, y, PLACE_SD) for x, y in peaks.values()]

    def fit(name: str, free: int, *more: tuple[float, float, float]) -> Evidence:
        model = haloes(cells, lens, profile, free, [*known, *more])
        return run.fit(f"known peaks{name}", model, target_se=_HALO_SE)

    without, anywhere = fit("", 0), fit(" and a free halo", 1)
    draws = posterior_draws(anywhere.idata)
    return {
        name: Claim(
            bayes_factor(fit(f" and {name}", 0, (x, y, PLACE_SD)), without),
            bayes_factor(anywhere, without),
            float(
                np.mean(np.hypot(draws["x"] - x, draws["y"] - y) < APERTURE / lens.kpc_per_arcsec)
            ),
        )
        for name, (x, y) in claims.items()
    }


def _combined(first: str, second: str) -> str:
    signs = tuple(np.multiply(shear_tools.NEGATIONS[first], shear_tools.NEGATIONS[second]))
    return next(name for name, each in shear_tools.NEGATIONS.items() if each == signs)


def _checked_signs(cells: Shapes, given: str) -> dict[str, float]:
    scores = shear_tools.sign_scores(cells)
    best = max(scores, key=lambda which: scores[which])
    if scores[best] > scores["none"] + CLEARLY_BETTER:
        raise InputError(
            f"The signs of the ellipticities look wrong. With --negate {_combined(given, best)}, "
            f"positive mass lowers chi-squared by {scores[best]:.0f}; as given, by only "
            f"{scores['none']:.0f}. This study takes x to point East and y North."
        )
    return scores


def _catalogue(options: Options, run: Run) -> tuple[Catalogue, simulator.SimulatedCluster | None]:
    if (
        not 48 <= (64 if options.pixels is None else options.pixels) <= 256
        or not 0 <= options.max_haloes <= 6
    ):
        raise InputError("--pixels is from 48 to 256, and --max-haloes from 0 to 6.")
    if options.claims and not options.peaks:
        raise InputError("--claims needs the known clumps too: give them with --peaks.")
    if options.data is None:
        return _simulated(options, run)
    columns, magnification = (
        text.split(",") if text else None for text in (options.columns, options.magnification)
    )
    path = run.files(options.data)[0]
    found = read_catalogue(
        path, columns, magnification, sheet=options.sheet, decimal=options.decimal
    )
    if found.e.size > MOST_GALAXIES:
        raise InputError(f"There are {found.e.size:,} galaxies; the limit is {MOST_GALAXIES:,}.")
    run.data_notes += found.notes
    if options.ellipticity == "distortion":
        size = np.abs(found.e)
        if (beyond := int((size > 1).sum())) > 0.02 * size.size:
            raise InputError(f"A distortion is at most 1, and {beyond:,} of these are larger.")
        found = replace(found, e=found.e / (1 + np.sqrt(np.maximum(1 - size**2, 0))))
    formula = "(a - b) / (a + b)" if options.ellipticity == "shear" else "(a² - b²) / (a² + b²)"
    run.data_notes.append(f"Took the size of an ellipticity to be {formula}; see --ellipticity.")
    return found, None


def _simulated(options: Options, run: Run) -> tuple[Catalogue, simulator.SimulatedCluster]:
    describes_a_file = options.columns or options.redshift or options.source_redshift != 1
    if (
        describes_a_file
        or options.ellipticity != "shear"
        or options.magnification not in (None, "simulated")
    ):
        raise InputError("Columns, redshifts and the ellipticity describe a file: give --data.")
    rng = run.rng("simulation")
    cluster = simulator.SimulatedCluster.like(options.cluster, rng)
    seen = cluster.observe(rng, 1.0 if options.magnification else None)
    run.simulated(
        f"A simulated cluster like Abell {options.cluster[1:]}, behind which lie {seen.e.size:,} "
        "galaxies. It is not an observation of that cluster. --seed redraws it."
    )
    return Catalogue(seen.x, seen.y, seen.e, seen.sd**-2, magnification=seen.magnification), cluster


def _lens(options: Options, run: Run) -> Lens:
    redshift = simulator.REDSHIFT if options.data is None else options.redshift
    if redshift is None:
        raise InputError("Give the cluster's redshift with --redshift: masses depend on it.")
    if options.source_redshift <= redshift:
        raise InputError("The galaxies lie behind the cluster: --source-redshift must be larger.")
    lens = Lens.at(redshift, options.source_redshift)
    run.data_notes.append(
        f"Lens at redshift {redshift:g}, galaxies at {options.source_redshift:g}; with H0 = 70 and "
        f"Omega_m = 0.3, {lens.kpc_per_arcsec:.3f} kpc to the arcsecond."
    )
    return lens


def _places(text: str | None, catalogue: Catalogue) -> Places:
    places = {}
    for entry in (text or "").split():
        try:
            name, position = entry.split("=")
            ra, dec = map(float, position.split(","))
            x, y = map(float, catalogue.offsets(ra, dec))
        except ValueError as error:
            raise InputError(f"A place is NAME=RA,DEC in degrees, not {entry!r}.") from error
        if not (
            catalogue.x.min() < x < catalogue.x.max() and catalogue.y.min() < y < catalogue.y.max()
        ):
            raise InputError(f"{name} lies outside the catalogue's field.")
        places[name] = x, y
    return places
