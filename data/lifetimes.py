"""Read failure times, survivors and inspections from a table."""

import re
from dataclasses import dataclass, field

import numpy as np

from .errors import InputError
from .row_checks import at_most, first_bad_row, whole_numbers
from .table import Table

MOST_ROWS = 20_000
_TIED = 1e-9  # times this close, relative to their size, differ only by rounding
_STATUS_HEADING = re.compile(r"\b(cens(or(ed|ing)?)?|status|event|dead|died|surviv(ed|or))\b")
_STILL_WORKING = re.compile(r"\b(censored|suspen(ded|sion)|surviv(ed|or)|alive|working|running)\b")


def _nothing() -> np.ndarray:
    return np.zeros(0)


@dataclass(frozen=True)
class Records:
    failures: np.ndarray = field(default_factory=_nothing)
    survivors: np.ndarray = field(default_factory=_nothing)
    """The times at which units were last seen working."""
    inspections: np.ndarray = field(default_factory=_nothing)
    inspected: np.ndarray = field(default_factory=_nothing)
    failed: np.ndarray = field(default_factory=_nothing)
    time_label: str = "time"

    @property
    def units(self) -> int:
        return int(self.failures.size + self.survivors.size + self.inspected.sum())

    @property
    def times(self) -> np.ndarray:
        return np.concatenate([self.failures, self.survivors, self.inspections])

    def intervals(self) -> list[np.ndarray]:
        """Where the unseen lifetimes lie: low, high, how many, and from which inspection."""
        last_seen, still_working = np.unique(self.survivors, return_counts=True)
        t, batch = self.inspections, np.arange(self.inspections.size)
        low = np.concatenate([0 * t, t, last_seen])
        high = np.concatenate([t, np.full(t.size + last_seen.size, np.inf)])
        count = np.concatenate([self.failed, self.inspected - self.failed, still_working])
        group = np.concatenate([batch, batch, t.size + np.arange(last_seen.size)])
        return [x[count > 0] for x in (low, high, count, group)]


def read_records(
    table: Table,
    time: str | None = None,
    status: str | None = None,
    inspected: str | None = None,
    failed: str | None = None,
) -> tuple[Records, list[str]]:
    """The records in these columns, and notes on how they were read."""
    at_most(table, MOST_ROWS)
    time, status, inspected, failed = _columns(
        table, time, status=status, inspected=inspected, failed=failed
    )
    if not (status or inspected):
        _refuse_unread_status(table, time)
    _refuse_incomplete(table, time, status, inspected, failed)
    parts, notes, lines = {}, [*table.notes], []
    if status or not inspected:
        frame = table.select([time, status] if status else [time]).frame
        seen = frame[status].to_numpy() if status else np.ones(len(frame))
        first_bad_row(table, frame, ~np.isin(seen, (0, 1)), f"{status!r} must be 1 (failed) or 0")
        at = frame[time].to_numpy()
        first_bad_row(table, frame, at <= 0, f"{time!r} must be positive")
        parts |= {"failures": at[seen == 1], "survivors": at[seen == 0]}
        lines += list(frame.index)
        notes.append(
            f"Read {int(seen.sum())} failure times from {time!r}"
            + (
                f", and {int((seen == 0).sum())} units still working where {status!r} is 0."
                if status
                else "."
            )
        )
    if inspected and failed:
        frame = table.select([time, inspected, failed]).frame
        at = frame[time].to_numpy()
        first_bad_row(table, frame, at <= 0, f"{time!r} must be positive")
        both = frame.index.isin(lines)
        first_bad_row(table, frame, both, f"a row has either {status!r} or {inspected!r}, not both")
        units, dead = (whole_numbers(table, frame, name) for name in (inspected, failed))
        first_bad_row(table, frame, dead > units, f"{failed!r} exceeds {inspected!r}")
        some = units > 0
        parts |= {"inspections": at[some], "inspected": units[some], "failed": dead[some]}
        notes.append(
            f"Read {units.sum()} units from {inspected!r}, each inspected once at {time!r}, of "
            f"which {dead.sum()} had failed."
        )
    return _informative(Records(**parts, time_label=time)), notes


def _columns(
    table: Table, time: str | None, **roles: str | None
) -> tuple[str, str | None, str | None, str | None]:
    """Columns headed status, inspected or failed are used if no option names one of the three."""
    headed = {name.casefold(): name for name in table.names}
    chosen = roles if any(roles.values()) else {role: headed.get(role) for role in roles}
    status, inspected, failed = (column and table.name_of(column) for column in chosen.values())
    if bool(inspected) != bool(failed):
        raise InputError(
            "Inspections need both --inspected and --failed. A column with 1 for a failure at "
            f"that very time goes in --status. {table.origin} has: {table.listing()}."
        )
    rest = [name for name in table.numeric_names if name not in (status, inspected, failed)]
    if time is None and len(rest) != 1:
        raise InputError(
            "Name the column of times with --time, and say what happened then with --status, or "
            f"--inspected and --failed. {table.origin} has: {table.listing()}."
        )
    return table.name_of(time or rest[0]), status, inspected, failed


def _refuse_unread_status(table: Table, time: str) -> None:
    """With no status every row is a failure, which is wrong if some column marks survivors."""
    for name, cells in zip(table.names, zip(*table.rows, strict=True), strict=True):
        values = {cell.casefold() for cell in cells}
        headed = len(values) == 2 and _STATUS_HEADING.search(name.casefold().replace("_", " "))
        if name != time and (headed or any(map(_STILL_WORKING.search, values))):
            raise InputError(
                f"{table.origin}: {name!r} seems to mark units that had not failed, and counting "
                "them as failures would bias the lifetime. Give --status a column with 1 for a "
                "failure and 0 for a unit still working, or delete this one if all units failed."
            )


def _refuse_incomplete(
    table: Table, time: str, status: str | None, inspected: str | None, failed: str | None
) -> None:
    """A blank is most often a unit that outlived the test, so no row can be left out."""
    bias = "Leaving such units out would bias the lifetime."
    survivors = "For one still working, give the time when it was last seen, and 0 in --status."
    blank = {name: table.blank(name) for name in (time, status, inspected, failed) if name}
    for row, line in enumerate(table.lines):
        if row == 0 and "-" in table.rows[0][1:] and set(table.rows[0]) <= {"", "-"}:
            continue  # a row of units, where the columns have none
        counted = any(name and not blank[name][row] for name in (inspected, failed))
        needed = (time, inspected, failed) if counted else (time, status or inspected)
        if name := next((name for name in needed if name and blank[name][row]), None):
            fault = "a cell is missing" if line in table.short_rows else f"{name!r} is blank"
            remedy = "Fill it in, with 0 for none." if counted else survivors
            raise InputError(f"{table.origin}, line {line}: {fault}. {bias} {remedy}")
    if table.doubtful_footer:
        raise InputError(
            f"{table.origin}, line {table.doubtful_footer}: this row has no time. {bias} "
            f"{survivors} If the line is a remark, start it with #."
        )


def _informative(records: Records) -> Records:
    if not (records.failures.size or records.failed.any()):
        raise InputError("No unit failed, so the data set no upper limit on the lifetime.")
    if not (
        records.failures.size
        or records.survivors.size
        or (records.failed < records.inspected).any()
    ):
        raise InputError("Every unit had failed by its inspection, so the data set no lower limit.")
    if _one_lifetime_explains(records):
        raise InputError(
            f"All {records.failures.size} failure times are {records.failures[0]:g}, and no record "
            "shows any other lifetime, so the data set no limit on how sharp the distribution is. "
            "If that is when the failures were found, give them with --inspected and --failed."
        )
    return records


def _one_lifetime_explains(records: Records) -> bool:
    """Then the likelihood rises without bound as a Weibull or a lognormal narrows to a point, and
    their evidence is set by the far tail of the prior. One failure alone cannot outweigh that."""
    if records.failures.size < 2:
        return False
    failed_by = records.inspections[records.failed > 0]
    working_at = records.inspections[records.failed < records.inspected]
    latest = np.r_[records.failures, records.survivors, working_at].max()
    return bool(latest <= np.r_[records.failures, failed_by].min() * (1 + _TIED))
