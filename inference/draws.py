"""Draws by name to and from ArviZ's ``DataTree``."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .adapter import CompiledModel, ModelGraph
from .monitor import stream


def labelled(
    graph: ModelGraph, arrays: Mapping[str, NDArray], leading: Sequence[str]
) -> xr.Dataset:
    """Arrays with the model's dimensions and coordinates, after the ``leading`` dimensions."""
    variables = {}
    for name, array in arrays.items():
        shape = array.shape[len(leading) :]
        dims = graph.dims.get(name, [])
        fits = len(dims) == len(shape) and all(
            len(graph.coords.get(dim, range(n))) == n for dim, n in zip(dims, shape, strict=True)
        )
        dims = dims if fits else [f"{name}_dim_{axis}" for axis in range(len(shape))]
        variables[name] = xr.Variable([*leading, *dims], array)
    sizes = {dim: n for variable in variables.values() for dim, n in variable.sizes.items()}
    coords = {dim: list(graph.coords.get(str(dim), range(n))) for dim, n in sizes.items()}
    return xr.Dataset(variables, coords)


def to_datatree(model: CompiledModel, chains: Sequence[Mapping[str, NDArray]]) -> xr.DataTree:
    names = chains[0] if chains else ()
    stacked = {name: np.stack([chain[name] for chain in chains]) for name in names}
    groups = {"posterior": labelled(model.graph, stacked, ["chain", "draw"])}
    if model.observations:
        groups["observed_data"] = labelled(model.graph, model.observations, [])
    return xr.DataTree.from_dict(groups)


def exact_chains(
    model: CompiledModel, chains: int, draws: int, entropy: list[int]
) -> list[dict[str, NDArray]]:
    """Draws from a model with no coordinates, all of whose variables are summed out."""
    return [model.values(np.zeros((draws, 0)), stream(entropy, chain)) for chain in range(chains)]


def posterior_values(model: CompiledModel, idata: Any, names: Iterable[str]) -> dict[str, NDArray]:
    """Each named variable as (chain, draw, ...), checked against the model's shapes."""
    posterior = idata if isinstance(idata, xr.Dataset) else getattr(idata, "posterior", None)
    if posterior is None:
        raise ValueError("idata has no posterior group. Pass what pm.sample returned.")
    values = {}
    for name in names:
        if name not in posterior:
            raise ValueError(f"The trace has no draws of '{name}', so it is of another model.")
        values[name] = np.asarray(posterior[name].transpose("chain", "draw", ...))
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
