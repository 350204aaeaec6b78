"""EM's tuning choices."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _EM:
    most_parameters: int = 500  # since each M step forms their Hessian by differences
    most_combinations: int = 4096  # of discrete values, past which simulating them costs less
    leap: float = 4.0  # by which SQUAREM's longest leap grows or shrinks
    settling_sweeps: int = 50  # before the first Monte Carlo E step. Later ones start warm
    sweeps: tuple = (1, 4, 32)  # of each chain in an E step, as the estimate settles
    significance: float = 0.1  # at which the gradient must stand out, or the draws are multiplied
    resolution: float = 1e-12  # a standard error below this share of its estimate is only rounding
    least_information: float = 1e-6  # a smaller share of the complete information is only rounding
    farthest: float = 0.01  # from the maximum, in standard errors, at which a run has converged
    edge: float = 50.0  # a standard error this large on a log scale means an estimate at a bound


EM = _EM()
