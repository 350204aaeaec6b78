"""Which effects to integrate out of a model, and how."""

from collections.abc import Iterator

import numpy as np

from ..adapter import CompiledModel
from ..adapter.effects import gaussian_form, grouped_form, may_have_effects, size_of
from ..monitor import Monitor, stream
from .gaussian import GaussianEffects
from .groups import GroupedEffects
from .importance import Sampler, Weighted, sample_reduced
from .reduced import ReducedModel
from .sites import SiteEffects

FEW = 12  # variables left, which importance sampling handles well
MOST_LEFT = 32


def reductions(model: CompiledModel) -> Iterator[ReducedModel]:
    """Exact ones first, and among them the cheaper. Those that leave many variables come last."""
    if not may_have_effects(model.structure):
        return
    structure, later = model.structure.uncentred, []

    def gaussian(kind: type[GaussianEffects]) -> ReducedModel | None:
        form = gaussian_form(structure, with_sites=not kind.exact)
        if form is None or model.dimension - size_of(structure, form.effects) > MOST_LEFT:
            return None
        return kind.of(model, form) if kind.exact or model.has_gradient else None

    def grouped() -> ReducedModel | None:
        form = grouped_form(structure)
        return form and GroupedEffects.of(model, form)

    for build in (lambda: gaussian(GaussianEffects), grouped, lambda: gaussian(SiteEffects)):
        reduced = build()
        if reduced is not None and reduced.dimension <= FEW:
            yield reduced
            if type(reduced) is GaussianEffects:
                return  # what defeats this would defeat the others, whose search is rougher
        elif reduced is not None and reduced.dimension <= MOST_LEFT:
            later.append(reduced)
    yield from sorted(later, key=lambda reduced: reduced.dimension)


def sample_by_structure(
    model: CompiledModel, wanted: float, seed: list[int], monitor: Monitor
) -> tuple[Sampler, Weighted] | None:
    """Draws from the first reduction that importance sampling can handle, if there is one."""
    for attempt, reduced in enumerate(reductions(model)):
        with np.errstate(all="ignore"):
            if found := sample_reduced(reduced, wanted, stream(seed, 7, attempt), monitor):
                return found
    return None
