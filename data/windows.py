"""Cut a long spectrum into windows at the gaps between its lines.

The cost of one fit grows much faster than its number of lines, but windows that share no line are
separate problems, and their costs only add. The peak finder here is a rough guide to where to cut
and where to start looking; it never decides how many lines there are.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage, signal

from .series import Series

MOST_PEAKS_UNSPLIT = 6
_FEWEST_POINTS = 24
_CLEARANCE = 2.0  # in widths, at which a Gaussian has fallen to 2e-5 of its height
_PROMINENCE = 5.0  # in noise levels, after a smoothing that halves the noise


@dataclass(frozen=True)
class Window:
    series: Series
    visible_peaks: int


def find_windows(series: Series, *, split: bool = True) -> list[Window]:
    smooth = ndimage.gaussian_filter1d(series.y.astype(float), 1.0)
    peaks, found = signal.find_peaks(smooth, prominence=_PROMINENCE * _noise(series), width=0)
    cuts = []
    if split and peaks.size > MOST_PEAKS_UNSPLIT:
        cuts = _cuts(smooth, peaks, found["widths"])
    # Points that share a value of x stay together.
    edges = sorted({0, *np.searchsorted(series.x, series.x[cuts]).tolist(), series.x.size})
    return [
        Window(
            series.between(series.x[start], series.x[stop - 1]),
            int(((peaks >= start) & (peaks < stop)).sum()),
        )
        for start, stop in pairwise(edges)
    ]


def _noise(series: Series) -> np.ndarray:
    """The error bars, or else a running estimate from differences that smooth lines cancel in."""
    if series.sigma is not None:
        return series.sigma
    roughness = np.abs(ndimage.convolve1d(series.y.astype(float), [1, -4, 6, -4, 1])) / np.sqrt(70)
    running = ndimage.median_filter(roughness, size=min(101, roughness.size)) / 0.6745
    # Sparse counts are mostly equal to their neighbours, which would put the median at zero.
    return np.where(running > 0, running, roughness.mean())


def _cuts(smooth: np.ndarray, peaks: np.ndarray, widths: np.ndarray) -> list[int]:
    """Indices at which to cut, each clear of every peak and at a low point of its gap."""
    gap_starts = np.maximum.accumulate(peaks + _CLEARANCE * widths)[:-1]
    gap_stops = np.minimum.accumulate((peaks - _CLEARANCE * widths)[::-1])[::-1][1:]
    cuts = [0]
    for start, stop in zip(gap_starts, gap_stops, strict=True):
        if start < stop:
            margin = (stop - start) / 4
            middle = np.arange(round(start + margin), round(stop - margin) + 1)
            # A line too weak for the peak finder is still a rise above the local slope.
            cut = int(middle[signal.detrend(smooth[middle]).argmin()])
            if min(cut - cuts[-1], smooth.size - cut) >= _FEWEST_POINTS:
                cuts.append(cut)
    return cuts[1:]
