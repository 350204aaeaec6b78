"""Open a text file or a spreadsheet, and return the table in it."""

import csv
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .cells import DecimalMark, Kind
from .errors import InputError
from .layout import WHITESPACE, Layout, Row, find_table, make_row, split_rows
from .table import Table

MAX_BYTES = 50_000_000
MAX_ROWS = 500_000
MAX_COLUMNS = 1_000


def read_table(
    path: str | Path, *, sheet: str | None = None, decimal: DecimalMark | None = None
) -> Table:
    """Read the table in a delimited text file or an Excel workbook.

    ``sheet`` and ``decimal`` are needed only where the file leaves them in doubt, and the error
    says when that is.
    """
    path = Path(path)
    try:
        _refuse_above(path.stat().st_size, MAX_BYTES, "bytes", path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            rows, delimiter = _sheet_rows(path, sheet), None
        else:
            rows, delimiter = split_rows(_text_lines(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except csv.Error as error:
        raise InputError(f"{path.name} is not a table: {error}.") from error
    layout = find_table(rows, path.name, spaced=delimiter == WHITESPACE)
    _refuse_above(layout.width, MAX_COLUMNS, "columns", path)
    return _to_table(layout, path.name, delimiter, decimal)


def read_tables(
    paths: Sequence[Path], *, sheet: str | None = None, decimal: DecimalMark | None = None
) -> Table:
    """Read one table that comes as several files with the same columns."""
    tables = [read_table(path, sheet=sheet, decimal=decimal) for path in paths]
    origin = " and ".join(table.origin for table in tables)
    if len({table.names for table in tables}) > 1:
        raise InputError(f"{origin} have different columns.")
    return replace(
        tables[0],
        origin=origin,
        rows=[row for table in tables for row in table.rows],
        lines=[line for table in tables for line in table.lines],
        notes=tuple(note for table in tables for note in table.notes),
    )


def _refuse_above(size: int, limit: int, unit: str, path: Path) -> None:
    if size > limit:
        raise InputError(f"{path.name} has {size:,} {unit}; the limit is {limit:,}.")


def _text_lines(path: Path) -> list[str]:
    # Numbers are ASCII in every code page, so a stray byte can spoil only a label.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as CSV (UTF-8) or as .xlsx.")
    _refuse_above(text.count("\n"), MAX_ROWS, "lines", path)
    return text.split("\n")


def _sheet_rows(path: Path, wanted: str | None) -> list[Row]:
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
            make_row(number, ["" if value is None else str(value) for value in row])
            for number, row in enumerate(values, 1)
        ]
    if wanted is None:
        matches = [
            name for name, rows in sheets.items() if sum(Kind.NUMBER in r.kinds for r in rows) > 2
        ] or list(sheets)[:1]
    else:
        matches = [name for name in sheets if name.casefold() == wanted.casefold()]
    if len(matches) != 1:
        problem = "several sheets of numbers" if matches else f"no sheet {wanted!r}"
        choices = ", ".join(map(repr, matches or sheets))
        raise InputError(f"{path.name} has {problem}. Choose with --sheet from: {choices}.")
    return sheets[matches[0]]


def _to_table(
    layout: Layout, origin: str, delimiter: str | None, decimal: DecimalMark | None
) -> Table:
    def padded(cells: tuple[str, ...] | None) -> tuple[str, ...]:
        return (*(cells or ()), *[""] * layout.width)[: layout.width]

    if not layout.rows:
        raise InputError(f"{origin} holds no table: it has a header but no rows.")
    rows = []
    for row in layout.rows:
        if len(row.cells) > layout.width:
            raise InputError(
                f"{origin}, line {row.line}: {len(row.cells)} cells in a table of {layout.width} "
                "columns. Look for a stray separator, or a decimal comma that needs quotes."
            )
        # Spaces do not show which cell of a short row is the missing one.
        unplaced = delimiter == WHITESPACE and len(row.cells) < layout.width
        rows.append(padded(None if unplaced else row.cells))
    notes = []
    if layout.skipped:
        notes.append(f"Skipped what lies above line {layout.rows[0].line}, where the data start.")
    if layout.footer:
        notes.append(f"Skipped the text below the table, from line {layout.footer[0].line} on.")
    return Table(
        origin=origin,
        header=padded(layout.header),
        other_header=padded(layout.other_header),
        rows=rows,
        lines=[row.line for row in layout.rows],
        decimal=decimal,
        point_is_usual=delimiter != ";",
        notes=tuple(notes),
    )
