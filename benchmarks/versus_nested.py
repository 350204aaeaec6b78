"""Time, and calls of a costly likelihood, to an error of 0.05, beside four nested samplers.

Each peer gets the likelihood over the unit cube in the fastest form that it can use: one Numba
function for dynesty, our own batched kernels for UltraNest and nautilus, and JAX for BlackJAX.
Compiling is not counted. A peer's time is scaled from the error that it reports to 0.05, by the
square law. It has not got there if it runs out of time, or is wrong by over three of its errors.
Needs ``uv sync --group peers``.
"""

import argparse
import logging
import signal
import threading

import blackjax
import dynesty
import jax
import nautilus
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import ultranest
from bayeszoo.evidence import log_evidence
from bayeszoo.inference.batch import Program, simplify
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.sampling.jax import get_jaxified_graph
from pytensor.compile.ops import wrap_py
from pytensor.graph import graph_replace
from pytensor.graph.rewriting.basic import in2out
from reference.suite import SUITE
from scipy import special, stats
from timing import print_header, print_row, quieten, timed
from ultranest import popstepsampler

GOAL = 0.05


def quantile(variable, share):
    if variable.owner.op.name != "invgamma":
        return pm.icdf(variable, share, warn_rvs=False)
    # Numba has no inverse of the incomplete gamma function, so read it from a fine table.
    shape, scale = (x.eval() for x in variable.owner.op.dist_params(variable.owner))
    scores = np.linspace(-8, 8, 4001)
    table = pt.as_tensor(np.log(stats.invgamma.ppf(special.ndtr(scores), shape, scale=scale)))
    place = pt.clip((pm.icdf(pm.Normal.dist(), share) + 8) * 250, 0, 3999.5)
    row = pt.floor(place).astype(int)
    return pt.exp(table[row] + (place - row) * (table[row + 1] - table[row]))


def over_the_cube(model):
    """A point of the unit cube, and the log likelihood there."""
    model = remove_value_transforms(model)
    sizes = [int(np.prod(x.type.shape)) for x in model.free_RVs]
    cube, values = pt.tensor(shape=(sum(sizes),)), {}
    for variable, end, size in zip(model.free_RVs, np.cumsum(sizes), sizes, strict=True):
        value = quantile(variable, cube[end - size : end].reshape(variable.type.shape))
        values[variable] = graph_replace(value, values, strict=False) if values else value
    at = {model.rvs_to_values[variable]: value for variable, value in values.items()}
    height = graph_replace(model.logp(model.observed_RVs + model.potentials), at, strict=False)
    checks = in2out(local_check_parameter_to_ninf_switch)
    return cube, pytensor.graph.rewrite_graph(
        height, include=(), custom_rewrite=checks, clone=False
    )


def batched(cube, height):
    function = Program([cube], simplify([height])).bind({})
    return lambda points: np.fmax(function(points.T)[0], -1e300)


def with_dynesty(cube, height):
    function = pytensor.function([cube], height, mode="NUMBA").vm.jit_fn
    (dimension,) = cube.type.shape
    function(np.full(dimension, 0.5))

    def run():
        sampler = dynesty.NestedSampler(
            lambda x: float(function(x)[0]), lambda x: x, dimension, rstate=np.random.default_rng(0)
        )
        sampler.run_nested(print_progress=False)
        return sampler.results.logz[-1], sampler.results.logzerr[-1]

    return run


def with_ultranest(cube, height):
    function, (dimension,) = batched(cube, height), cube.type.shape

    def run():
        names = [f"x{i}" for i in range(dimension)]
        sampler = ultranest.ReactiveNestedSampler(names, function, vectorized=True)
        logging.getLogger("ultranest").setLevel(logging.CRITICAL)
        if dimension > 5:
            direction = popstepsampler.generate_mixture_random_direction
            sampler.stepsampler = popstepsampler.PopulationSimpleSliceSampler(
                100, 2 * dimension, direction
            )
        result = sampler.run(show_status=False, viz_callback=None)
        return result["logz"], result["logzerr"]

    return run


def run_nautilus(function, dimension, **options):
    """Its error is one over the root of its effective sample size, so it can aim at the goal."""
    size = max(dimension, 2)
    sampler = nautilus.Sampler(
        lambda x: x, lambda x: function(x[:, :dimension]), size, vectorized=True, seed=0, **options
    )
    sampler.run(n_eff=GOAL**-2)
    return sampler


def with_nautilus(cube, height):
    function = batched(cube, height)
    return lambda: (
        run_nautilus(function, cube.type.shape[0], n_live=500, n_networks=1).log_z,
        GOAL,
    )


def with_blackjax(cube, height, live=1000, deleted=250):
    function, (dimension,) = get_jaxified_graph([cube], [height]), cube.type.shape
    sampler = blackjax.nss(
        logprior_fn=lambda x: jax.numpy.where(((x > 0) & (x < 1)).all(), 0.0, -np.inf),
        loglikelihood_fn=lambda x: function(x)[0],
        num_inner_steps=max(5, 2 * dimension),
        num_delete=deleted,
    )
    step, key = jax.jit(sampler.step), jax.random.key(0)
    first = sampler.init(jax.random.uniform(key, (live, dimension)))
    jax.block_until_ready(step(key, step(key, first)[0]))

    def run():
        state, dead = first, []
        while not state.integrator.logZ_live - state.integrator.logZ < -3:
            state, info = step(jax.random.fold_in(key, len(dead)), state)
            dead.append(np.sort(info.particles.loglikelihood))
        heights = np.concatenate([*dead, np.sort(state.particles.loglikelihood)])
        counts = np.r_[np.tile(live - np.arange(deleted), len(dead)), live - np.arange(live)]
        shrinks = np.random.default_rng(0).exponential(size=(50, len(counts))) / counts
        log_z = special.logsumexp(
            heights - shrinks.cumsum(axis=1) + np.log(np.expm1(shrinks)), axis=1
        )
        return log_z.mean(), log_z.std()

    return run


PEERS = {
    "dynesty": with_dynesty,
    "UltraNest": with_ultranest,
    "nautilus": with_nautilus,
    "BlackJAX": with_blackjax,
}


class OutOfTime(BaseException):
    pass


def time_to_goal(run, truth, limit):
    """Seconds, and how to print them. A peer that runs out of time is credited with the limit."""

    def stop(*_):
        raise OutOfTime

    # A signal is what interrupts the main thread, and this one exists on every system.
    usual = signal.signal(signal.SIGTERM, stop)
    timer = threading.Timer(limit, signal.raise_signal, [signal.SIGTERM])
    timer.start()
    try:
        (log_z, error), seconds = timed(run)
    except (OutOfTime, SystemError):  # Numba wraps an exception raised during its call
        return limit, f"over {limit:.0f}"
    finally:
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGTERM, usual)
    if abs(log_z - truth) > 3 * error:
        return np.inf, f"off by {log_z - truth:.2g}"
    seconds *= (error / GOAL) ** 2
    return seconds, f"{seconds:.3g}"


def compare_times(problems):
    print_header("Problem", "Our s", *PEERS, "Ratio to the best")
    for name in problems:
        options = {"random_seed": 0, "progressbar": False}
        log_evidence(SUITE[name]()[0], **options)
        model, truth = SUITE[name]()
        fit, seconds = timed(log_evidence, model, **options)
        assert abs(fit.log_z - truth) < GOAL
        # Past this, a peer cannot come within a factor of ten.
        limit = max(5.0, np.ceil(12 * seconds))
        results = [
            time_to_goal(peer(*over_the_cube(model)), truth, limit) for peer in PEERS.values()
        ]
        best, text = min(results)
        ratio = f"{'under ' * text.startswith('over')}{seconds / best:.2g}" if best < np.inf else ""
        print_row(f"`{name}`", seconds, *(text for _, text in results), ratio)


def compare_calls(dimensions=(2, 5)):
    """A correlated Gaussian in a box, written as a Python function."""
    print_header("Dimensions", "Our calls", "Our error", "nautilus's calls", "Its error", "Ratio")
    for d in dimensions:
        density = stats.multivariate_normal(np.ones(d), 0.003 * np.eye(d) + 0.007)
        black_box = wrap_py([pt.dvector], [pt.dscalar])(lambda x, f=density.logpdf: np.array(f(x)))
        with pm.Model() as model:
            pm.Potential("likelihood", black_box(pm.Uniform("x", -5, 5, shape=d)))
        fit = log_evidence(model, target_se=GOAL, random_seed=0, progressbar=False)
        peer = run_nautilus(lambda x, f=density.logpdf: f(10 * x - 5), d, n_live=500)
        errors = [x.log_z + d * np.log(10) for x in (fit, peer)]
        calls = fit.n_evaluations, peer.n_like
        print_row(d, calls[0], errors[0], calls[1], errors[1], calls[0] / calls[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=[*SUITE, "calls"])
    problems = parser.parse_args().problems
    quieten()
    jax.config.update("jax_enable_x64", True)
    compare_times([name for name in problems if name != "calls"])
    if "calls" in problems:
        compare_calls()


if __name__ == "__main__":
    main()
