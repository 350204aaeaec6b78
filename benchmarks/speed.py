"""Seconds for every public function and command, on small and large inputs.

The models here serve no other purpose, and nothing was tuned to them. A cold call is the first in a
new process, after the imports; a warm one is the next, on a newly built model. Commands are timed
whole, imports included.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from bayeszoo import evidence, inference
from bayeszoo.case_studies import STUDIES
from bayeszoo.evidence.remote import run_all
from reference import kinds
from timing import peak_megabytes, print_header, print_row, quieten, timed

QUIET = {"random_seed": 0, "progressbar": False}
SIZES = (50, 5000)


def counts(n, terms=3):
    """Overdispersed counts on up to three predictors."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 3))
    y = rng.poisson(np.exp(1 + x @ [0.4, -0.3, 0.05]) * rng.gamma(5, 0.2, n))
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("base", 0, 3) + x[:, :terms] @ pm.Normal("beta", shape=terms))
        pm.NegativeBinomial("y", rate, pm.Gamma("shape", 2, 0.3), observed=y)
    return model


def classes(n):
    y = np.random.default_rng(0).poisson(np.resize([2.0, 9.0, 9.0], n))
    with pm.Model() as model:
        rate, share = pm.Gamma("rate", 2, [1.0, 0.2], shape=2), pm.Beta("share", 1, 1)
        pm.Poisson("y", rate[pm.Bernoulli("class", share, shape=n)], observed=y)
    return model


def pair(n):
    return {"three": counts(n), "two": counts(n, 2)}


def from_trace(n):
    trace = inference.sample(counts(n), "smc", chains=2, **QUIET)
    return partial(evidence.log_evidence, counts(n), idata=trace, **QUIET)


def after_compare(function):
    return lambda n: partial(function, evidence.compare(pair(n), **QUIET))


def sensitivity(n):
    return partial(evidence.prior_sensitivity, *pair(n).values(), "beta[2]", **QUIET)


CALLS = {
    "log_evidence": lambda n: partial(evidence.log_evidence, counts(n), **QUIET),
    "log_evidence, Laplace": lambda n: partial(
        evidence.log_evidence, counts(n), "laplace", **QUIET
    ),
    "log_evidence, nested, se 0.2": lambda n: partial(
        evidence.log_evidence, counts(n), "nested", target_se=0.2, **QUIET
    ),
    "log_evidence, trace": from_trace,
    "bayes_factor": lambda n: partial(evidence.bayes_factor, *pair(n).values(), **QUIET),
    "compare": lambda n: partial(evidence.compare, pair(n), **QUIET),
    "savage_dickey": lambda n: partial(evidence.savage_dickey, counts(n), {"beta[2]": 0}, **QUIET),
    "prior_sensitivity": sensitivity,
    "hypothesis": lambda n: partial(evidence.hypothesis, counts(n), "beta[2] > 0", random_seed=0),
    "accumulate, 3 sizes": lambda n: partial(
        evidence.accumulate, *pair(n).values(), [n // 4, n // 2, n], **QUIET
    ),
    "calibrate, 10 sets, a tenth of the rows": lambda n: partial(
        evidence.calibrate, pair(max(n // 10, 10)), 10, **QUIET
    ),
    "leave_one_out": after_compare(evidence.leave_one_out),
    "average_predictions": after_compare(evidence.average_predictions),
    "optimize": lambda n: partial(inference.optimize, counts(n), random_seed=0),
    "sample, SMC": lambda n: partial(inference.sample, counts(n), "smc", **QUIET),
    "sample, NUTS": lambda n: partial(inference.sample, counts(n), quiet=True, **QUIET),
    "gibbs": lambda n: partial(inference.gibbs, classes(n), **QUIET),
    "em": lambda n: partial(inference.em, classes(n), latent=["class"]),
}


def cold_and_warm(name):
    quieten()
    sys.stdout = sys.stderr  # some functions print what they derived
    small, large = SIZES
    return [timed(CALLS[name](n))[1] for n in (small, small, large)]


def functions(names):
    print_header("Function", f"{SIZES[0]} rows, cold", "Warm", f"{SIZES[1]} rows, warm")
    # Each worker is a fork of this process, which has imported everything and compiled nothing.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name in names or CALLS:
            print_row(name, *pool.apply(cold_and_warm, [name]))


def commands(names):
    print_header("Command", "Seconds", "Peak MB so far")
    for words in [["--help"], ["list"], *(["run", *x.split()] for x in names or STUDIES)]:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "bayeszoo.cli", *words]
            os.environ["BAYESZOO_CACHE"] = folder  # so that no fit is reused
            _, seconds = timed(subprocess.run, command, cwd=folder, capture_output=True, check=True)
        peak = peak_megabytes(children=True)
        print_row(f"`bayeszoo {' '.join(words)}`", seconds, peak)


def backends(_):
    models = {
        "moving_average": lambda: kinds.moving_average(steps=1000)[0],
        "negative binomial, 5000 rows": lambda: counts(5000),
    }
    print_header("Model, warm", "Default", "JAX")
    for name, build in models.items():
        times = [
            [timed(evidence.log_evidence, build(), backend=backend, **QUIET)[1] for _ in range(2)][
                1
            ]
            for backend in (None, "jax")
        ]
        print_row(name, *times)


def cluster(_):
    from distributed import Client

    with Client(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as pool:
        print_header("A job that carries a model and does nothing", "Milliseconds")
        jobs = [partial(bool, counts(50)) for _ in range(100)]
        run_all(jobs[:2], pool)
        start = time.perf_counter()
        run_all(jobs, pool)
        print_row("Dask on loopback", 1e3 * (time.perf_counter() - start) / len(jobs))


def main():
    parts = {part.__name__: part for part in (functions, commands, backends, cluster)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=list(parts))
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    quieten()
    parts[options.part](options.names)


if __name__ == "__main__":
    main()
