"""What every demo shares: its words, its controls, and the way a result is drawn."""

import base64
import gc
import html
import io
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import marimo as mo
import matplotlib
import pymc as pm
from matplotlib.figure import Figure

from ..case_studies.toolkit.plots import STYLE
from ..evidence.api import evidence_of
from ..evidence.methods.refine import refine
from ..evidence.result import Evidence, Finding, Verdict
from ..inference.adapter import CompiledModel, read_model
from ..inference.monitor import Monitor, monitored
from ..inference.smc.population import chains_of, explore
from ..inference.smc.tempering import Settings
from ..inference.structure.collapsed import collapsed

# The reports' style, with type and lines that carry to the back of a lecture room.
PROJECTOR: dict[Any, Any] = STYLE | {
    "font.size": 11,
    "axes.titlesize": 11.5,
    "legend.fontsize": 10,
    "legend.columnspacing": 1,
    "legend.handlelength": 1.2,
    "legend.handletextpad": 0.5,
    "lines.linewidth": 2,
    "savefig.dpi": 130,
}
# Each browser tab runs in a thread of its own, and Matplotlib's settings are global.
_DRAWING = threading.Lock()
_SMALL_RUN = Settings(particles=400, first_draws=1200, memory=0.7, most_moves=15, gradients=False)
_MOST_WORK = 2e9

type Experiment = Callable[..., tuple[Figure, str]]


@dataclass(frozen=True)
class Control:
    """A slider over numbers, or a choice between words."""

    label: str
    values: Sequence[Any]
    default: Any

    def widget(self) -> Any:
        if isinstance(self.default, str):
            return mo.ui.radio(self.values, self.default, inline=True, label=self.label)
        return mo.ui.slider(
            steps=self.values, value=self.default, label=self.label, show_value=True, debounce=True
        )


@dataclass(frozen=True)
class Drag:
    """A mass to drag across a ``Sky``, which ``scene`` describes given the other controls.

    Live, it can be dropped anywhere. On a static page it settles on the nearest of ``values``.
    """

    label: str
    values: Sequence[tuple[int, int]]
    default: tuple[int, int]
    scene: Callable[..., dict[str, Any]]


@dataclass(frozen=True)
class Frame:
    image: str  # a data URL
    finding: str


@dataclass(frozen=True)
class Lesson:
    """``experiment`` takes each control as a keyword, and the ``drag``, if any, as ``place``."""

    title: str
    introduction: str
    controls: Mapping[str, Control]
    exercises: Sequence[str]
    drag: Drag | None = None

    @property
    def inputs(self) -> dict[str, Control | Drag]:
        return {**self.controls, **({"place": self.drag} if self.drag else {})}

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: each.default for name, each in self.inputs.items()}

    def open(self) -> Any:
        """Show the introduction and the controls, and return the controls for ``show``."""
        widgets = mo.ui.dictionary({name: each.widget() for name, each in self.controls.items()})
        row = mo.hstack(list(widgets.values()), justify="start", wrap=True, gap=2)
        # marimo's own type is too small for a projector.
        row = row.style(transform="scale(1.3)", transform_origin="left", width="76%")
        parts = [mo.md(f"# {self.title}"), _paragraph(self.introduction), row]
        mo.output.replace(mo.vstack(parts, gap=1))
        return widgets

    def show(self, experiment: Experiment, controls: Any, sky: Any = None) -> Any:
        """The result at these controls, beside the ``sky`` if there is one, and the exercises."""
        settings = dict(controls.value)
        if self.drag:
            sky.widget.scene = self.drag.scene(**settings)
            settings["place"] = tuple(sky.widget.place)
        frame = _remembered(experiment, **settings)
        picture = mo.image(frame.image, alt=frame.finding, width="100%")
        if self.drag:
            picture = mo.hstack([sky, picture], widths="equal", align="center")
        result = mo.vstack([picture, _paragraph(frame.finding)])
        exercises = [_paragraph(f"{n}. {each}") for n, each in enumerate(self.exercises, 1)]
        heading = mo.md("## Exercises")
        return mo.vstack([mo.Html(f'<div id="result">{result.text}</div>'), heading, *exercises])


def _paragraph(text: str) -> Any:
    return mo.Html(f'<p style="font-size: 1.2rem">{html.escape(text)}</p>')


@cache
def _freeze_once() -> None:
    """Keep the garbage collector from walking all of PyMC, which stalls one move in a few."""
    gc.collect()
    gc.freeze()


def draw(experiment: Experiment, settings: Mapping[str, Any]) -> Frame:
    with _DRAWING, matplotlib.rc_context(PROJECTOR):
        figure, finding = experiment(**settings)
        figure.savefig(picture := io.BytesIO(), format="png")
        _freeze_once()
    return Frame(f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}", finding)


@lru_cache(maxsize=200)
def _remembered(experiment: Experiment, **settings: Any) -> Frame:
    return draw(experiment, settings)


def quick_evidence(model: pm.Model) -> Evidence:
    """The evidence in the time that a slider allows, for a model with a handful of unknowns.

    This is one small run of the library's tempering and bridge. ``log_evidence`` makes two larger
    ones and sets them against each other, so use that for any number that you mean to quote.
    """
    with monitored(False) as monitor:
        return evidence_of(read_model(model), _one_small_run, 0.2, [1], monitor)


def _one_small_run(
    model: CompiledModel, target_se: float, seed: list[int], monitor: Monitor
) -> Finding:
    population = explore(collapsed(model), _SMALL_RUN, seed, monitor)
    run = refine(population, target_se / 2, _MOST_WORK, monitor)
    found = Finding("smc", run.bridge.log_z, run.bridge.budget, {"settled": not run.sound})
    found.chains = lambda: chains_of([population], 400)
    return found


def legend_above(axis: Any) -> None:
    """In place of a title, where it can hide no curve at any setting."""
    axis.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)


def caveat(*results: Verdict) -> str:
    """A sentence to append if any of these is unreliable; otherwise nothing."""
    problems = [problem for each in results for problem in each.problems]
    return f" Not reliable: {problems[0]}" if problems else ""
