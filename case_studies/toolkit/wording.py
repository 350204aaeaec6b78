"""Numbers as they appear in a report's sentences."""

import math
from collections.abc import Iterable

from ...evidence.ratio import strength_of

_STANDARD_ERRORS = 2.0


def with_error(value: float, error: float) -> str:
    """A value and its error, both rounded to two significant figures of the error."""
    if not (math.isfinite(value) and math.isfinite(error) and error > 0):
        return f"{value:.6g} ± {error:.2g}"
    decimals = 1 - math.floor(math.log10(error))
    if decimals > 7 or decimals < -5:
        digits = math.floor(math.log10(max(abs(value), error))) + decimals
        return f"{value:.{digits}e} ± {error:.1e}"
    shown = max(decimals, 0)
    return f"{round(value, decimals):z.{shown}f} ± {round(error, decimals):.{shown}f}"


def as_probability(probability: float) -> str:
    """A percentage that never rounds to a certainty."""
    if probability > 0.999:
        return "above 99.9%"
    if probability < 0.001:
        return "below 0.1%"
    return f"{probability:.0%}" if 0.05 < probability < 0.95 else f"{probability:.1%}"


def as_odds(log_odds: float) -> str:
    """The larger odds against 1, worked in logs so that no size overflows."""
    log10 = abs(log_odds) / math.log(10)
    if log10 == math.inf:
        return "infinite"
    if log10 < 5:
        return f"{float(f'{10**log10:.2g}'):,g} to 1"
    superscript = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
    return f"about 10{str(round(log10)).translate(superscript)} to 1"


def preference(log_bf: float, se: float = 0.0) -> int:
    """1 if the data prefer the first model, -1 if the second, and 0 if they cannot tell.

    They prefer one if the Bayes factor is more than inconclusive on Jeffreys's scale, and its
    Monte Carlo error could not have given it that sign.
    """
    clear = abs(log_bf) > _STANDARD_ERRORS * se and strength_of(log_bf) != "inconclusive"
    return int(math.copysign(1, log_bf)) if clear else 0


def strength(log_bf: float, se: float = 0.0) -> str:
    """The word on Jeffreys's scale, which is "inconclusive" wherever there is no preference."""
    return strength_of(log_bf) if preference(log_bf, se) else "inconclusive"


def the_data_prefer(first: str, second: str, log_bf: float, se: float = 0.0) -> str:
    """The ``preference`` as a sentence, without its full stop."""
    if not (sign := preference(log_bf, se)):
        return f"The data cannot tell {first} from {second}"
    winner, loser = (first, second)[::sign]
    return f"The data prefer {winner} to {loser}"


def listed(names: Iterable[str], word: str = "and") -> str:
    """A, B and C."""
    *others, last = [*names] or [""]
    return f"{', '.join(others)} {word} {last}" if others else last


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
