"""What every demo shares: its words, its controls, and the way a result is drawn."""

import base64
import io
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import marimo as mo
import matplotlib
from matplotlib.figure import Figure

from ..case_studies.toolkit.plots import STYLE
from ..evidence.result import Verdict

# The reports' style, with type and lines that carry to the back of a lecture room.
PROJECTOR: dict[Any, Any] = STYLE | {
    "font.size": 11,
    "axes.titlesize": 11.5,
    "legend.fontsize": 10,
    "lines.linewidth": 2,
    "savefig.dpi": 130,
}
# Each browser tab runs in a thread of its own, and Matplotlib's settings are global.
_DRAWING = threading.Lock()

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
class Frame:
    image: str  # a data URL
    finding: str


@dataclass(frozen=True)
class Lesson:
    title: str
    introduction: str
    controls: Mapping[str, Control]
    exercises: Sequence[str]

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: control.default for name, control in self.controls.items()}

    def widgets(self) -> Any:
        return mo.ui.dictionary({name: each.widget() for name, each in self.controls.items()})

    def opening(self, widgets: Any) -> Any:
        row = mo.hstack(list(widgets.values()), justify="start", wrap=True, gap=2)
        return mo.vstack([mo.md(f"# {self.title}\n\n{self.introduction}"), row], gap=1)

    def closing(self) -> Any:
        return mo.md("## Exercises\n\n" + "\n".join(f"1. {each}" for each in self.exercises))


def draw(experiment: Experiment, settings: Mapping[str, Any]) -> Frame:
    with _DRAWING, matplotlib.rc_context(PROJECTOR):
        figure, finding = experiment(**settings)
        figure.savefig(picture := io.BytesIO(), format="png")
    return Frame(f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}", finding)


@lru_cache(maxsize=200)
def _remembered(experiment: Experiment, **settings: Any) -> Frame:
    return draw(experiment, settings)


def show(experiment: Experiment, settings: Mapping[str, Any]) -> Any:
    frame = _remembered(experiment, **settings)
    finding = mo.md(frame.finding).style(font_size="1.15rem", min_height="3.5rem")
    picture = mo.image(frame.image, alt=frame.finding, width="100%")
    return mo.Html(f'<div id="result">{mo.vstack([picture, finding]).text}</div>')


def caveat(*results: Verdict) -> str:
    """A sentence to append if any of these is unreliable; otherwise nothing."""
    problems = [problem for each in results for problem in each.problems]
    return f" Not reliable: {problems[0]}" if problems else ""
