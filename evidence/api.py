"""``log_evidence``: the one way in to every estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from ..inference import EvidenceError, Optimum
from ..inference.adapter import (
    CompiledModel,
    ModelGraph,
    Potentials,
    audit,
    check_backend,
    compile_graph,
    examine,
    read_model,
)
from ..inference.adapter.distributions.charts import is_discrete
from ..inference.batch import checked, distrust, single_threaded_blas
from ..inference.draws import exact_chains, posterior_values, to_datatree
from ..inference.large.ascent import LARGE, is_large
from ..inference.monitor import Monitor, RandomSeed, monitored, seed_of, time_limited
from ..inference.optimisation.optimum import maximise
from ..inference.smc.tempering import NoSupportError
from .methods.laplace import by_laplace
from .methods.matrix_free import by_matrix_free_laplace
from .methods.nested import by_nesting
from .methods.prior_mass import integrate_exactly, prior_mass
from .methods.sandwich import by_laplace_or_sandwich, by_sandwich
from .methods.tempered import by_tempering
from .methods.trace import from_trace
from .result import Basis, Estimate, Evidence, Finding, Split

type Method = Literal["auto", "smc", "laplace", "bridge", "nested"]
type Estimator = Callable[[CompiledModel, float, list[int], Monitor], Finding]

_MOST_FOR_TEMPERING = 2000  # unknowns


def _by_size(limit: int, usual: Estimator, large: Estimator) -> Estimator:
    def estimator(model: CompiledModel, *arguments: Any) -> Finding:
        return (large if is_large(model, limit) else usual)(model, *arguments)

    return estimator


_ESTIMATORS: dict[str, Estimator] = {
    "auto": _by_size(_MOST_FOR_TEMPERING, by_tempering, by_laplace_or_sandwich),
    "smc": by_tempering,
    "bridge": _by_size(LARGE, by_tempering, by_sandwich),
    "laplace": _by_size(LARGE, by_laplace, by_matrix_free_laplace),
    "nested": by_nesting,
}


@time_limited
def log_evidence(
    model: pm.Model | None = None,
    method: Method = "auto",
    *,
    target_se: float = 0.02,
    idata: Any = None,
    potentials: Potentials | None = None,
    time_limit: float | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Evidence:
    """The log probability of the data under the model's normalised prior.

    Args:
        model: Any PyMC model. Inside ``with pm.Model()`` it may be left out.
        method: ``"auto"`` is exact where nothing needs sampling, bridges from ``idata`` if that is
            given, and is otherwise ``"smc"``, or past 2,000 unknowns ``"laplace"`` and then, if the
            posterior is not Gaussian, ``"bridge"``. Past 500 those two form no matrix.
        target_se: The standard error of the log evidence to work towards.
        idata: Posterior draws of this model, from PyMC, nutpie or NumPyro.
        potentials: ``"prior"`` or ``"likelihood"`` for each undeclared ``pm.Potential``, by name.
        time_limit: Seconds after which to stop and report what was reached.

    Raises:
        EvidenceError: If the model has no evidence, as with an improper prior.
    """
    check_options(method, target_se, backend)
    if idata is not None and method not in ("auto", "bridge"):
        raise ValueError(f"method={method!r} makes its own draws. With idata=, use 'bridge'.")
    graph = replace(read_model(model, potentials), backend=backend)
    estimator = _ESTIMATORS[method] if idata is None else from_trace(idata)
    with monitored(progressbar) as monitor:
        return evidence_of(graph, estimator, target_se, seed_of(random_seed), monitor)


def check_options(method: str, target_se: float, backend: Any) -> None:
    if method not in _ESTIMATORS:
        raise ValueError(f"method is one of {list(_ESTIMATORS)}, not {method!r}.")
    if not 0 < target_se < np.inf:
        raise ValueError(f"target_se must be a positive number, not {target_se}.")
    check_backend(backend)


@checked
def evidence_of(
    graph: ModelGraph, estimator: Estimator, target_se: float, seed: list[int], monitor: Monitor
) -> Evidence:
    model = compile_graph(graph)
    audited = audit(model)
    mass = prior_mass(model, target_se, seed, monitor, _ESTIMATORS["auto"])
    remaining = float(np.sqrt(max(target_se**2 - mass.estimate.se**2, target_se**2 / 2)))
    try:
        found = (
            estimator(model, remaining, seed, monitor) if model.dimension else _exact(model, seed)
        )
    except NoSupportError as error:
        problem = f"{error} The evidence is zero, or too small to find."
        found = Finding("smc", Estimate(-np.inf, np.inf), [problem])
    if np.isnan(found.estimate.log_z):
        raise EvidenceError("The model's density is NaN wherever it was tried.")
    if not found.problems and found.method != "exact" and monitor.expired:
        found.problems = ["The time limit came before every check was made. Allow more time."]
    if not found.problems and not found.estimate.se < np.inf:
        found.problems = ["The error of log Z could not be measured. Try another method."]

    def normalised(estimate: Estimate) -> Estimate:
        log_z, se = estimate.log_z - mass.estimate.log_z, np.hypot(estimate.se, mass.estimate.se)
        return Estimate(float(log_z), float(se))

    if found.method != "smc":  # which has examined its particles
        found.problems += examine(model, _some_draws(model, found), target_se)
    found.problems += _above_certainty(model, normalised(found.estimate))
    if reason := distrust():
        found.diagnostics["slow_path"] = reason

    @checked
    def draws() -> Any:
        with single_threaded_blas():
            return to_datatree(model, found.chains()) if found.idata is None else found.idata

    @checked
    def maximum(fit: Evidence) -> Optimum | None:
        if fit.log_z == -np.inf or is_large(model):
            return None
        with single_threaded_blas():
            return maximise(model, "mle", fit.idata, seed, Monitor())

    checks = model.bound(model.structure.terms).extra_evaluations if model.calls_python else 0
    split = found.split
    estimates = found.estimates or {found.method: found.estimate}
    return Evidence(
        *normalised(found.estimate),
        method=found.method,
        problems=found.problems + mass.problems,
        estimates={name: normalised(estimate) for name, estimate in estimates.items()},
        n_evaluations=audited + found.evaluations + checks,
        basis=Basis.of(model),
        make_idata=draws,
        make_maximum=maximum,
        split=split and Split(*split[:2], split.prior_width - mass.estimate.log_z),
        diagnostics=found.diagnostics | {"log_prior_mass": mass.estimate.log_z},
        model=model,
    )


def _some_draws(model: CompiledModel, found: Finding) -> NDArray:
    """Up to a thousand of a finding's posterior draws, as points."""
    if not model.dimension:
        return np.zeros((1, 0))
    if found.idata is not None:
        values = posterior_values(model, found.idata, model.blocks)
        chains = [dict(zip(values, x, strict=True)) for x in zip(*values.values(), strict=True)]
    elif not (chains := found.chains()):
        return np.zeros((0, model.dimension))
    each = max(2, min(1000, 10**6 // model.dimension) // len(chains))
    values = {name: np.concatenate([x[name][-each:] for x in chains]) for name in model.blocks}
    return model.points_of(values, np.random.default_rng(0))


def _above_certainty(model: CompiledModel, estimate: Estimate) -> list[str]:
    """The evidence for discrete data is their probability."""
    graph = model.graph
    discrete = bool(graph.observed) and all(map(is_discrete, graph.observed.values()))
    if not discrete or graph.likelihood_terms or graph.shared_improper:
        return []
    if not estimate.log_z > 4 * estimate.se + 1e-6:
        return []
    return [
        f"The data are discrete, so their probability cannot exceed 1, yet log Z is "
        f"{estimate.log_z:.3g}. Check that the density of {', '.join(map(repr, graph.observed))} "
        "sums to 1 over all outcomes, and that no huge numbers cancel in it."
    ]


def refit(graph: ModelGraph, target_se: float, seed: list[int]) -> Evidence:
    """The default estimate for an edited model, with no progress bar."""
    with monitored(False) as monitor:
        return evidence_of(graph, _ESTIMATORS["auto"], target_se, seed, monitor)


def _exact(model: CompiledModel, seed: list[int]) -> Finding:
    found = integrate_exactly(model)
    found.chains = lambda: exact_chains(model, 2, 1000, seed)
    found.split = Split(found.estimate.log_z, 0.0, 0.0)
    return found
