"""A study as ordinary files in a folder of the user's: written by ``new``, loaded by ``run``.

The files are the installed ones, with only their imports rewritten. ``study.py`` is at the
top, with any helpers beside it, and the models are in ``models/``. A run folder's
``source/`` has the same layout, so it runs in the same way.
"""

import ast
import importlib
import importlib.util
import json
import sys
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path

from ..data import InputError
from .catalogue import STUDIES, Study, model_module, package_of
from .user_code import running

MANIFEST, SCRIPT = "study.toml", "study.py"
_ROOT = Path(__file__).parent.parent
_MODELS = "bayeszoo.models"


def copy_study(name: str, folder: Path, *, everything: bool = False) -> list[Path]:
    """Write the study's script and model file into a new or empty folder.

    With ``everything``, its report and all its helpers are copied too.
    """
    script = _path_of(f"{package_of(name)}.study")
    files = study_files(name, STUDIES[name], script, everything=everything)
    folder = folder.expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is never overwritten. Name a new folder.")
    return write_files(files, folder)


def write_files(files: dict[str, bytes], folder: Path) -> list[Path]:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def study_files(name: str, question: str, script: Path, *, everything: bool) -> dict[str, bytes]:
    """The files of a copy of an installed study, by their paths within it."""
    home = f"{__package__}.{script.parent.name}"

    def is_copied(module: str) -> bool:
        own = module.rpartition(".")[0] in (home, _MODELS) and _path_of(module).is_file()
        return own and (everything or module == model_module(name))

    texts = {MANIFEST: f"study = {json.dumps(name)}\nquestion = {json.dumps(question)}\n"}
    texts[SCRIPT], pending = _relocated(script, home, is_copied)
    pending += [model_module(name)] * (name in STUDIES)
    while pending:
        package, path = pending[-1].rpartition(".")[0], _path_of(pending.pop())
        target = f"models/{path.name}" if package == _MODELS else path.name
        if target not in texts:
            texts[target], imported = _relocated(path, package, is_copied)
            pending += imported
    return {target: text.encode() for target, text in sorted(texts.items())}


def _path_of(module: str) -> Path:
    return _ROOT.joinpath(*module.split(".")[1:]).with_suffix(".py")


def _relocated(path: Path, package: str, is_copied: Callable[[str], bool]) -> tuple[str, list[str]]:
    """The file's text with its imports as a copy needs them, and those that are copied too."""
    lines, copied = path.read_text(encoding="utf-8").splitlines(keepends=True), []
    for node in ast.walk(ast.parse("".join(lines))):
        if isinstance(node, ast.ImportFrom) and node.level:
            written = "." * node.level + (node.module or "")
            source = importlib.util.resolve_name(written, package)
            own = [*filter(is_copied, [source, *(f"{source}.{x.name}" for x in node.names)])]
            copied += own
            # A copy's models are in a folder beside its script.
            new = written.replace("...", ".") if own else source
            row = node.lineno - 1
            lines[row] = lines[row].replace(f"from {written} ", f"from {new} ", 1)
    return "".join(lines), copied


@contextmanager
def edited_study(folder: Path) -> Iterator[Study]:
    """The study in a folder. While it is open, an error in its code names the file and line."""
    folder = folder.expanduser().resolve()
    name, question = _read_manifest(folder)
    # A name of its own, so that neither an earlier version nor another folder is found instead.
    package = f"study_{uuid.uuid4().hex}"
    spec = ModuleSpec(package, None, is_package=True)
    spec.submodule_search_locations = [str(folder)]
    with running(folder) as code:
        sys.modules[package] = importlib.util.module_from_spec(spec)
        try:
            code.read(folder / MANIFEST)
            script = importlib.import_module(f"{package}.{Path(SCRIPT).stem}")
            if missing := [x for x in ("Options", "analyse") if not hasattr(script, x)]:
                raise InputError(f"{folder / SCRIPT} must define {' and '.join(missing)}.")
            code.send_by_value()
            yield Study(name, question, script, code)
        finally:
            del sys.modules[package]


def _read_manifest(folder: Path) -> tuple[str, str]:
    if not ((folder / MANIFEST).is_file() and (folder / SCRIPT).is_file()):
        raise InputError(
            f"{folder} is not a study: it needs {SCRIPT} and {MANIFEST}. "
            "`bayeszoo new STUDY DIR` writes one."
        )
    try:
        settings = tomllib.loads((folder / MANIFEST).read_text(encoding="utf-8-sig"))
        return str(settings["study"]), str(settings["question"])
    except (ValueError, KeyError) as error:
        raise InputError(f"{folder / MANIFEST} must set study and question: {error}.") from error
