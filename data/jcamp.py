"""Spectra in JCAMP-DX (McDonald and Wilks 1988), whose labelled records say how to read them."""

import re
import warnings

import numpy as np

from .errors import InputError
from .parts import Choice
from .table import Table

_DATA = re.compile(r"^[ \t]*##(XY ?DATA|XY ?POINTS|PEAK ?TABLE|DATA ?TABLE) *=", re.I | re.M)
# An E that follows x is the compressed digit 5, unless a sign or a separate value follows it.
_X = re.compile(r"[-+]?[\d.]+(?:[eE][-+]\d+|[eE]\d+(?=[\s,]+\S))?[\s,]*")
_ENDS_IN_DIFFERENCE = re.compile(r"[%J-Rj-r][\d.]*(?:[S-Zs]\d*)?$")

type Block = dict[str, list[tuple[int, str]]]
"""The numbered lines of each record, under its label."""


def is_jcamp(text: str) -> bool:
    return "##" in text and _DATA.search(text) is not None


def read_jcamp(lines: list[str], origin: str, choice: Choice) -> Table:
    blocks = [block for block in _blocks(lines) if {"XYDATA", "XYPOINTS"} & block.keys()]
    if not blocks:
        raise InputError(
            f"{origin} is JCAMP-DX with a list of peaks or NTUPLES, but no XYDATA or XYPOINTS "
            "spectrum. Export the spectrum as one of those, or as two columns."
        )
    block, notes = blocks[0], ()
    if blocks[1:]:
        titles = [repr(_value(each, "TITLE", "")) for each in blocks]
        (place,) = choice.among(titles, f"{origin} holds {len(blocks)} spectra", can_pool=False)
        block, choice = blocks[place], choice.after_step()
        notes = (f"Read spectrum {place + 1} of {len(blocks)}, {titles[place]}.",)
    try:
        x, y, at = _points(block)
    except ValueError as error:
        raise InputError(f"Cannot read {origin} as JCAMP-DX: {error}.") from error
    rows = [(str(a), str(b)) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    header = _value(block, "XUNITS", "x"), _value(block, "YUNITS", "y")
    return Table(origin, header, ("x", "y"), rows, at, "point", notes=notes, choice=choice)


def _blocks(lines: list[str]) -> list[Block]:
    blocks: list[Block] = [{}]
    record = []
    for number, line in enumerate(lines, 1):
        text = line.partition("$$")[0].strip()
        if text.startswith("##"):
            label, _, text = text.partition("=")
            label = re.sub(r"[#\s/_-]", "", label).upper()
            if label == "TITLE" or (label in ("XYDATA", "XYPOINTS") and label in blocks[-1]):
                blocks.append({} if label == "TITLE" else dict(blocks[-1]))
            record = blocks[-1][label] = [(number, text.strip())]
        elif text:
            record.append((number, text))
    return blocks


def _value(block: Block, label: str, default: str | None = None) -> str:
    if (value := block.get(label, [(0, "")])[0][1] or default) is None:
        raise ValueError(f"it has no ##{label}")
    return value


def _points(block: Block) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """x, y, and the line that holds each point."""

    def number(label: str, default: str | None = None) -> float:
        return float(_value(block, label, default).replace(",", "."))

    (_, form), *lines = block.get("XYDATA") or block["XYPOINTS"]
    form = form.replace(" ", "").upper()
    if form == "(X++(Y..Y))":
        y, at = _successive(lines)
        x, count = np.linspace(number("FIRSTX"), number("LASTX"), len(y)), number("NPOINTS")
    elif form in ("(XY..XY)", "(XY)"):
        cells = [(n, cell) for n, line in lines for cell in re.findall(r"[^\s,;]+", line)]
        if len(cells) % 2:
            raise ValueError("one of its pairs of x and y is incomplete")
        x, y = np.reshape([float(cell.replace("?", "nan")) for _, cell in cells], (-1, 2)).T
        x, at = x * number("XFACTOR", "1"), [n for n, _ in cells[::2]]
        count = number("NPOINTS", str(len(y)))
    else:
        raise ValueError(f"its data have the form {form}, not (X++(Y..Y)) or (XY..XY)")
    if not 0 < len(y) == count:
        raise ValueError(f"it holds {len(y)} points, and ##NPOINTS says {count:g}")
    return x, np.multiply(y, number("YFACTOR", "1")), at


def _successive(lines: list[tuple[int, str]]) -> tuple[list[float], list[int]]:
    """nmrglue decodes one line at a time, since it would discard the check values unchecked."""
    from nmrglue.fileio.jcampdx import getdataarray  # slow to import

    y, at, repeats = [], [], False
    for number, line in lines:
        x = _X.match(line)
        with warnings.catch_warnings(action="ignore"):
            try:
                values = x and getdataarray({"XYDATA": [f"(X++(Y..Y))\n0 {line[x.end() :]}"]})
            except (IndexError, TypeError):  # a difference or a count with no value before it
                values = None
        if values is None or not len(values) or "?" in line:
            raise ValueError(f"line {number} is not an x followed by values of y")
        # After a line of differences, the next begins with the same y again.
        if repeats and not np.isclose(values[0], y[-1], rtol=1e-12):
            raise ValueError(f"line {number} fails its check on y, so the file is damaged")
        y.extend(values[int(repeats) :])
        at += [number] * (len(y) - len(at))
        repeats = _ENDS_IN_DIFFERENCE.search(line) is not None
    return y, at
