"""Columns x, y and perhaps error bars: the shape of data that most studies take."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .errors import InputError
from .table import Column, Table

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

    def between(self, low: float, high: float) -> "Series":
        inside = (self.x >= low) & (self.x <= high)
        if not inside.any():
            raise InputError(
                f"No data lie in the range {low:g} to {high:g}: {self.x_label!r} runs from "
                f"{self.x[0]:g} to {self.x[-1]:g}."
            )
        sigma = None if self.sigma is None else self.sigma[inside]
        return replace(self, x=self.x[inside], y=self.y[inside], sigma=sigma)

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
) -> Series:
    """Take x, y and optional error bars from a table, sorted by x and cut to ``x_range``."""
    if columns is not None and len(columns) not in (2, 3):
        raise InputError(f"--columns takes X,Y or X,Y,SIGMA. The file has: {table.listing()}.")
    selection = table.select(columns or _evident_columns(table))
    names = [str(name) for name in selection.frame.columns]
    values = selection.frame.to_numpy(float)
    x, y, *sigma = values[np.argsort(values[:, 0], kind="stable")].T.copy()
    roles = zip(("x", "y", "the error bar"), names, strict=False)
    reading = f"Read {len(x)} rows, with {', '.join(f'{n!r} as {role}' for role, n in roles)}."
    series = Series(
        x, y, sigma[0] if sigma else None, names[0], names[1], (reading, *selection.notes)
    )
    if x_range is not None:
        series = series.between(*sorted(x_range))
        kept = f"Kept the {series.x.size} with x from {min(x_range):g} to {max(x_range):g}."
        series = replace(series, notes=(*series.notes, kept))
    series.require_positive_error_bars()
    return series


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
    raise InputError(
        f"It is not clear which columns of {table.origin} to use. "
        f"Give --columns X,Y or X,Y,SIGMA from: {table.listing()}."
    )


def _is_ordered(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())
