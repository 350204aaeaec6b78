"""Do the error bars cover the truth? Default fits to fresh simulated data, of every kind."""

import argparse

import numpy as np
from bayeszoo.evidence import log_evidence
from reference import suite
from reference.kinds import KINDS
from timing import print_header, print_row, quieten, timed

PROBLEMS = {
    "light_bulbs": lambda seed: suite.light_bulbs(seed=seed),
    "regression_10": lambda seed: suite.regression(seed=seed),
    "schools_30": lambda seed: suite.schools(30, seed),
    "lines_3": lambda seed: suite.lines(seed=seed),
    "bump": lambda seed: suite.bump(seed=seed),
} | KINDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=100)
    options = parser.parse_args()
    quieten()
    print_header("Problem", "Error", "Mean se", "Within 2 se", "Flagged", "Median s")
    every = []
    for name in options.problems:
        runs = []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            model, truth = PROBLEMS[name](seed)
            fit, seconds = timed(log_evidence, model, random_seed=seed, progressbar=False)
            runs.append((abs(fit.log_z - truth), fit.se, not fit.reliable, seconds))
        error, se, flagged, seconds = np.array(runs).T
        within = f"{(error < 2 * se).sum()} of {len(runs)}"
        rms = np.sqrt(np.mean(error**2))
        print_row(f"`{name}`", rms, se.mean(), within, int(flagged.sum()), np.median(seconds))
        every += runs
    error, se, flagged, _ = np.array(every).T
    silent = (error > 0.2) & (error > 4 * se) & (flagged == 0)
    print(f"\n{np.mean(error < 2 * se):.1%} of {len(every)} runs lie within 2 se.")
    print(f"{silent.sum()} are marked reliable and off by more than both 0.2 and 4 se.")


if __name__ == "__main__":
    main()
