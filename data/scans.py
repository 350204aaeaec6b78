"""What the order of the numbers shows: several scans in a table, or one wrapped across its rows."""

from itertools import pairwise

import numpy as np

_SWEEP = 4  # distinct values of x in order, which rows in random order seldom keep up


def scan_starts(x: np.ndarray) -> list[int]:
    """The rows at which x sets out, in either direction, over ground that it has covered."""
    sweeps = [(a, b, np.unique(x[a:b])) for a, b in pairwise(_turns(x)) if b - a >= _SWEEP]
    sweeps = [sweep for sweep in sweeps if sweep[2].size >= _SWEEP]
    if len(sweeps) < 2 or sum(b - a for a, b, _ in sweeps) < 0.8 * x.size:
        return [0]

    def within(points: np.ndarray, others: np.ndarray) -> int:
        return int(((points >= others.min()) & (points <= others.max())).sum())

    starts, covered = [0], sweeps[0][2]
    for start, _, points in sweeps[1:]:
        # A new scan and the earlier ones must each have several points within the other's range,
        # so that one mistyped x does not start a scan.
        if min(within(points, covered), within(covered, points)) >= _SWEEP - 1:
            starts, covered = [*starts, start], points
        else:
            covered = np.r_[covered, points]
    return starts


def _turns(x: np.ndarray) -> list[int]:
    """The limits of the stretches in which x only rises or only falls."""
    steps, limits, direction = np.sign(np.diff(x)).tolist(), [0], 0
    for row, step in enumerate(steps, 1):
        if step * direction < 0:
            # Up and down again, the top is measured twice: once for each.
            twice = steps[row - 2] == 0 and steps[row - 3] != 0 and steps[row : row + 1] == [step]
            limits.append(row - twice)
            direction = 0
        elif step:
            direction = step
    return [*limits, x.size]


def is_even(x: np.ndarray) -> bool:
    """Whether x takes equal steps, to within the rounding of a printed value."""
    steps = np.diff(x)
    return steps.size > 0 and bool((np.abs(steps - steps.mean()) < 0.25 * abs(steps.mean())).all())


def reads_across(block: np.ndarray, ragged: bool) -> bool:
    """Whether each row of ``block`` carries on from the last, rather than each column.

    ``ragged`` says that a shorter row follows. In a true table, the end of one row is no nearer
    the start of the next than the rows are to each other.
    """
    if len(block) < 4:
        return False
    down = np.mean(np.diff(block, axis=0) ** 2)
    across = max(np.mean(np.diff(block) ** 2), np.mean((block[1:, 0] - block[:-1, -1]) ** 2))
    if across >= 2 * down:
        return False
    # In a broad, noisy signal the steps across and down are both mostly noise. But if the rows
    # run on, the slope within each still matches the slope between the neighbouring rows' means.
    means, width = block.mean(axis=1), block.shape[1]
    expected = np.outer(means[2:] - means[:-2], np.arange(width) - (width - 1) / 2) / (2 * width)
    found = (block - means[:, None])[1:-1]
    overlap, size = np.sum(expected * found), np.sum(expected**2)
    slopes = overlap > max(0.6 * size, 4 * np.sqrt(size * np.mean(found**2)))
    return bool(ragged or slopes or (across < 0.5 * down and len(block) >= 8))
