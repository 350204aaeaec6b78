"""Do the error bars hold, for each kind of model? Default fits to fresh simulated data.

z is the error of log Z over its `se`. The last two columns of the second table are the shares of
the draws beyond the true 2.5% and 97.5% points of one variable, with their errors over the seeds.
"""

import argparse

import numpy as np
from bayeszoo.evidence import log_evidence
from reference import suite
from reference.kinds import KINDS
from reference.tails import TAILED, shares_beyond
from timing import print_header, print_row, quieten, timed

USUAL = {
    "light_bulbs": lambda seed: suite.light_bulbs(seed=seed),
    "regression_10": lambda seed: suite.regression(seed=seed),
    "schools_30": lambda seed: suite.schools(30, seed),
    "lines_3": lambda seed: suite.lines(seed=seed),
    "bump": lambda seed: suite.bump(seed=seed),
} | KINDS
COLUMNS = "Problem", "Error", "Mean se", "Mean z", "Sd of z", "Within 2 se", "Flagged", "Median s"


def measure(name, seeds):
    runs, shares = [], []
    for seed in seeds:
        problem = (USUAL | TAILED)[name](seed)
        fit, seconds = timed(log_evidence, problem[0], random_seed=seed, progressbar=False)
        runs.append((fit.log_z - problem[1], fit.se, not fit.reliable, seconds))
        if name in TAILED:
            shares.append(100 * shares_beyond(problem, fit.idata))
    error, se, flagged, seconds = np.array(runs).T
    z = error / se
    cells = [f"{x:.4f}" for x in (np.sqrt(np.mean(error**2)), se.mean())]
    cells += [f"{z.mean():+.2f}", f"{z.std(ddof=1):.2f}", f"{(abs(z) < 2).sum()} of {len(z)}"]
    tails = [
        f"{x.mean():.2f} ± {x.std(ddof=1) / np.sqrt(len(x)):.2f}" for x in np.transpose(shares)
    ]
    print_row(f"`{name}`", *cells, int(flagged.sum()), np.median(seconds), *tails)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=[*USUAL, *TAILED])
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=100)
    options = parser.parse_args()
    quieten()
    for family, more in ((USUAL, ()), (TAILED, ("% below", "% above"))):
        if names := [name for name in options.problems if name in family]:
            print_header(*COLUMNS, *more)
        for name in names:
            measure(name, range(options.first_seed, options.first_seed + options.seeds))


if __name__ == "__main__":
    main()
