"""The sampler's tuning choices. ``benchmarks/ablation.py`` shows what the main ones are worth.

Work is counted in passes over one array element, as ``Target.cost`` is.
"""

from dataclasses import dataclass
from math import log


@dataclass(frozen=True)
class _Tempering:
    kept_share: float = 0.5  # of the effective size at each stage: the usual choice
    most_stages: int = 3000  # enough for a prior that is 1e200 times too wide
    particles: tuple = (1000, 700, 400, 160)  # fewer where each is dear, namely at these
    log10_costs: tuple = (3.6, 4.0, 5.0, 6.0)
    first_draws: int = 12  # for each particle: they need no moves, and can hit a narrow mode
    first_work: float = 1.5e7  # the most that those draws may cost
    search_work: float = 2e10  # spent on looking for a first point of positive density
    gradient_axes: float = 16  # from here on, a trajectory beats as many random steps
    centring_gain: float = 0.05  # in nats: a smaller one is noise in the fit
    thread_work: float = 1.5e6  # of one move, below which threads only wait for the interpreter


@dataclass(frozen=True)
class _Moves:
    without_gradients: tuple = ("independent", "local", "differential", "redraw")
    even_share: float = 0.2  # of the work goes evenly to all moves, so that none is forgotten
    harder_share: float = 0.6  # the same where narrow parts, which no reward sees, fill slowly
    mode_jumps: float = 0.15  # the share of whole differences, which lead from mode to mode
    whole_components: float = 0.5  # the share of redraws that take a labelled component at once
    most_leapfrogs: int = 24  # bounds the cost while a step size is still tiny
    least_progress: float = 1.2  # over half as many moves again, or the modes are disconnected


@dataclass(frozen=True)
class _Modes:
    most_new: int = 24  # each costs a Hessian, and a component in every later proposal
    least_share: float = 1e-3  # of the mass: a smaller one changes no digit that is reported
    surprise: float = 2.0  # in nats above the fitted density, which is rough to about 1
    reaches: tuple = (3.0, 10.0, 40.0, 200.0)  # in prior widths, for data that defy the prior
    redrawn_starts: int = 2  # for each scout, since one stuck component is the usual local mode
    ceiling: float = 14.0  # in nats above a positive variable's largest likely value
    scout_work: float = 2e7  # for each step of all the climbs together


@dataclass(frozen=True)
class _Tails:
    most: int = 8  # after this many, what is still missing goes into the error
    least_share: float = 1e-3  # of the mass: a smaller one changes no digit that is reported
    even_weights: float = log(6)  # a tail's near end would show as a larger weight than this
    far: float = log(100)  # the weight past which independent moves no longer fill a region
    power: float = 1.5  # of the weight that pushes the scouts out. Above 1, further is better
    cap: float = log(300)  # so a tail with a thousandth of the mass gets most of the scouts
    growth: float = 1.3  # a mass that grows by less than this in a stage has been reached
    # Once a posterior has shown one tail, the search for others is more thorough.
    patience: int = 2  # stages that are run even if they find nothing
    scouting: int = 60  # draws for each chain, from whose heaviest the scouts start
    scouting_work: float = 3e8  # the most to spend on those
    most_stages: int = 8  # a longer tail is left to the next search, which starts further out
    draws: int = 8  # for each scout, to weigh the tail
    offers: int = 24  # draws for each chain, enough to fill a tail that the proposal now covers


TEMPERING, MOVES, MODES, TAILS = _Tempering(), _Moves(), _Modes(), _Tails()
