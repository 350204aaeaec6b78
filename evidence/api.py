"""``log_evidence``: the one way in to every estimator."""

import math
from dataclasses import replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from ..inference import EvidenceError, Optimum
from ..inference.adapter import (
    AnyModel,
    CompiledModel,
    ModelGraph,
    Potentials,
    audit,
    check_backend,
    compile_graph,
    read_model,
)
from ..inference.adapter.distributions.charts import is_discrete
from ..inference.adapter.examination import rounding_noise
from ..inference.batch import checked, distrust, single_threaded_blas
from ..inference.draws import posterior_values, to_datatree
from ..inference.large.ascent import is_large
from ..inference.monitor import Monitor, RandomSeed, monitored, seed_of, time_limited
from ..inference.optimisation.optimum import maximise
from ..inference.smc.tempering import NoSupportError
from .checks import Checks, Measurements, measured
from .methods import choice
from .methods.choice import Estimator, Method
from .methods.prior_mass import prior_mass
from .result import Basis, Budget, Estimate, Evidence, Finding, Split


@time_limited
def log_evidence(
    model: AnyModel | None = None,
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
        model: Any PyMC or Bambi model. Inside ``with pm.Model()`` it may be left out.
        method: ``"auto"`` is exact where nothing needs sampling, bridges from ``idata`` if that is
            given, and integrates out any effects. Otherwise it is ``"smc"``, or past 2,000
            unknowns ``"laplace"`` and then, if the posterior is not Gaussian, ``"bridge"``.
        target_se: The standard error of the log evidence to work towards.
        idata: Posterior draws of this model, from PyMC, nutpie, NumPyro or Bambi's ``fit``.
        potentials: ``"prior"`` or ``"likelihood"`` for each undeclared ``pm.Potential``, by name.
        time_limit: Seconds after which to stop and report what was reached.

    Raises:
        EvidenceError: If the model has no evidence, as with an improper prior.
    """
    check_options(method, target_se, backend)
    if idata is not None and method not in ("auto", "bridge"):
        raise ValueError(f"method={method!r} makes its own draws. With idata=, use 'bridge'.")
    graph = replace(read_model(model, potentials), backend=backend)
    with monitored(progressbar) as monitor:
        return evidence_of(graph, method, target_se, seed_of(random_seed), monitor, idata)


def check_options(method: str, target_se: float, backend: Any) -> None:
    if method not in (methods := list(get_args(Method.__value__))):
        raise ValueError(f"method is one of {methods}, not {method!r}.")
    if not 0 < target_se < np.inf:
        raise ValueError(f"target_se must be a positive number, not {target_se}.")
    check_backend(backend)


@checked
def evidence_of(
    graph: ModelGraph,
    method: Method | Estimator,
    target_se: float,
    seed: list[int],
    monitor: Monitor,
    idata: Any = None,
    known_mass: Estimate | None = None,
) -> Evidence:
    model = compile_graph(graph)
    audited = audit(model)
    mass, mass_checks = (
        (known_mass, Checks()) if known_mass else prior_mass(model, target_se, seed, monitor)
    )
    # The fit gets what the prior's mass leaves of the variance, and at least half.
    remaining = float(np.sqrt(max(target_se**2 - mass.se**2, target_se**2 / 2)))
    reason = "The caller gave its own estimator."
    try:
        if callable(method):
            found = method(model, remaining, seed, monitor)
        else:
            found, reason = choice.estimate(model, method, remaining, seed, monitor, idata=idata)
        found.measurements |= {"support": False} if found.log_z > -np.inf else {}
    except NoSupportError as error:
        reason = "No estimator could start."
        found = Finding("smc", -np.inf, {"sampling": np.inf}, {"support": measured(1, cause=error)})
    if np.isnan(found.log_z):
        raise EvidenceError("The model's density is NaN wherever it was tried.")

    def normalised(estimate: Estimate) -> Estimate:
        return Estimate(float(estimate.log_z - mass.log_z), math.hypot(estimate.se, mass.se))

    if "rounding noise" not in found.measurements:  # tempering measures it on its own particles
        level, account = rounding_noise(model, _some_draws(model, found), target_se)
        found.measurements["rounding noise"] = measured(level, account=account)
    found.measurements |= _probability(model, normalised(found.estimate))
    if fault := distrust():
        found.diagnostics["slow_path"] = fault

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

    # Checking the evaluator also calls a user's Python likelihood.
    extra = model.bound(model.structure.terms).extra_evaluations if model.calls_python else 0
    split = found.split
    estimates = found.estimates or {found.method: found.estimate}
    return Evidence(
        *normalised(found.estimate),
        method=found.method,
        checks=found.judged(remaining) + mass_checks,
        estimates={name: normalised(estimate) for name, estimate in estimates.items()},
        n_evaluations=audited + found.evaluations + extra,
        basis=Basis.of(model),
        make_idata=draws,
        make_maximum=maximum,
        split=split and Split(*split[:2], split.prior_width - mass.log_z),
        diagnostics=found.diagnostics | {"log_prior_mass": mass.log_z},
        model=model,
        budget=Budget({**found.budget, "prior's mass": mass.se}),
        reason=reason,
        more_draws=found.more_draws,
        notes=[*found.notes, *graph.notes],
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


def _probability(model: CompiledModel, estimate: Estimate) -> Measurements:
    """The evidence for discrete data is their probability."""
    graph = model.graph
    discrete = bool(graph.observed) and all(map(is_discrete, graph.observed.values()))
    if not discrete or graph.likelihood_terms or graph.shared_improper:
        return {}
    names, (log_z, se) = ", ".join(map(repr, graph.observed)), estimate
    return {"probability": measured(log_z - 4 * se, log_z=log_z, names=names)}


def graph_and_fit(
    model: AnyModel | Evidence | None, potentials: Potentials | None
) -> tuple[ModelGraph, Evidence | None]:
    """Where a finished fit may stand for a model. It brings the data that it was made with."""
    if isinstance(model, Evidence):
        return model.compiled().frozen_graph(), model
    return read_model(model, potentials), None


def refit(graph: ModelGraph, target_se: float, seed: list[int]) -> Evidence:
    """The default estimate for an edited model, with no progress bar."""
    with monitored(False) as monitor:
        return evidence_of(graph, "auto", target_se, seed, monitor)
