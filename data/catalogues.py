"""Catalogues of galaxy shapes, from FITS tables, text files and spreadsheets."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy import units
from astropy.coordinates import Angle, SkyCoord
from astropy.io import fits
from astropy.table import Table as AstropyTable
from numpy.typing import NDArray
from scipy import spatial

from .cells import DecimalMark
from .errors import InputError
from .images import is_fits
from .parts import Choice
from .reader import MAX_ROWS, read_table
from .table import Table

FEWEST_GALAXIES, MOST_GALAXIES = 100, 100_000
WIDEST_FIELD = 3.0  # degrees
_MOST_CROWDED = 3000  # galaxies to the square arcminute: ten times the deepest field
_ANGLES = {"hourangle": "h|hr|hours?", "deg": "deg|degrees?|°", "rad": "rad|radians?"}
_UNIT_IN_NAME = re.compile(r"(.*?)\s*(?:[\[(](.+)[\])]|[_/ ](deg|rad|arcmin|arcsec)\w*)", re.I)
_USUAL_NAMES = (
    ("ra", "alpha_j2000", "raj2000"),
    ("dec", "delta_j2000", "dej2000"),
    ("e1", "g1", "eps1"),
    ("e2", "g2", "eps2"),
    ("w", "weight"),
)


@dataclass(frozen=True)
class Catalogue:
    """Positions are arcseconds East (x) and North (y) of ``centre``, and e = e1 + i e2."""

    x: np.ndarray
    y: np.ndarray
    e: NDArray[np.complex128]
    weight: np.ndarray
    centre: tuple[float, float] = (0.0, 0.0)
    magnification: np.ndarray | None = None
    """Each galaxy's magnification and its error, as two rows, with NaN where there is none."""
    notes: tuple[str, ...] = ()

    def offsets(self, ra: Any, dec: Any) -> tuple[Any, Any]:
        origin = SkyCoord(*self.centre, unit="deg")
        east, north = origin.spherical_offsets_to(SkyCoord(ra, dec, unit="deg"))
        return east.arcsec, north.arcsec

    def sky(self, x: float, y: float) -> tuple[float, float]:
        origin = SkyCoord(*self.centre, unit="deg")
        place: Any = origin.spherical_offsets_by(Angle(x, "arcsec"), Angle(y, "arcsec"))
        return float(place.ra.deg), float(place.dec.deg)

    def places(self, text: str | None) -> dict[str, tuple[float, float]]:
        """The offsets of places in the field, from "NAME=RA,DEC NAME=RA,DEC"."""
        places = {}
        for entry in (text or "").split():
            try:
                name, position = entry.split("=")
                ra, dec = map(float, position.split(","))
                x, y = map(float, self.offsets(ra, dec))
            except ValueError as error:
                raise InputError(f"A place is NAME=RA,DEC in degrees, not {entry!r}.") from error
            if not (self.x.min() < x < self.x.max() and self.y.min() < y < self.y.max()):
                raise InputError(f"{name} lies outside the catalogue's field.")
            places[name] = x, y
        return places

    def errors(self) -> np.ndarray:
        """Each galaxy's standard deviation in e1 and in e2.

        Weights are inverse variances, up to a factor that the nearest neighbours' scatter gives.
        """
        places, variance = np.c_[self.x, self.y], 1 / self.weight
        own, other = np.transpose(spatial.KDTree(places).query(places, 2)[1])
        scatter = np.abs(self.e[own] - self.e[other]) ** 2 / 2
        factor = np.mean(scatter / (variance[own] + variance[other]))
        if not factor > 0:
            raise InputError("The ellipticities do not scatter, so their errors are unknown.")
        return np.sqrt(factor * variance)

    def from_distortions(self) -> "Catalogue":
        """With sizes of (a - b) / (a + b), where those read were (a^2 - b^2) / (a^2 + b^2)."""
        size = np.abs(self.e)
        if (beyond := int((size > 1).sum())) > 0.02 * size.size:
            raise InputError(f"A distortion is at most 1, and {beyond:,} of these are larger.")
        return replace(self, e=self.e / (1 + np.sqrt(np.maximum(1 - size**2, 0))))


def read_catalogue(
    path: str | Path,
    columns: Sequence[str] | None = None,
    magnification: Sequence[str] | None = None,
    *,
    sheet: str | None = None,
    decimal: DecimalMark | None = None,
) -> Catalogue:
    """``columns`` are RA, Dec, e1, e2 and perhaps a weight, by name or position.

    Positions are in degrees, unless the file gives another unit.
    ``magnification`` names two more: a magnification and its standard deviation.
    """
    path = Path(path)
    typed = is_fits(path) or path.suffix.lower() == ".ecsv"
    table = _typed_table(path, sheet) if typed else read_table(path, sheet=sheet, decimal=decimal)
    columns = columns or _usual_columns(table)
    if len(columns) not in (4, 5):
        raise InputError("--columns takes RA,DEC,E1,E2 and perhaps WEIGHT.")
    selection = table.select(columns)
    frame, notes = selection.frame, list(selection.notes)
    notes.append(f"Read the columns {', '.join(map(repr, frame.columns))}.")
    weight = frame.iloc[:, 4].to_numpy() if len(columns) == 5 else np.ones(len(frame))
    if (weight < 0).any():
        raise InputError(f"{path.name}, line {frame.index[weight < 0][0]}: a weight is negative.")
    if not weight.all():
        notes.append(f"Left out {int((weight == 0).sum())} galaxies whose weight is zero.")
    frame, weight = frame.loc[weight > 0], weight[weight > 0]
    if (repeats := frame.duplicated(list(frame.columns[:4])).to_numpy()).any():
        notes.append(f"Left out {repeats.sum():,} rows that repeat an earlier galaxy.")
        frame, weight = frame.loc[~repeats], weight[~repeats]
    ra, dec, e1, e2 = frame.to_numpy()[:, :4].T
    to_degrees = [_degrees_in_unit(table, name, typed, notes) for name in frame.columns[:2]]
    ra, dec = ra * (to_degrees[0] or 1), dec * (to_degrees[1] or 1)
    if len(frame) < FEWEST_GALAXIES:
        raise InputError(
            f"{path.name} has {len(frame)} galaxies; at least {FEWEST_GALAXIES} are needed."
        )
    if len(frame) > MOST_GALAXIES:
        raise InputError(f"There are {len(frame):,} galaxies; the limit is {MOST_GALAXIES:,}.")
    if (wild := np.hypot(e1, e2) > 5).any():
        raise InputError(
            f"{path.name}, line {frame.index[wild][0]}: ({e1[wild][0]:g}, "
            f"{e2[wild][0]:g}) is not an "
            "ellipticity. Check --columns, and remove rows that are flagged by a value such as 99."
        )
    turned = (ra - ra[0] + 180) % 360 - 180  # the field may straddle RA = 0
    width = max(np.ptp(turned) * abs(np.cos(np.radians(dec.mean()))), np.ptp(dec))
    if np.abs(dec).max() > 90 or width > WIDEST_FIELD or not (np.ptp(turned) and np.ptp(dec)):
        raise InputError(
            f"The positions in {path.name} must be RA and Dec in degrees, over a field up to "
            f"{WIDEST_FIELD:g} degrees wide. They span {np.ptp(turned):.4g} by {np.ptp(dec):.4g}."
        )
    crowded = len(ra) > _MOST_CROWDED * 3600 * np.ptp(turned) * np.ptp(dec)
    if crowded and not any(to_degrees) and np.abs(ra).max() < 2 * np.pi and np.abs(dec).max() < 1.6:
        raise InputError(
            f"In degrees, the galaxies of {path.name} would all lie within {3600 * width:.2g} "
            "arcseconds. If they are in radians, name the columns 'ra [rad]' and 'dec [rad]'."
        )
    centre = (ra[0] + turned.min() + np.ptp(turned) / 2) % 360, dec.min() + np.ptp(dec) / 2
    found = Catalogue(ra, dec, e1 + 1j * e2, weight, centre, notes=tuple(notes))
    x, y = found.offsets(ra, dec)
    if magnification is None:
        return replace(found, x=x, y=y)
    measured = table.select(magnification).frame.reindex(frame.index).to_numpy().T
    if len(measured) != 2 or (measured[1] <= 0).any():
        raise InputError("--magnification takes two columns: a value, and its positive error.")
    return replace(found, x=x, y=y, magnification=measured)


def _degrees_in_unit(table: Table, name: str, typed: bool, notes: list[str]) -> float | None:
    """The size of a column's unit, if a row of units or the column's name gives one."""
    below, named = table.other_header[table.names.index(name)], _UNIT_IN_NAME.fullmatch(name)
    for text in filter(None, [below, named and (named[2] or named[3])]):
        text = text.strip("[]() ").casefold()
        unit = next((unit for unit, x in _ANGLES.items() if re.fullmatch(x, text)), text)
        try:
            size: Any = units.Unit(re.sub(r"(arcmin|arcsec)\w*", r"\1", unit)).to("deg")
        except ValueError as error:
            if typed and below:
                raise InputError(
                    f"{table.origin}: {name!r} is in {below!r}, not an angle."
                ) from error
        else:
            notes += [f"Converted {name!r} from {text} to degrees."] * (size != 1)
            return float(size)
    return None


def _usual_columns(table: Table) -> list[str]:
    names = {_UNIT_IN_NAME.sub(r"\1", name).casefold(): name for name in table.names}
    names |= {name.casefold(): name for name in table.names}
    found = [next((names[x] for x in usual if x in names), None) for usual in _USUAL_NAMES]
    if None in found[:4]:
        raise InputError(
            f"{table.origin} has no columns called ra, dec, e1 and e2. Choose them with --columns "
            f"RA,DEC,E1,E2[,WEIGHT] from: {table.listing()}."
        )
    return [name for name in found if name]


def _typed_table(path: Path, sheet: str | None) -> Table:
    """A FITS or ECSV table, whose columns are then chosen as those of a text file are."""
    choice, options = Choice.of(sheet), {"format": "ascii.ecsv"}
    try:
        with warnings.catch_warnings(action="ignore"):
            if is_fits(path):
                unit, choice = _fits_extension(path, choice)
                options = {"format": "fits", "hdu": unit}
            data: Any = AstropyTable.read(path, **options)
    except InputError:
        raise
    except (OSError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read {path.name} as a table: {error}") from error
    if not 0 < len(data) <= MAX_ROWS:
        raise InputError(f"{path.name} holds no table of 1 to {MAX_ROWS:,} rows.")
    columns = [x for x in data.itercols() if hasattr(x, "unit") and x.ndim == 1]
    cells = [["" if x is None else str(x) for x in column.value.tolist()] for column in columns]
    rows = list(zip(*cells, strict=True))
    header, below = zip(*((x.info.name, str(x.unit or "")) for x in columns), strict=True)
    return Table(path.name, header, below, rows, [*range(1, len(rows) + 1)], "point", choice=choice)


def _fits_extension(path: Path, choice: Choice) -> tuple[int, Choice]:
    """The table that is long and wide enough for a catalogue: others hold headers and settings."""
    with fits.open(path) as file:
        tables = {n: x.header for n, x in enumerate(file) if "TFIELDS" in x.header}  # pyright: ignore
    large = [n for n, x in tables.items() if x["NAXIS2"] >= FEWEST_GALAXIES and x["TFIELDS"] >= 4]
    if not tables:
        raise InputError(f"{path.name} holds no table.")
    if len(large) < 2:
        return next(iter(large or tables)), choice
    parts = [f"{tables[n].get('EXTNAME', 'unnamed')}, {tables[n]['NAXIS2']:,} rows" for n in large]
    (place,) = choice.among(parts, f"{path.name} holds {len(large)} tables", can_pool=False)
    return large[place], choice.after_step()
