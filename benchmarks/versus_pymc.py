"""Error and time on the reference suite, beside ``pm.sample_smc``, both at their defaults.

A warm call is a later one in the same process, on a newly built model. A cold call is the first in
a new process, with the caches on disk as the warm runs left them, and leaves out importing PyMC.
"""

import argparse
import multiprocessing

import numpy as np
import pymc as pm
from bayeszoo.evidence import log_evidence
from reference.suite import SUITE
from timing import print_header, print_row, quieten, timed


def ours(model, seed):
    return log_evidence(model, random_seed=seed, progressbar=False).log_z


def theirs(model, seed):
    options = {"progressbar": False, "compute_convergence_checks": False}
    trace = pm.sample_smc(model=model, random_seed=seed, **options)
    chains = trace.sample_stats["log_marginal_likelihood"].values
    last = [next(x for x in np.hstack(chain)[::-1] if np.isfinite(x)) for chain in chains]
    return np.logaddexp.reduce(last) - np.log(len(last))


def measure(estimator, name, seeds):
    """The root-mean-square error and the median warm time."""
    estimator(SUITE[name]()[0], seeds)
    errors, times = [], []
    for seed in range(seeds):
        model, truth = SUITE[name]()
        log_z, seconds = timed(estimator, model, seed)
        errors.append(log_z - truth)
        times.append(seconds)
    return float(np.sqrt(np.mean(np.square(errors)))), float(np.median(times))


def first_call(estimator, name, results):
    quieten()
    results.put(timed(estimator, SUITE[name]()[0], 0)[1])


def cold(estimator, name):
    context = multiprocessing.get_context("spawn")
    results = context.Queue()
    process = context.Process(target=first_call, args=(estimator, name, results))
    process.start()
    process.join()
    return results.get(timeout=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(SUITE))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--peer-seeds", type=int, default=2)
    parser.add_argument("--no-cold", action="store_true")
    options = parser.parse_args()
    quieten()
    columns = "Error", "PyMC's error", "Warm s", "PyMC's warm s", "Ratio", "Cold s", "PyMC's cold s"
    print_header("Problem", *columns)
    ratios = []
    for name in options.problems:
        error, seconds = measure(ours, name, options.seeds)
        peer_error, peer_seconds = measure(theirs, name, options.peer_seeds)
        ratios.append(seconds / peer_seconds)
        colds = ["" if options.no_cold else cold(estimator, name) for estimator in (ours, theirs)]
        print_row(f"`{name}`", error, peer_error, seconds, peer_seconds, ratios[-1], *colds)
    print(
        f"\nWarm ratio: geometric mean {np.exp(np.log(ratios).mean()):.2f}, worst {max(ratios):.2f}"
    )


if __name__ == "__main__":
    main()
