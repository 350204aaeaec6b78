"""A run folder appears whole or not at all, and never takes the place of anything."""

import errno
import itertools
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ...data import InputError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass
class RunFolder:
    """Files are written under ``draft``, which is renamed to ``final`` when the run succeeds."""

    draft: Path
    final: Path

    def new_file(self, folder: str, name: str, suffix: str = "") -> Path:
        """An unused path. ``name`` may be any text: it cannot lead out of the folder."""
        stem = re.sub(r"[^\w.]+", "-", name).strip("-.")[:100] or "unnamed"
        parent = self.draft / folder
        parent.mkdir(exist_ok=True)
        return _first_unused(parent / stem, suffix)


@contextmanager
def run_folder(out: Path, *, exact: bool = True) -> Iterator[RunFolder]:
    """Write a run to ``out``; or, unless ``exact``, to a numbered neighbour if that is taken."""
    out = out.expanduser().resolve()
    try:
        # The draft lies in a folder that exists already, so that a failed run leaves no trace.
        nearest = next((parent for parent in out.parents if parent.exists()), out)
        draft = nearest / f".{out.name}.unfinished-{uuid.uuid4().hex[:8]}"
        if exact and out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} already exists and is never overwritten. Give another --out.")
        if out == Path.cwd():
            raise InputError("--out names the run's own folder, so it cannot be the current one.")
        draft.mkdir()
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from error
    folder = RunFolder(draft, out)
    try:
        yield folder
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.is_dir() and not any(out.iterdir()):
            out.rmdir()
        # If another run took the name meanwhile, both are kept.
        folder.final = draft.rename(_first_unused(out))
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise InputError(
            f"There is no room to write {out}: {os.strerror(error.errno)}. Make room or give "
            "another --out, and run again to carry on from the fits that were kept."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _first_unused(path: Path, suffix: str = "") -> Path:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    candidates = (path.with_name(f"{path.name}{ending}{suffix}") for ending in endings)
    return next(candidate for candidate in candidates if not candidate.exists())
