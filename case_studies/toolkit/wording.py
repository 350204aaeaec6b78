"""Numbers as they appear in a report's sentences."""

import math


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
    if log10 < 5:
        return f"{float(f'{10**log10:.2g}'):,g} to 1"
    superscript = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
    return f"about 10{str(round(log10)).translate(superscript)} to 1"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
