"""Find the table among a file's rows: past the header block, and short of any footer.

The commonest pattern of numbers and text tells which columns are numeric. The table is the longest
stretch of rows that follows this pattern, and its header is the row of words just above. Rows of
data anywhere else are another table or an error, never dropped in silence.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, takewhile

from .cells import Kind, Stored, kind_of
from .errors import InputError
from .fixed_width import with_fields_parted

WHITESPACE = " "
_DELIMITERS = ("\t", ";", ",", "|", WHITESPACE)
_LINES_TO_JUDGE_BY = 2000
_COMMENT = re.compile(r"\s*(?:#(?!N/A|[A-Z/0]+[!?])|%|//|!)+:?")  # but not #DIV/0! and its kin
_NUMBERED = re.compile(r"#\d+")  # a label, or the start of a comment
_TRAILING_COMMENT = re.compile(r"(?<=\d)\s+#\s.*$")
_RULE = re.compile(r"[-=_*+|:\s]*[-=_*]{3}[-=_*+|:\s]*")
_NUMBERS_RUN_TOGETHER = re.compile(r"[-+\d.eE]*\d[-+\d.eE]*[,;|\s][-+\d.eE,;|\s]*")
_TOUCHING = re.compile(r"(?:-?\d*\.\d+(?:[eEdD][-+]\d+)?(?=-|$)){2,}")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_BOUND = re.compile(r"[<>\u2264\u2265]=? ?[\d.,]+|[\d.,]+ ?[+*]")  # as for a censored value
_SPOILED = re.compile(
    r"#[A-Z/0]+[!?]|[-+]?inf(inity)?|[\uff10-\uff19\uff0e]+", re.IGNORECASE
)  # yet no name
_WELL_QUOTED = re.compile(r'(?:[^"]*+(?<![^,;|\s])"(?:[^"]|"")*+"(?![^,;|\s]))++[^"]*+')
_DITTO = re.compile(r'[^"]*[,;|\s]"\s*')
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
    commented_out: tuple[int, ...] = ()
    """The lines of comments that would otherwise be rows of the table."""

    @property
    def doubtful_footer(self) -> int | None:
        """The footer's line, if it runs straight on and is as terse as a row of the table."""
        if not self.footer or (row := self.footer[0]).line > self.rows[-1].line + 1:
            return None
        terse = all(len(cell.split()) <= 2 and ":" not in cell for cell in row.cells)
        worded = any(map(str.isalnum, "".join(row.cells)))
        return row.line if terse and worded and not _is_total(row) else None


def make_row(line: int, cells: list[str], *, may_be_label: bool = True) -> Row:
    """A row without its padding: spaces round cells, and empty cells at the end."""
    cells = [cell if isinstance(cell, Stored) else cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    labelled = may_be_label and len(cells) > 1 and _NUMBERED.fullmatch(cells[0])
    comment = _COMMENT.match(cells[0]) if cells and not labelled else None
    if comment:
        cells[0] = cells[0][comment.end() :].strip()
    return Row(line, tuple(cells), is_comment=comment is not None)


def with_labels_settled(rows: list[Row]) -> list[Row]:
    """ "#3" labels a row that fits a table whose first column is text. Else it starts a comment."""
    body = [row for row in rows if row.cells and not row.is_comment]
    numbered = {row.line: row for row in body if _NUMBERED.fullmatch(row.cells[0])}
    if not numbered:
        return rows
    pattern = _Pattern.of(body)
    own = [row for row in body if row.line not in numbered and pattern.is_data(row)]
    by_text = 2 * sum(row.kinds[0] is Kind.NUMBER for row in own) <= len(own)

    def is_comment(row: Row) -> bool:
        return not by_text or (len(row.cells) > pattern.width and pattern.is_words(row))

    return [
        make_row(row.line, [*row.cells], may_be_label=False)
        if row.line in numbered and is_comment(row)
        else row
        for row in rows
    ]


def split_rows(lines: list[str]) -> tuple[list[Row], str]:
    """Split each line at the delimiter that makes the best table, and say which that was."""
    numbered = [
        (number, _TRAILING_COMMENT.sub("", line))
        for number, line in _records(with_fields_parted(lines))
        if line.strip() and not _RULE.fullmatch(line)
    ]
    sample = numbered[:: 1 + len(numbered) // _LINES_TO_JUDGE_BY]
    merits = {each: _merit(_split(sample, each)) for each in _DELIMITERS}
    delimiter = max(merits, key=merits.__getitem__)
    # Spaces free the number in a label such as "bulb 7", but tabs make more rows of one length.
    if delimiter == WHITESPACE and merits["\t"][0] > 0 and merits["\t"][1] > merits[WHITESPACE][1]:
        delimiter = "\t"
    return _split(numbered, delimiter), delimiter


def _records(lines: list[str]) -> Iterator[tuple[int, str]]:
    """The lines, numbered, with those joined that a line break inside quotation marks parted."""
    odd = [n for n, line in enumerate(lines) if line.count('"') % 2]
    closes, start = dict(pairwise(odd)), 0
    while start < len(lines):
        end = closes.get(start, start)
        # A stray mark in a title, or one that stands for inches or "ditto", must swallow nothing.
        if end > start and (
            end - start > max(20, len(lines) // 2)
            or _COMMENT.match(lines[start])
            or (_DITTO.fullmatch(lines[start]) and _DITTO.fullmatch(lines[end]))
            or not _WELL_QUOTED.fullmatch(" ".join(lines[start : end + 1]))
        ):
            end = start
        yield start + 1, " ".join(lines[start : end + 1])
        start = end + 1


def _split(lines: list[tuple[int, str]], delimiter: str) -> list[Row]:
    rows = []
    for number, line in lines:
        if delimiter == WHITESPACE:
            line = line.replace("\t", " ").strip()
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        rows.append(make_row(number, ["NA"] if line == '""' else cells))  # pandas's lone blank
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


@dataclass(frozen=True)
class _Pattern:
    """What most rows of a table look like."""

    width: int
    numeric: list[int]

    @classmethod
    def of(cls, rows: list[Row]) -> "_Pattern":
        def rank(item: tuple[tuple[Kind, ...], int]) -> tuple[bool, bool, int, int]:
            kinds, count = item
            numbers = kinds.count(Kind.NUMBER)
            # Pairs of numbers outrank a long block of "setting, value" lines.
            plausible = numbers > 0 and (count >= 5 or 3 * count >= len(rows))
            return plausible and numbers > 1, plausible, count, numbers

        kinds = max(Counter(row.kinds for row in rows).items(), key=rank)[0]
        return cls(len(kinds), [n for n, kind in enumerate(kinds) if kind is Kind.NUMBER])

    def kinds(self, row: Row) -> set[Kind]:
        return {row.kinds[column] for column in self.numeric if column < len(row.cells)}

    def is_words(self, row: Row) -> bool:
        words = Kind.TEXT in (kinds := self.kinds(row)) and Kind.NUMBER not in kinds
        own = (row.cells[column] for column in self.numeric if column < len(row.cells))
        return (
            words
            and not any(map(_BOUND.fullmatch, row.cells))
            and not all(map(_SPOILED.fullmatch, own))
        )

    def is_data(self, row: Row) -> bool:
        return self.kinds(row) == {Kind.NUMBER} and len(row.cells) >= self.width


def split_tables(rows: list[Row]) -> list[list[Row]]:
    """The rows of each table, with what lies above it.

    Tables are parted by words, by a comment that starts as one above the first table does, or by
    a gap after which the number of columns changes. Other comments and blank lines part nothing.
    """
    rows = [row for row in rows if row.cells]
    body = [row for row in rows if not row.is_comment]
    if not body or not (pattern := _Pattern.of(body)).numeric:
        return [rows]

    def block_of(item: tuple[int, Row]) -> int | None:
        place, row = item
        return None if row.is_comment or pattern.is_words(row) else row.line - place

    def first_word(row: Row) -> str | None:
        word = re.search(r"[^\W\d_]+", " ".join(row.cells))
        # In a single column, comments alone can say what the numbers are: "failed", "survived".
        return word and (word[0].casefold() if pattern.width > 1 else "any")

    def parts(row: Row) -> bool:
        return first_word(row) in headings if row.is_comment else pattern.is_words(row)

    tables: list[list[Row]] = []
    between, headings, last_width = [], set(), None
    for key, group in groupby(enumerate(rows), block_of):
        block = [row for _, row in group]
        widths = Counter(len(row.cells) for row in block if set(row.kinds) == {Kind.NUMBER})
        width = next((w for w, n in widths.items() if w > 1 and n >= max(5, len(block) - 1)), None)
        if key is None or not (width or sum(map(pattern.is_data, block)) > 2):
            between += block
            continue
        if not tables:
            titles = [row for row in between if row.is_comment or pattern.width > 1]
            headings = set(filter(None, map(first_word, titles)))
        if not tables or any(map(parts, between)) or (width and last_width and width != last_width):
            # The rows that run on from the last table, past a gap or none, are still its own.
            own = [*takewhile(lambda x: not pattern.is_words(x), between)] if tables else []
            while own and own[-1].is_comment:
                own.pop()
            tables[-1:] = [tables[-1] + own, []] if tables else [[]]
            between = between[len(own) :]
        tables[-1] += between + block
        between, last_width = [], width
    return [*tables[:-1], tables[-1] + between] if tables else [rows]


def find_table(rows: list[Row], origin: str, *, spaced: bool = False) -> Layout:
    """Locate the one table in ``rows``. ``spaced`` says that they were split at whitespace."""
    body = [row for row in rows if not row.is_comment]
    if len(body) < 2:
        raise InputError(f"{origin} holds no table: it has fewer than two rows.")
    pattern = _Pattern.of(body)
    numeric, is_data = pattern.numeric, pattern.is_data
    if not numeric:
        return _table_of_words(body, pattern.width)
    for row in body:
        if spaced and len(row.cells) < pattern.width and any(map(_TOUCHING.fullmatch, row.cells)):
            raise InputError(
                f"{origin}, line {row.line}: the numbers in {' '.join(row.cells)[:40]!r} run "
                "together. Put spaces between them, or write the file with wider fields."
            )
    stretches = [list(group) for words, group in groupby(body, pattern.is_words) if not words]
    table = max(stretches, key=lambda stretch: sum(map(is_data, stretch)))

    def names_above() -> list[tuple[str, ...]]:
        above = [row for row in rows if row.line < table[0].line]
        return _header_rows(above, table, pattern.width, numeric, spaced)

    # Settings such as "laser;532" and lone counts of rows run straight into headerless data.
    while not is_data(table[0]) and not names_above():
        if Kind.TEXT not in pattern.kinds(table[0]) and len(table[0].cells) > 1:
            break
        table = table[1:]
    while len(table) > 1 and _is_footer(table[-1], numeric):
        table = table[:-1]
    headers = names_above()

    before = [row for row in body if row.line < table[0].line]
    footer = [row for row in body if row.line > table[-1].line]
    strays = [row for row in before if is_data(row) and len(row.cells) == pattern.width]
    if len(strays) > (2 if headers else 0):
        raise _interrupted(origin, next(r for r in before if r.line > strays[-1].line))
    if any(is_data(row) and not _is_footer(row, numeric) for row in footer):
        raise _interrupted(origin, footer[0])

    width = max(pattern.width, len(headers[0]) if headers else _usual_width(table, spaced))
    if width == 1:
        table = _with_blank_cells(table, rows)
    header, other_header = [*headers, None, None][:2]
    skipped, above = max(len(before) - len(headers), 0), before[-1].line if before else 0
    near = range(above if headers else table[0].line, table[-1].line + 2)
    hidden = [
        x.line
        for x in rows
        if x.is_comment and x.line in near and len(x.cells) == width and is_data(x)
    ]
    return Layout(header, other_header, table, width, skipped, footer, tuple(hidden))


def _with_blank_cells(column: list[Row], rows: list[Row]) -> list[Row]:
    """In a single column an empty line is a blank cell, unless all the lines are spaced out."""
    empty = set(range(column[0].line, column[-1].line)) - {row.line for row in rows}
    if all(row.line + 1 in empty for row in column[:-1]):
        return column
    return sorted([*column, *(Row(line, ("",)) for line in empty)], key=lambda row: row.line)


def _usual_width(table: list[Row], spaced: bool) -> int:
    widths = Counter(len(row.cells) for row in table)
    return widths.most_common(1)[0][0] if spaced else max(widths, key=lambda w: (widths[w] > 2, w))


def _table_of_words(body: list[Row], width: int) -> Layout:
    start = next(index for index, row in enumerate(body) if len(row.cells) >= width)
    return Layout(body[start].cells, None, body[start + 1 :], len(body[start].cells), start, [])


def _is_total(row: Row) -> bool:
    return _SUMMARY.fullmatch(next((cell for cell in row.cells if cell), "")) is not None


def _is_footer(row: Row, numeric: list[int]) -> bool:
    lone_remark = len(row.cells) == 1 and row.kinds[0] is Kind.TEXT
    return _is_total(row) or (lone_remark and 0 not in numeric)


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
