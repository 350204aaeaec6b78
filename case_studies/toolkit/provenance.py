"""What it takes to repeat a run: its command, versions, data and source."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, get_type_hints

from ...data import sha256_of
from ..catalogue import Study
from ..editing import study_files, write_files
from ..user_code import as_typed
from .cache import engine_checksum, versions
from .options import flag, repeats
from .run import Run


def record_provenance(
    study: Study, given: Mapping[str, Any], options: Any, run: Run
) -> dict[str, Any]:
    """Copy the study's source into the folder, and describe the run for results.json."""
    files, whereabouts = _source(study, run)
    copies = write_files(files, run.folder.draft / "source")
    own = [file for file in run.data_files if "copy" in file]
    return {
        "study": study.name,
        "command": _command_line(study, {**given, "seed": run.seed}),
        "given": given,
        "options": asdict(options),
        "seed": run.seed,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions(),
        "engine": engine_checksum(),
        "checksums": {
            "data": {file["name"]: file["sha256"] for file in run.data_files},
            "source": dict(zip(files, map(sha256_of, copies), strict=True)),
        },
        "data_copies": {file["name"]: file["copy"] for file in own},
        "option_files": {
            name: file["copy"] for file in own for name in given if given[name] == file["given"]
        },
        **whereabouts,
    }


def output_checksums(folder: Path) -> dict[str, str]:
    """Of the page, tables, figures and draws, so that ``verify`` can see an edit to one."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    outputs = [name for name in names if name.parts[0] not in ("source", "data")]
    return {name.as_posix(): sha256_of(folder / name) for name in outputs}


def _source(study: Study, run: Run) -> tuple[dict[str, bytes], dict[str, str]]:
    """The files for ``source/``, and for a file of models, where among them to run it."""
    if (code := study.code) is None:
        script = Path(study.script.__file__)
        return study_files(study.name, study.question, script, everything=True), {}
    run.warnings += [
        f"{path.name} is too large to copy into the run folder, which therefore cannot be verified."
        for path in sorted(code.too_large)
    ]
    # The run's own folder and the cache may lie inside the user's.
    ours = [run.folder.draft, run.cache.folder.absolute()]
    copied = {Path(os.path.abspath(x["given"])) for x in run.data_files if "copy" in x}
    kept = {
        path: content
        for path, content in sorted(code.files.items())
        if path not in copied and not any(map(path.is_relative_to, ours))
    }
    root, whereabouts = code.folder, {}
    if study.file is not None:
        # Paths on different Windows drives have no common root to lay them out under.
        near = code.uses_working_folder and Path.cwd().anchor == root.anchor
        start = Path.cwd() if near else root
        if far := [path for path in kept if path.anchor != root.anchor]:
            run.warnings.append(f"{far[0]} is on another drive, so this run cannot be verified.")
            kept = {path: content for path, content in kept.items() if path not in far}
        root = Path(os.path.commonpath([start, *(path.parent for path in kept)]))
        places = {"file": study.file, "working_folder": start}
        whereabouts = {key: path.relative_to(root).as_posix() for key, path in places.items()}
    return {path.relative_to(root).as_posix(): x for path, x in kept.items()}, whereabouts


def _command(study: Study) -> list[str]:
    if study.code is None:
        return ["run", study.name]
    path = study.file or study.code.folder
    shown = f"./{path.relative_to(Path.cwd())}" if path.is_relative_to(Path.cwd()) else str(path)
    return ["compare", shown.removeprefix("./")] if study.file else ["run", shown]


def _command_line(study: Study, options: Mapping[str, Any]) -> str:
    words, annotations = ["bayeszoo", *_command(study)], get_type_hints(study.script.Options)
    for name, value in options.items():
        values = list(map(_as_word, value if isinstance(value, tuple | list) else [value]))
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif repeats(annotations.get(name)):
            words += [word for each in values for word in (flag(name), each)]
        else:
            words += [flag(name), *values]
    return as_typed(words)


def _as_word(value: Any) -> str:
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)
