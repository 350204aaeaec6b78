"""A study as ordinary files in a folder of the user's: written by ``new``, loaded by ``run``.

The files are the installed ones, with only their imports rewritten. The script becomes
``study.py``, its helpers lie beside it, and its models are in ``models/``. A run folder's
``source/`` has the same layout, so it runs in the same way.
"""

import ast
import importlib
import importlib.util
import json
import sys
import tomllib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path

from ..data import InputError
from .catalogue import STUDIES, Study, script_path
from .user_code import running

MANIFEST, SCRIPT = "study.toml", "study.py"
_HERE = Path(__file__).parent
_COPIED = {"bayeszoo.case_studies": "", "bayeszoo.models": "models/"}


def copy_study(name: str, folder: Path) -> list[Path]:
    """Write the named study's files into a new or empty folder."""
    files = study_files(name, STUDIES.get(name, ""), script_path(name))
    folder = folder.expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is never overwritten. Name a new folder.")
    return write_files(files, folder)


def write_files(files: dict[str, bytes], folder: Path) -> list[Path]:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def study_files(name: str, question: str, script: Path) -> dict[str, bytes]:
    """An installed script and all that it imports of models and helpers, by their new paths."""
    texts: dict[str, str] = {}
    pending = [(SCRIPT, "bayeszoo.case_studies", script)]
    while pending:
        target, package, path = pending.pop()
        if target in texts:
            continue
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        for node in ast.walk(ast.parse("".join(lines))):
            if isinstance(node, ast.ImportFrom) and node.level:
                written = "." * node.level + (node.module or "")
                module = importlib.util.resolve_name(written, package)
                own = [x for alias in node.names for x in _copied(module, alias.name)]
                pending += own
                if not own:
                    old, row = f"from {written} ", node.lineno - 1
                    lines[row] = lines[row].replace(old, f"from {module} ", 1)
                elif node.level == 2:  # the models are now inside the study's folder
                    lines[node.lineno - 1] = lines[node.lineno - 1].replace("from ..", "from .", 1)
        texts[target] = "".join(lines)
    settings = {"study": name, "question": question}
    texts[MANIFEST] = "".join(
        f"{key} = {json.dumps(text, ensure_ascii=False)}\n" for key, text in settings.items()
    )
    return {target: text.encode() for target, text in sorted(texts.items())}


def _copied(module: str, imported: str) -> list[tuple[str, str, Path]]:
    """The file to copy for ``from module import imported``, if there is one."""
    package, _, stem = (f"{module}.{imported}" if module in _COPIED else module).rpartition(".")
    if package not in _COPIED:
        return []
    path = _HERE.parent / package.removeprefix("bayeszoo.") / f"{stem}.py"
    return [(f"{_COPIED[package]}{stem}.py", package, path)] if path.is_file() else []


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
