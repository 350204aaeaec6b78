"""Refuse a model that is not defined over its own prior."""

from typing import Any

import numpy as np
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.mixture import MixtureRV, _HurdleRV

from ..errors import EvidenceError
from ..monitor import expired
from .build import compile_graph
from .compiled import CompiledModel
from .misfits import misfits_named

# Below this share, whether the prior is renormalised without it changes no digit that we report.
_NEGLIGIBLE_MASS = 1e-3
_PIECE_WORK = 3e7  # passes over elements between looks at the clock
_MAY_HAVE_ATOMS = MixtureRV | _HurdleRV | CustomSymbolicDistRV | CensoredRV


def audit(model: CompiledModel) -> int:
    """Raise ``EvidenceError`` for a faulty model. Returns the number of evaluations used."""
    with misfits_named(model.graph):
        return _audit(model)


def require_fitting_arrays(model: CompiledModel) -> None:
    """The part of the audit that concerns even a sampler that never leaves the posterior."""
    with misfits_named(model.graph):
        model.bound(model.structure.terms)


def _audit(model: CompiledModel) -> int:
    count = 100 if model.calls_python else int(np.clip(1e9 / max(model.cost, 1), 200, 4000))
    count = min(count, max(2, 10**6 // max(model.dimension, 1)))
    # The stream is fixed, so a model is refused for every seed or for none.
    rng = np.random.default_rng(0)
    try:
        points, marginalised = model.draw_with_marginalised(count, rng)
    except ValueError as error:
        raise EvidenceError(_invalid_prior(model, error)) from error
    _refuse_atoms(model, points)
    undefined, piece = np.zeros(count, bool), max(16, int(_PIECE_WORK / max(model.cost, 1)))
    for start in range(0, count, piece):
        if start and expired():
            count = start
            break
        part = slice(start, start + piece)
        undefined[part] = np.isnan(model.terms(points[part])).any(axis=0)
    if undefined.mean() > _NEGLIGIBLE_MASS:
        _refuse_real_faults(
            model, points[undefined], [x[..., undefined] for x in marginalised], len(points)
        )
    return count


def _invalid_prior(model: CompiledModel, error: ValueError) -> str:
    """NumPy refused to draw with the parameters that it was given. Find whose they are."""
    for name in model.graph.free:
        try:
            compile_graph(model.graph.prior_of([name]), False).draw(4000, np.random.default_rng(0))
        except ValueError:
            return _fault(name, "part", f" ({error})")
    return f"The prior cannot be drawn from: {error}"


def _fault(name: str, share: str, detail: str = "") -> str:
    return (
        f"The density of '{name}' is not defined over {share} of the prior{detail}: it is NaN, or "
        "a parameter is outside its range, as a negative rate or scale would be. Choose priors or "
        "a link function that keep its parameters valid, and check its inputs for NaN."
    )


def _refuse_real_faults(
    model: CompiledModel, points: np.ndarray, marginalised: list[np.ndarray], drawn: int
) -> None:
    """A NaN that comes only from overflow, far out in a vague prior, counts as zero density."""
    structure = model.structure
    totals = model.bound(structure.by_name_without_overflow)(
        *model.inputs(points), *marginalised, size=len(points)
    )
    for name, total in zip(structure.pointwise, totals, strict=True):
        share = np.isnan(total).sum() / drawn
        if share > _NEGLIGIBLE_MASS:
            raise EvidenceError(_fault(name, f"{share:.1%}"))


def may_have_atoms(op: Any) -> bool:
    return isinstance(op, _MAY_HAVE_ATOMS)


def _refuse_atoms(model: CompiledModel, points: np.ndarray) -> None:
    for name, block in model.blocks.items():
        op = model.graph.free[name].owner.op
        if block.discrete or not may_have_atoms(op):
            continue
        draws = np.sort(points[:, block.columns], axis=0)
        repeats = (draws[1:] == draws[:-1]) | ~np.isfinite(draws[1:])
        if isinstance(op, CensoredRV) or repeats.any():
            raise EvidenceError(
                f"The prior of '{name}' mixes a density with a point mass, so it cannot be "
                "integrated as written. Build it from a Bernoulli indicator or a clip of a "
                "continuous variable, inside a pm.Deterministic."
            )
