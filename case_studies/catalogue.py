"""The studies by name. Listing them imports none of them."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data import InputError
from .user_code import UserCode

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
"""Each study's question. Its folder has the same name, with _ for -."""
_MODEL_FILES = {"polynomial-order": "polynomial", "classifier": "classifiers"}
COMPARISONS = {
    "mixed": "Does sleep loss slow everyone at the same rate?",
    "item-response": "Do the items of this test discriminate equally well?",
    "local-level": "Does the level of the Nile wander?",
}
"""The question of each file in ``models/comparisons``, which is named in the same way."""
# At other widths of its priors, a fit of the 1,000 abilities takes minutes.
COMPARISON_OPTIONS = {"item-response": ["--vary", "none"]}
COMPARE = "compare"
"""What stands for the study's name in a run of ``bayeszoo compare``."""


@dataclass(frozen=True)
class Study:
    """A script that defines a dataclass ``Options`` and ``analyse(options, run) -> Report``."""

    name: str
    question: str
    script: Any
    code: UserCode | None = None
    """The user's own files, if it is not an installed study."""
    file: Path | None = None
    """The file whose models are compared, if it is a run of ``bayeszoo compare``."""


def file_to_compare(file_or_name: Path) -> Path:
    """A user's file ends in .py, so it cannot be taken for one of ours."""
    if (name := str(file_or_name)) not in COMPARISONS:
        return file_or_name
    return Path(__file__).parent.parent / "models" / "comparisons" / f"{name.replace('-', '_')}.py"


def package_of(name: str) -> str:
    if name not in STUDIES:
        raise InputError(f"There is no study {name!r}. Choose from: {', '.join(STUDIES)}.")
    return f"{__package__}.{name.replace('-', '_')}"


def model_module(name: str) -> str:
    """The module that holds the study's priors and likelihood."""
    return f"bayeszoo.models.{_MODEL_FILES.get(name, name.replace('-', '_'))}"


def load_study(name: str) -> Study:
    script = importlib.import_module(f"{package_of(name)}.study")
    return Study(name, STUDIES[name], script)
