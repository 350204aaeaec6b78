"""A table's cells as they were written, and the choice of columns from it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING

from .cells import DecimalMark, Kind, Stored, kind_of, proven_mark, to_number
from .errors import InputError
from .parts import Choice

if TYPE_CHECKING:
    import pandas as pd

Column = str | int
"""A header name, in any letter case, or a position counted from 1."""

_ROW_LABEL = re.compile(r"rownames|row|id|index|no\.?|unnamed: 0", re.IGNORECASE)


@dataclass(frozen=True)
class Selection:
    """Chosen columns without their incomplete rows. The frame's index is the line in the file."""

    frame: "pd.DataFrame"
    dropped: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    """Cells stay text until a column is chosen, so a flaw in an unused column stops nothing."""

    origin: str
    header: tuple[str, ...]
    other_header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    lines: list[int]
    decimal: DecimalMark | None = None
    point_is_usual: bool = True
    notes: tuple[str, ...] = ()
    choice: Choice = field(default_factory=Choice)
    """What is left of ``--sheet`` to choose among scans."""
    short_rows: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """By line, the cells of rows that are blank in ``rows`` since spaces do not place them."""
    doubtful_footer: int | None = None
    """A line skipped just below the table, which might be a row with words for its numbers."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A distinct name for each column; "column 3" where the header gives none."""
        uses = Counter(self.header)
        return tuple(
            name if name and uses[name] == 1 else f"{name} column {position}".strip()
            for position, name in enumerate(self.header, 1)
        )

    @cached_property
    def data_names(self) -> list[str]:
        """The columns that hold something, other than one that only labels the rows."""
        labels_rows = _ROW_LABEL.fullmatch(self.header[0]) or (
            not self.header[0] and any(self.header)
        )
        names = self.names[1:] if labels_rows and len(self.names) > 2 else self.names
        return [name for name in names if set(self._kinds(name)) != {Kind.BLANK}]

    @cached_property
    def numeric_names(self) -> list[str]:
        """Those of ``data_names`` that hold more numbers than text."""
        counts = {name: self._kinds(name) for name in self.data_names}
        return [name for name, kinds in counts.items() if kinds[Kind.NUMBER] > kinds[Kind.TEXT]]

    def listing(self) -> str:
        """The columns with their positions, for a message that asks the user to choose."""
        return ", ".join(
            f"{position} {name!r}" if name else f"{position} (starts {self.rows[0][position - 1]})"
            for position, name in enumerate(self.header, 1)
        )

    def name_of(self, column: Column) -> str:
        """The entry of ``names`` that a user means by a name or a position."""
        wanted = str(column).strip()
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return self.names[int(wanted) - 1]
        if wanted in self.names:
            return wanted
        for header in (self.header, self.other_header):
            matches = [
                name
                for name, written in zip(self.names, header, strict=True)
                if written and _plain(written) == _plain(wanted)
            ]
            if len(matches) == 1:
                return matches[0]
            if matches:
                raise InputError(
                    f"{self.origin} has {len(matches)} columns called {wanted!r}. "
                    f"Choose by position: {self.listing()}."
                )
        raise InputError(f"{self.origin} has no column {wanted!r}. It has: {self.listing()}.")

    def select(self, columns: Sequence[Column], *, text: Sequence[Column] = ()) -> Selection:
        """These columns as numbers, except those also listed in ``text``.

        Rows with a blank in any of them are dropped and counted. Any other cell that is not a
        number is an error.
        """
        self.choice.require_spent(self.origin)
        names = [self.name_of(column) for column in columns]
        if len(set(names)) < len(names):
            raise InputError(f"A column is chosen twice: {', '.join(map(repr, names))}.")
        text_names = {self.name_of(column) for column in text}
        notes = list(self.notes)
        values = {
            name: self._words(name, notes) if name in text_names else self.numbers(name)
            for name in names
        }
        import pandas as pd  # slow to import, and `bayeszoo --help` never needs it

        frame = pd.DataFrame(values, index=pd.Index(self.lines, name="line"))
        complete = frame.notna().to_numpy().all(axis=1)
        dropped = int((~complete).sum())
        if dropped == len(frame):
            raise InputError(f"{self.origin} has no row with a value in each of {names}.")
        if dropped:
            notes.append(
                f"Dropped {dropped} of {len(frame)} rows for a blank cell, the first at line "
                f"{frame.index[~complete][0]}."
            )
        return Selection(frame.loc[complete], dropped, tuple(notes))

    def blank(self, name: str) -> list[bool]:
        return [kind_of(cell) is Kind.BLANK for cell in self._cells(name)]

    def _cells(self, name: str) -> list[str]:
        position = self.names.index(name)
        return [row[position] for row in self.rows]

    def _kinds(self, name: str) -> Counter[Kind]:
        return Counter(map(kind_of, self._cells(name)))

    def numbers(self, name: str) -> list[float]:
        """A whole column, with NaN for each blank."""
        cells = self._cells(name)
        mark = self._decimal_mark(cells)
        numbers = []
        for line, cell in zip(self.lines, cells, strict=True):
            number = to_number(cell, mark)
            if number is None and kind_of(cell) is Kind.BLANK:
                number = math.nan
            if number is None or math.isinf(number):
                raise InputError(
                    f"{self.origin}, line {line}: {cell[:40]!r} in {name!r} is not a number with "
                    f"a decimal {mark}. Correct it."
                )
            numbers.append(number)
        return numbers

    def _decimal_mark(self, cells: list[str]) -> DecimalMark:
        if self.decimal:
            return self.decimal
        marked = [(n, x) for n, x in zip(self.lines, cells, strict=True) if "." in x or "," in x]
        if not marked:
            return "point"
        # The column's own cells are asked first, and then the whole table.
        witnesses = chain((cell for _, cell in marked), chain.from_iterable(self.rows))
        mark: DecimalMark | None = next((x for x in map(proven_mark, witnesses) if x), None)
        # One mistyped 1,5 must not turn a column of 1.123 into thousands.
        grouping = {"point": ",", "comma": ".", None: "," if self.point_is_usual else ".,"}[mark]
        in_doubt = [
            (line, cell)
            for line, cell in marked
            if any(each in cell for each in grouping)
            and kind_of(cell) is Kind.NUMBER
            and not (proven_mark(cell) or isinstance(cell, Stored))
        ]
        if in_doubt and (len(self._proofs) != 1 or 4 * self._proofs[mark] <= len(in_doubt)):
            line, cell = in_doubt[0]
            raise InputError(
                f"{self.origin}, line {line}: {cell} could be {to_number(cell, 'point'):g} or "
                f"{to_number(cell, 'comma'):g}. Give --decimal point or --decimal comma."
            )
        return mark or "point"

    @cached_property
    def _proofs(self) -> Counter[str | None]:
        """How many cells show each decimal mark."""
        return Counter(filter(None, (proven_mark(cell) for row in self.rows for cell in row)))

    def _words(self, name: str, notes: list[str]) -> list[str | None]:
        """The column's text, with "yes" and "YES" both spelled as the commoner of them is."""
        cells = self._cells(name)
        usual: dict[str, str] = {}
        for spelling, _ in Counter(cells).most_common():
            if usual.setdefault(spelling.casefold(), spelling) != spelling:
                notes.append(f"Read {spelling!r} in {name!r} as {usual[spelling.casefold()]!r}.")
        return [None if kind_of(cell) is Kind.BLANK else usual[cell.casefold()] for cell in cells]


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())
