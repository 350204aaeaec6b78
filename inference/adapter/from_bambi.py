"""Bambi's models, recognised without importing Bambi."""

import sys
from typing import Any


def _is_bambi(value: Any) -> bool:
    bambi = sys.modules.get("bambi")  # a file that made such a model has imported it
    return bambi is not None and isinstance(value, bambi.Model)


def as_pymc(value: Any) -> Any:
    """The PyMC model behind a Bambi one. Anything else is left as it is."""
    if not _is_bambi(value):
        return value
    if not value.built:
        value.build()
    return value.backend.model


def has_default_priors(model: Any) -> bool:
    """Whether Bambi has scaled any prior by the data."""
    if not _is_bambi(model) or not model.auto_scale:
        return False
    parts = model.parameters.values()
    terms = [term for part in parts for term in getattr(part, "terms", {}).values()]
    priors = [getattr(each, "prior", None) for each in (*parts, *terms)]
    return any(getattr(prior, "auto_scale", False) for prior in priors)
