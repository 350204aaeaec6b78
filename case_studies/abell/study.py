"""Where is the mass in this cluster, given the shapes of galaxies behind it?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from ...data import InputError
from ...evidence import Evidence, Sensitivity, bayes_factor
from ...models.abell import MapPrior, Profile, free_form, haloes
from ..toolkit import Report, Run, option, posterior_draws, ranked, variables_of
from .galaxies import CatalogueOptions, Galaxies, read_galaxies
from .mass_map import MassMap
from .report import lens_report

MAP_SE, HALO_SE = 5.0, 0.3  # the errors wanted in log Z
PLACE_SD = 10.0  # arcsec, for a halo at a named place

type Ladder = dict[tuple[Profile, int], Evidence]


@dataclass(frozen=True)
class Options(CatalogueOptions):
    prior: MapPrior | None = option(None, "Fit only this map. Default: all, and show the best.")
    max_haloes: int = option(3, "The most haloes to try; 0 for the maps alone.", "N")


def analyse(options: Options, run: Run) -> Report:
    if not 0 <= options.max_haloes <= 6:
        raise InputError("--max-haloes is from 0 to 6.")
    galaxies = read_galaxies(options, run)
    shapes, grid = galaxies.shapes, galaxies.grid

    maps: dict[str, MassMap] = {}
    priors: Sequence[MapPrior] = [options.prior] if options.prior else get_args(MapPrior)
    for prior in priors:
        model = free_form(shapes, grid, prior)
        fit = run.fit(f"{prior} map", model, method="bridge", target_se=MAP_SE)
        maps[prior] = MassMap.of(model, fit, shapes, grid, galaxies.lens)

    ladder = count_haloes(galaxies, options.max_haloes, run)
    curves = vary_halo_prior(ladder, run)
    profile = ranked(ladder)[0][0] if ladder else "nfw"
    claims = weigh_claims(galaxies, profile, run) if galaxies.claims else {}
    return lens_report(galaxies, maps, ladder, curves, claims, run)


def count_haloes(galaxies: Galaxies, most: int, run: Run) -> Ladder:
    """Every profile with one halo; then more of the best, until another does not help."""
    ladder: Ladder = {}
    profiles: Sequence[Profile] = get_args(Profile)
    for count in range(1, most + 1):
        for profile in profiles:
            model = haloes(galaxies.cells, galaxies.lens, profile, count)
            ladder[profile, count] = run.fit(f"{profile} x {count}", model, target_se=HALO_SE)
        profile, best_count = ranked(ladder)[0]
        profiles = [profile]
        if best_count < count:
            break
    return ladder


def vary_halo_prior(ladder: Ladder, run: Run) -> dict[str, Sensitivity | None]:
    """The best model over the next. Past two haloes a refit is too slow, so the profiles alone."""
    order = ranked(ladder)
    if any(count > 2 for _, count in order[:2]):
        order = [key for key in order if key[1] == 1]
    if len(order) < 2:
        return {}
    best, rival = ladder[order[0]], ladder[order[1]]
    _x, _y, size, *_ = variables_of(best, ndim=1)
    label = " over ".join(f"{profile} x {count}" for profile, count in order[:2])
    return {label: run.sensitivity(best, rival, size, (0.5, 0.7, 1.4, 2), 3 * HALO_SE)}


def weigh_claims(galaxies: Galaxies, profile: Profile, run: Run) -> dict[str, dict[str, float]]:
    """One more halo beside those at the known peaks: anywhere, and then at each claimed place."""

    def fit(name: str, free: int, *more: tuple[float, float]) -> Evidence:
        placed = [(x, y, PLACE_SD) for x, y in (*galaxies.peaks.values(), *more)]
        model = haloes(galaxies.cells, galaxies.lens, profile, free, placed)
        return run.fit(f"known peaks{name}", model, target_se=HALO_SE)

    without, anywhere = fit("", 0), fit(" and a free halo", 1)
    free, draws = bayes_factor(anywhere, without), posterior_draws(anywhere.idata)
    x, y, *_ = (draws[v] for v in variables_of(anywhere, 1) if v not in variables_of(without, 1))
    claims = {}
    for name, place in galaxies.claims.items():
        there = bayes_factor(fit(f" and {name}", 0, place), without)
        claims[name] = {
            "log_bf_at_claim": there.log_bf,
            "se_at_claim": there.se,
            "log_bf_free": free.log_bf,
            "se_free": free.se,
            "probability_near": np.mean(np.hypot(x - place[0], y - place[1]) < galaxies.aperture),
        }
    return claims
