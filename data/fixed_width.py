"""Part the numbers that fill their fields in Fortran's output, as in ``  9.0-1000.9``."""

import re
from collections import Counter
from itertools import pairwise

from .cells import Kind, kind_of

_FIGURES = re.compile(r"[-+\d.eEdD* ]+")
_OVERFLOW = re.compile(r"\*+")  # what Fortran writes for a number that is too wide

type Fields = tuple[tuple[int, int], ...]  # where each ends, and how much follows its point


def _decimals(number: str) -> int:
    return len(number) - number.index(".") if "." in number else 0


def _fields(line: str) -> Fields | None:
    found = [*re.finditer(r"\S+", line)]
    numbers = all(kind_of(each[0]) is Kind.NUMBER for each in found)
    return tuple((each.end(), _decimals(each[0])) for each in found) if numbers else None


def with_fields_parted(lines: list[str]) -> list[str]:
    """The rows whose numbers stand apart show the fields, if nearly all of them agree."""
    shapes = {n: _fields(line) for n, line in enumerate(lines) if _FIGURES.fullmatch(line)}
    counts = Counter(shape for shape in shapes.values() if shape and len(shape) > 1)
    if not counts:
        return lines
    fields = max(counts, key=lambda shape: (counts[shape] > 1, len(shape), counts[shape]))
    if counts[fields] < 0.9 * sum(n for shape, n in counts.items() if len(shape) == len(fields)):
        return lines
    # A lone whole number may be a count of the rows.
    has_points = any(decimals for _, decimals in fields)
    doubtful = {n for n, x in shapes.items() if x is None or (has_points and len(x) < len(fields))}
    return [_parted(line, fields) if n in doubtful else line for n, line in enumerate(lines)]


def _parted(line: str, fields: Fields) -> str:
    edges = [0, *(end for end, _ in fields)]
    cells = [line[start:end].lstrip() for start, end in pairwise(edges)]
    fit = all(
        _OVERFLOW.fullmatch(cell) or (kind_of(cell) is Kind.NUMBER and _decimals(cell) == decimals)
        for cell, (_, decimals) in zip(cells, fields, strict=True)
    )
    return " ".join(cells) if fit and len(line.rstrip()) == edges[-1] else line
