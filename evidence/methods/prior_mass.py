"""The constant that makes a model's joint prior integrate to one.

A constraint, a prior term, a narrowing transform or a hand-written density changes the prior's
mass. The constant is exact for an interval with a known distribution function, and is otherwise the
evidence of the same model without its data.
"""

import numpy as np

from ...inference import EvidenceError
from ...inference.adapter import CompiledModel, compile_graph, family_of
from ...inference.monitor import Monitor
from ...inference.smc.tempering import NoSupportError
from ...inference.target import Target
from ..checks import Checks
from ..result import Estimate
from .choice import Method, estimate


def _improper(name: str, shared: bool = False) -> EvidenceError:
    if shared:
        return EvidenceError(
            f"The prior's normalising constant depends on '{name}', whose prior is improper, so it "
            "cannot cancel. Give it a proper prior."
        )
    return EvidenceError(
        f"'{name}' has an improper prior, so the evidence is not defined. Give it a proper prior. "
        f"If every model being compared has this same variable, write shared_improper(pm.Flat("
        f"'{name}')) from bayeszoo.declare, and its constant cancels in the Bayes factor."
    )


def prior_mass(
    model: CompiledModel,
    target_se: float,
    seed: list[int],
    monitor: Monitor,
    method: Method = "auto",
) -> tuple[Estimate, Checks]:
    """Its log, and the checks of any fit. Raises ``EvidenceError`` if it is infinite or zero."""
    graph, exact = model.graph, model.interval_log_masses
    flat = [name for name, x in graph.free.items() if family_of(x).improper]
    shaped = graph.free_ancestors(graph.prior_terms.values())
    for name in flat:
        unshaped = name not in shaped and name not in graph.transforms
        if name not in graph.shared_improper and (unshaped or exact.get(name) == np.inf):
            raise _improper(name)
    exact = {name: mass for name, mass in exact.items() if mass < np.inf}
    unknown = [
        name
        for name, chart in model.structure.charts.items()
        if not chart.normalised and name not in exact and name not in graph.shared_improper
    ]
    if not unknown and not graph.prior_terms:
        return Estimate(sum(exact.values()), 0.0), Checks()
    prior = compile_graph(graph.prior_of(unknown))
    for name in graph.shared_improper & prior.graph.free.keys():
        raise _improper(name, shared=True)
    known = sum(mass for name, mass in exact.items() if name not in prior.graph.free)
    suspects = [name for name in prior.blocks if name in flat or name in unknown]
    try:
        if prior.dimension:
            _refuse_unless_it_decays(prior, suspects)
        found = estimate(prior, method, target_se / 2, [*seed, 1], monitor)[0]
    except NoSupportError as error:
        names = ", ".join(map(repr, [*graph.prior_terms, *unknown]))
        raise EvidenceError(
            f"The prior has no mass, or too little to find, that {names} allows. {error}"
        ) from error
    if found.log_z == -np.inf:
        raise EvidenceError(f"The prior terms {list(graph.prior_terms)} rule out every value.")
    if suspects and found.estimate.se == np.inf and not monitor.expired:
        raise _improper(suspects[0])
    checks = found.judged(target_se / 2).within("In normalising the prior")
    return Estimate(found.log_z + known, found.estimate.se), checks


def _refuse_unless_it_decays(prior: CompiledModel, suspects: list[str]) -> None:
    """An improper prior holds as much mass further out, however far one goes.

    Look along each suspect's axes, along all its axes at once, and along all suspects at once.
    """
    target = Target(prior)
    drawn = target.draw(int(np.clip(4e6 // prior.dimension, 4, 2000)), np.random.default_rng(0))
    origin = drawn.points[drawn.log_density.argmax()]
    masks = {name: np.zeros(prior.dimension) for name in suspects}
    for name, mask in masks.items():
        mask[prior.blocks[name].columns] = 1
    for name, mask in masks.items():
        axes = np.flatnonzero(mask)[: min(100, 10**6 // len(mask)), None] == np.arange(
            prior.dimension
        )
        directions = np.vstack([axes, mask, sum(masks.values())])
        directions = np.vstack([directions, -directions])
        # A bounded variable's coordinate is already a logarithm.
        near, far = (150.0, 300.0) if prior.blocks[name].bounded else (1e30, 1e60)
        inner, outer = (
            target.evaluate(origin + r * directions).log_density + np.log(r) for r in (near, far)
        )
        if (np.isfinite(outer) & (outer > inner - 3)).any():
            raise _improper(name)
