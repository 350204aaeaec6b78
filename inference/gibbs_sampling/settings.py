"""The Gibbs sampler's tuning choices."""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Gibbs:
    probes: int = 32  # states at which a derived conditional must match the model's density
    slice_width: float = 4.0  # in mean jumps, so that most slices need no stepping out
    most_steps_out: int = 24  # bounds the cost on a flat tail, and leaves the move exact
    most_shrinks: int = 200  # by then the interval is below a float's resolution
    most_dense: int = 2000  # elements of a joint normal draw, whose cost is their cube
    most_design: float = 3e7  # numbers in its design matrix, which is 240 MB
    most_stored: float = 5e8  # numbers in a trace, which is 4 GB
    worst_r_hat: float = 1.05  # looser than the usual 1.01, since this is the worst of many
    fewest_judged: int = 100  # draws, below which R-hat is mostly noise
    most_judged: int = 50  # elements of a variable, since ranking their draws is slow
    most_indicators: int = 20  # more discrete values than this are labels, which are often certain


GIBBS = _Gibbs()
