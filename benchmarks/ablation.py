"""What is each of the sampler's heuristics worth? Turn it off, and fit the reference problems.

A heuristic is tried on the problems that it is meant for, and then on every other on which it acts
in a default fit, until one needs it. A problem that looks worse with one seed gets two more. The
last row of a heuristic that no problem needs pools all of its fits.
"""

import argparse
import runpy
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from bayeszoo.evidence import log_evidence
from bayeszoo.evidence.methods import refine
from bayeszoo.evidence.methods.refine import BRIDGING
from bayeszoo.inference.proposals import choice
from bayeszoo.inference.proposals.mixture import FITTING
from bayeszoo.inference.smc import population, tempering
from bayeszoo.inference.smc.population import Population
from bayeszoo.inference.smc.settings import MODES, MOVES, TAILS, TEMPERING
from bayeszoo.inference.structure.labels import SORTING, Labels
from numpy import inf
from reference import traps
from reference.hard import HARD
from reference.kinds import KINDS
from reference.suite import SUITE
from reference.tails import TAILED
from timing import print_header, print_row, quieten

PROBLEMS = SUITE | KINDS | TAILED | HARD | {trap.__name__: trap for trap in traps.ANSWERS}
SLOW = {"ridge", "local_level", "horseshoe", "rotated_counts"}  # only where meant for
SLOWER = 1.3  # the ratio of CPU times that counts as a loss


class Sign(NamedTuple):
    """A heuristic has acted if this function is called, and its result passes the test."""

    owner: object
    function: str
    test: Callable = lambda result: True


class Heuristic(NamedTuple):
    settings: object
    off: dict
    meant_for: str
    sign: Sign | None = None  # without one, it acts in every fit


def without_move(name, meant_for):
    others = tuple(x for x in MOVES.without_gradients if x != name)
    return Heuristic(MOVES, {"without_gradients": others}, meant_for)


SORTS = Sign(Labels, "best_key")
CENTRES = Sign(tempering, "_recentred", lambda state: state.centring)
AWKWARD = Sign(refine, "_bridged", lambda x: x.bridge.overlap < BRIDGING.good_overlap)
BENDS = Sign(choice, "_bent", bool)
HEURISTICS = {
    "extra first draws": Heuristic(TEMPERING, {"first_draws": 1}, "periodic eggbox"),
    "recentring": Heuristic(TEMPERING, {"centring_gain": inf}, "few_counts", CENTRES),
    "gradients": Heuristic(TEMPERING, {"gradient_axes": inf}, "binary_effects schools_100"),
    "sorting labels": Heuristic(tempering, {"find_labels": lambda *_: []}, "lines_5", SORTS),
    "sorting clumps": Heuristic(SORTING, {"clumpiness": inf}, "spare_line lines_5", SORTS),
    "close sort keys": Heuristic(SORTING, {"close_keys": 0}, "spare_line mixture", SORTS),
    "independent move": without_move("independent", "light_bulbs eggbox"),
    "local move": without_move("local", "shells ridges"),
    "differential move": without_move("differential", "log_gamma_10 selection"),
    "redraw move": without_move("redraw", "periodic lines_5"),
    "moves by reward": Heuristic(MOVES, {"even_share": 1}, "regression_10 shells"),
    "jumps between modes": Heuristic(MOVES, {"mode_jumps": 0}, "eggbox log_gamma_10"),
    "redrawing components": Heuristic(MOVES, {"whole_components": 0}, "spare_line", SORTS),
    "stopping when stalled": Heuristic(MOVES, {"least_progress": 0}, "periodic"),
    "search for modes": Heuristic(MODES, {"most_new": 0}, "spike_and_slab_10"),
    "far starts": Heuristic(population, {"far_points": lambda *_: None}, "defiant_data"),
    "redrawn starts": Heuristic(MODES, {"redrawn_starts": 0}, "lines_5", SORTS),
    "ceiling": Heuristic(MODES, {"ceiling": inf}, "written_out_counts"),
    "review of stuck chains": Heuristic(
        BRIDGING, {"stuck_share": inf}, "periodic", Sign(Population, "review")
    ),
    "search for tails": Heuristic(
        TAILS, {"even_weights": inf}, "few_groups", Sign(population, "find_tail")
    ),
    "distrust of chains": Heuristic(BRIDGING, {"trust": 1}, "few_counts bent_chain"),
    "refitting": Heuristic(BRIDGING, {"refit_overlap": 0}, "ridges shells"),
    "exploring harder": Heuristic(BRIDGING, {"good_overlap": 0}, "horseshoe", AWKWARD),
    "annealing": Heuristic(
        BRIDGING, {"poor_overlap": 0}, "rotated_counts", Sign(refine, "_annealed")
    ),
    "splitting mixtures": Heuristic(FITTING, {"depth": 0}, "eggbox"),
    "fitted tails": Heuristic(FITTING, {"tails_tried": 1}, "cauchy_means separation"),
    "warped axes": Heuristic(
        FITTING, {"warp_penalty": inf}, "cauchy_means", Sign(choice, "fit_warped", bool)
    ),
    "bent axes": Heuristic(FITTING, {"bend_significance": inf}, "ridges bent_chain", BENDS),
    "widened components": Heuristic(FITTING, {"most_widened": 0}, "few_groups ridges", BENDS),
}


@cache
def built(name):
    model, log_z = PROBLEMS[name]()[:2]
    log_evidence(model, time_limit=0.3, progressbar=False)  # compiles it, which is not timed
    return model, log_z


def measured(name, seed, time_limit=None):
    (model, log_z), start = built(name), time.process_time()
    fit = log_evidence(model, random_seed=seed, time_limit=time_limit, progressbar=False)
    error, seconds = fit.log_z - log_z, time.process_time() - start
    return error, error / np.hypot(fit.se, 1e-4), not fit.reliable, fit.n_evaluations, seconds


@cache
def by_default(name, seed):
    """The measurements of a default fit, and the heuristics that acted in it."""
    built(name)
    seen = {None}

    def watched(sign, function):
        def call(*arguments):
            result = function(*arguments)
            seen.update([sign] if sign.test(result) else [])
            return result

        return call

    with ExitStack() as stack:
        for sign in {x.sign for x in HEURISTICS.values()} - seen:
            spy = watched(sign, getattr(sign.owner, sign.function))
            stack.enter_context(patch.object(sign.owner, sign.function, spy))
        return measured(name, seed), [key for key, x in HEURISTICS.items() if x.sign in seen]


def pair(heuristic, name, seed):
    usual = by_default(name, seed)[0]
    with patch.dict(vars(heuristic.settings), heuristic.off):
        return usual, measured(name, seed, time_limit=5 + 10 * usual[-1])


def is_worse(pairs):
    usual, off = np.array(pairs).transpose(1, 2, 0)
    biased = abs(off[1].mean()) > max(3 / np.sqrt(len(pairs)), abs(usual[1].mean()))
    slower = np.log(off[4] / usual[4]).mean() > np.log(SLOWER) and off[4].mean() > 0.2
    return biased or slower or off[2].sum() > usual[2].sum()


def report(key, name, pairs, needed):
    error, z, flagged, *work = np.array(pairs).transpose(2, 1, 0)
    both = [
        "{:.3g} → {:.3g}".format(*x)
        for x in (np.sqrt(np.mean(error**2, 1)), z.mean(1).round(1), flagged.sum(1))
    ]
    ratios = [float(np.exp(np.log(off / usual).mean())) for usual, off in work]
    print_row(key, name, len(pairs), *both, *ratios, "yes" if needed else "no")


def ablate(key, others, least_seeds):
    heuristic, pooled = HEURISTICS[key], []
    meant = heuristic.meant_for.split()
    for name in dict.fromkeys([*meant, *others]):
        if name not in meant and key not in by_default(name, 1)[1]:
            continue
        pairs = [pair(heuristic, name, 1 + seed) for seed in range(least_seeds)]
        if is_worse(pairs):
            pairs += [pair(heuristic, name, 1 + seed) for seed in range(least_seeds, 3)]
            if is_worse(pairs):
                return report(key, f"`{name}`", pairs, True)
        pooled += pairs
    return report(key, "all", pooled, False) if pooled else print_row(key, "never acted")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heuristics", nargs="*", choices=HEURISTICS, metavar="heuristic")
    parser.add_argument("--problems", nargs="*", help="to follow those that it is meant for")
    parser.add_argument("--also", help="a Python file whose ANSWERS lists more problems")
    parser.add_argument("--seeds", type=int, default=1, help="the fewest for each problem")
    options = parser.parse_args()
    quieten()
    if options.also:
        PROBLEMS.update({x.__name__: x for x in runpy.run_path(options.also)["ANSWERS"]})
    others = (
        [x for x in PROBLEMS if x not in SLOW] if options.problems is None else options.problems
    )
    columns = "Fits", "Error", "Mean z", "Flagged", "Ratio of evaluations", "Of CPU", "Needed"
    print_header("Turned off", "Problem", *columns)
    for key in options.heuristics or HEURISTICS:
        ablate(key, others, options.seeds)


if __name__ == "__main__":
    main()
