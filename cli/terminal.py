"""What the command prints. Results go to standard output; progress and errors do not."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]+")


def show(line: str, style: str | None = None, *, stderr: bool = False) -> None:
    """Print one line as it is: a file's text cannot carry markup or escape codes through."""
    encoding = (sys.stderr if stderr else sys.stdout).encoding or "utf-8"
    text = _CONTROL.sub(" ", line).encode(encoding, "replace").decode(encoding)
    Console(stderr=stderr).out(text, style=style, highlight=False)


def show_progress(line: str) -> None:
    show(line, "dim", stderr=True)


def progress(quiet: bool) -> dict[str, Any]:
    """How a run is to tell of its progress, as keywords for ``run_study``."""
    return {} if quiet else {"say": show_progress, "progressbar": sys.stderr.isatty()}


def show_error(message: str) -> None:
    show(f"Error: {message}", "red", stderr=True)


def show_table(title: str, rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(style="cyan", no_wrap=True)
    for row in rows:
        table.add_row(*row)
    show(title, "bold")
    Console(markup=False).print(table)
