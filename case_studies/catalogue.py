"""The studies by name. Listing them imports none of them."""

import importlib
from dataclasses import dataclass
from types import ModuleType

from ..data import InputError

STUDIES = {
    "spectral-lines": "How many lines are in this spectrum?",
    "pentaquark": "Is the bump in this mass spectrum a peak?",
    "beta-binomial": "How does the Gibbs sampler find a marginal? Do these groups share a rate?",
    "light-bulbs": "What is the mean lifetime, when most lifetimes were never seen?",
    "polynomial-order": "What degree of polynomial do these data support?",
    "classifier": "Which predictors matter, and which kind of classifier predicts better?",
    "saturn": "What does this blurred image show, and which of its features are real?",
    "abell": "Where is the mass in this cluster, given the shapes of galaxies behind it?",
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
