"""Draws from the posterior of any model."""

from typing import Any, Literal

import pymc as pm
import xarray as xr

from . import smc
from .adapter import audit, check_backend, compile_graph, read_model
from .draws import exact_chains, to_datatree
from .errors import EvidenceError
from .monitor import Seed, entropy_of, monitored
from .population import Population, chains_of, explore, independent_runs


def sample(
    model: pm.Model | None = None,
    method: Literal["nuts", "smc"] = "nuts",
    *,
    draws: int = 1000,
    chains: int = 4,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
    **nuts_options: Any,
) -> xr.DataTree:
    """Sample the posterior, by nutpie's NUTS or by tempered SMC.

    SMC also serves discrete variables, separate modes and likelihoods without a gradient. Each of
    its chains is an independent run. ``nuts_options``, such as ``tune`` or ``target_accept``, go to
    ``pm.sample``. Variables marked by ``observed_between`` are integrated out.
    """
    if method not in ("nuts", "smc"):
        raise ValueError(f"method is 'nuts' or 'smc', not {method!r}.")
    if draws < 1 or chains < 1:
        raise ValueError("draws and chains must be at least 1.")
    declared = read_model(model, roles_matter=False, integrate=False)
    graph, entropy = declared.integrated(), entropy_of(random_seed)
    compiled = compile_graph(graph)
    if not graph.free:
        raise EvidenceError("The model has no free variable to sample.")
    if method == "nuts":
        discrete = [name for name in graph.free if not compiled.is_continuous(name)]
        if discrete or not compiled.has_gradient:
            cause = f"'{discrete[0]}' is discrete" if discrete else "the model has no gradient"
            raise EvidenceError(f"NUTS cannot be used, since {cause}. Use method='smc'.")
        return pm.sample(
            draws,
            chains=chains,
            nuts_sampler="nutpie",
            random_seed=entropy[0],
            progressbar=progressbar,
            backend=backend,
            model=graph.as_pymc() if declared.intervals else model,
            **nuts_options,
        )
    if nuts_options:
        raise TypeError(f"SMC tunes itself, and takes no option {next(iter(nuts_options))!r}.")
    check_backend(backend)
    with monitored(progressbar) as monitor:
        audit(compiled)
        if not compiled.dimension:
            return to_datatree(compiled, exact_chains(compiled, chains, draws, entropy))
        settings = smc.Settings.for_model(compiled)

        def run(index: int) -> Population:
            population = explore(compiled, settings, [*entropy, index], monitor)
            # No bridge follows to correct them, so the chains get longer to settle.
            for _ in range(2):
                population.settle(monitor, 4)
                population.advance(4, monitor)
                population.refit(thorough=True)
            population.particles = population.mover.decorrelate(
                population.particles, 0.1, settings.most_moves
            )[0]
            population.history = [population.particles]
            return population

        return to_datatree(
            compiled, chains_of(independent_runs(compiled, settings, run, chains), draws)
        )
