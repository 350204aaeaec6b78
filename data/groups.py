"""Read the successes and trials of several groups from a table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .errors import InputError
from .row_checks import at_most, first_bad_row, whole_numbers
from .table import Table

MOST_GROUPS = 20_000


class Groups(NamedTuple):
    successes: np.ndarray
    trials: np.ndarray
    lines: np.ndarray
    """Where each group is in the file."""


def read_groups(table: Table, columns: Sequence[str] | None = None) -> tuple[Groups, list[str]]:
    """The groups that have any trials, and notes on how they were read."""
    at_most(table, MOST_GROUPS)
    headed = {"successes", "trials"} <= {name.casefold() for name in table.names}
    names = columns or (["successes", "trials"] if headed else table.numeric_names)
    if len(names) != 2:
        raise InputError(
            f"Choose with --columns SUCCESSES,TRIALS. {table.origin} has: {table.listing()}."
        )
    selection = table.select(names)
    frame = selection.frame
    first, second = map(str, frame.columns)
    halves = np.not_equal(table.blank(first), table.blank(second))
    if lines := [*np.compress(halves, table.lines), *table.short_rows]:
        raise InputError(
            f"{table.origin}, line {min(lines)}: one of {first!r} and {second!r} is blank. Leaving "
            "out groups with no successes would bias the rates: write 0, or delete the row if the "
            "count is unknown."
        )
    successes, trials = (whole_numbers(table, frame, name) for name in (first, second))
    first_bad_row(
        table,
        frame,
        successes > trials,
        f"{first!r} exceeds {second!r}. The order is --columns SUCCESSES,TRIALS",
    )
    # A total is recognised only under three or more groups. Two would often match one by chance.
    if len(frame) > 3 and all(2 * x[-1] == x.sum() > 0 for x in (successes, trials)):
        raise InputError(
            f"{table.origin}, line {frame.index[-1]}: this row is the sum of those above, so it "
            "would count every trial twice. Delete it, or move it up if it is a group of its own."
        )
    tried = trials > 0
    if tried.sum() < 2:
        raise InputError("Comparing rates needs at least two groups with a trial in them.")
    notes = [*selection.notes, f"Read successes from {first!r} and trials from {second!r}."]
    notes += [f"Left out the groups with no trials: {(~tried).sum()}."] * (not tried.all())
    return Groups(successes[tried], trials[tried], frame.index.to_numpy()[tried]), notes
