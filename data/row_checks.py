"""Refuse a table that is too long, or by the line of its first impossible value."""

import numpy as np
import pandas as pd

from .errors import InputError
from .table import Table

LARGEST_COUNT = 10**9


def at_most(table: Table, rows: int) -> None:
    if len(table.rows) > rows:
        raise InputError(f"{table.origin} has {len(table.rows):,} rows; the limit is {rows:,}.")


def first_bad_row(table: Table, frame: pd.DataFrame, bad: np.ndarray, rule: str) -> None:
    if bad.any():
        raise InputError(f"{table.origin}, line {frame.index[bad][0]}: {rule}.")


def whole_numbers(table: Table, frame: pd.DataFrame, name: str) -> np.ndarray:
    values = frame[name].to_numpy()
    bad = (values < 0) | (values > LARGEST_COUNT) | (values != np.round(values))
    first_bad_row(table, frame, bad, f"{name!r} must be a whole number from 0 to {LARGEST_COUNT:,}")
    return values.astype(int)
