"""Is this trace a sample from this model's posterior?"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...inference import EvidenceError
from ...inference.adapter import CompiledModel
from ...inference.draws import points_of_trace, posterior_values
from ...inference.monitor import until_expired
from ...inference.smc.moves import Mover
from ...inference.target import Particles
from ..checks import Measurements, measured

_SAMPLE_AGAIN = "Sample this model again."
_BATCHES = 32
_NUDGE = 1e-4  # of the way from a draw to the mean: more than single precision rounds away


def _group(idata: Any, name: str) -> Any:
    return getattr(idata, name, None) or {}


def refuse_other_data(model: CompiledModel, idata: Any) -> None:
    ours = {"observed_data": model.observations, "constant_data": model.graph.named_data}
    for group, arrays in ours.items():
        stored = _group(idata, group)
        for name in (name for name in arrays if name in stored):
            theirs, mine = np.ravel(stored[name]), np.ravel(arrays[name])
            if theirs.shape != mine.shape or not np.allclose(theirs, mine, 1e-6, 0, equal_nan=True):
                raise EvidenceError(
                    f"The trace was drawn with other data for '{name}'. {_SAMPLE_AGAIN}"
                )


def possible_points(
    model: CompiledModel, idata: Any, rng: np.random.Generator
) -> tuple[NDArray, NDArray]:
    """The draws as (chain, draw, coordinate), and the log density of each.

    One that was rounded onto a bound has no coordinates. A neighbour takes its place, as after a
    rejected move, and its log density is NaN.
    """
    points = points_of_trace(model, idata, rng)
    flat = points.reshape(-1, model.dimension).copy()
    batches = until_expired(np.array_split(flat, 1 + len(flat) // 500))
    heights = np.concatenate([np.sum(model.terms(batch), axis=0) for batch in batches])
    lost = ~np.isfinite(heights + flat.sum(axis=1))
    if lost.any():
        nudged = {}
        for name, x in posterior_values(model, idata, model.blocks).items():
            x = x.reshape(len(flat), *x.shape[2:]).astype(float)
            nudged[name] = x[lost] + model.is_continuous(name) * _NUDGE * (x.mean(axis=0) - x[lost])
        if lost.all() or not np.isfinite(model.terms(model.points_of(nudged, rng))).all():
            raise EvidenceError(
                f"{lost.sum():,} of the trace's {lost.size:,} draws are impossible under this "
                f"model, so it is of another model or other data. {_SAMPLE_AGAIN}"
            )
        kept = np.flatnonzero(~lost)
        flat[lost] = flat[kept[np.searchsorted(kept, np.flatnonzero(lost)).clip(1) - 1]]
    return flat.reshape(points.shape), np.where(lost, np.nan, heights).reshape(len(points), -1)


def refuse_other_density(
    model: CompiledModel, idata: Any, points: NDArray, log_density: NDArray
) -> None:
    """``log_density`` is the model's in PyMC's coordinates, as (chain, draw).

    Samplers record theirs, up to a constant, which settles the matter where their coordinates are
    sure to be ours.
    """
    stats = _group(idata, "sample_stats")
    name = next((name for name in ("lp", "logp") if name in stats), None)
    if name is None or not model.in_pymc_coordinates or stats[name].shape != log_density.shape:
        return
    recorded = np.asarray(stats[name], float)
    # PyMC leaves zeros there, unless the last part of a compound step records a density.
    known = np.isfinite(log_density + recorded) & (recorded != 0)
    if known.sum() < _BATCHES:
        return
    ours, recorded = log_density[known], recorded[known]
    # Some samplers record the potential energy, and some work in single precision.
    gaps = min(ours - recorded, ours + recorded, key=np.std)
    if gaps.std() > 0.01 + 1e-6 * np.abs(ours).max() and not _is_from_later_steps(
        gaps, np.c_[ours, points[known]]
    ):
        raise EvidenceError(
            "The log density that the sampler recorded is not this model's, so the trace is of "
            f"another model, other priors or other data. {_SAMPLE_AGAIN}"
        )


def _is_from_later_steps(gaps: NDArray, draws: NDArray) -> bool:
    """In a compound step, other variables may move after the density is recorded.

    Both points follow the posterior. So the gaps have a mean of zero, and the final point explains
    about half of their variance at most. For another model they are a function of that point.
    """
    means = np.array([batch.mean() for batch in np.array_split(gaps, _BATCHES)])
    if abs(gaps.mean()) > 5 * means.std(ddof=1) / np.sqrt(len(means)):
        return False
    design = np.c_[np.ones(len(gaps)), (draws - draws.mean(axis=0))[:, : len(gaps) // 10]]
    return bool((gaps - design @ np.linalg.lstsq(design, gaps)[0]).var() > 0.2 * gaps.var())


def convergence(model: CompiledModel, idata: Any, points: NDArray, height: NDArray) -> Measurements:
    from arviz_stats.base.array import array_stats  # over a second to import

    columns = np.concatenate([points, height[..., None]], axis=2)
    # ArviZ wants two chains before it splits them, so they are split here.
    with np.errstate(divide="ignore", invalid="ignore"):  # a column may be constant
        r_hat = array_stats.rhat(np.concatenate(np.split(columns, 2, axis=1)), 0, 1, "identity")
    r_hat = np.nan_to_num(r_hat, nan=1, posinf=np.inf)
    worst = int(r_hat.argmax())
    stuck = np.ptp(points, axis=1).max(axis=1).min() == 0
    where = "the log density" if worst == model.dimension else f"'{model.name_of(worst)}'"
    found: Measurements = {"R-hat": measured(np.inf if stuck else r_hat.max(), where=where)}
    if "diverging" in (stats := _group(idata, "sample_stats")):
        found["divergences"] = float(np.mean(stats["diverging"]))
    return found


def shift_under_moves(mover: Mover, particles: Particles, worth: float) -> tuple[float, float]:
    """How far the model's own moves carry the draws: in standard errors, and standard deviations.

    Moves leave a true sample where it is, on average. ``worth`` is the share of the draws that
    count as independent.
    """
    moved = mover.decorrelate(particles, 0.5, 30)[0]
    before, after = (np.c_[x.points, x.log_density] for x in (particles, moved))
    change = after - before
    shift = np.abs(change.mean(axis=0))
    errors = shift / (change.std(axis=0) / np.sqrt(worth * len(change)) + 1e-300)
    worst = errors.argmax()
    return float(errors[worst]), float(shift[worst] / (before[:, worst].std() + 1e-300))
