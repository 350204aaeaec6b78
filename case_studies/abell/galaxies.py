"""From the options to galaxies that are ready to model: read or simulated, with checked signs."""

from dataclasses import dataclass
from typing import Literal

from ...data import InputError
from ...data.catalogues import Catalogue, read_catalogue
from ...models.abell_simulator import REDSHIFT, Cluster, SimulatedCluster
from ...models.lens_fields import Grid, Shapes
from ...models.lensing import Lens
from ..toolkit import Run, TableOptions, option
from .mass_map import APERTURE
from .shear_tools import cells_of, in_cells, negated, pixels_for, sign_scores

CLEARLY_BETTER = 25.0  # in chi-squared

type Places = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class CatalogueOptions(TableOptions):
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
    cluster: Cluster = option("a586", "To simulate: one round clump, or two.")
    pixels: int | None = option(None, "The map's width, with its padding. Default: 64 to 160.", "N")
    peaks: str | None = option(None, "Known clumps, to weigh.", "'NAME=RA,DEC ...'")
    claims: str | None = option(None, "Disputed clumps, to test.", "'NAME=RA,DEC ...'")


@dataclass(frozen=True)
class Galaxies:
    options: CatalogueOptions
    catalogue: Catalogue
    truth: SimulatedCluster | None
    lens: Lens
    shapes: Shapes
    grid: Grid
    cells: Shapes
    """The mean shapes in a few hundred cells, which are enough for haloes."""
    signs: dict[str, float]
    """The ``sign_scores`` of each value of --negate."""
    peaks: Places
    claims: Places

    @property
    def aperture(self) -> float:
        """Its radius in arcseconds."""
        return APERTURE / self.lens.kpc_per_arcsec


def read_galaxies(options: CatalogueOptions, run: Run) -> Galaxies:
    if options.pixels is not None and not 48 <= options.pixels <= 256:
        raise InputError("--pixels is from 48 to 256.")
    if options.claims and not options.peaks:
        raise InputError("--claims needs the known clumps too: give them with --peaks.")
    catalogue, truth = (
        _read(options.data, options, run) if options.data else _simulated(options, run)
    )
    lens, errors = _lens(options, run), catalogue.errors()
    as_given = Shapes(catalogue.x, catalogue.y, catalogue.e, errors, catalogue.magnification)
    peaks, claims = catalogue.places(options.peaks), catalogue.places(options.claims)
    cells = in_cells(as_given, cells_of(as_given))
    signs, used = sign_scores(cells), options.negate
    best = max(signs, key=lambda which: signs[which])
    if signs[best] > signs[used] + CLEARLY_BETTER:
        raise InputError(
            f"The signs of the ellipticities look wrong. With --negate {best}, positive mass "
            f"lowers chi-squared by {signs[best]:.0f}; as given, by only {signs[used]:.0f}. This "
            "study takes x to point East and y North."
        )
    shapes, cells = negated(as_given, used), negated(cells, used)
    grid = Grid.over(shapes, options.pixels or pixels_for(shapes, APERTURE / lens.kpc_per_arcsec))
    return Galaxies(options, catalogue, truth, lens, shapes, grid, cells, signs, peaks, claims)


def _read(data: str, options: CatalogueOptions, run: Run) -> tuple[Catalogue, None]:
    columns, magnification = (
        text.split(",") if text else None for text in (options.columns, options.magnification)
    )
    path = run.files(data)[0]
    found = read_catalogue(
        path, columns, magnification, sheet=options.sheet, decimal=options.decimal
    )
    run.data_notes += found.notes
    formula = "(a - b) / (a + b)" if options.ellipticity == "shear" else "(a² - b²) / (a² + b²)"
    run.data_notes.append(f"Took the size of an ellipticity to be {formula}; see --ellipticity.")
    return found if options.ellipticity == "shear" else found.from_distortions(), None


def _simulated(options: CatalogueOptions, run: Run) -> tuple[Catalogue, SimulatedCluster]:
    describes_a_file = options.columns or options.redshift or options.source_redshift != 1
    has_columns = options.magnification not in (None, "simulated")
    if describes_a_file or has_columns or options.ellipticity != "shear":
        raise InputError("Columns, redshifts and the ellipticity describe a file: give --data.")
    rng = run.rng("simulation")
    cluster = SimulatedCluster.like(options.cluster, rng)
    seen = cluster.observe(rng, 1.0 if options.magnification else None)
    run.simulated(
        f"A simulated cluster like Abell {options.cluster[1:]}, behind which lie {seen.e.size:,} "
        "galaxies. It is not an observation of that cluster. --seed redraws it."
    )
    return Catalogue(seen.x, seen.y, seen.e, seen.sd**-2, magnification=seen.magnification), cluster


def _lens(options: CatalogueOptions, run: Run) -> Lens:
    redshift = REDSHIFT if not options.data else options.redshift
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
