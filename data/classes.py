"""From a table to a class and its predictors: Boolean, categorical or Gaussian."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from .errors import InputError
from .row_checks import at_most
from .table import Table

MOST_ROWS, MOST_WEIGHTS, MOST_LEVELS, FEWEST_IN_CLASS = 20_000, 30, 12, 5
_NEGATIVE = {"no", "n", "false", "f", "negative", "neg", "absent", "control"}


class Predictor(NamedTuple):
    """A standardised measurement; or, if it has ``levels``, an index into them."""

    name: str
    values: np.ndarray
    levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Rows:
    predictors: list[Predictor]
    y: np.ndarray
    outcome: str
    """What y = 1 means, such as "ill = yes"."""
    notes: list[str]


def choose_columns(
    table: Table, columns: list[str] | None, target: str | None, categorical: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """The predictors and then the class, with categories as text; and notes on the reading."""
    at_most(table, MOST_ROWS)
    names = [table.name_of(column) for column in columns or table.data_names]
    if target is not None:
        label = table.name_of(target)
        names = [*(name for name in names if name != label), label]
    if len(names) < 2:
        raise InputError(f"Choose at least one predictor and then the class: {table.listing()}.")
    declared = [table.name_of(column) for column in categorical]
    words = [name for name in names if name in declared or name not in table.numeric_names]
    selection = table.select(names, text=words)
    if selection.dropped:
        _refuse_telling_blanks(table, names, words)
    return selection.frame, list(selection.notes)


def _refuse_telling_blanks(table: Table, names: list[str], words: list[str]) -> None:
    """Rows with a blank are dropped, unless it stands for a value or goes with one class."""
    known = ~np.array(table.blank(names[-1]))
    classes = table.select(names[-1:], text=words).frame.iloc[:, 0].to_numpy()
    for name in names:
        blank = np.array(table.blank(name))
        counts = pd.crosstab(blank[known], classes).to_numpy()
        if blank.any() and len(set(table.select([name], text=words).frame[name])) == 1:
            fault = "has one value and is otherwise blank. Write the other value in"
        elif counts.shape == (2, 2) and stats.fisher_exact(counts)[1] < 0.001:  # pyright: ignore
            shares = " and ".join(f"{share:.0%}" for share in counts[1] / counts.sum(axis=0))
            fault = (
                f"is blank in {shares} of the two classes, so dropping those rows would bias the "
                "result. Fill it in, or leave it out with --columns"
            )
        else:
            continue
        raise InputError(f"{table.origin}: {name!r} {fault}.")


def read_rows(frame: pd.DataFrame, positive: str | None = None) -> Rows:
    """The last column is the class."""
    *columns, classes = (column for _, column in frame.items())
    levels, y = _levels(classes)
    if len(levels) != 2:
        raise InputError(
            f"The class {classes.name!r} must have two values, and has {len(levels)}. It is the "
            "last column unless you name it with --target."
        )
    if positive is not None:
        folded = [level.casefold() for level in levels]
        if positive.casefold() not in folded:
            raise InputError(f"--positive is {levels[0]!r} or {levels[1]!r}, not {positive!r}.")
        if positive.casefold() == folded[0]:
            levels, y = levels[::-1], 1 - y
    if (counts := np.bincount(y)).min() < FEWEST_IN_CLASS:
        raise InputError(
            f"Only {counts.min()} rows have {classes.name!r} = {levels[counts.argmin()]!r}. Each "
            f"class needs {FEWEST_IN_CLASS}."
        )
    predictors, notes = zip(*map(_predictor, columns), strict=True)
    if (weights := sum(len(each.levels[1:]) or 1 for each in predictors)) > MOST_WEIGHTS:
        raise InputError(
            f"These predictors need {weights} weights, and the limit is {MOST_WEIGHTS}. Choose "
            "fewer with --columns."
        )
    outcome = f"{classes.name} = {levels[1]}"
    summary = f"Read {y.size} rows, of which {y.sum()} have {outcome}."
    return Rows(list(predictors), y, outcome, [summary, f"Predictors: {'; '.join(notes)}."])


def _levels(column: pd.Series) -> tuple[tuple[str, ...], np.ndarray]:
    """Sorted, with a word for "no" first; and each row's place among them."""
    values = sorted(set(column), key=lambda value: (str(value).casefold() not in _NEGATIVE, value))
    labels = tuple(value if isinstance(value, str) else f"{value:.15g}" for value in values)
    return labels, pd.Index(values).get_indexer(pd.Index(column))


def _predictor(column: pd.Series) -> tuple[Predictor, str]:
    name, distinct = str(column.name), len(set(column))
    if distinct == 1:
        raise InputError(f"{name!r} is the same in every row. Leave it out with --columns.")
    if distinct > 2 and pd.api.types.is_numeric_dtype(column):
        values = column.to_numpy(float)
        mean, sd = values.mean(), values.std(ddof=1)
        return Predictor(name, (values - mean) / sd), f"{name} (mean {mean:.4g}, sd {sd:.4g})"
    if distinct > MOST_LEVELS:
        raise InputError(
            f"{name!r} has {distinct} categories, and the limit is {MOST_LEVELS}. Merge some, or "
            "leave it out with --columns."
        )
    levels, codes = _levels(column)
    return Predictor(name, codes, levels), f"{name} ({', '.join(levels)})"
