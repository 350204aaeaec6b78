"""The studies by name. Listing them imports none of them."""

import importlib
from dataclasses import dataclass
from types import ModuleType

from ..data import InputError

STUDIES = {
    "spectral-lines": "How many lines are in this spectrum?",
    "pentaquark": "Is the bump in this mass spectrum a peak?",
}
"""Each study's question. Its script is the module of the same name, with _ for -."""


@dataclass(frozen=True)
class Study:
    """A script that defines a dataclass ``Options`` and ``analyse(options, run) -> Report``."""

    name: str
    question: str
    script: ModuleType


def load_study(name: str) -> Study:
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. Choose from: {', '.join(STUDIES)}.")
    script = importlib.import_module(f".{name.replace('-', '_')}", __package__)
    return Study(name, STUDIES[name], script)
