"""Draws from the posterior of any model."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from .adapter import (
    AnyModel,
    CompiledModel,
    audit,
    check_backend,
    compile_graph,
    examine,
    read_model,
    require_fitting_arrays,
)
from .adapter.from_bambi import nutpie_for
from .batch import checked
from .draws import exact_chains, to_datatree
from .errors import EvidenceError
from .monitor import Monitor, RandomSeed, monitored, seed_of, stream
from .proposals.mixture import log_sum_exp
from .smc.escalation import escalate
from .smc.modes import typical_log_z
from .smc.population import Population, chains_of
from .smc.settings import TAILS
from .structure.collapsed import collapsed
from .structure.importance import posterior_points
from .structure.reduction import sample_by_structure

_TAIL_ERROR = 0.01  # about that of the share of a thousand draws beyond a quantile
_MASS_ERROR = 0.02  # of log Z from the weights, which shows that they have covered the posterior
_UNEQUAL = 3.0  # in log mass; the rough measure used here scatters by about 1


@checked
def sample(
    model: AnyModel | None = None,
    method: Literal["nuts", "smc"] = "nuts",
    *,
    draws: int = 1000,
    chains: int = 4,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    backend: str | None = None,
    **nuts_options: Any,
) -> xr.DataTree:
    """Sample the posterior, by nutpie's NUTS or by tempered SMC.

    SMC also serves discrete variables, separate modes and likelihoods without a gradient. Each of
    its chains is an independent run, unless the model has effects that can be integrated out: then
    the rest are drawn by importance sampling, and the effects given those. ``nuts_options``, such
    as ``tune`` or ``target_accept``, go to ``pm.sample``. Variables marked by ``observed_between``
    are integrated out.
    """
    if method not in ("nuts", "smc"):
        raise ValueError(f"method is 'nuts' or 'smc', not {method!r}.")
    if draws < 1 or chains < 1:
        raise ValueError("draws and chains must be at least 1.")
    declared = read_model(model, roles_matter=False, integrate=False)
    graph, seed = declared.integrated(), seed_of(random_seed)
    compiled = compile_graph(replace(graph, backend=backend))
    if not graph.free:
        raise EvidenceError("The model has no free variable to sample.")
    if method == "nuts":
        require_fitting_arrays(compiled)
        discrete = [name for name in graph.free if not compiled.is_continuous(name)]
        if discrete or not compiled.has_gradient:
            cause = f"'{discrete[0]}' is discrete" if discrete else "the model has no gradient"
            raise EvidenceError(f"NUTS cannot be used, since {cause}. Use method='smc'.")
        nuts = nutpie_for(graph.as_pymc() if declared.intervals else model)
        return nuts(
            draws,
            chains=chains,
            random_seed=seed[0],
            progressbar=progressbar,
            backend=backend,
            **nuts_options,
        )
    if nuts_options:
        raise TypeError(f"SMC tunes itself, and takes no option {next(iter(nuts_options))!r}.")
    check_backend(backend)
    with monitored(progressbar) as monitor:
        audit(compiled)
        if not compiled.dimension:
            return to_datatree(compiled, exact_chains(compiled, chains, draws, seed))
        if found := sample_by_structure(compiled, _MASS_ERROR, seed, monitor):
            source, rng = found[0].model.whole, stream(seed, 8)
            points = posterior_points(*found, chains * draws, rng)
            values = [source.values(x, rng) for x in np.split(points, chains)]
        else:
            runs = _populations(collapsed(compiled), chains, seed, monitor)
            source, points = runs[0].target.model, runs[0].particles.points
            values = chains_of(runs, draws)
        for problem in examine(source, points):
            warnings.warn(problem, stacklevel=3)
        return to_datatree(compiled, values)


def _populations(
    model: CompiledModel, chains: int, seed: list[int], monitor: Monitor
) -> list[Population]:
    """Independent runs. If they hold unequal mass, larger ones follow that know all their modes."""

    def agree(runs: list[Population], _: Any = None) -> bool:
        masses = [typical_log_z(x.particles, x.mover.guides[0].mixture) for x in runs]
        return bool(np.ptp(masses) < _UNEQUAL) and all(x.finished for x in runs)

    finish, count = partial(_settled, monitor), max(chains, 2)
    runs, _ = escalate(
        model, finish, agree, seed, monitor, count=count, looking_far=count, most_effort=2
    )
    if not agree(runs):
        warnings.warn(
            "Independent SMC runs found different parts of the posterior, so these draws may miss "
            "some. Reparameterise the model or narrow its priors.",
            stacklevel=4,
        )
    return runs[:chains]


def _settled(monitor: Monitor, population: Population) -> Population:
    # No bridge follows to correct them, so the chains get longer to settle.
    for _ in range(2):
        population.settle(monitor, 4)
        population.advance(4, monitor)
        population.refit(thorough=True)
    for _ in range(TAILS.most):
        weighed = population.weigh(6 * len(population.particles))
        log_z = float(log_sum_exp(weighed.at_draws) - np.log(len(weighed.at_draws)))
        if (tail := population.missing_tail(weighed, log_z, _TAIL_ERROR)) is None:
            break
        population.fill(tail, monitor)
        population.advance(4, monitor)
    population.decorrelate(0.1)
    population.history = [population.particles]
    return population
