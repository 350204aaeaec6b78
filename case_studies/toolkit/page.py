"""Turn a report into one self-contained page, and save its figures and tables beside it."""

import base64
import warnings
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from latex2mathml.converter import convert
from markupsafe import Markup

from ...data.export import as_latex, as_markdown, write_csv
from ...evidence.result import with_error
from ...inference.adapter.equations import equations_of
from .folder import RunFolder
from .report import Block, Report

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent.parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_page(report: Report, folder: RunFolder, **context: Any) -> None:
    with warnings.catch_warnings():  # a letter that the figures' font lacks is drawn as a box
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing from")
        sections = [
            (title, [{"block": block} | _prepare(block, folder) for block in blocks])
            for title, blocks in report.sections
        ]
    page = _TEMPLATES.get_template("report.html").render(
        headline=report.headline, sections=sections, **context
    )
    (folder.draft / "report.html").write_text(page, encoding="utf-8")


def _prepare(block: Block, folder: RunFolder) -> dict[str, Any]:
    match block.kind:
        case "figure":
            picture = folder.new_file("figures", block.name, ".png")
            block.content.savefig(picture)
            block.content.set_layout_engine("none")  # the layout is done, and is the slow part
            block.content.savefig(picture.with_suffix(".pdf"), metadata={"CreationDate": None})
            return {"png": base64.b64encode(picture.read_bytes()).decode("ascii")}
        case "table" | "export":
            shown, path = _displayed(block), folder.new_file("tables", block.name, ".csv")
            write_csv(block.content, path)
            path.with_suffix(".md").write_text(as_markdown(shown["columns"]), encoding="utf-8")
            path.with_suffix(".tex").write_text(as_latex(shown["columns"]), encoding="utf-8")
            return shown
        case "model":
            return {"equations": equations_of(block.content)}
        case "formula":
            return {"mathml": Markup(convert(block.content, display="block"))}
        case "text":
            return {}


def _displayed(block: Block) -> dict[str, Any]:
    frame: pd.DataFrame = block.content
    errors = {name: spec[1:] for name, spec in block.formats.items() if spec.startswith("±")}
    columns = []
    for name in frame.columns:
        if name in errors:
            pairs = zip(frame[name], frame[errors[name]], strict=True)
            cells = ["" if pd.isna(value) else with_error(value, error) for value, error in pairs]
        elif (spec := block.formats.get(name, "")).startswith("~"):
            pairs = zip(frame[name], frame[spec[1:]], strict=True)
            cells = [with_error(value, error).partition(" ±")[0] for value, error in pairs]
        elif name not in errors.values():
            cells = [_cell(value, block.formats.get(name, ".5g")) for value in frame[name]]
        else:
            continue
        numeric = frame[name].dtype.kind in "iuf"
        columns.append({"name": name, "cells": cells, "numeric": numeric})
    return {"columns": columns, "length": len(frame)}


def _cell(value: Any, spec: str) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if pd.isna(value):
        return ""
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    if spec == "probability":
        return ">0.999" if value > 0.999 else f"{value:.3g}"
    return format(value, spec) if isinstance(value, float | np.floating) else str(value)
