"""Public data sets by name: downloaded once from a pinned source, checked, and cached."""

import hashlib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import InputError


@dataclass(frozen=True)
class RemoteFile:
    name: str
    sha256: str
    url: str


@dataclass(frozen=True)
class DataSet:
    study: str
    summary: str
    credit: str
    files: tuple[RemoteFile, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    """The local files behind ``--data``, and the named data set if it was one."""

    paths: tuple[Path, ...]
    data_set: DataSet | None = None


DATA_SETS: dict[str, DataSet] = {
    name: DataSet(**entry | {"files": tuple(RemoteFile(**file) for file in entry["files"])})
    for name, entry in tomllib.loads(
        Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    ).items()
}


def locate(file_or_name: str | Path) -> Source:
    """Find a user's file or, if there is no such file, fetch the data set of that name."""
    path = Path(file_or_name).expanduser()
    if path.is_file():
        return Source((path,))
    if data_set := DATA_SETS.get(str(file_or_name).casefold()):
        return Source(tuple(map(fetch, data_set.files)), data_set)
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a file.")
    raise InputError(
        f"There is no file or named data set {str(file_or_name)!r}. "
        "`bayeszoo list` shows the names."
    )


def fetch(file: RemoteFile) -> Path:
    """The checked local copy: in ``BAYESZOO_DATA`` if that is set, and otherwise in the cache."""
    if folder := os.environ.get("BAYESZOO_DATA"):
        path = Path(folder) / file.name
        if not path.is_file():
            raise InputError(
                f"{file.name} is not in {folder}, which BAYESZOO_DATA names. Put it there, or "
                "unset the variable to download it."
            )
        if sha256_of(path) != file.sha256:
            raise InputError(f"{path} is not the published file: its SHA-256 checksum differs.")
        return path

    import pooch  # slow to import, and `bayeszoo list` does not need it

    cache = os.environ.get("BAYESZOO_CACHE") or pooch.os_cache("bayeszoo")
    try:
        return Path(pooch.retrieve(file.url, f"sha256:{file.sha256}", file.name, cache))
    except OSError as error:
        raise InputError(
            f"Could not download {file.url} to {cache} ({type(error).__name__}). Save it as "
            f"{file.name} in a folder, and name that folder in BAYESZOO_DATA."
        ) from error
    except ValueError as error:
        raise InputError(
            f"{file.url} is not the published file: its SHA-256 checksum differs."
        ) from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
