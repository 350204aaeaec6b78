"""The free-form mass map against Kaiser-Squires at its best smoothing, on simulated clusters.

    python benchmarks/lensing.py [--seeds 3] [--first-seed N] [--prior maxent]

Targets: an error 30% lower, and 90% intervals that hold the truth in 85% to 95% of the pixels on
the cluster. Maps are compared over the observed field, each with its mean removed.
"""

import argparse
import secrets
import time

import numpy as np
from bayeszoo.case_studies.abell.mass_map import MassMap
from bayeszoo.case_studies.abell.study import MAP_SE
from bayeszoo.evidence import log_evidence
from bayeszoo.models.abell import Grid, free_form
from bayeszoo.models.abell_simulator import REDSHIFT, SimulatedCluster
from bayeszoo.models.lensing import Lens


def trial(name, prior, seed):
    rng, start = np.random.default_rng(seed), time.process_time()
    cluster = SimulatedCluster.like(name, rng)
    shapes = cluster.observe(rng)
    grid = Grid.over(shapes, 64)
    model = free_form(shapes, grid, prior)
    fit = log_evidence(model, "bridge", target_se=MAP_SE, random_seed=seed, progressbar=False)
    found = MassMap.of(model, fit, shapes, grid, Lens.at(REDSHIFT))
    score, mass = found.score(cluster), found.mass(*found.peak)
    ratio = score["rmse"] / score["rmse_kaiser_squires"]
    print(
        f"{name:6} seed {seed}: error {ratio:.2f} of Kaiser-Squires, coverage "
        f"{score['coverage_90']:.1%}, mass "
        f"{(mass.mean() - score['true_mass']) / mass.std():+.1f} sd "
        f"off, length {found.draws['length'].mean():.0f} arcsec, log "
        f"Z {fit.log_z:.1f} +- {fit.se:.1f}, "
        f"{' '.join(fit.problems) or 'reliable'}, {fit.n_evaluations:,} gradients, "
        f"{time.process_time() - start:.0f} s CPU",
        flush=True,
    )
    return ratio, score["coverage_90"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--prior", choices=["lognormal", "maxent"], default="lognormal")
    options = parser.parse_args()
    for name in ("a586", "a2218"):
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        ratio, coverage = np.mean([trial(name, options.prior, seed) for seed in seeds], axis=0)
        print(f"{name}: error {1 - ratio:.0%} lower (target 30%), coverage {coverage:.1%} (85-95%)")
