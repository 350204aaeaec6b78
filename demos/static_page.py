"""A demo as one HTML file that needs no Python and no network.

Each control is swept beforehand with the others at their defaults, and the page swaps the results.
"""

import importlib
from collections.abc import Callable
from dataclasses import asdict
from importlib.resources import files

import jinja2

from .lesson import Lesson, draw


def static_page(name: str, say: Callable[[str], None] = lambda line: None) -> str:
    notebook = importlib.import_module(f".{name}", __package__)
    lesson: Lesson = notebook.LESSON
    first = draw(notebook.experiment, lesson.defaults)
    sweeps = {}
    for key, control in lesson.controls.items():
        say(f"{name}: {control.label}")
        sweeps[key] = [
            None  # the page shows the first frame again
            if value == control.default
            else asdict(draw(notebook.experiment, lesson.defaults | {key: value}))
            for value in control.values
        ]
    source = files(__package__).joinpath("templates/page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    return template.render(name=name, lesson=lesson, first=asdict(first), sweeps=sweeps)
