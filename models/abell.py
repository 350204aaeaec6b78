"""A cluster's mass from the shapes of galaxies behind it: as a free-form map, or as haloes.

    kappa = clumps + sheet,  or a sum of round haloes
    ellipticity ~ Normal(g at the galaxy, sd),  where g = shear / (1 - kappa)

The convergence kappa is the surface density in units of the critical one. A uniform sheet makes no
shear, and is there so that the errors allow for what shapes cannot see. The clumps are a blurred
maximum-entropy image, as in LensEnt (Bridle et al. 1998; Marshall et al. 2002); or log-normal,
which lets them be sharp where they are high and smooth where they are low.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..declare import entropy_field
from .lens_fields import Fields, Grid, Shapes
from .lensing import Lens, isothermal, magnification, mean_ellipticity, nfw
from .terms import term

MapPrior = Literal["maxent", "lognormal"]
Profile = Literal["isothermal", "nfw"]
DEFAULT_LEVEL = 0.02  # of the convergence
LOG_SPREAD = 2.0  # of its logarithm, so that a critical core lies two deviations out
SHEET_SD = 0.04  # of the convergence that an isothermal cluster still has at a field's edge


def free_form(shapes: Shapes, grid: Grid, prior: MapPrior = "maxent") -> pm.Model:
    with pm.Model() as model:
        clumps = term("clumps", clumps_from(prior, grid))
        kappa = term("kappa", clumps + pm.Normal("sheet", DEFAULT_LEVEL, SHEET_SD))
        observe(shapes, Fields.of_map(clumps, kappa, grid, shapes))
    return model


def clumps_from(prior: MapPrior, grid: Grid) -> Any:
    """A positive map, blurred over a correlation length. It has a quarter as many unknowns."""
    unknowns, pixel = (grid.size // 2, grid.size // 2), grid.pixel
    if prior == "maxent":
        alpha = pm.LogNormal("alpha", np.log(2.0), 2.0, initval=2.0)
        # The blur is never so narrow that the hidden pixels show through.
        extra = pm.LogNormal("extra_length", np.log(pixel), 1.0, initval=pixel)
        length = term("length", pixel + extra)
        return grid.blurred(entropy_field("hidden", alpha, DEFAULT_LEVEL, unknowns), length)
    length = pm.LogNormal("length", np.log(pixel), 0.7, initval=pixel)
    waves = pm.Normal("waves", shape=unknowns)
    return DEFAULT_LEVEL * pt.exp(grid.matern(waves, length, LOG_SPREAD))


def haloes(
    shapes: Shapes,
    lens: Lens,
    profile: Profile,
    free: int = 1,
    placed: Sequence[tuple[float, float, float]] = (),
) -> pm.Model:
    """Round haloes: ``free`` anywhere in the field, and one at each (x, y, sd) in ``placed``."""
    groups = []
    with pm.Model() as model:
        if placed:
            east, north, sd = np.transpose(placed)
            x, y = pm.Normal("placed_x", east, sd), pm.Normal("placed_y", north, sd)
            law, sizes = halo_law(profile, len(placed), "placed_")
            groups.append(Fields.of_haloes(x, y, law, sizes, lens, shapes))
        if free:
            x = pm.Uniform("x", shapes.x.min(), shapes.x.max(), shape=free)
            y = pm.Uniform("y", shapes.y.min(), shapes.y.max(), shape=free)
            law, sizes = halo_law(profile, free)
            groups.append(Fields.of_haloes(x, y, law, sizes, lens, shapes))
        observe(shapes, sum(groups[1:], groups[0]))
    return model


def halo_law(profile: Profile, count: int, prefix: str = "") -> tuple[Any, list[Any]]:
    """A radial profile and its parameters, whose priors are added to the current model.

    ``law(radius, *parameters, lens)`` gives kappa and the tangential shear. The report takes the
    first parameter as a halo's size.
    """
    if profile == "isothermal":
        return isothermal, [pm.LogNormal(f"{prefix}dispersion", np.log(700), 0.5, shape=count)]
    mass = pm.LogNormal(f"{prefix}mass", np.log(3e14), 1.5, shape=count)
    concentration = pm.LogNormal(f"{prefix}concentration", np.log(4), 0.4, shape=count)
    return nfw, [mass, concentration]


def observe(shapes: Shapes, fields: Fields) -> None:
    kappa, gamma = fields.kappa, (fields.gamma1, fields.gamma2)
    # Galaxies in one pixel differ in place and distance, and most of all in a steep core.
    spread = 0.2 * kappa**2
    g1, g2 = mean_ellipticity(kappa, *gamma, spread=spread)
    pm.Normal("e1", fields.at_galaxies("g1", g1), shapes.sd, observed=shapes.e.real)
    pm.Normal("e2", fields.at_galaxies("g2", g2), shapes.sd, observed=shapes.e.imag)
    if shapes.magnification is not None:
        known = np.flatnonzero(np.isfinite(shapes.magnification).all(axis=0))
        measured, sd = shapes.magnification[:, known]
        mu = fields.at_galaxies("mu", magnification(kappa, *gamma, spread=spread))
        # Near a critical curve mu changes greatly within a pixel, so allow for large misses.
        pm.StudentT("magnification", nu=4, mu=mu[known], sigma=sd, observed=measured)
