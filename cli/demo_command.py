"""``bayeszoo demo``: open a teaching notebook, or export it as a static page."""

import os
import runpy
import shutil
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from ..data import InputError
from ..demos import DEMOS
from .terminal import show, show_progress, show_table


def demo(
    name: Annotated[str | None, typer.Argument(help=", ".join(DEMOS))] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write NAME.html there; with no name, every demo."),
    ] = None,
    edit: Annotated[
        bool, typer.Option("--edit", help="Edit a copy, NAME_demo.py, in the current folder.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Default: a free one.")
    ] = None,
    headless: Annotated[bool, typer.Option("--headless", help="Open no browser.")] = False,
) -> None:
    """Open a teaching demo in the browser. With no name, list them."""
    if name is None and export is None:
        show_table("Demos: bayeszoo demo NAME", DEMOS.items())
        return
    if name is not None and name not in DEMOS:
        raise InputError(f"There is no demo {name!r}. Choose from: {', '.join(DEMOS)}.")
    for needed in ("marimo", "anywidget"):
        if find_spec(needed) is None:
            raise InputError(
                f"The demos need {needed}. Install it with: pip install 'bayeszoo[demos]'"
            )
    if export is None:
        _serve(str(name), edit, port, headless)
    elif edit:
        raise InputError("Give --edit or --export, not both.")
    else:
        _export([name] if name else list(DEMOS), export)


def _export(names: list[str], folder: Path) -> None:
    pages = {name: folder / f"{name}.html" for name in names}
    if taken := [path for path in pages.values() if path.exists()]:
        raise InputError(f"{taken[0]} already exists. Remove it, or export to another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    from ..demos.static_page import static_page

    for name, path in pages.items():
        path.write_text(static_page(name, show_progress), encoding="utf-8")
        show(f"Page: {path}")


def _serve(name: str, edit: bool, port: int | None, headless: bool) -> None:
    notebook = Path(str(files("bayeszoo.demos") / f"{name}.py"))
    if edit:  # never the installed file, and never over a student's earlier work
        copy = Path(f"{name}_demo.py")
        notebook = copy if copy.exists() else shutil.copyfile(notebook, copy)
    words = ["marimo", "edit" if edit else "run", str(notebook), "--host", "127.0.0.1"]
    sys.argv = words + ["--headless"] * headless + (["--port", str(port)] if port else [])
    # A file in the current folder must not stand in for one of marimo's imports.
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd()]
    os.environ["MARIMO_SERVER_SKIP_UPDATE_CHECK"] = "1"
    # The server runs in this process, so stopping the command stops it on any system.
    runpy.run_module("marimo", run_name="__main__", alter_sys=True)
