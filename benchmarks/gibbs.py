"""Effective samples per second of ``gibbs``, beside ``pm.sample`` with its default steps.

    python benchmarks/gibbs.py

Both keep 1,000 draws from each of 4 chains after 500 discarded, on one core. The clock is CPU time
and covers the whole call, on a freshly built model. Each sampler is called briefly first, so that
imports and compiled code on disk are paid for by neither. The effective sample size is the least
bulk ESS over the listed variables.
"""

import argparse
import logging
import time
import warnings

import arviz as az
import numpy as np
import pymc as pm
from bayeszoo.inference import gibbs
from bayeszoo.models.beta_binomial import beta_binomial
from threadpoolctl import threadpool_limits


def mixture(points=100):
    """Two overlapping normals. The priors tell the components apart, so labels do not switch."""
    rng = np.random.default_rng(0)
    y = rng.normal(rng.choice([-1.5, 1.5], points, p=[0.4, 0.6]))
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.full(2, 2.0))
        mean = pm.Normal("mean", [-1.5, 1.5], 0.5)
        precision = pm.Gamma("precision", 3, 3, shape=2)
        label = pm.Categorical("label", weights, shape=points)
        pm.Normal("y", mean[label], tau=precision[label], observed=y)
    return model


SAMPLERS = {
    "gibbs": lambda model, **options: gibbs(model, quiet=True, **options),
    "pm.sample": lambda model, **options: pm.sample(
        model=model, cores=1, compute_convergence_checks=False, **options
    ),
}


def measure(sampler, build, names, draws, seed):
    options = {"random_seed": seed, "progressbar": False, "chains": 4}
    sampler(build(), draws=100, tune=10, **options | {"chains": 1})
    model, start = build(), time.process_time()
    trace = sampler(model, draws=draws, tune=draws // 2, **options)
    seconds = time.process_time() - start
    sizes = az.ess(trace, var_names=names)
    return min(float(sizes[name].min()) for name in names), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--points", type=int, default=100, help="in the mixture")
    arguments = parser.parse_args()
    problems = {
        "beta-binomial": (beta_binomial, ["x", "y"]),
        f"mixture of {arguments.points}": (
            lambda: mixture(arguments.points),
            ["weights", "mean", "precision"],
        ),
    }
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    print("| Problem | Sampler | ESS | CPU seconds | ESS per second | Against pm.sample |")
    print("|---|---|---|---|---|---|")
    for problem, (build, names) in problems.items():
        with threadpool_limits(1):
            results = {
                label: measure(sampler, build, names, arguments.draws, arguments.seed)
                for label, sampler in SAMPLERS.items()
            }
        baseline = np.divide(*results["pm.sample"])
        for label, (size, seconds) in results.items():
            rate = size / seconds
            row = f"{size:.0f} | {seconds:.2f} | {rate:.0f} | {rate / baseline:.1f}"
            print(f"| {problem} | {label} | {row} |", flush=True)


if __name__ == "__main__":
    main()
