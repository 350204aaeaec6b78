"""Open a text file or a spreadsheet, and return the table in it."""

import csv
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .cells import DecimalMark, Kind, Stored
from .errors import InputError
from .jcamp import is_jcamp, read_jcamp
from .layout import (
    WHITESPACE,
    Layout,
    Row,
    find_table,
    make_row,
    split_rows,
    split_tables,
    with_labels_settled,
)
from .parts import Choice
from .table import Table

MAX_BYTES = 50_000_000
MAX_ROWS = 500_000
MAX_COLUMNS = 1_000


def read_table(
    path: str | Path, *, sheet: str | None = None, decimal: DecimalMark | None = None
) -> Table:
    """Read the table in a delimited text file, an Excel workbook or a JCAMP-DX file.

    ``sheet`` and ``decimal`` are needed only where the file leaves them in doubt, and the error
    says when that is. ``sheet`` also chooses among several tables or scans, by number.
    """
    path, choice = Path(path), Choice.of(sheet)
    try:
        _refuse_above(path.stat().st_size, MAX_BYTES, "bytes", path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            (rows, choice), delimiter = _sheet_rows(path, choice), None
        elif is_jcamp(text := _text(path)):
            return read_jcamp(text.split("\n"), path.name, choice)
        else:
            rows, delimiter = split_rows(text.split("\n"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except csv.Error as error:
        raise InputError(f"{path.name} is not a table: {error}.") from error
    parts, notes = split_tables(with_labels_settled(rows)), ()
    layouts = [find_table(part, path.name, spaced=delimiter == WHITESPACE) for part in parts]
    _refuse_above(max(layout.width for layout in layouts), MAX_COLUMNS, "columns", path)
    if parts[1:]:
        spans = [f"lines {each.rows[0].line} to {each.rows[-1].line}" for each in layouts]
        finding = (
            f"{path.name} holds {len(parts)} tables, parted at line {parts[1][0].line} by "
            f"{' '.join(parts[1][0].cells)[:40]!r} (correct that line if it is a row of data)"
        )
        chosen = choice.among(spans, finding)
        layouts, choice = [layouts[place] for place in chosen], choice.after_step()
        notes = (f"Read {len(chosen)} of {len(parts)} tables, from {spans[chosen[0]]} on.",)
    table = _joined([_to_table(each, path.name, delimiter, decimal) for each in layouts], path.name)
    return replace(table, notes=notes + table.notes, choice=choice)


def read_tables(
    paths: Sequence[Path], *, sheet: str | None = None, decimal: DecimalMark | None = None
) -> Table:
    """Read one table that comes as several files with the same columns."""
    tables = [read_table(path, sheet=sheet, decimal=decimal) for path in paths]
    return _joined(tables, " and ".join(table.origin for table in tables))


def _joined(tables: list[Table], origin: str) -> Table:
    headers = {table.header for table in tables if any(table.header)}
    if len(headers) > 1 or len({len(table.header) for table in tables}) > 1:
        raise InputError(f"The tables in {origin} have different columns.")
    return replace(
        tables[0],
        origin=origin,
        rows=[row for table in tables for row in table.rows],
        lines=[line for table in tables for line in table.lines],
        notes=tuple(note for table in tables for note in table.notes),
        short_rows={line: row for table in tables for line, row in table.short_rows.items()},
        doubtful_footer=next(filter(None, (table.doubtful_footer for table in tables)), None),
    )


def _refuse_above(size: int, limit: int, unit: str, path: Path) -> None:
    if size > limit:
        raise InputError(f"{path.name} has {size:,} {unit}; the limit is {limit:,}.")


def _text(path: Path) -> str:
    # Numbers are ASCII in every code page, so a stray byte can spoil only a label.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as CSV (UTF-8) or as .xlsx.")
    _refuse_above(text.count("\n"), MAX_ROWS, "lines", path)
    return text


def _written(value: object) -> str:
    return "" if value is None else Stored(value) if type(value) in (int, float) else str(value)


def _sheet_rows(path: Path, choice: Choice) -> tuple[list[Row], Choice]:
    import openpyxl  # slow to import, and most runs never need it

    sheets: dict[str, list[Row]] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _refuse_above(unpacked, 4 * MAX_BYTES, "bytes when unpacked", path)
        book = openpyxl.load_workbook(path, data_only=True)
    except (zipfile.BadZipFile, KeyError) as error:
        raise InputError(f"{path.name} is not an Excel workbook.") from error
    for sheet in book.worksheets:
        _refuse_above(sheet.max_row, MAX_ROWS, "rows", path)
        _refuse_above(sheet.max_column, MAX_COLUMNS, "columns", path)
        values = sheet.iter_rows(min_col=sheet.min_column, values_only=True)
        sheets[sheet.title] = [
            make_row(number, [*map(_written, row)]) for number, row in enumerate(values, 1)
        ]
    wanted = choice.steps[0] if choice.steps else None
    for name, rows in sheets.items():
        if wanted and name.strip().casefold() == wanted.casefold():
            return rows, choice.after_step()
    full = [name for name, rows in sheets.items() if sum(Kind.NUMBER in r.kinds for r in rows) > 2]
    if len(full) > 1 or (wanted and not wanted.isdecimal() and wanted != "all"):
        problem = f"no sheet {wanted!r}" if wanted else "several sheets of numbers"
        choices = ", ".join(map(repr, sheets if wanted else full))
        raise InputError(f"{path.name} has {problem}. Choose with --sheet from: {choices}.")
    return sheets[next(iter(full or sheets))], choice


def _to_table(
    layout: Layout, origin: str, delimiter: str | None, decimal: DecimalMark | None
) -> Table:
    def padded(cells: tuple[str, ...] | None) -> tuple[str, ...]:
        return (*(cells or ()), *[""] * layout.width)[: layout.width]

    if not layout.rows:
        raise InputError(f"{origin} holds no table: it has a header but no rows.")
    rows, short_rows = [], {}
    for row in layout.rows:
        if len(row.cells) > layout.width:
            raise InputError(
                f"{origin}, line {row.line}: {len(row.cells)} cells in a table of {layout.width} "
                "columns. Look for a stray separator, or a decimal comma that needs quotes."
            )
        # Spaces do not show which cell of a short row is the missing one.
        if delimiter == WHITESPACE and len(row.cells) < layout.width:
            short_rows[row.line] = row.cells
        rows.append(padded(None if row.line in short_rows else row.cells))
    notes = []
    if layout.skipped:
        notes.append(f"Skipped what lies above line {layout.rows[0].line}, where the data start.")
    if layout.footer:
        notes.append(f"Skipped the text below the table, from line {layout.footer[0].line} on.")
    if hidden := layout.commented_out:
        notes.append(
            f"Skipped rows that start as comments: {len(hidden)}, from line {hidden[0]} on."
        )
    return Table(
        origin=origin,
        header=padded(layout.header),
        other_header=padded(layout.other_header),
        rows=rows,
        lines=[row.line for row in layout.rows],
        decimal=decimal,
        point_is_usual=delimiter != ";",
        notes=tuple(notes),
        short_rows=short_rows,
        doubtful_footer=layout.doubtful_footer,
    )
