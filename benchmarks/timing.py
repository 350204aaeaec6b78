"""What the benchmarks share: a clock, peak memory, a quiet PyMC, and Markdown tables."""

import logging
import math
import sys
import time
import warnings


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def peak_megabytes(children=False):
    """Of this process, or of its largest finished child. No one call gives it on every system."""
    if sys.platform == "win32":
        import psutil

        return math.nan if children else psutil.Process().memory_info().peak_wset // 2**20
    import resource

    usage = resource.getrusage(resource.RUSAGE_CHILDREN if children else resource.RUSAGE_SELF)
    return usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)


def quieten():
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.CRITICAL)


def print_row(*cells):
    texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|---" * len(names) + "|")
