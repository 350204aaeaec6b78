"""Run a user's own Python: keep each file that it reads, and blame its own line for an error."""

import os
import shlex
import site
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ..data import InputError
from ..data.reader import MAX_BYTES

_watchers: list["UserCode"] = []


@dataclass
class UserCode:
    """The code in ``folder``, and the user's files that were read while it ran."""

    folder: Path
    files: dict[Path, bytes] = field(default_factory=dict)
    """Each as it was when first read, so that an edit during a run is not taken for its source."""
    too_large: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)
    modules: set[str] = field(default_factory=lambda: set(sys.modules))
    sent: list[ModuleType] = field(default_factory=list)
    widely: bool = False
    """Whether to keep files from outside the folder too."""
    uses_working_folder: bool = False

    def read(self, path: Path) -> None:
        if path in self.files or path in self.written or not path.is_file():
            return
        if path.stat().st_size > MAX_BYTES:
            self.too_large.add(path)
        else:
            self.files[path] = b""  # reading it calls the hook again
            self.files[path] = path.read_bytes()

    def owns(self, path: Path) -> bool:
        return path.is_relative_to(self.folder) and not _is_installed(path)

    def new_modules(self) -> dict[str, ModuleType]:
        names = sorted(sys.modules.keys() - self.modules)
        paths = {
            name: vars(sys.modules[name]).get("__file__") for name in names if sys.modules[name]
        }
        return {n: sys.modules[n] for n, path in paths.items() if path and self.owns(Path(path))}

    def send_by_value(self) -> None:
        """A worker has none of the user's modules, so their code must travel with each model."""
        import cloudpickle

        for module in self.new_modules().values():
            self.read(Path(str(module.__file__)))  # a compiled copy may have been read instead
            cloudpickle.register_pickle_by_value(module)
            self.sent.append(module)

    def _opened(self, name: str, flags: int) -> None:
        path = Path(os.path.abspath(name))
        if flags & (os.O_WRONLY | os.O_CREAT):
            self.written.add(path)
            return
        places = [self.folder, *([Path.cwd(), self.folder.parent] if self.widely else [])]
        near = [path.relative_to(x) for x in places if path.is_relative_to(x) and x != x.parent]
        if self.widely and not os.path.isabs(name):
            near.append(Path(name))
            self.uses_working_folder = True
        # Hidden files hold settings and secrets, which do not belong in a folder that is shared.
        visible = [x for x in near if all(p[0] != "." or p == ".." for p in x.parts)]
        if visible and path.suffix != ".pyc" and not _is_installed(path):
            self.uses_working_folder |= not path.is_relative_to(self.folder)
            self.read(path)


@cache
def _installed() -> tuple[Path, ...]:
    ours = Path(__file__).parent.parent
    layers = ("case_studies", "cli", "data", "declare", "evidence", "inference", "models")
    libraries = [Path(os.__file__).parent, *site.getsitepackages(), site.getusersitepackages()]
    return (*map(Path, libraries), *(ours / name for name in layers))


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _installed())


@cache
def _start_watching() -> None:
    """Python cannot remove an audit hook, so there is one, which is idle without watchers."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _watchers and event == "open" and not isinstance(arguments[0], int):
            with suppress(OSError, ValueError):
                _watchers[-1]._opened(os.fsdecode(arguments[0]), arguments[2])

    sys.addaudithook(hook)


@contextmanager
def running(folder: Path) -> Iterator[UserCode]:
    """Modules in ``folder`` can be imported inside this block, and are forgotten after it."""
    import cloudpickle

    _start_watching()
    code = UserCode(folder)
    _watchers.append(code)
    sys.path.insert(0, str(folder))
    # Compiled files are dated to the second, so one could outlive a quick edit.
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield code
    except Exception as error:
        if isinstance(error, InputError) or (message := _blame(error, code)) is None:
            raise
        raise InputError(message) from error
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(str(folder))
        _watchers.pop()
        for module in code.sent:
            cloudpickle.unregister_pickle_by_value(module)
        for name in code.new_modules():
            del sys.modules[name]


def as_typed(words: list[str]) -> str:
    """A command, quoted for this system's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def own_line(error: Exception) -> str | None:
    """The error with the user's line that led to it, if any did."""
    return _blame(error, _watchers[-1]) if _watchers else None


def _blame(error: Exception, code: UserCode) -> str | None:
    """The error, with the last line of the user's that ran before it."""
    places = [(x.filename, x.lineno, x.line) for x in traceback.extract_tb(error.__traceback__)]
    cause = str(error).strip().split("\n\n")[0][:600]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno, error.text))
        cause = error.msg
    own = [place for place in places if code.owns(Path(place[0]))]
    if not own:
        return None
    name, number, line = own[-1]
    path = Path(name)
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    return f"{shown}, line {number}, `{(line or '').strip()}`: {type(error).__name__}: {cause}"
