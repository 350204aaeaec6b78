"""Find the table among a file's rows: past the header block, and short of any footer.

The commonest pattern of numbers and text tells which columns are numeric. The table is the longest
stretch of rows that follows this pattern, and its header is the row of words just above. Rows of
data anywhere else are an error, never dropped in silence.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from .cells import Kind, kind_of
from .errors import InputError

WHITESPACE = " "
_DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)
_LINES_TO_JUDGE_BY = 2000
_COMMENT = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?])|%|//|!)+:?")  # but not #DIV/0! and its kin
_TRAILING_COMMENT = re.compile(r"(?<=\d)\s+#\s.*$")
_RULE = re.compile(r"[-=_*+|:\s]*[-=_*]{3}[-=_*+|:\s]*")
_NUMBERS_RUN_TOGETHER = re.compile(r"[-+\d.eE]*\d[-+\d.eE]*[,;|\s][-+\d.eE,;|\s]*")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_UNIT = re.compile(r"[\[(].*[\])]|[nµumck]?m|[mkMGT]?(eV|Hz)|m?s|h|a\.?u\.?|cm\^?-1|1/cm|-|")


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]
    is_comment: bool = False

    @cached_property
    def kinds(self) -> tuple[Kind, ...]:
        return tuple(map(kind_of, self.cells))


@dataclass(frozen=True)
class Layout:
    header: tuple[str, ...] | None
    other_header: tuple[str, ...] | None
    """A second row of names or of units, by which columns can be chosen too."""
    rows: list[Row]
    width: int
    skipped: int
    """How many rows above the table are neither comments nor its header."""
    footer: list[Row]


def make_row(line: int, cells: list[str]) -> Row:
    """A row without its padding: spaces round cells, and empty cells at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    comment = _COMMENT.match(cells[0]) if cells else None
    if comment:
        cells[0] = cells[0][comment.end() :].strip()
    return Row(line, tuple(cells), is_comment=comment is not None)


def split_rows(lines: list[str]) -> tuple[list[Row], str]:
    """Split each line at the delimiter that makes the best table, and say which that was."""
    numbered = [
        (number, _TRAILING_COMMENT.sub("", line))
        for number, line in enumerate(lines, 1)
        if line.strip() and not _RULE.fullmatch(line)
    ]
    sample = numbered[:: 1 + len(numbered) // _LINES_TO_JUDGE_BY]
    delimiter = max(_DELIMITERS, key=lambda each: _merit(_split(sample, each)))
    return _split(numbered, delimiter), delimiter


def _split(lines: list[tuple[int, str]], delimiter: str) -> list[Row]:
    rows = []
    for number, line in lines:
        if delimiter == WHITESPACE:
            line = line.replace("\t", " ").strip()
        # One line at a time, so that a stray quotation mark in a header cannot swallow the data.
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        rows.append(make_row(number, cells))
    return rows


def _merit(rows: list[Row]) -> tuple[int, int]:
    """Numbers freed less numbers mangled; then, for tables of words, rows of equal length."""
    rows = [row for row in rows if not row.is_comment]
    widths = Counter(len(row.cells) for row in rows)
    width, regular_rows = widths.most_common(1)[0] if widths else (0, 0)
    numbers = sum(
        1 if kind is Kind.NUMBER else -bool(_NUMBERS_RUN_TOGETHER.fullmatch(cell))
        for row in rows
        for cell, kind in zip(row.cells, row.kinds, strict=True)
    )
    # A few numbers in a title must not make spaces the delimiter.
    return round(4 * numbers / max(len(rows), 1)), regular_rows * (width > 1)


def find_table(rows: list[Row], origin: str, *, spaced: bool = False) -> Layout:
    """Locate the one table in ``rows``. ``spaced`` says that they were split at whitespace."""
    rows = [row for row in rows if row.cells]
    body = [row for row in rows if not row.is_comment]
    if len(body) < 2:
        raise InputError(f"{origin} holds no table: it has fewer than two rows.")
    pattern = _commonest_pattern(body)
    numeric = [column for column, kind in enumerate(pattern) if kind is Kind.NUMBER]
    if not numeric:
        return _table_of_words(body, len(pattern))

    def kinds(row: Row) -> set[Kind]:
        return {row.kinds[column] for column in numeric if column < len(row.cells)}

    def is_words(row: Row) -> bool:
        return Kind.TEXT in kinds(row) and Kind.NUMBER not in kinds(row)

    def is_data(row: Row) -> bool:
        return kinds(row) == {Kind.NUMBER} and len(row.cells) >= len(pattern)

    stretches = [list(group) for words, group in groupby(body, is_words) if not words]
    table = max(stretches, key=lambda stretch: sum(map(is_data, stretch)))

    def names_above() -> list[tuple[str, ...]]:
        above = [row for row in rows if row.line < table[0].line]
        return _header_rows(above, table, len(pattern), numeric, spaced)

    # Settings such as "laser;532" and lone counts of rows run straight into headerless data.
    while not is_data(table[0]) and not names_above():
        if Kind.TEXT not in kinds(table[0]) and len(table[0].cells) > 1:
            break
        table = table[1:]
    while len(table) > 1 and _is_footer(table[-1], numeric):
        table = table[:-1]
    headers = names_above()

    before = [row for row in body if row.line < table[0].line]
    footer = [row for row in body if row.line > table[-1].line]
    strays = [row for row in before if is_data(row) and len(row.cells) == len(pattern)]
    if len(strays) > (2 if headers else 0):
        raise _interrupted(origin, next(r for r in before if r.line > strays[-1].line))
    if any(is_data(row) and not _is_footer(row, numeric) for row in footer):
        raise _interrupted(origin, footer[0])

    width = max(len(pattern), len(headers[0]) if headers else _usual_width(table, spaced))
    header, other_header = [*headers, None, None][:2]
    return Layout(header, other_header, table, width, max(len(before) - len(headers), 0), footer)


def _commonest_pattern(rows: list[Row]) -> tuple[Kind, ...]:
    def rank(item: tuple[tuple[Kind, ...], int]) -> tuple[bool, bool, int, int]:
        pattern, count = item
        numbers = pattern.count(Kind.NUMBER)
        # Pairs of numbers outrank a long block of "setting, value" lines.
        plausible = numbers > 0 and (count >= 5 or 3 * count >= len(rows))
        return plausible and numbers > 1, plausible, count, numbers

    return max(Counter(row.kinds for row in rows).items(), key=rank)[0]


def _usual_width(table: list[Row], spaced: bool) -> int:
    widths = Counter(len(row.cells) for row in table)
    return widths.most_common(1)[0][0] if spaced else max(widths, key=lambda w: (widths[w] > 2, w))


def _table_of_words(body: list[Row], width: int) -> Layout:
    start = next(index for index, row in enumerate(body) if len(row.cells) >= width)
    return Layout(body[start].cells, None, body[start + 1 :], len(body[start].cells), start, [])


def _is_footer(row: Row, numeric: list[int]) -> bool:
    label = next((cell for cell in row.cells if cell), "")
    lone_remark = len(row.cells) == 1 and row.kinds[0] is Kind.TEXT
    return bool(_SUMMARY.fullmatch(label)) or (lone_remark and 0 not in numeric)


def _header_rows(
    above: list[Row], table: list[Row], width: int, numeric: list[int], spaced: bool
) -> list[tuple[str, ...]]:
    """The row of names, followed by a row of units or other names if there is one."""

    def names_in(row: Row) -> tuple[str, ...] | None:
        names = row.cells
        if spaced or row.is_comment:  # "# x y" and "Data: y x"
            while len(names) > width and (not names[0] or names[0].endswith(":")):
                names = names[1:]
        counts_rows = all(each.cells[0] == str(n) for n, each in enumerate(table, 1))
        if len(names) == width - 1 > 1 and counts_rows:  # R leaves its row names unnamed
            names = ("", *names)
        exact = spaced or row.is_comment
        if len(names) < width or (exact and len(names) > width):
            return None
        kinds = [kind_of(names[column]) for column in numeric]
        return names if kinds.count(Kind.TEXT) > kinds.count(Kind.NUMBER) else None

    plain = [row for row in above if not row.is_comment]
    for candidates in (plain, above):
        if candidates and (lower := names_in(candidates[-1])):
            upper = names_in(candidates[-2]) if len(candidates) > 1 else None
            if upper is None or len(upper) != len(lower):
                return [lower]
            return [upper, lower] if any(map(_UNIT.fullmatch, lower)) else [lower, upper]
    return []


def _interrupted(origin: str, row: Row) -> InputError:
    return InputError(
        f"{origin}, line {row.line}: {' '.join(row.cells)[:40]!r} has rows of numbers on both "
        "sides. Keep one table in the file, or start that line with # if it is a remark."
    )
