"""A study's options are the fields of a dataclass; the command line is derived from it."""

import csv
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args, get_origin, get_type_hints

from ...data import DATA_SETS, InputError


def option(default: Any, help: str, metavar: str | None = None, *, positive: bool = False) -> Any:
    """A field that becomes a flag: ``height_scale`` is given as ``--height-scale``."""
    return field(default=default, metadata={"help": help, "metavar": metavar, "positive": positive})


@dataclass(frozen=True)
class DataOptions:
    data: str | None = option(
        None, "A file, or a name from `bayeszoo list`. Default: built-in data.", "FILE_OR_NAME"
    )


@dataclass(frozen=True)
class TableOptions(DataOptions):
    sheet: str | None = option(
        None, "The sheet, table or scan to read, if the file holds several.", "NAME_OR_NUMBER"
    )
    decimal: Literal["point", "comma"] | None = option(
        None, "The decimal mark, if the file leaves it in doubt."
    )


@dataclass(frozen=True)
class SeriesOptions(TableOptions):
    columns: str | None = option(None, "Header names, or positions counted from 1.", "X,Y[,SIGMA]")
    range: tuple[float, float] | None = option(None, "Keep only these values of x.", "LOW HIGH")
    x_label: str | None = option(None, "The x axis in the report. Default: its header.", "TEXT")
    y_label: str | None = option(None, "The y axis in the report. Default: its header.", "TEXT")

    def column_list(self) -> list[str] | None:
        return None if self.columns is None else comma_separated(self.columns)


def comma_separated(text: str) -> list[str]:
    """The entries of a list. One that holds a comma is given in double quotes."""
    return next(csv.reader(text.splitlines(), skipinitialspace=True), [])


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def annotations_of(options_class: type) -> dict[str, Any]:
    """Each option's type, with any alias from a ``type`` statement written out."""
    hints = get_type_hints(options_class)
    return {name: getattr(hint, "__value__", hint) for name, hint in hints.items()}


def choices(annotation: Any) -> tuple[Any, ...]:
    """The values that a ``Literal``, or a ``Literal`` or None, allows; empty for other types."""
    literals = [each for each in (annotation, *get_args(annotation)) if get_origin(each) is Literal]
    return tuple(value for literal in literals for value in get_args(literal))


def repeats(annotation: Any) -> bool:
    """Whether the option is a list, whose flag is given once for each entry."""
    return any(get_origin(each) is list for each in (annotation, *get_args(annotation)))


def resolve_options(options_class: type, study: str, given: Mapping[str, Any]) -> Any:
    """The class's defaults, then a named data set's, then those the user gave; all checked."""
    known = {each.name: each for each in fields(options_class)}
    values: dict[str, Any] = {}
    if data_set := DATA_SETS.get(str(given.get("data")).casefold()):
        # Another study can use a data set's columns, but its model options would mean other things.
        general = {each.name for each in fields(SeriesOptions)}
        usable = known.keys() if data_set.study == study else known.keys() & general
        values = {name: value for name, value in data_set.options.items() if name in usable}
        if "columns" in given:
            values = {name: value for name, value in values.items() if not name.endswith("_label")}
    values |= given
    annotations = annotations_of(options_class)
    for name, value in values.items():
        if name not in known:
            raise InputError(f"{study} has no option {flag(name)}.")
        allowed = choices(annotations[name])
        if allowed and value not in allowed:
            raise InputError(f"{flag(name)} is one of {', '.join(allowed)}; not {value!r}.")
        if repeats(annotations[name]) and isinstance(value, str):
            value = [value]
        values[name] = tuple(value) if isinstance(value, list) else value
        _check_numbers(name, values[name], known[name].metadata.get("positive", False))
    return options_class(**values)


def _check_numbers(name: str, value: Any, positive: bool) -> None:
    for number in value if isinstance(value, tuple) else (value,):
        if isinstance(number, int | float):
            if not math.isfinite(number):
                raise InputError(f"{flag(name)} must be finite, not {number}.")
            if positive and number <= 0:
                raise InputError(f"{flag(name)} must be positive, not {number:g}.")
