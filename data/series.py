"""Columns x, y and perhaps error bars: the shape of data that most studies take."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from .cells import Kind, kind_of
from .errors import InputError
from .parts import Choice
from .scans import is_even, reads_across, scan_starts
from .table import Column, Table

_MOST_CELLS_WRAPPED = 500_000  # far past any study's limit on points, and slow to examine
_ERROR_BAR = re.compile(
    r"(y[ _]?)?(sigma|sd|std|stdev|se|err|errors?|unc|uncertainty)([ _]?y)?( *[\[(].*)?|dy|ey",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Series:
    """Points in order of increasing x, with what the user should know about how they were read."""

    x: np.ndarray
    y: np.ndarray
    sigma: np.ndarray | None = None
    x_label: str = "x"
    y_label: str = "y"
    notes: tuple[str, ...] = ()
    blank_at: tuple[float, ...] = ()
    """The x of each row that was dropped for its blank y."""

    def between(self, low: float, high: float) -> "Series":
        inside = (self.x >= low) & (self.x <= high)
        if not inside.any():
            raise InputError(
                f"No data lie in the range {low:g} to {high:g}: {self.x_label!r} runs from "
                f"{self.x[0]:g} to {self.x[-1]:g}."
            )
        sigma = None if self.sigma is None else self.sigma[inside]
        blank_at = tuple(x for x in self.blank_at if low <= x <= high)
        return replace(self, x=self.x[inside], y=self.y[inside], sigma=sigma, blank_at=blank_at)

    def require_points(self, fewest: int, most: int) -> None:
        distinct = np.unique(self.x).size
        if distinct < fewest:
            raise InputError(
                f"Only {distinct} distinct values of {self.x_label!r} are left; this study needs "
                f"{fewest}. Widen --range, or check --columns."
            )
        if self.x.size > most:
            raise InputError(
                f"{self.x.size:,} points are more than this study's limit of {most:,}. "
                "Narrow --range, or combine neighbouring points."
            )

    def require_counts(self) -> None:
        if self.blank_at:
            raise InputError(
                f"The count at {self.x_label!r} = {self.blank_at[0]:g} is blank, and leaving out "
                "empty bins would bias the fit. Write 0, or delete the row if it was not measured."
            )
        self._refuse(self.y < 0, self.y, "The count", "is negative")
        self._refuse(
            self.y != np.round(self.y),
            self.y,
            "The count",
            "is not a whole number. For weighted or scaled data, give error bars as a third "
            "entry of --columns",
        )

    def require_positive_error_bars(self) -> None:
        if self.sigma is not None:
            self._refuse(self.sigma <= 0, self.sigma, "The error bar", "is not positive")

    def _refuse(self, bad: np.ndarray, values: np.ndarray, subject: str, fault: str) -> None:
        if bad.any():
            first = bad.argmax()
            place = f"{self.x_label!r} = {self.x[first]:g}"
            raise InputError(f"{subject} {values[first]:.10g} at {place} {fault}.")


def read_series(
    table: Table,
    columns: Sequence[Column] | None = None,
    x_range: tuple[float, float] | None = None,
    *,
    replicates: bool = False,
) -> Series:
    """Take x, y and optional error bars from a table, sorted by x and cut to ``x_range``.

    Where x starts again, another scan begins. With ``replicates`` it does only if lines part them.
    """
    if columns is not None and len(columns) not in (2, 3):
        raise InputError(f"--columns takes X,Y or X,Y,SIGMA. The file has: {table.listing()}.")
    choice, table = table.choice, replace(table, choice=Choice())
    last = str(columns[-1]).strip() if columns else ""
    if columns and len(columns) == 2 and last.endswith("+") and last not in table.names:
        table, columns = _unwrapped(table, columns[0], last[:-1]), [1, 2]
    elif fault := _wrapping(table):
        doubt = f"Each row of {table.origin} seems to hold {fault}."
        if not all(table.header[1:]):
            raise InputError(f"{doubt} If the columns are separate, add a line that names each.")
        table = replace(table, notes=(*table.notes, f"{doubt} Went by its header instead."))
    names = [table.name_of(column) for column in columns or _evident_columns(table)]
    table = _one_scan(table, names[0], choice, replicates)
    selection = table.select(names)
    values = selection.frame.to_numpy(float)
    x, y, *sigma = values[np.argsort(values[:, 0], kind="stable")].T.copy()
    blank_at = (
        np.compress(table.blank(names[1]), table.numbers(names[0])) if selection.dropped else []
    )
    roles = zip(("x", "y", "the error bar"), names, strict=False)
    reading = f"Read {len(x)} rows, with {', '.join(f'{n!r} as {role}' for role, n in roles)}."
    series = Series(
        x, y, sigma[0] if sigma else None, names[0], names[1], (reading, *selection.notes)
    )
    series = replace(series, blank_at=tuple(at for at in blank_at if not np.isnan(at)))
    if x_range is not None:
        series = series.between(*sorted(x_range))
        kept = f"Kept the {series.x.size} with x from {min(x_range):g} to {max(x_range):g}."
        series = replace(series, notes=(*series.notes, kept))
    series.require_positive_error_bars()
    return series


def _one_scan(table: Table, x_name: str, choice: Choice, replicates: bool) -> Table:
    x = np.array(table.numbers(x_name))
    known = np.flatnonzero(~np.isnan(x))
    starts = [0, *known[scan_starts(x[known])[1:]]]
    gaps = np.diff(table.lines)  # more than one throughout, if rows take several lines
    parted = starts[1:] and (gaps[np.subtract(starts[1:], 1)] > np.median(gaps)).any()
    if len(starts) == 1 or (replicates and not parted and not choice.steps):
        choice.require_spent(table.origin)
        pooled = f"Pooled {len(starts)} passes over {x_name!r}, as replicates; see --sheet."
        return replace(table, notes=table.notes + (pooled,) * (len(starts) > 1))
    scans = [slice(*limits) for limits in pairwise([*starts, x.size])]
    spans = [f"lines {table.lines[each.start]} to {table.lines[each.stop - 1]}" for each in scans]
    if choice.taken.casefold().endswith("all:"):  # the tables that were pooled are these scans
        return table
    finding = f"{table.origin} holds {len(scans)} scans: {x_name!r} covers the same values again"
    chosen = choice.among(spans, finding)
    choice.after_step().require_spent(table.origin)
    if chosen[1:]:
        return replace(table, notes=(*table.notes, f"Pooled {len(scans)} scans."))
    kept, note = scans[chosen[0]], f"Read scan {chosen[0] + 1} of {len(scans)}, {spans[chosen[0]]}."
    return replace(
        table, rows=table.rows[kept], lines=table.lines[kept], notes=(*table.notes, note)
    )


def _block(table: Table) -> np.ndarray:
    """Every column's numbers, with a short row's set against the left."""
    width = len(table.header)
    rows = [
        (*table.short_rows.get(line, row), *[""] * width)[:width]
        for line, row in zip(table.lines, table.rows, strict=True)
    ]
    filled = replace(table, rows=rows)
    return np.transpose([filled.numbers(name) for name in table.names])


def _wrapping(table: Table) -> str | None:
    """What the rows hold, and the remedy, if they seem to hold successive points."""
    if len(table.header) < 3 or len(table.rows) * len(table.header) > _MOST_CELLS_WRAPPED:
        return None
    try:
        # Some formats close their last row with a mark.
        last = tuple("" if kind_of(cell) is Kind.TEXT else cell for cell in table.rows[-1])
        block = _block(replace(table, rows=[*table.rows[:-1], last]))
    except InputError:  # there are words among the columns
        return None
    complete = ~np.isnan(block).any(axis=1)
    ragged, block = not complete[-1] and all(complete[:-1]), block[complete]
    steps = np.diff(block[:, 0])
    even = is_even(block[:, 0]) or (
        steps.size > 8 and np.mean(np.isclose(steps, np.median(steps))) > 0.9
    )
    if even and reads_across(block[:, 1:], ragged and block.shape[1] > 4):
        return "one x and several successive values of y. Read them all with --columns 1,2+"
    if block.shape[1] % 2 == 0 and len(block) > 3 and is_even(block[:, ::2].ravel()):
        return "several successive pairs of x and y. Save them as two columns"
    if block.shape[1] > 4 and not _is_ordered(block[:, 0]) and reads_across(block, ragged):
        return "successive values of y, and no x. Export the scan as two columns, x and y"
    return None


def _unwrapped(table: Table, x_column: Column, first_y: Column) -> Table:
    """Two columns from rows that each hold an x, its y, and the y of the next few steps in x."""
    block = _block(table)
    at, first = (table.names.index(table.name_of(column)) for column in (x_column, first_y))
    x, y = block[:, at], block[:, first:]
    sweeps = np.split(x, scan_starts(x)[1:])
    if at >= first or not all(map(is_even, sweeps)):
        raise InputError(
            f"--columns X,Y+ needs x to the left of y, and in equal steps from row to row of "
            f"{table.origin}."
        )
    steps = np.concatenate([np.full(each.size, np.diff(each).mean()) for each in sweeps])
    x = x[:, None] + np.outer(steps, np.arange(y.shape[1])) / y.shape[1]
    used = np.cumsum(~np.isnan(y[:, ::-1]), axis=1)[:, ::-1] > 0  # a row may end early
    return Table(
        table.origin,
        (table.header[at] or "x", "y"),
        ("", ""),
        [(f"{a:.12g}", str(b)) for a, b in zip(x[used].tolist(), y[used].tolist(), strict=True)],
        np.repeat(table.lines, used.sum(axis=1)).tolist(),
        "point",
        notes=(*table.notes, f"Read up to {y.shape[1]} successive values of y from each row."),
    )


def _evident_columns(table: Table) -> list[str]:
    """The columns to use when the file leaves no doubt about them."""
    error_bars = [name for name in table.numeric_names if _ERROR_BAR.fullmatch(name)]
    others = [name for name in table.numeric_names if name not in error_bars]
    if len(others) == 2 and len(error_bars) <= 1:
        first, second = others
        if first.casefold() == "y" or second.casefold() == "x":
            return [second, first, *error_bars]
        in_order = [_is_ordered(column) for column in table.select(others).frame.to_numpy().T]
        # If only the second column is in order, it may well be x.
        if first.casefold() == "x" or in_order != [False, True]:
            return [first, second, *error_bars]
    if len(table.numeric_names) < 2:
        raise InputError(f"{table.origin} needs two columns of numbers. It has: {table.listing()}.")
    wrapped = " If each row holds successive values of y, give --columns 1,2+."
    raise InputError(
        f"It is not clear which columns of {table.origin} to use. "
        f"Give --columns X,Y or X,Y,SIGMA from: {table.listing()}."
        + wrapped
        * (len(others) > 4 and is_even(np.array(table.select(others[:1]).frame)[:, 0]))
    )


def _is_ordered(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
