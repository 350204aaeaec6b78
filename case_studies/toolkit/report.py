"""What a study has to say: the answer, any warnings, and sections of text, figures and tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd
import pymc as pm
from matplotlib.figure import Figure

from ...evidence.referee.residuals import FitCheck

type Rows = pd.DataFrame | Mapping[str, Any] | list[dict[str, Any]]
"""A frame, a dict of its columns, or a list with a dict for each row."""
type Formats = Mapping[str, str]


@dataclass(frozen=True)
class Block:
    kind: Literal["text", "figure", "table", "export", "model", "formula"]
    content: Any
    name: str = ""
    caption: str = ""
    formats: Formats = field(default_factory=dict)


@dataclass
class Report:
    """Built up in reading order. All strings are plain text, and are escaped for the page.

    The runner adds the diagnostics of every fit, how the data were read, and the command.
    """

    headline: str
    """The answer in a sentence or two."""
    answer: dict[str, Any]
    """The same for programs; it goes into results.json."""
    checks: Mapping[str, FitCheck] = field(default_factory=dict)
    """The goodness of fit of each winning model, by what it was fitted to."""
    warnings: list[str] = field(default_factory=list)
    sections: list[tuple[str, list[Block]]] = field(default_factory=list)
    checked_model: str = ""
    """The model that ``checks`` are of, where its failure says nothing of the others."""

    def warn(self, sentence: str) -> None:
        """Say something at the top of the report, in the terminal and in results.json."""
        self.warnings.append(sentence)

    def section(self, title: str) -> None:
        self.sections.append((title, []))

    def text(self, paragraph: str) -> None:
        self._add(Block("text", paragraph))

    def figure(self, name: str, figure: Figure, caption: str) -> None:
        """Show a figure, and save it as ``figures/NAME.png`` and ``.pdf``."""
        self._add(Block("figure", figure, name, caption))

    def table(self, name: str, frame: Rows, caption: str, formats: Formats | None = None) -> None:
        """Show a frame's columns, and save them as ``tables/NAME.csv``, ``.md`` and ``.tex``.

        ``formats`` maps a column to a format such as ".2f", to "±OTHER" to show it with the
        error held in the column OTHER, to "~OTHER" to round it as for that error, or to
        "probability" so that it never rounds to one.
        """
        self._add(Block("table", pd.DataFrame(frame), name, caption, formats or {}))

    def export(self, name: str, frame: Rows, formats: Formats | None = None) -> None:
        """Save a table's files without showing it, as for the numbers behind a figure."""
        self._add(Block("export", pd.DataFrame(frame), name, formats=formats or {}))

    def model(self, model: pm.Model, caption: str = "") -> None:
        """Show the equations and priors of a model, as read from its graph."""
        self._add(Block("model", model, caption=caption))

    def formula(self, latex: str) -> None:
        """Typeset mathematics that the study's author wrote. Never pass it a user's text."""
        self._add(Block("formula", latex))

    def _add(self, block: Block) -> None:
        self.sections[-1][1].append(block)
