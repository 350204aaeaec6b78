"""What one cell of a table says: a number in either convention, a blank, or text."""

import re
from enum import Enum
from typing import Literal

DecimalMark = Literal["point", "comma"]

_MISSING = {"", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "#n/a", "nan", "-nan", "null"}
_SPACES = " \u00a0\u202f\u2009'\u2019"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}]\d{{3}})+|\d+"
    digits = rf"(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[-+\u2212]?(?:{digits})(?:[eEdD][-+\u2212]?\d+)?", re.ASCII)


_NUMBER: dict[DecimalMark, re.Pattern[str]] = {
    "point": _number_pattern(".", ","),
    "comma": _number_pattern(",", "."),
}
# Fortran writes 1.5D+02, and word processors write a true minus sign.
_SPELLING = {"\u2212": "-", "d": "e", "D": "e"} | dict.fromkeys(_SPACES, "")
_TO_PYTHON = {
    "point": str.maketrans(_SPELLING | {",": ""}),
    "comma": str.maketrans(_SPELLING | {".": "", ",": "."}),
}


class Stored(str):
    """A number that a workbook holds as a number, so that no decimal mark applies to it."""


class Kind(Enum):
    BLANK = "blank"
    NUMBER = "number"
    TEXT = "text"


def kind_of(cell: str) -> Kind:
    if _NUMBER["point"].fullmatch(cell) or _NUMBER["comma"].fullmatch(cell):
        return Kind.NUMBER
    return Kind.BLANK if cell.casefold() in _MISSING else Kind.TEXT


def to_number(cell: str, decimal: DecimalMark) -> float | None:
    """The cell's value, or None if it is not a number with this decimal mark."""
    if isinstance(cell, Stored):
        return float(cell)
    return float(cell.translate(_TO_PYTHON[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def proven_mark(cell: str) -> DecimalMark | None:
    """The decimal mark shown by a cell that can be read in only one way."""
    point, comma = (to_number(cell, mark) is not None for mark in ("point", "comma"))
    return None if point == comma else "point" if point else "comma"
