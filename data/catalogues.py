"""Catalogues of galaxy shapes, from FITS tables, text files and spreadsheets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from astropy.coordinates import Angle, SkyCoord
from astropy.io import fits
from numpy.typing import NDArray

from .cells import DecimalMark
from .errors import InputError
from .images import is_fits
from .reader import MAX_ROWS, read_table
from .table import Table

FEWEST_GALAXIES = 100
WIDEST_FIELD = 3.0  # degrees
_USUAL_NAMES = (
    ("ra", "alpha_j2000", "raj2000", "ra_deg"),
    ("dec", "delta_j2000", "dej2000", "dec_deg"),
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


def read_catalogue(
    path: str | Path,
    columns: Sequence[str] | None = None,
    magnification: Sequence[str] | None = None,
    *,
    sheet: str | None = None,
    decimal: DecimalMark | None = None,
) -> Catalogue:
    """``columns`` are RA and Dec in degrees, e1, e2 and perhaps a weight, by name or position.

    ``magnification`` names two more: a magnification and its standard deviation.
    """
    path = Path(path)
    table = _fits_table(path) if is_fits(path) else read_table(path, sheet=sheet, decimal=decimal)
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
    if len(frame) < FEWEST_GALAXIES:
        raise InputError(
            f"{path.name} has {len(frame)} galaxies; at least {FEWEST_GALAXIES} are needed."
        )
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
    centre = (ra[0] + turned.min() + np.ptp(turned) / 2) % 360, dec.min() + np.ptp(dec) / 2
    found = Catalogue(ra, dec, e1 + 1j * e2, weight, centre, notes=tuple(notes))
    x, y = found.offsets(ra, dec)
    if magnification is None:
        return replace(found, x=x, y=y)
    measured = table.select(magnification).frame.reindex(frame.index).to_numpy().T
    if len(measured) != 2 or (measured[1] <= 0).any():
        raise InputError("--magnification takes two columns: a value, and its positive error.")
    return replace(found, x=x, y=y, magnification=measured)


def _usual_columns(table: Table) -> list[str]:
    names = {name.casefold(): name for name in table.names}
    found = [next((names[x] for x in usual if x in names), None) for usual in _USUAL_NAMES]
    if None in found[:4]:
        raise InputError(
            f"{table.origin} has no columns called ra, dec, e1 and e2. Choose them with --columns "
            f"RA,DEC,E1,E2[,WEIGHT] from: {table.listing()}."
        )
    return [name for name in found if name]


def _fits_table(path: Path) -> Table:
    """The first table in the file, whose columns are then chosen as those of a text file are."""
    try:
        with fits.open(path) as file:
            unit = next((x for x in file if isinstance(x, fits.BinTableHDU | fits.TableHDU)), None)
            data: Any = None if unit is None else unit.data
            if data is None or not 0 < len(data) <= MAX_ROWS:
                raise InputError(f"{path.name} holds no table of 1 to {MAX_ROWS:,} rows.")
            names = tuple(name for name in data.names if data[name].ndim == 1)
            cells = [["" if x != x else str(x) for x in data[name].tolist()] for name in names]
    except (OSError, TypeError) as error:
        raise InputError(f"Cannot read {path.name} as a FITS table: {error}") from error
    rows = list(zip(*cells, strict=True))
    return Table(path.name, names, ("",) * len(names), rows, [*range(1, len(rows) + 1)], "point")
