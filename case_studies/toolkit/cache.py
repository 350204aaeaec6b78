"""Finished work, kept under a checksum of all that it depends on.

Each entry appears whole or not at all, the moment that it is finished, so an interrupted run loses
only the fit in hand. The cache is never needed: an entry that cannot be read is made again.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

MOST_BYTES = 2_000_000_000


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
    key: str

    def get(self, job: int) -> Any:
        return self.cache.fetch(f"{self.key}.{job}.json", lambda path: json.loads(path.read_text()))

    def __setitem__(self, job: int, result: Any) -> None:
        self.cache.keep(f"{self.key}.{job}.json", lambda path: path.write_text(json.dumps(result)))
