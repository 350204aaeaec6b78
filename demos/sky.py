"""A field of galaxies that shear while a mass is dragged across them."""

from importlib.resources import files
from typing import Any

import anywidget
import marimo as mo
import traitlets

SCRIPT = files(__package__).joinpath("templates/sky.js").read_text(encoding="utf-8")


class Sky(anywidget.AnyWidget):
    """``templates/sky.js`` says what a scene holds. The place changes when the mass is dropped."""

    _esm = SCRIPT + "\nexport default { render };"
    scene = traitlets.Dict().tag(sync=True)
    place = traitlets.List().tag(sync=True)


def draggable_sky(place: tuple[int, int]) -> Any:
    return mo.ui.anywidget(Sky(place=list(place)))
