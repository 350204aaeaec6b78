"""Tables as people and instruments save them, and the named public data sets.

Start at ``reader.py``, which makes a ``Table`` of any file. ``series.py``, ``lifetimes.py`` and
their like then take from a table what one kind of model needs. ``datasets.py`` has the named sets.
"""

from .datasets import DATA_SETS, DataSet, RemoteFile, Source, fetch, locate, sha256_of
from .errors import InputError
from .reader import read_table, read_tables
from .series import Series, read_series
from .table import Selection, Table

__all__ = [
    "DATA_SETS",
    "DataSet",
    "InputError",
    "RemoteFile",
    "Selection",
    "Series",
    "Source",
    "Table",
    "fetch",
    "locate",
    "read_series",
    "read_table",
    "read_tables",
    "sha256_of",
]
