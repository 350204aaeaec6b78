"""A demo as one HTML file that needs no Python and no network.

Each control is swept beforehand with the others at their defaults, and the page swaps the results.
"""

import importlib
from collections.abc import Callable
from dataclasses import asdict
from importlib.resources import files
from typing import Any

import jinja2

from .lesson import Lesson, draw


def static_page(name: str, say: Callable[[str], None] = lambda line: None) -> str:
    notebook = importlib.import_module(f".{name}", __package__)
    lesson: Lesson = notebook.LESSON

    def frame(**changed: Any) -> dict[str, Any]:
        settings = lesson.defaults | changed
        drawn = asdict(draw(notebook.experiment, settings))
        if lesson.drag and "place" not in changed:
            drawn["scene"] = lesson.drag.scene(**{key: settings[key] for key in lesson.controls})
        return drawn

    first, sweeps = frame(), {}
    for key, control in lesson.inputs.items():
        say(f"{name}: {control.label}")
        # For None, the page shows the first frame again.
        sweeps[key] = [None if x == control.default else frame(**{key: x}) for x in control.values]
    templates = jinja2.FileSystemLoader(str(files(__package__) / "templates"))
    template = jinja2.Environment(loader=templates, autoescape=True).get_template("page.html")
    return template.render(name=name, lesson=lesson, first=first, sweeps=sweeps)
