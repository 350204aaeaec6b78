"""Finished work, kept under a checksum of all that it depends on.

Each entry appears whole or not at all, the moment that it is finished, so an interrupted run loses
only the fit in hand. The cache is never needed: an entry that cannot be read is made again.
"""

import json
import os
import platform
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from ... import declare, evidence, inference
from ...evidence.seal import SEAL_BYTES, is_intact, sealed
from ...inference.adapter.template import checksum

MOST_BYTES = 2_000_000_000
_PACKAGES = ("bayeszoo", "pymc", "pytensor", "numba", "numpy", "scipy", "arviz", "nutpie")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


@cache
def engine_checksum() -> str:
    """Of the code that does the fitting, which can change while its version number does not."""
    folders = [Path(str(package.__file__)).parent for package in (declare, inference, evidence)]
    paths = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return checksum([path.read_text(encoding="utf-8") for path in paths]).digest


def _default_folder() -> Path:
    return Path(os.environ.get("BAYESZOO_CACHE") or user_cache_path("bayeszoo")) / "fits"


@dataclass
class Cache:
    reuse: bool = True
    folder: Path = field(default_factory=_default_folder)
    failure: str = ""
    """Why something could not be kept, if it could not."""

    def fetch[T](self, name: str, read: Callable[[Path], T]) -> T | None:
        if not self.reuse:
            return None
        try:
            found = read(self.folder / name)
        except (OSError, ValueError, KeyError, RuntimeError):  # absent, or damaged
            return None
        with suppress(OSError):
            os.utime(self.folder / name)  # the least recently used are the first to go
        return found

    def keep(self, name: str, write: Callable[[Path], object]) -> None:
        partial = self.folder / f"{name}.{uuid.uuid4().hex[:8]}.partial"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write(partial)
            partial.replace(self.folder / name)
        except OSError as error:
            self.failure = f"Could not keep fits in {self.folder}: {error.strerror or error}."
        finally:
            with suppress(OSError):
                partial.unlink()

    def copy_out(self, name: str, path: Path) -> bool:
        try:
            shutil.copyfile(self.folder / name, path)
        except FileNotFoundError:  # another run has trimmed it away
            return False
        return True

    def trim(self) -> None:
        """Drop the entries that have gone longest unused, down to ``MOST_BYTES``."""
        with suppress(OSError):  # another run may be trimming too
            entries = [(path.stat(), path) for path in self.folder.glob("[0-9a-f]" * 64 + ".*")]
            total = 0
            for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
                total += status.st_size
                if total > MOST_BYTES:
                    path.unlink()


@dataclass(frozen=True)
class CachedJobs:
    """A checkpoint in the cache, with an entry for each finished job."""

    cache: Cache
    key: str | None
    """None for work that could not be recognised again, and so is not kept."""
    reuse: bool = True

    def get(self, job: int) -> Any:
        wanted = self.key and self.reuse
        return self.cache.fetch(f"{self.key}.{job}.json", _read_job) if wanted else None

    def __setitem__(self, job: int, result: Any) -> None:
        if self.key:
            content = sealed(json.dumps(result).encode())
            self.cache.keep(f"{self.key}.{job}.json", lambda path: path.write_bytes(content))


def _read_job(path: Path) -> Any:
    content = path.read_bytes()
    return json.loads(content[:-SEAL_BYTES]) if is_intact(content) else None
