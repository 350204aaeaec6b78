"""Numbers as they appear in a report's sentences."""

import math
from collections.abc import Iterable

from ...evidence.ratio import preference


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
