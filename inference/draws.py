"""Draws by name to and from ArviZ's ``DataTree``."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from .adapter import CompiledModel, ModelGraph
from .monitor import stream


def labelled(
    graph: ModelGraph, arrays: Mapping[str, NDArray], leading: Sequence[str]
) -> xr.Dataset:
    """Arrays with the model's dimensions and coordinates, after the ``leading`` dimensions."""
    variables, labels = {}, {_storable(dim): own for dim, own in graph.coords.items()}
    for name, array in arrays.items():
        shape = array.shape[len(leading) :]
        dims = [_storable(dim) for dim in graph.dims.get(name, [])]
        fits = len(dims) == len({*dims}) == len(shape) and all(
            len(labels.get(dim, range(n))) == n for dim, n in zip(dims, shape, strict=True)
        )
        dims = dims if fits else [f"{name}_dim_{axis}" for axis in range(len(shape))]
        variables[_storable(name)] = xr.Variable([*leading, *dims], array)
    sizes = {dim: n for variable in variables.values() for dim, n in variable.sizes.items()}
    coords = {dim: _labels(labels.get(str(dim), range(n))) for dim, n in sizes.items()}
    return xr.Dataset(variables, coords)


def _storable(name: str) -> str:
    """A ``DataTree`` reads a slash or a lone dot as a path, and ArviZ has taken two names."""
    return f"{name}_" if name in ("chain", "draw", ".", "..") else name.replace("/", "_per_")


def _labels(labels: Iterable[Any]) -> NDArray:
    """Numbers, text and plain dates stay as they are. Anything else becomes text, to be savable."""
    array = np.asarray(pd.Index(list(labels), tupleize_cols=False))
    return array if array.dtype.kind in "biufMm" else np.array([str(x) for x in labels])


def to_datatree(model: CompiledModel, chains: Sequence[Mapping[str, NDArray]]) -> xr.DataTree:
    names = chains[0] if chains else ()
    stacked = {name: np.stack([chain[name] for chain in chains]) for name in names}
    groups = {"posterior": labelled(model.graph, stacked, ["chain", "draw"])}
    if model.observations:
        groups["observed_data"] = labelled(model.graph, model.observations, [])
    return xr.DataTree.from_dict(groups)


def exact_chains(
    model: CompiledModel, chains: int, draws: int, seed: list[int]
) -> list[dict[str, NDArray]]:
    """Draws from a model with no coordinates, all of whose variables are summed out."""
    return [model.values(np.zeros((draws, 0)), stream(seed, chain)) for chain in range(chains)]


def _draws_of(graph: ModelGraph, posterior: Any, name: str) -> xr.DataArray:
    omitted = graph.omitted.get(name)
    if _storable(name) in posterior:
        draws = posterior[_storable(name)]
    elif omitted and all(source in posterior for source in omitted.sources):
        draws = omitted.draws(posterior)
    else:
        raise ValueError(f"The trace has no draws of '{name}', so it is of another model.")
    dims = ["chain", "draw", *graph.dims.get(name, ())]
    named_alike = len(dims) == draws.ndim and set(dims) == set(draws.dims)
    return draws.transpose(*dims) if named_alike else draws.transpose("chain", "draw", ...)


def posterior_values(model: CompiledModel, idata: Any, names: Iterable[str]) -> dict[str, NDArray]:
    """Each named variable as (chain, draw, ...), checked against the model's shapes."""
    posterior = idata if isinstance(idata, xr.Dataset) else getattr(idata, "posterior", None)
    posterior = idata if posterior is None and "draw" in getattr(idata, "dims", ()) else posterior
    if posterior is None:
        raise ValueError("idata has no posterior group. Pass what pm.sample returned.")
    values = {}
    for name in names:
        draws = _draws_of(model.graph, posterior, name)
        for dim in (
            set(map(str, draws.coords))
            & set(model.graph.dims.get(name, ()))
            & {*model.graph.coords}
        ):
            theirs, ours = (list(map(str, x)) for x in (draws[dim].values, model.graph.coords[dim]))
            if theirs != ours and sorted(theirs) == sorted(ours):
                draws = draws.isel({dim: [theirs.index(label) for label in ours]})
        values[name] = np.asarray(draws)
        if (shape := values[name].shape[2:]) != (wanted := model.structure.shapes[name]):
            raise ValueError(
                f"'{name}' has shape {shape} in the trace and {wanted} in the model, so the trace "
                "is of another model or other data."
            )
    return values


def points_of_trace(model: CompiledModel, idata: Any, rng: np.random.Generator) -> NDArray:
    """The draws in the model's coordinates, as (chain, draw, coordinate)."""
    values = posterior_values(model, idata, model.blocks)
    chains, draws = next(iter(values.values())).shape[:2]
    flat = {name: x.reshape(chains * draws, *x.shape[2:]) for name, x in values.items()}
    return model.points_of(flat, rng).reshape(chains, draws, -1)


def pooled_values(model: CompiledModel, idata: Any) -> tuple[dict[str, NDArray], int]:
    """Every free variable with its chains end to end, and the number of draws."""
    values = posterior_values(model, idata, model.graph.free)
    pooled = {name: x.reshape(-1, *x.shape[2:]) for name, x in values.items()}
    return pooled, max(map(len, pooled.values()), default=1)
