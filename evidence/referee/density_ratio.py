"""The Savage-Dickey density ratio: the Bayes factor of a model over a null nested in it.

With t the tested parameters and f the rest, Z(null) / Z(full) is the posterior mean of

    p(t0 | f, data) / p(t0 | parents of t),

the conditional posterior density at the null over the exact prior density. Keeping the prior inside
the mean is Verdinelli and Wasserman's (1995) correction. The ratio equals the null's joint density
at f over the full model's with t integrated out, and in that form it holds at the edge of a prior,
and for a null with priors of its own.

The mean is useless when the posterior never comes near the null. Then the particles are led there
through intermediate values of t, and a bridge step at the end removes the errors of the way.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytensor
from numpy.typing import NDArray

from ...inference import EvidenceError
from ...inference.adapter import (
    AnyModel,
    CompiledModel,
    Potentials,
    compile_graph,
    read_model,
)
from ...inference.draws import points_of_trace
from ...inference.monitor import (
    Monitor,
    RandomSeed,
    in_time,
    monitored,
    seed_of,
    stream,
    time_limited,
    until_expired,
)
from ...inference.proposals.gaussian import fit_gaussian
from ...inference.proposals.mixture import Mixture, log_sum_exp
from ...inference.smc import tempering
from ...inference.smc.moves import Level
from ...inference.smc.population import Population
from ...inference.target import Meter, Target
from ..api import check_options, evidence_of, graph_and_fit
from ..checks import Checks, judge, measured
from ..methods.bridge import importance, pareto_shape
from ..methods.refine import refine
from ..methods.tempered import MOST_WORK
from ..ratio import BayesFactor, comparability, potentials_of, ratio_of
from ..remote import run_sharing_time
from ..result import Basis, Estimate, Evidence
from .nulls import Fixed, null_graph, read_null

_INNER_DRAWS = 24
_MOST_STEPS = 400
_COSTLY, _PILOT_STRIDE = 1e4, 8  # in passes over elements, and in draws


@time_limited
def savage_dickey(
    model: AnyModel | Evidence | None,
    null: Mapping[str, Any],
    *,
    null_model: AnyModel | Evidence | None = None,
    fit: Evidence | None = None,
    idata: Any = None,
    target_se: float = 0.02,
    potentials: Potentials | None = None,
    time_limit: float | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> BayesFactor:
    """The Bayes factor of the full model over the null, such as ``{"beta[age]": 0.0}``.

    The null is the model with those values fixed and every other prior as written, unless
    ``null_model`` gives it. A finished fit, in place of the model or as ``fit``, or a trace as
    ``idata``, saves sampling the full model again.
    """
    check_options("auto", target_se, backend)
    graph, given = graph_and_fit(model, potentials)
    graph, fit, alone = replace(graph, backend=backend), fit or given, None
    full, seed = compile_graph(graph), seed_of(random_seed)
    fixed = read_null(full, null)
    if shared := graph.shared_improper & {entry.name for entry in fixed}:
        raise EvidenceError(f"'{min(shared)}' is tested, so it needs a proper prior.")
    if null_model is None:
        reduced = null_graph(graph, fixed)
    elif isinstance(null_model, Evidence):
        reduced, alone = graph_and_fit(null_model, None)
    else:
        reduced = read_model(null_model, potentials_of(null_model, potentials))
    bases = {"the full model": Basis.of(full), "the null": Basis.of(compile_graph(reduced))}
    comparability(bases)
    if fit is not None and not fit.basis.is_of(full):
        raise EvidenceError("fit= is of another model, other priors or other data. Leave it out.")
    each = target_se / np.sqrt(2)
    with monitored(progressbar) as monitor:

        def fit_of(side: int) -> Evidence:
            own, trace = Monitor(bar=monitor.bar), None if side else idata
            return evidence_of((graph, reduced)[side], "auto", each, [*seed, side], own, trace)

        def job(side: int, given: Evidence | None) -> Callable[[], Evidence]:
            if given is None or given.method == "laplace" or given.se > 1.5 * target_se:
                return partial(fit_of, side)
            return lambda: given

        alone, fit = run_sharing_time([job(1, alone), job(0, fit)], None)
        separate = ratio_of({"the full model": fit, "the null": alone})
        estimates = {"separate fits": Estimate(separate.log_bf, separate.se)}
        if not full.dimension or not np.isfinite(separate.log_bf):
            return replace(separate, estimates=estimates)
        # With the effects integrated out, nothing below would be as cheap or as precise.
        if fit.method == "structure" and alone.method in ("structure", "exact"):
            return replace(separate, method="savage-dickey, separate fits", estimates=estimates)

        def ratios(fit: Evidence = fit) -> list[str]:
            """Add to the estimates, and name the one that is precise enough, if any is."""
            rng = stream(seed, 2)
            points = points_of_trace(full, fit.idata, rng).reshape(-1, full.dimension)
            points = points[np.isfinite(points).all(axis=1)]  # a draw on a bound has no coordinates
            masses = [x.diagnostics["log_prior_mass"] for x in (fit, alone)]
            average = partial(_averaged, full, compile_graph(reduced), fixed, rng=rng)
            # Where the model is costly, a few draws first show whether all of them would do.
            stride = _PILOT_STRIDE if full.cost > _COSTLY else 1
            averaged, shape = average(points[::stride])
            if stride > 1 and averaged is not None and averaged.se <= target_se * np.sqrt(stride):
                averaged, shape = average(points)
            if averaged is not None:
                log_bf = averaged.log_z - masses[0] + masses[1]
                estimates["averaged"] = Estimate(log_bf, averaged.se)
                if shape < 0.5 and averaged.se <= target_se:
                    return ["averaged"]
            if null_model is None and masses == [0, 0]:
                estimates.update(_bridged(full, fixed, points, fit, each, seed, monitor))
            return ["bridged"] if "bridged" in estimates else []

        usable = in_time(ratios)
    apart = estimates["separate fits"]
    if path := estimates.get("path"):
        # The path's own error assumes perfect mixing, so its gap from the separate fits is added.
        estimates["path"] = Estimate(path.log_z, float(np.hypot(path.se, path.log_z - apart.log_z)))
    checks = separate.checks + _against_separate_fits(estimates, usable or [], each / 4)
    checks += judge({"time limit": measured(usable is None, unfinished="the ratio was found")})
    # Only a run from the null's own prior can find the modes that the full posterior is far from.
    agreeing = [x for x in usable or () if estimates[x].distance(apart, each / 4) < 3]
    name = agreeing[0] if agreeing else "separate fits"
    log_bf, se = estimates[name]
    return replace(
        separate,
        log_bf=log_bf,
        se=se,
        method=f"savage-dickey, {name}",
        estimates=estimates,
        checks=checks,
    )


def _against_separate_fits(found: dict[str, Estimate], usable: list[str], floor: float) -> Checks:
    """An unbiased mean is seldom far too high, so even an imprecise one counts for the null."""
    apart, checks = found["separate fits"], Checks()
    for name, ratio in found.items():
        if name in usable or ratio.log_z < apart.log_z - 0.1:
            side = "the null" if ratio.log_z < apart.log_z else "the full model"
            details = {"name": name, "ratio": ratio, "apart": apart, "side": side}
            checks += judge({"density ratio": measured(ratio.distance(apart, floor), **details)})
    return checks


def _averaged(
    full: CompiledModel,
    null: CompiledModel,
    fixed: list[Fixed],
    points: NDArray,
    rng: np.random.Generator,
) -> tuple[Estimate | None, float]:
    """The log Bayes factor from the mean above, and the Pareto shape of its terms."""
    tested = np.zeros(full.dimension, bool)
    for entry in fixed:
        block = full.blocks.get(entry.name)
        if block is None or block.shape != entry.mask.shape:
            return None, np.inf
        tested[block.columns] = entry.mask.ravel()
    if any(
        name not in full.blocks or full.blocks[name].shape != b.shape
        for name, b in null.blocks.items()
    ):
        return None, np.inf
    shared = np.r_[np.zeros(0, int), *(full.blocks[name].columns for name in null.blocks)]
    if not tested[np.setdiff1d(np.arange(full.dimension), shared)].all() or full.calls_python:
        return None, np.inf
    # One inner draw is the posterior's own, which makes the reciprocal of the integral unbiased.
    design = np.c_[np.ones(len(points)), points[:, ~tested]]
    expected = design @ np.linalg.lstsq(design, points[:, tested])[0]
    residuals = points[:, tested] - expected
    marginal = _integrated(Target(full), points, tested, expected, residuals, residuals, rng)
    # A null that fixes only some elements of a variable keeps them as unused draws from the prior.
    unused, at_null = tested[shared], points[:, shared]
    if unused.any():
        draws = null.draw(2000, rng)[:, unused]
        joint = _integrated(Target(null), at_null, unused, 0.0, draws, None, rng)
    else:
        joint = Target(null).evaluate(at_null).log_density
    terms = joint - marginal
    mean = importance(terms)
    return Estimate(-mean.log_z, mean.se * np.sqrt(2)), pareto_shape(terms)


def _integrated(
    target: Target,
    points: NDArray,
    columns: NDArray,
    centres: Any,
    sample: NDArray,
    first: NDArray | None,
    rng: np.random.Generator,
) -> NDArray:
    """The log integral over ``columns`` at each point, by importance sampling about ``centres``."""
    proposal = Mixture((fit_gaussian(sample),), np.ones(1), 8.0)
    log_weights, moved = [], points.copy()
    for draw in until_expired(range(_INNER_DRAWS)):
        offsets = first if draw == 0 and first is not None else proposal.draw(len(points), rng)
        moved[:, columns] = centres + offsets
        log_weights.append(target.evaluate(moved).log_density - proposal.log_density(offsets))
    return log_sum_exp(np.array(log_weights)) - np.log(_INNER_DRAWS)


def _bridged(
    full: CompiledModel,
    fixed: list[Fixed],
    points: NDArray,
    fit: Evidence,
    wanted: float,
    seed: list[int],
    monitor: Monitor,
) -> dict[str, Estimate]:
    """SMC along t = t0 + s (t - t0), with s falling from 1 to 0."""
    if not all(full.is_continuous(entry.name) for entry in fixed):
        return {}
    dial = pytensor.shared(np.float64(1.0))
    graph, meter, rng = null_graph(full.graph, fixed, dial), Meter(), stream(seed, 3)

    def model_at(share: float) -> CompiledModel:
        dial.set_value(np.float64(share))
        return compile_graph(graph)

    model, share, log_ratio, variance = model_at(1.0), 1.0, 0.0, 0.0
    settings = tempering.Settings.for_model(full)
    points = points[rng.permutation(len(points))[: settings.particles]]
    state = tempering.state_at_posterior(model, points, settings, seed, meter, labelled=False)
    stride = 0.25
    while share > 0:
        if state.stage >= _MOST_STEPS or stride < 1e-9 or monitor.expired:
            return {}
        trial = model_at(max(0.0, share - stride))
        particles = state.target(trial, meter).evaluate(state.particles.points)
        log_weights = particles.log_density - state.particles.log_density
        kept = tempering.effective_size(log_weights) / len(particles)
        # Shrinking s widens t, which the weights cannot show until t has reached its prior.
        if not kept > (0.4 if stride < share / 3 else 0.9):
            stride /= 2
            continue
        model, share, stride = trial, max(0.0, share - stride), stride * (2 if kept > 0.7 else 1)
        step = importance(log_weights)
        log_ratio, variance = log_ratio + step.log_z, variance + step.se**2
        state = replace(
            state, particles=particles[tempering.resample(log_weights, len(particles), rng)]
        )
        state = tempering.rejuvenate(model, state, Level(), meter, rng)
        monitor.report("Bridging to the null", 1 - share)
    end = refine(Population.at(model, state, meter, rng), wanted, MOST_WORK / 10, monitor)
    estimates = {"path": Estimate(-log_ratio, float(np.sqrt(variance)))}
    if end.sound and end.bridge.se <= 1.5 * wanted:
        estimates["bridged"] = Estimate(
            fit.log_z - end.bridge.log_z, float(np.hypot(fit.se, end.bridge.se))
        )
    return estimates
