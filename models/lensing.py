"""How mass distorts the images of galaxies behind it (Bartelmann and Schneider 2001).

Angles are in arcseconds and masses in solar masses. A map's rows run along y and its columns along
x. The convergence kappa is the surface density in units of the critical one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from astropy import constants, units
from astropy.cosmology import FlatLambdaCDM

from ..declare.convolution import convolve

_LIGHT = 299_792.458  # km/s


@dataclass(frozen=True)
class Lens:
    kpc_per_arcsec: float
    critical_density: float
    """Sigma_crit, for each square arcsecond."""
    cosmic_density: float
    """The universe's critical density at the lens, for each cubic arcsecond."""
    efficiency: float
    """The distance from lens to source over that from us to the source."""

    @classmethod
    def at(cls, redshift: float, source_redshift: float = 1.0) -> "Lens":
        """With H0 = 70 and Omega_m = 0.3."""
        universe: Any = FlatLambdaCDM(H0=70, Om0=0.3)  # pyright: ignore[reportCallIssue]
        u: Any = units
        physics: Any = constants
        near, far = universe.angular_diameter_distance([redshift, source_redshift])
        comoving = universe.comoving_distance([redshift, source_redshift])
        efficiency = float((comoving[1] - comoving[0]) / (1 + source_redshift) / far)
        arcsec = near * u.arcsec.to(u.rad)
        critical = physics.c**2 / (4 * np.pi * physics.G * near * efficiency)
        return cls(
            float(arcsec.to_value(u.kpc)),
            float((critical * arcsec**2).to_value(u.Msun)),
            float((universe.critical_density(redshift) * arcsec**3).to_value(u.Msun)),
            efficiency,
        )


def shear_of(kappa: Any, margin: int = 0) -> tuple[Any, Any]:
    """The shear of a square map, at all but the ``margin`` pixels round its edge.

    gamma = kappa * (-1 / (pi conj(z)^2)), with the kernel integrated exactly over each pixel. Mass
    outside the map is taken to be zero, and nothing wraps round.
    """
    reach = kappa.type.shape[0] - margin - 1
    x = np.arange(-reach - 0.5, reach + 1)
    y = x[:, None]
    primitives = (np.arctan(y / x) - np.arctan(x / y)) / 2, np.log(x**2 + y**2) / 2
    first, second = (np.diff(np.diff(each, axis=0), axis=1) / np.pi for each in primitives)
    return convolve(first, kappa, "valid"), convolve(second, kappa, "valid")


def mean_ellipticity(kappa: Any, gamma1: Any, gamma2: Any, spread: Any = None) -> tuple[Any, Any]:
    """The reduced shear g = gamma / (1 - kappa); or, inside a critical curve, 1 / conj(g).

    A mean over galaxies whose kappa differs by ``spread`` has no corner at the critical curve, and
    no pole at kappa = 1.
    """
    outer, inner = (1 - kappa) ** 2, gamma1**2 + gamma2**2
    if spread is None:
        larger = pt.maximum(outer, inner)
    else:
        larger = pt.sqrt(pt.sqrt(outer**4 + inner**4)) + spread**2
    return (1 - kappa) / larger * gamma1, (1 - kappa) / larger * gamma2


def magnification(kappa: Any, gamma1: Any, gamma2: Any, spread: Any = 0.0) -> Any:
    """1 / |det A|, rounded off in the same way."""
    return 1 / pt.sqrt(((1 - kappa) ** 2 - gamma1**2 - gamma2**2) ** 2 + spread**2)


def isothermal(radius: Any, dispersion: Any, lens: Lens) -> tuple[Any, Any]:
    """kappa and the tangential shear of a singular isothermal sphere; ``dispersion`` in km/s."""
    einstein_radius = 4 * np.pi * np.degrees(3600) * lens.efficiency * (dispersion / _LIGHT) ** 2
    kappa = einstein_radius / 2 / radius
    return kappa, kappa


def nfw(radius: Any, mass: Any, concentration: Any, lens: Lens) -> tuple[Any, Any]:
    """The same for an NFW halo of mass M200 (Wright and Brainerd 2000)."""
    scale = (mass / (800 * np.pi / 3 * lens.cosmic_density)) ** (1 / 3) / concentration
    enclosed = pt.log1p(concentration) - concentration / (1 + concentration)
    strength = mass / (2 * np.pi * scale**2 * enclosed * lens.critical_density)
    # The formulae are 0 / 0 at the scale radius itself, so step just past it.
    x = pt.switch(pt.abs(radius / scale - 1) < 1e-5, 1 + 1e-5, radius / scale)
    root = pt.sqrt(pt.abs(x**2 - 1))
    arc = pt.switch(x < 1, pt.log((1 + root) / x), pt.arctan(root)) / root
    kappa = strength * (1 - arc) / (x**2 - 1)
    return kappa, 2 * strength * (pt.log(x / 2) + arc) / x**2 - kappa


def round_halo(dx: Any, dy: Any, profile: Any, softening: Any = 0.0) -> tuple[Any, Any, Any]:
    """kappa, gamma1 and gamma2 at an offset from a halo. ``profile`` takes the radius."""
    squared = dx**2 + dy**2 + softening**2
    kappa, tangential = profile(pt.sqrt(squared))
    return kappa, tangential / squared * (dy**2 - dx**2), tangential / squared * (-2 * dx * dy)
