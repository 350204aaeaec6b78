"""Mixed and state-space models, beside the usual recipe: NUTS, then a bridge to a fitted normal.

Both are warm, and their times are CPU seconds. The recipe draws four chains of 4,000 with nutpie,
and its compiling is not counted. z is our error over our `se`, with the reference's 0.003 allowed.
"""

import argparse
import time

import numpy as np
import nutpie
import pymc as pm
from bayeszoo.evidence import log_evidence
from bayeszoo.evidence.methods.bridge import bridge
from pymc.pytensorf import join_nonshared_inputs
from reference.applied import APPLIED, lecturers
from scipy import stats
from timing import peak_megabytes, print_header, print_row, quieten


def ours(model, seed):
    start = time.process_time()
    fit = log_evidence(model, random_seed=seed, progressbar=False)
    return fit.log_z, fit.se, fit.reliable, time.process_time() - start


def recipe(model):
    compiled = nutpie.compile_pymc_model(model)
    (graph,), flat = join_nonshared_inputs(model.initial_point(), [model.logp()], model.value_vars)
    log_density = pm.compile([flat], graph, trust_input=True)
    log_density(np.zeros(compiled.n_dim))
    start = time.process_time()
    options = {"progress_bar": False, "store_unconstrained": True, "save_warmup": False}
    trace = nutpie.sample(compiled, draws=4000, chains=4, cores=1, seed=1, **options)
    early, late = np.split(trace.sample_stats["unconstrained_draw"].values, 2, axis=1)
    early, late = (x.reshape(-1, compiled.n_dim) for x in (early, late))
    normal = stats.multivariate_normal(early.mean(axis=0), np.cov(early.T), True, seed=1)
    posterior, proposal = (
        np.array([log_density(x) for x in np.ascontiguousarray(points)]) - normal.logpdf(points)
        for points in (late, normal.rvs(len(late)))
    )
    found = bridge(posterior.reshape(40, -1), np.nan_to_num(proposal, nan=-np.inf))
    return found.log_z, time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(APPLIED))
    parser.add_argument("--seeds", type=int, default=40, help="lecturers gets a tenth as many")
    parser.add_argument(
        "--copies", type=int, help="time only the ratings, with this many times the rows"
    )
    options = parser.parse_args()
    quieten()
    if options.copies:
        _, se, reliable, seconds = ours(lecturers(options.copies)[0], 0)
        print(f"se {se:.3f}, reliable {reliable}, {seconds:.0f} s, {peak_megabytes()} MB")
        return
    ours_columns = "Error", "Mean se", "Mean z", "Sd of z", "Flagged", "First call", "Our s"
    print_header("Problem", *ours_columns, "Its error", "Its s", "Ratio")
    for name in options.problems:
        model, reference = APPLIED[name]()
        seeds = options.seeds // 10 if name == "lecturers" else options.seeds
        log_z, se, reliable, times = np.array([ours(model, seed) for seed in range(seeds)]).T
        truth, seconds = reference(), np.median(times[1:])
        z, (theirs, their_seconds) = (log_z - truth) / np.hypot(se, 0.003), recipe(model)
        cells = np.sqrt(np.mean((log_z - truth) ** 2)), se.mean(), z.mean(), z.std(ddof=1)
        cells += int(seeds - reliable.sum()), times[0], seconds
        print_row(f"`{name}`", *cells, theirs - truth, their_seconds, seconds / their_seconds)


if __name__ == "__main__":
    main()
