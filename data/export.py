"""Tables as files for a spreadsheet, a README or a paper. A user's text stays text in each."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

type Columns = Sequence[Mapping[str, Any]]
"""Each column's ``name``, its ``cells`` as the report shows them, and whether it is ``numeric``."""

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho"
_GREEK += " varsigma sigma tau upsilon phi chi psi omega"
_GREEK_CAPITALS = "Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
_SIGNS = "approx ne infty surd propto"
_LATEX = str.maketrans(
    {chr(0x3B1 + i): rf"$\{name}$" for i, name in enumerate(_GREEK.split()) if name != "o"}
    | {chr(0x391 + _GREEK.split().index(x.lower())): rf"$\{x}$" for x in _GREEK_CAPITALS.split()}
    | {sign: rf"$\{name}$" for sign, name in zip("≈≠∞√∝", _SIGNS.split(), strict=True)}
    | {sign: f"$^{{{plain}}}$" for sign, plain in zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻", "0123456789+-", strict=True)}
    | {sign: f"$_{digit}$" for digit, sign in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {sign: rf"\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after \\ these would be read as its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "\u2212": "$-$", "≤": r"$\le$", "≥": r"$\ge$"}
)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Full precision, and text that a spreadsheet would run as a formula is marked as text."""

    def inert(value: Any) -> Any:
        risky = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if risky else value

    frame.map(inert).rename(columns=inert).to_csv(path, index=False)


def as_markdown(columns: Columns) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (re.sub(r"([\\`*_\[\]|$~])", r"\\\1", cell) for cell in cells)
        text = " | ".join(escaped).replace("&", "&amp;").replace("<", "&lt;")
        return f"| {text} |\n"

    header, *rows = _rows(columns)
    rule = line(["---:" if column["numeric"] else ":---" for column in columns])
    return "".join([line(header), rule, *map(line, rows)])


def as_latex(columns: Columns) -> str:
    """A ``tabular`` with the rules of the booktabs package."""

    def cell(text: str, numeric: bool) -> str:
        text = text.translate(_LATEX)
        return text.replace("-", "$-$") if numeric else text

    numeric = [column["numeric"] for column in columns]
    header, *rows = _rows(columns)
    lines = [
        rf"\begin{{tabular}}{{{''.join('r' if each else 'l' for each in numeric)}}}",
        r"\toprule",
        " & ".join(cell(name, False) for name in header) + r" \\",
        r"\midrule",
        *(" & ".join(map(cell, row, numeric)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def _rows(columns: Columns) -> list[tuple[str, ...]]:
    """The header and then the rows, each cell on one line."""
    texts = [[" ".join(str(x).split()) for x in (each["name"], *each["cells"])] for each in columns]
    return list(zip(*texts, strict=True))
